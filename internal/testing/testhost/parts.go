package testhost

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Address gives the address of function 0 of device 0 on a bus of domain 0.
func Address(bus int) string { return fmt.Sprintf("0000:%02x:00.0", bus) }

// OnRootPort is the place below a root port of the host bridge with this bus number.
func OnRootPort(bus, numa int) Place {
	return Place{Root: fmt.Sprintf("pci0000:%02x", bus), Bridges: []string{fmt.Sprintf("0000:%02x:01.0", bus)}, NUMA: numa}
}

// OnSwitch is the place below one port of a switch. The switch uses the two bus numbers after its host bridge's.
func OnSwitch(bus, port, numa int) Place {
	p := OnRootPort(bus, numa)
	p.Bridges = append(p.Bridges, Address(bus+1), fmt.Sprintf("0000:%02x:%02x.0", bus+2, port))
	return p
}

// GPU is an NVIDIA H100.
func GPU(address string, at Place) *Function {
	return &Function{Address: address, Place: at, Class: "030200", ID: "10de:2330", Driver: "nvidia", LinkGTs: 32}
}

// PlainNIC is an Ethernet card without RDMA.
func PlainNIC(address string, at Place, netdev string) *Function {
	return &Function{Address: address, Place: at, Class: "020000", ID: "8086:1521", Driver: "igb", Netdevs: []*Netdev{{Name: netdev}}}
}

// RoCE is a ConnectX-7 port on Ethernet. It has v1 and v2 GIDs: the default ones, and then those of the addresses.
func RoCE(address string, at Place, name, netdev string, rateGbps int, addresses ...string) *Function {
	return &Function{
		Address: address, Place: at, Class: "020000", ID: "15b3:1021", Driver: "mlx5_core", LinkGTs: 32,
		Netdevs: []*Netdev{{Name: netdev}},
		Devices: []*Device{{Name: name, Ports: []*Port{RoCEPort(netdev, rateGbps, addresses...)}}},
	}
}

// RoCEPort is the port that RoCE has.
func RoCEPort(netdev string, rateGbps int, addresses ...string) *Port {
	p := &Port{Layer: inventory.Ethernet, State: inventory.Active, RateGbps: rateGbps}
	for _, address := range append([]string{""}, addresses...) {
		p.add(GID{address, 1, netdev})
		p.add(GID{address, 2, netdev})
	}
	return p
}

// RawPort is an Ethernet port that carries no RoCE, as with enable_roce off or in switchdev mode.
func RawPort(state inventory.PortState) *Port {
	return &Port{Layer: inventory.Ethernet, State: state, RateGbps: 200, Slots: NoSlots}
}

// InfiniBand is a ConnectX-7 port on InfiniBand.
func InfiniBand(address string, at Place, name, netdev string, rateGbps int) *Function {
	f := RoCE(address, at, name, netdev, rateGbps)
	f.Class, f.Netdevs[0].InfiniBand = "020700", true
	port := f.Devices[0].Ports[0]
	port.Layer, port.GIDs = inventory.InfiniBand, map[int]GID{0: {Netdev: netdev}}
	return f
}

// EFA is an AWS Elastic Fabric Adapter, which has no interface and no umad.
func EFA(address string, at Place, name string, rateGbps int) *Function {
	port := &Port{Layer: inventory.Unspecified, State: inventory.Active, RateGbps: rateGbps, Slots: 1, GIDs: map[int]GID{0: {Netdev: name}}}
	return &Function{
		Address: address, Place: at, Class: "020000", ID: "1d0f:efa1", Driver: "efa",
		Devices: []*Device{{Name: name, Ports: []*Port{port}}},
	}
}

// RXE is a Soft-RoCE device, for Machine.Soft.
func RXE(name, netdev string, addresses ...string) *Device {
	p := &Port{Layer: inventory.Ethernet, State: inventory.Active, RateGbps: 10}
	for _, address := range append([]string{""}, addresses...) {
		p.add(GID{address, 2, netdev})
	}
	return &Device{Name: name, On: netdev, Ports: []*Port{p}}
}

// AddVFs gives a RoCE or InfiniBand function count VFs without addresses. They follow function 1 of its card. Their
// interfaces are named like ens1v0, and their RDMA devices take the next numbers of mlx5_N.
func (m *Machine) AddVFs(pf *Function, count int) {
	bus, _ := strconv.ParseInt(strings.Split(pf.Address, ":")[1], 16, 0)
	port, first := pf.Devices[0].Ports[0], len(m.Devices())
	for i := range count {
		id := int(bus)<<8 + 2 + i
		address := fmt.Sprintf("%s:%02x:%02x.%d", pf.Address[:4], id>>8, id>>3&31, id&7)
		name, netdev := fmt.Sprintf("mlx5_%d", first+i), fmt.Sprintf("%sv%d", pf.Netdevs[0].Name, i)
		vf := RoCE(address, pf.Place, name, netdev, port.RateGbps)
		if port.Layer == inventory.InfiniBand {
			vf = InfiniBand(address, pf.Place, name, netdev, port.RateGbps)
		}
		vf.ID, vf.PF, vf.LinkGTs = "15b3:101e", pf.Address, 0
		m.Add(vf)
	}
}
