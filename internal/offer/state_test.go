package offer

import (
	"fmt"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// roceVFs has the PF mlx5_0 (ens0) with the VFs mlx5_1 (ens0v0) and mlx5_2 (ens0v1).
func roceVFs() *testhost.Machine {
	m := nics(1, 16)
	m.AddVFs(m.Function(firstNIC), 2)
	return m
}

func setDown(device, netdev string) func(*testhost.Machine) {
	return func(m *testhost.Machine) {
		m.Device(device).SetState(inventory.Down)
		m.Netdev(netdev).Down = true
	}
}

const ownPort = "unhealthy: its port is down, although its PF has a link: "

func TestVFThatIsDownNeedsSomethingToRaiseIt(t *testing.T) {
	idle := func() *testhost.Machine { return with(roceVFs(), setDown("mlx5_1", "ens0v0")) }
	disabled := func() *testhost.Machine {
		m := roceVFs()
		m.Device("mlx5_1").SetState(inventory.Down)
		m.Netdev("ens0v0").NoCarrier = true
		return m
	}
	fresh := func() *testhost.Machine { return with(testhost.SRIOV(), setDown("mlx5_2", "ib0v0")) }
	noGUID := func() *testhost.Machine {
		m := testhost.SRIOV()
		m.Device("mlx5_2").Ports[0].GIDs = nil
		m.Files = map[string]string{}
		for address, name := range map[string]string{"0000:9d:00.2": "mlx5_2", "0000:9d:00.3": "mlx5_3"} {
			m.Files[m.Function(address).Dir()+"/infiniband/"+name+"/node_guid"] = "0000:0000:0000:0000"
		}
		return m
	}
	soft := func() *testhost.Machine {
		m := roceVFs()
		for _, f := range m.Functions {
			f.Devices = nil
		}
		m.Soft = []*testhost.Device{testhost.RXE("rxe0", "ens0v0")}
		return with(m, setDown("rxe0", "ens0v0"))
	}
	const external = "interface: {mode: External}"
	checkHosts(t, map[string]hostCase{
		"moved":                 {idle(), "", map[string]string{"mlx5_1": "Dedicated"}},
		"isolated with a child": {with(idle(), exclusive), "interface: {mode: Macvlan}", map[string]string{"mlx5_1": "Isolated"}},
		"left with a child":     {idle(), "interface: {mode: Macvlan}", map[string]string{"mlx5_1": ownPort + "set its interface up", "mlx5_2": "Dedicated"}},
		"left alone":            {with(idle(), exclusive), "interface: {mode: None}", map[string]string{"mlx5_1": ownPort}},
		"up without carrier":    {disabled(), "", map[string]string{"mlx5_1": ownPort + "check its link state"}},
		"the same, for a CNI":   {disabled(), external, map[string]string{"mlx5_1": "Dedicated"}},
		"InfiniBand":            {fresh(), "", map[string]string{"mlx5_2": ownPort + "set its GUIDs", "mlx5_3": "Isolated"}},
		"InfiniBand, for a CNI": {fresh(), external, map[string]string{"mlx5_2": "Dedicated"}},
		"active without a GUID": {noGUID(), "", map[string]string{"mlx5_2": "unhealthy: its GUID is zero", "mlx5_3": "Isolated"}},
		"a soft device, moved":  {soft(), "", map[string]string{"rxe0": "Dedicated"}},
		"a soft device, shared": {soft(), "access: Shared", map[string]string{"rxe0": ownPort}},
		"an SF, moved":          {with(testhost.Subfunctions(false), setDown("mlx5_1", "sf7")), "", map[string]string{"mlx5_1": "Dedicated"}},
		"an SF, shared":         {with(testhost.Subfunctions(false), setDown("mlx5_1", "sf7")), "access: Shared", map[string]string{"mlx5_1": ownPort}},
	})

	// On its way into a pod or back, its interface can be up for a moment while its port is on record as down.
	in := input(t, disabled(), "")
	in.PodStates = map[string]inventory.PortState{"0000:11:00.2": ""}
	if got := verdict(Build(in), "mlx5_1"); got != "Dedicated" {
		t.Errorf("a VF in transit is %q", got)
	}
}

// bondedPFs has two PFs in bond0, with the interfaces p0 and p1, the devices pf0 and pf1, and the VFs vf0 and vf1.
func bondedPFs(second string) *testhost.Machine {
	m := testhost.Server()
	for i, address := range []string{"0000:21:00.0", second} {
		at := testhost.OnRootPort(0x20, 0)
		m.Add(testhost.RoCE(address, at, fmt.Sprint("pf", i), fmt.Sprint("p", i), 100))
		m.Add(testhost.RoCE(fmt.Sprintf("0000:21:0%d.2", i+4), at, fmt.Sprint("vf", i), fmt.Sprint("v", i), 100)).PF = address
	}
	m.Virtual = []*testhost.Netdev{{Name: "bond0", Kind: "bond", Lower: []string{"p0", "p1"}}}
	return m
}

func TestVFsOfABondFollowItOnlyIfTheCardOffloadsIt(t *testing.T) {
	const sibling = "0000:21:00.1"
	oneDevice := func(m *testhost.Machine) {
		m.Function(sibling).Devices = nil
		m.Device("pf0").Ports[0] = testhost.RawPort(inventory.Active)
	}
	representors := func(m *testhost.Machine) {
		for i, f := range []*testhost.Function{m.Functions[2], m.Functions[4]} {
			f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: fmt.Sprint("rep", i), PortName: fmt.Sprintf("pf%dvf0", i)})
		}
	}
	noCarrier := func(names ...string) func(*testhost.Machine) {
		return func(m *testhost.Machine) {
			for _, name := range names {
				m.Netdev(name).NoCarrier = true
			}
		}
	}
	both := map[string]string{"vf0": "Dedicated", "vf1": "Dedicated"}
	ownLeg := map[string]string{"vf0": "unhealthy: the port of its PF 0000:21:00.0 is down", "vf1": "Dedicated"}
	const bondDown = "unhealthy: the bond bond0 of its PF"
	checkHosts(t, map[string]hostCase{
		"the second leg is down":     {with(bondedPFs(sibling), oneDevice, noCarrier("p1")), "", both},
		"the first, with its device": {with(bondedPFs(sibling), representors, setDown("pf0", "p0")), "", both},
		"the bond is down":           {with(bondedPFs(sibling), oneDevice, noCarrier("bond0")), "", map[string]string{"vf0": bondDown, "vf1": bondDown}},
		"two devices without GIDs": {with(bondedPFs(sibling), func(m *testhost.Machine) {
			m.Device("pf0").Ports[0], m.Device("pf1").Ports[0] = testhost.RawPort(inventory.Active), testhost.RawPort(inventory.Active)
		}, setDown("pf0", "p0")), "", both},
		"legacy mode": {with(bondedPFs(sibling), setDown("pf0", "p0")), "", ownLeg},
		"two cards":   {with(bondedPFs("0000:22:00.0"), representors, setDown("pf0", "p0")), "", ownLeg},
	})
}

// planeCard has a PF whose device has eight ports without GIDs, of which only the given ones are active. Its interface is
// plane0, that of the card's next function plane1, and its VF vf0.
func planeCard(active ...int) *testhost.Machine {
	m := testhost.Server()
	at := testhost.OnRootPort(0x30, 0)
	pf := m.Add(testhost.RoCE("0000:31:00.0", at, "pf0", "plane0", 400)).Devices[0]
	pf.Ports = nil
	for range 8 {
		pf.Ports = append(pf.Ports, testhost.RawPort(inventory.Down))
	}
	for _, number := range active {
		pf.Ports[number-1].State = inventory.Active
	}
	m.Add(testhost.RoCE("0000:31:00.1", at, "", "plane1", 400)).Devices = nil
	m.Add(testhost.RoCE("0000:31:00.2", at, "vf0", "v0", 400)).PF = "0000:31:00.0"
	return m
}

func TestPlanes(t *testing.T) {
	firstDown := func(m *testhost.Machine) { m.Netdev("plane0").NoCarrier = true }
	healthy := map[string]string{"vf0": "Dedicated"}
	dead := map[string]string{"vf0": "unhealthy: the port of its PF 0000:31:00.0 is down"}
	checkHosts(t, map[string]hostCase{
		"both planes are up": {planeCard(4, 8), "", healthy},
		"no interface has carrier": {with(planeCard(4, 8), setDown("vf0", "v0"), firstDown, func(m *testhost.Machine) {
			m.Netdev("plane1").Down = true
		}), "", healthy},
		"one function for all planes": {with(planeCard(4, 8), firstDown, func(m *testhost.Machine) { m.Remove("0000:31:00.1") }), "", healthy},
		"the first is down":           {with(planeCard(8), firstDown), "", healthy},
		"an idle VF":                  {with(planeCard(4, 8), setDown("vf0", "v0")), "", healthy},
		"a shared VF is down":         {with(planeCard(4, 8), setDown("vf0", "v0")), "access: Shared", map[string]string{"vf0": ownPort}},
		"all are down":                {planeCard(), "", dead},
		"active representors do not speak for a dead uplink": {with(planeCard(2, 3), firstDown, func(m *testhost.Machine) {
			m.Function("0000:31:00.1").Devices = []*testhost.Device{{Name: "pf1", Ports: []*testhost.Port{testhost.RawPort(inventory.Active)}}}
		}), "", dead},
	})
}
