package offer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// addressedRule is a rule that has interface.addresses, with its NICs in their order.
type addressedRule struct {
	origin  policy.Origin
	sources []subnet.Source
	ports   []*physicalPort
}

// assignSubnets gives each grant of a rule with addresses the subnets of its NIC, and the rails those grants. It comes
// after pairing, which decides the NICs' positions.
func (p *Plan) assignSubnets(rails []Offer) {
	p.ports = p.findPorts()
	p.noSubnet = map[grantKey]error{}
	numbering := numbering{settled: map[*physicalPort]bool{}}
	for _, r := range p.addressedRules() {
		for _, source := range r.sources {
			choice := subnetChoice{plan: p, source: source, ports: r.ports}
			if len(source.CIDRs) > 1 {
				choice.positions = numbering.positions(r.ports, len(source.CIDRs))
				p.SubnetProblems = append(p.SubnetProblems, choice.outOfOrder()...)
			}
			for _, port := range r.ports {
				p.grantSubnet(port, r.origin, choice)
			}
		}
	}
	for _, port := range p.ports {
		if !numbering.settled[port] && port.underRule() {
			port.position = nil
		}
	}
	p.Ports = p.recordPorts(p.ports, numbering.renumbered)
	for i, rail := range rails {
		for n, m := range rail.Members {
			rail.Members[n].Grant = p.byID[m.Device.ID].Grants[0]
		}
		rails[i] = newRail(rail.Members, rail.Rail)
	}
}

// Addressed tells whether a grant's rule gives pods addresses of their own, even if this NIC has no subnet for that.
func (p *Plan) Addressed(g policy.Grant) bool {
	return g.Addressed() || len(p.in.Policy.Addresses(g)) > 0
}

// underRule is false while the NIC is unusable or the policy is missing, neither of which should cost it its position.
func (port *physicalPort) underRule() bool {
	return slices.ContainsFunc(port.devices, func(s *Status) bool { return len(s.Grants) > 0 && s.Grants[0].Origin.Rule != "" })
}

// addressedRules are in the order of their names.
func (p *Plan) addressedRules() []*addressedRule {
	var rules []*addressedRule
	byOrigin := map[policy.Origin]*addressedRule{}
	for _, port := range p.ports {
		for _, s := range port.devices {
			for _, g := range s.Grants {
				if byOrigin[g.Origin] == nil {
					byOrigin[g.Origin] = &addressedRule{origin: g.Origin, sources: p.in.Policy.Addresses(g)}
					rules = append(rules, byOrigin[g.Origin])
				}
				r := byOrigin[g.Origin]
				if !slices.Contains(r.ports, port) && interfacesOf(Member{s.Device, g}) > 0 {
					r.ports = append(r.ports, port)
				}
			}
		}
	}
	slices.SortFunc(rules, func(a, b *addressedRule) int { return cmp.Compare(a.origin.Rule, b.origin.Rule) })
	return slices.DeleteFunc(rules, func(r *addressedRule) bool { return len(r.sources) == 0 })
}

// interfacesOf counts those that a pod gets with a device, if its rule gives any.
func interfacesOf(m Member) int {
	if m.Grant.Interface.Child() || m.Device.Hidden || m.Device.NetdevsHidden {
		return 1
	}
	return len(m.Device.Netdevs)
}

// grantKey names one grant of one device.
type grantKey struct{ device, rule string }

func (p *Plan) grantSubnet(port *physicalPort, origin policy.Origin, choice subnetChoice) {
	chosen, err := choice.of(port)
	if err != nil {
		err = fmt.Errorf("has no subnet in %s: %w", origin, err)
		p.SubnetProblems = append(p.SubnetProblems, fmt.Errorf("NIC %s is not offered, since it %w", port.id, err))
	}
	for _, s := range port.devices {
		i := slices.IndexFunc(s.Grants, func(g policy.Grant) bool { return g.Origin == origin })
		switch {
		case i < 0:
		case err != nil:
			p.noSubnet[grantKey{s.Device.ID, origin.Rule}] = err
		default:
			s.Grants[i].Subnets = append(s.Grants[i].Subnets, chosen)
		}
	}
}

// numbering gives NICs their positions.
type numbering struct {
	// settled has the NICs whose position an earlier rule has used.
	settled    map[*physicalPort]bool
	renumbered bool
}

// positions keeps the stored ones, so that a lost GPU or NIC moves no other to another subnet. It counts anew only if
// some NIC has none, and there are as many NICs as subnets.
func (n *numbering) positions(ports []*physicalPort, subnets int) map[*physicalPort]int {
	holders := map[int32]int{}
	for _, port := range ports {
		if port.position != nil {
			holders[*port.position]++
		}
	}
	positions := map[*physicalPort]int{}
	for _, port := range ports {
		if port.position != nil && int(*port.position) < subnets && holders[*port.position] == 1 {
			positions[port] = int(*port.position)
		}
	}
	// A port stores one position. A second rule on its VFs must not overwrite the first's.
	shared := slices.ContainsFunc(ports, func(port *physicalPort) bool { return n.settled[port] })
	countAnew := len(positions) < len(ports) && len(ports) == subnets
	for i, port := range ports {
		n.settled[port] = true
		if countAnew {
			positions[port] = i
		}
		if countAnew && !shared {
			port.position, n.renumbered = new(int32(i)), true
		}
	}
	return positions
}

// subnetChoice is one entry of interface.addresses on one node.
type subnetChoice struct {
	plan      *Plan
	source    subnet.Source
	ports     []*physicalPort
	positions map[*physicalPort]int
}

func (c subnetChoice) of(port *physicalPort) (policy.Subnet, error) {
	choose := c.fromList
	if c.source.FromHost() {
		choose = c.fromHost
	}
	cidr, err := choose(port)
	if err != nil {
		return policy.Subnet{}, err
	}
	chosen := policy.Subnet{CIDR: cidr, StartOffset: c.source.StartOffset, Size: c.source.PerNode}
	for _, route := range c.source.Routes {
		if route.Bits() < cidr.Bits() || !cidr.Overlaps(route) { // Its own subnet needs no gateway.
			chosen.Routes = append(chosen.Routes, route)
		}
	}
	chosen.Gateway, err = c.gateway(port, cidr)
	return chosen, err
}

func (c subnetChoice) fromList(port *physicalPort) (netip.Prefix, error) {
	cidrs := c.source.CIDRs
	if len(cidrs) == 1 {
		return cidrs[0], nil
	}
	held := c.holding(port)
	position, hasPosition := c.positions[port]
	switch {
	case len(held) == 1:
		return held[0], nil
	case len(held) > 1:
		return netip.Prefix{}, fmt.Errorf("the host has addresses on it in %s: leave it one, or give it a rule of its own", list(held))
	case !hasPosition:
		return netip.Prefix{}, fmt.Errorf("none of the %d cidrs holds a host address of its own, and the rule matches %d of this node's NICs: "+
			"give it an address, or have the rule match one NIC for each subnet", len(cidrs), len(c.ports))
	}
	for _, other := range c.ports {
		if slices.Contains(c.holding(other), cidrs[position]) {
			return netip.Prefix{}, fmt.Errorf("its position gives %s, in which NIC %s has a host address: "+
				"give it a host address too, or list the cidrs in rail order", cidrs[position], other.id)
		}
	}
	return cidrs[position], nil
}

// outOfOrder tells of stored positions that a new count would not give. Either count may be the one that a missing GPU upset.
func (c subnetChoice) outOfOrder() []error {
	for i, port := range c.ports {
		position, stored := c.positions[port]
		if stored && position != i && len(c.ports) == len(c.source.CIDRs) && len(c.holding(port)) == 0 {
			return []error{fmt.Errorf("NIC %s keeps the subnet %s, although the rails' order would now give it %s. That is right if a GPU is missing. "+
				"If not, clear status.ports of RDMANode %s", port.id, c.source.CIDRs[position], c.source.CIDRs[i], c.plan.in.Node)}
		}
	}
	return nil
}

// holding lists the rule's subnets that hold a host address of the NIC.
func (c subnetChoice) holding(port *physicalPort) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(c.source.CIDRs), func(cidr netip.Prefix) bool {
		return !slices.ContainsFunc(port.addresses, func(a netip.Prefix) bool { return cidr.Contains(a.Addr()) })
	})
}

func (c subnetChoice) fromHost(port *physicalPort) (netip.Prefix, error) {
	family := "IPv4"
	if c.source.IPv6 {
		family = "IPv6"
	}
	var cidrs []netip.Prefix
	for _, a := range port.addresses {
		// A single address, such as a virtual IP or one from DHCPv6, says nothing about the link.
		if a.Addr().Is6() == c.source.IPv6 && !a.IsSingleIP() && !slices.Contains(cidrs, a.Masked()) {
			cidrs = append(cidrs, a.Masked())
		}
	}
	switch {
	case len(cidrs) == 0 && !c.plan.addressesKnown():
		return netip.Prefix{}, errors.New("fromHost needs the prefix length of the host's address, which a copy of sys and proc does not show")
	case len(cidrs) == 0:
		return netip.Prefix{}, fmt.Errorf("fromHost needs a global %s address with a subnet on it, outside any VLAN: give the host one, or use cidrs", family)
	case len(cidrs) > 1:
		return netip.Prefix{}, fmt.Errorf("fromHost needs one %s subnet on it, and the host has %s: use cidrs", family, list(cidrs))
	}
	cidr := cidrs[0]
	if cidr.Addr().BitLen()-cidr.Bits() < 2 {
		return cidr, fmt.Errorf("the host's subnet %s has no address to spare: use mode %s without addresses, "+
			"which lends the pod the host's", cidr, v1alpha1.InterfaceMove)
	}
	last := subnet.Add(subnet.At(cidr, c.source.StartOffset), int64(c.source.PerNode)-1)
	if !cidr.Contains(last) || subnet.LastHost(cidr).Less(last) {
		return cidr, fmt.Errorf("the host's subnet %s has no room for %d addresses from offset %d: lower perNode or startOffset",
			cidr, c.source.PerNode, c.source.StartOffset)
	}
	return cidr, nil
}

// gateway is the zero value for a subnet that needs none.
func (c subnetChoice) gateway(port *physicalPort, cidr netip.Prefix) (netip.Addr, error) {
	gateway := c.source.Gateway(cidr)
	if c.source.GatewayOffset != 0 && !gateway.IsValid() {
		return gateway, fmt.Errorf("gatewayOffset %d is no host's address in %s: correct it", c.source.GatewayOffset, cidr)
	}
	if gateway.IsValid() || !c.source.FromHost() {
		return gateway, nil
	}
	hops := slices.DeleteFunc(slices.Clone(port.gateways), func(a netip.Addr) bool { return !cidr.Contains(a) })
	if len(hops) == 0 && c.source.IPv6 { // Routers advertise their link-local address.
		hops = slices.DeleteFunc(slices.Clone(port.gateways), func(a netip.Addr) bool { return !a.Is6() || !a.IsLinkLocalUnicast() })
	}
	switch {
	case len(hops) == 1:
		return hops[0], nil
	case len(c.source.Routes) == 0:
		return netip.Addr{}, nil
	case len(hops) == 0:
		return netip.Addr{}, fmt.Errorf("its routes need a gateway, and the host has no route through one in %s: set gatewayOffset", cidr)
	}
	return netip.Addr{}, fmt.Errorf("its routes need one gateway, and the host has %s: set gatewayOffset", list(hops))
}

func list[T netip.Addr | netip.Prefix](all []T) string { return strings.Join(texts(all), " and ") }
