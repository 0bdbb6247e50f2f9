package offer

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// Needs lists the blocks that the policy calls for, and those of the offers that claims hold, in a fixed order.
func (p *Plan) Needs() []subnet.Need {
	needs := NeedsOf(p.in.Held)
	for _, s := range p.Devices {
		for _, g := range s.Grants {
			for _, sub := range g.Subnets {
				needs = append(needs, sub.Need())
			}
		}
	}
	return SortNeeds(needs)
}

// NeedsOf lists the blocks that offers draw on, with repeats.
func NeedsOf(offers []Offer) []subnet.Need {
	var needs []subnet.Need
	for _, o := range offers {
		for _, m := range o.Members {
			for _, sub := range m.Grant.Subnets {
				needs = append(needs, sub.Need())
			}
		}
	}
	return needs
}

// SortNeeds also drops repeats.
func SortNeeds(needs []subnet.Need) []subnet.Need {
	slices.SortFunc(needs, func(a, b subnet.Need) int {
		return cmp.Or(a.CIDR.Compare(b.CIDR), cmp.Compare(a.StartOffset, b.StartOffset), cmp.Compare(a.Size, b.Size))
	})
	return slices.Compact(needs)
}

// Block returns the block that serves a need, or an error that says why there is none.
func (p *Plan) Block(need subnet.Need) (subnet.Block, error) {
	record := p.in.Record
	if record == nil {
		first := subnet.At(need.CIDR, need.StartOffset)
		return subnet.Block{CIDR: need.CIDR, First: first, Last: subnet.Add(first, int64(need.Size)-1)}, nil
	}
	block, granted := record.Blocks[need]
	if !granted {
		return block, fmt.Errorf("has no address block of %s yet: %s", need.CIDR, cmp.Or(record.Unavailable,
			"if this lasts, the controller is down, or the condition Addresses of RDMAPolicy "+p.in.Policy.Name+" says why"))
	}
	return block, nil
}

// portInBlock names a NIC's part of a block.
type portInBlock struct {
	port  string
	first netip.Addr
}

// addressRoom tracks how many addresses each NIC has left of its blocks, and how many offers have yet to take theirs.
type addressRoom struct {
	plan          *Plan
	free, waiting map[portInBlock]int
}

// newAddressRoom splits each block evenly over its NICs. What is left over goes to the first, which are the rails'.
func (p *Plan) newAddressRoom(general []Offer) addressRoom {
	r := addressRoom{p, map[portInBlock]int{}, map[portInBlock]int{}}
	sharers := map[netip.Addr][]portInBlock{}
	size := map[netip.Addr]int{}
	for _, port := range p.ports {
		for _, s := range port.devices {
			for _, g := range s.Grants {
				for _, sub := range g.Subnets {
					block, err := p.Block(sub.Need())
					part := portInBlock{port.id, block.First}
					if err == nil && !slices.Contains(sharers[block.First], part) {
						sharers[block.First] = append(sharers[block.First], part)
						size[block.First] = sub.Size - len(block.Conflicts)
					}
				}
			}
		}
	}
	for first, parts := range sharers {
		for i, part := range parts {
			r.free[part] = (size[first] + len(parts) - 1 - i) / len(parts)
		}
	}
	for _, o := range general {
		for part := range r.cost(o) {
			r.waiting[part]++
		}
	}
	return r
}

// cost is the addresses that one share of an offer takes. It leaves out blocks that only earlier claims use.
func (r addressRoom) cost(o Offer) map[portInBlock]int {
	cost := map[portInBlock]int{}
	for _, m := range o.Members {
		for _, sub := range m.Grant.Subnets {
			block, _ := r.plan.Block(sub.Need()) // Without one, the part is not in free.
			part := portInBlock{PortID(m.Device), block.First}
			if _, counted := r.free[part]; counted {
				cost[part] += max(interfacesOf(m), 1)
			}
		}
	}
	return cost
}

// lack says why a pod on an offer could get no address. It is empty if one could.
func (r addressRoom) lack(o Offer) string {
	for _, m := range o.Members {
		lack := r.memberLack(o, m)
		if lack != "" && (o.Rail != nil || len(o.Members) > 1) {
			return Describe(m.Device) + " " + lack
		}
		if lack != "" {
			return lack
		}
	}
	return ""
}

func (r addressRoom) memberLack(o Offer, m Member) string {
	err := r.plan.noSubnet[grantKey{m.Device.ID, m.Grant.Origin.Rule}]
	if err != nil {
		return err.Error()
	}
	for _, sub := range m.Grant.Subnets {
		block, err := r.plan.Block(sub.Need())
		if err != nil {
			return err.Error()
		}
		part := portInBlock{PortID(m.Device), block.First}
		if r.free[part] < r.cost(o)[part] {
			return fmt.Sprintf("has no address left of the node's %d in %s: raise perNode in %s", sub.Size, sub.CIDR, m.Grant.Origin)
		}
	}
	return ""
}

// fits is how many shares of an offer have addresses. With divide, it leaves the offers that wait their part.
func (r addressRoom) fits(o Offer, divide bool) int {
	shares := math.MaxInt32
	for part, cost := range r.cost(o) {
		fit := r.free[part] / cost
		if divide {
			fit = (fit + r.waiting[part] - 1) / r.waiting[part]
		}
		shares = min(shares, fit)
	}
	return shares
}

func (r addressRoom) take(o Offer, shares int, divide bool) {
	for part, cost := range r.cost(o) {
		r.free[part] -= shares * cost
		if divide {
			r.waiting[part]--
		}
	}
}
