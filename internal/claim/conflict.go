package claim

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

type heldError struct {
	what string
	by   []types.UID
	name string
	// gpu is set if what is held is on the rail that a ticket needs.
	gpu string
}

func (h heldError) Error() string {
	if h.gpu != "" {
		return fmt.Sprintf("the rail of GPU %s is taken: %s is held by claim %s; this pod starts when that one's pod has stopped. "+
			"Pods that share a GPU need shared rails, and rails.podsPerGPU", h.gpu, h.what, h.name)
	}
	return fmt.Sprintf("%s is still held by claim %s, whose pod may have been deleted by force; this pod starts when that one has stopped", h.what, h.name)
}

// reserve is the one place where claims are checked against each other.
func (e *Engine) reserve(ctx context.Context, c *prepared.Claim, plan *offer.Plan) error {
	return e.Store.Add(ctx, c, func(others checkpoint.Claims) error {
		holders := slices.DeleteFunc(slices.Clone(others.Holders()), func(other *prepared.Claim) bool { return other.UID == c.UID })
		vfRecords, _ := e.Store.VFRecords() // The refresh reports one that cannot be read.
		for _, wanted := range c.Held() {
			if reason := e.withheld(wanted, vfRecords); reason != "" {
				return fmt.Errorf("%s %s; this pod starts then, if the node offers it again", wanted.Name(), reason)
			}
			err := conflict(wanted, plan.Shares(wanted), holders)
			if wanted.IsTicket() {
				err = ticketConflict(c, wanted, plan, holders)
			}
			if err != nil {
				return err
			}
		}
		return e.conflictWithUnknown(c, plan, others.Unreadable)
	})
}

// withheld says why a change of VFs keeps an offer from new claims. Only the records tell at once of a change that
// another plugin on the node has begun.
func (e *Engine) withheld(wanted offer.Offer, records map[string]sriov.Record) string {
	plan := e.Snapshots.Latest().Plan
	reason := plan.Withheld(wanted)
	for _, m := range wanted.Members {
		pf := cmp.Or(m.Device.PF, m.Device.PCI.Address)
		if reason == "" && records[pf].Changing(plan.Host().BootID) {
			reason = "is withheld until the VFs of PF " + pf + " have been changed"
		}
	}
	return reason
}

func conflict(wanted offer.Offer, shares int, others []*prepared.Claim) error {
	var sharers []types.UID
	var names []string
	for _, other := range others {
		for _, held := range offer.Parts(other.Held()) {
			device, excludes := held.Excludes(wanted)
			if excludes {
				return heldError{what: offer.Describe(device), by: []types.UID{other.UID}, name: other.String()}
			}
			if held.Base == wanted.Base {
				sharers = append(sharers, other.UID)
				names = append(names, other.String())
			}
		}
	}
	if len(sharers) >= shares {
		return heldError{what: "the last share of " + wanted.Base, by: sharers, name: strings.Join(names[:min(len(names), 3)], " or ")}
	}
	return nil
}

// conflictWithUnknown refuses a device that a claim whose file says nothing may have to itself.
func (e *Engine) conflictWithUnknown(c *prepared.Claim, plan *offer.Plan, unreadable []checkpoint.Unreadable) error {
	// A claim whose own file is among them has had its devices all along.
	if slices.ContainsFunc(unreadable, func(u checkpoint.Unreadable) bool { return u.UID == c.UID }) {
		return nil
	}
	for _, u := range unreadable {
		if u.Holds != nil {
			continue
		}
		ids, known := e.devicesInSpec(u.UID, plan)
		m := findMember(c, func(m offer.Member) bool { return !known || slices.Contains(ids, m.Device.ID) })
		if m != nil {
			return fmt.Errorf("%s may still be held by the claim with UID %s, whose %w; this pod starts when that claim's pod has ended, "+
				"or, if it has none, when you delete that file", offer.Describe(m.Device), u.UID, u.Err)
		}
	}
	return nil
}

// devicesInSpec gives the IDs of the devices in a claim's CDI spec, and whether those are all that it has.
func (e *Engine) devicesInSpec(uid types.UID, plan *offer.Plan) (ids []string, known bool) {
	for _, expect := range guard.ReadSpec(e.specPath(uid)) {
		for file, name := range expect.Files {
			if path.Base(file) != "ibdev" {
				continue
			}
			i := slices.IndexFunc(plan.Devices, func(s offer.Status) bool { return s.Device.Name == name && s.Device.ID != "" })
			if i < 0 {
				return nil, false
			}
			ids = append(ids, plan.Devices[i].Device.ID)
		}
	}
	return ids, len(ids) > 0
}

// Collect releases a claim that kubelet will never unprepare, because it lost its own state. Such a claim has no
// sandbox, and the API server no longer has it allocated here. It asks without the lock, which kubelet may want.
func (e *Engine) Collect(ctx context.Context, uid types.UID) error {
	seen, _ := e.Store.Peek(uid) // One that cannot be read cannot be released.
	if seen == nil || !e.Sandboxes.Synchronized() || e.inUse(seen) {
		return nil
	}
	rc, err := e.getClaimUntilStart(ctx, seen, func(s prepared.Sandbox) bool { return seen.Attachment == nil && seen.HasPod(s.PodUID) })
	if err == nil && sameAllocation(seen, rc) || e.inUse(seen) {
		return nil
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("find out whether claim %s is abandoned: %w", seen, err)
	}
	return e.withClaim(ctx, uid, func(c *prepared.Claim) error {
		now, _ := e.Store.Peek(uid)
		if c == nil || now != seen || e.inUse(c) {
			return nil
		}
		klog.FromContext(ctx).Info("Releasing an abandoned claim", "claim", c.String())
		return e.release(ctx, c)
	})
}
