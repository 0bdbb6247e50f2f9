package history

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	// FailedReads in a row make a NIC unresponsive.
	FailedReads = 3
	// flaps within the window make a link flapping.
	flaps = 3
	// errorLimit is that of the alert RDMALinkErrors. It holds for a third of the window, and must be exceeded for half of it.
	errorLimit = 10
	// moveSlack is how long before and after a move a link may go down because of it.
	moveSlack = 10 * time.Second
)

// Unresponsive is the degradation of a NIC whose counters cannot be read.
var Unresponsive = offer.Degradation{Kind: offer.DegradedUnresponsive, Cause: "it does not answer when its counters are read"}

// Sighting is a link as one scan found it.
type Sighting struct {
	// State is empty while the link is on its way into a pod or out of it.
	State inventory.PortState
	// Place changes with whatever the driver does that takes a link down.
	Place string
}

// Sample is one reading of a link's counters.
type Sample struct {
	// Begun is when the reading began.
	Begun time.Time
	// Failed is true if the NIC did not answer. Nothing else is known then.
	Failed bool
	Active bool
	// RateInPod is the rate of an active port that a pod has taken from the host, or 0.
	RateInPod int
	// Errors has the counters of damaged symbols and packets, by name.
	Errors map[string]uint64
	// Full names those that are at their maximum, where they stay until they are reset.
	Full []string
	// Downs is the NIC's own count of lost links, and CarrierLosses that of its interface. Each is nil if unknown.
	Downs, CarrierLosses *uint64
	// MayHaveMoved is the last time at which a pod may have had the device without any scan seeing it.
	MayHaveMoved time.Time
}

// LinkFacts is the part of Links that is stored, so that a restart changes nothing that is published.
type LinkFacts struct {
	BootID string              `json:"bootID,omitempty"`
	Links  map[string]LinkFact `json:"links,omitempty"`
}

// LinkFact is what is stored of one link.
type LinkFact struct {
	WasUp        bool `json:"wasUp,omitempty"`
	Unresponsive bool `json:"unresponsive,omitempty"`
	// Downs are the latest within the window.
	Downs []time.Time `json:"downs,omitempty"`
	// Flapped and Damaged are when the link last earned those values. They are zero once it has been quiet for a window.
	Flapped time.Time `json:"flapped,omitzero"`
	Damaged time.Time `json:"damaged,omitzero"`
	// Overrun names the error counters that were seen to climb to their maximum, and are still there.
	Overrun []string `json:"overrun,omitempty"`
}

// Links follows links over time, to find those that flap, damage packets or have stopped answering. It is not safe for
// concurrent use.
type Links struct {
	// Window is how far back flaps count, and how long a link must be quiet to be sound again.
	Window time.Duration

	bootID string
	links  map[string]*link
}

type link struct {
	LinkFact
	// last is nil until the first sighting, and moved is when the link was last seen moving.
	last  *Sighting
	moved time.Time
	// seenDown has the downs that scans have seen since shortly before baseline, the sample that counts of downs start from.
	seenDown []time.Time
	baseline Sample

	latest   Sample
	failures int
	// errors has the increases within a third of the window. They have been over the limit since overSince, unless that is zero.
	errors    []increase
	overSince time.Time
}

type increase struct {
	at time.Time
	by uint64
}

// Restore takes what Facts gave in an earlier process.
func (h *Links) Restore(facts LinkFacts) {
	h.bootID, h.links = facts.BootID, map[string]*link{}
	for id, fact := range facts.Links {
		h.links[id] = &link{LinkFact: fact}
	}
}

// Facts changes only with something that is worth a write.
func (h *Links) Facts() LinkFacts {
	facts := LinkFacts{BootID: h.bootID, Links: map[string]LinkFact{}}
	for id, l := range h.links {
		fact := l.LinkFact
		fact.Downs, fact.Overrun = slices.Clone(fact.Downs), slices.Clone(fact.Overrun)
		facts.Links[id] = fact
	}
	return facts
}

// See takes all links of the host, by ID. A reboot clears their record, since it is how most repairs end.
func (h *Links) See(bootID string, sightings map[string]Sighting, now time.Time) {
	links := map[string]*link{}
	for id, s := range sightings {
		l := h.links[id]
		switch {
		case l == nil:
			l = &link{}
		case bootID != h.bootID:
			l = &link{LinkFact: LinkFact{WasUp: l.WasUp}}
		}
		l.expire(now, h.Window)
		l.see(s, now)
		links[id] = l
	}
	h.bootID, h.links = bootID, links
}

func (l *link) see(s Sighting, now time.Time) {
	last := l.last
	l.last = &s
	l.WasUp = l.WasUp || s.State != "" && s.State != inventory.Down
	switch {
	case last == nil:
	case s.State == "" || last.State == "" || s.Place != last.Place:
		l.moved = now
		l.latest.RateInPod = 0
		// A CNI plugin or a VF's creation takes the link down before the cause shows.
		l.Downs = slices.DeleteFunc(l.Downs, func(at time.Time) bool { return now.Sub(at) < moveSlack })
	case last.State == inventory.Active && s.State != inventory.Active && now.Sub(l.moved) >= moveSlack:
		l.latest.RateInPod = 0
		l.seenDown = append(l.seenDown, now)
		l.wentDown(now)
	}
}

func (l *link) wentDown(now time.Time) {
	l.Downs = append(l.Downs, now)
	l.Downs = l.Downs[max(len(l.Downs)-flaps, 0):]
	if len(l.Downs) == flaps || !l.Flapped.IsZero() {
		l.Flapped = now
	}
}

// expire also drops what lies in the future, as it does after the clock has been set back.
func (l *link) expire(now time.Time, window time.Duration) {
	over := func(at time.Time) bool { return now.Sub(at).Abs() >= window }
	l.Downs = slices.DeleteFunc(l.Downs, over)
	l.seenDown = slices.DeleteFunc(l.seenDown, over)
	if over(l.Flapped) {
		l.Flapped = time.Time{}
	}
	if over(l.Damaged) {
		l.Damaged = time.Time{}
	}
}

// Record takes a sample of a link that has been seen.
func (h *Links) Record(id string, s Sample, now time.Time) {
	l := h.links[id]
	if l == nil {
		return
	}
	l.expire(now, h.Window)
	if s.Failed {
		l.failures++
		l.Unresponsive = l.Unresponsive || l.failures >= FailedReads
		return
	}
	l.failures, l.Unresponsive = 0, false
	l.countErrors(s, now, h.Window)
	l.noteOverruns(s)
	l.countUnseenDowns(s, now)
	l.latest = s
}

// countErrors follows the alert: a burst, as when a cable is plugged in, leaves the span before it has lasted long enough.
func (l *link) countErrors(s Sample, now time.Time, window time.Duration) {
	var added, total uint64
	for name, value := range s.Errors {
		before, known := l.latest.Errors[name]
		if known && value > before {
			added += min(value-before, errorLimit+1)
		}
	}
	l.errors = append(l.errors, increase{now, added})
	l.errors = slices.DeleteFunc(l.errors, func(i increase) bool { return now.Sub(i.at) >= window/3 })
	for _, i := range l.errors {
		total += i.by
	}
	switch {
	case total <= errorLimit:
		l.overSince = time.Time{}
		return
	case l.overSince.IsZero():
		l.overSince = now
	}
	begins := l.Damaged.IsZero() && now.Sub(l.overSince) >= window/2
	goesOn := !l.Damaged.IsZero() && added > 0
	if begins || goesOn {
		l.Damaged = now
	}
}

// noteOverruns keeps the worst cables from looking quiet. A counter that was full from the start may have been so since
// long before a repair, and stray errors fill a small one over the months.
func (l *link) noteOverruns(s Sample) {
	l.Overrun = slices.DeleteFunc(l.Overrun, func(name string) bool {
		_, known := s.Errors[name]
		return known && !slices.Contains(s.Full, name)
	})
	for _, name := range s.Full {
		before, known := l.latest.Errors[name]
		if known && before < s.Errors[name] && !l.overSince.IsZero() {
			l.Overrun = append(l.Overrun, name)
		}
	}
}

// countUnseenDowns adds those that were too short for a scan to see.
func (l *link) countUnseenDowns(s Sample, now time.Time) {
	if !s.Active {
		return // A scan will see this one.
	}
	before := l.baseline
	l.baseline = s
	from := before.Begun.Add(-moveSlack)
	l.seenDown = slices.DeleteFunc(l.seenDown, func(at time.Time) bool { return at.Before(from) })
	if l.moved.After(from) || s.MayHaveMoved.After(from) {
		return
	}
	// Drivers also drop the carrier for a moment when they are given a new MTU or more queues, which come in bursts.
	counted := max(growth(before.Downs, s.Downs), min(growth(before.CarrierLosses, s.CarrierLosses), 1))
	for range min(counted-len(l.seenDown), flaps) {
		l.wentDown(now)
	}
}

// growth is 0 for a counter that is unknown or has been reset.
func growth(before, after *uint64) int {
	if before == nil || after == nil || *after < *before {
		return 0
	}
	return int(min(*after-*before, 1<<16))
}

// Measured gives each link's state. It also returns the time at which the first of its degradations ends, or zero.
func (h *Links) Measured() (map[string]offer.Measured, time.Time) {
	all := map[string]offer.Measured{}
	var ends []time.Time
	for id, l := range h.links {
		m := offer.Measured{WasUp: l.WasUp, RateInPod: l.latest.RateInPod}
		if l.Unresponsive {
			m.Degradations = append(m.Degradations, Unresponsive)
		}
		if !l.Flapped.IsZero() {
			cause := fmt.Sprintf("its link has gone down %d times within %s", flaps, shortDuration(h.Window))
			m.Degradations = append(m.Degradations, offer.Degradation{Kind: offer.DegradedFlapping, Cause: cause})
			ends = append(ends, l.Flapped.Add(h.Window))
		}
		if len(l.Overrun) > 0 {
			cause := "its port's " + path.Base(l.Overrun[0]) + " has climbed to its maximum: check the cable, then reset the counters"
			m.Degradations = append(m.Degradations, offer.Degradation{Kind: offer.DegradedErrors, Cause: cause})
		} else if !l.Damaged.IsZero() {
			m.Degradations = append(m.Degradations, offer.Degradation{Kind: offer.DegradedErrors, Cause: "its port keeps receiving damaged symbols or packets"})
			ends = append(ends, l.Damaged.Add(h.Window))
		}
		all[id] = m
	}
	return all, Earliest(ends...)
}

// shortDuration writes 30m for 30m0s.
func shortDuration(d time.Duration) string {
	if d%time.Minute == 0 {
		return strings.TrimSuffix(d.String(), "0s")
	}
	return d.String()
}

// Earliest passes over zero times, and is zero if all are.
func Earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}
