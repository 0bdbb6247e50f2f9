package offer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// MaxPortEntries is what an RDMANode takes of a port's addresses, and of its gateways.
const MaxPortEntries = 256

// PortID names the physical NIC behind a device: VFs and SFs count as their PF.
func PortID(d inventory.Device) string {
	if d.Function == inventory.PF && d.Soft == "" {
		return d.ID // The same as the address, unless the function has a device per port.
	}
	return cmp.Or(d.PF, d.PCI.Address, d.ID)
}

// physicalPort is a NIC with its VFs and SFs.
type physicalPort struct {
	id      string
	devices []*Status
	// addresses are the host's global ones. One that need not be in the subnet of the NIC itself, being on a VLAN or a VF,
	// has its full length. So has one whose prefix length is unknown.
	addresses []netip.Prefix
	gateways  []netip.Addr
	// position is nil for a NIC that has none.
	position *int32
}

// findPorts lists the NICs in rail order, and then by PCI address.
func (p *Plan) findPorts() []*physicalPort {
	var ports []*physicalPort
	byID := map[string]*physicalPort{}
	for i := range p.Devices {
		s := &p.Devices[i]
		if s.Device.ID == "" || s.Device.Representor || s.Device.Management {
			continue
		}
		id := PortID(s.Device)
		if byID[id] == nil {
			byID[id] = &physicalPort{id: id}
			ports = append(ports, byID[id])
		}
		byID[id].devices = append(byID[id].devices, s)
	}
	p.readAddresses(ports)
	rail := map[string]uint{}
	for _, pairing := range slices.Backward(p.Pairings) {
		for _, d := range pairing.Devices {
			rail[PortID(d)] = uint(pairing.Index) + 1
		}
	}
	slices.SortFunc(ports, func(a, b *physicalPort) int { // A NIC without a rail wraps round to the end.
		return cmp.Or(cmp.Compare(rail[a.id]-1, rail[b.id]-1), comparePCI(a, b), cmp.Compare(a.id, b.id))
	})
	return ports
}

// comparePCI allows for domains of more than four digits.
func comparePCI(a, b *physicalPort) int {
	address := func(d inventory.Device) string { return cmp.Or(d.PF, d.PCI.Address) }
	x, y := address(a.devices[0].Device), address(b.devices[0].Device)
	return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
}

// readAddresses takes those of each NIC's interfaces, and of all that are stacked on them.
func (p *Plan) readAddresses(ports []*physicalPort) {
	stacks := map[string][]inventory.Netdev{}
	for _, n := range p.in.Host.Netdevs {
		if len(n.Addresses) > 0 {
			for _, name := range append([]string{n.Name}, n.Lower...) {
				stacks[name] = append(stacks[name], n)
			}
		}
	}
	for _, port := range ports {
		for _, s := range port.devices {
			d := s.Device
			for _, name := range slices.Concat(d.PFNetdevs, d.Netdevs) {
				for _, n := range stacks[name] {
					port.add(n.Addresses, n.Gateways, n.Kind == "vlan" || d.PF != "" && slices.Contains(d.Netdevs, name))
				}
			}
		}
		p.recall(port)
		for _, s := range port.devices {
			p.addGIDs(port, s.Device)
		}
		slices.SortFunc(port.addresses, netip.Prefix.Compare)
		slices.SortFunc(port.gateways, netip.Addr.Compare)
		port.gateways = slices.Compact(port.gateways)
	}
}

func (port *physicalPort) add(addresses []netip.Prefix, gateways []netip.Addr, aside bool) {
	for _, a := range addresses {
		known := slices.ContainsFunc(port.addresses, func(b netip.Prefix) bool { return a.Addr() == b.Addr() })
		if aside {
			a = netip.PrefixFrom(a.Addr(), a.Addr().BitLen())
		}
		if a.Addr().IsGlobalUnicast() && !known {
			port.addresses = append(port.addresses, a)
		}
	}
	port.gateways = append(port.gateways, gateways...)
}

// recall adds what the RDMANode remembers: the position, and the addresses and gateways of a family in which the host
// now has none. It loses them while the NIC is down or in a pod, and until DHCP or its network service has caught up.
func (p *Plan) recall(port *physicalPort) {
	if p.in.Record == nil {
		return
	}
	i := slices.IndexFunc(p.in.Record.Ports, func(stored v1alpha1.NodePort) bool { return stored.ID == port.id })
	if i < 0 {
		return
	}
	stored := p.in.Record.Ports[i]
	port.position = stored.Position
	var addresses []netip.Prefix
	var gateways []netip.Addr
	for _, text := range stored.Addresses {
		address, err := netip.ParsePrefix(text)
		if err == nil && !address.IsSingleIP() && !port.hasSubnet(address.Addr().Is6()) {
			addresses = append(addresses, address)
		}
	}
	for _, text := range stored.Gateways {
		gateway, err := netip.ParseAddr(text)
		if err == nil && !slices.ContainsFunc(port.gateways, func(g netip.Addr) bool { return g.Is6() == gateway.Is6() }) {
			gateways = append(gateways, gateway)
		}
	}
	lost := len(addresses)+len(gateways) > 0 && !p.away(port)
	if lost {
		p.LostAddresses = append(p.LostAddresses, port.id)
	}
	if !lost || p.in.Policy.HasAddresses() && !slices.Contains(p.in.Record.Forget, port.id) {
		port.add(addresses, gateways, false)
	}
}

func (port *physicalPort) hasSubnet(ipv6 bool) bool {
	return slices.ContainsFunc(port.addresses, func(a netip.Prefix) bool { return a.Addr().Is6() == ipv6 && !a.IsSingleIP() })
}

func (p *Plan) away(port *physicalPort) bool {
	active := false
	for _, s := range port.devices {
		_, taken := p.in.PodStates[s.Device.ID]
		if s.Device.PF == "" && (taken || s.Device.Hidden || s.Device.NetdevsHidden) {
			return true
		}
		active = active || s.State == inventory.Active
	}
	return !active
}

// addGIDs is for a copy of a host's sysfs, and for an interface inside a pod, whose addresses show in no other way.
func (p *Plan) addGIDs(port *physicalPort, d inventory.Device) {
	_, taken := p.in.PodStates[d.ID]
	if !IsRoCE(d) || p.addressesKnown() && !taken {
		return
	}
	for _, devicePort := range d.Ports {
		for _, gid := range devicePort.GIDs {
			if gid.Kind != inventory.Routable || gid.Foreign {
				continue
			}
			bits := gid.Address.BitLen()
			cidr, err := netip.ParsePrefix(p.in.Subnets[gid.Address])
			if err == nil {
				bits = cidr.Bits()
			}
			port.add([]netip.Prefix{netip.PrefixFrom(gid.Address, bits)}, nil, gid.Stacked && gid.Netdev != d.Bond || d.PF != "")
		}
	}
}

// addressesKnown is false for a copy of a host's sysfs. A live host has at least the address of its loopback.
func (p *Plan) addressesKnown() bool {
	return slices.ContainsFunc(p.in.Host.Netdevs, func(n inventory.Netdev) bool { return len(n.Addresses) > 0 })
}

// recordPorts gives status.ports. A NIC that has vanished keeps its entry for as long as it holds a position.
func (p *Plan) recordPorts(ports []*physicalPort, renumbered bool) []v1alpha1.NodePort {
	var entries []v1alpha1.NodePort
	present := map[string]bool{}
	for _, port := range ports {
		present[port.id] = true
		entries = append(entries, v1alpha1.NodePort{
			ID: port.id, Position: port.position, Addresses: texts(port.addresses), Gateways: texts(port.gateways),
			Degraded: worstDegradation(port.devices),
		})
	}
	if p.in.Record != nil && !renumbered {
		for _, stored := range p.in.Record.Ports {
			if !present[stored.ID] && stored.Position != nil {
				stored.Degraded = ""
				entries = append(entries, stored)
			}
		}
	}
	slices.SortFunc(entries, func(a, b v1alpha1.NodePort) int { return cmp.Compare(a.ID, b.ID) })
	return entries
}

func texts[T netip.Addr | netip.Prefix](all []T) []string {
	var out []string
	for _, one := range all[:min(len(all), MaxPortEntries)] {
		out = append(out, fmt.Sprint(one))
	}
	return out
}
