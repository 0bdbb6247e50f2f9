// Package testhost writes the sys, proc and dev of a described machine into a temporary directory, for tests.
//
//	host := testhost.Write(t, testhost.DellH100())
//	host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) })
//	found := host.Scan()
//
// The machines are composed from published facts about each model. They are not captures.
package testhost

import (
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Machine describes a host. The look-up methods panic on an unknown name, which is a mistake in the test.
type Machine struct {
	Functions []*Function
	// Virtual are the interfaces without a PCI function.
	Virtual []*Netdev
	// Soft are the rxe and siw devices.
	Soft []*Device
	// DefaultRoute and DefaultRoute6 name an interface.
	DefaultRoute, DefaultRoute6 string
	// Routes are more default routes, which follow those two.
	Routes    []Route
	Exclusive bool
	NoRDMACM  bool
	// BootID has a default.
	BootID string
	// PCIe gives functions and bridges a link, by address. It overrides a function's LinkGTs.
	PCIe map[string]PCIeLink
	// Files are written last, by their path under the root, such as proc/kallsyms.
	Files map[string]string
}

// Route is a default route. DefaultRoute has metric 100, and DefaultRoute6 1024.
type Route struct {
	Netdev string
	Metric uint32
	IPv6   bool
	// Advertised is for an IPv6 route from a router advertisement, and Preferred if the router's preference is high.
	Advertised, Preferred bool
}

// Advertised is the route that the kernel makes of an ordinary router advertisement.
func Advertised(netdev string) Route {
	return Route{Netdev: netdev, Metric: 1024, IPv6: true, Advertised: true}
}

// Place is a position in the PCI tree.
type Place struct {
	// Root is the host bridge's path under /sys/devices. The default is pci0000:00.
	Root string
	// Bridges lead from the root down.
	Bridges []string
	// NUMA is the node, or -1.
	NUMA int
}

// Function is a PCI function.
type Function struct {
	Address string
	Place
	// Class has six digits, and ID is like 15b3:1021.
	Class, ID, Driver string
	// LinkGTs is the top speed of each of the link's 16 lanes, or 0.
	LinkGTs int
	VPD     string
	// Auxiliary names a device of the auxiliary bus, such as bnxt_en.rdma.0.
	Auxiliary string
	// PF is the address of a VF's parent.
	PF      string
	Netdevs []*Netdev
	Devices []*Device
	SFs     []*SF
}

// SF is a subfunction.
type SF struct {
	Number int
	Netdev *Netdev
	Device *Device
	// OnPF hangs the RDMA device on the PCI function, as some kernels do, and not on the auxiliary device.
	OnPF bool
}

// Netdev is a network interface.
type Netdev struct {
	Name string
	// Kind is bond, vlan, bridge or the like. Any but vlan and macvlan is the master of its Lower.
	Kind  string
	Lower []string
	// MAC has a default that depends on the name.
	MAC        string
	InfiniBand bool
	// Parent is the interface that an IPoIB partition belongs to.
	Parent string
	// Link is the interface that iflink names. An IPoIB partition that netlink made has this and no Parent.
	Link string
	// PortName is a switchdev port's name, such as p0 or pf0vf1.
	PortName string
	// Down is for an interface that is set down, and NoCarrier for one that is set up and has no link.
	Down, NoCarrier bool
	// Away is true while the interface is in another network namespace.
	Away bool
}

// Device is an RDMA device.
type Device struct {
	Name  string
	Ports []*Port
	// On is the interface of a soft device.
	On    string
	IWARP bool
	// NoVerbs leaves out the uverbs node.
	NoVerbs bool
	// VerbsABI is 1 by default.
	VerbsABI int
	// GUIDOf is the interface whose MAC address the node GUID is made from. The default is On, or else none.
	GUIDOf string
	// Away is true while the device is in another network namespace.
	Away bool
}

// Port is a port of an RDMA device.
type Port struct {
	Layer    inventory.LinkLayer
	State    inventory.PortState
	RateGbps int
	// Slots is the size of the GID table. The default is 16.
	Slots int
	GIDs  map[int]GID
	// PKeys are the used entries of a partition table of 128. The default is a table of 0xffff alone.
	PKeys map[int]uint16
	// Counters are by their path under the port, such as counters/symbol_error. Reading one that is Unreadable fails.
	Counters map[string]string
}

// NoSlots is the size of the GID table of a port that carries no RoCE.
const NoSlots = -1

// GID is an entry of a GID table.
type GID struct {
	// Address is an IP address. If it is empty, the GID is the default one of Netdev.
	Address string
	// Version is the RoCE version, or 0.
	Version int
	Netdev  string
}

// Function finds a function by its address.
func (m *Machine) Function(address string) *Function {
	return find(m.Functions, address, func(f *Function) string { return f.Address })
}

// Device finds an RDMA device by its name.
func (m *Machine) Device(name string) *Device {
	return find(m.Devices(), name, func(d *Device) string { return d.Name })
}

// Netdev finds an interface by its name.
func (m *Machine) Netdev(name string) *Netdev {
	all := slices.Clone(m.Virtual)
	for _, f := range m.Functions {
		all = append(all, f.Netdevs...)
		for _, sf := range f.SFs {
			all = append(all, sf.Netdev)
		}
	}
	return find(all, name, func(n *Netdev) string { return n.Name })
}

// Devices lists all RDMA devices.
func (m *Machine) Devices() []*Device {
	var all []*Device
	for _, f := range m.Functions {
		all = append(all, f.Devices...)
		for _, sf := range f.SFs {
			all = append(all, sf.Device)
		}
	}
	return append(all, m.Soft...)
}

func find[T any](all []*T, name string, nameOf func(*T) string) *T {
	for _, item := range all {
		if nameOf(item) == name {
			return item
		}
	}
	panic(fmt.Sprintf("testhost: the machine has no %T %q", new(T), name))
}

// Add adds a function, and returns it.
func (m *Machine) Add(f *Function) *Function {
	m.Functions = append(m.Functions, f)
	return f
}

// Remove unplugs a function.
func (m *Machine) Remove(address string) {
	gone := m.Function(address)
	m.Functions = slices.DeleteFunc(m.Functions, func(f *Function) bool { return f == gone })
}

// Hold moves an RDMA device and its interfaces into a pod.
func (m *Machine) Hold(name string) { m.setAway(name, true) }

// Release undoes Hold.
func (m *Machine) Release(name string) { m.setAway(name, false) }

func (m *Machine) setAway(name string, away bool) {
	d := m.Device(name)
	d.Away = away
	if d.On != "" {
		m.Netdev(d.On).Away = away
	}
	for _, f := range m.Functions {
		if slices.Contains(f.Devices, d) {
			for _, n := range f.Netdevs {
				n.Away = away
			}
		}
		for _, sf := range f.SFs {
			if sf.Device == d {
				sf.Netdev.Away = away
			}
		}
	}
}

// SetState sets the state of all ports. One that is down shows a false rate, as real ones do.
func (d *Device) SetState(state inventory.PortState) {
	for _, p := range d.Ports {
		p.State = state
	}
}

// AddGID puts a RoCE v2 GID into the first free slot of the first port, and returns its index.
func (d *Device) AddGID(address, netdev string) int {
	return d.Ports[0].add(GID{address, 2, netdev})
}

func (p *Port) add(gid GID) int {
	if p.GIDs == nil {
		p.GIDs = map[int]GID{}
	}
	for index := 0; ; index++ {
		if _, used := p.GIDs[index]; !used {
			p.GIDs[index] = gid
			return index
		}
	}
}
