package history

import (
	"cmp"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// HoldDown makes a fault count at once, and its end only when it has stayed over for a while.
type HoldDown struct {
	Time time.Duration

	ports map[string]port
}

type port struct {
	// shown is what is published, and seen is the latest truth, which has lasted since then.
	shown, seen offer.Fault
	since       time.Time
	// worked is false until the port is first healthy. One that comes up at boot has not flapped.
	worked bool
}

// Update takes the devices as they are, and returns the faults to publish in place of the truth. It also returns the
// time by which it must be called again, or zero.
func (h *HoldDown) Update(devices []offer.Status, now time.Time) (map[string]offer.Fault, time.Time) {
	ports := map[string]port{}
	recovering := map[string]offer.Fault{}
	var again time.Time
	for _, s := range devices {
		p, truth := h.ports[s.Device.ID], offer.Fault{State: s.State, Cause: s.PortFault()}
		if truth != p.seen {
			p.seen, p.since = truth, now
		}
		if end := p.since.Add(h.Time); p.shown.Cause == "" || !p.worked || !now.Before(end) {
			p.shown = truth
		} else if p.shown != truth {
			recovering[s.Device.ID] = offer.Fault{State: p.shown.State, Cause: cmp.Or(truth.Cause, h.cause())}
			if again.IsZero() || end.Before(again) {
				again = end
			}
		}
		p.worked = p.worked || truth.Cause == ""
		ports[s.Device.ID] = p
	}
	h.ports = ports
	return recovering, again
}

// cause is the fault of a port that works again.
func (h *HoldDown) cause() string {
	return "its port is active again, and counts as healthy once it has stayed so for " + shortDuration(h.Time)
}
