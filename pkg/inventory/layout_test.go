package inventory_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestSockets(t *testing.T) {
	type node struct{ cpus, firstCPU, cpuPackage, distances string }
	for name, c := range map[string]struct {
		nodes map[int]node
		want  map[int]int
	}{
		"no NUMA": {},
		"packages outweigh distances": {
			map[int]node{0: {"0-3,8-11", "0", "36", "10 20 20"}, 1: {"4,12", "4", "36", "20 10 12"}, 2: {"5-7", "5", "2364", "20 12 10"}},
			map[int]int{0: 0, 1: 0, 2: 2},
		},
		"interleaved nodes, by distance alone": {
			map[int]node{0: {distances: "10 21 11 21"}, 1: {distances: "21 10 21 11"}, 2: {distances: "11 21 10 21"}, 3: {distances: "21 11 21 10"}},
			map[int]int{0: 0, 1: 1, 2: 0, 3: 1},
		},
		"gaps in the numbers, and a node without CPUs": {
			map[int]node{0: {"0-3", "0", "0", "10 32 32"}, 8: {"4-7", "4", "1", "32 10 12"}, 10: {distances: "32 12 10"}},
			map[int]int{0: 0, 8: 8, 10: 8},
		},
		"nothing known": {
			map[int]node{0: {"0", "0", "-1", ""}, 1: {"1", "1", "-1", "x"}},
			map[int]int{0: 0, 1: 1},
		},
	} {
		m := testhost.Server()
		m.Files = map[string]string{"sys/devices/system/node/online": "0"}
		for id, n := range c.nodes {
			dir := fmt.Sprint("sys/devices/system/node/node", id)
			m.Files[dir+"/cpulist"] = n.cpus
			m.Files[dir+"/distance"] = n.distances
			if n.firstCPU != "" {
				m.Files["sys/devices/system/cpu/cpu"+n.firstCPU+"/topology/physical_package_id"] = n.cpuPackage
			}
		}
		got := testhost.Scan(t, m).Layout.Sockets
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestDataDirectFunctions(t *testing.T) {
	own := testhost.CardVPD("card-1")
	for name, c := range map[string]struct {
		nic   string
		dma   []string
		found bool
	}{
		"the same ID":               {own, []string{own, testhost.CardVPD("card-2")}, true},
		"padding":                   {testhost.CardVPD("card-1  "), []string{own}, true},
		"another card":              {own, []string{testhost.CardVPD("card-10")}, false},
		"no ID on either":           {testhost.CardVPD(""), []string{testhost.CardVPD("")}, false},
		"one ID on two cards":       {own, []string{own, own}, false},
		"data that cannot be read":  {"", []string{own}, false},
		"data that ends too early":  {own[:len(own)-12], []string{own}, false},
		"the ID only in the name":   {"\x82\x09\x00V3\x06card-1\x78", []string{own}, false},
		"the ID in a writable part": {"\x91\x09\x00V3\x06card-1\x78", []string{own}, false},
	} {
		m := testhost.Switched(1)
		nic := m.Function(testhost.Address(0x14))
		nic.VPD = c.nic
		for i, vpd := range c.dma {
			m.Add(testhost.DataDirect(testhost.Address(0x41+2*i), testhost.OnRootPort(0x40+2*i, 0), "")).VPD = vpd
		}
		got := testhost.Scan(t, m).Layout.DataDirect
		if c.found && (len(got) != 1 || got[nic.Address].Address != testhost.Address(0x41)) || !c.found && len(got) > 0 {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestDataDirectOutlastsAFailingRead(t *testing.T) {
	m := testhost.Switched(1)
	nic := m.Function(testhost.Address(0x14))
	nic.VPD = testhost.CardVPD("card")
	m.Add(testhost.DataDirect(testhost.Address(0x41), testhost.OnRootPort(0x40, 0), "card"))
	host := testhost.Write(t, m)
	scanner := inventory.NewScanner(host.Root)
	for scan := range 2 {
		found, err := scanner.Scan(inventory.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if len(found.Layout.DataDirect) != 1 {
			t.Errorf("scan %d finds %v", scan, found.Layout.DataDirect)
		}
		host.Update(func(*testhost.Machine) { nic.VPD = "" })
	}
}
