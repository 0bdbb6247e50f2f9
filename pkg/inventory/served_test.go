package inventory_test

import (
	"fmt"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const erdmaAddress = "0000:00:08.0"

// erdma is a VM whose erdma_0, on a function without an interface, sends for eth1. eth0 has the default route.
func erdma() *testhost.Machine {
	m := testhost.SoftRoCE()
	m.Soft = nil
	f := m.Add(testhost.RoCE(erdmaAddress, testhost.Place{NUMA: -1}, "erdma_0", "eth1", 100, "10.0.0.1"))
	f.ID, f.Driver, f.Netdevs = "1ded:107f", "erdma", nil
	return m
}

func TestInterfaceOnAnotherFunction(t *testing.T) {
	type gids = map[int]testhost.GID
	vlan := func(m *testhost.Machine) {
		m.Netdev("eth1").MAC = "02:00:00:00:00:11"
		m.Virtual = []*testhost.Netdev{{Name: "a.7", Kind: "vlan", Lower: []string{"eth1"}, MAC: "02:00:00:00:00:11"}}
	}
	for name, c := range map[string]struct {
		change func(*testhost.Machine, *testhost.Device)
		want   string
	}{
		"by its default GID": {func(*testhost.Machine, *testhost.Device) {}, "[eth1] false"},
		"by a name alone": {func(_ *testhost.Machine, d *testhost.Device) {
			d.Ports[0].GIDs = gids{5: {Address: "10.0.0.1", Version: 2, Netdev: "eth1"}}
		}, "[eth1] false"},
		"beside a pod's eth0": {func(_ *testhost.Machine, d *testhost.Device) {
			d.Ports[0].GIDs[0] = testhost.GID{Address: "10.0.0.9", Version: 2, Netdev: "eth0"}
		}, "[eth1] false"},
		"iWARP, by its GUID, beneath a VLAN": {func(m *testhost.Machine, d *testhost.Device) {
			vlan(m)
			d.IWARP, d.GUIDOf, d.Ports[0].GIDs = true, "eth1", nil
		}, "[eth1] false"},
		"iWARP, by its GID": {func(m *testhost.Machine, d *testhost.Device) {
			vlan(m)
			d.IWARP, d.Ports[0].GIDs = true, gids{0: {Address: "200:0:11::"}}
		}, "[eth1] false"},
		"iWARP, on the uplink": {func(_ *testhost.Machine, d *testhost.Device) {
			d.IWARP, d.GUIDOf, d.Ports[0].GIDs = true, "eth0", nil
		}, "[eth0] true"},
		"moved into a pod as eth0": {func(m *testhost.Machine, d *testhost.Device) {
			m.Netdev("eth1").Away = true
			d.Ports[0].GIDs = gids{0: {Address: "fe80::ff:fe00:11", Version: 2, Netdev: "eth0"}}
		}, "[] false"},
		"a function whose own is in a pod": {func(m *testhost.Machine, d *testhost.Device) {
			m.Files = map[string]string{m.Function(erdmaAddress).Dir() + "/net/.keep": ""}
			d.Ports[0].GIDs = gids{0: {Address: "10.0.0.9", Version: 2, Netdev: "eth1"}}
		}, "[] false"},
	} {
		m := erdma()
		c.change(m, m.Device("erdma_0"))
		d := device(t, testhost.Scan(t, m), "erdma_0")
		equal(t, name, fmt.Sprint(d.Netdevs, d.Uplink), c.want)
		equal(t, name, d.ID, erdmaAddress)
	}
}

// withCompanion has a function with a second device for raw packets, whose name comes first.
func withCompanion() *testhost.Machine {
	m, f := oneNIC()
	m.DefaultRoute = "ens1"
	f.Devices = append(f.Devices, &testhost.Device{Name: "e0", Ports: []*testhost.Port{testhost.RawPort(inventory.Active)}})
	return m
}

func TestRawCompanionIsNoSecondPort(t *testing.T) {
	h := testhost.Write(t, withCompanion())
	want := map[string]string{"mlx5_0": "0000:3b:00.0", "e0": "0000:3b:00.0-raw"}
	host := h.Scan()
	equal(t, "IDs", ids(host), want)
	for _, d := range host.Devices {
		equal(t, d.Name, fmt.Sprint(d.Netdevs, d.Uplink), "[ens1] true")
	}
	h.Update(func(m *testhost.Machine) { m.Hold("mlx5_0") })
	equal(t, "IDs while the other is held", ids(h.Scan()), want)
}
