package survey

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func input(t *testing.T, m *testhost.Machine, entries string) Input {
	t.Helper()
	source := &v1alpha1.RDMAPolicy{}
	if err := yaml.UnmarshalStrict([]byte("["+entries+"]"), &source.Spec.VirtualFunctions); err != nil {
		t.Fatal(err)
	}
	compiled, err := policy.Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	host := testhost.Write(t, m)
	return Input{Root: host.Root, Host: host.Scan(), Policy: compiled}
}

func summary(in Input) string {
	var lines []string
	for _, pf := range PFs(in) {
		line := fmt.Sprintf("%s wants %d", pf.Netdev, pf.Want)
		if pf.Switchdev {
			line += " switchdev"
		}
		for _, c := range pf.Claims {
			line += " held by " + c.Name
		}
		lines = append(lines, strings.TrimSpace(line+" "+pf.Uplink))
	}
	return strings.Join(lines, "; ")
}

func TestWhichPFsAnEntryMatches(t *testing.T) {
	const mellanox = `{match: {vendors: ["15b3"]}, count: 4}`
	uplink := testhost.Bond()
	uplink.Virtual, uplink.DefaultRoute = append(uplink.Virtual, &testhost.Netdev{Name: "vlan7", Kind: "vlan", Lower: []string{"bond0"}}), "vlan7"
	switchdev := testhost.Switched(1)
	nic := switchdev.Function(testhost.Address(0x14))
	nic.Netdevs = append(nic.Netdevs, &testhost.Netdev{Name: "pf0hpf", PortName: "pf0"})
	switchdev.Add(testhost.DataDirect(testhost.Address(0x90), testhost.Place{}, "card"))
	for _, tc := range []struct {
		name          string
		machine       *testhost.Machine
		entries, want string
	}{
		{"the first entry wins", testhost.Switched(2), "{match: {netdevs: [rail1]}, count: 2}," + mellanox, "rail0 wants 4; rail1 wants 2"},
		{"no VF", testhost.SRIOV(), "{match: {linkLayers: [InfiniBand]}, count: 1}", "ib0 wants 1; ib1 wants 1"},
		{"no VF of a VM", testhost.Azure(), mellanox, ""},
		{"without an RDMA device", testhost.Server(), "{match: {drivers: [igb]}, count: 1}", "eno1 wants 1 carries a default route of the host"},
		{"by their bond", testhost.Bond(), "{match: {netdevs: [bond0]}, count: 2}", "ens1f0 wants 2; ens1f1 wants 2"},
		{"beneath the uplink", uplink, "{match: {netdevs: [ens1f1]}, count: 2}", "ens1f1 wants 2 carries a default route of the host"},
		{"with a representor", switchdev, mellanox, "rail0 wants 4 switchdev"},
		{"with SFs", testhost.Subfunctions(false), mellanox, "ens1 wants 4 switchdev"},
	} {
		if got := summary(input(t, tc.machine, tc.entries)); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestWhatTheNodeAndItsClaimsDependOn(t *testing.T) {
	in := input(t, testhost.Bond(), "{match: {netdevs: [ens1f1]}, count: 2}")
	in.Held = []Held{{Claim: "job", Device: in.Host.Devices[0]}}
	in.NodeAddresses = []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	in.Host.Netdevs[0].Addresses = []netip.Prefix{netip.MustParsePrefix("10.0.0.1/24")}
	if got, want := summary(in), "ens1f1 wants 2 held by job carries the node's address 10.0.0.1"; got != want {
		t.Errorf("a leg of a bond: got %q, want %q", got, want)
	}

	m := testhost.Switched(1)
	device := testhost.Scan(t, m).Devices[0]
	m.Hold("mlx5_0")
	in = input(t, m, "{match: {netdevs: [rail0]}, count: 2}")
	in.Held = []Held{{Claim: "job", Device: device}}
	if got, want := summary(in), "wants 2 held by job"; got != want {
		t.Errorf("a PF in a pod: got %q, want %q", got, want)
	}
}

func TestOnlyABondOfRoCEDevicesIsInTheWay(t *testing.T) {
	soft := testhost.Bond()
	soft.Function("0000:3b:00.0").Devices, soft.Soft = nil, []*testhost.Device{testhost.RXE("rxe0", "bond0", "10.0.0.1")}
	for want, m := range map[string]*testhost.Machine{"bond0": testhost.Bond(), "": soft} {
		pfs := PFs(input(t, m, "{match: {netdevs: [bond0]}, count: 2}"))
		if len(pfs) != 2 || pfs[0].Bond != want || pfs[1].Bond != want {
			t.Errorf("got %+v, want two legs with the bond %q", pfs, want)
		}
	}
}

func TestAPortOfOpenVSwitchMayBeTheUplink(t *testing.T) {
	const port = "rail0 wants 2 is a port of Open vSwitch, where it may carry "
	for _, tc := range []struct{ address, route, want string }{
		{"br-ex", "eno1", port + "the node's address 10.9.0.1; rail1 wants 2"},
		{"vlan7", "eno1", port + "the node's address 10.9.0.1; rail1 wants 2"},
		{"eno1", "br-ex", port + "the host's default route on br-ex; rail1 wants 2"},
		{"eno1", "eno1", "rail0 wants 2; rail1 wants 2"},
	} {
		m := testhost.Switched(2)
		m.DefaultRoute = tc.route
		m.Virtual = append(m.Virtual, &testhost.Netdev{Name: "br-ex"}, &testhost.Netdev{Name: "ovs-system", Lower: []string{"rail0"}},
			&testhost.Netdev{Name: "vlan7", Kind: "vlan", Lower: []string{"br-ex"}})
		in := input(t, m, "{match: {netdevs: [rail*]}, count: 2}")
		in.NodeAddresses = []netip.Addr{netip.MustParseAddr("10.9.0.1")}
		for i, n := range in.Host.Netdevs {
			if n.Name == tc.address {
				in.Host.Netdevs[i].Addresses = []netip.Prefix{netip.MustParsePrefix("10.9.0.1/24")}
			}
		}
		if got := summary(in); got != tc.want {
			t.Errorf("with the address on %s and the route on %s: got %q, want %q", tc.address, tc.route, got, tc.want)
		}
	}
}
