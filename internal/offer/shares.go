package offer

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	defaultShares = 128
	// Slots are few by default, because the scheduler tries every combination of them before it refuses a claim.
	defaultSlots = 8
	maxSlots     = 128

	// MaxPodAddresses is how many addresses IPAM may give a child interface: one of each family.
	MaxPodAddresses = 2
)

// shape gives each shared offer its capacity or its slots, and appends the rails, which take one share each.
func (p *Plan) shape(general, rails []Offer) []Offer {
	heldSlots := map[string]bool{}
	heldWhole := map[string]bool{}
	for _, held := range p.in.Held {
		heldSlots[held.Base] = heldSlots[held.Base] || held.Slot >= 0
		heldWhole[held.Base] = heldWhole[held.Base] || held.Slot < 0
	}
	room := p.newRoom(general)
	p.reserveForEarlierRails(room, rails)
	rails = slices.DeleteFunc(rails, func(rail Offer) bool {
		lack := room.addresses.lack(rail)
		if lack == "" && room.take(rail, 1, false) == 1 {
			return false
		}
		p.explain(rail, lack)
		p.explainRail(rail, cmp.Or(lack, "its NIC has no GID slot or VLAN left for another pod"))
		return true
	})
	p.shareRails(room, rails)
	var offers []Offer
	for _, o := range general {
		lack := room.addresses.lack(o)
		if lack != "" {
			room.take(o, 0, true)
			p.explain(o, lack)
			continue
		}
		if o.Dedicated() {
			room.take(o, 1, true)
			offers = append(offers, o)
			continue
		}
		// Pods may ask for several units of a device plugin's resource, and one request takes an offer only once.
		consumable := p.in.Features.ConsumableCapacity && (o.Type != v1alpha1.TypeBundle || o.Members[0].Grant.DevicePlugin == nil)
		// An offer keeps its shape while it is held, or the scheduler would count the same shares twice.
		slots := heldSlots[o.Base] || !consumable && !heldWhole[o.Base]
		wanted := cmp.Or(o.Members[0].Grant.Shares, defaultShares)
		if slots {
			wanted = min(cmp.Or(o.Members[0].Grant.Shares, defaultSlots), maxSlots)
		}
		shares := room.take(o, wanted, true)
		switch {
		case shares == 0:
			p.explain(o, "has no GID slot or VLAN left for a pod's interface")
		case slots:
			for slot := range shares {
				o.Slot = slot
				offers = append(offers, o)
			}
		default:
			o.Capacity = shares
			offers = append(offers, o)
		}
	}
	return append(offers, rails...)
}

// reserveForEarlierRails keeps the room of pods whose rail has a NIC that its GPU is no longer paired with. On the NICs
// that it still is paired with, the rail that waits for them does that.
func (p *Plan) reserveForEarlierRails(r room, rails []Offer) {
	for _, held := range p.in.Held {
		if held.Rail == nil {
			continue
		}
		for _, rail := range rails {
			if rail.Rail.GPU == held.Rail.GPU {
				held.Members = slices.DeleteFunc(slices.Clone(held.Members), rail.hasDeviceOf)
			}
		}
		r.take(held, 1, false)
	}
}

func (o Offer) hasDeviceOf(m Member) bool {
	return slices.ContainsFunc(o.Members, func(own Member) bool { return own.Device.ID == m.Device.ID })
}

// explainRail says why a GPU's rail is not offered.
func (p *Plan) explainRail(rail Offer, reason string) {
	i := slices.IndexFunc(p.Pairings, func(x Pairing) bool { return x.Index == rail.Rail.Index })
	p.Pairings[i].Reason = reason
}

func (p *Plan) explain(o Offer, reason string) {
	for _, m := range o.Members {
		if s := p.byID[m.Device.ID]; s != nil {
			s.Reason = reason
		}
	}
}

// room tracks how many more pod interfaces fit on each device, and how many offers have yet to take theirs.
type room struct {
	gids, vlansUsed, waiting map[string]int
	addresses                addressRoom
}

func (p *Plan) newRoom(general []Offer) room {
	r := room{map[string]int{}, map[string]int{}, map[string]int{}, p.newAddressRoom(general)}
	for id, s := range p.byID {
		r.gids[id] = countFreeGIDSlots(s.Device)
	}
	for _, o := range general {
		for _, m := range o.Members {
			if m.Grant.Interface.Child() {
				r.waiting[m.Device.ID]++
			}
		}
	}
	return r
}

// take grants an offer up to the wanted shares. Bundles that overlap divide a device's room evenly.
func (r room) take(o Offer, wanted int, divide bool) int {
	bounded := slices.DeleteFunc(slices.Clone(o.Members), func(m Member) bool {
		return m.Grant.Dedicated() || !m.Grant.Interface.Child()
	})
	wanted = min(wanted, r.addresses.fits(o, divide))
	for _, m := range bounded {
		id := m.Device.ID
		free := r.gids[id] / countGIDSlotsPerPod(m.Grant)
		if divide {
			free /= r.waiting[id]
		}
		if m.Grant.Interface.Mode == v1alpha1.InterfaceVLAN {
			free = min(free, len(m.Grant.Interface.VLANs)-r.vlansUsed[id])
		}
		wanted = max(min(wanted, free), 0)
	}
	r.addresses.take(o, wanted, divide)
	for _, m := range bounded {
		r.gids[m.Device.ID] -= wanted * countGIDSlotsPerPod(m.Grant)
		if m.Grant.Interface.Mode == v1alpha1.InterfaceVLAN {
			r.vlansUsed[m.Device.ID] += wanted
		}
		if divide {
			r.waiting[m.Device.ID]--
		}
	}
	return wanted
}

// countFreeGIDSlots is how many addresses of pods the GID table holds, beside the host's own and the headroom for more.
func countFreeGIDSlots(d inventory.Device) int {
	slots := math.MaxInt32
	for _, port := range HostOnly(d).Ports {
		if port.LinkLayer == inventory.Ethernet && !d.IWARP {
			versions := port.RoCEVersionCount()
			slots = min(slots, (port.GIDTableSize-len(port.GIDs))/versions-gidtable.Headroom(port.GIDTableSize, versions))
		}
	}
	return max(slots, 0)
}

// CountPodAddresses is how many addresses a child interface can have, with its link-local one. hasIPAM and subnetCount
// are those of its grant.
func CountPodAddresses(hasIPAM bool, subnetCount int) int {
	if hasIPAM {
		return 1 + MaxPodAddresses
	}
	return 1 + max(subnetCount, 1)
}

// countGIDSlotsPerPod adds one slot for the gap that a pod can leave, since its index must be free on its other NICs too.
func countGIDSlotsPerPod(grant policy.Grant) int {
	return CountPodAddresses(grant.Interface.IPAM != nil, len(grant.Subnets)) + 1
}

// honourHolds keeps publishing what claims hold, and withholds the offers that would replace it.
func (p *Plan) honourHolds(offers []Offer) []Offer {
	current := map[string]bool{}
	bases := map[string]bool{}
	for _, o := range offers {
		current[o.Name()], bases[o.Base] = true, true
	}
	holders := map[string]int{}
	for _, held := range p.in.Held {
		holders[held.Name()]++
	}
	var retired, outdated []Offer
	for _, held := range p.in.Held {
		if current[held.Name()] {
			continue
		}
		current[held.Name()] = true
		// With no share to spare, the scheduler puts no new claim under a rule that is no longer in force.
		held.Retired, held.Capacity = true, min(held.Capacity, holders[held.Name()])
		retired = append(retired, held)
		if !bases[held.Base] {
			outdated = append(outdated, held)
		}
	}
	offers = slices.DeleteFunc(offers, func(o Offer) bool {
		i := slices.IndexFunc(outdated, o.waitsFor)
		if i < 0 || holders[o.Name()] > 0 {
			return false
		}
		reason := fmt.Sprintf("waits until no claim holds its earlier offer %s", outdated[i].Name())
		p.explain(o, reason)
		if o.Rail != nil {
			p.explainRail(o, reason)
		}
		return true
	})
	slices.SortFunc(retired, func(a, b Offer) int { return cmp.Compare(a.Name(), b.Name()) })
	return append(offers, retired...)
}

// waitsFor tells whether o takes the place of an earlier offer, or needs a device that the earlier one has to itself.
// Rails and bundles overlap by design, so only that of the same GPU or rule takes another's place. A GPU has one rail at
// a time, even if the two have no NIC in common.
func (o Offer) waitsFor(earlier Offer) bool {
	_, excludes := earlier.Excludes(o)
	switch {
	case excludes:
		return true
	case o.Rail != nil || earlier.Rail != nil:
		return o.Rail != nil && earlier.Rail != nil && o.Rail.GPU == earlier.Rail.GPU
	case !slices.ContainsFunc(o.Members, earlier.hasDeviceOf):
		return false
	case o.Type == v1alpha1.TypeBundle && earlier.Type == v1alpha1.TypeBundle:
		return o.Members[0].Grant.Origin.Rule == earlier.Members[0].Grant.Origin.Rule
	}
	return true
}
