package topology_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

func parts(t *testing.T, m *testhost.Machine) ([]inventory.PCIFunction, []topology.NIC) {
	host := testhost.Scan(t, m)
	var nics []topology.NIC
	for _, d := range host.Devices {
		if !d.Uplink {
			id := d.Name[strings.Index(d.Name, "_")+1:]
			nics = append(nics, topology.NIC{ID: id, PCI: d.PCI, RateGbps: d.Ports[0].RateGbps, LinkLayer: d.Ports[0].LinkLayer})
		}
	}
	return topology.GPUs(host.PCI, nil), nics
}

// summary gives the numbers of each rail's NICs, and then the distances that occur.
func summary(t *testing.T, gpus []inventory.PCIFunction, nics []topology.NIC, hint *topology.Hint) string {
	t.Helper()
	rails, err := topology.Pair(gpus, nics, hint)
	if err != nil {
		t.Fatal(err)
	}
	var words, distances []string
	for _, rail := range rails {
		words, distances = append(words, strings.Join(rail.NICs, "+")), append(distances, rail.Distance.String())
	}
	return strings.Join(append(words, slices.Compact(distances)...), " ")
}

func slot(nic topology.NIC) string {
	address, _, _ := strings.Cut(nic.PCI.Address, ".")
	return address
}

func TestMachines(t *testing.T) {
	want := map[string]string{
		"p5":        "0+1+2+3 4+5+6+7 8+9+10+11 12+13+14+15 16+17+18+19 20+21+22+23 24+25+26+27 28+29+30+31 switch",
		"p4d":       "0 0 1 1 2 2 3 3 root",
		"dell-h100": "0 1 2 3 4 5 6 7 switch",
		"gb200":     "0+1 2+3 4+5 6+7 numa",
		"azure":     "0 1 2 3 4 5 6 7 numa",
		"mi300x":    "0 1 2 3 4 5 6 7 switch",
	}
	for name, m := range testhost.GPUMachines() {
		gpus, nics := parts(t, m)
		// Each round has one card dead. The last two have none, and all of the fastest.
		for dead := range len(nics) + 2 {
			some := slices.Clone(nics)
			for i := range some {
				onDeadCard := dead < len(nics) && slot(some[i]) == slot(nics[dead])
				if onDeadCard || dead > len(nics) && some[i].RateGbps == nics[0].RateGbps {
					some[i].RateGbps = 0
				}
			}
			if got := summary(t, gpus, some, nil); got != want[name] {
				t.Errorf("%s in round %d: got %s, want %s", name, dead, got, want[name])
			}
		}
	}
}

func TestDeadNICOfAnotherKindStaysOut(t *testing.T) {
	for name, change := range map[string]func(m *testhost.Machine){
		"a DPU with a wider link": func(m *testhost.Machine) {
			f := m.Add(testhost.RoCE("0000:0f:00.0", testhost.OnSwitch(0x10, 2, 0), "mlx5_9", "dpu", 0))
			f.ID, f.LinkGTs = "15b3:a2dc", 64
		},
		"the same model, but with two ports": func(m *testhost.Machine) {
			m.Add(testhost.RoCE("0000:0f:00.0", testhost.OnSwitch(0x10, 2, 0), "mlx5_9", "storage0", 0))
			m.Add(testhost.RoCE("0000:0f:00.1", testhost.OnSwitch(0x10, 2, 0), "mlx5_10", "storage1", 200))
		},
		"the same model, where some are slower": func(m *testhost.Machine) {
			m.Add(testhost.RoCE("0000:0e:00.0", testhost.OnSwitch(0x10, 2, 0), "mlx5_9", "storage0", 0))
			m.Add(testhost.RoCE("0000:0f:00.0", testhost.OnSwitch(0x20, 2, 1), "mlx5_10", "storage1", 200))
		},
	} {
		m := testhost.Switched(4)
		change(m)
		gpus, nics := parts(t, m)
		if got := summary(t, gpus, nics, nil); got != "0 1 2 3 switch" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestBetween(t *testing.T) {
	at := func(root string, numa int, bridges ...string) inventory.PCIFunction {
		return inventory.PCIFunction{Root: root, NUMANode: numa, Bridges: bridges}
	}
	for name, c := range map[string]struct {
		gpu, nic inventory.PCIFunction
		want     string
	}{
		"one switch":                 {at("a", 0, "port", "up", "1"), at("a", 0, "port", "up", "2"), "switch"},
		"nested switches":            {at("a", -1, "port", "up", "1", "up2", "1"), at("a", -1, "port", "up", "2"), "switch"},
		"two root ports":             {at("a", 0, "port1"), at("a", 0, "port2"), "root"},
		"flat VM":                    {at("a", -1), at("a", -1), "root"},
		"flat VM behind a bridge":    {at("a", -1, "bridge"), at("a", -1, "bridge"), "root"},
		"flat VM over two nodes":     {at("a", 0), at("a", 1), "system"},
		"two roots":                  {at("a", 1), at("b", 1), "numa"},
		"two roots on unknown nodes": {at("a", -1), at("b", -1), "system"},
	} {
		want, err := topology.ParseDistance(c.want)
		if got := topology.Between(c.gpu, c.nic, nil); err != nil || got != want {
			t.Errorf("%s: got %s, want %s (%v)", name, got, c.want, err)
		}
	}
}

func TestGPUs(t *testing.T) {
	var pci []inventory.PCIFunction
	for i, id := range []string{
		"030200 10de 2330", "030000 10de 2684", "120000 1002 74a1", "038000 1002 740c", // GPUs.
		"120000 1da3 1020",                                                             // Gaudi.
		"030000 1a03 2000", "030000 1002 515e", "068000 10de 22a3", "040300 10de 22ba", // Consoles, NVSwitch, audio.
	} {
		f := strings.Fields(id)
		pci = append(pci, inventory.PCIFunction{Address: fmt.Sprint(i), Class: f[0], Vendor: f[1], DeviceID: f[2]})
	}
	pci = append(pci, inventory.PCIFunction{Address: "9", Class: "030200", Vendor: "10de", Parent: "0"})
	if got := topology.GPUs(pci, []topology.Accelerator{{}}); !reflect.DeepEqual(got, pci[:4]) {
		t.Errorf("by default: %v", got)
	}
	if got := topology.GPUs(pci, []topology.Accelerator{{Class: "12", Vendor: "1da3"}}); !reflect.DeepEqual(got, pci[:5]) {
		t.Errorf("with an extra accelerator: %v", got)
	}
}
