package topology

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// candidate is a NIC with the facts about it that do not depend on its link.
type candidate struct {
	NIC
	model model
	// paths lead to the GPUs, by their index.
	paths []path
	// nearest is the distance to the nearest GPU, and neighbours are the indexes of all GPUs that are as near.
	nearest    Distance
	neighbours []int
	// functions is the number of NICs on the same card, and cabled that of those which are candidates.
	functions int
	cabled    int
	// doubt is 1 if the rate is borrowed from peers that disagree. An equally near NIC of known rate then comes first.
	doubt int64
}

type model struct {
	vendor, device string
	linkGbps       int
}

// candidates returns the NICs that may be on a rail, in the order given.
//
// A card that has never been up must not change the result, or a node that boots with a dead cable would pair its
// GPUs differently. So it is taken to be cabled like the cards most like it, and to be as fast.
func (m Map) candidates(gpus []inventory.PCIFunction, nics []NIC) []*candidate {
	all := make([]*candidate, len(nics))
	for i, nic := range nics {
		all[i] = &candidate{NIC: nic, model: model{nic.PCI.Vendor, nic.PCI.DeviceID, nic.PCI.MaxLinkGbps}}
		for _, gpu := range gpus {
			all[i].paths = append(all[i].paths, m.measure(gpu, nic.PCI))
		}
		all[i].findNeighbours()
	}
	for _, c := range all {
		c.functions = len(where(all, c.sameCard))
	}
	kept := withoutUncabled(all)
	measured := where(kept, (*candidate).hasRate)
	kept = withoutSpareCards(kept, measured)
	for _, c := range kept {
		c.cabled = len(where(kept, c.sameCard))
		c.borrowLinkLayer(kept)
		if !c.hasRate() {
			c.borrowRate(measured)
		}
	}
	return kept
}

func (c *candidate) findNeighbours() {
	compare := func(a, b path) int {
		return cmp.Or(cmp.Compare(a.length(), b.length()), cmp.Compare(b.shared, a.shared))
	}
	shortest := slices.MinFunc(c.paths, compare)
	c.nearest = shortest.distance
	for gpu, p := range c.paths {
		if compare(p, shortest) == 0 {
			c.neighbours = append(c.neighbours, gpu)
		}
	}
}

// withoutUncabled leaves out the ports that have never been up, on cards that have a port which has. Of a card that has
// none, it leaves out the ports that most cards like it have no cable in.
func withoutUncabled(all []*candidate) []*candidate {
	onLiveCards := where(all, func(c *candidate) bool {
		return slices.ContainsFunc(where(all, c.sameCard), (*candidate).hasRate)
	})
	uncabled := func(c *candidate) bool {
		// Without a link layer, the port is inside a pod, and nothing is known of its link.
		if c.hasRate() || c.LinkLayer == "" {
			return false
		}
		if slices.Contains(onLiveCards, c) {
			return true
		}
		twins := where(onLiveCards, c.samePortOfLikeCard)
		return 2*len(where(twins, (*candidate).hasRate)) < len(twins)
	}
	cabled := slices.DeleteFunc(slices.Clone(all), uncabled)
	// Where the other cards disagree, no port may be left of a dead one. It must not vanish from its rail.
	return where(all, func(c *candidate) bool {
		return slices.Contains(cabled, c) || !slices.ContainsFunc(cabled, c.sameCard)
	})
}

// withoutSpareCards leaves out the cards that have never been up and are farther than all live ones of their model,
// while each GPU has a nearer one of those. A single such card that is built like the live ones stays: nothing tells it
// from a fault.
func withoutSpareCards(all, measured []*candidate) []*candidate {
	spare := class(where(all, func(c *candidate) bool {
		peers := class(where(measured, c.isPeer))
		if c.hasRate() || c.LinkLayer == "" || len(peers) == 0 || c.nearest <= peers.farthest() {
			return false
		}
		for gpu, p := range c.paths {
			if p.length() <= peers.shortest(gpu) {
				return false
			}
		}
		return true
	}))
	builtAlike := func(peer *candidate) bool { return spare[0].isPeer(peer) && spare[0].functions == peer.functions }
	if len(spare.cards()) == 1 && slices.ContainsFunc(measured, builtAlike) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), spare.has)
}

func (c *candidate) hasRate() bool { return c.RateGbps > 0 }

// sameCard also compares IDs, since a hypervisor may put unrelated devices into one slot.
func (c *candidate) sameCard(other *candidate) bool {
	return card(c.PCI.Address) == card(other.PCI.Address) &&
		c.model.vendor == other.model.vendor && c.model.device == other.model.device
}

func (c *candidate) samePortOfLikeCard(other *candidate) bool {
	return c.model == other.model && c.functions == other.functions && c.nearest == other.nearest &&
		functionNumber(c.PCI.Address) == functionNumber(other.PCI.Address)
}

func (c *candidate) isPeer(other *candidate) bool {
	return c.model == other.model && c.sameLayer(other)
}

// sameLayer is also true if a link layer is unknown.
func (c *candidate) sameLayer(other *candidate) bool {
	return c.LinkLayer == other.LinkLayer || c.LinkLayer == "" || other.LinkLayer == ""
}

// mostAlike returns the peers whose position is most like this NIC's.
func (c *candidate) mostAlike(others []*candidate) []*candidate {
	peers := where(others, c.isPeer)
	for _, alike := range []func(*candidate) bool{
		func(peer *candidate) bool { return c.functions == peer.functions },
		func(peer *candidate) bool { return c.nearest == peer.nearest },
		func(peer *candidate) bool { return len(c.PCI.Bridges) == len(peer.PCI.Bridges) },
		c.sameCard,
	} {
		if slices.ContainsFunc(peers, alike) {
			peers = where(peers, alike)
		}
	}
	return peers
}

func (c *candidate) borrowLinkLayer(all []*candidate) {
	if c.LinkLayer != "" {
		return
	}
	known := where(all, func(other *candidate) bool { return other.LinkLayer != "" })
	byLayer := groupBy(c.mostAlike(known), func(peer *candidate) inventory.LinkLayer { return peer.LinkLayer })
	if len(byLayer) > 0 {
		c.LinkLayer = slices.MaxFunc(byLayer, bySize)[0].LinkLayer
	}
}

// borrowRate takes the best rate among the NICs most like this one. It does nothing if there are none.
func (c *candidate) borrowRate(measured []*candidate) {
	for _, peer := range c.mostAlike(measured) {
		if c.hasRate() && peer.RateGbps != c.RateGbps {
			c.doubt = 1
		}
		c.RateGbps = max(c.RateGbps, peer.RateGbps)
	}
}

// card is a PCI address without its function number.
func card(address string) string {
	slot, _, _ := strings.Cut(address, ".")
	return slot
}

func functionNumber(address string) string {
	_, number, _ := strings.Cut(address, ".")
	return number
}

func where[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// groupBy keeps the order, within each group and among their first members.
func groupBy[T any, K comparable](all []T, keyOf func(T) K) [][]T {
	var groups [][]T
	positions := map[K]int{}
	for _, item := range all {
		key := keyOf(item)
		position, seen := positions[key]
		if !seen {
			position = len(groups)
			positions[key] = position
			groups = append(groups, nil)
		}
		groups[position] = append(groups[position], item)
	}
	return groups
}

func bySize(a, b []*candidate) int { return cmp.Compare(len(a), len(b)) }
