package offer

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

const (
	railsGroup   = "rails"
	ticketsGroup = "follow"
)

// Following is what rails.mode FollowGPUs makes of a node. Its rails are planned as in any mode, and then kept out of
// the slices. Tickets that claims hold count in every mode.
type Following struct {
	// Tickets is the number that the node has, and PodsPerGPU the number for each GPU.
	Tickets, PodsPerGPU int
	// Problem says why there are fewer than the policy asks for.
	Problem error

	// planned are all rails, and ready those among them that wait for no earlier offer.
	planned, ready []Offer
	// ticket is the first, if there are any.
	ticket Offer
	// held are the tickets of prepared claims.
	held []Offer
	// allocated has the names of the offers that the scheduler has given to prepared claims.
	allocated map[string]bool
}

// unfoldTickets puts the rails of held tickets among what is held, as if the scheduler had allocated them.
func (p *Plan) unfoldTickets() {
	f := &p.Following
	f.allocated = map[string]bool{}
	for _, held := range p.in.Held {
		f.allocated[held.Name()] = true
		if held.IsTicket() {
			f.held = append(f.held, held)
		}
	}
	p.in.Held = Parts(p.in.Held)
}

// shareRails takes room for each pod of a GPU beyond the first, which the rails have already. It goes round by round,
// so that GPUs on one NIC get the same.
func (p *Plan) shareRails(r room, rails []Offer) {
	f, wanted := &p.Following, p.in.Policy.PodsPerGPU
	f.planned, f.PodsPerGPU = slices.Clone(rails), wanted
	pods := map[string]int{}
	rounds := wanted
	for _, held := range p.in.Held {
		if held.Rail != nil {
			pods[held.Rail.GPU]++
			rounds = max(rounds, pods[held.Rail.GPU])
		}
	}
	for have := 1; have < rounds; have++ {
		for _, rail := range rails {
			if have >= max(f.PodsPerGPU, pods[rail.Rail.GPU]) {
				continue
			}
			got := r.take(rail, 1, false)
			if got == 0 && have < f.PodsPerGPU {
				f.PodsPerGPU = have
				f.Problem = fmt.Errorf("rails.podsPerGPU is %d, but the NICs of GPU %s have GID slots, VLANs or addresses for only %d: "+
					"lower it, or give the rule more VLANs or addresses", wanted, rail.Rail.GPU, have)
			}
		}
	}
}

// follow puts tickets in the place of rails, if the policy says so. In any mode it keeps the scheduler from allocating a
// rail that a ticket holds, since it cannot know of that.
func (p *Plan) follow(offers []Offer) []Offer {
	f, following := &p.Following, p.in.Policy.PodsPerGPU > 0
	var published []Offer
	for _, o := range offers {
		switch {
		case o.IsTicket(): // Its record has lost its rails.
		case o.Rail == nil:
			published = append(published, o)
		case following && !o.Retired:
			f.ready = append(f.ready, o)
			if f.allocated[o.Name()] {
				o.Retired = true
				published = append(published, o)
			}
		case f.allocated[o.Name()] || !p.isHeld(o):
			published = append(published, o)
		case !o.Retired:
			const reason = "waits until no claim of the class " + v1alpha1.ClassFollow + " holds it"
			p.explain(o, reason)
			p.explainRail(o, reason)
		}
	}
	if following {
		p.countTickets()
	}
	return append(published, f.tickets()...)
}

func (p *Plan) isHeld(o Offer) bool {
	return slices.ContainsFunc(p.in.Held, func(held Offer) bool { return held.Base == o.Base })
}

// countTickets counts GPUs without a rail too: kubelet may hand out any.
func (p *Plan) countTickets() {
	f := &p.Following
	if len(f.planned) == 0 {
		f.PodsPerGPU = 0
		return
	}
	ticket := Offer{Group: ticketsGroup, Type: v1alpha1.TypeFollow}.withRails(f.planned)
	i := slices.IndexFunc(ticket.Members, func(m Member) bool { return m.Grant.Dedicated() })
	if i >= 0 && p.in.Policy.PodsPerGPU > 1 {
		f.PodsPerGPU, f.ready = 0, nil
		f.Problem = fmt.Errorf("rails.podsPerGPU is %d, but %s is dedicated, so no pod can follow its GPUs: "+
			"set it to 1, or give the rails' NICs access: Shared", p.in.Policy.PodsPerGPU, Describe(ticket.Members[i].Device))
		const reason = "rails.podsPerGPU is above 1, which needs all rails to be shared"
		for _, rail := range f.planned {
			p.explain(rail, reason)
			p.explainRail(rail, reason)
		}
		return
	}
	// A pod on that GPU would wait for the others there, and the scheduler cannot keep it off.
	waiting := slices.IndexFunc(f.planned, func(rail Offer) bool {
		return !slices.ContainsFunc(f.ready, func(ready Offer) bool { return ready.Base == rail.Base })
	})
	if waiting >= 0 && f.PodsPerGPU > 1 {
		f.Problem = fmt.Errorf("no new pod can follow its GPUs until those on GPU %s have ended: they have its rail as it was before a change",
			f.planned[waiting].Rail.GPU)
		for _, rail := range f.ready {
			p.explain(rail, f.Problem.Error())
			p.explainRail(rail, f.Problem.Error())
		}
		f.PodsPerGPU, f.ready = 0, nil
		return
	}
	// The rails are looked up when a claim is prepared, so a ticket promises only their access.
	ticket.Base = "follow-" + digest([]byte(ticket.Access()))
	f.ticket, f.Tickets = ticket, f.PodsPerGPU*len(p.GPUs)
}

// tickets are those to publish. A slot that is held under an earlier name keeps that, so that the count stays right.
func (f *Following) tickets() []Offer {
	var tickets []Offer
	retired := map[string]bool{}
	occupied := map[int]bool{}
	for _, held := range f.held {
		current := held.Base == f.ticket.Base && held.Slot < f.Tickets
		if current || retired[held.Name()] {
			continue
		}
		held.Retired = true
		retired[held.Name()], occupied[held.Slot] = true, true
		tickets = append(tickets, held)
	}
	slices.SortFunc(tickets, func(a, b Offer) int { return cmp.Compare(a.Name(), b.Name()) })
	for slot := range f.Tickets {
		ticket := f.ticket
		ticket.Slot = slot
		if !occupied[slot] || f.allocated[ticket.Name()] {
			tickets = append(tickets, ticket)
		}
	}
	return tickets
}

// Follow gives a ticket the rails of the GPUs with these PCI addresses, and no other.
func (p *Plan) Follow(ticket Offer, gpus []string) (Offer, error) {
	var rails []Offer
	for _, gpu := range gpus {
		i := slices.IndexFunc(p.Following.ready, func(rail Offer) bool { return rail.Rail.GPU == gpu })
		if i < 0 {
			return Offer{}, fmt.Errorf("GPU %s has no rail: %s", gpu, p.whyNoRail(gpu))
		}
		rails = append(rails, p.Following.ready[i])
	}
	slices.SortFunc(rails, func(a, b Offer) int { return cmp.Compare(a.Rail.Index, b.Rail.Index) })
	return ticket.withRails(rails), nil
}

func (p *Plan) whyNoRail(gpu string) string {
	for _, pairing := range p.Pairings {
		if pairing.GPU.Address == gpu && pairing.Reason != "" {
			return pairing.Reason
		}
	}
	return "no NIC is paired with it; run kubectl rdma inspect node NAME to see why"
}

// railShares is how many pods can follow one rail at once. Kubelet picks the GPUs, and may put more pods on one than on
// another, so a rail refuses a pod only if that needs an interface for which there is no room.
func (f *Following) railShares(rail Offer) int {
	if slices.ContainsFunc(rail.Members, func(m Member) bool { return m.Grant.Interface.Child() }) {
		return f.PodsPerGPU
	}
	return math.MaxInt
}

// Supply is Offers as the devices see them. In place of the node's tickets it has each rail that one can become, under
// the tickets' name and with a share for each pod of its GPU.
func (p *Plan) Supply() []Offer {
	f := &p.Following
	supply := slices.DeleteFunc(slices.Clone(p.Offers), func(o Offer) bool { return o.IsTicket() && !o.Retired })
	for _, rail := range f.ready {
		rail.Capacity = f.PodsPerGPU
		if f.allocated[rail.Name()] { // It is among the offers already, as a rail.
			rail.Capacity--
		}
		rail.Base, rail.Type = f.ticket.Base, v1alpha1.TypeFollow
		if rail.Capacity > 0 {
			supply = append(supply, rail)
		}
	}
	return supply
}
