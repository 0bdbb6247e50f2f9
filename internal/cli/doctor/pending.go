package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// demand is one request for the driver's devices that has yet to be allocated.
type demand struct {
	// Label names it for the user.
	Label string
	resourceapi.ExactDeviceRequest
}

// need is a demand and its alternatives, any one of which will do.
type need []demand

// needs leaves out a request with an alternative for another driver, since RDMA may not be what holds that up. A class
// that does not exist holds up any request, and nothing tells whose it was meant to be.
func (x *index) needs(ctx context.Context, pod *corev1.Pod) []need {
	var all []need
	for _, pc := range x.claimsOf(pod) {
		if pc.claim == nil || pc.claim.Status.Allocation != nil || pc.extended {
			continue
		}
		for _, r := range pc.claim.Spec.Devices.Requests {
			label := fmt.Sprintf("request %s of claim %s", r.Name, pc.name)
			var n need
			if r.Exactly != nil {
				n = need{{label, *r.Exactly}}
			}
			for _, sub := range r.FirstAvailable {
				n = append(n, demand{"alternative " + sub.Name + " of " + label, resourceapi.ExactDeviceRequest{
					DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count, Tolerations: sub.Tolerations,
				}})
			}
			if classless := where(n, func(d demand) bool { return x.lacksClass(d.DeviceClassName) }); len(classless) > 0 {
				all = append(all, classless)
			} else if len(n) > 0 && !slices.ContainsFunc(n, func(d demand) bool { return !x.ours(ctx, d.DeviceClassName) }) {
				all = append(all, n)
			}
		}
	}
	for _, c := range pod.Spec.Containers {
		for _, resource := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			if count, class := c.Resources.Limits[resource], x.classFor(ctx, resource); class != "" && count.Sign() > 0 && !x.anyNodeHas(resource) {
				all = append(all, need{{fmt.Sprintf("resource %s of container %s", resource, c.Name), resourceapi.ExactDeviceRequest{DeviceClassName: class, Count: count.Value()}}})
			}
		}
	}
	return all
}

// anyNodeHas tells whether a device plugin could serve the resource instead.
func (x *index) anyNodeHas(resource corev1.ResourceName) bool {
	return slices.ContainsFunc(x.Nodes, func(n corev1.Node) bool { return n.Status.Allocatable.Name(resource, "").Sign() > 0 })
}

// eligible lists the nodes that the pod's selector, affinity and tolerations allow, and to which no allocated
// claim of the pod objects.
func (x *index) eligible(pod *corev1.Pod) []string {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	return where(x.nodeNames(), func(name string) bool {
		node := x.nodes[name]
		if node == nil {
			return x.Unread[Nodes] != ""
		}
		for _, pc := range x.claimsOf(pod) {
			if pc.claim != nil && pc.claim.Status.Allocation != nil && pc.claim.Status.Allocation.NodeSelector != nil {
				if ok, _ := schedulinghelper.MatchNodeSelectorTerms(node, pc.claim.Status.Allocation.NodeSelector); !ok {
					return false
				}
			}
		}
		_, tainted := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
			func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
		allowed, _ := affinity.Match(node) // The API server has validated the terms.
		return allowed && !tainted
	})
}

// pending explains a pod that no node has been found for.
func (e checker) pending(ctx context.Context, x *index, pod *corev1.Pod) {
	needs := x.needs(ctx, pod)
	if len(needs) > 0 && (x.Unread[Slices] != "" || x.Unread[Classes] != "") {
		e.unread(x.Cluster, Slices, Classes)
		return
	}
	nodes := x.eligible(pod)
	shape, _ := json.Marshal([]any{needs, nodes}) // API types always encode.
	found := x.pending[string(shape)]
	if found == nil {
		scratch := newChecker("", false)
		scratch.unmet(ctx, x, needs, nodes)
		found, x.pending[string(shape)] = scratch.Diagnosis, scratch.Diagnosis
	}
	for _, f := range found.Findings {
		e.find(f.Severity, f.Check, f.Cause, f.Fix, f.Evidence...)
	}
	if len(found.Findings) == 0 {
		if e.asked {
			e.unread(x.Cluster, Nodes, Claims)
		}
		e.note("the pod is not scheduled, but not for want of RDMA devices as such: look at its other resources and its claims' constraints. %s",
			prefixed("The scheduler says: ", unschedulable(pod)))
	}
}

func unschedulable(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}

// supply is what one node has for one demand.
type supply struct {
	fleet.Supply
	unfit []*published
}

func (x *index) selectors(d demand) []string {
	return append(fleet.Expressions(x.classes[d.DeviceClassName].Spec.Selectors), fleet.Expressions(d.Selectors)...)
}

// supply also counts as unfit the offers that would match if they were healthy.
func (x *index) supply(ctx context.Context, d demand, node string) supply {
	selectors := x.selectors(d)
	s := supply{Supply: x.fleet.Supply(ctx, node, &d.ExactDeviceRequest, x.compile(selectors))}
	for _, p := range x.offersOn[node] {
		unhealthy := !x.matches(ctx, selectors, p, asItIs).Match && x.matches(ctx, selectors, p, healthy).Match
		if unhealthy || slices.Contains(s.Tainted, p.model) {
			s.unfit = append(s.unfit, p)
		}
	}
	return s
}

func (e checker) unmet(ctx context.Context, x *index, needs []need, nodes []string) {
	if len(nodes) == 0 { // No device would help.
		return
	}
	for _, n := range needs {
		// The scheduler gives up on a claim whose class is missing or whose selector fails, whatever else would fit.
		if slices.ContainsFunc(n, func(d demand) bool { return e.broken(ctx, x, d, nodes) }) {
			continue
		}
		if !slices.ContainsFunc(n, func(d demand) bool {
			return slices.ContainsFunc(nodes, func(node string) bool { return x.supply(ctx, d, node).Enough() })
		}) {
			for _, d := range n {
				e.shortage(ctx, x, d, nodes)
			}
		}
	}
	if len(e.Findings) == 0 && len(needs) > 1 {
		e.together(ctx, x, needs, nodes)
	}
}

func (e checker) broken(ctx context.Context, x *index, d demand, nodes []string) bool {
	if x.classes[d.DeviceClassName] == nil {
		e.noClass(ctx, x, Error, d.Label, d.DeviceClassName)
		return true
	}
	selectors := x.selectors(d)
	for _, node := range nodes {
		for _, p := range x.offersOn[node] {
			if v := x.matches(ctx, selectors, p, asItIs); v.Err != nil {
				e.find(Error, BadSelector, "a selector of "+d.Label+" cannot be evaluated, which stops its allocation on every node",
					"Correct the selector: docs/attributes.md lists the attributes and their types. A claim cannot be edited, so recreate it.",
					"the selector: "+oneLine(v.Expression), fmt.Sprintf("on %s of %s: %v", p.Name, node, v.Err))
				return true
			}
		}
	}
	return false
}

// shortage explains a demand that no node can meet, by the nodes that come closest.
func (e checker) shortage(ctx context.Context, x *index, d demand, nodes []string) {
	var taken, unfit, few []string
	for _, node := range nodes {
		s := x.supply(ctx, d, node)
		total := len(s.Free) + len(s.Taken) + len(s.unfit)
		switch {
		case total == 0:
		case total < s.Want:
			few = append(few, fmt.Sprintf("%s has %s", node, plural(total, "matching offer")))
		case len(s.Free)+len(s.Taken) >= s.Want:
			taken = append(taken, fmt.Sprintf("%s has %d free of %d, held by %s", node, len(s.Free), len(s.Free)+len(s.Taken), list(x.holders(s.Taken))))
		default:
			unfit = append(unfit, node+": "+list(sorted(names(s.unfit, func(p *published) string { return unfitness(p, d) }))))
		}
	}
	if len(taken) > 0 {
		e.find(Error, AllTaken, "the devices that match "+d.Label+" are all taken",
			"Wait for a holder to end, or delete claims that no pod needs. To have more, raise `shares` or `rails.podsPerGPU` in an RDMAPolicy, or give it `virtualFunctions`.", taken...)
	}
	if len(unfit) > 0 {
		e.find(Error, NoHealthyDevice, "too few of the devices that match "+d.Label+" are healthy",
			"Run `kubectl rdma doctor node NAME` for the ports. A device returns by itself once its port has stayed active for the hold-down time.", unfit...)
	}
	if len(taken)+len(unfit) > 0 || e.nearMiss(ctx, x, d, nodes) {
		return
	}
	if len(few) > 0 {
		e.find(Error, TooFewDevices, fmt.Sprintf("%s asks for %d devices, and no node has so many that match", d.Label, d.Count),
			"Lower the count, or widen the selector. All the devices of a pod come from one node.", few...)
		return
	}
	e.noMatch(ctx, x, d, nodes)
}

func (x *index) holders(offers []*fleet.Device) []string {
	var all []string
	for _, p := range offers {
		all = append(all, names(x.fleet.Holders(p), func(c *resourceapi.ResourceClaim) string { return c.Namespace + "/" + c.Name })...)
	}
	return sorted(all)
}

func unfitness(p *published, d demand) string {
	name := cmp.Or(p.text(v1alpha1.AttributePCIAddress), p.Name)
	if key := p.model.Untolerated(d.Tolerations); key != "" && key != offer.UnhealthyTaint {
		return name + " has the taint " + key
	}
	degraded := p.text(v1alpha1.AttributeDegraded)
	if degraded != "" && p.text(v1alpha1.AttributePortState) == "Active" {
		return name + " is degraded (" + degraded + ")"
	}
	return name + " is " + cmp.Or(p.text(v1alpha1.AttributePortState), "unhealthy")
}

// nearMiss tries the changes that would let a node meet the demand.
func (e checker) nearMiss(ctx context.Context, x *index, d demand, nodes []string) bool {
	selectors, before := x.selectors(d), len(e.Findings)
	try := func(change whatIf, attribute string) (evidence []string) {
		for _, node := range nodes {
			would := where(x.offersOn[node], func(p *published) bool { return x.matches(ctx, selectors, p, change|healthy).Match })
			changed := where(would, func(p *published) bool { return !x.matches(ctx, selectors, p, healthy).Match })
			if len(changed) > 0 && len(would) >= int(d.Count) {
				evidence = append(evidence, fmt.Sprintf("on %s, %s would match but for %s = %s", node, plural(len(changed), "offer"), attribute,
					list(sorted(names(changed, func(p *published) string { return p.text(attribute) })))))
			}
		}
		return evidence
	}
	rails := try(offRail, v1alpha1.AttributeType)
	isolation := try(isolated, v1alpha1.AttributeAccess)
	if len(rails)+len(isolation) == 0 {
		isolation = try(isolated|offRail, v1alpha1.AttributeAccess)
	}
	if len(isolation) > 0 {
		e.find(Error, NotIsolated, d.Label+" asks for an isolated device, which only a node in exclusive netns mode has, and only where it is dedicated",
			"Use the class dra.rdma; or boot the nodes with `options ib_core netns_mode=0`, and leave the device's access at Dedicated.", isolation...)
	}
	if len(rails) > 0 {
		e.find(Error, AllOnRails, "every NIC that would match "+d.Label+" is dedicated to a GPU's rail, which the general classes leave alone",
			offRails, rails...)
	}
	modes := try(otherMode, v1alpha1.AttributeType)
	if len(modes) > 0 {
		e.find(Error, RailsMode, "the nodes that would serve "+d.Label+" have another rails.mode than its class needs", railsModeFix, modes...)
	}
	pools := try(unpooled, v1alpha1.AttributePool)
	if len(pools) > 0 && len(e.Findings) == before {
		e.find(Error, NoMatch, "the devices that would match "+d.Label+" are in a named pool, which its class leaves out",
			"Use a DeviceClass that selects the pool, or remove `pool` from the RDMAPolicy's rule.", pools...)
	}
	return len(e.Findings) > before
}

var identifier = regexp.MustCompile(`\w+`)

// noMatch names the selector that turns the last offers away, and the values that they have for its attributes.
func (e checker) noMatch(ctx context.Context, x *index, d demand, nodes []string) {
	var left []*published
	for _, node := range nodes {
		left = append(left, x.offersOn[node]...)
	}
	selectors := x.selectors(d)
	elsewhere := sorted(names(where(x.offers, func(p *published) bool { return x.matches(ctx, selectors, p, asItIs).Match }), func(p *published) string { return p.node }))
	var evidence []string
	if len(elsewhere) > 0 {
		evidence = append(evidence, "devices match on "+list(elsewhere)+", which the pod's node selector, affinity or tolerations rule out")
	}
	if len(left) == 0 {
		e.find(Error, NothingOffered, "no node that the pod may run on offers an RDMA device for "+d.Label,
			"Run `kubectl rdma doctor node NAME`: the node may lack the plugin or a device.", append([]string{"the pod may run on " + list(nodes)}, evidence...)...)
		return
	}
	for i, expression := range selectors {
		next := where(left, func(p *published) bool { return x.matches(ctx, selectors[i:i+1], p, healthy).Match })
		if len(next) > 0 {
			left = next
			continue
		}
		evidence = append(evidence, fmt.Sprintf("this turns away all that is left (%s): %s", plural(len(left), "offer"), oneLine(expression)))
		words := identifier.FindAllString(expression, -1)
		for _, name := range slices.Sorted(maps.Keys(left[0].Attributes)) {
			if short := string(name[strings.LastIndexByte(string(name), '/')+1:]); slices.Contains(words, short) {
				evidence = append(evidence, fmt.Sprintf("their %s: %s", short, list(sorted(names(left, func(p *published) string { return cmp.Or(p.text(string(name)), `""`) })))))
			}
		}
		break
	}
	e.find(Error, NoMatch, fmt.Sprintf("no device matches %s, of class %s", d.Label, d.DeviceClassName),
		"Change the selector or the class; `kubectl rdma status` shows the devices. A claim cannot be edited, so recreate it.", evidence...)
}

// together finds requests that each fit somewhere, but all together on no node. Requests with alternatives or admin
// access are only checked one by one.
func (e checker) together(ctx context.Context, x *index, needs []need, nodes []string) {
	var evidence, held []string
	sick := false
	for _, node := range nodes {
		want, room := 0, map[*fleet.Device]int{}
		each := true
		for _, n := range needs {
			supplies := make([]supply, len(n))
			for i, d := range n {
				supplies[i] = x.supply(ctx, d, node)
				held, sick = append(held, x.holders(supplies[i].Taken)...), sick || len(supplies[i].unfit) > 0
			}
			each = each && slices.ContainsFunc(supplies, supply.Enough)
			if len(n) == 1 && !ptr.Deref(n[0].AdminAccess, false) {
				want += supplies[0].Want
				for _, p := range supplies[0].Free {
					room[p] = p.Shares() - len(x.fleet.Holders(p))
				}
			}
		}
		free := 0
		for _, shares := range room {
			free += shares
		}
		switch {
		case each && free >= want:
			return
		case free > 0 && free < want:
			evidence = append(evidence, fmt.Sprintf("%s has %d free, of the %d needed", node, free, want))
		case free > 0:
			evidence = append(evidence, node+" has nothing free for one of the requests")
		}
	}
	check, fix := TooFewDevices, "Ask for fewer devices. All the devices of a pod come from one node."
	if len(held) > 0 {
		check, fix = AllTaken, "Wait for a holder to end, or ask for fewer devices."
		evidence = append([]string{"held by " + list(sorted(held))}, evidence...)
	} else if sick {
		check, fix = NoHealthyDevice, "Some matching devices are unhealthy: run `kubectl rdma doctor node NAME`."
	}
	e.find(Error, check, fmt.Sprintf("no node has enough free, healthy devices for the pod's %d requests together", len(needs)), fix, evidence...)
}
