package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

// policies writes the status of all RDMAPolicies in one go, since each depends on the others.
type policies struct {
	client client.Client
	// cache serves unstructured objects too, which the client would get from the API server.
	cache     client.Reader
	addresses *addresses
}

func addPolicies(mgr manager.Manager, debounce time.Duration, addresses *addresses) error {
	all := reconcile.Request{NamespacedName: client.ObjectKey{Name: "all"}}
	nodes := handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { q.AddAfter(all, debounce) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { q.AddAfter(all, debounce) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if !maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) {
				q.AddAfter(all, debounce)
			}
		},
	}
	reports := handler.Funcs{
		GenericFunc: func(_ context.Context, _ event.GenericEvent, q queue) { q.AddAfter(all, debounce) },
	}
	return builder.ControllerManagedBy(mgr).Named("policy").
		Watches(rawPolicy(), handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			return []reconcile.Request{all}
		})).
		Watches(&corev1.Node{}, nodes).
		WatchesRawSource(source.Channel(addresses.reported, reports)).
		Complete(policies{mgr.GetClient(), mgr.GetCache(), addresses})
}

func rawPolicy() *unstructured.Unstructured {
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("RDMAPolicy"))
	return raw
}

// reach is the nodes that a policy selects.
type reach struct {
	wins int32
	// losses counts the others by the policy that wins there.
	losses map[string]int
}

// storedPolicy is a policy that has been decoded by itself, so that a bad one stops no other.
type storedPolicy struct {
	*v1alpha1.RDMAPolicy
	object *unstructured.Unstructured
	// problem is why it is invalid.
	problem error
}

// listPoliciesAndNodes returns Nodes that must not be changed.
func listPoliciesAndNodes(ctx context.Context, cache client.Reader) ([]storedPolicy, []corev1.Node, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("RDMAPolicyList"))
	var nodes corev1.NodeList
	err := errors.Join(cache.List(ctx, &list), cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy))
	if err != nil {
		return nil, nil, fmt.Errorf("list policies and nodes: %w", err)
	}
	all := make([]storedPolicy, len(list.Items))
	for i := range list.Items {
		p, err := policy.Decode(&list.Items[i])
		if err == nil {
			_, err = policy.Compile(p)
		}
		all[i] = storedPolicy{p, &list.Items[i], err}
	}
	return all, nodes.Items, nil
}

// selectorIsValid keeps a bad selector from being tried on each node. It selects nothing, and may be slow to refuse.
func selectorIsValid(p *v1alpha1.RDMAPolicy) bool {
	_, err := metav1.LabelSelectorAsSelector(p.Spec.NodeSelector)
	return err == nil
}

func (r policies) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	all, nodes, err := listPoliciesAndNodes(ctx, r.cache)
	if err != nil {
		return reconcile.Result{}, err
	}
	reaches := reachOf(all, nodes)
	var valid []*v1alpha1.RDMAPolicy
	for _, p := range all {
		if p.problem == nil {
			valid = append(valid, p.RDMAPolicy)
		}
	}
	splitSubnets := policy.SplitSubnets(valid)
	var result reconcile.Result
	var errs []error
	for _, p := range all {
		again, err := r.updateStatus(ctx, p, reaches[p.Name], splitSubnets[p.Name])
		result.RequeueAfter = max(result.RequeueAfter, again.RequeueAfter)
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

// reachOf returns the reach of each policy, by its name.
func reachOf(all []storedPolicy, nodes []corev1.Node) map[string]*reach {
	reaches := map[string]*reach{}
	var candidates []*v1alpha1.RDMAPolicy
	for _, p := range all {
		reaches[p.Name] = &reach{losses: map[string]int{}}
		if selectorIsValid(p.RDMAPolicy) {
			candidates = append(candidates, p.RDMAPolicy)
		}
	}
	for n := range nodes {
		labels := nodes[n].Labels
		winner := policy.Select(candidates, labels)
		for i, p := range candidates {
			if p == winner {
				reaches[p.Name].wins++
			} else if winner != nil && policy.Select(candidates[i:i+1], labels) != nil {
				reaches[p.Name].losses[winner.Name]++
			}
		}
	}
	return reaches
}

func (r policies) updateStatus(ctx context.Context, p storedPolicy, selected *reach, splitSubnets []string) (reconcile.Result, error) {
	before := p.Status.DeepCopy()
	describePolicy(p, selected)
	describeWarnings(p, splitSubnets)
	describeAddresses(p, r.addresses.latest.Load())
	p.Status.Problems = problemsOf(p.Status.Conditions)
	if equality.Semantic.DeepEqual(before, &p.Status) {
		return reconcile.Result{}, nil
	}
	status, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&p.Status)
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("encode the status of RDMAPolicy %s: %w", p.Name, err)
	}
	p.object.Object["status"] = status
	return writeStatus(ctx, r.client, p.object)
}

func describePolicy(stored storedPolicy, r *reach) {
	p := stored.RDMAPolicy
	p.Status.ObservedGeneration, p.Status.Nodes = p.Generation, r.wins
	set := func(kind string, ok bool, reason, message string) {
		setCondition(&p.Status.Conditions, p, kind, ok, reason, message)
	}
	err := stored.problem
	if err != nil {
		set("Valid", false, "Invalid", err.Error())
	} else {
		set("Valid", true, "Valid", "")
	}
	var lost string
	for _, name := range slices.Sorted(maps.Keys(r.losses)) {
		lost += fmt.Sprintf(" RDMAPolicy %s takes precedence on %d of the nodes that it selects.", name, r.losses[name])
	}
	switch {
	case err != nil:
		set("Applied", false, "Invalid", "Nodes keep their last valid policy until this one is corrected.")
	case r.wins > 0:
		set("Applied", true, "Applied", fmt.Sprintf("The policy wins on %d of the cluster's nodes.", r.wins)+lost)
	case lost != "":
		set("Applied", false, "Overridden", "The policy wins on no node: raise spec.priority."+lost)
	default:
		set("Applied", false, "NoNodes", "No node matches spec.nodeSelector.")
	}
	if paths := policy.EmptyLists(stored.object); len(paths) > 0 {
		set("EmptyList", true, "DevicesWithheld", fmt.Sprintf("Empty or null: %s. A rule with such a field offers none of the devices "+
			"that it matches. For each field, %s.", strings.Join(paths, ", "), policy.EmptyListFix))
	} else {
		meta.RemoveStatusCondition(&p.Status.Conditions, "EmptyList")
	}
	rules := policy.RulesWithIPAM(p, "host-local")
	if len(rules) > 0 && r.wins > 1 {
		set("AddressConflict", true, "HostLocalOnSeveralNodes", fmt.Sprintf("host-local IPAM (in rule %s) hands out the same addresses "+
			"on each of %d nodes. Replace interface.ipam with interface.addresses, which gives each node a block of its own.",
			strings.Join(rules, ", "), r.wins))
	} else {
		meta.RemoveStatusCondition(&p.Status.Conditions, "AddressConflict")
	}
}

// describeWarnings warns of what is valid, but lets pods clash or keeps them apart.
func describeWarnings(p storedPolicy, splitSubnets []string) {
	warn := func(kind, reason, warning, fix string) {
		if warning == "" {
			meta.RemoveStatusCondition(&p.Status.Conditions, kind)
			return
		}
		setCondition(&p.Status.Conditions, p, kind, true, reason, warning+". "+fix)
	}
	warn("UnsafeIPAM", "Whereabouts", policy.Whereabouts(p.RDMAPolicy), policy.WhereaboutsFix)
	warn("SplitSubnet", "SeveralVLANs", strings.Join(splitSubnets, "; "), "Pods on different VLANs cannot reach each other. "+policy.SplitSubnetFix)
}
