package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// find gives a function's place in the file, or nil. NCCL lists only the first function of a card.
func (h *Hint) find(f inventory.PCIFunction) *hinted {
	if h == nil {
		return nil
	}
	found := h.functions[f.Address]
	if found != nil {
		return found
	}
	return h.functions[card(f.Address)+".0"]
}

// withNUMANode gives a function the file's NUMA node, if sysfs has none for it. The place may be nil.
func (place *hinted) withNUMANode(f inventory.PCIFunction) inventory.PCIFunction {
	if place != nil && f.NUMANode < 0 {
		f.NUMANode = place.numaNode
	}
	return f
}

// sharedSwitch is for a file that calls its switches by their real addresses. It returns how deep the lowest of them
// is among the bridges above another function, or 0 if none is there. The place may be nil.
func (place *hinted) sharedSwitch(other inventory.PCIFunction) int {
	if place == nil {
		return 0
	}
	for depth, bridge := range slices.Backward(other.Bridges) {
		if slices.Contains(place.switches, bridge) {
			return depth + 1
		}
	}
	return 0
}

func (place *hinted) isNIC() bool { return strings.HasPrefix(place.class, "02") }

func (place *hinted) isGPU() bool {
	return strings.HasPrefix(place.class, "03") || strings.HasPrefix(place.class, "12")
}

// checkHint refuses a file for another machine. One for this machine may leave things out, as providers' files do. It
// may also name more than the host has, so that one broken card does not cost all the rails.
func (m Map) checkHint(gpus []inventory.PCIFunction, nics []NIC) error {
	if m.Hint == nil {
		return nil
	}
	mismatch := m.mismatch(gpus, nics)
	if mismatch == "" {
		return nil
	}
	return fmt.Errorf("the NCCL topology is for another machine: %s; use this machine type's file, or none", mismatch)
}

func (m Map) mismatch(gpus []inventory.PCIFunction, nics []NIC) string {
	var unplaced []string
	for _, gpu := range gpus {
		place := m.Hint.find(gpu)
		switch {
		case place == nil:
			unplaced = append(unplaced, gpu.Address)
		case place.isNIC() && !strings.HasPrefix(gpu.Class, "02"):
			return fmt.Sprintf("line %d has a NIC at %s, where this host has a GPU", place.line, gpu.Address)
		}
	}
	placedNICs := where(nics, func(nic NIC) bool {
		return m.Hint.find(nic.PCI) != nil || m.Hint.find(m.dmaFunction(nic.PCI)) != nil
	})
	placesNIC := len(placedNICs) > 0
	if placesNIC && len(unplaced) == 0 {
		return ""
	}
	// A part is missing. That is an omission, unless the file has something else in its stead.
	for _, nic := range nics {
		place := m.Hint.find(nic.PCI)
		if place != nil && place.isGPU() {
			return fmt.Sprintf("line %d has a GPU at %s, where this host has a NIC", place.line, nic.PCI.Address)
		}
	}
	absent := m.absentFromHost(gpus, nics)
	for _, address := range absent {
		place := m.Hint.functions[address]
		switch {
		case place.isGPU() && len(unplaced) > 0:
			return fmt.Sprintf("it does not have GPU %s, but one at %s", unplaced[0], address)
		case place.isNIC() && !placesNIC:
			return fmt.Sprintf("it has none of this host's NICs, such as %s, but one at %s", nics[0].PCI.Address, address)
		}
	}
	switch {
	case !placesNIC && len(unplaced) == len(gpus):
		return fmt.Sprintf("it has none of this host's GPUs and NICs, such as %s", gpus[0].Address)
	case len(placedNICs) < len(nics) && 2*len(absent) > len(m.Hint.functions):
		return fmt.Sprintf("this host lacks most of its devices, such as %s", absent[0])
	}
	return ""
}

// absentFromHost lists the addresses at which the file has a device and the host has nothing.
func (m Map) absentFromHost(gpus []inventory.PCIFunction, nics []NIC) []string {
	functions := slices.Clone(gpus)
	for _, nic := range nics {
		functions = append(functions, nic.PCI)
	}
	if m.Host != nil {
		functions = append(functions, m.Host.PCI...)
	}
	absent := maps.Clone(m.Hint.functions)
	for _, f := range functions {
		delete(absent, f.Address)
		delete(absent, card(f.Address)+".0")
		// A switch with nothing below it looks like a device.
		for _, bridge := range f.Bridges {
			delete(absent, bridge)
		}
	}
	return slices.Sorted(maps.Keys(absent))
}
