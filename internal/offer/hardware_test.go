package offer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// hostCase says what becomes of some devices of a host.
type hostCase struct {
	machine *testhost.Machine
	rule    string
	// want has, by device name, the start of its verdict.
	want map[string]string
}

// verdict is the access of an allocatable device, or "unhealthy: " and its fault, or "withheld: " and the reason.
func verdict(p *Plan, name string) string {
	for _, s := range p.Devices {
		switch {
		case s.Device.Name != name:
		case !s.Offered:
			return "withheld: " + s.Reason
		case s.Fault != "":
			return "unhealthy: " + s.Fault
		default:
			return Offer{Members: []Member{{s.Device, s.Grants[0]}}}.Access()
		}
	}
	return "absent"
}

func checkHosts(t *testing.T, cases map[string]hostCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			p := Build(input(t, c.machine, c.rule))
			for device, want := range c.want {
				if got := verdict(p, device); !strings.HasPrefix(got, want) {
					t.Errorf("%s is %q, want %q", device, got, want)
				}
			}
		})
	}
}

func with(m *testhost.Machine, changes ...func(*testhost.Machine)) *testhost.Machine {
	for _, change := range changes {
		change(m)
	}
	return m
}

func exclusive(m *testhost.Machine) { m.Exclusive = true }

const (
	firstNIC = "0000:11:00.0"
	uplink   = "withheld: carries the host's default route"
	raw      = "withheld: has no GID table"
)

// mana is an Azure VM whose second function has mana_1 and manae_1 on the interface ens2.
func mana() *testhost.Machine {
	m := &testhost.Machine{DefaultRoute: "eth0", Virtual: []*testhost.Netdev{{Name: "eth0", Lower: []string{"ens1"}}}}
	for i, gidNetdev := range []string{"eth0", "ens2"} {
		f := m.Add(testhost.RoCE(fmt.Sprintf("787%d:00:00.0", i), testhost.Place{}, fmt.Sprint("mana_", i), fmt.Sprint("ens", i+1), 200))
		f.ID, f.Driver = "1414:00ba", "mana"
		f.Devices[0].Ports[0] = testhost.RoCEPort(gidNetdev, 200, fmt.Sprintf("10.%d.0.4", i))
		f.Devices = append(f.Devices, &testhost.Device{Name: fmt.Sprint("manae_", i), Ports: []*testhost.Port{testhost.RawPort(inventory.Active)}})
	}
	return m
}

func TestDevicesWithoutRoCE(t *testing.T) {
	roceOff := func(name string) func(*testhost.Machine) {
		return func(m *testhost.Machine) { m.Device(name).Ports[0] = testhost.RawPort(inventory.Active) }
	}
	checkHosts(t, map[string]hostCase{
		"a PF, even by a rule": {with(nics(2, 16), roceOff("mlx5_1")), "access: Shared", map[string]string{"mlx5_0": "Shared", "mlx5_1": raw}},
		"one VF":               {with(roceVFs(), roceOff("mlx5_2")), "", map[string]string{"mlx5_1": "Dedicated", "mlx5_2": raw}},
		"the PF of a held VF": {with(roceVFs(), exclusive, roceOff("mlx5_0"), func(m *testhost.Machine) { m.Hold("mlx5_2") }), "",
			map[string]string{"mlx5_0": raw, "mlx5_1": "Isolated", "mlx5_2": "Isolated"}},
		"an empty table has slots": {with(nics(1, 16), func(m *testhost.Machine) { m.Device("mlx5_0").Ports[0].GIDs = nil }), "",
			map[string]string{"mlx5_0": "Shared"}},
		"a raw port does not stand in for a dead one": {with(infiniBand(nil), func(m *testhost.Machine) {
			d := m.Device("mlx5_0")
			d.SetState(inventory.Down)
			d.Ports = append(d.Ports, testhost.RawPort(inventory.Active))
		}), "", map[string]string{"mlx5_0": "unhealthy: its port is down"}},
		"MANA": {mana(), "", map[string]string{"mana_0": uplink, "manae_0": raw, "mana_1": "Shared", "manae_1": raw}},
		"MANA with children": {mana(), "access: Shared, interface: {mode: Macvlan}",
			map[string]string{"mana_0": "Shared", "manae_0": raw, "mana_1": "Shared", "manae_1": raw}},
	})
}

func TestAcceleratorsOwnDevices(t *testing.T) {
	host := func(class, name string) *testhost.Machine {
		m := nics(1, 16)
		f := m.Add(testhost.RoCE(testhost.Address(0x91), testhost.OnRootPort(0x90, 0), name, "scaleout", 200))
		f.Class, f.ID, f.Driver = class, "1da3:1060", "habanalabs"
		return m
	}
	const own = "withheld: is an accelerator's own device"
	checkHosts(t, map[string]hostCase{
		"Gaudi":              {host("120000", "hbl_0"), "", map[string]string{"hbl_0": own, "mlx5_0": "Shared"}},
		"a GPU, renamed":     {with(host("038000", "rocep145s0"), exclusive), "", map[string]string{"rocep145s0": own, "mlx5_0": "Isolated"}},
		"a rule for any NIC": {host("120000", "hbl_0"), "access: Dedicated", map[string]string{"hbl_0": own}},
		"a rule that asks":   {host("120000", "hbl_0"), "match: {drivers: [habanalabs]}", map[string]string{"hbl_0": "Shared"}},
		"a NIC of that name": {host("020000", "hbl_0"), "", map[string]string{"hbl_0": "Shared"}},
	})
}

func TestManagementFunctionsAndMissingNodes(t *testing.T) {
	// The bridge has four functions, of which the first has no RDMA device. mlx5_0 is a NIC in another slot of its bus.
	bridge := func(marked int) *testhost.Machine {
		m := testhost.Server()
		m.Add(testhost.InfiniBand("0000:05:01.0", testhost.Place{}, "mlx5_0", "ib0", 400)).VPD = "MLX:MODL=CX75310AA"
		for i := range 4 {
			m.Add(testhost.InfiniBand(fmt.Sprint("0000:05:00.", i), testhost.Place{}, fmt.Sprint("bridge", i), fmt.Sprint("ibb", i), 100))
		}
		m.Function("0000:05:00.0").Devices = nil
		m.Function(fmt.Sprint("0000:05:00.", marked)).VPD = "MLX:SMDL=SW_MNG"
		return m
	}
	smi := func(m *testhost.Machine) {
		planes := []*testhost.Port{{Layer: inventory.InfiniBand}, {Layer: inventory.InfiniBand}}
		m.Function(firstNIC).Devices = append(m.Function(firstNIC).Devices, &testhost.Device{Name: "ibp17s0smi", NoVerbs: true, Ports: planes})
	}
	noVerbs := func(name string) func(*testhost.Machine) {
		return func(m *testhost.Machine) { m.Device(name).NoVerbs = true }
	}
	const (
		nvlink    = "withheld: manages NVLink"
		planes    = "withheld: only manages the planes of its card"
		loaded    = "withheld: has no uverbs node, although ib_uverbs is loaded"
		notLoaded = "withheld: has no uverbs node: load the ib_uverbs module"
	)
	checkHosts(t, map[string]hostCase{
		"the last function is marked":  {bridge(3), "", map[string]string{"bridge1": nvlink, "bridge2": nvlink, "bridge3": nvlink, "mlx5_0": "Shared"}},
		"one with no device is marked": {bridge(0), "access: Shared", map[string]string{"bridge1": nvlink, "bridge3": nvlink, "mlx5_0": "Shared"}},
		"an SMI device":                {with(infiniBand(nil), smi), "", map[string]string{"ibp17s0smi": planes, "mlx5_0": "Shared"}},
		"an SMI device and no module":  {with(infiniBand(nil), smi, noVerbs("mlx5_0")), "", map[string]string{"ibp17s0smi": planes, "mlx5_0": notLoaded}},
		"the module serves a held VF": {with(nics(1, 16), exclusive, noVerbs("mlx5_0"), func(m *testhost.Machine) {
			m.AddVFs(m.Function(firstNIC), 1)
			m.Hold("mlx5_1")
		}), "", map[string]string{"mlx5_0": loaded}},
		"the module serves nothing": {with(nics(1, 16), noVerbs("mlx5_0"), func(m *testhost.Machine) {
			m.Files = map[string]string{"sys/class/infiniband_verbs/abi_version": "6"}
		}), "", map[string]string{"mlx5_0": loaded}},
		"a second Ethernet port is no SMI device": {with(nics(1, 16), func(m *testhost.Machine) {
			f := m.Function(firstNIC)
			f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: "ens0d1"})
			f.Devices = append(f.Devices, &testhost.Device{Name: "hns_1", NoVerbs: true, Ports: []*testhost.Port{testhost.RoCEPort("ens0d1", 25)}})
		}), "", map[string]string{"hns_1": loaded, "mlx5_0": "Shared"}},
	})
}

func TestOldBroadcomDriverStaysOnTheHost(t *testing.T) {
	// The VF mlx5_1 has the old driver, and mlx5_2 the new one.
	host := func() *testhost.Machine {
		m := roceVFs()
		m.Function("0000:11:00.2").Driver, m.Function("0000:11:00.3").Driver = "bnxt_en", "bnxt_en"
		m.Function("0000:11:00.3").Auxiliary = "bnxt_en.rdma.3"
		return m
	}
	const old = "withheld: this version of its driver "
	checkHosts(t, map[string]hostCase{
		"moved":    {host(), "", map[string]string{"mlx5_1": old + "deletes the device", "mlx5_2": "Dedicated"}},
		"isolated": {with(host(), exclusive), "interface: {mode: None}", map[string]string{"mlx5_1": old + "cannot move it", "mlx5_2": "Isolated"}},
		"shared":   {host(), "access: Shared", map[string]string{"mlx5_1": "Shared"}},
		"a child":  {host(), "interface: {mode: Macvlan}", map[string]string{"mlx5_1": "Dedicated"}},
	})
	in := input(t, host(), "")
	in.Host.Devices[1].AuxiliaryRDMA = nil
	if got := verdict(Build(in), "mlx5_1"); got != "Dedicated" {
		t.Errorf("a device from an older plugin's record is %q", got)
	}
}
