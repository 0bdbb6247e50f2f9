package offer

import (
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// parent is the link that the VFs and SFs of one PF send through.
type parent struct {
	port inventory.Port
	// name is what a VF's fault calls it.
	name string
}

// parents are by the PF's PCI address. One without an RDMA device has a port made from its interface.
type parents map[string]parent

func findParents(host *inventory.Host) parents {
	found := parents{}
	set := func(address string, port inventory.Port) {
		found[address] = parent{port, "the port of its PF " + address}
	}
	cards := cards{hasDevice: map[string]bool{}, switchdev: map[string]bool{}}
	for _, n := range host.Netdevs {
		if n.Representor {
			cards.switchdev[n.PCI.Address] = true
		}
		if isPhysicalPort(n) && found[n.PCI.Address].port.State != inventory.Active {
			set(n.PCI.Address, inventory.Port{Number: 1, LinkLayer: n.LinkLayer, State: linkState(n.Carrier)})
		}
	}
	for _, d := range host.Devices {
		if d.Function != inventory.PF || d.Representor || d.SMI || d.Soft != "" {
			continue
		}
		cards.hasDevice[d.PCI.Address] = true
		if quirks.RawOnly(d) {
			cards.switchdev[d.PCI.Address] = true
		}
		if port, ok := livePort(d); ok {
			set(d.PCI.Address, port)
		}
	}
	for _, n := range host.Netdevs {
		if n.Kind == "bond" {
			found.followBond(n, host.Netdevs, cards)
		}
	}
	return found
}

func isPhysicalPort(n inventory.Netdev) bool {
	return n.Function == inventory.PF && !n.Representor && len(n.Lower) == 0
}

func linkState(carrier bool) inventory.PortState {
	if carrier {
		return inventory.Active
	}
	return inventory.Down
}

// livePort is the best port or, if that is not active, any that is. A VF needs no GID of its PF's.
func livePort(d inventory.Device) (inventory.Port, bool) {
	best, ok := d.BestPort()
	active := slices.IndexFunc(d.Ports, func(p inventory.Port) bool { return p.State == inventory.Active })
	if best.State != inventory.Active && active >= 0 {
		return d.Ports[active], true
	}
	return best, ok
}

// followBond gives the legs of a bond its state, if the card offloads it (VF LAG): the VFs of each leg then send over
// any. Under a bond that is only the host's, they still depend on their own leg.
func (ps parents) followBond(bond inventory.Netdev, netdevs []inventory.Netdev, cards cards) {
	var legs []inventory.Netdev
	for _, n := range netdevs {
		if isPhysicalPort(n) && slices.Contains(bond.Lower, n.Name) {
			legs = append(legs, n)
		}
	}
	if !cards.offload(legs) {
		return
	}
	state := linkState(bond.Carrier && slices.ContainsFunc(legs, func(n inventory.Netdev) bool { return n.Carrier }))
	for _, leg := range legs {
		port := ps[leg.PCI.Address].port
		port.State = state
		ps[leg.PCI.Address] = parent{port, "the bond " + bond.Name + " of its PF " + leg.PCI.Address}
	}
}

// cards has what tells of a card's mode, by the address of each PF.
type cards struct {
	hasDevice map[string]bool
	// switchdev is true for a PF with representors, or whose device has no GID table.
	switchdev map[string]bool
}

// offload tells whether the legs of a bond are functions of one Ethernet card that has joined them. That takes
// switchdev mode, and may leave one RDMA device for all legs.
func (c cards) offload(legs []inventory.Netdev) bool {
	functions, slots := map[string]bool{}, map[string]bool{}
	devices, switchdev := 0, true
	for _, leg := range legs {
		address := leg.PCI.Address
		slot, _, _ := strings.Cut(address, ".")
		functions[address], slots[slot] = true, true
		switchdev = switchdev && c.switchdev[address]
		if c.hasDevice[address] {
			devices++
		}
	}
	return len(functions) > 1 && len(slots) == 1 && legs[0].LinkLayer == inventory.Ethernet && (switchdev || devices == 1)
}
