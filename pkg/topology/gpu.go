package topology

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Accelerator matches the PCI functions that have all of its IDs. They are lower-case hexadecimal without 0x, Class is
// a prefix, and an empty one matches anything. The zero Accelerator matches nothing.
type Accelerator struct {
	Class    string
	Vendor   string
	DeviceID string
}

func (a Accelerator) matches(f inventory.PCIFunction) bool {
	return a != Accelerator{} && strings.HasPrefix(f.Class, a.Class) &&
		(a.Vendor == "" || a.Vendor == f.Vendor) && (a.DeviceID == "" || a.DeviceID == f.DeviceID)
}

const (
	nvidia = "10de"
	amd    = "1002"
)

var (
	// Class 03 is for display controllers, and 12 for processing accelerators.
	knownGPUs = []Accelerator{{Class: "03", Vendor: nvidia}, {Class: "03", Vendor: amd}, {Class: "12", Vendor: amd}}
	// The ES1000 and the Rage XL drive the console of older servers. Other BMCs have vendors of their own.
	consoles = []Accelerator{{Vendor: amd, DeviceID: "515e"}, {Vendor: amd, DeviceID: "4752"}}
)

// GPUs returns NVIDIA's and AMD's GPUs and the extra accelerators among pci, in the order of their addresses. The
// virtual functions of a GPU are left out: they are parts of it.
func GPUs(pci []inventory.PCIFunction, extra []Accelerator) []inventory.PCIFunction {
	var gpus []inventory.PCIFunction
	for _, f := range pci {
		among := func(list []Accelerator) bool {
			return slices.ContainsFunc(list, func(a Accelerator) bool { return a.matches(f) })
		}
		if f.Parent == "" && (among(extra) || among(knownGPUs) && !among(consoles)) {
			gpus = append(gpus, f)
		}
	}
	slices.SortFunc(gpus, byAddress)
	return gpus
}

// byAddress puts a domain of five digits after those of four.
func byAddress(a, b inventory.PCIFunction) int {
	return cmp.Or(cmp.Compare(len(a.Address), len(b.Address)), strings.Compare(a.Address, b.Address))
}
