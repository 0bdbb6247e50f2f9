package history_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func plan(h *history.History, host *testhost.Host, taken map[string]history.Taken, after time.Duration) *offer.Plan {
	complete, _ := h.Complete(host.Scan(), taken, start.Add(after))
	return offer.Build(offer.Input{Node: "node", Host: complete, BestRates: h.Facts.BestRates, Subnets: h.Facts.Subnets})
}

func expectSame(t *testing.T, want, got *offer.Plan, when string) {
	t.Helper()
	if diff := cmp.Diff(want.Slices(), got.Slices()); diff != "" {
		t.Errorf("the slices differ %s:\n%s", when, diff)
	}
}

const nic = "0000:3b:00.0"

func exclusiveHost(t *testing.T) *testhost.Host {
	m := testhost.Server()
	m.Exclusive = true
	m.Add(testhost.RoCE(nic, testhost.Place{}, "mlx5_0", "ens1", 400, "10.0.0.1"))
	return testhost.Write(t, m)
}

func TestAHiddenDeviceKeepsItsFactsAcrossARestart(t *testing.T) {
	host, h := exclusiveHost(t), &history.History{}
	idle := plan(h, host, nil, 0)
	host.Update(func(m *testhost.Machine) { m.Hold("mlx5_0") })
	expectSame(t, idle, plan(h, host, nil, 0), "while it is hidden")

	stored, err := json.Marshal(h.Facts)
	restarted := &history.History{}
	if err != nil || json.Unmarshal(stored, &restarted.Facts) != nil {
		t.Fatal("the facts do not survive JSON", err)
	}
	expectSame(t, idle, plan(restarted, host, nil, time.Hour), "after a restart")

	if forgetful := plan(&history.History{}, host, nil, 0); len(forgetful.Offers) != 1 || forgetful.Offers[0].Name() != idle.Offers[0].Name() {
		t.Errorf("with no facts at all, the offers are %v", forgetful.Offers)
	}
}

func TestADeviceWhoseInterfaceIsInAPodKeepsItsFacts(t *testing.T) {
	m := testhost.Server()
	f := m.Add(testhost.RoCE(nic, testhost.Place{}, "mlx5_0", "ens1", 400, "10.0.0.1"))
	host, h := testhost.Write(t, m), &history.History{}
	idle := plan(h, host, nil, 0)
	host.Update(func(m *testhost.Machine) { m.Netdev("ens1").Away = true })
	if err := os.MkdirAll(filepath.Join(host.Root, f.Dir(), "net"), 0o700); err != nil { // The kernel keeps it.
		t.Fatal(err)
	}
	expectSame(t, idle, plan(h, host, nil, 0), "with no claim known to hold it")
}

func TestAVFInUseIsJudgedByItsOwnPort(t *testing.T) {
	host := testhost.Scan(t, testhost.SRIOVInUse())
	id := host.Devices[slices.IndexFunc(host.Devices, func(d inventory.Device) bool { return d.Hidden })].ID
	for state, healthy := range map[inventory.PortState]bool{"": true, inventory.Active: true, inventory.Down: false} {
		p := offer.Build(offer.Input{Node: "node", Host: host, PodStates: map[string]inventory.PortState{id: state}})
		if fault := p.Device(id).Fault; (fault == "") != healthy {
			t.Errorf("with its port %q in the pod, its fault is %q", state, fault)
		}
	}
}

func TestALentDevice(t *testing.T) {
	host, h := exclusiveHost(t), &history.History{}
	idle := plan(h, host, nil, 0)
	taken := func(state inventory.PortState) map[string]history.Taken {
		return map[string]history.Taken{nic: {Device: idle.Device(nic).Device, State: state}}
	}
	host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) })
	expectSame(t, idle, plan(h, host, taken(""), 0), "while its link is down for the move")
	host.Update(func(m *testhost.Machine) { m.Hold("mlx5_0") })
	if plan(h, host, taken(inventory.Down), 0).Device(nic).Fault == "" {
		t.Error("a fault inside the pod does not show")
	}
	expectSame(t, idle, plan(h, host, taken(inventory.Active), 0), "inside the pod")

	host.Update(func(m *testhost.Machine) { m.Release("mlx5_0") })
	expectSame(t, idle, plan(h, host, nil, time.Hour), "while its link trains after the return")
	down := plan(h, host, nil, time.Hour+time.Minute)
	if down.Device(nic).Fault == "" {
		t.Error("a link that never came back still counts as healthy")
	}
	if rate := *down.Attributes(down.Offers[0])["rateGbps"].IntValue; rate != 400 {
		t.Errorf("the dead port's rate is %d, want its last real one", rate)
	}

	host.Update(func(m *testhost.Machine) { m.Remove(nic) })
	if plan(h, host, taken(""), 2*time.Hour).Device(nic) != nil {
		t.Error("an unplugged device is still there")
	}
}

func TestHoldDown(t *testing.T) {
	h := history.HoldDown{Time: 30 * time.Second}
	shown := func(second int, state inventory.PortState) inventory.PortState {
		s := offer.Status{Device: inventory.Device{ID: nic}, State: state}
		if state != inventory.Active {
			s.Fault = string(state)
		}
		held, again := h.Update([]offer.Status{s}, start.Add(time.Duration(second)*time.Second))
		if fault, ok := held[nic]; ok != !again.IsZero() {
			t.Errorf("at %d s, held is %t and the next look is at %v", second, ok, again)
		} else if ok {
			return fault.State
		}
		return state
	}
	const down, initial, active = inventory.Down, inventory.Init, inventory.Active
	for _, step := range []struct {
		second      int
		truth, want inventory.PortState
	}{
		{0, down, down}, {1, active, active}, // Coming up at boot is no flap.
		{10, down, down}, {11, initial, down}, {12, active, down}, {30, down, down}, {31, active, down},
		{60, active, down}, {61, active, active},
		{70, down, down}, {71, initial, down}, {101, initial, initial},
	} {
		if got := shown(step.second, step.truth); got != step.want {
			t.Errorf("at %d s, %s is shown as %s, want %s", step.second, step.truth, got, step.want)
		}
	}
}
