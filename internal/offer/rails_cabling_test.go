package offer

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// model makes a card another product, whose PCIe lanes have this speed.
func model(ports []*testhost.Function, id string, linkGTs int) {
	for _, f := range ports {
		f.ID = id
		f.LinkGTs = linkGTs
	}
}

func TestAnUncabledPortChangesNoRailWhateverItsSiblingDoes(t *testing.T) {
	roles := []string{"candidate", "uplink", "pooled", "RoCE off", "no device", "up before"}
	type example struct{ gpus, beside, rate int }
	examples := rapid.Custom(func(rt *rapid.T) example {
		gpus := rapid.IntRange(1, 2).Draw(rt, "GPUs")
		return example{gpus, rapid.IntRange(0, gpus-1).Draw(rt, "beside"), rapid.SampledFrom([]int{100, 200}).Draw(rt, "rate")}
	})
	paired := func(role string, e example, rates ...int) string {
		c := &chassis{Machine: testhost.Server()}
		for i := range e.gpus {
			c.gpu(onSwitch(i, 0))
			c.roce(fmt.Sprint("fabric", i), onSwitch(i, 0), 200)
		}
		live := c.roce("other", onSwitch(e.beside, 0), rates...)[0]
		live.Devices[0].Name = "live"
		rule := ""
		switch role {
		case "uplink":
			c.DefaultRoute = live.Netdevs[0].Name
		case "pooled":
			rule = "pool: storage, match: {netdevs: [" + live.Netdevs[0].Name + "]}"
		case "RoCE off":
			live.Devices[0].Ports[0] = testhost.RawPort(inventory.Active)
		case "no device":
			live.Devices = nil
		case "up before":
			c.DefaultRoute = live.Netdevs[0].Name
			live.Devices[0].SetState(inventory.Down)
			live.Netdevs[0].NoCarrier = true
		}
		if len(rates) > 1 {
			c.Netdev("eotherf1").NoCarrier = true
		}
		in := input(t, c.Machine, rule)
		if role == "up before" {
			in.BestRates = map[string]int{live.Address: e.rate}
		}
		return pairedNames(t, in)
	}
	for seed := range 3 * len(roles) { // Each machine is written to disk, so rapid's hundred would be slow.
		role := roles[seed%len(roles)]
		e := examples.Example(seed)
		want := paired(role, e, e.rate)
		got := paired(role, e, e.rate, 0)
		if got != want {
			t.Errorf("%s, %+v: got %s, want %s", role, e, got, want)
		}
	}
}

func TestSettingAVFOfABondUpChangesNoRail(t *testing.T) {
	for _, idle := range [][]string{nil, {"v0"}, {"v1"}, {"v0", "v1"}} {
		c := &chassis{Machine: testhost.Server()}
		c.gpu(onSwitch(0, 0))
		c.gpu(onSwitch(0, 0))
		legs := c.roce("a", onSwitch(0, 0), 100, 100)
		legs[0].Devices[0].Ports[0] = testhost.RawPort(inventory.Active)
		legs[1].Devices = nil
		c.Virtual = []*testhost.Netdev{{Name: "bond0", Kind: "bond", Lower: []string{"eaf0", "eaf1"}}}
		for i, leg := range legs {
			c.Add(testhost.RoCE(fmt.Sprint("0000:83:01.", i), leg.Place, fmt.Sprint("v", i), fmt.Sprint("ev", i), 200)).PF = leg.Address
		}
		for _, name := range idle {
			setDown(name, "e"+name)(c.Machine)
		}
		got := pairedNames(t, input(t, c.Machine, ""))
		if got != "v0 v1 switch" {
			t.Errorf("with %v idle: got %s", idle, got)
		}
	}
}

func TestCardsThatWereNeverUp(t *testing.T) {
	olderFabric := func(c *chassis, count int) {
		for i := range count {
			c.gpu(onSwitch(i, 0))
			model(c.ib(string(rune('a'+i)), onSwitch(i, 0), 100), "15b3:101b", 16)
		}
	}
	checkPairings(t, []describedPairing{
		{"a newer card with four ports", "a b c switch", func(c *chassis) {
			olderFabric(c, 3)
			c.roce("unused", onSwitch(0, 0), 0, 0, 0, 0)
		}},
		{"a newer card that is farther", "a b switch", func(c *chassis) {
			olderFabric(c, 2)
			c.roce("unused", onNode(0), 0)
		}},
		{"a spare with more ports than the fabric's cards", "a b switch", func(c *chassis) {
			c.switches([]int{200}, []int{200})
			c.ib("spare", onNode(1), 0, 0)
		}},
		{"a spare on each socket", "a b switch", func(c *chassis) {
			c.switches([]int{200}, []int{200})
			c.ib("x", onNode(0), 0)
			c.ib("y", onNode(1), 0)
		}},
		{"another model, alone on its GPU's switch", "a b c switch", func(c *chassis) {
			c.switches([]int{200}, []int{0}, []int{200})
			c.Function(testhost.Address(0x84)).ID = "15b3:1023"
		}},
	})
}

func TestAClassCountsWithItsSlowLinks(t *testing.T) {
	checkPairings(t, []describedPairing{
		{"against storage of another link layer", "a b c switch", func(c *chassis) {
			c.switches([]int{200}, []int{100}, []int{200})
			c.roce("storage", onNode(0), 150, 150, 150)
		}},
		{"against storage of the slow link's rate", "a b switch", func(c *chassis) {
			c.switches([]int{100}, []int{200})
			c.ib("storage", onNode(1), 100, 100)
		}},
		{"a slow card with fewer cables", "af0+af1 bf1 cf0+cf1 switch", func(c *chassis) {
			c.switches([]int{400, 400}, []int{0, 200}, []int{400, 400})
		}},
		{"a slow card of another model", "a b c switch", func(c *chassis) {
			c.switches([]int{200}, []int{100}, []int{200})
			c.Function(testhost.Address(0x84)).ID = "15b3:1023"
		}},
		{"storage beside GPUs that share their NICs evenly", "a a a numa", func(c *chassis) {
			for i := range 3 {
				c.gpu(onSwitch(i, 0))
			}
			c.ib("a", onSwitch(0, 0), 400)
			c.ib("storage", onSwitch(2, 0), 100)
		}},
	})
}
