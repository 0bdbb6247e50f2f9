package offer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Plan is what a node offers, and why.
type Plan struct {
	// Offers are in the order in which they are published.
	Offers []Offer
	// Devices has every RDMA device of the host, in the inventory's order.
	Devices []Status
	// GPUs are the host's, in rail order.
	GPUs []inventory.PCIFunction
	// Pairings has an entry for each GPU that has NICs, whether or not it is offered as a rail.
	Pairings []Pairing
	// RailsError says why no GPU could be paired, such as a topology file for another machine.
	RailsError error
	// Following tells of the tickets that stand in for rails.
	Following Following
	// Ports are the physical NICs, as the RDMANode's status should have them.
	Ports []v1alpha1.NodePort
	// LostAddresses has the IDs of the NICs that are up on the host, and lack an address or gateway that they had.
	LostAddresses []string
	// SubnetProblems tell of NICs that have no subnet, or a doubtful one.
	SubnetProblems []error

	in     Input
	links  []Link
	byID   map[string]*Status
	byName map[string]Offer
	// shares is by Base, and leaves out retired offers.
	shares map[string]int
	// ports are in the order of their positions. noSubnet says why a grant lacks the subnet that its rule asks for.
	ports    []*physicalPort
	noSubnet map[grantKey]error
}

// Status is what became of a device.
type Status struct {
	// Device is as the inventory gave it, except that a hidden VF or SF without ports has borrowed its PF's.
	Device inventory.Device
	// State is the port state that counts. A VF or SF has its PF's if that is not active, or if its own link is down
	// only until a pod has it.
	State inventory.PortState
	// Fault says why the device is unhealthy, and is empty if it is healthy.
	Fault string
	// Degraded is that of its link.
	Degraded Degradation
	// Grants has one entry, or one for each bundle. It is empty if the policy does not offer the device.
	Grants []policy.Grant
	// Offered is true if any offer includes the device. If not, Reason says why.
	Offered bool
	Reason  string
}

// Build works out a node's offers.
func Build(in Input) *Plan {
	if in.Policy == nil {
		in.Policy = &policy.Policy{}
	}
	if in.Subnets == nil {
		in.Subnets = Subnets(in.Host)
	}
	p := &Plan{in: in, byID: map[string]*Status{}, byName: map[string]Offer{}, shares: map[string]int{}}
	p.unfoldTickets()
	p.judgeDevices()
	p.judgeLinks()
	rails := p.rails()
	p.assignSubnets(rails)
	shaped := p.shape(slices.Concat(p.singles(rails), p.bundles()), rails)
	p.Offers = p.follow(p.honourHolds(p.withhold(shaped)))
	// The scheduler takes the first that fits. So devices that can send come first, and then slot by slot, so that a
	// request for two devices gets two NICs and not two slots of one.
	slices.SortStableFunc(p.Offers, func(a, b Offer) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(rank(a), rank(b)), cmp.Compare(max(a.Slot, 0), max(b.Slot, 0)))
	})
	for _, o := range p.Offers {
		p.byName[o.Name()] = o
		if !o.Retired {
			p.shares[o.Base] += max(o.Capacity, 1)
		}
	}
	for _, o := range p.Supply() {
		for _, m := range o.Members {
			if s := p.byID[m.Device.ID]; s != nil {
				s.Offered, s.Reason = true, ""
			}
		}
	}
	return p
}

// rank is 1 for an offer that cannot send. Rails keep their order, which is that of their GPUs.
func rank(o Offer) int {
	if o.Rail != nil || slices.ContainsFunc(o.Members, CanSend) {
		return 0
	}
	return 1
}

// Topology is the policy's topology file for NCCL. It is nil if there is none, or if it does not fit the node.
func (p *Plan) Topology() []byte {
	if p.RailsError != nil {
		return nil
	}
	return p.in.Policy.Topology
}

// Host is the inventory that the plan was made from.
func (p *Plan) Host() *inventory.Host { return p.in.Host }

// Device returns the status of the device with this ID, or nil if the host has none.
func (p *Plan) Device(id string) *Status { return p.byID[id] }

// Find returns the offer with this name.
func (p *Plan) Find(name string) (Offer, bool) {
	o, found := p.byName[name]
	return o, found
}

// Resolve is Find, but also knows a name that the scheduler chose just before a shared offer changed between slots
// and consumable capacity. Its meaning is the same, and Shares keeps the two shapes from adding up.
func (p *Plan) Resolve(name string) (Offer, bool) {
	if o, found := p.byName[name]; found {
		o.Retired = o.Retired && p.shares[o.Base] == 0
		return o, true
	}
	if o, found := p.byName[name+"-0"]; found && o.Slot == 0 && !o.Retired {
		o.Slot, o.Capacity = -1, p.shares[o.Base]
		return o, true
	}
	cut := strings.LastIndexByte(name, '-')
	slot, err := strconv.ParseUint(name[cut+1:], 10, 16)
	o, found := p.byName[name[:max(cut, 0)]]
	if !found || o.Capacity == 0 || o.Retired || err != nil {
		return Offer{}, false
	}
	o.Slot, o.Capacity = int(slot), 0
	return o, o.Name() == name
}

// Shares is how many allocations an offer can have at once, over all its slots.
func (p *Plan) Shares(o Offer) int {
	if o.Rail != nil && p.Following.Tickets > 0 {
		return p.Following.railShares(o)
	}
	return max(p.shares[o.Base], 1)
}

// Fault says why an offer is unhealthy. It is empty for a healthy one.
func (p *Plan) Fault(o Offer) string {
	for _, m := range o.Members {
		if s := p.status(m); s.Fault != "" {
			return Describe(s.Device) + ": " + s.Fault
		}
	}
	return ""
}

// status is the member's device as it is now or, if it has vanished, as it last was.
func (p *Plan) status(m Member) *Status {
	if s := p.byID[m.Device.ID]; s != nil {
		return s
	}
	return &Status{Device: m.Device, State: inventory.Down, Fault: "the device is gone from the host"}
}

// Describe names a device for an operator, who knows its cable by the interface.
func Describe(d inventory.Device) string {
	known := []string{cmp.Or(d.PCI.Address, d.ID)}
	if d.Bond != "" {
		known = append(known, d.Bond)
	} else {
		known = append(known, d.Netdevs...)
	}
	return fmt.Sprintf("%s (%s)", d.Name, strings.Join(known, ", "))
}

func (p *Plan) judgeDevices() {
	health := newHealth(p.in)
	nodeLinks := NodeInterfaces(p.in.Host, p.in.NodeAddresses)
	hasSFs := map[string]bool{}
	for _, d := range p.in.Host.Devices {
		hasSFs[d.PF] = hasSFs[d.PF] || d.Function == inventory.SF
	}
	p.Devices = make([]Status, 0, len(p.in.Host.Devices))
	for _, d := range p.in.Host.Devices {
		if MadeForPod(d.Name) {
			continue
		}
		s := Status{Device: withParentPort(d, health.parents)}
		situation := policy.Situation{
			Exclusive: p.in.Host.Exclusive, VerbsLoaded: p.in.Host.VerbsLoaded, HasSFs: d.Function == inventory.PF && hasSFs[d.PCI.Address],
		}
		for _, name := range d.Netdevs {
			situation.NodeAddress = cmp.Or(situation.NodeAddress, nodeLinks[name])
		}
		decision := p.in.Policy.Decide(s.Device, situation)
		s.Grants, s.Reason = decision.Grants, decision.Reason
		if d.ID == "" {
			s.Grants, s.Reason = nil, cmp.Or(d.Unreadable, "is a soft device in another network namespace")
		}
		s.State, s.Fault = health.judge(s.Device, s.Grants)
		if fault, ok := p.in.Recovering[d.ID]; ok {
			s.State, s.Fault = fault.State, fault.Cause
		}
		p.Devices = append(p.Devices, s)
		if d.ID != "" {
			p.byID[d.ID] = &p.Devices[len(p.Devices)-1]
		}
	}
}

// NodeInterfaces maps each interface that carries one of the addresses, or lies beneath one that does, to it.
func NodeInterfaces(host *inventory.Host, addresses []netip.Addr) map[string]string {
	found := map[string]string{}
	for _, n := range host.Netdevs {
		for _, prefix := range n.Addresses {
			if slices.Contains(addresses, prefix.Addr()) {
				for _, name := range append([]string{n.Name}, n.Lower...) {
					found[name] = prefix.Addr().String()
				}
			}
		}
	}
	return found
}

// Subnets maps each of the host's addresses to its subnet.
func Subnets(host *inventory.Host) map[netip.Addr]string {
	subnets := map[netip.Addr]string{}
	for _, n := range host.Netdevs {
		for _, prefix := range n.Addresses {
			subnets[prefix.Addr()] = prefix.Masked().String()
		}
	}
	return subnets
}

// singles offers each device that is in no bundle, unless a rail has it to itself.
func (p *Plan) singles(rails []Offer) []Offer {
	onRail := map[string]bool{}
	for _, rail := range rails {
		for _, m := range rail.Members {
			onRail[m.Device.ID] = m.Grant.Dedicated()
		}
	}
	var offers []Offer
	for _, s := range p.Devices {
		d := s.Device
		if len(s.Grants) == 0 || s.Grants[0].Bundle || onRail[d.ID] {
			continue
		}
		label, group := d.ID, ""
		if d.Function != inventory.Virtual {
			label = "pci-" + d.ID
		}
		if d.PF != "" { // A change in two slices rewrites a whole pool, so each PF has its own.
			group = "pf-" + dnsLabel(d.PF, 32)
		}
		offers = append(offers, newOffer(v1alpha1.TypeSingle, label, group, []Member{{d, s.Grants[0]}}, nil))
	}
	return offers
}

func (p *Plan) bundles() []Offer {
	var rules []string
	members := map[string][]Member{}
	for _, s := range p.Devices {
		for _, g := range s.Grants {
			if !g.Bundle {
				continue
			}
			if members[g.Origin.Rule] == nil {
				rules = append(rules, g.Origin.Rule)
			}
			members[g.Origin.Rule] = append(members[g.Origin.Rule], Member{s.Device, g})
		}
	}
	offers := make([]Offer, 0, len(rules))
	for _, rule := range rules {
		offers = append(offers, newOffer(v1alpha1.TypeBundle, "bundle-"+rule, "bundles", members[rule], nil))
	}
	return offers
}
