package offer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	followed  = "rails: {mode: FollowGPUs}"
	allOwn    = ", rules: [{name: a, access: Dedicated}]"
	firstGPU  = "0000:13:00.0"
	secondGPU = "0000:1b:00.0"
)

func planOf(t *testing.T, host *inventory.Host, spec string, held ...Offer) *Plan {
	t.Helper()
	return Build(Input{Node: "node", Host: host, Policy: compile(t, spec), Held: held})
}

// forGPUs is summary for rails and tickets, with "t2" for a ticket.
func forGPUs(p *Plan) string {
	var parts []string
	for _, o := range p.Offers {
		switch {
		case o.IsTicket() && o.Retired:
			parts = append(parts, fmt.Sprintf("(t%d)", o.Slot))
		case o.IsTicket():
			parts = append(parts, fmt.Sprint("t", o.Slot))
		case o.Rail != nil:
			parts = append(parts, summary([]Offer{o}))
		}
	}
	return strings.Join(parts, " ")
}

func wantForGPUs(t *testing.T, p *Plan, want string) {
	t.Helper()
	if got := forGPUs(p); got != want {
		t.Errorf("rails and tickets:\n got %s\nwant %s", got, want)
	}
}

func ticketIn(t *testing.T, p *Plan, slot int) Offer {
	t.Helper()
	i := slices.IndexFunc(p.Offers, func(o Offer) bool { return o.IsTicket() && o.Slot == slot })
	if i < 0 {
		t.Fatalf("no ticket %d among %s", slot, forGPUs(p))
	}
	return p.Offers[i]
}

func mustFollow(t *testing.T, p *Plan, slot int, gpus ...string) Offer {
	t.Helper()
	o, err := p.Follow(ticketIn(t, p, slot), gpus)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func wantNoRail(t *testing.T, p *Plan, gpu, want string) {
	t.Helper()
	o, err := p.Follow(p.Following.ticket, []string{gpu})
	if len(o.Members) > 0 || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("GPU %s gets %s, %v; want an error with %q", gpu, summary([]Offer{o}), err, want)
	}
}

func TestATicketBecomesTheRailsThatAutoPublishes(t *testing.T) {
	for name, m := range testhost.GPUMachines() {
		host := testhost.Scan(t, m)
		auto, follow := planOf(t, host, ""), planOf(t, host, followed)
		rails := slices.DeleteFunc(slices.Clone(auto.Offers), func(o Offer) bool { return o.Rail == nil })
		var backwards []string
		for _, rail := range slices.Backward(rails) {
			backwards = append(backwards, rail.Rail.GPU)
			if got, want := summary(mustFollow(t, follow, 0, rail.Rail.GPU).Parts()), summary([]Offer{rail}); got != want {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		}
		if got := summary(mustFollow(t, follow, 0, backwards...).Parts()); got != summary(rails) {
			t.Errorf("%s: all GPUs get %s, want %s", name, got, summary(rails))
		}
		if follow.Following.Tickets != len(auto.GPUs) || len(follow.Offers) != len(auto.Offers)-len(rails)+len(auto.GPUs) {
			t.Errorf("%s: %d GPUs have the offers %v", name, len(auto.GPUs), names(follow))
		}
	}
}

func TestATicketHasTheWorstOfItsRails(t *testing.T) {
	m := testhost.Switched(2)
	m.Function(testhost.Address(0x1c)).Place = testhost.OnRootPort(0x80, 1)
	host := testhost.Write(t, m)
	const multus = ", rules: [{name: a, access: Dedicated, devicePlugin: {resourceName: example.com/nic}}]"
	p := planOf(t, host.Scan(), followed+multus)
	got := values(p, ticketIn(t, p, 1))
	for name, want := range map[string]any{
		"type": "follow", "slot": 1, "access": "Dedicated", "healthy": true, "distance": "numa", "nicCount": 1, "railCount": 2,
		"rail": -1, "gpu": "", "pciAddress": "", PCIBusID: nil, MultusDeviceID: nil,
	} {
		if got[name] != want {
			t.Errorf("%s is %v, want %v", name, got[name], want)
		}
	}
	sound := mustFollow(t, p, 0, firstGPU)
	host.Update(func(m *testhost.Machine) { m.Device("mlx5_1").SetState(inventory.Down) })
	p = planOf(t, host.Scan(), followed+multus, sound)
	if p.Fault(ticketIn(t, p, 1)) == "" || p.Fault(sound) != "" {
		t.Errorf("with another GPU's rail down, a free ticket has the fault %q and a pod's %q", p.Fault(ticketIn(t, p, 1)), p.Fault(sound))
	}
}

func TestHoldingATicketChangesNoOffer(t *testing.T) {
	host := testhost.Scan(t, testhost.Switched(2))
	for _, rules := range []string{"", allOwn, ", rules: [{name: a, interface: {mode: VLAN, vlans: [1, 2, 3]}}]"} {
		idle := planOf(t, host, followed+rules)
		busy := planOf(t, host, followed+rules, mustFollow(t, idle, 0, secondGPU))
		if diff := cmp.Diff(idle.Slices(), busy.Slices()); diff != "" {
			t.Errorf("%s:\n%s", rules, diff)
		}
	}
}

// withLargeGIDTables is Switched, where only VLANs bound the pods of a NIC.
func withLargeGIDTables(gpus int) *testhost.Machine {
	m := testhost.Switched(gpus)
	for _, d := range m.Devices() {
		d.Ports[0].Slots = 64
	}
	return m
}

func TestPodsPerGPU(t *testing.T) {
	host := testhost.Scan(t, withLargeGIDTables(2))
	const three = "rails: {mode: FollowGPUs, podsPerGPU: 3}"
	wantForGPUs(t, planOf(t, host, three), "t0 t1 t2 t3 t4 t5")

	// The rails' pods come out of each NIC's VLANs before its other shares do.
	p := planOf(t, host, three+", rules: [{name: a, interface: {mode: VLAN, vlans: [1, 2, 3, 4]}}]")
	if p.Following.Tickets != 6 || len(p.Offers) != 6+2 || p.Following.Problem != nil {
		t.Errorf("four VLANs give %v, %v", names(p), p.Following.Problem)
	}
	p = planOf(t, host, three+", rules: [{name: a, interface: {mode: VLAN, vlans: [1, 2]}}]")
	if p.Following.Tickets != 4 || !strings.Contains(fmt.Sprint(p.Following.Problem), "for only 2") {
		t.Errorf("two VLANs give %v, %v", names(p), p.Following.Problem)
	}

	p = planOf(t, host, three+`, rules: [{name: a, match: {netdevs: [rail1]}, access: Dedicated}]`)
	wantForGPUs(t, p, "")
	if !strings.Contains(fmt.Sprint(p.Following.Problem), "mlx5_1") || p.Devices[1].Offered || p.Devices[1].Reason == "" {
		t.Errorf("a dedicated rail gives the problem %v, and the device %+v", p.Following.Problem, p.Devices[1])
	}
}

func TestAGPUWithoutARailHasATicketThatFails(t *testing.T) {
	m := testhost.Switched(2)
	m.Remove(testhost.Address(0x1c))
	host := testhost.Scan(t, m)
	p := planOf(t, host, followed+allOwn)
	wantForGPUs(t, p, "t0 t1")
	wantNoRail(t, p, secondGPU, "dedicated to the rail of GPU "+firstGPU)

	both := mustFollow(t, planOf(t, host, followed), 0, firstGPU, secondGPU)
	if len(both.Members) != 1 || summary(both.Parts()) != "rail0:mlx5_0 rail1:mlx5_0" {
		t.Errorf("two GPUs on a shared NIC get %s, as %s", summary([]Offer{both}), summary(both.Parts()))
	}
	wantForGPUs(t, planOf(t, host, followed+", rules: [{name: a, access: None}]"), "")
}

func TestLeavingFollowGPUsUnderPods(t *testing.T) {
	host := testhost.Scan(t, testhost.Switched(2))
	held := mustFollow(t, planOf(t, host, followed+allOwn), 0, secondGPU)
	auto := planOf(t, host, "rails: {}"+allOwn, held)
	wantForGPUs(t, auto, "(t0) rail0:mlx5_0")
	if !strings.Contains(auto.Pairings[1].Reason, "follow.dra.rdma") {
		t.Errorf("the held rail has the reason %q", auto.Pairings[1].Reason)
	}
	none := planOf(t, host, "rails: {mode: None}"+allOwn, held)
	if got := summary(none.Offers); got != "mlx5_0 (mlx5_1#0)" {
		t.Errorf("without rails: %s", got)
	}

	// An older plugin that saves the claim drops the ticket's rails, and keeps its devices.
	held.Followed = nil
	wantForGPUs(t, planOf(t, host, "rails: {}"+allOwn, held), "(t0) rail0:mlx5_0")
}

func TestPodsThatShareARailKeepTheirVLANsInAnyMode(t *testing.T) {
	host := testhost.Scan(t, withLargeGIDTables(1))
	const vlans = ", rules: [{name: a, interface: {mode: VLAN, vlans: [1, 2, 3, 4]}}]"
	p := planOf(t, host, "rails: {mode: FollowGPUs, podsPerGPU: 3}"+vlans)
	held := []Offer{mustFollow(t, p, 0, firstGPU), mustFollow(t, p, 1, firstGPU), mustFollow(t, p, 2, firstGPU)}
	for _, rails := range []string{followed, "rails: {}", "rails: {mode: None}"} {
		singles := slices.DeleteFunc(planOf(t, host, rails+vlans, held...).Offers, Offer.IsTicket)
		if got := summary(singles); got != "mlx5_0#0" {
			t.Errorf("%s: one VLAN is free, and gives %s", rails, got)
		}
	}
}

func TestEnteringFollowGPUsUnderPods(t *testing.T) {
	host := testhost.Scan(t, testhost.Switched(2))
	rail := planOf(t, host, "rails: {}"+allOwn).Offers[1]
	p := planOf(t, host, followed+allOwn, rail)
	wantForGPUs(t, p, "t0 t1 (rail1:mlx5_1)")
	if again, _ := p.Resolve(rail.Name()); !again.Retired {
		t.Error("a new claim could have the rail that is published only for its holder")
	}

	single := planOf(t, host, "rails: {mode: None}"+allOwn).Offers[1]
	wantNoRail(t, planOf(t, host, followed+allOwn, single), secondGPU, "waits until no claim holds its earlier offer "+single.Name())
}

func TestTicketsChangeTheirNameOnlyWithTheirAccess(t *testing.T) {
	host := testhost.Scan(t, testhost.Switched(2))
	held := mustFollow(t, planOf(t, host, followed), 1, firstGPU)
	p := planOf(t, host, followed+", rules: [{name: a, umad: false}]", held)
	wantForGPUs(t, p, "t0 t1")
	wantNoRail(t, p, firstGPU, "waits until no claim holds its earlier offer")

	p = planOf(t, host, followed+allOwn, held)
	wantForGPUs(t, p, "t0 (t1)")
	if ticketIn(t, p, 0).Base == held.Base {
		t.Error("a dedicated ticket has the name of a shared one")
	}
}

func TestFollowedRailsHaveTheirSubnetsAndABlockBoundsTheTickets(t *testing.T) {
	const spec = "rails: {mode: FollowGPUs, podsPerGPU: 4}, rules: [{name: a, %s}]"
	rule := macvlan("{cidrs: [10.8.0.0/16, 10.7.0.0/16], perNode: 3}")
	in := Input{Node: "node", Host: testhost.Scan(t, withLargeGIDTables(2)), Policy: compile(t, fmt.Sprintf(spec, rule)), Record: &Record{}}
	waiting := Build(in)
	wantForGPUs(t, waiting, "")
	in.Record = granted(waiting)
	p := Build(in)
	wantForGPUs(t, p, "t0 t1 t2 t3 t4 t5")
	subnets := mustFollow(t, p, 0, secondGPU).Members[0].Grant.Subnets
	if len(subnets) != 1 || subnets[0].CIDR.String() != "10.7.0.0/16" {
		t.Errorf("the second GPU's NIC has the subnets %v", subnets)
	}
}

func TestPodsAreKeptOffANodeWhoseSharedRailWaitsForEarlierPods(t *testing.T) {
	host := testhost.Scan(t, testhost.Switched(2))
	const twoEach = "rails: {mode: FollowGPUs, podsPerGPU: 2}"
	held := mustFollow(t, planOf(t, host, twoEach), 0, firstGPU)
	p := planOf(t, host, twoEach+", rules: [{name: a, trafficClass: 106}]", held)
	wantForGPUs(t, p, "(t0)")
	if !strings.Contains(fmt.Sprint(p.Following.Problem), firstGPU) {
		t.Errorf("the problem is %v", p.Following.Problem)
	}
}
