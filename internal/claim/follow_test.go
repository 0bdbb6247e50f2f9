package claim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/gpuid"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// gpuNode is a described host with four GPUs, whose kubelet the test plays. GPU i is nearest to mlx5_(3-i), which has
// the i-th highest address, so that only the rails' order puts a pod's devices in the order of its GPUs.
type gpuNode struct {
	*described
	scanned *inventory.Host
	// admitted is kubelet's list, and pods has the API server's UIDs by name.
	admitted []PodDevices
	pods     map[string]types.UID
}

func gpuID(i int) string { return fmt.Sprintf("GPU-0000000%d-aaaa", i) }

func nicOf(gpu int) string { return fmt.Sprint("mlx5_", 3-gpu) }

func newGPUNode(t *testing.T, rule v1alpha1.Rule) *gpuNode {
	m := testhost.Server()
	for i := range 4 {
		bus := 0x10 + 8*i
		m.Add(testhost.GPU(testhost.Address(bus+3), testhost.OnSwitch(bus, 0, 0)))
		m.Add(testhost.RoCE(testhost.Address(0x90-i), testhost.OnSwitch(bus, 1, 0), nicOf(i), fmt.Sprint("rail", i), 400, fmt.Sprintf("10.%d.0.1", i)))
		m.SetNVIDIAInformation(testhost.Address(bus+3), gpuID(i), i)
	}
	n := &gpuNode{described: describe(t, m, rule), pods: map[string]types.UID{}}
	n.scanned = n.host.Scan()
	n.ListPodDevices = func(context.Context) ([]PodDevices, error) { return n.admitted, nil }
	n.GetPod = func(_ context.Context, _, name string) (*corev1.Pod, error) {
		if n.pods[name] == "" {
			return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
		}
		pod := &corev1.Pod{}
		pod.Name, pod.UID = name, n.pods[name]
		return pod, nil
	}
	n.setRails(v1alpha1.Rails{Mode: v1alpha1.RailsFollowGPUs})
	return n
}

func (n *gpuNode) setRails(rails v1alpha1.Rails) {
	rule := n.rule
	rule.Name = "rule"
	compiled, err := policy.Compile(&v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rails: &rails, Rules: []v1alpha1.Rule{rule}}})
	claims, listErr := n.Store.Claims()
	n.must(errors.Join(err, listErr))
	plan := offer.Build(offer.Input{Node: "node", Host: n.scanned, Policy: compiled, Held: claims.Held()})
	n.Snapshots.Set(node.Snapshot{Node: &corev1.Node{}, Plan: plan})
}

// admitPod replaces any pod of that name.
func (n *gpuNode) admitPod(name string, gpus ...int) {
	n.removePod(name)
	pod := PodDevices{Namespace: "team", Name: name}
	for _, gpu := range gpus {
		pod.Devices = append(pod.Devices, gpuid.Device{Resource: "nvidia.com/gpu", ID: gpuID(gpu)})
	}
	n.admitted, n.pods[name] = append(n.admitted, pod), types.UID(name)
}

func (n *gpuNode) removePod(name string) {
	n.admitted = slices.DeleteFunc(n.admitted, func(p PodDevices) bool { return p.Namespace == "team" && p.Name == name })
	delete(n.pods, name)
}

// claimOn allocates offers to a claim, and reserves it for the pod of the same name.
func (n *gpuNode) claimOn(name string, offers ...offer.Offer) *resourceapi.ResourceClaim {
	rc := &resourceapi.ResourceClaim{}
	rc.Namespace, rc.Name, rc.UID = "team", name, types.UID(name)
	rc.Status.Allocation = &resourceapi.AllocationResult{}
	for _, o := range offers {
		rc.Status.Allocation.Devices.Results = append(rc.Status.Allocation.Devices.Results, resourceapi.DeviceRequestAllocationResult{
			Request: "nic", Driver: v1alpha1.DriverName, Pool: n.Snapshots.Latest().Plan.Pool(o), Device: o.Name(),
		})
	}
	return n.reserveFor(rc, name)
}

func (n *gpuNode) tickets() []offer.Offer {
	return slices.DeleteFunc(slices.Clone(n.Snapshots.Latest().Plan.Offers), func(o offer.Offer) bool { return !o.IsTicket() })
}

// start admits a pod and prepares its claim, which has the ticket in a slot.
func (n *gpuNode) start(name string, slot int, gpus ...int) (*resourceapi.ResourceClaim, error) {
	n.admitPod(name, gpus...)
	rc := n.claimOn(name, n.tickets()[slot])
	return rc, n.try(rc)
}

func (n *gpuNode) mustStart(name string, slot int, gpus ...int) *resourceapi.ResourceClaim {
	n.Helper()
	rc, err := n.start(name, slot, gpus...)
	n.must(err)
	return rc
}

// expectNICs looks at the claim's record, and at what a container is told and the hook checks if nothing is attached.
func (n *gpuNode) expectNICs(claim string, gpus ...int) {
	n.Helper()
	var want, got, attached []string
	for _, gpu := range slices.Sorted(slices.Values(gpus)) {
		want = append(want, nicOf(gpu))
	}
	c, err := n.Store.Claim(types.UID(claim))
	n.must(err)
	for _, m := range c.Members() {
		got = append(got, m.Device.Name)
	}
	for _, w := range c.Wants() {
		attached = append(attached, w.Device.Name)
	}
	if !slices.Equal(got, want) || attached != nil && !slices.Equal(attached, want) {
		n.Fatalf("claim %s has %v and attaches %v, want %v", claim, got, attached, want)
	}
	if attached != nil {
		return
	}
	told := inject.Container([]inject.Use{{Claim: c, Request: "nic"}}, inject.Target{}).Env["RDMA_DEVICES"]
	inSpec, _ := n.devicesInSpec(c.UID, n.Snapshots.Latest().Plan)
	slices.Sort(inSpec)
	if told != strings.Join(want, ",") || !slices.Equal(slices.Compact(inSpec), slices.Sorted(maps.Keys(c.Nodes))) || len(c.Nodes) != len(want) {
		n.Fatalf("a container of claim %s is told %s and gets %v, want %v", claim, told, inSpec, want)
	}
}

func (n *gpuNode) expectRefusal(claim string, err error, want string) {
	n.Helper()
	n.expectError(err, want)
	c, _ := n.Store.Peek(types.UID(claim))
	if c != nil || n.hook(claim) != nil {
		n.Errorf("the refused claim %s has a record or a CDI spec", claim)
	}
}

func TestAPodGetsTheRailsOfItsGPUsInRailOrder(t *testing.T) {
	for _, rule := range []v1alpha1.Rule{shared, unmoved, dedicated} {
		n := newGPUNode(t, rule)
		n.admitted = []PodDevices{{Namespace: "other", Name: "one", Devices: []gpuid.Device{{Resource: "nvidia.com/gpu", ID: gpuID(0)}}}}
		n.mustStart("one", 0, 2)
		n.mustStart("two", 1, 3, 1)
		n.expectNICs("one", 2)
		n.expectNICs("two", 1, 3)
	}
}

func TestFollowedRailsAreIsolatedInExclusiveMode(t *testing.T) {
	n := newGPUNode(t, dedicated)
	n.scanned.Exclusive = true
	n.setRails(v1alpha1.Rails{Mode: v1alpha1.RailsFollowGPUs})
	n.mustStart("pod", 0, 3, 0)
	n.expectNICs("pod", 0, 3)
	c, err := n.Store.Claim("pod")
	n.must(err)
	wants := c.Wants()
	if len(wants) != 2 || !wants[0].Isolate || !wants[1].Isolate || n.tickets()[0].Access() != v1alpha1.Isolated {
		t.Errorf("a ticket with the access %s attaches %+v", n.tickets()[0].Access(), wants)
	}
}

func TestWhatCannotBeFollowedGetsNothing(t *testing.T) {
	n := newGPUNode(t, unmoved)
	_, err := n.start("none", 0)
	n.expectRefusal("none", err, "it has no GPU")
	_, err = n.start("unknown", 0, 1, 7)
	n.expectRefusal("unknown", err, "unknown ID")

	n.mustStart("holder", 0, 1)
	rc, err := n.start("sharer", 1, 0, 1)
	n.expectRefusal("sharer", err, "the rail of GPU 0000:1b:00.0 is taken")

	n.admitPod("sharer", 0)
	n.admitted = append(n.admitted, n.admitted[len(n.admitted)-1])
	n.expectRefusal("sharer", n.try(rc), "two pods named sharer")
	n.admitPod("sharer", 0)
	n.pods["sharer"] = "a later pod of that name"
	n.expectRefusal("sharer", n.try(rc), "does not list pod sharer")
	n.admitPod("sharer", 0)
	n.expectRefusal("sharer", n.try(n.reserveFor(rc)), "is reserved for no single pod")
	n.expectRefusal("sharer", n.try(n.claimOn("sharer", n.tickets()[1:3]...)), "ask for a count of 1")
	n.expectRefusal("extra", n.try(n.reserveFor(n.claimOn("extra", n.tickets()[1]), "holder")), "pod holder has one in claim team/holder")

	list := n.ListPodDevices
	n.ListPodDevices = func(context.Context) ([]PodDevices, error) { return nil, errors.New("no socket") }
	n.expectRefusal("sharer", n.try(rc), "cannot ask kubelet")
	n.ListPodDevices = list
	n.must(n.try(rc))
	n.expectNICs("sharer", 0)
}

func TestARailsRuleDecidesWhichNamespacesFollowIt(t *testing.T) {
	n := newGPUNode(t, v1alpha1.Rule{Match: v1alpha1.Match{Netdevs: []string{"rail1"}}, Namespaces: []string{"other"}})
	_, err := n.start("refused", 0, 1)
	n.expectRefusal("refused", err, "does not allow namespace team")
	n.mustStart("allowed", 0, 2)
}

func TestPodsThatShareAGPU(t *testing.T) {
	n := newGPUNode(t, shared)
	n.mustStart("a", 0, 1)
	n.mustStart("b", 1, 1)
	n.expectNICs("b", 1)

	n = newGPUNode(t, v1alpha1.Rule{Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceVLAN, VLANs: []int32{1, 2, 3}}})
	n.setRails(v1alpha1.Rails{Mode: v1alpha1.RailsFollowGPUs, PodsPerGPU: new(int32(2))})
	n.mustStart("a", 0, 1)
	n.mustStart("b", 1, 1)
	_, err := n.start("c", 2, 1)
	n.expectRefusal("c", err, "the last share")
}

func TestASecondPodNeverGetsAClaimsRails(t *testing.T) {
	rules := []v1alpha1.Rule{shared, unmoved, dedicated}
	for _, i := range []v1alpha1.Interface{
		{Mode: v1alpha1.InterfaceMacvlan}, {Mode: v1alpha1.InterfaceIPvlan}, {Mode: v1alpha1.InterfaceVLAN, VLANs: []int32{1, 2}},
	} {
		rules = append(rules, v1alpha1.Rule{Interface: &i})
	}
	rules = append(rules, v1alpha1.Rule{Access: v1alpha1.AccessDedicated, Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceExternal}})
	for _, rule := range rules {
		n := newGPUNode(t, rule)
		n.admitPod("first", 2)
		n.admitPod("second", 0)
		rc := n.reserveFor(n.claimOn("claim", n.tickets()[0]), "first", "second")
		n.must(n.try(rc))
		n.Sandboxes.Started(sandboxOf("second"))
		expectNothing := func() {
			t.Helper()
			n.expectError(n.create(sandboxOf("second"), "claim"), "serves no other pod")
			c, err := n.Store.Claim("claim")
			n.must(err)
			if n.Phase(c) == prepared.Prepared {
				n.must(n.reconcile("claim"))
				n.expectError(n.hook("claim").Check(n.Root, guard.Container{PodUID: "second"}), "no new pod")
			} else {
				n.expectError(n.reconcile("claim"), "serves no other pod")
			}
			n.expectNICs("claim", 2)
		}
		expectNothing()

		// After its restart, kubelet prepares the claim for the second pod too.
		n.must(n.try(n.reserveFor(rc, "second", "first")))
		expectNothing()

		n.removePod("first")
		n.reserveFor(rc, "second")
		expectNothing()
	}
}

func TestAClaimIsNotTakenFromAPodThatStillRuns(t *testing.T) {
	n := newGPUNode(t, unmoved)
	rc := n.mustStart("first", 0, 2)
	n.Sandboxes.Started(sandboxOf("first"))
	n.removePod("first")
	n.admitPod("second", 0)
	rc = n.reserveFor(rc, "second")
	n.expectError(n.try(rc), "serves no other pod")
	n.expectNICs("first", 2)
	n.Sandboxes.Stopped(sandboxOf("first").ID)
	n.must(n.try(rc))
	n.expectNICs("first", 0)
}

func TestGPUsAreLookedUpAgainAfterAReboot(t *testing.T) {
	n := newGPUNode(t, unmoved)
	a, b, kept, failed := n.mustStart("a", 0, 0), n.mustStart("b", 1, 1), n.mustStart("kept", 2, 2), n.mustStart("failed", 3, 3)

	n.admitPod("a", 1)
	n.admitPod("b", 0)
	n.expectRefusal("a", n.try(a), "held by claim team/b")
	n.must(n.try(b))
	n.must(n.try(a))
	n.expectNICs("a", 1)
	n.expectNICs("b", 0)

	// The claim is still reserved for the pod that kubelet has failed, and its replacement has another GPU.
	n.must(n.Unprepare(t.Context(), "a"))
	n.removePod("failed")
	n.pods["failed"] = "failed"
	n.admitPod("replacement", 1)
	n.must(n.try(n.reserveFor(failed, "failed", "replacement")))
	n.expectNICs("failed", 1)
	n.must(n.create(sandboxOf("replacement"), "failed"))

	// A pod whose GPUs are the same keeps its rails, whatever the mode is by now.
	n.setRails(v1alpha1.Rails{})
	n.must(n.try(kept))
	n.expectNICs("kept", 2)
}

// Pods come and go, some by force, while the node changes its mode. The snapshot is often out of date.
func TestRandomPodsNeverGetAWrongNICNorOneTwice(t *testing.T) {
	n, random := newGPUNode(t, unmoved), rand.New(rand.NewPCG(1, 2))
	rails := v1alpha1.Rails{Mode: v1alpha1.RailsFollowGPUs}
	// holding has the GPUs whose NICs each prepared claim should have, and owned those that kubelet counts as taken.
	holding, owned := map[string][]int{}, map[string][]int{}
	taken := func(by map[string][]int, gpu int) bool {
		return slices.Contains(slices.Concat(slices.Collect(maps.Values(by))...), gpu)
	}
	started, refused := 0, 0
	for step := range 300 {
		name, names := fmt.Sprint("pod", step), slices.Sorted(maps.Keys(holding))
		switch kind := random.IntN(12); {
		case kind < 4 && len(names) > 0:
			name = names[random.IntN(len(names))]
			n.removePod(name)
			delete(owned, name)
			if kind > 0 { // Else it was deleted by force, and runs on.
				n.must(n.Unprepare(t.Context(), types.UID(name)))
				delete(holding, name)
			}
		case kind == 4:
			rails.Mode = []v1alpha1.RailsMode{v1alpha1.RailsAuto, v1alpha1.RailsFollowGPUs, v1alpha1.RailsFollowGPUs}[random.IntN(3)]
			n.setRails(rails)
		default:
			if kind%2 == 0 {
				n.setRails(rails)
			}
			offers := slices.DeleteFunc(slices.Clone(n.Snapshots.Latest().Plan.Offers), func(o offer.Offer) bool { return o.Retired })
			gpus := slices.DeleteFunc(random.Perm(4), func(gpu int) bool { return taken(owned, gpu) })
			if len(offers) == 0 || len(gpus) == 0 {
				continue
			}
			o := offers[random.IntN(len(offers))]
			gpus = gpus[:min(len(gpus), 1+random.IntN(2))]
			n.admitPod(name, gpus...)
			owns := gpus
			if !o.IsTicket() {
				gpus, owns = []int{o.Rail.Index}, nil
			}
			busy := slices.ContainsFunc(gpus, func(gpu int) bool { return taken(holding, gpu) })
			err := n.try(n.claimOn(name, o))
			if busy != (err != nil) {
				t.Fatalf("step %d: with %v held, %s for GPUs %v gives %v", step, holding, o.Name(), gpus, err)
			}
			if busy {
				refused++
				n.removePod(name)
				continue
			}
			started++
			holding[name], owned[name] = gpus, owns
			n.expectNICs(name, gpus...)
		}
	}
	if started < 50 || refused < 5 {
		t.Errorf("only %d pods started and %d were refused", started, refused)
	}
}

func TestAPodIsNotFollowedHalfWayThroughItsAdmission(t *testing.T) {
	n := newGPUNode(t, v1alpha1.Rule{})
	getPod := n.GetPod
	n.GetPod = func(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
		pod, err := getPod(ctx, namespace, name)
		container := corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}}}
		pod.Spec.Containers = []corev1.Container{container, container}
		return pod, err
	}
	_, err := n.start("pod", 0, 1)
	n.expectRefusal("pod", err, "not yet given pod pod all its devices")
	n.mustStart("pod", 0, 1, 2)
	n.expectNICs("pod", 1, 2)
}

func TestATicketsRailsComeBeforeOtherDevices(t *testing.T) {
	n := newGPUNode(t, v1alpha1.Rule{})
	plan := n.Snapshots.Latest().Plan
	single := plan.Offers[slices.IndexFunc(plan.Offers, func(o offer.Offer) bool { return o.Type == v1alpha1.TypeSingle })]
	if prepared.RailOrder(n.tickets()[0], single) >= 0 {
		t.Error("a single device comes first")
	}
}
