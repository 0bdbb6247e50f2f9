package history_test

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// cable is one link under a monitor with the default window, and its clock.
type cable struct {
	history.Links
	now         time.Time
	boot, place string
	state       inventory.PortState
	// The NIC's counters.
	errors, downs, carrierLosses uint64
	mayHaveMoved                 time.Time
}

func newCable() *cable {
	c := &cable{Links: history.Links{Window: 30 * time.Minute}, now: start, boot: "first", place: "host"}
	c.see(inventory.Active)
	c.sample()
	return c
}

func (c *cable) see(state inventory.PortState) {
	c.state = state
	c.See(c.boot, map[string]history.Sighting{nic: {State: state, Place: c.place}}, c.now)
}

func (c *cable) sample() {
	var full []string
	if c.errors == math.MaxUint16 {
		full = []string{"symbol_error"}
	}
	c.Record(nic, history.Sample{
		Full:  full,
		Begun: c.now, Active: c.state == inventory.Active, MayHaveMoved: c.mayHaveMoved,
		Errors: map[string]uint64{"symbol_error": c.errors}, Downs: new(c.downs), CarrierLosses: new(c.carrierLosses),
	}, c.now)
}

// wait lets minutes pass, each with some errors, a scan and a sample.
func (c *cable) wait(minutes int, errorsEach uint64) {
	for range minutes {
		c.now = c.now.Add(time.Minute)
		c.errors += errorsEach
		c.see(c.state)
		c.sample()
	}
}

// drop takes the link down for a second, in which a scan sees it.
func (c *cable) drop() {
	c.downs++
	c.carrierLosses++
	c.see(inventory.Down)
	c.now = c.now.Add(time.Second)
	c.see(inventory.Init)
	c.see(inventory.Active)
}

func (c *cable) kinds() string {
	measured, _ := c.Measured()
	var kinds []string
	for _, d := range measured[nic].Degradations {
		kinds = append(kinds, d.Kind)
	}
	return strings.Join(kinds, " ")
}

func (c *cable) expect(t *testing.T, want, when string) {
	t.Helper()
	if got := c.kinds(); got != want {
		t.Errorf("%s: degraded is %q, want %q", when, got, want)
	}
}

func TestFlapping(t *testing.T) {
	c := newCable()
	for range 5 {
		c.drop()
		c.wait(16, 0)
		c.expect(t, "", "with a down every 16 minutes")
	}
	c = newCable()
	for range 2 {
		c.drop()
		c.wait(10, 0)
	}
	c.expect(t, "", "after two downs that scans and counters have both seen")
	c.drop()
	c.expect(t, "flapping", "at the third")
	c.wait(25, 0)
	c.drop()
	c.wait(29, 0)
	c.expect(t, "flapping", "29 minutes after a fourth")
	if _, again := c.Measured(); again.Sub(c.now) != 59*time.Second {
		t.Errorf("it asks for a look in %s", again.Sub(c.now))
	}
	c.wait(1, 0)
	c.expect(t, "", "after 30 quiet minutes")
}

func TestFlapsThatNoScanSees(t *testing.T) {
	c := newCable()
	c.downs += 3
	c.wait(1, 0)
	c.expect(t, "flapping", "when the NIC has counted three")

	c = newCable()
	c.carrierLosses += 4
	c.wait(5, 0)
	c.expect(t, "", "after a script has tuned the interface four times")
	for range 2 {
		c.carrierLosses++
		c.wait(1, 0)
	}
	c.expect(t, "flapping", "when the carrier is lost minute after minute")

	c = newCable()
	c.downs, c.errors = 200, 5000
	c.Restore(history.LinkFacts{})
	c.wait(2, 0)
	c.downs, c.errors = 0, 0
	c.wait(20, 0)
	c.expect(t, "", "with old counts, and after their reset")
}

// A move takes the link down, and the counters show it. Scans see any part of it, or none.
func TestTheDriversOwnMovesNeverCount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCable()
		step := func(label string, f func()) {
			c.now = c.now.Add(time.Duration(rapid.IntRange(0, 2000).Draw(t, "ms")) * time.Millisecond)
			if rapid.Bool().Draw(t, "sample") {
				c.sample()
			}
			if rapid.Bool().Draw(t, label) {
				f()
			}
		}
		for range rapid.IntRange(3, 12).Draw(t, "moves") {
			c.mayHaveMoved = c.now
			c.downs++
			c.carrierLosses++
			seenEarly := false
			step("down before the move shows", func() {
				c.see(inventory.Down)
				seenEarly = true
			})
			step("in transit", func() { c.see("") })
			if seenEarly || rapid.Bool().Draw(t, "arrival") {
				c.place += "+"
				step("training", func() { c.see(inventory.Down) })
				c.see(inventory.Active)
				step("bounce", c.drop)
			}
			c.see(inventory.Active)
			c.wait(rapid.IntRange(0, 3).Draw(t, "minutes"), 0)
			if c.kinds() != "" {
				t.Fatalf("degraded is %q", c.kinds())
			}
		}
	})
}

func TestAMoveHidesNoEarlierFlap(t *testing.T) {
	c := newCable()
	c.drop()
	c.drop()
	c.wait(1, 0)
	c.see("")
	c.place = "pod"
	c.wait(1, 0)
	c.see(inventory.Active)
	c.wait(1, 0)
	c.drop()
	c.expect(t, "flapping", "after two downs on the host and one in a pod")
}

func TestErrors(t *testing.T) {
	c := newCable()
	c.wait(1, 60000)
	for range 40 {
		c.wait(1, 0)
		c.expect(t, "", "after one burst")
	}
	c.wait(60, 1)
	c.expect(t, "", "at 10 in 10 minutes")

	c = newCable()
	c.wait(20, 2)
	c.expect(t, "", "14 minutes over the limit")
	c.wait(1, 2)
	c.expect(t, "errors", "15 minutes over the limit")
	c.wait(29, 0)
	c.expect(t, "errors", "after 29 quiet minutes")
	c.wait(1, 0)
	c.expect(t, "", "after 30 quiet minutes")
}

func TestACounterThatRunsFull(t *testing.T) {
	c := newCable()
	c.wait(1, math.MaxUint16)
	c.wait(120, 0)
	c.expect(t, "errors", "two hours after it ran full")
	c.Restore(c.Facts())
	c.wait(1, 0)
	c.Record(nic, history.Sample{}, c.now)
	c.expect(t, "errors", "after a restart, and a sample without counters")
	c.errors = 0
	c.wait(1, 0)
	c.expect(t, "", "after its reset")

	c.errors = math.MaxUint16
	c.Restore(history.LinkFacts{})
	c.wait(40, 0)
	c.expect(t, "", "when it was full from the start")

	c.errors = math.MaxUint16 - 1
	c.wait(40, 0)
	c.wait(1, 1)
	c.expect(t, "", "when one stray error has filled it")
}

func TestUnresponsive(t *testing.T) {
	c := newCable()
	fail := func(times int) {
		for range times {
			c.Record(nic, history.Sample{Failed: true}, c.now)
		}
	}
	fail(2)
	c.sample()
	fail(2)
	c.expect(t, "", "after four failures that are not in a row")
	fail(1)
	c.expect(t, "unresponsive", "after three in a row")
	c.sample()
	c.expect(t, "", "after an answer")
}

func TestARestartKeepsALinksRecordAndARebootClearsIt(t *testing.T) {
	c := newCable()
	idle := c.Facts()
	c.wait(40, 0)
	if !reflect.DeepEqual(idle, c.Facts()) {
		t.Errorf("a quiet link's facts have changed to %+v", c.Facts())
	}
	c.wait(25, 100)
	for range 3 {
		c.drop()
	}
	var facts history.LinkFacts
	stored, err := json.Marshal(c.Facts())
	if err != nil || json.Unmarshal(stored, &facts) != nil {
		t.Fatal("the facts do not survive JSON", err)
	}
	c.Restore(facts)
	c.wait(1, 0)
	c.expect(t, "flapping errors", "after a restart")
	c.boot = "second"
	c.see(inventory.Down)
	c.expect(t, "", "after a reboot")
	if measured, _ := c.Measured(); !measured[nic].WasUp {
		t.Error("the reboot made it a port that never had a cable")
	}
}

func TestHoldDownSaysWhatThePortDoes(t *testing.T) {
	h := history.HoldDown{Time: 30 * time.Second}
	show := func(state inventory.PortState, fault string) offer.Fault {
		held, _ := h.Update([]offer.Status{{Device: inventory.Device{ID: nic}, State: state, Fault: fault}}, start)
		return held[nic]
	}
	show(inventory.Active, "")
	show(inventory.Down, "its port is down")
	if got := show(inventory.Init, "no subnet manager"); got != (offer.Fault{State: inventory.Down, Cause: "no subnet manager"}) {
		t.Errorf("in Init: %+v", got)
	}
	const again = "its port is active again, and counts as healthy once it has stayed so for 30s"
	if got := show(inventory.Active, ""); got != (offer.Fault{State: inventory.Down, Cause: again}) {
		t.Errorf("when it is back: %+v", got)
	}
}

func TestAPortThatComesUpInAPodKeepsNoFalseRate(t *testing.T) {
	host, h := exclusiveHost(t), &history.History{}
	plan(h, host, nil, 0)
	host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) })
	taken := map[string]history.Taken{nic: {Device: plan(h, host, nil, 0).Device(nic).Device, State: inventory.Active}}
	p := plan(h, host, taken, 0)
	if rate := *p.Attributes(p.Offers[0])["rateGbps"].IntValue; rate != 400 || p.Device(nic).Degraded.Kind != "" {
		t.Errorf("its rate is %d, and it is degraded by %+v", rate, p.Device(nic).Degraded)
	}
}
