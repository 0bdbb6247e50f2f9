package fabric

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// A node that has lost a NIC can look whole: a GPU borrows its neighbour's NIC, a wide rail narrows, or the later NICs
// move up one place. Only other nodes show what is missing.

const (
	lostNIC  = ": the node may have lost a NIC"
	unplaced = "its node has fewer NICs than others, so it is not known which of theirs it should reach"
)

// likeness is what a target has in common with those of like nodes.
type likeness struct {
	kind, linkLayer, model string
	gpus                   int
}

func (t Target) likeness() likeness {
	o := t.offer
	return likeness{o.kind(), o.text(v1alpha1.AttributeLinkLayer), o.text(v1alpha1.AttributePCIID), o.number(v1alpha1.AttributeRailCount)}
}

// sharesNIC is true for rails that have the same one.
func (t Target) sharesNIC(other Target) bool {
	return t.Rail != nil && t.offer.nic() != "" && t.offer.nic() == other.offer.nic()
}

func (t Target) distance() topology.Distance {
	for d := topology.Switch; d < topology.System; d++ {
		if d.String() == t.offer.text(v1alpha1.AttributeDistance) {
			return d
		}
	}
	return topology.System
}

// sameIn tells whether another node has the target's NIC in the same place.
func (t Target) sameIn(others []Target) bool {
	return t.offer.nic() != "" && slices.ContainsFunc(others, func(o Target) bool { return o.Name == t.Name && o.offer.nic() == t.offer.nic() })
}

// nicCount is 0 for a target without an offer.
func (t Target) nicCount() int { return max(t.offer.number(v1alpha1.AttributeNICCount), 0) }

func countNICs(targets []Target) (count int) {
	for i, t := range targets {
		if !slices.ContainsFunc(targets[:i], t.sharesNIC) {
			count += t.nicCount()
		}
	}
	return count
}

// usualOf picks the largest that at least half of them reach. So one larger node makes no other look short.
func usualOf[T any](all []T, size func(T) int) T {
	slices.SortStableFunc(all, func(a, b T) int { return cmp.Compare(size(b), size(a)) })
	return all[(len(all)-1)/2]
}

// wholeLike gives for each node the targets of a like node with the usual number of NICs, or its own if it has as many.
func wholeLike(byNode map[string][]Target) map[string][]Target {
	counts, alike := map[string]int{}, map[likeness][]string{}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		counts[node] = countNICs(byNode[node])
		for _, t := range byNode[node] {
			alike[t.likeness()] = append(alike[t.likeness()], node)
		}
	}
	usual := map[likeness]string{}
	for kind, nodes := range alike {
		usual[kind] = usualOf(slices.Compact(nodes), func(node string) int { return counts[node] })
	}
	full := map[string][]Target{}
	for node, targets := range byNode {
		best := node
		for _, t := range targets {
			if counts[usual[t.likeness()]] > counts[best] {
				best = usual[t.likeness()]
			}
		}
		full[node] = byNode[best]
	}
	return full
}

// ownerOf picks, of the rails on a target's NIC, the one that it is cabled for.
func ownerOf(t Target, targets, full []Target) Target {
	owner := t
	for _, other := range targets {
		if t.sharesNIC(other) && cmp.Or(trueFirst(other.sameIn(full), owner.sameIn(full)),
			cmp.Compare(other.distance(), owner.distance()), cmp.Compare(*other.Rail, *owner.Rail)) < 0 {
			owner = other
		}
	}
	return owner
}

// markShortfalls reports what a node lacks beside like nodes, and keeps its other NICs out of the wrong rings.
func markShortfalls(byNode map[string][]Target) {
	type position struct {
		likeness
		name string
	}
	full := wholeLike(byNode)
	// own counts the NICs of each target, and is 0 for a rail that borrows one.
	own, seen := map[string][]int{}, map[position][]int{}
	for node, targets := range byNode {
		for i, t := range targets {
			count := t.nicCount()
			owner := ownerOf(t, targets, full[node])
			if owner.Name != t.Name {
				targets[i].Ring, count = owner.Ring, 0
			}
			own[node] = append(own[node], count)
			at := position{t.likeness(), t.Name}
			seen[at] = append(seen[at], count)
		}
	}
	usual := map[position]int{}
	for at, counts := range seen {
		usual[at] = usualOf(counts, func(count int) int { return count })
	}
	for node, targets := range byNode {
		short := countNICs(targets) < countNICs(full[node])
		for i, t := range targets {
			has, want := own[node][i], usual[position{t.likeness(), t.Name}]
			switch {
			case has >= want:
				continue
			case has == 0:
				targets[i].Skip = "it borrows another rail's NIC, where other nodes have one for it" + lostNIC
			default:
				targets[i].Skip = fmt.Sprintf("it has %d of the %d NICs that it has on other nodes%s", has, want, lostNIC)
			}
			short = true
		}
		switch {
		case !short:
		case targets[0].Rail != nil:
			skipShiftedRails(targets, full[node])
		case targets[0].offer.kind() == v1alpha1.TypeSingle:
			byNode[node] = alignNICs(targets, full[node])
		}
	}
}

// skipShiftedRails is for a node that lacks a NIC. Where GPUs are equally near to several, they have been dealt anew.
func skipShiftedRails(targets, full []Target) {
	for i, t := range targets {
		rival := func(other Target) bool {
			return other.Name != t.Name && t.sharesNIC(other) && other.distance() == topology.Switch
		}
		placed := t.sameIn(full) || t.distance() == topology.Switch && !slices.ContainsFunc(targets, rival)
		if !placed {
			targets[i].Skip = cmp.Or(t.Skip, unplaced)
		}
	}
}

// alignNICs gives a short node's NICs the names and rings of those at the same PCI addresses of a full one.
func alignNICs(targets, full []Target) []Target {
	var aligned []Target
	rest := slices.Clone(targets)
	for _, model := range full {
		i := slices.IndexFunc(rest, func(t Target) bool { return t.offer.nic() != "" && t.offer.nic() == model.offer.nic() })
		if i < 0 {
			place := Place{Node: targets[0].Node, Name: model.Name, PCIAddress: model.offer.nic()}
			aligned = append(aligned, Target{Port: Port{Place: place, Skip: "other nodes offer this NIC, and this one does not"}})
			continue
		}
		t := rest[i]
		rest = slices.Delete(rest, i, i+1)
		t.Name = model.Name
		if !t.bySubnet() {
			t.Ring.Name = model.Ring.Name
		}
		aligned = append(aligned, t)
	}
	if len(rest) == 0 {
		return aligned
	}
	// Their addresses differ, as those of VMs do.
	targets = slices.Clone(targets)
	for i, t := range targets {
		if !t.bySubnet() {
			targets[i].Skip = cmp.Or(t.Skip, unplaced)
		}
	}
	reason := fmt.Sprintf("it offers %d of the %d NICs that other nodes do%s", countNICs(targets), countNICs(full), lostNIC)
	return append(targets, wholeNode(targets[0].Node, reason)...)
}

func (t Target) bySubnet() bool { return strings.HasPrefix(t.Ring.Name, subnetRing) }
