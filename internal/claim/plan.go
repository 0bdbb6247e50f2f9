package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"reflect"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// planLock keeps two plans from choosing the same VLAN or GID index. Its name is older than that, and stays
// because two releases share it during an upgrade.
const planLock = "interface names"

// stalePlanError asks for a new plan for a pod. That needs the locks of all its claims, which are taken in order, so
// the reconcile of one claim cannot make it.
type stalePlanError struct {
	podUID string
	// conflict is what an attach to the sandbox with ID sandboxID has found taken, or nil.
	conflict  *attach.ConflictError
	sandboxID string
	cause     error
}

func (e *stalePlanError) Error() string { return e.cause.Error() }

// draft is one claim's part of a pod's plan, while that is being made.
type draft struct {
	claim *prepared.Claim
	wants []prepared.Want
	plan  *prepared.Plan
}

// draftLink is one interface of a draft.
type draftLink struct {
	*prepared.PlannedLink
	want prepared.Want
	// position is the interface's among want.ParentInterfaces.
	position int
	// previous is from the claim's last plan in this boot, or the zero value. Containers may have been given it. And
	// claims that pass from one pod to the next, one by one, still have their common index in it.
	previous prepared.PlannedLink
}

func (l draftLink) parent() string { return l.want.ParentInterfaces()[l.position] }

func (l draftLink) wrapError(err error) error {
	return fmt.Errorf("%s: %w", offer.Describe(l.want.Device), err)
}

func (d draft) listLinks() []draftLink {
	var links []draftLink
	for _, w := range d.wants {
		previous := d.claim.Plan.LinksOf(w.Device.ID)
		for i := range d.plan.Links[w.Device.ID] {
			l := draftLink{PlannedLink: &d.plan.Links[w.Device.ID][i], want: w, position: i}
			if i < len(previous) && d.claim.Plan.BootID == d.plan.BootID {
				l.previous = previous[i]
			}
			links = append(links, l)
		}
	}
	return links
}

// replan plans the claim with UID uid again, with the other claims of its pod that are not attached yet.
func (e *Engine) replan(ctx context.Context, uid types.UID, stale *stalePlanError) error {
	stored, err := e.Store.Claims()
	if err != nil {
		return err
	}
	var waiting []*prepared.Claim
	for _, seen := range slices.SortedFunc(slices.Values(stored.Readable), func(a, b *prepared.Claim) int { return cmp.Compare(a.UID, b.UID) }) {
		sibling := seen.HasPod(stale.podUID) && (seen.Plan == nil || seen.Plan.PodUID == stale.podUID)
		if seen.UID != uid && (!sibling || e.Phase(seen) != prepared.Waiting) {
			continue
		}
		c, unlock, err := e.lockClaim(ctx, seen.UID)
		if err != nil {
			return err
		}
		defer unlock()
		if c != nil && e.Phase(c) == prepared.Waiting && c.HasPod(stale.podUID) {
			waiting = append(waiting, c)
		}
	}
	planErr := e.planPod(ctx, stale.podUID, waiting, stale.conflict)
	errs := []error{planErr}
	for _, c := range waiting {
		if planErr != nil {
			errs = append(errs, e.removeSpec(c.UID))
		} else {
			errs = append(errs, e.syncSpec(ctx, c, false))
		}
	}
	return errors.Join(errs...)
}

// planPod stores a plan in each of claims, which are Waiting and locked. It keeps each earlier choice that is still
// possible. The pod's other claims keep their plans. conflict may be nil.
func (e *Engine) planPod(ctx context.Context, podUID string, claims []*prepared.Claim, conflict *attach.ConflictError) error {
	var drafts []draft
	for _, c := range claims {
		wants, err := e.currentWants(c.Wants())
		if err != nil {
			return err
		}
		d := draft{c, wants, &prepared.Plan{PodUID: podUID, BootID: e.BootID, Links: map[string][]prepared.PlannedLink{}}}
		for _, w := range wants {
			if count := len(w.ParentInterfaces()); count > 0 {
				d.plan.Links[w.Device.ID] = make([]prepared.PlannedLink, count)
			} else if w.Interface.Child() {
				return fmt.Errorf("%s: it has no interface to put a %s child on", offer.Describe(w.Device), w.Interface.Mode)
			}
		}
		if err := e.chooseAddresses(d); err != nil {
			return err
		}
		drafts = append(drafts, d)
	}
	unlock, err := e.Store.Lock(ctx, planLock)
	if err != nil {
		return err
	}
	defer unlock()
	others, err := e.listOtherClaims(claims...)
	if err != nil {
		return err
	}
	var linksByClaim [][]draftLink
	for _, d := range drafts {
		linksByClaim = append(linksByClaim, d.listLinks())
	}
	links := slices.Concat(linksByClaim...)
	if err := cmp.Or(chooseNames(podUID, links, others, conflict), e.chooseVLANs(links, others)); err != nil {
		return err
	}
	if err := e.reserveGIDs(linksByClaim, e.listFixedGIDGroups(podUID, others), others, conflict); err != nil {
		return err
	}
	return e.storePlans(podUID, drafts, others)
}

// listOtherClaims returns the stored claims except the given ones. They must not be changed.
func (e *Engine) listOtherClaims(except ...*prepared.Claim) ([]*prepared.Claim, error) {
	stored, err := e.Store.Claims()
	return slices.DeleteFunc(slices.Clone(stored.Readable), func(other *prepared.Claim) bool {
		return slices.ContainsFunc(except, func(c *prepared.Claim) bool { return c.UID == other.UID })
	}), err
}

func (e *Engine) storePlans(podUID string, drafts []draft, others []*prepared.Claim) error {
	podClaims := slices.DeleteFunc(slices.Clone(others), func(c *prepared.Claim) bool { return !c.HasPod(podUID) })
	for _, d := range drafts {
		planned := *d.claim
		planned.Plan = d.plan
		podClaims = append(podClaims, &planned)
	}
	needsAddresses := e.needsAttachedAddresses(podClaims)
	for _, d := range drafts {
		d.plan.Deferred = slices.ContainsFunc(d.wants, func(w prepared.Want) bool {
			return w.Interface.Mode == v1alpha1.InterfaceExternal || needsAddresses && len(w.Subnets) == 0 && offer.IsRoCE(w.Device)
		})
		if len(d.plan.Links) == 0 {
			d.plan.Links = nil
		}
		if reflect.DeepEqual(d.claim.Plan, d.plan) {
			continue
		}
		d.claim.Plan = d.plan
		d.claim.Nodes, _ = e.locateOnHost(d.claim) // syncSpec does so again and reports an error, but then need not save.
		if err := e.Store.Save(d.claim); err != nil {
			return err
		}
	}
	return nil
}

// chooseNames gives each of links a name and an interface index that the pod's other interfaces do not have.
func chooseNames(podUID string, links []draftLink, others []*prepared.Claim, conflict *attach.ConflictError) error {
	names, indexes := sets.New[string](), sets.New[int]()
	if conflict != nil {
		names.Insert(conflict.Names...)
	}
	for _, other := range others {
		if other.Plan == nil || other.Plan.PodUID != podUID {
			continue
		}
		for _, planned := range other.Plan.Links {
			for _, l := range planned {
				names.Insert(l.Name)
				indexes.Insert(l.Index)
			}
		}
	}
	counts := map[string]int{}
	for _, l := range links {
		counts[l.want.Name]++
	}
	for _, l := range links {
		switch {
		case l.want.Name != "" && counts[l.want.Name] == 1 && names.Has(l.want.Name):
			return l.wrapError(fmt.Errorf("the pod has an interface named %s already: change interfaceName in the claim's DeviceConfig", l.want.Name))
		case l.want.Name != "" && counts[l.want.Name] == 1:
			l.Name = l.want.Name
		case !names.Has(l.previous.Name):
			l.Name = l.previous.Name
		}
		names.Insert(l.Name)
	}
	index := firstInterfaceIndex(podUID)
	for _, l := range links {
		for n := 0; l.Name == ""; n++ {
			if name := cmp.Or(l.want.Name, "rdma") + strconv.Itoa(n); !names.Has(name) {
				l.Name = name
				names.Insert(name)
			}
		}
		for indexes.Has(index) {
			index += interfaceIndexStep
		}
		l.Index = index
		indexes.Insert(index)
	}
	return nil
}

const interfaceIndexStep = 0x100

// firstInterfaceIndex keeps the pod network's interface first in getifaddrs, from which NCCL, NVSHMEM and Mooncake
// take their bootstrap address. A CNI plugin that makes it on the host leaves it the host's high index. Older kernels
// list interfaces by the index's low byte, so that is 0xff. The index differs between pods, since a NIC keeps it when
// the kernel hands it back, and older kernels refuse a child whose index the host has.
func firstInterfaceIndex(podUID string) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(podUID))
	return 1<<30 | int(hash.Sum32()%(1<<13))<<16 | 0xff
}

// chooseVLANs gives each link of mode VLAN an ID that no other child of its parent has, in a pod or on the host.
func (e *Engine) chooseVLANs(links []draftLink, others []*prepared.Claim) error {
	taken := map[string]sets.Set[int]{}
	for _, l := range links {
		if l.want.Interface.Mode != v1alpha1.InterfaceVLAN {
			continue
		}
		id := l.want.Device.ID
		if taken[id] == nil {
			var err error
			taken[id], err = e.listTakenVLANs(l, others)
			if err != nil {
				return l.wrapError(err)
			}
		}
		ids := l.want.Interface.VLANs
		if l.previous.VLAN != 0 {
			ids = slices.Concat([]int32{int32(l.previous.VLAN)}, ids)
		}
		i := slices.IndexFunc(ids, func(vlan int32) bool { return !taken[id].Has(int(vlan)) })
		if i < 0 {
			return l.wrapError(fmt.Errorf("every VLAN of the policy is in use on %s, by the host or a pod: add to the rule's vlans", l.parent()))
		}
		l.VLAN = int(ids[i])
		taken[id].Insert(l.VLAN)
	}
	return nil
}

func (e *Engine) listTakenVLANs(l draftLink, others []*prepared.Claim) (taken sets.Set[int], err error) {
	taken = sets.New[int]()
	if node.Live(e.Root) {
		taken, err = attach.ListHostVLANs(l.parent())
		if err != nil {
			return nil, err
		}
	}
	for _, other := range others {
		if other.Plan != nil && other.Plan.BootID == e.BootID {
			for _, planned := range other.Plan.LinksOf(l.want.Device.ID) {
				taken.Insert(planned.VLAN)
			}
		}
		if d := other.Attachment.Device(l.want.Device.ID); d != nil && e.Phase(other).InSandbox() {
			for _, attached := range d.Links {
				taken.Insert(attached.VLAN)
			}
		}
	}
	return taken, nil
}
