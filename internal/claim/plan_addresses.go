package claim

import (
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// chooseAddresses gives each interface of a rule with addresses one from the node's block of each subnet. A claim
// keeps its addresses until the next boot, in which their leases may be lost. It must be stored already: from then on,
// the node keeps any block that is still on its list.
func (e *Engine) chooseAddresses(d draft) error {
	wants := slices.DeleteFunc(slices.Clone(d.wants), func(w prepared.Want) bool { return len(w.Subnets) == 0 })
	if len(wants) == 0 {
		return nil
	}
	previous := d.claim.Plan
	keep := previous != nil && previous.BootID == e.BootID && !slices.ContainsFunc(wants, func(w prepared.Want) bool {
		links := previous.Links[w.Device.ID]
		return len(links) != len(d.plan.Links[w.Device.ID]) || slices.ContainsFunc(links, func(l prepared.PlannedLink) bool { return len(l.Addresses) == 0 })
	})
	if !keep {
		// A plan that failed, or was never stored, has left leases.
		if err := e.Attacher.IPAM.ReleaseBlockLeases(d.claim.UID); err != nil {
			return err
		}
	}
	for _, w := range wants {
		for i := range d.plan.Links[w.Device.ID] {
			l := &d.plan.Links[w.Device.ID][i]
			if keep {
				l.Addresses, l.Routes = previous.Links[w.Device.ID][i].Addresses, previous.Links[w.Device.ID][i].Routes
			} else if err := e.leaseAddresses(d.claim, l, w.Subnets); err != nil {
				return fmt.Errorf("%s: %w", offer.Describe(w.Device), err)
			}
		}
	}
	return nil
}

func (e *Engine) leaseAddresses(c *prepared.Claim, l *prepared.PlannedLink, subnets []policy.Subnet) error {
	for _, s := range subnets {
		block, err := e.Snapshots.Latest().Plan.Block(s.Need())
		if err != nil {
			return fmt.Errorf("%w: it %w. If the policy has changed, delete the pod to have it placed again", errNoBlock, err)
		}
		listed, err := e.Store.HasBlock(block)
		if err != nil {
			return fmt.Errorf("cannot get an address: %w", err)
		}
		if !listed {
			return fmt.Errorf("%w of %s is available just now; the plugin tries again", errNoBlock, s.CIDR)
		}
		pool := address.Pool{Subnet: s, Block: block}
		leased, err := e.Attacher.IPAM.LeaseFromBlock(c.UID, pool)
		if err != nil {
			return err
		}
		l.Addresses, l.Routes = append(l.Addresses, leased), append(l.Routes, pool.Routes()...)
	}
	return nil
}

// releaseAddresses undoes chooseAddresses.
func (e *Engine) releaseAddresses(c *prepared.Claim) error {
	// A claim without allocations has lost its record, and may have had any rule.
	if len(c.Allocations) > 0 && !slices.ContainsFunc(c.Members(), func(m offer.Member) bool { return len(m.Grant.Subnets) > 0 }) {
		return nil
	}
	return e.Attacher.IPAM.ReleaseBlockLeases(c.UID)
}
