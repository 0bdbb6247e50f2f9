package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

func compile(t *testing.T, spec string) *Policy {
	t.Helper()
	p, err := Compile(decoded(t, spec))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestSelect(t *testing.T) {
	var policies []*v1alpha1.RDMAPolicy
	for name, spec := range map[string]string{
		"low": "priority: -1", "b": "nodeSelector: {matchLabels: {rdma: x}}", "a": "nodeSelector: {matchLabels: {rdma: x}}",
		"z": "priority: 5, nodeSelector: {matchExpressions: [{key: gpu, operator: Exists}]}",
	} {
		p := decoded(t, spec)
		p.Name = name
		policies = append(policies, p)
	}
	for want, labels := range map[string]map[string]string{"low": nil, "a": {"rdma": "x"}, "z": {"rdma": "x", "gpu": ""}} {
		for range 2 {
			if got := Select(policies, labels); got.Name != want {
				t.Errorf("labels %v select %s, want %s", labels, got.Name, want)
			}
			slices.Reverse(policies)
		}
	}
	policies = slices.DeleteFunc(policies, func(p *v1alpha1.RDMAPolicy) bool { return p.Name != "z" })
	policies[0].Spec.NodeSelector.MatchExpressions[0].Operator = "Near"
	if got := Select(policies, map[string]string{"gpu": ""}); got != nil {
		t.Errorf("a selector that cannot be parsed selects %s", got.Name)
	}
}

func TestMatch(t *testing.T) {
	m := testhost.Bond()
	ib := m.Add(testhost.InfiniBand("0000:9d:00.0", testhost.OnRootPort(0x9c, 1), "mlx5_0", "ibP1", 400))
	m.AddVFs(ib, 3) // mlx5_2 to mlx5_4
	efa := m.Add(testhost.EFA("0000:a0:00.0", testhost.OnRootPort(0x9f, 1), "efa_0", 100))
	m.Virtual = append(m.Virtual, &testhost.Netdev{Name: "dummy[0]"})
	m.Soft = []*testhost.Device{testhost.RXE("rxe0", "eno1"), testhost.RXE("rxe1", "dummy[0]")}
	m.Files = map[string]string{efa.Dir() + "/acpi_index": "7\n", ib.Dir() + "/infiniband/mlx5_0/ports/1/pkeys/0": "0x8001\n"}
	host := testhost.Scan(t, m)
	for match, want := range map[string]string{
		``:                                        "efa_0 mlx5_0 mlx5_2 mlx5_3 mlx5_4 mlx5_bond_0 rxe0 rxe1",
		`vendors: ["0X1D0F", "8086"]`:             "efa_0 rxe0",
		`vendors: [15B3], deviceIDs: ["1021"]`:    "mlx5_0 mlx5_bond_0",
		`vendors: ["0"]`:                          "",
		`drivers: [EFA, igb]`:                     "efa_0 rxe0",
		`drivers: [rxe]`:                          "rxe0 rxe1",
		`linkLayers: [ethernet, Unspecified]`:     "efa_0 mlx5_bond_0 rxe0 rxe1",
		`functions: [vf, Virtual]`:                "mlx5_2 mlx5_3 mlx5_4 rxe1",
		`pfNames: ["IBp?"]`:                       "mlx5_2 mlx5_3 mlx5_4",
		`pfNames: ["*"], vfRange: "0, 2-9"`:       "mlx5_2 mlx5_4",
		`vfRange: "0-1"`:                          "mlx5_2 mlx5_3",
		`pfAddresses: ["9D:00.0"], vfRange: "1"`:  "mlx5_3",
		`netdevs: [bond0]`:                        "mlx5_bond_0",
		`netdevs: [ens1f0, "*v2"]`:                "mlx5_4 mlx5_bond_0",
		`netdevs: [ibP]`:                          "",
		`netdevs: ["dummy[0]", "eno[1]"]`:         "rxe1",
		`pciAddresses: ["00000000:9D:00.0"]`:      "mlx5_0",
		`pciAddresses: ["0001:9d:00.0"]`:          "",
		`pkeys: ["0x1"]`:                          "mlx5_0",
		`pkeys: [7fff]`:                           "mlx5_2 mlx5_3 mlx5_4",
		`acpiIndexes: ["7"]`:                      "efa_0",
		`functions: [VF], linkLayers: [Ethernet]`: "",
	} {
		p := compile(t, "rules: [{name: a, access: Shared, match: {"+match+"}}]")
		var got []string
		for _, d := range host.Devices {
			if grants := p.Decide(d, Situation{}).Grants; len(grants) == 1 && grants[0].Origin.Rule == "a" {
				got = append(got, d.Name)
			}
		}
		slices.Sort(got)
		if strings.Join(got, " ") != want {
			t.Errorf("match {%s} gives %v, want %s", match, got, want)
		}
	}
}

func TestDecide(t *testing.T) {
	type change = func(*inventory.Device, *Situation)
	var (
		vf        = func(d *inventory.Device, _ *Situation) { d.Function = inventory.VF }
		sf        = func(d *inventory.Device, _ *Situation) { d.Function = inventory.SF }
		withVFs   = func(d *inventory.Device, _ *Situation) { d.PCI.VFs = 2 }
		uplink    = func(d *inventory.Device, _ *Situation) { d.Uplink = true }
		rxe       = func(d *inventory.Device, _ *Situation) { d.Soft = "rxe" }
		siw       = func(d *inventory.Device, _ *Situation) { d.Soft = "siw" }
		efa       = func(d *inventory.Device, _ *Situation) { d.PCI.Driver, d.Netdevs = "efa", nil }
		bonded    = func(d *inventory.Device, _ *Situation) { d.Bond = "bond0" }
		ib        = func(d *inventory.Device, _ *Situation) { d.Ports[0].LinkLayer = inventory.InfiniBand }
		exclusive = func(_ *inventory.Device, s *Situation) { s.Exclusive = true }
		nodeIP    = func(_ *inventory.Device, s *Situation) { s.NodeAddress = "10.0.0.1" }
	)
	for i, c := range []struct {
		changes    []change
		rule, want string
	}{
		{nil, "", "Shared None"},
		{[]change{vf}, "", "Dedicated Move"},
		{[]change{sf}, "", "Dedicated Move"},
		{[]change{vf, rxe}, "", "Dedicated Move"},
		{[]change{exclusive}, "", "Isolated Move"},
		{nil, "access: None", "rule a of RDMAPolicy p has access: None"},
		{nil, "interface: {mode: Move}", "Dedicated Move"},
		{[]change{vf}, "access: Shared", "Shared None"},
		{[]change{exclusive}, "interface: {mode: External}", "Dedicated External"},

		{[]change{uplink}, "", "carries the host's default route"},
		{[]change{uplink}, "access: Dedicated", "carries the host's default route"},
		{[]change{uplink}, "interface: {mode: Move}", "carries the host's default route"},
		{[]change{uplink, vf}, "", "carries the host's default route"},
		{[]change{uplink}, "access: Shared", "Shared None"},
		{[]change{uplink, rxe}, "", "Shared None"},
		{[]change{uplink, rxe, exclusive}, "", "carries the host's default route"},
		{[]change{withVFs}, "", "is a PF that has VFs"},
		{[]change{withVFs}, "access: Dedicated", "is a PF that has VFs"},
		{[]change{withVFs}, "access: Shared", "Shared None"},
		{[]change{nodeIP, vf}, "", "Shared None"},
		{[]change{nodeIP}, "access: Dedicated", "carries the node's address 10.0.0.1"},
		{[]change{nodeIP, exclusive}, "", "carries the node's address 10.0.0.1"},

		{[]change{efa}, "", "Shared None"},
		{[]change{efa, exclusive}, "", "cannot move it into a pod"},
		{[]change{siw, exclusive}, "", "cannot move it into a pod"},
		{[]change{efa}, "interface: {mode: Macvlan}", "needs an interface for mode Macvlan"},
		{[]change{bonded}, "access: Dedicated", "is in a bond"},
		{[]change{bonded}, "interface: {mode: Macvlan}", "Shared Macvlan"},
		{[]change{ib}, "interface: {mode: IPoIB}", "Shared IPoIB"},
		{[]change{ib}, "interface: {mode: Macvlan}", "does not suit link layer InfiniBand"},
		{nil, "interface: {mode: IPoIB}", "does not suit link layer Ethernet"},
		{[]change{exclusive}, "access: Shared, interface: {mode: IPvlan}", "exclusive netns mode rules out"},

		{[]change{func(d *inventory.Device, _ *Situation) { d.Verbs = nil }}, "access: Shared", "load the ib_uverbs module"},
		{[]change{func(d *inventory.Device, _ *Situation) { d.Representor = true }}, "access: Shared", "representor"},
		{[]change{func(d *inventory.Device, _ *Situation) { d.Management = true }}, "access: Shared", "NVLink"},
		{[]change{func(d *inventory.Device, _ *Situation) { d.Unreadable = "no ports" }}, "access: Shared", "no ports"},
	} {
		d, s, p := plainDevice(), Situation{}, &Policy{}
		for _, apply := range c.changes {
			apply(&d, &s)
		}
		if c.rule != "" {
			p = compile(t, "rules: [{name: a, "+c.rule+"}]")
		}
		decision := p.Decide(d, s)
		got := decision.Reason
		for _, g := range decision.Grants {
			if g.Isolated {
				g.Access = v1alpha1.Isolated
			}
			got += fmt.Sprint(g.Access, " ", g.Interface.Mode)
		}
		if !strings.Contains(got, c.want) || (decision.Reason == "") == (len(decision.Grants) == 0) {
			t.Errorf("case %d, with rule {%s}: got %q, want %q", i, c.rule, got, c.want)
		}
	}
}

func plainDevice() inventory.Device {
	return inventory.Device{
		Name: "mlx5_0", Hardware: inventory.Hardware{Function: inventory.PF, Index: -1}, Netdevs: []string{"ens1"},
		Verbs: &inventory.CharDevice{}, Ports: []inventory.Port{{Number: 1, LinkLayer: inventory.Ethernet, State: inventory.Active, GIDTableSize: 16}},
	}
}

func TestFirstRuleWinsExceptAmongBundles(t *testing.T) {
	const bundle, other = "access: Shared, bundle: true", "match: {netdevs: [other]}"
	for rules, want := range map[string]string{
		"{name: a, " + other + "}, {name: b}, {name: c}, {name: d, " + bundle + "}":                                               "b",
		"{name: a, " + bundle + "}, {name: b, access: None}, {name: c, " + bundle + "}, {name: d, " + bundle + ", " + other + "}": "a c",
		"{name: a, access: None}, {name: b, " + bundle + "}":                                                                      "",
	} {
		var got []string
		for _, g := range compile(t, "rules: ["+rules+"]").Decide(plainDevice(), Situation{}).Grants {
			got = append(got, g.Origin.Rule)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("rules %s give %v, want %s", rules, got, want)
		}
	}
}

func TestGrant(t *testing.T) {
	byDefault := (&Policy{}).Decide(plainDevice(), Situation{}).Grants[0]
	if byDefault.UMAD || !byDefault.DenyRawPackets || byDefault.ISSM || byDefault.Memlock != nil || !byDefault.Allows("any") {
		t.Errorf("default grant: %+v", byDefault)
	}
	got := compile(t, `rules: [{name: a, shares: 3, pool: x, namespaces: [b, a], umad: false, issm: true, memlock: 1Mi,
 limits: {hcaHandles: 0}, interface: {mode: VLAN, vlans: [7], mtu: 9000, ipam: {type: static, a: 1}}}]`).Decide(plainDevice(), Situation{}).Grants[0]
	want := Grant{
		Origin: Origin{"p", "a"}, Shares: 3, Access: v1alpha1.AccessShared, Pool: "x", Namespaces: []string{"a", "b"}, ISSM: true, DenyRawPackets: true,
		Memlock: new(int64(1 << 20)), Limits: &v1alpha1.Limits{HCAHandles: new(int32(0))},
		Interface: Interface{Mode: v1alpha1.InterfaceVLAN, VLANs: []int32{7}, MTU: 9000, IPAM: []byte(`{"a":1,"type":"static"}`)},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("grant (-want +got):\n%s", diff)
	}
	if !got.Allows("b") || got.Allows("c") || got.Allows("") {
		t.Error("the grant must serve namespaces a and b alone")
	}
}

func TestAcceleratorsGetTheInventorysSpelling(t *testing.T) {
	got := compile(t, `rails: {accelerators: [{class: "0X0B40"}, {vendor: "0x1DA3", deviceID: "20"}]}`).Accelerators
	if diff := cmp.Diff([]topology.Accelerator{{Class: "0b40"}, {Vendor: "1da3", DeviceID: "0020"}}, got); diff != "" {
		t.Errorf("accelerators (-want +got):\n%s", diff)
	}
}

func TestWantsSoftRoCE(t *testing.T) {
	m := testhost.SoftRoCE()
	m.Add(testhost.InfiniBand("0000:9d:00.0", testhost.OnRootPort(0x9c, 1), "mlx5_0", "ib0", 400))
	m.Virtual = []*testhost.Netdev{{Name: "veth1"}, {Name: "eth1.5", Kind: "vlan", Lower: []string{"eth1"}}}
	host := testhost.Scan(t, m)
	for spec, want := range map[string]string{
		``:                        "",
		`softRoCE: {match: [{}]}`: "eth0 eth1",
		`softRoCE: {match: [{netdevs: ["eth1*", ib0]}, {netdevs: [veth1]}]}`: "eth1 veth1",
		`softRoCE: {match: [{pciAddresses: ["00:03.0"]}]}`:                   "eth0",
	} {
		p := compile(t, spec)
		var got []string
		for _, n := range host.Netdevs {
			if p.WantsSoftRoCE(n) {
				got = append(got, n.Name)
			}
		}
		if strings.Join(got, " ") != want || p.SoftRoCE() != (spec != "") {
			t.Errorf("{%s} equips %v, want %s", spec, got, want)
		}
	}
}
