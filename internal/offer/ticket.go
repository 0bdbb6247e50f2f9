package offer

import (
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// A ticket is an offer of type follow. As published it stands for all of a node's rails. In a prepared claim it has
// the same name, and only the rails of its pod's GPUs.

// Followed is one rail of a ticket.
type Followed struct {
	// Base is the name that the rail has when it is published.
	Base string
	Rail Rail
	// Devices are the IDs of its members.
	Devices []string
}

// IsTicket tells whether the offer follows a pod's GPUs.
func (o Offer) IsTicket() bool { return o.Type == v1alpha1.TypeFollow }

// Parts gives the rails of a ticket, in rail order. Any other offer is its own only part.
func (o Offer) Parts() []Offer {
	if len(o.Followed) == 0 {
		return []Offer{o}
	}
	var rails []Offer
	for _, f := range o.Followed {
		members := slices.DeleteFunc(slices.Clone(o.Members), func(m Member) bool { return !slices.Contains(f.Devices, m.Device.ID) })
		rails = append(rails, Offer{Base: f.Base, Slot: -1, Group: railsGroup, Type: v1alpha1.TypeRail, Members: members, Rail: &f.Rail})
	}
	return rails
}

// Parts gives those of all the offers.
func Parts(offers []Offer) []Offer {
	var parts []Offer
	for _, o := range offers {
		parts = append(parts, o.Parts()...)
	}
	return parts
}

// PartWith gives the first of Parts that has a member of the offer.
func (o Offer) PartWith(m Member) Offer {
	for _, part := range o.Parts() {
		if part.hasDeviceOf(m) {
			return part
		}
	}
	return o
}

// GPUsOf lists the GPUs for which a ticket has a member.
func (o Offer) GPUsOf(m Member) []string {
	var gpus []string
	for _, f := range o.Followed {
		if slices.Contains(f.Devices, m.Device.ID) {
			gpus = append(gpus, f.Rail.GPU)
		}
	}
	return gpus
}

// Follows tells whether a ticket has the rails of exactly these GPUs, each of which is given once.
func (o Offer) Follows(gpus []string) bool {
	other := func(f Followed) bool { return !slices.Contains(gpus, f.Rail.GPU) }
	return len(o.Followed) == len(gpus) && !slices.ContainsFunc(o.Followed, other)
}

// withRails gives a ticket these rails. A NIC that several GPUs share is a member once.
func (o Offer) withRails(rails []Offer) Offer {
	o.Members, o.Followed = nil, nil
	for _, rail := range rails {
		f := Followed{Base: rail.Base, Rail: *rail.Rail}
		for _, m := range rail.Members {
			f.Devices = append(f.Devices, m.Device.ID)
			if !o.hasDeviceOf(m) {
				o.Members = append(o.Members, m)
			}
		}
		o.Followed = append(o.Followed, f)
	}
	return o
}

// rail describes the rail that an offer is or, for a ticket, the worst of its rails. It is nil for other offers.
func (o Offer) rail() *Rail {
	if len(o.Followed) == 0 {
		return o.Rail
	}
	worst := o.Followed[0].Rail
	for _, f := range o.Followed[1:] {
		worst.Index, worst.GPU = -1, ""
		if distanceOf(f.Rail) > distanceOf(worst) {
			worst.Distance = f.Rail.Distance
		}
	}
	return &worst
}

func distanceOf(r Rail) topology.Distance {
	distance, _ := topology.ParseDistance(r.Distance) // Unknown gives System.
	return distance
}

// nicCount is the number of devices in an offer or, for a ticket, in its smallest rail.
func (o Offer) nicCount() int {
	count := len(o.Members)
	for _, f := range o.Followed {
		count = min(count, len(f.Devices))
	}
	return count
}
