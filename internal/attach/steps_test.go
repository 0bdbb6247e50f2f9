package attach

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func names(steps []step) string {
	var all []string
	for _, s := range steps {
		all = append(all, s.name)
	}
	return strings.Join(all, ", ")
}

// The order matters on InfiniBand, where moving the device replaces its interfaces.
func TestHardwareSteps(t *testing.T) {
	one, two := []prepared.Link{{Name: "rdma0"}}, []prepared.Link{{Name: "rdma0"}, {Name: "rdma1"}}
	for name, tc := range map[string]struct {
		mode           v1alpha1.InterfaceMode
		isolate        bool
		links          []prepared.Link
		attach, detach string
	}{
		"isolated": {v1alpha1.InterfaceMove, true, one,
			"lock numbers, move device, unlock numbers, move interface, address interface, wait for GID",
			"remove rules, return interface, lock numbers, return device, unlock numbers, wait for device, restore interface"},
		"dedicated with two ports": {v1alpha1.InterfaceMove, false, two,
			"move interface, move interface, address interface, address interface, wait for GID, wait for GID",
			"remove rules, remove rules, return interface, return interface, restore interface, restore interface"},
		"isolated IPoIB child": {v1alpha1.InterfaceIPoIB, true, one,
			"lock numbers, move device, unlock numbers, create interface, address interface, wait for GID",
			"remove rules, delete interface, lock numbers, return device, unlock numbers, wait for device, restore interface"},
		"isolated, its interface left on the host": {v1alpha1.InterfaceNone, true, []prepared.Link{{}},
			"lock numbers, move device, unlock numbers", "lock numbers, return device, unlock numbers, wait for device, restore interface"},
		"shared":   {v1alpha1.InterfaceMacvlan, false, one, "create interface, address interface, wait for GID", "remove rules, delete interface"},
		"external": {v1alpha1.InterfaceExternal, false, nil, "", ""},
	} {
		j := job{device: &prepared.Device{Isolate: tc.isolate, Interface: prepared.Interface{Mode: tc.mode}, Links: tc.links}}
		if got := names(append(j.createSteps(), j.configureSteps(nil)...)); got != tc.attach {
			t.Errorf("%s attaches by %q, want %q", name, got, tc.attach)
		}
		if got := names(j.detachSteps()); got != tc.detach {
			t.Errorf("%s detaches by %q, want %q", name, got, tc.detach)
		}
	}
}

func TestIPoIBChildTakesItsPartition(t *testing.T) {
	parent := &netlink.IPoIB{Pkey: 0xffff}
	for configured, want := range map[uint16]uint16{0: 0xffff, 0x8007: 0x8007} {
		j := job{device: &prepared.Device{Interface: prepared.Interface{Mode: v1alpha1.InterfaceIPoIB, PKey: configured}}}
		if got := j.child(netlink.LinkAttrs{}, parent, &prepared.Link{}).(*netlink.IPoIB).Pkey; got != want {
			t.Errorf("with pkey %#x in the policy, the child has %#x, want %#x", configured, got, want)
		}
	}
}

func TestFindGIDWaitsForThePodsOwn(t *testing.T) {
	own := netip.MustParseAddr("10.0.0.7")
	gids := []inventory.GID{
		{Index: 1, Address: netip.MustParseAddr("fe80::1"), RoCEVersion: 2, Netdev: "ens1"},
		{Index: 3, Address: own, RoCEVersion: 2, Netdev: "other", Kind: inventory.Routable},
		{Index: 6, Address: own, RoCEVersion: 1, Netdev: "rdma0"},
		{Index: 7, Address: own, RoCEVersion: 2, Netdev: "rdma0", Kind: inventory.Routable},
	}
	l := &prepared.Link{Name: "rdma0", Addresses: []netip.Prefix{netip.PrefixFrom(own, 24)}}
	if problem := (job{}).findGID([]inventory.Port{{GIDs: gids[:3]}}, l); problem == "" {
		t.Errorf("settled for GID %d before the RoCE v2 one was there", *l.GIDIndex)
	}
	if problem := (job{}).findGID([]inventory.Port{{GIDs: gids}}, l); problem != "" || *l.GIDIndex != 7 {
		t.Errorf("got %q and %v, want index 7", problem, l.GIDIndex)
	}
}

func TestIPAMNeverTakesThePodsDefaultRoute(t *testing.T) {
	gateway, leased := netip.MustParseAddr("10.0.0.1"), netip.MustParsePrefix("10.0.0.7/24")
	routes := []prepared.Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Via: gateway}, {To: netip.MustParsePrefix("10.8.0.0/16"), Via: gateway}}
	var main, own []string
	for _, r := range podRoutes(&prepared.Link{Index: 3, Addresses: []netip.Prefix{leased}}, routes) {
		if text := r.To.String() + ">" + r.Via.String(); r.Table == unix.RT_TABLE_MAIN {
			main = append(main, text)
		} else {
			own = append(own, text)
		}
	}
	if got := strings.Join(main, " "); got != "10.8.0.0/16>10.0.0.1" {
		t.Errorf("the main table gets %s", got)
	}
	if got := strings.Join(own, " "); !strings.HasSuffix(got, "0.0.0.0/0>10.0.0.1 10.8.0.0/16>10.0.0.1") {
		t.Errorf("the interface's table gets %s", got)
	}
}
