// Package topology measures how far apart GPUs and NICs are on a host, and pairs them. It is pure.
package topology

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Distance says what traffic between two PCI functions has to cross. A smaller one is nearer.
type Distance int

// The values of Distance, with the names that nvidia-smi topo -m gives them.
const (
	// Switch is PCIe switches alone (PIX or PXB).
	Switch Distance = iota
	// Root is one PCI host bridge (PHB).
	Root
	// NUMA is the link between the host bridges of one NUMA node (NODE).
	NUMA
	// System is the link between NUMA nodes (SYS), of one socket or of two, or a path of which nothing is known.
	System
)

var distanceNames = []string{"switch", "root", "numa", "system"}

func (d Distance) String() string {
	if d < Switch || d > System {
		return fmt.Sprintf("Distance(%d)", int(d))
	}
	return distanceNames[d]
}

// ParseDistance is the reverse of String.
func ParseDistance(name string) (Distance, error) {
	if i := slices.Index(distanceNames, name); i >= 0 {
		return Distance(i), nil
	}
	return System, fmt.Errorf("%q is not a distance: use switch, root, numa or system", name)
}

// Map is what is known of a host besides the places of the functions in question. Either field may be nil.
type Map struct {
	// Host gives the sockets and the Data Direct functions.
	Host *inventory.Host
	// Hint overrides the PCI tree for the functions that it places.
	Hint *Hint
}

// Between is Map.Between for a host of which only the hint is known. That may be nil.
func Between(gpu, nic inventory.PCIFunction, hint *Hint) Distance {
	return Map{Hint: hint}.Between(gpu, nic)
}

// Between returns the distance from a GPU to a NIC or, if the NIC's card has Data Direct, to its DMA function.
func (m Map) Between(gpu, nic inventory.PCIFunction) Distance { return m.measure(gpu, nic).distance }

// AcrossSockets tells whether a GPU and a NIC are known to be on different CPU sockets. The distance System does not:
// it also stands for two NUMA nodes of one socket, and for a path of which nothing is known.
func (m Map) AcrossSockets(gpu, nic inventory.PCIFunction) bool { return m.measure(gpu, nic).across }

// path is the way from a GPU to a NIC.
type path struct {
	distance Distance
	// across is true if it is known to lead to another socket.
	across bool
	// shared is the number of bridges that are above both, which tells nested switches apart.
	shared int
}

// length is the distance, with one more step for crossing sockets.
func (p path) length() int {
	if p.across {
		return int(p.distance) + 1
	}
	return int(p.distance)
}

func (m Map) measure(gpu, nic inventory.PCIFunction) path {
	dma := m.dmaFunction(nic)
	gpuPlace := m.Hint.find(gpu)
	nicPlace := cmp.Or(m.Hint.find(dma), m.Hint.find(nic))
	if gpuPlace != nil && nicPlace != nil {
		return m.inFile(gpuPlace, nicPlace)
	}
	// The file places at most one of the two. What it says of that one adds to what sysfs knows.
	found := m.inTree(gpuPlace.withNUMANode(gpu), nicPlace.withNUMANode(dma))
	shared := max(gpuPlace.sharedSwitch(dma), nicPlace.sharedSwitch(gpu))
	if found.distance != Switch && shared > 0 {
		return path{distance: Switch, shared: shared}
	}
	return found
}

// dmaFunction returns the function through which a NIC reaches GPU memory, which is usually the NIC itself.
func (m Map) dmaFunction(nic inventory.PCIFunction) inventory.PCIFunction {
	if m.Host == nil {
		return nic
	}
	dma, found := m.Host.Layout.DataDirect[cmp.Or(nic.Parent, nic.Address)]
	if !found {
		return nic
	}
	return dma
}

func (m Map) inFile(gpu, nic *hinted) path {
	shared := commonPrefix(gpu.bridges, nic.bridges)
	switch {
	case shared > 0:
		return path{distance: Switch, shared: shared}
	case gpu.cpu == nic.cpu:
		return path{distance: NUMA}
	}
	return path{distance: System, across: !m.oneSocket(gpu.numaNode, nic.numaNode)}
}

func (m Map) inTree(gpu, nic inventory.PCIFunction) path {
	known := gpu.NUMANode >= 0 && nic.NUMANode >= 0
	switch {
	case known && gpu.NUMANode != nic.NUMANode:
		// A hypervisor may put the devices of several nodes on one bus.
		return path{distance: System, across: !m.oneSocket(gpu.NUMANode, nic.NUMANode)}
	case gpu.Root != "" && gpu.Root == nic.Root:
		// Below a switch, each function has a port of its own or shares one with its siblings. Two functions directly
		// on one bridge are on a plain bus, which is what a VM shows when it shows nothing.
		shared := commonPrefix(gpu.Bridges, nic.Bridges)
		if shared >= 2 || shared == 1 && len(gpu.Bridges) > 1 && len(nic.Bridges) > 1 {
			return path{distance: Switch, shared: shared}
		}
		return path{distance: Root, shared: shared}
	case known:
		return path{distance: NUMA}
	}
	return path{distance: System}
}

// oneSocket tells whether two NUMA nodes are known to be parts of one socket.
func (m Map) oneSocket(a, b int) bool {
	if m.Host == nil {
		return false
	}
	socketA, knownA := m.Host.Layout.Sockets[a]
	socketB, knownB := m.Host.Layout.Sockets[b]
	return knownA && knownB && socketA == socketB
}

func commonPrefix[T comparable](a, b []T) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
