package history_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func railNames(p *offer.Plan) []string {
	var names []string
	for _, o := range p.Offers {
		if o.Rail != nil {
			names = append(names, o.Name())
		}
	}
	return names
}

func afterRestart(t *testing.T, h *history.History) *history.History {
	stored, err := json.Marshal(h.Facts)
	if err != nil {
		t.Fatal(err)
	}
	next := &history.History{}
	if err := json.Unmarshal(stored, &next.Facts); err != nil {
		t.Fatal(err)
	}
	return next
}

func TestAPortThatGoesDownNeverChangesTheRails(t *testing.T) {
	// Each of these is what the host shows at some time between the fault and the next boot's end.
	for name, meanwhile := range map[string]func(m *testhost.Machine, f *testhost.Function){
		"the port stays down":     func(*testhost.Machine, *testhost.Function) {},
		"its driver loads late":   func(_ *testhost.Machine, f *testhost.Function) { f.Devices = nil },
		"its function comes late": func(m *testhost.Machine, f *testhost.Function) { m.Remove(f.Address) },
	} {
		t.Run(name, func(t *testing.T) {
			const second = "0000:01:00.1" // The card's first port stays up.
			host := testhost.Write(t, testhost.GB200())
			h := &history.History{}
			want := railNames(plan(h, host, nil, 0))
			expectRails := func(when string) {
				got := railNames(plan(h, host, nil, 0))
				if !slices.Equal(got, want) {
					t.Errorf("%s, the rails are %v, and were %v", when, got, want)
				}
			}
			var dead testhost.Function
			host.Update(func(m *testhost.Machine) {
				m.Device("mlx5_1").SetState(inventory.Down)
				dead = *m.Function(second)
			})
			expectRails("with the port down")
			h = afterRestart(t, h)
			expectRails("after a restart")

			host.Update(func(m *testhost.Machine) {
				m.BootID = "22222222-2222-4333-8444-555555555555"
				meanwhile(m, m.Function(second))
			})
			h = afterRestart(t, h)
			plan(h, host, nil, 0)
			host.Update(func(m *testhost.Machine) {
				m.Functions = slices.DeleteFunc(m.Functions, func(f *testhost.Function) bool { return f.Address == second })
				m.Add(&dead)
			})
			h = afterRestart(t, h)
			expectRails("after a reboot")
		})
	}
}

func TestAPortThatGetsItsCableJoinsItsRail(t *testing.T) {
	m := testhost.GB200()
	m.Device("mlx5_1").SetState(inventory.Down)
	host := testhost.Write(t, m)
	h := &history.History{}
	uncabled := plan(h, host, nil, 0)
	host.Update(func(m *testhost.Machine) { m.Device("mlx5_1").SetState(inventory.Active) })
	cabled := plan(h, host, nil, 0)
	if len(uncabled.Pairings[0].Devices) != 1 || len(cabled.Pairings[0].Devices) != 2 ||
		!slices.Equal(railNames(uncabled)[1:], railNames(cabled)[1:]) {
		t.Errorf("the rails were %v, and are %v", railNames(uncabled), railNames(cabled))
	}
}

func TestAnotherCardInTheSlotHasNoPast(t *testing.T) {
	const address = "0000:01:00.1"
	host := testhost.Write(t, testhost.GB200())
	h := &history.History{}
	plan(h, host, nil, 0)
	host.Update(func(m *testhost.Machine) {
		m.Function(address).ID = "15b3:101d"
		m.Device("mlx5_1").SetState(inventory.Down)
	})
	plan(h, host, nil, 0)
	if h.Facts.BestRates[address] != 0 {
		t.Errorf("it has inherited the rate %d", h.Facts.BestRates[address])
	}
}
