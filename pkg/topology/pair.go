package topology

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// NIC is one physical function that could serve a GPU. The caller folds VFs and SFs onto their PF.
type NIC struct {
	// ID is the caller's name for the NIC. It must be unique.
	ID  string
	PCI inventory.PCIFunction
	// RateGbps is the best rate seen while the port was up, or 0 if it has never been seen up.
	RateGbps int
	// LinkLayer is empty if it is unknown, as for a device that a pod holds.
	LinkLayer inventory.LinkLayer
	// BondedPorts is the number of ports that the NIC sends on, each at RateGbps, if it stands for a bond.
	BondedPorts int
}

// Rail is a GPU with its NICs.
type Rail struct {
	// Index is the GPU's position in the order of PCI addresses.
	Index int
	GPU   inventory.PCIFunction
	// NICs are IDs, in the order of PCI addresses.
	NICs []string
	// Distance is that of the farthest NIC.
	Distance Distance
}

// Pair is Map.Pair for a host of which only the hint is known. That may be nil.
func Pair(gpus []inventory.PCIFunction, nics []NIC, hint *Hint) ([]Rail, error) {
	return Map{Hint: hint}.Pair(gpus, nics)
}

// Pair gives each GPU an even share of the fabric's NICs, so that the sum of the distances is as small as can be.
//
// The fabric is the class of NICs, with one link layer, that has the most bandwidth in total. A port that has never
// been up is no part of it, if its card has a port that has. No rail crosses sockets while its own has a NIC of the
// fabric. With fewer NICs than GPUs, each GPU gets one, and the GPUs are spread evenly. Where a few NICs are missing
// for a larger share, only their own GPUs go short. Among equally near choices, GPUs and NICs go together in the order
// of their addresses. The order of the arguments has no effect.
//
// There is a rail for each GPU, or none at all if there are no NICs. The only error is a hint for another machine.
func (m Map) Pair(gpus []inventory.PCIFunction, nics []NIC) ([]Rail, error) {
	if len(gpus) == 0 || len(nics) == 0 {
		return nil, nil
	}
	gpus = slices.SortedFunc(slices.Values(gpus), byAddress)
	nics = slices.SortedFunc(slices.Values(nics), func(a, b NIC) int {
		return cmp.Or(byAddress(a.PCI, b.PCI), strings.Compare(a.ID, b.ID))
	})
	if err := m.checkHint(gpus, nics); err != nil {
		return nil, err
	}
	fabric := chooseFabric(m.candidates(gpus, nics), len(gpus))
	given := shareWithinSockets(len(gpus), fabric)
	rails := make([]Rail, len(gpus))
	for i, gpu := range gpus {
		rails[i] = Rail{Index: i, GPU: gpu}
		for _, nic := range where(fabric, given[i].has) {
			rails[i].NICs = append(rails[i].NICs, nic.ID)
			rails[i].Distance = max(rails[i].Distance, nic.paths[i].distance)
		}
	}
	return rails, nil
}
