package offer

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// The values of the attribute degraded.
const (
	DegradedUnresponsive = "unresponsive"
	DegradedPCIe         = "pcie"
	DegradedRate         = "rate"
	DegradedFlapping     = "flapping"
	DegradedErrors       = "errors"
)

// degradedOrder has the worst first.
var degradedOrder = []string{DegradedUnresponsive, DegradedPCIe, DegradedRate, DegradedFlapping, DegradedErrors, ""}

// Degradation says how a link falls short. It is zero for a sound one.
type Degradation struct {
	// Kind is the value of the attribute.
	Kind string
	// Cause is for an operator. It has no counts, since the Node's condition is written whenever it changes.
	Cause string
}

// Measured is what is known of a link beyond a scan.
type Measured struct {
	// Degradations are all but that of the rate, which depends on the policy.
	Degradations []Degradation
	// RateInPod is the rate of an active port that a pod has taken from the host, or 0.
	RateInPod int
	// WasUp is true if the link has been seen up.
	WasUp bool
}

// Trouble is an offered link that is degraded or has gone down.
type Trouble struct {
	// Link is its ID.
	Link string
	// Kind is a value of the attribute degraded, and empty for a link that is down.
	Kind    string
	Message string
}

// judgeLinks gives each device the degradation of its link.
func (p *Plan) judgeLinks() {
	p.links = Links(p.in.Host)
	for _, link := range p.links {
		found := append([]Degradation{p.rateDegradation(link)}, p.in.Links[link.ID].Degradations...)
		worst := slices.MinFunc(found, compareDegradations)
		for _, id := range link.Devices {
			s := p.byID[id]
			s.Degraded = worst
			if worst.Kind != "" && s.Fault == "" && p.in.Policy.DegradedIsUnhealthy() {
				s.Fault = worst.fault()
			}
		}
	}
}

func compareDegradations(a, b Degradation) int {
	return cmp.Compare(slices.Index(degradedOrder, a.Kind), slices.Index(degradedOrder, b.Kind))
}

func worstDegradation(devices []*Status) string {
	return slices.MinFunc(devices, func(a, b *Status) int { return compareDegradations(a.Degraded, b.Degraded) }).Degraded.Kind
}

func (d Degradation) fault() string {
	return "it is degraded, which the policy counts as unhealthy: " + d.Cause
}

// PortFault is the device's fault, unless that is only its degradation.
func (s Status) PortFault() string {
	if s.Fault == s.Degraded.fault() {
		return ""
	}
	return s.Fault
}

// rateDegradation compares a link only with the policy and with its own past: one model often serves storage at half
// the rate of the fabric.
func (p *Plan) rateDegradation(link Link) Degradation {
	rate, best, expected := 0, 0, 0
	for _, id := range link.Devices {
		d := p.byID[id].Device
		expected = max(expected, p.in.Policy.ExpectedRate(d))
		if link.Own != nil && id != link.ID {
			continue // VFs tell the rate only of a PF that has no device.
		}
		best = max(best, p.in.BestRates[id])
		port, _ := livePort(d)
		if port.State == inventory.Active {
			rate = max(rate, cmp.Or(p.in.Links[link.ID].RateInPod, port.RateGbps))
		}
	}
	switch {
	case rate == 0:
	case rate < expected:
		return Degradation{DegradedRate, fmt.Sprintf("its link runs at %d Gb/s, where the policy expects %d", rate, expected)}
	case expected == 0 && rate < best:
		return Degradation{DegradedRate, fmt.Sprintf("its link runs at %d Gb/s, and has run at %d before", rate, best)}
	}
	return Degradation{}
}

// pairingRate takes the rate that a NIC has shown, or 0. A port that has never been up, beside one that has, gets no
// expected rate: a rule seldom tells a card's ports apart, and that one probably has no cable.
func (p *Plan) pairingRate(devices []*Status, shown int, cards cardLinks) int {
	card := cardOf(cards.physical(devices[0].Device))
	if shown == 0 && (cards.rates[card] > 0 || len(cards.carriers[card]) > 0) {
		return 0
	}
	expected := 0
	for _, s := range devices {
		expected = max(expected, p.in.Policy.ExpectedRate(s.Device))
		if pf := p.byID[s.Device.PF]; pf != nil {
			expected = max(expected, p.in.Policy.ExpectedRate(pf.Device))
		}
	}
	return cmp.Or(expected, shown)
}

// Troubles lists what an operator should repair.
func (p *Plan) Troubles() []Trouble {
	onRail := map[string]bool{}
	for _, pairing := range p.Pairings {
		for _, d := range pairing.Devices {
			onRail[d.ID] = true
		}
	}
	health := newHealth(p.in)
	var troubles []Trouble
	for _, link := range p.links {
		offered, down, needed := false, false, p.in.Links[link.ID].WasUp
		for _, id := range link.Devices {
			s := p.byID[id]
			offered = offered || s.Offered
			down = down || s.Offered && s.State == inventory.Down
			needed = needed || onRail[id] || p.in.BestRates[id] > 0
		}
		degraded := p.byID[link.Devices[0]].Degraded
		// A link that is known to flap is not news each time that it goes down.
		flaps := slices.ContainsFunc(p.in.Links[link.ID].Degradations, func(d Degradation) bool { return d.Kind == DegradedFlapping })
		switch {
		case !offered:
		case down && needed && !flaps && p.isDown(link, health):
			troubles = append(troubles, Trouble{Link: link.ID, Message: link.Describe() + ": " + p.downCause(link)})
		case degraded.Kind != "":
			troubles = append(troubles, Trouble{Link: link.ID, Kind: degraded.Kind, Message: link.Describe() + ": " + degraded.Cause})
		}
	}
	return troubles
}

// isDown is false if only idle VFs are.
func (p *Plan) isDown(link Link, h health) bool {
	if link.Own == nil {
		return link.State == inventory.Down
	}
	idleVF := link.Own.Function == inventory.VF && p.in.PodStates[link.ID] == "" && h.isSetDown(*link.Own)
	return p.byID[link.ID].State == inventory.Down && !idleVF
}

func (p *Plan) downCause(link Link) string {
	if link.Own != nil && link.State != inventory.Down {
		return p.byID[link.ID].Fault // It is in hold-down, or inside a pod.
	}
	return "its port is down"
}
