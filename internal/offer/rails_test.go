package offer

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

func TestWhatARailTakes(t *testing.T) {
	withVFs := func(count int) *testhost.Machine {
		m := testhost.Switched(2)
		m.Remove(testhost.Address(0x1c))
		if count > 0 {
			m.AddVFs(m.Function(testhost.Address(0x14)), count)
		}
		return m
	}
	for name, c := range map[string]struct {
		machine      *testhost.Machine
		spec, offers string
		reason       string
	}{
		"a share of a shared NIC": {testhost.Switched(2), "", "mlx5_0*128 mlx5_1*128 rail0:mlx5_0 rail1:mlx5_1", ""},
		"a whole dedicated NIC":   {testhost.Switched(2), "rules: [{name: a, access: Dedicated}]", "rail0:mlx5_0 rail1:mlx5_1", ""},
		"one VF each":             {withVFs(3), "", "mlx5_3 rail0:mlx5_1 rail1:mlx5_2", ""},
		"one shared NIC for two":  {withVFs(0), "", "mlx5_0*128 rail0:mlx5_0 rail1:mlx5_0", ""},
		"one dedicated NIC for two": {withVFs(0), "rules: [{name: a, access: Dedicated}]", "rail0:mlx5_0",
			"is dedicated to the rail of GPU 0000:13:00.0"},
		"one VLAN for two":  {withVFs(0), "rules: [{name: a, interface: {mode: VLAN, vlans: [1]}}]", "rail0:mlx5_0", "no GID slot or VLAN left"},
		"nothing of a pool": {testhost.Switched(2), "rules: [{name: a, pool: x}]", "mlx5_0*128 mlx5_1*128", ""},
		"nothing if off":    {testhost.Switched(2), "rails: {mode: None}, rules: [{name: a, access: Dedicated}]", "mlx5_0 mlx5_1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := wantOffers(t, Input{Node: "node", Host: testhost.Scan(t, c.machine), Policy: compile(t, c.spec), Features: consumable}, c.offers)
			reasons := ""
			for _, pairing := range p.Pairings {
				reasons += pairing.Reason
			}
			if !strings.Contains(reasons, c.reason) || (reasons == "") != (c.reason == "") {
				t.Errorf("got reasons %q, want %q", reasons, c.reason)
			}
		})
	}
}

// When two GPUs want one dedicated NIC, the one beside it must get it, whatever their order.
func TestNearerGPUGetsADedicatedNIC(t *testing.T) {
	m := testhost.Switched(2)
	m.Remove(testhost.Address(0x14))
	wantOffers(t, input(t, m, "access: Dedicated"), "rail1:mlx5_1")
}

func railsOf(in Input) []string {
	var rails []string
	for _, o := range Build(in).Offers {
		if o.Rail != nil {
			rails = append(rails, o.Name()+" "+o.Rail.Distance)
		}
	}
	return rails
}

func TestRailsOutlastDeadPortsAndHeldDevices(t *testing.T) {
	for name, m := range testhost.GPUMachines() {
		t.Run(name, func(t *testing.T) {
			host := testhost.Write(t, m)
			in := Input{Node: "node", Host: host.Scan()}
			want := railsOf(in)
			if len(want) != len(Build(in).GPUs) {
				t.Fatalf("not every GPU has a rail: %v", want)
			}
			seenUp := Build(in).Pairings[1].Devices[0]
			victim := seenUp.Name
			for event, change := range map[string]func(*testhost.Machine){
				"a dead port":   func(m *testhost.Machine) { m.Release(victim); m.Device(victim).SetState(inventory.Down) },
				"a held device": func(m *testhost.Machine) { m.Hold(victim) },
			} {
				host.Update(change)
				in.Host = host.Scan()
				in.BestRates = nil
				// Only an earlier scan tells a dead port from one without a cable, on a card whose other port is up.
				if name == "gb200" && event == "a dead port" {
					in.BestRates = map[string]int{seenUp.ID: seenUp.Ports[0].RateGbps}
				}
				if diff := cmp.Diff(want, railsOf(in)); diff != "" {
					t.Errorf("rails after %s (-want +got):\n%s", event, diff)
				}
			}
		})
	}
}

func TestSlowNICStaysOffRailsWhileItIsDown(t *testing.T) {
	m := testhost.DellH100()
	want := railsOf(input(t, m, ""))
	m.Device("mlx5_8").SetState(inventory.Down)
	m.Device("mlx5_0").SetState(inventory.Down)
	in := input(t, m, "")
	in.BestRates = map[string]int{testhost.Address(0x14): 400, testhost.Address(0x15): 100}
	if diff := cmp.Diff(want, railsOf(in)); diff != "" {
		t.Errorf("rails (-want +got):\n%s", diff)
	}
	if p := Build(in); values(p, p.Offers[0])["rateGbps"] != 400 {
		t.Errorf("a dead port has attributes %v", values(p, p.Offers[0]))
	}
}

func TestTopologyOfAnotherMachineCostsOnlyTheRails(t *testing.T) {
	in := input(t, testhost.Switched(2), "access: Dedicated")
	var err error
	in.Policy.Hint, err = topology.ParseNCCL([]byte(testhost.AzureTopology()))
	if err != nil {
		t.Fatal(err)
	}
	if p := wantOffers(t, in, "mlx5_0 mlx5_1"); p.RailsError == nil {
		t.Error("no error")
	}
	in.Host = testhost.Scan(t, testhost.Azure())
	if p := Build(in); p.RailsError != nil || len(p.Pairings) != 8 ||
		slices.ContainsFunc(p.Pairings, func(x Pairing) bool { return x.Distance != topology.Switch }) {
		t.Errorf("on its own machine it gives error %v and %s", p.RailsError, railsOf(in))
	}
}
