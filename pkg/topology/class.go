package topology

import (
	"cmp"
	"math"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// class is a set of NICs with one link layer, from which all of a node's rails could be made. It is never empty.
type class []*candidate

// chooseFabric returns the class that the rails are made from, in the order given.
func chooseFabric(all []*candidate, gpus int) class {
	var fabric class
	for _, cl := range completeClasses(where(all, (*candidate).hasRate), gpus) {
		if fabric == nil || compareRated(cl, fabric, gpus) > 0 {
			fabric = cl
		}
	}
	fabric = againstUnrated(fabric, all, gpus)
	if fabric[0].hasRate() {
		fabric = fabric.withGapsFilled(where(all, func(c *candidate) bool { return !c.hasRate() }), gpus)
	}
	return where(all, fabric.has)
}

// completeClasses groups NICs by link layer and rate, and adds to each group its links of other rates.
//
// Two classes that then have a NIC in common are two views of one network. The view from the rate with more bandwidth
// is kept, unless the other serves the GPUs as well without its farthest NICs.
func completeClasses(rated []*candidate, gpus int) []class {
	type link struct {
		layer    inventory.LinkLayer
		rateGbps int
	}
	groups := groupBy(rated, func(c *candidate) link { return link{c.LinkLayer, c.RateGbps} })
	slices.SortStableFunc(groups, func(a, b []*candidate) int { return compareRated(b, a, gpus) })
	var classes []class
	for _, group := range groups {
		cl := class(group).withoutSpareModels(gpus).withGapsFilled(rated, gpus)
		i := slices.IndexFunc(classes, func(other class) bool { return slices.ContainsFunc(other, cl.has) })
		switch {
		case i < 0:
			classes = append(classes, cl)
		case len(cl)%gpus == 0 && cl.totalLength() <= classes[i].totalLength() && cl.farthest() < classes[i].farthest():
			classes[i] = cl
		}
	}
	return classes
}

func (cl class) has(c *candidate) bool { return slices.Contains(cl, c) }

// compareRated is positive if a is more likely than b to be the fabric.
func compareRated(a, b class, gpus int) int {
	return cmp.Or(
		cmp.Compare(a.totalGbps(), b.totalGbps()),
		cmp.Compare(b.totalLength(), a.totalLength()),
		cmp.Compare(min(len(a.cards()), gpus), min(len(b.cards()), gpus)),
		cmp.Compare(a[0].RateGbps, b[0].RateGbps),
		compareLayers(a, b),
	)
}

// compareLayers is the last resort. Ethernet has other uses on a node, and the other link layers have few.
func compareLayers(a, b class) int {
	order := []inventory.LinkLayer{inventory.Ethernet, inventory.InfiniBand, inventory.Unspecified}
	return cmp.Compare(slices.Index(order, a[0].LinkLayer), slices.Index(order, b[0].LinkLayer))
}

func (cl class) totalGbps() int {
	total := 0
	for _, c := range cl {
		total += c.RateGbps * max(c.BondedPorts, 1)
	}
	return total
}

// totalLength adds up how far each GPU is from its nearest NIC.
func (cl class) totalLength() int {
	total := 0
	for gpu := range cl[0].paths {
		total += cl.shortest(gpu)
	}
	return total
}

// shortest is the length of the path from a GPU to its nearest NIC.
func (cl class) shortest(gpu int) int {
	length := math.MaxInt
	for _, c := range cl {
		length = min(length, c.paths[gpu].length())
	}
	return length
}

// farthest is the distance of the NIC that is farthest from all GPUs.
func (cl class) farthest() Distance {
	distance := Switch
	for _, c := range cl {
		distance = max(distance, c.nearest)
	}
	return distance
}

func (cl class) cards() [][]*candidate {
	return groupBy(cl, func(c *candidate) string { return card(c.PCI.Address) })
}

// evenly tells whether all GPUs can have equally many NICs, or all NICs equally many GPUs.
func evenly(nics, gpus int) bool { return nics%gpus == 0 || gpus%nics == 0 }

// withoutSpareModels leaves out a storage or front-end card that happens to have the fabric's rate. The most common
// model is the fabric by itself if it serves the GPUs evenly and as near, while the rest is farther or would be odd.
func (cl class) withoutSpareModels(gpus int) class {
	type product struct{ vendor, device string }
	models := groupBy(cl, func(c *candidate) product { return product{c.model.vendor, c.model.device} })
	common := class(slices.MaxFunc(models, func(a, b []*candidate) int {
		return cmp.Or(bySize(a, b), cmp.Compare(class(b).totalLength(), class(a).totalLength()))
	}))
	suffices := evenly(len(common), gpus) && common.totalLength() == cl.totalLength()
	if suffices && (!evenly(len(cl), gpus) || cl.farthest() > common.farthest()) {
		return common
	}
	return cl
}

// withGapsFilled adds the fabric's NICs whose links came up at another rate, or never. Unlike a storage NIC, such a NIC
// stands where the GPUs have fewer members than the others have.
func (cl class) withGapsFilled(nics []*candidate, gpus int) class {
	others := where(nics, func(c *candidate) bool { return !cl.has(c) && cl.mayInclude(c, gpus) })
	if len(others) == 0 {
		return cl
	}
	both := slices.Concat(cl, others)
	if len(both.beside(both[0])) == len(both) {
		// All are in one place, so only their number can show a gap.
		nearGPUs := len(both[0].neighbours)
		few := len(others) == 1 || len(others) < len(cl)
		if few && len(cl)%nearGPUs != 0 && evenly(len(both), gpus) {
			return both
		}
		return cl
	}
	usual := cl.usualDensity()
	slices.SortStableFunc(others, func(a, b *candidate) int { return cmp.Compare(b.RateGbps, a.RateGbps) })
	filled := slices.Clone(cl)
	for _, c := range others {
		if filled.density(c) < usual {
			filled = append(filled, c)
		}
	}
	// GPUs that share their NICs evenly, and would still have to share, lack nothing.
	if len(filled) < gpus && evenly(len(cl), gpus) && !evenly(len(filled), gpus) {
		return cl
	}
	return filled
}

// mayInclude tells whether a NIC of another rate could have been meant as a member.
func (cl class) mayInclude(c *candidate, gpus int) bool {
	peers := where(cl, c.isPeer)
	cabledAlike := slices.ContainsFunc(peers, func(peer *candidate) bool { return peer.cabled == c.cabled })
	if cabledAlike && c.nearest <= cl.farthest() {
		return true
	}
	// A card of another model may be a replacement, if the class is short of one and its PCIe link is wide enough.
	rate := cl[0].RateGbps
	replacement := !evenly(len(cl), gpus) && c.sameLayer(cl[0]) && c.RateGbps < rate && c.model.linkGbps >= rate
	nearest := slices.ContainsFunc(c.neighbours, func(gpu int) bool { return c.paths[gpu].length() < cl.shortest(gpu) })
	return nearest && (len(peers) > 0 || replacement)
}

// beside returns the members whose nearest GPUs are those of c.
func (cl class) beside(c *candidate) class {
	return where(cl, func(member *candidate) bool { return slices.Equal(member.neighbours, c.neighbours) })
}

// density is the number of members for each GPU, in the place where c is. Members that are there for some of those
// GPUs, or for more, count in part.
func (cl class) density(c *candidate) float64 {
	members := 0.0
	for _, member := range cl {
		common := where(member.neighbours, func(gpu int) bool { return slices.Contains(c.neighbours, gpu) })
		members += float64(len(common)) / float64(len(member.neighbours))
	}
	// Equal densities must compare as equal, in whatever order their parts were added.
	const precision = 1e6
	return math.Round(members / float64(len(c.neighbours)) * precision)
}

// usualDensity is the median over the members.
func (cl class) usualDensity() float64 {
	densities := make([]float64, len(cl))
	for i, c := range cl {
		densities[i] = cl.density(c)
	}
	slices.Sort(densities)
	return densities[len(densities)/2]
}

// againstUnrated holds each model of which no NIC has ever been up against the best class so far, which may be nil.
func againstUnrated(leaders class, all []*candidate, gpus int) class {
	type kind struct {
		model model
		layer inventory.LinkLayer
	}
	unrated := where(all, func(c *candidate) bool { return !c.hasRate() })
	var equals class
	for _, group := range groupBy(unrated, func(c *candidate) kind { return kind{c.model, c.LinkLayer} }) {
		verdict := compareUnrated(group, leaders, gpus)
		switch {
		case verdict < 0:
		case verdict == 0 && (group[0].LinkLayer == leaders[0].LinkLayer || group[0].LinkLayer == ""):
			equals = append(equals, group...)
		case verdict > 0 || !leaders[0].hasRate() && compareLayers(group, leaders) > 0:
			leaders = group
			equals = nil
		}
	}
	return slices.Concat(leaders, equals)
}

// compareUnrated guesses whether a model of unknown rate is faster than the leaders. The NICs that are meant for the
// GPUs have the widest PCIe link, and there are many of them: a lone card with a wide link is a DPU or a front end.
func compareUnrated(group, leaders class, gpus int) int {
	if len(leaders) == 0 {
		return 1
	}
	link, leadersLink := group[0].model.linkGbps, leaders[0].model.linkGbps
	for _, c := range leaders {
		leadersLink = min(leadersLink, c.model.linkGbps)
	}
	if link == 0 || leadersLink == 0 || link == leadersLink {
		more := cmp.Compare(len(group.cards()), len(leaders.cards()))
		// As many dead cards as live ones are no part of the fabric, unless a GPU would do without its nearest NIC.
		if more == 0 && leaders[0].hasRate() && slices.Concat(leaders, group).totalLength() == leaders.totalLength() {
			return -1
		}
		return more
	}
	if link > leadersLink && outweighs(group, leaders, gpus) {
		return 1
	}
	// A narrower link cannot beat a rate that was measured.
	if link < leadersLink && !leaders[0].hasRate() && !outweighs(leaders, group, gpus) {
		return 1
	}
	return -1
}

// outweighs tells whether the cards with the wider PCIe link are the fabric. They must not be few, and must have more
// PCIe bandwidth in total, or as much and be nearer. The ports of a card share its link, so they count once.
func outweighs(wide, narrow class, gpus int) bool {
	few := 2*len(wide.cards()) < min(len(narrow.cards()), gpus)
	return !few && cmp.Or(
		cmp.Compare(wide.totalLinkGbps(), narrow.totalLinkGbps()),
		cmp.Compare(narrow.totalLength(), wide.totalLength()),
	) > 0
}

func (cl class) totalLinkGbps() int {
	total := 0
	for _, ports := range cl.cards() {
		total += ports[0].model.linkGbps
	}
	return total
}
