package offer

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func routes(all ...testhost.Route) func(*testhost.Machine) {
	return func(m *testhost.Machine) { m.Routes = all }
}

func noIPv4(m *testhost.Machine) { m.DefaultRoute = "" }

func TestUplinksAreTheRoutesInUse(t *testing.T) {
	type route = testhost.Route
	first, second := testhost.Advertised("ens0"), testhost.Advertised("ens1")
	nearer, preferred := second, second
	nearer.Metric, preferred.Preferred = 100, true
	tagged := testhost.Advertised("vlan5")
	vlan := func(m *testhost.Machine) {
		m.Virtual = []*testhost.Netdev{{Name: "vlan5", Kind: "vlan", Lower: []string{"ens0"}}}
	}
	are := func(a, b string) map[string]string { return map[string]string{"mlx5_0": a, "mlx5_1": b} }
	const standby = "withheld: carries a standby default route"
	checkHosts(t, map[string]hostCase{
		"advertised beside IPv4":        {with(nics(2, 16), exclusive, routes(first, nearer)), "", are("Isolated", "Isolated")},
		"configured beside IPv4":        {with(nics(2, 16), routes(nearer, route{Netdev: "ens0", Metric: 1024, IPv6: true})), "", are(uplink, "Shared")},
		"only IPv6, by metric":          {with(nics(2, 16), noIPv4, routes(first, nearer)), "", are("Shared", uplink)},
		"only IPv6, by preference":      {with(nics(2, 16), noIPv4, routes(first, preferred)), "", are("Shared", uplink)},
		"only IPv6, a tie":              {with(nics(2, 16), noIPv4, routes(first, second)), "", are("Shared", "Shared")},
		"only IPv6, a tie is not moved": {with(nics(2, 16), noIPv4, routes(first, second)), "access: Dedicated", are(standby, standby)},
		"only IPv6, a slower NIC first": {with(nics(2, 16), noIPv4, routes(first, second), func(m *testhost.Machine) {
			m.Device("mlx5_0").Ports[0].RateGbps = 25
		}), "", are(uplink, "Shared")},
		"only IPv6, two routers":            {with(nics(2, 16), noIPv4, routes(first, first)), "", are(uplink, "Shared")},
		"only IPv6, a VLAN on one NIC":      {with(nics(2, 16), noIPv4, vlan, routes(first, tagged)), "", are(uplink, "Shared")},
		"only IPv6, a VLAN is not ordinary": {with(nics(2, 16), noIPv4, vlan, routes(tagged, testhost.Advertised("eno1"))), "", are("Shared", "Shared")},
		"only IPv6, an ordinary NIC":        {with(nics(2, 16), noIPv4, routes(first, testhost.Advertised("eno1"), second)), "", are("Shared", "Shared")},
		"only IPv6, configured":             {with(nics(2, 16), noIPv4, routes(first, route{Netdev: "ens1", Metric: 1024, IPv6: true})), "", are("Shared", uplink)},
		"two of one metric":                 {with(nics(2, 16), routes(route{Netdev: "ens1", Metric: 100})), "", are("Shared", uplink)},
		"a standby is shared":               {with(nics(2, 16), routes(route{Netdev: "ens0", Metric: 50}, route{Netdev: "ens1", Metric: 60})), "", are(uplink, "Shared")},
		"a standby does not move":           {with(nics(2, 16), routes(route{Netdev: "ens1", Metric: 200})), "access: Dedicated", are("Dedicated", standby)},
		"a standby for one family":          {with(nics(2, 16), routes(route{Netdev: "ens1", Metric: 200}, route{Netdev: "ens1", Metric: 1024, IPv6: true})), "", are("Shared", uplink)},
		"a blackhole outranks nothing":      {with(nics(2, 16), noIPv4, routes(route{Netdev: "*"}, route{Netdev: "ens0", Metric: 9})), "", are(uplink, "Shared")},
	})
}

func TestUplinksAreFollowedThroughEveryChild(t *testing.T) {
	child := func(m *testhost.Machine) {
		f := m.Function(firstNIC)
		f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: "storage", InfiniBand: true, Link: "ib0"})
	}
	on := func(name string, virtual ...*testhost.Netdev) func(*testhost.Machine) {
		return func(m *testhost.Machine) { m.DefaultRoute, m.Virtual = name, virtual }
	}
	first := map[string]string{"mlx5_0": uplink, "mlx5_1": "Shared"}
	checkHosts(t, map[string]hostCase{
		"a bond of a partition": {with(infiniBand(nil, nil), on("bond0",
			&testhost.Netdev{Name: "bond0", Kind: "bond", InfiniBand: true, Lower: []string{"part"}},
			&testhost.Netdev{Name: "part", InfiniBand: true, Link: "ib0"})), "", first},
		"a bound tunnel": {with(nics(2, 16), on("gre1", &testhost.Netdev{Name: "gre1", Link: "ens0"}), func(m *testhost.Machine) {
			m.Files = map[string]string{"sys/devices/virtual/net/gre1/type": "778"}
		}), "", first},
		"a veth whose peer has a NIC's index": {with(nics(1, 16), on("eth0", &testhost.Netdev{Name: "eth0", Link: "ens0"})), "", map[string]string{"mlx5_0": "Shared"}},
		"a partition that isolation would destroy": {with(infiniBand(nil, nil), exclusive, child), "",
			map[string]string{"mlx5_0": "withheld: its IPoIB interface is in a bond or has others on top", "mlx5_1": "Isolated"}},
	})
}

// randomFabric returns a machine with GPUs, a NIC that carries its traffic, and the interfaces of its other NICs.
func randomFabric(rt *rapid.T) (*testhost.Machine, []string) {
	m := testhost.Switched(rapid.IntRange(1, 4).Draw(rt, "GPUs"))
	m.Exclusive = rapid.Bool().Draw(rt, "exclusive")
	var fabric []string
	for _, f := range slices.Clone(m.Functions) {
		if len(f.Devices) > 0 {
			m.AddVFs(f, rapid.IntRange(0, 2).Draw(rt, "VFs"))
		}
	}
	for _, f := range m.Functions {
		if len(f.Devices) > 0 {
			fabric = append(fabric, f.Netdevs[0].Name)
		}
	}
	m.Add(testhost.RoCE(testhost.Address(0xe1), testhost.OnRootPort(0xe0, 0), "front_0", "front0", 25))
	way := rapid.SampledFrom([]string{"eno1", "front0"}).Draw(rt, "uplink")
	m.DefaultRoute = ""
	m.Routes = rapid.SampledFrom([][]testhost.Route{
		{{Netdev: way, Metric: 2000}},
		{{Netdev: way}, testhost.Advertised(way)},
		{{Netdev: way, Metric: 1024, IPv6: true}},
		{testhost.Advertised(way)},
	}).Draw(rt, "routes")
	return m, fabric
}

func TestRouterAdvertisementsOnTheFabricChangeNothing(t *testing.T) {
	type example struct {
		machine    *testhost.Machine
		advertised []string
	}
	examples := rapid.Custom(func(rt *rapid.T) example {
		m, fabric := randomFabric(rt)
		return example{m, rapid.SliceOfNDistinct(rapid.SampledFrom(fabric), 1, -1, rapid.ID).Draw(rt, "advertised")}
	})
	for seed := range 24 { // Each machine is written to disk, so rapid's hundred would be slow.
		e := examples.Example(seed)
		host := testhost.Write(t, e.machine)
		before := Build(Input{Node: "node", Host: host.Scan()})
		host.Update(func(m *testhost.Machine) {
			for _, name := range e.advertised {
				m.Routes = append(m.Routes, testhost.Advertised(name))
			}
		})
		after := Build(Input{Node: "node", Host: host.Scan()})
		if len(before.Pairings) == 0 {
			t.Fatalf("seed %d: the machine has no rail", seed)
		}
		if diff := cmp.Diff(before.Slices(), after.Slices()); diff != "" {
			t.Fatalf("seed %d, with the routes %+v: slices (-before +after):\n%s", seed, e.machine.Routes, diff)
		}
	}
}
