package controller

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/dra-rdma/dra-driver-rdma/internal/blocks"
)

const (
	// minPause is the shortest time between two plans, and maxPause the longest while writes fail.
	minPause = 100 * time.Millisecond
	maxPause = 30 * time.Second
)

var errNoCRD = errors.New("the cluster has no CRD for RDMANode, so no node gets an address block. " +
	"Helm's upgrade adds none: run helm show crds CHART | kubectl apply --server-side --force-conflicts -f -")

// addresses keeps the RDMANodes. It plans for all of them at once, since each block depends on the others.
type addresses struct {
	options   Options
	cache     cache.Cache
	api       client.Reader
	rdmaNodes dynamic.ResourceInterface
	leases    coordinationclient.LeaseInterface

	changed chan struct{}
	// latest is nil until there is something to report, and reported signals a new one.
	latest   atomic.Pointer[addressReport]
	reported chan event.GenericEvent
}

func newAddresses(mgr manager.Manager, options Options) (*addresses, error) {
	objects, err := dynamic.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("make a client for RDMANodes: %w", err)
	}
	coordination, err := coordinationclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("make a client for Leases: %w", err)
	}
	return &addresses{
		options: options, cache: mgr.GetCache(), api: mgr.GetAPIReader(),
		rdmaNodes: objects.Resource(rdmaNodeResource), leases: coordination.Leases(leaseNamespace(options)),
		changed: make(chan struct{}, 1), reported: make(chan event.GenericEvent, 1),
	}, nil
}

// Start runs on the leader, until ctx ends.
func (a *addresses) Start(ctx context.Context) error {
	logger := log.FromContext(ctx).WithName("addresses")
	ctx = log.IntoContext(ctx, logger)
	err := a.followInputs(ctx)
	if err != nil && ctx.Err() == nil {
		return err
	}
	retry := max(5*a.options.Debounce, minPause)
	yield := retry
	for ctx.Err() == nil {
		err := a.serveTerm(ctx)
		if !errors.Is(err, errTermOver) {
			a.reportProblem(ctx, err)
			sleep(ctx, retry)
			continue
		}
		// Of two that both go on, each must leave the other the time to get its work done.
		logger.Info("Another controller has taken over the address blocks")
		sleep(ctx, wait.Jitter(yield, 1))
		yield = min(2*yield, maxPause)
	}
	return nil
}

func (a *addresses) notify(any) {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// onChange notifies of all events but the updates in which nothing differs that a plan depends on.
func (a *addresses) onChange(same func(before, after any) bool) toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{AddFunc: a.notify, DeleteFunc: a.notify, UpdateFunc: func(before, after any) {
		if !same(before, after) {
			a.notify(after)
		}
	}}
}

func (a *addresses) followInputs(ctx context.Context) error {
	for object, same := range map[client.Object]func(before, after any) bool{
		&corev1.Node{}: func(before, after any) bool {
			b, a := before.(*corev1.Node), after.(*corev1.Node)
			return equality.Semantic.DeepEqual([]any{b.Labels, b.Spec, b.Status}, []any{a.Labels, a.Spec, a.Status})
		},
		rawPolicy(): func(before, after any) bool {
			b, a := before.(client.Object), after.(client.Object)
			return b.GetUID() == a.GetUID() && b.GetGeneration() == a.GetGeneration()
		},
	} {
		informer, err := a.cache.GetInformer(ctx, object)
		if err == nil {
			_, err = informer.AddEventHandler(a.onChange(same))
		}
		if err != nil {
			return fmt.Errorf("watch Nodes and RDMAPolicies: %w", err)
		}
	}
	return nil
}

// serveTerm keeps to the three rules of blocks.Allocator. It always ends with an error.
func (a *addresses) serveTerm(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := a.rdmaNodes.List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsNotFound(err) {
		return errNoCRD
	}
	if err != nil {
		return fmt.Errorf("list RDMANodes: %w", err)
	}
	term, err := beginTerm(ctx, a.leases)
	if err != nil {
		return err
	}
	records, err := a.watchRecords(ctx)
	if err != nil {
		return err
	}
	allocator := &blocks.Allocator{ForgetAfter: a.options.ForgetNodesAfter}
	writer := &recordWriter{rdmaNodes: a.rdmaNodes, api: a.api, term: term}
	retry := minPause
	for ctx.Err() == nil {
		began := time.Now()
		cluster, err := a.read(ctx, records)
		if err != nil {
			return err
		}
		plan := allocator.Plan(cluster)
		pause := max(minPause, 4*time.Since(began)) // So planning takes a fifth of a core at most.

		err = writer.apply(ctx, plan.Changes)
		switch {
		case errors.Is(err, errTermOver), errors.Is(err, errNoCRD):
			return err
		case err != nil:
			a.reportProblem(ctx, err)
			retry = min(2*retry, maxPause)
		default:
			a.report(cluster.Policies, plan.Summaries)
			retry = minPause
		}
		if len(plan.Changes) > 0 {
			plan.Due = time.Now().Add(retry)
		}
		a.await(ctx, plan.Due)
		sleep(ctx, pause)
	}
	return ctx.Err()
}

// await returns on a change, or at a time that is not zero.
func (a *addresses) await(ctx context.Context, due time.Time) {
	var timeout <-chan time.Time
	if !due.IsZero() {
		timeout = time.After(time.Until(due))
	}
	select {
	case <-ctx.Done():
	case <-a.changed:
	case <-timeout:
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

func (a *addresses) read(ctx context.Context, records toolscache.Store) (blocks.Cluster, error) {
	select { // This read covers the changes so far.
	case <-a.changed:
	default:
	}
	cluster := blocks.Cluster{Now: time.Now()}
	for _, object := range records.List() {
		cluster.Records = append(cluster.Records, object.(*cachedRecord).record)
	}
	stored, nodes, err := listPoliciesAndNodes(ctx, a.cache)
	if err != nil {
		return cluster, err
	}
	for _, p := range stored {
		if selectorIsValid(p.RDMAPolicy) {
			cluster.Policies = append(cluster.Policies, blocks.Policy{RDMAPolicy: p.RDMAPolicy, Valid: p.problem == nil})
		}
	}
	for i := range nodes {
		cluster.Nodes = append(cluster.Nodes, addressesOf(&nodes[i]))
	}
	return cluster, nil
}

func addressesOf(node *corev1.Node) blocks.Node {
	found := blocks.Node{Name: node.Name, Labels: node.Labels}
	for _, text := range node.Spec.PodCIDRs {
		cidr, err := netip.ParsePrefix(text)
		if err == nil {
			found.PodCIDRs = append(found.PodCIDRs, cidr)
		}
	}
	for _, entry := range node.Status.Addresses {
		address, err := netip.ParseAddr(entry.Address) // Some are host names.
		if err == nil {
			found.Addresses = append(found.Addresses, address.WithZone(""))
		}
	}
	return found
}
