package offer

import (
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// cardID names a card. It has the PCI IDs, since a hypervisor may put unrelated devices into one slot.
type cardID struct{ slot, vendor, device string }

func cardOf(f inventory.PCIFunction) cardID {
	slot, _, _ := strings.Cut(f.Address, ".")
	return cardID{slot, f.Vendor, f.DeviceID}
}

// cardLinks is what the whole host shows of each card's cables. Pairing itself sees only the candidates for rails.
type cardLinks struct {
	functions map[string]inventory.PCIFunction
	parents   parents
	// rates has the best rate that any device of a card has had.
	rates map[cardID]int
	// carriers has the addresses of a card's PFs whose interfaces have carrier.
	carriers map[cardID][]string
}

func (p *Plan) cardLinks() cardLinks {
	links := cardLinks{
		functions: map[string]inventory.PCIFunction{},
		parents:   findParents(p.in.Host),
		rates:     map[cardID]int{},
		carriers:  map[cardID][]string{},
	}
	for _, f := range p.in.Host.PCI {
		links.functions[f.Address] = f
	}
	for i := range p.Devices {
		s := &p.Devices[i]
		if s.Device.Representor || s.Device.SMI {
			continue
		}
		card := cardOf(links.physical(s.Device))
		links.rates[card] = max(links.rates[card], p.rate(s), p.in.BestRates[s.Device.ID])
	}
	for _, n := range p.in.Host.Netdevs {
		if isPhysicalPort(n) && n.Carrier {
			card := cardOf(n.PCI)
			links.carriers[card] = append(links.carriers[card], n.PCI.Address)
		}
	}
	return links
}

// physical is the PF of a VF or SF, if the host shows it, and otherwise the device's own function.
func (l cardLinks) physical(d inventory.Device) inventory.PCIFunction {
	pf, found := l.functions[d.PF]
	if !found {
		return d.PCI
	}
	return pf
}

// impliedRate is for a PF of which no device shows a rate, such as the second leg of a VF LAG with idle VFs. If its VFs
// could send, it is as fast as its card. Otherwise the result is 0.
func (l cardLinks) impliedRate(pf inventory.PCIFunction) int {
	if pf.VFs == 0 || l.parents[pf.Address].port.State != inventory.Active {
		return 0
	}
	return l.rates[cardOf(pf)]
}

// withoutUncabled leaves out the ports that have never been up, on cards whose live ports are no candidates. The other
// cards stay whole, since pairing learns from them which ports of a dead card have cables.
func (l cardLinks) withoutUncabled(nics []topology.NIC) []topology.NIC {
	rated := map[cardID]bool{}
	for _, nic := range nics {
		if nic.RateGbps > 0 {
			rated[cardOf(nic.PCI)] = true
		}
	}
	return slices.DeleteFunc(nics, func(nic topology.NIC) bool {
		card := cardOf(nic.PCI)
		// Without a link layer, the port is inside a pod, and nothing is known of its link.
		if rated[card] || nic.LinkLayer == "" || slices.Contains(l.carriers[card], nic.PCI.Address) {
			return false
		}
		return l.rates[card] > 0 || len(l.carriers[card]) > 0
	})
}
