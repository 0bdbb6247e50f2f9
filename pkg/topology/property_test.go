package topology_test

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

func init() {
	// The command line can still override these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// drawMachine scatters GPUs, fast NICs and slower NICs of another model over roots and nested switches.
func drawMachine(t *rapid.T, maxGPUs, maxNICs int) (gpus []inventory.PCIFunction, fast, all []topology.NIC) {
	buses := make([]int, 64)
	for i := range buses {
		buses[i] = i
	}
	buses = rapid.Permutation(buses).Draw(t, "buses")
	hidden := rapid.Bool().Draw(t, "NUMA is hidden")
	place := func() inventory.PCIFunction {
		root := rapid.IntRange(0, 3).Draw(t, "root")
		f := inventory.PCIFunction{Address: fmt.Sprintf("0000:%02x:00.0", buses[0]), Root: fmt.Sprint("pci", root), NUMANode: root / 2}
		buses = buses[1:]
		if hidden {
			f.NUMANode = -1
		}
		path := f.Root
		for range rapid.IntRange(0, 2).Draw(t, "switches") {
			path += fmt.Sprint("/", rapid.IntRange(0, 1).Draw(t, "port"))
			f.Bridges = append(f.Bridges, path, path+"/up")
		}
		f.Bridges = append(f.Bridges, "above "+f.Address)
		return f
	}
	nics := func(least, most, rate int) (out []topology.NIC) {
		for range rapid.IntRange(least, most).Draw(t, "NICs") {
			f := place()
			f.DeviceID, f.MaxLinkGbps = fmt.Sprint(rate), rate*5/4
			out = append(out, topology.NIC{ID: f.Address, PCI: f, RateGbps: rate, LinkLayer: inventory.Ethernet})
		}
		return out
	}
	for range rapid.IntRange(1, maxGPUs).Draw(t, "GPUs") {
		gpus = append(gpus, place())
	}
	fast = nics(1, maxNICs, 400)
	return gpus, fast, slices.Concat(fast, nics(0, 2, 100))
}

// withSockets puts each NUMA node on the socket at its index.
func withSockets(sockets ...int) topology.Map {
	layout := inventory.Layout{Sockets: maps.Collect(slices.All(sockets))}
	return topology.Map{Host: &inventory.Host{Layout: layout}}
}

var oneSocket = withSockets(0, 0)

func pair(t *rapid.T, on topology.Map, gpus []inventory.PCIFunction, nics []topology.NIC) []topology.Rail {
	rails, err := on.Pair(gpus, nics)
	if err != nil || len(rails) != len(gpus) {
		t.Fatalf("%d rails for %d GPUs: %v", len(rails), len(gpus), err)
	}
	return rails
}

func TestPairingIsBalancedOverTheFabric(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, fast, all := drawMachine(t, 12, 24)
		loads := make([]int, len(fast))
		share := max(1, len(fast)/len(gpus))
		sizes := map[int]int{}
		for i, rail := range pair(t, oneSocket, gpus, all) {
			sizes[len(rail.NICs)]++
			if rail.Index != i || len(rail.NICs) == 0 || len(rail.NICs) > share+1 {
				t.Fatalf("rail %d is %v", i, rail)
			}
			farthest := topology.Switch
			for _, id := range rail.NICs {
				n := slices.IndexFunc(fast, func(nic topology.NIC) bool { return nic.ID == id })
				if n < 0 {
					t.Fatalf("rail %d has the slow NIC %s", i, id)
				}
				loads[n]++
				farthest = max(farthest, topology.Between(rail.GPU, fast[n].PCI, nil))
			}
			if rail.Distance != farthest {
				t.Fatalf("rail %d claims %s, but reaches to %s", i, rail.Distance, farthest)
			}
		}
		mostHaveMore := 2*sizes[share+1] > len(gpus) || len(gpus) == 2 && sizes[share+1] == 1
		if sizes[share] != len(gpus) && !mostHaveMore {
			t.Fatalf("the even share is %d, but the rails' sizes occur as %v", share, sizes)
		}
		if slices.Max(loads)-slices.Min(loads) > 1 || len(fast) >= len(gpus) && slices.Max(loads) > 1 {
			t.Fatalf("the NICs serve %v GPUs", loads)
		}
	})
}

func TestPairingIsAsNearAsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, fast, all := drawMachine(t, 5, 6)
		got := 0
		share, loads := max(1, len(fast)/len(gpus)), make([]int, len(fast))
		for _, rail := range pair(t, oneSocket, gpus, all) {
			if len(rail.NICs) != share {
				t.Skip("the machine looks like a larger one that has lost a NIC")
			}
			for _, nic := range fast {
				if slices.Contains(rail.NICs, nic.ID) {
					got += int(topology.Between(rail.GPU, nic.PCI, nil))
				}
			}
		}
		var search func(slot int) int
		search = func(slot int) int {
			best := math.MaxInt16
			if slot == share*len(gpus) {
				if slices.Min(loads) >= len(gpus)/len(fast) {
					return 0
				}
				return best
			}
			for n, nic := range fast {
				if loads[n]*len(fast) < len(gpus) {
					loads[n]++
					best = min(best, int(topology.Between(gpus[slot/share], nic.PCI, nil))+search(slot+1))
					loads[n]--
				}
			}
			return best
		}
		if want := search(0); got != want {
			t.Fatalf("the distances add up to %d, but %d is possible", got, want)
		}
	})
}

func TestPairingIgnoresOrderAndADeadOrHeldNIC(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, _, all := drawMachine(t, 12, 24)
		want := pair(t, topology.Map{}, gpus, all)
		nics := rapid.Permutation(all).Draw(t, "NIC order")
		if got := pair(t, topology.Map{}, rapid.Permutation(gpus).Draw(t, "GPU order"), nics); !reflect.DeepEqual(got, want) {
			t.Fatalf("in another order: got %v, want %v", got, want)
		}
		nics[0].RateGbps = 0
		if rapid.Bool().Draw(t, "held") {
			nics[0].LinkLayer = ""
		}
		if got := pair(t, topology.Map{}, gpus, nics); !reflect.DeepEqual(got, want) {
			t.Fatalf("without the rate of %s: got %v, want %v", nics[0].ID, got, want)
		}
	})
}

func TestNoRailLeavesASocketThatHasANIC(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, fast, all := drawMachine(t, 12, 24)
		// Each root is a NUMA node here, and there are from one to four sockets.
		sockets := rapid.SliceOfN(rapid.IntRange(0, 3), 4, 4).Draw(t, "sockets")
		nodeOf := func(f inventory.PCIFunction) int { return int(f.Root[len("pci")] - '0') }
		for i := range gpus {
			gpus[i].NUMANode = nodeOf(gpus[i])
		}
		for i := range all {
			all[i].PCI.NUMANode = nodeOf(all[i].PCI)
		}
		for _, rail := range pair(t, withSockets(sockets...), gpus, all) {
			var own []string
			for _, nic := range fast {
				if sockets[nodeOf(nic.PCI)] == sockets[nodeOf(rail.GPU)] {
					own = append(own, nic.ID)
				}
			}
			strays := slices.ContainsFunc(rail.NICs, func(id string) bool { return !slices.Contains(own, id) })
			if len(rail.NICs) == 0 || strays && len(own) > 0 {
				t.Fatalf("rail %d has %v, and its socket %v", rail.Index, rail.NICs, own)
			}
		}
	})
}

func expectSameRails(t *rapid.T, gpus []inventory.PCIFunction, before, after []topology.NIC) {
	want := pair(t, topology.Map{}, gpus, before)
	got := pair(t, topology.Map{}, gpus, after)
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("rail %d has %v, and had %v", i, got[i].NICs, want[i].NICs)
		}
	}
}

func TestAnUncabledPortChangesNoRail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, _, all := drawMachine(t, 12, 24)
		more := slices.Clone(all)
		for _, nic := range all {
			for function := range rapid.IntRange(0, 2).Draw(t, "uncabled ports") {
				nic.PCI.Address = fmt.Sprint(slot(nic), ".", function+1)
				nic.ID = nic.PCI.Address
				nic.RateGbps = 0
				nic.LinkLayer = rapid.SampledFrom([]inventory.LinkLayer{inventory.Ethernet, inventory.InfiniBand}).Draw(t, "layer")
				more = append(more, nic)
			}
		}
		expectSameRails(t, gpus, all, more)
	})
}

func TestAStorageNICChangesNoRail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, fast, all := drawMachine(t, 12, 24)
		// It is beside a GPU, and may be faster than any one NIC of the fabric, but not than all.
		storage := topology.NIC{ID: "storage", PCI: rapid.SampledFrom(gpus).Draw(t, "beside")}
		storage.PCI.Address = fmt.Sprintf("0000:%02x:10.0", rapid.IntRange(0, 64).Draw(t, "bus"))
		storage.PCI.DeviceID = "storage"
		storage.RateGbps = min(rapid.SampledFrom([]int{25, 200, 400, 800}).Draw(t, "rate"), 400*len(fast)-200)
		storage.LinkLayer = inventory.InfiniBand
		if storage.RateGbps != 400 && rapid.Bool().Draw(t, "same link layer") {
			storage.LinkLayer = inventory.Ethernet
		}
		expectSameRails(t, gpus, all, append(slices.Clone(all), storage))
	})
}

// drawSwitched draws a machine whose switches each have the same number of GPUs, and of NICs for each GPU.
func drawSwitched(t *rapid.T, maxGPUsOnSwitch int) (gpus []inventory.PCIFunction, nics []topology.NIC) {
	switches := rapid.IntRange(2, 8).Draw(t, "switches")
	gpusOnSwitch := rapid.IntRange(1, maxGPUsOnSwitch).Draw(t, "GPUs on a switch")
	share := rapid.IntRange(1, 4).Draw(t, "share")
	nodes := rapid.IntRange(1, 4).Draw(t, "NUMA nodes")
	domains := rapid.Permutation([]int{0, 1, 2, 3, 4, 5, 6, 7}).Draw(t, "the NICs' domains")
	for s := range switches {
		on := func(domain, bus int) inventory.PCIFunction {
			address := fmt.Sprintf("%04x:%02x:00.0", domain, bus)
			root := fmt.Sprint("pci", s)
			return inventory.PCIFunction{
				Address: address, Root: root, NUMANode: s * nodes / switches, Bridges: []string{root + "/port", root + "/up", address},
			}
		}
		for i := range gpusOnSwitch {
			gpus = append(gpus, on(s, i))
		}
		for i := range gpusOnSwitch * share {
			f := on(domains[s], 0x10+i)
			nics = append(nics, topology.NIC{ID: f.Address, PCI: f, RateGbps: 400, LinkLayer: inventory.Unspecified})
		}
	}
	return gpus, nics
}

func TestAMissingFunctionShrinksOnlyItsOwnRail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, nics := drawSwitched(t, 2)
		i := rapid.IntRange(0, len(nics)-1).Draw(t, "missing")
		missing := nics[i]
		before := pair(t, topology.Map{}, gpus, nics)
		after := pair(t, topology.Map{}, gpus, slices.Delete(slices.Clone(nics), i, i+1))
		lost := 0
		for gpu, was := range before {
			now := after[gpu]
			lost += len(was.NICs) - len(now.NICs)
			// Sysfs does not tell which of two GPUs on one switch a NIC was meant for.
			if was.GPU.Root != missing.PCI.Root && !reflect.DeepEqual(now, was) {
				t.Fatalf("rail %d has %v, and had %v", gpu, now.NICs, was.NICs)
			}
			if len(was.NICs) > 1 && now.Distance != topology.Switch {
				t.Fatalf("rail %d has left its switch for %v", gpu, now.NICs)
			}
		}
		// A GPU that loses its only NIC shares another's.
		want := min(len(before[0].NICs)-1, 1)
		if lost != want {
			t.Fatalf("the rails have lost %d NICs, want %d", lost, want)
		}
	})
}

func TestASlowLinkChangesNoRail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus, nics := drawSwitched(t, 3)
		degraded := slices.Clone(nics)
		degraded[rapid.IntRange(0, len(nics)-1).Draw(t, "slow")].RateGbps = rapid.SampledFrom([]int{25, 100, 200}).Draw(t, "rate")
		expectSameRails(t, gpus, nics, degraded)
	})
}
