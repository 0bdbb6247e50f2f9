package claim

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// noGIDIndex stands for an index that has not been chosen. Index 0 always holds a port's default GID.
const noGIDIndex = 0

// gidGroup is a set of a pod's interfaces that share one GID index. A pod has a second only if it has two interfaces
// in one GID table, as with two claims on one shared NIC.
type gidGroup struct {
	// fixedIndex is the index of members that are not being planned, or noGIDIndex.
	fixedIndex int
	// tables has the gidTableKey of each member.
	tables sets.Set[string]
	links  []draftLink
}

// gidTableKey identifies the shared GID table of w's interfaces. The devices of a bond's legs each list all the bond's
// children, so they count as one. It is empty for a table of the pod's own.
func gidTableKey(w prepared.Want, port int) string {
	switch {
	case !w.SharesGIDTable():
		return ""
	case w.Device.Bond != "":
		return w.Device.Bond
	}
	return fmt.Sprint(w.Device.ID, "/", port)
}

// listFixedGIDGroups returns the groups of the pod with UID podUID in claims, in the order in which they were planned.
func (e *Engine) listFixedGIDGroups(podUID string, claims []*prepared.Claim) []*gidGroup {
	var groups []*gidGroup
	firstInterface := map[int]int{}
	for _, c := range claims {
		if !c.Plan.IsFor(podUID, e.BootID) {
			continue
		}
		for _, w := range c.Wants() {
			for _, l := range c.Plan.LinksOf(w.Device.ID) {
				if l.GIDs == nil {
					continue
				}
				index := l.GIDs.Index
				i := slices.IndexFunc(groups, func(g *gidGroup) bool { return g.fixedIndex == index })
				if i < 0 {
					i, groups, firstInterface[index] = len(groups), append(groups, &gidGroup{fixedIndex: index, tables: sets.New[string]()}), l.Index
				}
				groups[i].tables.Insert(gidTableKey(w, l.GIDs.Port))
				firstInterface[index] = min(firstInterface[index], l.Index)
			}
		}
	}
	slices.SortFunc(groups, func(a, b *gidGroup) int {
		return cmp.Compare(firstInterface[a.fixedIndex], firstInterface[b.fixedIndex])
	})
	return groups
}

// addToGIDGroups puts the RoCE interfaces of one claim into the first group that has none of their tables yet.
func addToGIDGroups(groups []*gidGroup, links []draftLink) []*gidGroup {
	key := func(l draftLink) string { return gidTableKey(l.want, l.GIDs.Port) }
	clashes := func(g *gidGroup, l draftLink) bool { return key(l) != "" && g.tables.Has(key(l)) }
	first := 0
	for first < len(groups) && slices.ContainsFunc(links, func(l draftLink) bool { return clashes(groups[first], l) }) {
		first++
	}
	for _, l := range links {
		i := first
		for i < len(groups) && clashes(groups[i], l) {
			i++
		}
		if i == len(groups) {
			groups = append(groups, &gidGroup{tables: sets.New[string]()})
		}
		groups[i].tables.Insert(key(l))
		groups[i].links = append(groups[i].links, l)
	}
	return groups
}

// reserveGIDs gives the RoCE interfaces in linksByClaim their GID entries, as members of fixed where possible. others
// are the node's other claims, and conflict may be nil. Hold planLock.
func (e *Engine) reserveGIDs(linksByClaim [][]draftLink, fixed []*gidGroup, others []*prepared.Claim, conflict *attach.ConflictError) error {
	groups := fixed
	for _, links := range linksByClaim {
		var roce []draftLink
		for _, l := range links {
			port, isRoCE := l.want.PortOf(l.position)
			l.GIDs = nil
			if !isRoCE {
				continue
			}
			addressed, err := e.getsAddress(l)
			if err != nil {
				return l.wrapError(err)
			}
			if addressed || l.want.SharesGIDTable() {
				l.GIDs = &prepared.GIDReservation{Port: port.Number, TableSize: port.GIDTableSize, Versions: port.RoCEVersionCount(), LinkLocalOnly: !addressed}
				roce = append(roce, l)
			}
		}
		groups = addToGIDGroups(groups, roce)
	}
	reserved := e.listReservedEntries(others)
	for _, group := range groups {
		if err := e.reserveGroup(group, reserved, conflict); err != nil {
			return err
		}
	}
	return nil
}

// reserveGroup also adds the group's entries to reserved.
func (e *Engine) reserveGroup(group *gidGroup, reserved map[string][]int, conflict *attach.ConflictError) error {
	if len(group.links) == 0 {
		return nil
	}
	var tables []gidtable.Table
	var names []string
	previousIndex := group.fixedIndex
	for _, l := range group.links {
		if previousIndex == noGIDIndex && l.previous.GIDs != nil {
			previousIndex = l.previous.GIDs.Index
		}
		tables, names = append(tables, e.describeGIDTable(l, reserved, conflict)), append(names, l.want.Device.Name)
	}
	reservation, err := gidtable.Keep(tables, previousIndex)
	switch {
	case err != nil && group.fixedIndex != noGIDIndex:
		return fmt.Errorf("%w: it has index %d already, which is taken on one of %s. Delete the pod to have it planned again",
			err, group.fixedIndex, strings.Join(names, ", "))
	case err != nil:
		reservation, err = gidtable.Choose(tables)
	}
	if err != nil {
		return fmt.Errorf("%w (%s): the pod starts when another on them has ended. Lower the rule's shares to prevent this", err, strings.Join(names, ", "))
	}
	for i, l := range group.links {
		l.GIDs.Index, l.GIDs.Entries = reservation.Index, reservation.Entries[i]
		key := gidTableKey(l.want, l.GIDs.Port)
		reserved[key] = append(reserved[key], l.GIDs.Entries...)
	}
	return nil
}

// listReservedEntries returns the entries of claims by gidTableKey. That covers pods which are not attached yet, and
// the entries that NVIDIA's modules hide from other network namespaces.
func (e *Engine) listReservedEntries(claims []*prepared.Claim) map[string][]int {
	reserved := map[string][]int{}
	for _, c := range claims {
		for _, w := range c.Wants() {
			port, _ := w.PortOf(0)
			if c.Plan != nil && c.Plan.BootID == e.BootID {
				for _, l := range c.Plan.LinksOf(w.Device.ID) {
					if l.GIDs != nil {
						key := gidTableKey(w, l.GIDs.Port)
						reserved[key] = append(reserved[key], l.GIDs.Entries...)
					}
				}
			}
			if c.Plan != nil || !e.Phase(c).Addressed() {
				continue
			}
			// An attachment without a plan records only its index. Its link-local address usually comes next.
			key, versions := gidTableKey(w, port.Number), port.RoCEVersionCount()
			for _, l := range c.PodLinks(w.Device.ID) {
				for offset := 1 - versions; l.GIDIndex != nil && offset <= versions; offset++ {
					reserved[key] = append(reserved[key], *l.GIDIndex+offset)
				}
			}
		}
	}
	return reserved
}

// getsAddress reports whether the interface gets an address from IPAM, from a block, or by taking the host's along.
func (e *Engine) getsAddress(l draftLink) (bool, error) {
	switch {
	case l.want.Interface.IPAM != nil || len(l.Addresses) > 0:
		return true, nil
	case l.want.Interface.Child():
		return false, nil
	case node.Live(e.Root):
		return attach.HasHostAddress(l.parent())
	}
	port, _ := l.want.PortOf(l.position)
	gid, _ := port.BestGID()
	return offer.HasAddress(gid), nil
}

// describeGIDTable returns the table that the interface's addresses are going to find.
func (e *Engine) describeGIDTable(l draftLink, reserved map[string][]int, conflict *attach.ConflictError) gidtable.Table {
	port := l.GIDs.Port
	taken := sets.New[int]()
	if conflict != nil && conflict.DeviceID == l.want.Device.ID && conflict.Port == port {
		taken.Insert(conflict.HiddenGIDEntries...)
	}
	table := gidtable.Table{Size: l.GIDs.TableSize, Versions: l.GIDs.Versions, IsTaken: taken.Has, AddressCount: 1}
	if !l.want.SharesGIDTable() { // A move empties the table, and a new soft device has an empty one.
		return table
	}
	taken.Insert(reserved[gidTableKey(l.want, port)]...)
	table.Shared = true
	table.AddressCount = offer.CountPodAddresses(l.want.Interface.IPAM != nil, len(l.want.Subnets))
	table.IsTaken = func(index int) bool {
		return taken.Has(index) || e.hasForeignGID(l.want.Device.Name, port, index, l.Addresses)
	}
	return table
}

// hasForeignGID reports whether an entry has an address that is neither a filler nor among own.
func (e *Engine) hasForeignGID(device string, port, index int, own []netip.Prefix) bool {
	ip := inventory.ReadGIDAddress(e.Root, device, port, index)
	return ip.IsValid() && !gidtable.IsFiller(ip) && !slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Addr() == ip })
}

var errGIDIndexTaken = errors.New("the planned GID index has been taken")

// checkGIDIndex returns errGIDIndexTaken if the host has used up the headroom of a claim that c's pod is waiting for.
// It checks all of them, since their index can change only until the first is attached.
func (e *Engine) checkGIDIndex(c *prepared.Claim) error {
	others, err := e.listOtherClaims(c)
	if err != nil {
		return err
	}
	for _, waiting := range append(others, c) {
		if !waiting.Plan.IsFor(c.Plan.PodUID, e.BootID) || waiting.Attachment != nil {
			continue
		}
		for _, w := range waiting.Wants() {
			if now := e.Snapshots.Latest().Plan.Device(w.Device.ID); now != nil {
				w.Device.Name = now.Device.Name
			}
			for _, l := range waiting.Plan.LinksOf(w.Device.ID) {
				if l.GIDs != nil && w.SharesGIDTable() && e.hasForeignGID(w.Device.Name, l.GIDs.Port, l.GIDs.Index, l.Addresses) {
					return errGIDIndexTaken
				}
			}
		}
	}
	return nil
}
