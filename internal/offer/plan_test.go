package offer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestEveryDeviceIsOfferedOrHasAReason(t *testing.T) {
	m := nics(3, 16)
	m.DefaultRoute = "ens0"
	m.AddVFs(m.Function(testhost.Address(0x19)), 2)
	m.Virtual = []*testhost.Netdev{{Name: "child"}}
	m.Soft = []*testhost.Device{testhost.RXE(PodDevicePrefix+"0", "child")}
	in := input(t, m, "")
	in.Features = consumable
	var got []string
	for _, s := range wantOffers(t, in, "mlx5_2*128 mlx5_3 mlx5_4").Devices {
		reason, _, _ := strings.Cut(s.Reason, ":")
		got = append(got, fmt.Sprint(s.Device.Name, " ", s.Offered, " ", reason))
	}
	want := []string{"mlx5_0 false carries the host's default route", "mlx5_1 false is a PF that has VFs",
		"mlx5_3 true ", "mlx5_4 true ", "mlx5_2 true "}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("devices (-want +got):\n%s", diff)
	}
}

func TestDeviceBeneathTheNodesAddressIsNotDedicated(t *testing.T) {
	in := input(t, testhost.Bond(), "access: Dedicated, interface: {mode: Macvlan}")
	wantOffers(t, in, "mlx5_bond_0")
	i := slices.IndexFunc(in.Host.Netdevs, func(n inventory.Netdev) bool { return n.Name == "bond0" })
	in.Host.Netdevs[i].Addresses = []netip.Prefix{netip.MustParsePrefix("10.0.0.1/24")}
	in.NodeAddresses = []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	if reason := wantOffers(t, in, "").Devices[0].Reason; !strings.Contains(reason, "node's address 10.0.0.1") {
		t.Errorf("reason: %s", reason)
	}
}

// Allocated claims refer to these names, so a release that changes one disturbs running clusters.
func TestGoldenNames(t *testing.T) {
	first := func(m *testhost.Machine, rule string) string { return names(Build(input(t, m, rule)))[0] }
	got := []string{
		first(nics(1, 16), ""),
		first(testhost.SRIOV(), ""),
		first(testhost.SoftRoCE(), ""),
		first(testhost.Switched(2), "access: Dedicated"),
		first(nics(2, 255), `access: Shared, bundle: true, pool: x, namespaces: [a], issm: true, memlock: 1Gi, limits: {hcaObjects: 9},
			devicePlugin: {resourceName: rdma/hca}, interface: {mode: VLAN, vlans: [5], mtu: 9000, ipam: {type: static}}`),
	}
	want := []string{"pci-0000-11-00-0-7277c558-0", "pci-0000-9d-00-2-a9f842f5", "pci-0000-00-04-0-rxe-52e2159c-0",
		"rail-0-efe68b60", "bundle-a-4a8bccfe-0"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("names (-want +got):\n%s", diff)
	}
}

func TestNamesChangeWithMeaningOnly(t *testing.T) {
	host := testhost.Scan(t, nics(1, 255))
	meanings := [][]string{ // The rules on one line mean the same.
		{"name: a", "name: b, access: Shared, umad: true", "name: a, shares: 3, match: {vendors: [15b3]}", "name: a, interface: {mode: None}"},
		{"name: a, access: Dedicated", "name: a, interface: {mode: Move}"},
		{"name: a, access: Dedicated, interface: {mode: External}"},
		{"name: a, namespaces: [a, b]", "name: a, namespaces: [b, a]"},
		{"name: a, namespaces: [a]"},
		{"name: a, pool: x"},
		{"name: a, umad: false"},
		{"name: a, issm: true"},
		{"name: a, memlock: 1Ki", "name: a, memlock: 1024"},
		{"name: a, memlock: 0"},
		{"name: a, limits: {hcaHandles: 0}"},
		{"name: a, devicePlugin: {resourceName: a/b}"},
		{"name: a, interface: {mode: Macvlan}"},
		{"name: a, interface: {mode: Macvlan, mtu: 9000}"},
		{"name: a, interface: {mode: Macvlan, ipam: {type: a, b: 1}}", "name: a, interface: {mode: Macvlan, ipam: {b: 1, type: a}}"},
		{"name: a, interface: {mode: Macvlan, ipam: {type: a, b: 2}}"},
		{"name: a, access: Shared, bundle: true"},
		{"name: b, access: Shared, bundle: true"},
	}
	seen := map[string]string{}
	for _, rules := range meanings {
		base := func(rule string) string {
			return Build(Input{Node: "node", Host: host, Policy: compile(t, "rules: [{"+rule+"}]")}).Offers[0].Base
		}
		name := base(rules[0])
		if other, taken := seen[name]; taken {
			t.Errorf("{%s} and {%s} are both named %s", other, rules[0], name)
		}
		seen[name] = rules[0]
		for _, rule := range rules[1:] {
			if got := base(rule); got != name {
				t.Errorf("{%s} is named %s, and {%s} is named %s", rules[0], name, rule, got)
			}
		}
	}
}

func TestSlicesSurviveRenamesAndReboots(t *testing.T) {
	before, after := testhost.DellH100(), testhost.DellH100()
	slices.Reverse(after.Functions) // Other uverbs numbers.
	for i, d := range after.Devices() {
		d.Name = fmt.Sprint("rocep", i)
	}
	after.BootID = "another"
	if diff := cmp.Diff(Build(input(t, before, "")).Slices(), Build(input(t, after, "")).Slices()); diff != "" {
		t.Errorf("slices (-before +after):\n%s", diff)
	}
}

func TestVFsInPodsAreStillPublishedAsTheyWere(t *testing.T) {
	idle, inUse := Build(input(t, testhost.SRIOV(), "")), Build(input(t, testhost.SRIOVInUse(), ""))
	if len(idle.Offers) != 16 {
		t.Fatalf("got %d offers, want 16", len(idle.Offers))
	}
	if diff := cmp.Diff(idle.Slices(), inUse.Slices()); diff != "" {
		t.Errorf("slices (-idle +in use):\n%s", diff)
	}
}

func TestVFIsJudgedByItsPF(t *testing.T) {
	for _, c := range []struct {
		pf, vf inventory.PortState
		fault  string
	}{
		{inventory.Active, inventory.Active, ""},
		{inventory.Active, inventory.Down, "its port is down, although its PF has a link"},
		{inventory.Active, inventory.Init, "its port is in state Init"},
		{inventory.Down, inventory.Active, "the port of its PF 0000:9d:00.0 is down"},
		{inventory.Init, inventory.Down, "no subnet manager"},
	} {
		m := testhost.SRIOV()
		m.Device("mlx5_0").SetState(c.pf)
		m.Device("mlx5_2").SetState(c.vf)
		in := input(t, m, "")
		in.Features = consumable
		p := Build(in)
		fault, tainted := p.Fault(p.Offers[0]), len(p.Slices()[0].Spec.Devices[0].Taints) > 0
		if !strings.Contains(fault, c.fault) || (fault == "") != (c.fault == "") || tainted != (fault != "") ||
			values(p, p.Offers[0])["healthy"] != (fault == "") {
			t.Errorf("PF %s and VF %s give fault %q and taint %t, want %q", c.pf, c.vf, fault, tainted, c.fault)
		}
	}
}

func TestBundleIsTaintedOnceNoPortWorks(t *testing.T) {
	m := nics(2, 16)
	for i, want := range []int{0, 1} {
		m.Devices()[i].SetState(inventory.Down)
		in := input(t, m, "access: Shared, bundle: true")
		if taints := Build(in).Slices()[0].Spec.Devices[0].Taints; len(taints) > 0 {
			t.Errorf("a cluster without taints gets %v", taints)
		}
		in.Features = consumable
		if taints := Build(in).Slices()[0].Spec.Devices[0].Taints; len(taints) != want {
			t.Errorf("%d ports down give %d taints, want %d", i+1, len(taints), want)
		}
	}
}
