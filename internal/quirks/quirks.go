// Package quirks has what differs from one NIC driver to the next. It touches nothing.
package quirks

import (
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Driver is what is particular to one driver. The zero value fits most.
type Driver struct {
	// Immovable is true without disassociate_ucontext, which the kernel needs to change a device's namespace.
	Immovable bool
	// AlwaysRDMA is true if every NIC of the driver can do RDMA, once its second module is loaded.
	AlwaysRDMA bool
	// DEVX is true if programs may use mlx5's interface of that name.
	DEVX bool
	// KnownToOpenMPI is true if Open MPI prefers UCX to TCP on it by itself.
	KnownToOpenMPI bool
	// MovesIfAuxiliary is true for a driver whose versions without an auxiliary device can neither change a device's
	// namespace, nor keep the device when its interface does.
	MovesIfAuxiliary bool
	// MaxVerbsABI is the highest uverbs ABI that the provider library of rdma-core opens. It is 0 if any will do.
	MaxVerbsABI int
	// NoRawQueuePairs is true if the driver has neither raw packet queue pairs nor flow rules. An unknown one may have them.
	NoRawQueuePairs bool
	// RawFix says how to get RDMA from a device that has no GID table.
	RawFix string
}

// drivers go by the name of the PCI driver, or of the soft device.
var drivers = map[string]Driver{
	"mlx5_core": {AlwaysRDMA: true, DEVX: true, KnownToOpenMPI: true, MaxVerbsABI: 1,
		RawFix: "turn on the devlink parameter enable_roce or, in switchdev mode, use its VFs or SFs"},
	"mlx4_core": {AlwaysRDMA: true, KnownToOpenMPI: true, MaxVerbsABI: 4},
	"bnxt_en":   {MovesIfAuxiliary: true, MaxVerbsABI: 1},
	"ionic":     {MaxVerbsABI: 1, NoRawQueuePairs: true},
	"ice":       {MaxVerbsABI: 5, NoRawQueuePairs: true},
	"i40e":      {MaxVerbsABI: 5, NoRawQueuePairs: true},
	"idpf":      {MaxVerbsABI: 5, NoRawQueuePairs: true},
	"erdma":     {MaxVerbsABI: 1, NoRawQueuePairs: true},
	"mana":      {MaxVerbsABI: 1},
	"rxe":       {NoRawQueuePairs: true},
	"siw":       {Immovable: true, NoRawQueuePairs: true},
	"efa":       {Immovable: true, MaxVerbsABI: 1, NoRawQueuePairs: true},
	"cxgb4":     {Immovable: true, NoRawQueuePairs: true},
	"qede":      {Immovable: true, NoRawQueuePairs: true},
	"qedr":      {Immovable: true, NoRawQueuePairs: true},
	"hfi1":      {Immovable: true, NoRawQueuePairs: true},
}

// Named returns the quirks of a driver.
func Named(driver string) Driver { return drivers[driver] }

// Of returns those of a device's driver. A soft device has none of its NIC's.
func Of(d inventory.Device) Driver {
	if d.Soft != "" {
		return Named(d.Soft)
	}
	return Named(d.PCI.Driver)
}

// TiedToHost tells whether a device's driver is of a version that loses or refuses it in any move.
func TiedToHost(d inventory.Device) bool {
	return Of(d).MovesIfAuxiliary && d.AuxiliaryRDMA != nil && !*d.AuxiliaryRDMA
}

// NeedsVendorLibrary tells whether the provider library in ordinary images refuses a device for its uverbs ABI.
func NeedsVendorLibrary(d inventory.Device) bool {
	return Of(d).MaxVerbsABI > 0 && d.VerbsABI > Of(d).MaxVerbsABI
}

// RawOnly tells whether a device has only Ethernet ports without a GID table, which carry packets but no RDMA. A table
// that is merely empty fills when the interface gets an address. A hidden device's ports may be its PF's, and prove nothing.
func RawOnly(d inventory.Device) bool {
	port, _ := d.BestPort()
	return !d.Hidden && port.LinkLayer == inventory.Ethernet && port.GIDTableSize == 0
}

// HasRawPackets reports whether a process with CAP_NET_RAW may be able to send and capture Ethernet frames through d.
func HasRawPackets(d inventory.Device) bool {
	isEthernet := func(port inventory.Port) bool { return port.LinkLayer == inventory.Ethernet }
	return !Of(d).NoRawQueuePairs && (len(d.Ports) == 0 || slices.ContainsFunc(d.Ports, isEthernet))
}

// OnAccelerator tells whether a device is on the PCI function of a GPU, a co-processor or a processing accelerator,
// as Gaudi's is. Only the accelerator's own library can open such a device.
func OnAccelerator(d inventory.Device) bool {
	isClass := func(prefix string) bool { return strings.HasPrefix(d.PCI.Class, prefix) }
	return d.Soft == "" && slices.ContainsFunc([]string{"03", "0b40", "12"}, isClass)
}

// LacksDEVX tells whether programs expect more of a device's DEVX than its module has.
func LacksDEVX(d inventory.Device) bool { return Of(d).DEVX && d.DEVX != nil && !*d.DEVX }
