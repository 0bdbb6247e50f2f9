package offer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// Pairing is a GPU with its nearest NICs.
type Pairing struct {
	Index    int
	GPU      inventory.PCIFunction
	Distance topology.Distance
	// Devices are those of the rail or, if there is a Reason, those that it would have had.
	Devices []inventory.Device
	// Reason says why the GPU has no rail.
	Reason string
}

// Distances measures on the plan's host, with the policy's topology file.
func (p *Plan) Distances() topology.Map {
	return topology.Map{Host: p.in.Host, Hint: p.in.Policy.Hint}
}

// rails pairs GPUs with physical NICs, and gives each rail one device of each of its NICs.
func (p *Plan) rails() []Offer {
	p.GPUs = topology.GPUs(p.in.Host.PCI, p.in.Policy.Accelerators)
	if p.in.Policy.NoRails || len(p.GPUs) == 0 {
		return nil
	}
	nics, devices := p.railCandidates()
	if len(nics) == 0 {
		return nil
	}
	paired, err := p.Distances().Pair(p.GPUs, nics)
	if err != nil {
		p.RailsError = err
		return nil
	}
	var offers []Offer
	owner := map[string]string{} // The GPU whose rail has a dedicated device.
	// Of two GPUs that want one dedicated device, the nearer gets it.
	slices.SortStableFunc(paired, func(a, b topology.Rail) int { return cmp.Compare(a.Distance, b.Distance) })
	for _, rail := range paired {
		pairing := Pairing{Index: rail.Index, GPU: rail.GPU, Distance: rail.Distance}
		var members []Member
		for _, nic := range rail.NICs {
			free := slices.IndexFunc(devices[nic], func(s *Status) bool { return owner[s.Device.ID] == "" })
			s := devices[nic][max(free, 0)]
			if free < 0 {
				pairing.Reason = fmt.Sprintf("its NIC %s is dedicated to the rail of GPU %s: share the NIC or create VFs on it with spec.virtualFunctions",
					Describe(s.Device), owner[s.Device.ID])
			}
			pairing.Devices = append(pairing.Devices, s.Device)
			members = append(members, Member{s.Device, s.Grants[0]})
		}
		p.Pairings = append(p.Pairings, pairing)
		if pairing.Reason != "" {
			continue
		}
		for _, m := range members {
			if m.Grant.Dedicated() {
				owner[m.Device.ID] = rail.GPU.Address
			}
		}
		offers = append(offers, newRail(members, &Rail{Index: rail.Index, Count: len(p.GPUs), GPU: rail.GPU.Address, Distance: rail.Distance.String()}))
	}
	slices.SortFunc(p.Pairings, func(a, b Pairing) int { return cmp.Compare(a.Index, b.Index) })
	slices.SortFunc(offers, func(a, b Offer) int { return cmp.Compare(a.Rail.Index, b.Rail.Index) })
	return offers
}

func newRail(members []Member, rail *Rail) Offer {
	return newOffer(v1alpha1.TypeRail, fmt.Sprintf("rail-%d", rail.Index), railsGroup, members, rail)
}

// railCandidates folds the devices in the general classes onto physical NICs.
func (p *Plan) railCandidates() ([]topology.NIC, map[string][]*Status) {
	links := p.cardLinks()
	var order []string
	devices := map[string][]*Status{}
	for i := range p.Devices {
		s := &p.Devices[i]
		if len(s.Grants) == 0 || s.Grants[0].Bundle || s.Grants[0].Pool != "" || s.Device.PCI.Address == "" || quirks.OnAccelerator(s.Device) {
			continue
		}
		id := PortID(s.Device)
		if devices[id] == nil {
			order = append(order, id)
		}
		devices[id] = append(devices[id], s)
	}
	nics := make([]topology.NIC, 0, len(order))
	for _, id := range order {
		// VFs come before their PF, whose Index is -1, and in their own order.
		slices.SortStableFunc(devices[id], func(a, b *Status) int {
			return cmp.Compare(uint(a.Device.Index), uint(b.Device.Index)) // As unsigned, -1 sorts last.
		})
		nic := topology.NIC{ID: id, PCI: links.physical(devices[id][0].Device)}
		for _, s := range devices[id] {
			port, _ := s.Device.BestPort()
			nic.LinkLayer = cmp.Or(nic.LinkLayer, port.LinkLayer)
			nic.RateGbps = max(nic.RateGbps, p.rate(s), p.in.BestRates[s.Device.ID])
		}
		if nic.RateGbps == 0 {
			nic.RateGbps = links.impliedRate(nic.PCI)
		}
		nic.RateGbps = p.pairingRate(devices[id], nic.RateGbps, links)
		nic.BondedPorts = bondedPorts(p.in.Host, nic.PCI.Address)
		nics = append(nics, nic)
	}
	return links.withoutUncabled(nics), devices
}

// bondedPorts counts the ports that the RDMA device of a PF sends on. When a card bonds its ports in hardware, one
// device is left for all of them, and it shows the rate of one. A port counts whether or not its link is up.
func bondedPorts(host *inventory.Host, pf string) int {
	bond := ""
	hasDevice := map[string]bool{}
	for _, d := range host.Devices {
		hasDevice[d.PCI.Address] = true
		if d.PCI.Address == pf {
			bond = cmp.Or(bond, d.Bond)
		}
	}
	i := slices.IndexFunc(host.Netdevs, func(n inventory.Netdev) bool { return n.Name == bond })
	if i < 0 {
		return 0
	}
	card, _, _ := strings.Cut(pf, ".")
	ports := 1
	for _, n := range host.Netdevs {
		onCard := strings.HasPrefix(n.PCI.Address, card+".")
		if onCard && !hasDevice[n.PCI.Address] && slices.Contains(host.Netdevs[i].Lower, n.Name) {
			ports++
		}
	}
	return ports
}

// rate is the device's present rate or, while its link is down and reports a false one, its last or its PF's.
func (p *Plan) rate(s *Status) int {
	if port, ok := s.Device.BestPort(); ok && port.State != inventory.Down && port.RateGbps > 0 {
		return port.RateGbps
	}
	if pf := p.byID[s.Device.PF]; pf != nil && pf != s {
		return cmp.Or(p.in.BestRates[s.Device.ID], p.rate(pf))
	}
	return p.in.BestRates[s.Device.ID]
}
