package offer

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// The addresses of mlx5_0 and mlx5_1 in testhost.Switched.
const firstRailNIC, secondRailNIC = "0000:14:00.0", "0000:1c:00.0"

func troubleMessages(p *Plan) string {
	var messages []string
	for _, t := range p.Troubles() {
		messages = append(messages, t.Message)
	}
	return strings.Join(messages, "; ")
}

func TestDegradedRate(t *testing.T) {
	const slow = "mlx5_1 (0000:1c:00.0, rail1): its link runs at 200 Gb/s, "
	for name, c := range map[string]struct {
		rule  string
		best  int
		state inventory.PortState
		inPod int
		want  string
	}{
		"below its own best":             {best: 400, want: slow + "and has run at 400 before"},
		"below the policy's":             {rule: "expectedRateGbps: 400", want: slow + "where the policy expects 400"},
		"a storage NIC at half rate":     {best: 200},
		"recabled, as the policy knows":  {rule: "expectedRateGbps: 200", best: 400},
		"above the policy's":             {rule: "expectedRateGbps: 100"},
		"another rule's NIC":             {rule: "match: {netdevs: [rail0]}, expectedRateGbps: 400"},
		"waiting for its subnet manager": {rule: "expectedRateGbps: 400", state: inventory.Init},
		"repaired inside a pod":          {best: 400, inPod: 400},
	} {
		m := testhost.Switched(2)
		m.Device("mlx5_1").Ports[0].RateGbps = 200
		if c.state != "" {
			m.Device("mlx5_1").SetState(c.state)
		}
		in := input(t, m, c.rule)
		in.BestRates, in.Links = map[string]int{secondRailNIC: c.best}, map[string]Measured{secondRailNIC: {RateInPod: c.inPod}}
		if got := troubleMessages(Build(in)); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestAnUnknownRateIsNotDegraded(t *testing.T) {
	m := testhost.Switched(1)
	m.Device("mlx5_0").Ports[0].RateGbps = 0
	if got := troubleMessages(Build(input(t, m, "expectedRateGbps: 400"))); got != "" {
		t.Error(got)
	}
}

func TestAVFHasItsPFsDegradation(t *testing.T) {
	m := testhost.SRIOVInUse()
	m.Device("mlx5_0").Ports[0].RateGbps = 200
	m.Device("mlx5_11").Ports[0].RateGbps = 10 // A VF of the other PF, with a limit of its own.
	p := Build(input(t, m, "match: {functions: [VF]}, expectedRateGbps: 400"))
	for _, o := range p.Offers {
		got := values(p, o)
		if (got["degraded"] == "rate") != (got["pf"] == "0000:9d:00.0") {
			t.Errorf("%s of %s has degraded = %q", o.Name(), got["pf"], got["degraded"])
		}
	}
	if got := troubleMessages(p); got != "mlx5_0 (0000:9d:00.0, ib0): its link runs at 200 Gb/s, where the policy expects 400" {
		t.Errorf("the troubles are %q, want the PF's alone", got)
	}
}

func TestTheWorstDegradationCounts(t *testing.T) {
	order := []string{"unresponsive", "pcie", "rate", "flapping", "errors"}
	in := input(t, testhost.Switched(2), "access: Shared, bundle: true")
	for i, want := range order {
		var all []Degradation
		for _, kind := range slices.Backward(order[i:]) {
			all = append(all, Degradation{Kind: kind})
		}
		in.Links = map[string]Measured{firstRailNIC: {Degradations: all[:1]}, secondRailNIC: {Degradations: all}}
		p := Build(in)
		if got := values(p, p.Offers[0])["degraded"]; got != want {
			t.Errorf("of %v, the bundle has %q", order[i:], got)
		}
	}
}

func TestDegradedOnlyReportsUnlessThePolicySaysOtherwise(t *testing.T) {
	in := input(t, testhost.Switched(2), "")
	in.Features = consumable
	sound := names(Build(in))
	in.Links = map[string]Measured{secondRailNIC: {Degradations: []Degradation{{DegradedFlapping, "it flaps"}}}}
	for spec, unhealthy := range map[string]bool{"": false, "health: {degraded: Report}": false, "health: {degraded: Unhealthy}": true} {
		in.Policy = compile(t, spec)
		p := Build(in)
		for _, o := range p.Offers {
			got, affected := values(p, o), o.Members[0].Device.ID == secondRailNIC
			out := affected && unhealthy
			if (got["degraded"] == "flapping") != affected || got["healthy"] == out || p.tainted(o) != out || got["portState"] != "Active" {
				t.Errorf("with {%s}, %s has %v", spec, o.Name(), got)
			}
		}
		if s := p.Device(secondRailNIC); s.PortFault() != "" || strings.HasSuffix(s.Fault, "it flaps") != unhealthy {
			t.Errorf("with {%s}, the fault is %q", spec, s.Fault)
		}
		if diff := cmp.Diff(sound, names(p)); diff != "" {
			t.Errorf("with {%s}, the offers are renamed:\n%s", spec, diff)
		}
	}
}

func TestExpectedRateRenamesNoOffer(t *testing.T) {
	plain, expecting := Build(input(t, testhost.Switched(2), "")), Build(input(t, testhost.Switched(2), "expectedRateGbps: 800"))
	if diff := cmp.Diff(names(plain), names(expecting)); diff != "" {
		t.Error(diff)
	}
}

func TestExpectedRateCountsInPairing(t *testing.T) {
	railsOf := func(m *testhost.Machine, rule string) string {
		return summary(slices.DeleteFunc(Build(input(t, m, rule)).Offers, func(o Offer) bool { return o.Rail == nil }))
	}
	const rule, right = `match: {netdevs: ["rail*"]}, expectedRateGbps: 400`, "rail0:mlx5_0 rail1:mlx5_1"

	// The whole fabric has come up slower than the storage network.
	m := testhost.Switched(2)
	for i, name := range []string{"2", "3"} {
		bus := 0x10 + 8*i
		m.Add(testhost.RoCE(testhost.Address(bus+5), testhost.OnSwitch(bus, 2, i), "mlx5_"+name, "store"+name, 200))
	}
	m.Device("mlx5_0").Ports[0].RateGbps, m.Device("mlx5_1").Ports[0].RateGbps = 100, 100
	if without, with := railsOf(m, ""), railsOf(m, rule); without == right || with != right {
		t.Errorf("the rails are %q, and with the expected rate %q", without, with)
	}

	// Each card has a second port without a cable, which the rule matches too.
	m = testhost.Switched(2)
	for i, name := range []string{"2", "3"} {
		bus := 0x10 + 8*i
		address := strings.TrimSuffix(testhost.Address(bus+4), "0") + "1"
		m.Add(testhost.RoCE(address, testhost.OnSwitch(bus, 1, i), "mlx5_"+name, "rail"+name, 400)).Devices[0].SetState(inventory.Down)
		m.Netdev("rail" + name).NoCarrier = true
	}
	if got, troubles := railsOf(m, rule), troubleMessages(Build(input(t, m, rule))); got != right || troubles != "" {
		t.Errorf("with uncabled ports, the rails are %q and the troubles %q", got, troubles)
	}
}

func TestWhichDownPortsAreTrouble(t *testing.T) {
	const first = "0000:11:00.0"
	pull := func(m *testhost.Machine, device, netdev string) *testhost.Machine {
		m.Device(device).SetState(inventory.Down)
		m.Netdev(netdev).NoCarrier = true
		return m
	}
	idle := func(m *testhost.Machine, device, netdev string) *testhost.Machine {
		m.Device(device).SetState(inventory.Down)
		m.Netdev(netdev).Down = true
		return m
	}
	withVF := func() *testhost.Machine {
		m := nics(1, 16)
		m.AddVFs(m.Function(first), 1)
		return m
	}
	passedThrough := nics(1, 16)
	passedThrough.Function(first).ID = "15b3:101e"
	noDevice := pull(withVF(), "mlx5_0", "ens0")
	noDevice.Function(first).Devices = nil
	for name, c := range map[string]struct {
		machine *testhost.Machine
		rule    string
		wasUp   bool
		want    string
	}{
		"a spare port":                {pull(nics(2, 16), "mlx5_0", "ens0"), "", false, ""},
		"a pulled cable":              {pull(nics(2, 16), "mlx5_0", "ens0"), "", true, "mlx5_0 (0000:11:00.0, ens0): its port is down"},
		"one that is not offered":     {pull(nics(2, 16), "mlx5_0", "ens0"), "access: None", true, ""},
		"a rail that never came up":   {pull(testhost.Switched(4), "mlx5_1", "rail1"), "", false, "mlx5_1 (0000:1c:00.0, rail1): its port is down"},
		"an idle VF":                  {idle(withVF(), "mlx5_1", "ens0v0"), "match: {functions: [VF]}, access: Shared", true, ""},
		"an idle VF in a VM":          {idle(passedThrough, "mlx5_0", "ens0"), "", true, ""},
		"the PF of offered VFs":       {pull(withVF(), "mlx5_0", "ens0"), "", true, "mlx5_0 (0000:11:00.0, ens0): its port is down"},
		"such a PF without a device":  {noDevice, "", true, "the PF ens0 (0000:11:00.0): its port is down"},
		"such a PF that had no cable": {noDevice, "", false, ""},
	} {
		in := input(t, c.machine, c.rule)
		in.Links = map[string]Measured{first: {WasUp: c.wasUp}}
		if got := troubleMessages(Build(in)); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}
