package offer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// chassis builds a machine from slots. Its cards get addresses in the order in which they are added.
type chassis struct {
	*testhost.Machine
	cards int
}

// slot is a place for one card.
func (c *chassis) slot(at func(card int) testhost.Place) (string, testhost.Place) {
	c.cards++
	return testhost.Address(0x80 + c.cards), at(c.cards)
}

// onSwitch is a free port of the switch with this number.
func onSwitch(number, numa int) func(int) testhost.Place {
	return func(card int) testhost.Place { return testhost.OnSwitch(0x10+4*number, card, numa) }
}

// onNode is a host bridge of its own.
func onNode(numa int) func(int) testhost.Place {
	return func(card int) testhost.Place { return testhost.OnRootPort(0x40+card, numa) }
}

func (c *chassis) gpu(at func(int) testhost.Place) { c.Add(testhost.GPU(c.slot(at))) }

// card adds a function for each rate, where 0 is a port that is down. With several, their names end in f0, f1 and so on.
func (c *chassis) card(name string, at func(int) testhost.Place, layer inventory.LinkLayer, rates ...int) []*testhost.Function {
	address, place := c.slot(at)
	var functions []*testhost.Function
	for i, rate := range rates {
		own := name
		if len(rates) > 1 {
			own = fmt.Sprint(name, "f", i)
		}
		ownAddress := fmt.Sprint(strings.TrimSuffix(address, "0"), i)
		f := testhost.RoCE(ownAddress, place, own, "e"+own, rate)
		if layer == inventory.InfiniBand {
			f = testhost.InfiniBand(ownAddress, place, own, "i"+own, rate)
		}
		if rate == 0 {
			f.Devices[0].SetState(inventory.Down)
		}
		functions = append(functions, c.Add(f))
	}
	return functions
}

func (c *chassis) roce(name string, at func(int) testhost.Place, rates ...int) []*testhost.Function {
	return c.card(name, at, inventory.Ethernet, rates...)
}

func (c *chassis) ib(name string, at func(int) testhost.Place, rates ...int) []*testhost.Function {
	return c.card(name, at, inventory.InfiniBand, rates...)
}

// switches adds a switch with one GPU and one InfiniBand card for each list of rates. The cards are a, b and so on.
func (c *chassis) switches(cards ...[]int) {
	for i, rates := range cards {
		at := onSwitch(i, 2*i/len(cards))
		c.gpu(at)
		c.ib(string(rune('a'+i)), at, rates...)
	}
}

// pairedNames gives the devices of each GPU, and then the farthest distance.
func pairedNames(t *testing.T, in Input) string {
	t.Helper()
	p := Build(in)
	if p.RailsError != nil {
		t.Fatal(p.RailsError)
	}
	var words []string
	farthest := topology.Switch
	for _, pairing := range p.Pairings {
		var devices []string
		for _, d := range pairing.Devices {
			devices = append(devices, d.Name)
		}
		words = append(words, strings.Join(devices, "+"))
		farthest = max(farthest, pairing.Distance)
	}
	return strings.Join(append(words, farthest.String()), " ")
}

type describedPairing struct {
	name, want string
	build      func(c *chassis)
}

func checkPairings(t *testing.T, hosts []describedPairing) {
	for _, host := range hosts {
		t.Run(host.name, func(t *testing.T) {
			c := &chassis{Machine: testhost.Server()}
			host.build(c)
			got := pairedNames(t, input(t, c.Machine, ""))
			if got != host.want {
				t.Errorf("got %s, want %s", got, host.want)
			}
		})
	}
}

func TestRailsLeaveOutUncabledPorts(t *testing.T) {
	checkPairings(t, []describedPairing{
		{"a card with four ports and two cables", "af1+af3 numa", func(c *chassis) {
			c.gpu(onNode(0))
			c.roce("a", onNode(0), 0, 25, 0, 25)
		}},
		{"cables in either port", "af0 bf1 cf1 switch", func(c *chassis) {
			c.switches([]int{200, 0}, []int{0, 200}, []int{0, 200})
		}},
		{"a dead card is taken to be cabled like the others", "af1 bf1 cf1 df1 switch", func(c *chassis) {
			c.switches([]int{0, 200}, []int{0, 0}, []int{0, 200}, []int{0, 200})
		}},
		{"a dead card among fully cabled ones", "af0+af1 bf0+bf1 switch", func(c *chassis) {
			c.switches([]int{0, 0}, []int{200, 200})
		}},
		{"the VFs of an uncabled port", "mlx5_2 mlx5_3 switch", func(c *chassis) {
			c.gpu(onSwitch(0, 0))
			c.gpu(onSwitch(0, 0))
			ports := c.roce("a", onSwitch(0, 0), 0, 100)
			c.AddVFs(ports[1], 2)
			idle := c.Add(testhost.RoCE("0000:83:01.0", ports[0].Place, "idle", "eidle", 100))
			idle.PF = ports[0].Address
			idle.Devices[0].SetState(inventory.Down)
		}},
	})
}

func TestRailsAreOfOneClass(t *testing.T) {
	checkPairings(t, []describedPairing{
		{"InfiniBand storage beside a RoCE fabric", "a a b b numa", func(c *chassis) {
			for i := range 4 {
				c.gpu(onSwitch(i, i/2))
			}
			c.roce("a", onNode(0), 200)
			c.roce("b", onNode(1), 200)
			c.ib("storage", onSwitch(0, 0), 200)
		}},
		{"two faster storage ports", "a b c d e switch", func(c *chassis) {
			c.switches([]int{100}, []int{100}, []int{100}, []int{100}, []int{100})
			c.ib("storage", onSwitch(0, 0), 200, 200)
		}},
		{"a tie goes to the nearer class", "a b switch", func(c *chassis) {
			c.switches([]int{200}, []int{200})
			c.ib("storage", onNode(0), 400)
		}},
		{"a bond counts with both ports", "af0 switch", func(c *chassis) {
			c.gpu(onSwitch(0, 0))
			ports := c.roce("a", onSwitch(0, 0), 200, 200)
			ports[1].Devices = nil
			c.Virtual = []*testhost.Netdev{{Name: "bond0", Kind: "bond", Lower: []string{"eaf0", "eaf1"}}}
			c.roce("storage", onNode(0), 400)
		}},
		{"a DPU of the fabric's rate", "a a b b switch", func(c *chassis) {
			for i := range 4 {
				c.gpu(onSwitch(i/2, 0))
			}
			c.roce("dpu", onSwitch(0, 0), 400)[0].ID = "15b3:a2dc"
			c.roce("a", onSwitch(0, 0), 400)
			c.roce("b", onSwitch(1, 0), 400)
		}},
		{"a card that was replaced by a newer model", "a b c switch", func(c *chassis) {
			c.switches([]int{200}, []int{200}, []int{200})
			c.Function(testhost.Address(0x84)).ID = "15b3:1023"
		}},
		{"an unused card of another model", "af0 numa", func(c *chassis) {
			c.gpu(onNode(0))
			c.roce("a", onNode(0), 200, 0)
			for _, f := range c.roce("unused", onNode(0), 0, 0) {
				f.ID = "15b3:a2dc"
			}
		}},
		{"a dead card of another model, beside a GPU that has no other", "a b switch", func(c *chassis) {
			c.switches([]int{200}, []int{0})
			c.Function(testhost.Address(0x84)).ID = "15b3:1023"
		}},
		{"a fabric whose switches are all off", "a b c switch", func(c *chassis) {
			c.switches([]int{0}, []int{0}, []int{0})
			c.roce("front", onSwitch(0, 0), 400)
		}},
	})
}

func TestASlowLinkStaysWithItsGPU(t *testing.T) {
	checkPairings(t, []describedPairing{
		{"most links are slow", "a b c d switch", func(c *chassis) {
			c.switches([]int{200}, []int{400}, []int{200}, []int{200})
		}},
		{"one port of two", "af0+af1 bf0+bf1 switch", func(c *chassis) {
			c.switches([]int{200, 200}, []int{100, 200})
		}},
		{"a VM that shows nothing", "a b c system", func(c *chassis) {
			for i, rate := range []int{400, 100, 400} {
				c.gpu(onNode(-1))
				c.ib(string(rune('a'+i)), onNode(-1), rate)
			}
		}},
		{"slower storage NICs of the same model stay out", "a b c d switch", func(c *chassis) {
			c.switches([]int{400}, []int{400}, []int{200}, []int{400})
			c.ib("near", onSwitch(0, 0), 200)
			c.ib("far", onNode(1), 200)
		}},
	})
}

func TestRailsStayOnTheirSocket(t *testing.T) {
	checkPairings(t, []describedPairing{
		{"three GPUs share their socket's only NIC", "a a a b numa", func(c *chassis) {
			for _, numa := range []int{0, 0, 0, 1} {
				c.gpu(onNode(numa))
			}
			for i, numa := range []int{0, 1, 1, 1} {
				c.roce(string(rune('a'+i)), onNode(numa), 100)
			}
		}},
		{"two NUMA nodes on each socket, numbered in turn", "b a system", func(c *chassis) {
			c.SetSockets(0, 1, 0, 1)
			c.gpu(onNode(0))
			c.gpu(onNode(1))
			c.ib("a", onNode(3), 200)
			c.ib("b", onNode(2), 200)
		}},
		{"a socket without a NIC takes the one that is left", "a a c system", func(c *chassis) {
			c.SetSockets(0, 1, 2)
			for _, numa := range []int{0, 0, 1} {
				c.gpu(onNode(numa))
			}
			c.ib("a", onNode(0), 200)
			c.ib("c", onNode(2), 200)
			c.ib("d", onNode(2), 200)
		}},
	})
}

func TestRailsFollowDataDirect(t *testing.T) {
	attach := func(c *chassis, at func(int) testhost.Place, ports []*testhost.Function) {
		address, place := c.slot(at)
		c.Add(testhost.DataDirect(address, place, address))
		for _, f := range ports {
			f.VPD = testhost.CardVPD(address)
		}
	}
	checkPairings(t, []describedPairing{
		{"cards with two ports", "bf0+bf1 af0+af1 switch", func(c *chassis) {
			c.gpu(onSwitch(0, 0))
			c.gpu(onSwitch(1, 0))
			attach(c, onSwitch(1, 0), c.roce("a", onNode(0), 400, 400))
			attach(c, onSwitch(0, 0), c.roce("b", onNode(0), 400, 400))
		}},
		{"VFs, and a card without it", "b mlx5_2 switch", func(c *chassis) {
			c.gpu(onSwitch(0, 0))
			c.gpu(onSwitch(1, 1))
			ports := c.ib("a", onNode(0), 800)
			attach(c, onSwitch(1, 1), ports)
			c.ib("b", onSwitch(0, 0), 800)
			c.AddVFs(ports[0], 2)
		}},
	})
}

func TestAMissingFunctionShrinksOneRail(t *testing.T) {
	for name, c := range map[string]struct {
		machine *testhost.Machine
		missing []string
	}{
		"one EFA of 32":         {testhost.P5(), []string{"efa_9"}},
		"three on two switches": {testhost.P5(), []string{"efa_0", "efa_3", "efa_30"}},
		"a port, and no switch": {testhost.GB200(), []string{"mlx5_1"}},
	} {
		want := pairedNames(t, input(t, c.machine, ""))
		for _, device := range c.missing {
			want = strings.Replace(want, device+"+", "", 1)
			want = strings.Replace(want, "+"+device+" ", " ", 1)
			c.machine.Functions = slices.DeleteFunc(c.machine.Functions, func(f *testhost.Function) bool {
				return len(f.Devices) > 0 && f.Devices[0].Name == device
			})
		}
		got := pairedNames(t, input(t, c.machine, ""))
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestSpareNICsEnlargeNoRail(t *testing.T) {
	checkPairings(t, []describedPairing{
		{"on half of the switches", "a b c d switch", func(c *chassis) {
			c.switches([]int{400}, []int{400}, []int{400}, []int{400})
			c.ib("x", onSwitch(2, 1), 400)
			c.ib("y", onSwitch(3, 1), 400)
		}},
		{"farther than the others", "a b c switch", func(c *chassis) {
			c.switches([]int{400}, []int{400}, []int{400})
			c.ib("x", onNode(0), 400, 400)
		}},
	})
}

func TestPartialTopologyFiles(t *testing.T) {
	// The GPUs are on buses 81 and 82, and the NICs a and b on 83 and 84.
	for name, c := range map[string]struct {
		gpus, nics [2]func(int) testhost.Place
		file, want string
	}{
		"GPUs alone, on NUMA nodes that sysfs hides": {
			[2]func(int) testhost.Place{onNode(-1), onNode(-1)}, [2]func(int) testhost.Place{onNode(0), onNode(1)},
			`<cpu numaid="1"><pci busid="0000:81:00.0"/></cpu><cpu numaid="0"><pci busid="0000:82:00.0"/></cpu>`, "b a numa",
		},
		"NICs alone, under the GPUs' real switches": {
			[2]func(int) testhost.Place{onSwitch(0, 0), onSwitch(1, 0)}, [2]func(int) testhost.Place{onNode(0), onNode(0)},
			`<cpu><pci busid="0000:15:00.0"><pci busid="0000:83:00.0"/></pci><pci busid="0000:11:00.0"><pci busid="0000:84:00.0"/></pci></cpu>`,
			"b a switch",
		},
		"NICs alone, of a VM that has few of them": {
			[2]func(int) testhost.Place{onNode(0), onNode(1)}, [2]func(int) testhost.Place{onNode(-1), onNode(-1)},
			`<cpu numaid="1"><pci busid="0000:83:00.0"/><pci busid="0000:c1:00.0"/><pci busid="0000:c2:00.0"/></cpu>` +
				`<cpu numaid="0"><pci busid="0000:84:00.0"/><pci busid="0000:c3:00.0"/></cpu>`, "b a numa",
		},
		"one pair of two": {
			[2]func(int) testhost.Place{onNode(0), onNode(0)}, [2]func(int) testhost.Place{onNode(0), onNode(0)},
			`<cpu><pci busid="ffff:ff:01.0"><pci busid="0000:82:00.0" class="0x030200"/><pci busid="0000:83:00.0"/></pci></cpu>`, "b a numa",
		},
	} {
		t.Run(name, func(t *testing.T) {
			machine := &chassis{Machine: testhost.Server()}
			machine.gpu(c.gpus[0])
			machine.gpu(c.gpus[1])
			machine.ib("a", c.nics[0], 200)
			machine.ib("b", c.nics[1], 200)
			in := input(t, machine.Machine, "")
			in.Policy = compile(t, fmt.Sprintf("rails: {topology: '<system>%s</system>'}", c.file))
			got := pairedNames(t, in)
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
