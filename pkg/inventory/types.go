// Package inventory reads a host's RDMA devices, network interfaces and PCI tree from a directory that holds its
// sys and proc. It never writes, and needs no privilege except to read PCI vital product data.
package inventory

import "net/netip"

// Host is what one scan found. Its lists are in a stable order that does not depend on the kernel's enumeration.
type Host struct {
	// Devices are the RDMA devices, ordered by PCI address and then by ID. Soft devices whose interface belongs to
	// another network namespace are not this host's, and are left out.
	Devices []Device
	// Netdevs are all network interfaces, by name.
	Netdevs []Netdev
	// PCI has every PCI function that is not a bridge, by address.
	PCI []PCIFunction
	// Exclusive is true if each RDMA device is visible in one network namespace only.
	Exclusive bool
	// RDMACM is the rdma_cm node, or nil while rdma_ucm is not loaded.
	RDMACM *CharDevice
	// VerbsLoaded is true while ib_uverbs is loaded, whether or not it serves every device.
	VerbsLoaded bool
	// BootID changes when the host reboots.
	BootID string
	// MLX5 describes the loaded mlx5_ib module.
	MLX5 Module
	// Layout is what bears on distances, besides the PCI tree.
	Layout Layout
}

// Module describes a loaded RDMA driver.
type Module struct {
	Loaded bool
	// OutOfTree is true for a vendor's build, and false for the kernel's own.
	OutOfTree bool
	Version   string
	// DEVX tells whether the module has all of the DEVX interface that current userspace expects. Nil is unknown.
	DEVX *bool
}

// PCIFunction is a PCI function and its place in the tree. IDs are lower-case hexadecimal without 0x.
type PCIFunction struct {
	Address string
	// Class has six digits; Vendor and DeviceID have four.
	Class    string
	Vendor   string
	DeviceID string
	Driver   string
	// Root is the host bridge, such as pci0000:00.
	Root string
	// StandardRoot is true if Root is directly under /sys/devices, where Kubernetes' pcieRoot attribute is defined.
	StandardRoot bool
	// Bridges are the addresses of the bridges above the function, from the root down.
	Bridges []string
	// NUMANode is -1 when unknown.
	NUMANode int
	// MaxLinkGbps is the speed of a network function's PCIe link at its best, or 0 when unknown. It is not read for
	// other functions, since that would wake a sleeping GPU.
	MaxLinkGbps int
	ACPIIndex   string
	// VFs is the number of enabled virtual functions.
	VFs int
	// Parent is the address of a virtual function's physical one, if that is visible.
	Parent string
}

// Function is the kind of hardware function behind a device or interface.
type Function string

// The values of Function.
const (
	PF Function = "PF"
	VF Function = "VF"
	SF Function = "SF"
	// Virtual stands for no PCI function at all.
	Virtual Function = "Virtual"
)

// Hardware is the function behind an RDMA device or a network interface.
type Hardware struct {
	Function Function
	// PCI is the function itself. An SF has its PF's, and a soft device that of its interface (of the first one
	// beneath it, for a bond or VLAN). For Virtual, only NUMANode (-1) is set.
	PCI PCIFunction
	// PF is the PCI address of a VF's or SF's parent. It is empty for a VF whose PF a VM cannot see.
	PF string
	// PFNetdevs are the names of the parent's interfaces, without representors.
	PFNetdevs []string
	// Index is the VF's index or the SF's number, and otherwise -1.
	Index int
	// Auxiliary is the name of an SF's auxiliary device, such as mlx5_core.sf.2.
	Auxiliary string
}

// Device is one kernel RDMA device.
type Device struct {
	// ID identifies the device across renames, namespace moves and reboots, and is unique on its host. It is the
	// PCI address, followed by -sfN for an SF and by -pN where one function has a device per port. A soft device
	// adds -rxe or -siw to the ID of its interface's function, or to net-NAME if that interface is virtual. A
	// function's second device, for managing planes or for raw packets, adds -smi or -raw.
	ID string
	// Name is the kernel's current name, such as mlx5_0.
	Name string
	Hardware
	// Soft is rxe or siw for a soft device, and otherwise empty.
	Soft string
	// IWARP is true for a device that only connects through rdma_cm.
	IWARP    bool
	NodeGUID string
	Firmware string
	// Ports are ordered by number, and exclude those of representors.
	Ports []Port
	// Netdevs are the names of the function's own interfaces in port order, without representors and IPoIB
	// children. A soft device has the interface that it was created on, and a device whose function has no interface
	// the one that it sends for.
	Netdevs []string
	// NetdevsHidden is true for a visible hardware device whose interfaces are all in other network namespaces.
	NetdevsHidden bool
	// Bond is the bond that the interfaces are in, or the soft device's interface if that is a bond.
	Bond string
	// Enslaved is true if one of the interfaces has a master or an interface stacked on it in this namespace.
	Enslaved bool
	// Verbs is nil for a device that ib_uverbs does not serve.
	Verbs *CharDevice
	// VerbsABI is the version of the interface between the driver and its provider library, or 0 when unknown.
	VerbsABI int
	UMAD     []CharDevice
	ISSM     []CharDevice
	// DEVX is the module's for an mlx5 device, and false for any other. Nil is unknown.
	DEVX *bool
	// AuxiliaryRDMA tells whether the PCI function has an auxiliary device for its RDMA driver, such as
	// bnxt_en.rdma.0. Nil is unknown.
	AuxiliaryRDMA *bool

	// Hidden is true for a device in another network namespace. It has no Ports, Netdevs, NodeGUID or Firmware.
	// A hidden soft device also has no ID and no Hardware, unless it carries the name that SoftName gives.
	Hidden bool
	// Uplink is true if a default route that the host depends on leads through one of the interfaces, also by way
	// of a bond, VLAN, partition or master. See Options.Uplinks.
	Uplink bool
	// Standby is true for an Uplink that is idle, since another default route has a lower metric, or that is one of
	// several RDMA NICs with equally good advertised routes.
	Standby bool
	// Representor is true for a device that stands for another function's switch port.
	Representor bool
	// Management is true for a device that carries no traffic: a function that manages NVLink switches, or the
	// subnet management device of a multi-plane card.
	Management bool
	// SMI is true for the second of those.
	SMI bool
	// Unreadable says what could not be read, if that leaves the device unusable.
	Unreadable string
}

// CharDevice is a node under /dev/infiniband.
type CharDevice struct {
	Name  string
	Major int64
	Minor int64
}

// LinkLayer is a port's link layer.
type LinkLayer string

// The values of LinkLayer.
const (
	InfiniBand  LinkLayer = "InfiniBand"
	Ethernet    LinkLayer = "Ethernet"
	Unspecified LinkLayer = "Unspecified"
)

// PortState is a port's logical state.
type PortState string

// The values of PortState.
const (
	Down   PortState = "Down"
	Init   PortState = "Init"
	Armed  PortState = "Armed"
	Active PortState = "Active"
)

// Port is one port of a device.
type Port struct {
	Number    int
	LinkLayer LinkLayer
	State     PortState
	// PhysicalState is the kernel's word for it, such as LinkUp or Polling.
	PhysicalState string
	// RateGbps is rounded down, and 0 when unknown. A port that is down reports a rate unrelated to its real one.
	RateGbps int
	// PKey is the first entry of an InfiniBand port's partition table: four hexadecimal digits.
	PKey string
	// PKeys are all entries of that table that are in use, in its order. ReadPorts leaves them out.
	PKeys []string
	// GIDTableSize is the number of slots, used or not.
	GIDTableSize int
	// GIDs are the used slots in order, those of pods included. Once Scan has found the host's own, it stops at a
	// long run of empty slots; ReadPorts never does.
	GIDs []GID
}

// GIDKind says how far a GID reaches.
type GIDKind string

// The values of GIDKind.
const (
	// Routable is RoCE v2 with an address outside 169.254.0.0/16 and fe80::/10, or an assigned InfiniBand GID.
	Routable GIDKind = "routable"
	// LinkLocal is any other GID.
	LinkLocal GIDKind = "link-local"
	// NoGID stands for the lack of one.
	NoGID GIDKind = "none"
)

// GID is one entry of a port's GID table.
type GID struct {
	Index int
	// Address is the GID. One that maps an IPv4 address is given as that address.
	Address netip.Addr
	Kind    GIDKind
	// RoCEVersion is 1 or 2 on a RoCE port, and otherwise 0.
	RoCEVersion int
	Netdev      string
	// Stacked is true if Netdev is not the port's own interface, but one on top of it, such as a VLAN.
	Stacked bool
	// Foreign is true for the GID of an interface in another network namespace.
	Foreign bool
}

// Netdev is a network interface.
type Netdev struct {
	Name string
	// IfIndex is the kernel's number for it, which a rename does not change, or 0 when unknown.
	IfIndex int
	Hardware
	// ID is what a soft device on this interface would have as its ID, without the -rxe or -siw.
	ID        string
	LinkLayer LinkLayer
	// Kind is the kernel's DEVTYPE, such as bond or vlan.
	Kind string
	// Up is the administrative state, and Carrier the operational one.
	Up      bool
	Carrier bool
	// Lower are the interfaces beneath this one, all the way down.
	Lower []string
	// Representor is true for a switchdev port that stands for a VF or SF.
	Representor bool
	// Uplink is true if a default route that the host depends on leads through it, as for a Device.
	Uplink bool
	// Addresses and Gateways are known only if Options gave them.
	Addresses []netip.Prefix
	Gateways  []netip.Addr
}

// Options adjust a scan.
type Options struct {
	// Addresses are the host's own, by interface name; see LocalAddresses. With them, the GID of a pod's interface
	// is seen to be foreign even if an interface of the host has the same name.
	Addresses map[string][]netip.Prefix
	// Gateways are the next hops of the routes of all tables, by interface name; see LocalOptions.
	Gateways map[string][]netip.Addr
	// Uplinks are the interfaces of the main table's default routes; see LocalOptions. A route from a router
	// advertisement counts only on a host that has no IPv4 default route, and only if it is the best one there.
	//
	// If nil, they and Standby are read from proc, which shows only the first hop of a multipath IPv4 route, does
	// not tell IPv6 tables apart, and may show an advertised route that a daemon has added as a configured one.
	Uplinks []string
	// Standby are those of the Uplinks whose routes are idle, since another of the same family has a lower metric,
	// and the RDMA NICs that tie for the best advertised route.
	Standby []string
}
