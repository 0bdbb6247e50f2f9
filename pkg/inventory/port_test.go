package inventory_test

import (
	"errors"
	"io/fs"
	"net/netip"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestBestGIDWithoutRoCEv2(t *testing.T) {
	m, f := oneNIC()
	f.Devices[0].Ports[0].GIDs = map[int]testhost.GID{
		0: {Version: 1, Netdev: "ens1"},
		1: {Address: "169.254.7.7", Version: 1, Netdev: "ens1"},
		2: {Address: "192.168.0.7", Version: 1, Netdev: "ens1"},
	}
	gid, _ := testhost.Scan(t, m).Devices[0].Ports[0].BestGID()
	if gid.Index != 2 || gid.Kind != inventory.LinkLocal {
		t.Errorf("got %+v, want the link-local GID at index 2", gid)
	}
}

func TestBestGID(t *testing.T) {
	type gids = map[int]testhost.GID
	gid := func(address string, version int, netdev string) testhost.GID {
		return testhost.GID{Address: address, Version: version, Netdev: netdev}
	}
	hostHas := func(prefixes ...string) inventory.Options {
		opts := inventory.Options{Addresses: map[string][]netip.Prefix{}}
		for _, prefix := range prefixes {
			opts.Addresses["ens1"] = append(opts.Addresses["ens1"], netip.MustParsePrefix(prefix))
		}
		return opts
	}
	for name, c := range map[string]struct {
		gids  gids
		opts  inventory.Options
		index int
		kind  inventory.GIDKind
	}{
		"default only":           {index: 1, kind: inventory.LinkLocal},
		"IPv4 before IPv6":       {gids: gids{2: gid("fd00::1", 2, "ens1"), 3: gid("10.0.0.1", 2, "ens1")}, index: 3, kind: inventory.Routable},
		"IPv6 with a bare /64":   {gids: gids{2: gid("fd00:1::", 2, "ens1")}, index: 2, kind: inventory.Routable},
		"IPv6 before 169.254":    {gids: gids{2: gid("169.254.0.9", 2, "ens1"), 3: gid("fd00::1", 2, "ens1")}, index: 3, kind: inventory.Routable},
		"VLAN before 169.254":    {gids: gids{2: gid("169.254.0.9", 2, "ens1"), 200: gid("10.7.0.1", 2, "ens1.7")}, index: 200, kind: inventory.Routable},
		"only 169.254":           {gids: gids{2: gid("169.254.0.9", 2, "ens1")}, index: 2, kind: inventory.LinkLocal},
		"v2 before v1":           {gids: gids{2: gid("10.0.0.1", 1, "ens1")}, index: 1, kind: inventory.LinkLocal},
		"base before VLAN":       {gids: gids{2: gid("10.7.0.1", 2, "ens1.7"), 3: gid("10.0.0.1", 2, "ens1")}, index: 3, kind: inventory.Routable},
		"VLAN":                   {gids: gids{2: gid("10.7.0.1", 2, "ens1.7")}, index: 2, kind: inventory.Routable},
		"pod":                    {gids: gids{2: gid("10.0.0.9", 2, "net1")}, index: 1, kind: inventory.LinkLocal},
		"pod, name of other NIC": {gids: gids{2: gid("10.0.0.9", 2, "eno1")}, index: 1, kind: inventory.LinkLocal},
		"pod, name of this NIC":  {gids: gids{2: gid("10.0.0.9", 2, "ens1")}, opts: hostHas(), index: 1, kind: inventory.LinkLocal},
		"after a long hole":      {gids: gids{2: gid("fd00::1", 2, "ens1"), 200: gid("10.0.0.1", 2, "ens1")}, index: 200, kind: inventory.Routable},
		"after a long hole, live": {
			gids: gids{2: gid("10.0.0.9", 2, "net1"), 200: gid("10.0.0.1", 2, "ens1")}, opts: hostHas("10.0.0.1/24"), index: 200, kind: inventory.Routable,
		},
	} {
		m, f := oneNIC()
		m.Virtual = []*testhost.Netdev{{Name: "ens1.7", Kind: "vlan", Lower: []string{"ens1"}}}
		port := f.Devices[0].Ports[0]
		for index, gid := range c.gids {
			port.GIDs[index], port.Slots = gid, max(port.Slots, 16, index+1)
		}
		host, err := inventory.Scan(testhost.Write(t, m).Root, c.opts)
		if err != nil {
			t.Fatal(err)
		}
		best, _ := host.Devices[0].Ports[0].BestGID()
		equal(t, name, []any{best.Index, best.Kind}, []any{c.index, c.kind})
	}
}

func TestOnlyReadPortsReadsTheWholeTable(t *testing.T) {
	m, f := oneNIC("10.0.0.1")
	port := f.Devices[0].Ports[0]
	port.Slots, port.GIDs[250] = 255, testhost.GID{Address: "10.0.0.9", Version: 2, Netdev: "net1"}
	h := testhost.Write(t, m)
	scanned := h.Scan().Devices[0].Ports[0]
	equal(t, "scanned", []int{len(scanned.GIDs), scanned.GIDTableSize}, []int{4, 255})
	ports, err := inventory.ReadPorts(h.Root, "mlx5_0")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "last", ports[0].GIDs[4],
		inventory.GID{Index: 250, Address: netip.MustParseAddr("10.0.0.9"), Kind: inventory.Routable, RoCEVersion: 2, Netdev: "net1"})
	for address, want := range map[string]int{"10.0.0.1": 4, "10.0.0.9": 5, "10.0.0.7": 5} {
		ports, err := inventory.ReadPorts(h.Root, "mlx5_0", netip.MustParseAddr(address))
		equal(t, "GIDs read in search of "+address, []any{len(ports[0].GIDs), err}, []any{want, nil})
	}
	if _, err := inventory.ReadPorts(h.Root, "mlx5_1"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unknown device gave %v", err)
	}
}

func TestTwoInfiniBandPorts(t *testing.T) {
	m := testhost.Server()
	f := m.Add(testhost.InfiniBand("0000:3b:00.0", testhost.OnRootPort(0x3a, 0), "mlx4_0", "ib1", 40))
	f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: "ib0", InfiniBand: true})
	f.Devices[0].Ports[0].State = inventory.Init
	f.Devices[0].Ports = append(f.Devices[0].Ports,
		&testhost.Port{Layer: inventory.InfiniBand, GIDs: map[int]testhost.GID{0: {Netdev: "ib0"}, 1: {Address: "fe80::"}}})
	d := testhost.Scan(t, m).Devices[0]
	best, _ := d.BestPort()
	equal(t, "best port", []any{best.Number, best.PKey, len(best.GIDs), best.GIDs[0].Kind}, []any{2, "ffff", 1, inventory.Routable})
	equal(t, "device", []any{d.Netdevs, len(d.UMAD), len(d.ISSM)}, []any{[]string{"ib1", "ib0"}, 2, 2})
}

func TestCharDevices(t *testing.T) {
	h := testhost.Write(t, testhost.SRIOVInUse())
	verbs, umad, issm, err := inventory.CharDevices(h.Root, "mlx5_10")
	equal(t, "a held device", []any{verbs, umad, issm, err}, []any{
		&inventory.CharDevice{Name: "uverbs10", Major: 231, Minor: 202},
		[]inventory.CharDevice{{Name: "umad10", Major: 231, Minor: 10}},
		[]inventory.CharDevice{{Name: "issm10", Major: 231, Minor: 74}}, nil,
	})
	if _, _, _, err := inventory.CharDevices(h.Root, "mlx5"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unknown device gave %v", err)
	}

	// Names are per namespace on new kernels, so a pod's device may have the name of one on the host.
	h.Update(func(m *testhost.Machine) { m.Device("mlx5_10").Name = "mlx5_11" })
	if _, _, _, err := inventory.CharDevices(h.Root, "mlx5_11"); err == nil {
		t.Error("an ambiguous name gave no error")
	}
	got := map[string]string{}
	for _, d := range h.Scan().Devices {
		if d.Name == "mlx5_11" {
			got[d.ID] = d.Verbs.Name
		}
	}
	equal(t, "devices of one name", got, map[string]string{"0000:bd:00.2": "uverbs10", "0000:bd:00.3": "uverbs11"})
}
