package fabric

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// clusterOf names its nodes a, b and so on.
func clusterOf(t *testing.T, machines ...*testhost.Machine) *Cluster {
	c := &Cluster{}
	for name, kind := range map[string]string{railClass: "rail", singleClass: "single"} {
		c.Classes = append(c.Classes, *testslices.Class(name,
			fmt.Sprintf(`cel.bind(rdma, device.attributes["dra.rdma"], rdma.type == %q && rdma.healthy && rdma.pool == "")`, kind)))
	}
	hosts := map[*testhost.Machine]*inventory.Host{}
	for i, m := range machines {
		if hosts[m] == nil {
			hosts[m] = testhost.Scan(t, m)
		}
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i))}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		c.Nodes = append(c.Nodes, node)
		c.Slices = append(c.Slices, testslices.Of(node.Name, hosts[m], nil)...)
	}
	return c
}

// each visits a node's offers of one type.
func (c *Cluster) each(node, kind string, visit func(pool string, o offer)) {
	for _, slice := range c.Slices {
		for _, d := range slice.Spec.Devices {
			o := offer{Device: d}
			if *slice.Spec.NodeName == node && o.kind() == kind {
				visit(slice.Spec.Pool.Name, o)
			}
		}
	}
}

// hold gives a job the first of a node's offers of one type.
func (c *Cluster) hold(node, kind string) {
	var results []resourceapi.DeviceRequestAllocationResult
	c.each(node, kind, func(pool string, o offer) {
		results = append(results, resourceapi.DeviceRequestAllocationResult{Driver: v1alpha1.DriverName, Pool: pool, Device: o.Name})
	})
	claim := resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "job"}}
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: results[:1]}}
	c.Claims = append(c.Claims, claim)
}

func (o offer) set(name resourceapi.QualifiedName, value string) {
	o.Attributes[name] = resourceapi.DeviceAttribute{StringValue: &value}
}

// expect gives each target as "node name", followed by its ring if that has another name, or by the start of its Skip.
func (c *Cluster) expect(t *testing.T, choice Choice, want ...string) []Target {
	t.Helper()
	targets, err := Choose(t.Context(), *c, choice)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for i, target := range targets {
		line := strings.TrimSpace(target.Node + " " + target.Name)
		if target.Skip != "" {
			line += ": " + target.Skip
		} else if target.Ring.Name != target.Name {
			line += " in " + target.Ring.Name
		}
		if i < len(want) && strings.Contains(want[i], ": ") && strings.HasPrefix(line, want[i]) {
			line = want[i]
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("targets (-want +got):\n%s", diff)
	}
	return targets
}

func twoRails() *testhost.Machine { return testhost.Switched(2) }

func withoutGPUs() *testhost.Machine {
	m := twoRails()
	m.Remove(testhost.Address(0x13))
	m.Remove(testhost.Address(0x1b))
	return m
}

func TestChoosesRailsOrElseNICs(t *testing.T) {
	c := clusterOf(t, twoRails(), twoRails(), withoutGPUs(), withoutGPUs(), testhost.Server())
	want := []string{"a rail 0", "a rail 1", "b rail 0", "b rail 1", "c nic 0", "c nic 1", "d nic 0", "d nic 1"}
	for _, target := range c.expect(t, Choice{}, want...) {
		selectors := fleet.NewMatcher(1).Selectors([]string{target.Selector}, 100)
		matched := map[string]bool{}
		for _, kind := range []string{"rail", "single"} {
			c.each(target.Node, kind, func(_ string, o offer) {
				if selectors.Match(t.Context(), fleet.TraitsOf(v1alpha1.DriverName, &o.Device)).Match {
					matched[o.base()] = true
				}
			})
		}
		if len(matched) != 1 || !matched[target.offer.base()] {
			t.Errorf("%s matches %v", target.Selector, matched)
		}
	}
	c.expect(t, Choice{Named: true}, append(want, "e: it offers no RDMA device")...)
	c.expect(t, Choice{Class: railClass}, want[:4]...)
	c.Nodes = c.Nodes[:2]
	c.expect(t, Choice{Class: singleClass}, "a nic 0", "a nic 1", "b nic 0", "b nic 1")
}

func TestLeavesJobsAlone(t *testing.T) {
	c := clusterOf(t, twoRails(), twoRails(), twoRails())
	c.hold("a", "rail")
	c.hold("b", "single")
	c.expect(t, Choice{}, "a rail 0: busy: claim team/job holds it", "a rail 1", "b rail 0: busy: claim team/job uses its NIC", "b rail 1",
		"c rail 0: no other node", "c rail 1")
	c.expect(t, Choice{IncludeBusy: true}, "a rail 0: busy", "a rail 1", "b rail 0", "b rail 1", "c rail 0", "c rail 1")
}

func TestBusyNICOfAWideRail(t *testing.T) {
	c := clusterOf(t, testhost.P5(), testhost.P5())
	c.hold("a", "single")
	targets, err := Choose(t.Context(), *c, Choice{})
	busy := slices.DeleteFunc(targets, func(t Target) bool { return !strings.HasPrefix(t.Skip, "busy") })
	if err != nil || len(busy) != 1 || busy[0].Node != "a" || busy[0].Name != "rail 0" {
		t.Errorf("%+v, %v", busy, err)
	}
}

func TestListsWhatItCannotTest(t *testing.T) {
	down, short := twoRails(), twoRails()
	down.Device("mlx5_1").SetState(inventory.Down)
	c := clusterOf(t, twoRails(), twoRails(), down, short, twoRails(), twoRails())
	for i := range c.Slices {
		if *c.Slices[i].Spec.NodeName == "d" {
			c.Slices[i].Spec.Devices = slices.DeleteFunc(c.Slices[i].Spec.Devices, func(d resourceapi.Device) bool { return offer{Device: d}.rail() == 1 })
		}
	}
	c.Nodes[4].Status.Conditions[0].Status = corev1.ConditionUnknown
	for _, kind := range []string{"rail", "single"} {
		c.each("f", kind, func(_ string, o offer) { o.set(v1alpha1.AttributePool, "storage") })
	}
	c.expect(t, Choice{}, "a rail 0", "a rail 1", "b rail 0", "b rail 1", "c rail 0", "c rail 1: unhealthy, with port state Down",
		"d rail 0", "d rail 1: other nodes offer this rail", "e rail 0: the node is not Ready", "e rail 1: the node is not Ready",
		"f: none of its offers is in class")
}

func TestNICsMeetByTheirSubnet(t *testing.T) {
	short := withoutGPUs()
	short.Remove(testhost.Address(0x14))
	c := clusterOf(t, withoutGPUs(), withoutGPUs(), short)
	subnets := func(of func(node string, o offer) string) {
		for _, node := range []string{"a", "b", "c"} {
			c.each(node, "single", func(_ string, o offer) { o.set(v1alpha1.AttributeFabric, of(node, o)) })
		}
	}
	subnets(func(_ string, o offer) string { return o.nic()[5:7] })
	c.expect(t, Choice{}, "a nic 0 in subnet 14", "a nic 1 in subnet 1c", "b nic 0 in subnet 14", "b nic 1 in subnet 1c",
		"c nic 0: other nodes offer this NIC", "c nic 1 in subnet 1c")
	// A routed fabric has a subnet for each port.
	subnets(func(node string, o offer) string { return node + o.nic() })
	c.expect(t, Choice{}, "a nic 0", "a nic 1", "b nic 0", "b nic 1", "c nic 0: other nodes offer this NIC", "c nic 1")
}

func TestOneVFForEachPF(t *testing.T) {
	targets, err := Choose(t.Context(), *clusterOf(t, testhost.SRIOVInUse(), testhost.SRIOVInUse()), Choice{})
	if err != nil {
		t.Fatal(err)
	}
	nics := map[string]int{}
	for _, target := range targets {
		nics[target.Node+target.offer.nic()]++
	}
	if len(nics) != len(targets) || !slices.ContainsFunc(targets, func(t Target) bool { return t.offer.pf() != "" }) {
		t.Errorf("targets by NIC: %v", nics)
	}
}

func TestFollowGPUs(t *testing.T) {
	c := clusterOf(t, twoRails(), twoRails(), twoRails(), twoRails())
	c.Slices = nil
	for node, rules := range map[string][]v1alpha1.Rule{"a": nil, "b": nil, "c": nil, "d": {{Name: "all", Access: v1alpha1.AccessDedicated}}} {
		source := &v1alpha1.RDMAPolicy{}
		if err := yaml.UnmarshalStrict([]byte("{metadata: {name: follow}, spec: {rails: {mode: FollowGPUs}}}"), source); err != nil {
			t.Fatal(err)
		}
		source.Spec.Rules = rules
		following, err := policy.Compile(source)
		if err != nil {
			t.Fatal(err)
		}
		c.Slices = append(c.Slices, testslices.Of(node, testhost.Scan(t, twoRails()), following)...)
	}
	c.hold("c", v1alpha1.TypeFollow)
	c.expect(t, Choice{}, "a nic 0", "a nic 1", "b nic 0", "b nic 1", "c nic 0: busy", "c nic 1: busy", "d rails: in mode FollowGPUs")
}

func TestChooseRefuses(t *testing.T) {
	c := clusterOf(t, twoRails(), testhost.Server())
	for want, choice := range map[string]Choice{"needs two nodes": {}, "there is no DeviceClass nope": {Class: "nope"}} {
		_, err := Choose(t.Context(), *c, choice)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
