package blocks

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// Allocator plans for one term of one controller. No two nodes get the same address, whichever writes are lost, late or
// repeated, as long as the caller does this:
//
//  1. It begins a term by recording, where all controllers look, that the term is its own.
//  2. Its first Records are from a read of the API server that began after that. Later ones may lag, but an RDMANode
//     never goes back to an earlier version.
//  3. After each Plan and before its writes, it reads that the term is still its own.
//
// A write applies to one version of one RDMANode. So its outcome is known once another version shows: it is in there,
// or it can never happen. Until then the Allocator counts the blocks in its own writes as taken. It does not know what
// is in the writes of earlier terms, which a stalled controller may yet send. But by 3 they are for versions from before
// this term, and they add blocks only to those with a waiting need. So before its first grant, the Allocator has each
// of those replaced.
type Allocator struct {
	// ForgetAfter is how long a deleted Node keeps its blocks, or 0 for ever.
	ForgetAfter time.Duration

	// inherited has the versions to which an earlier term may yet add blocks, by name. It is nil before the first Plan.
	inherited map[string]string
	// sent has the grants whose outcome has not shown yet, by name.
	sent map[string]grants
}

type grants struct {
	version string
	blocks  []subnet.Block
}

// Plan returns the same changes again until the records show them.
func (a *Allocator) Plan(c Cluster) Plan {
	a.settle(c.Records)
	members := membersOf(c)
	free := a.space(c, members)
	granting := false
	for _, m := range members {
		m.assign(free, a.sent[m.Name].blocks)
		granting = granting || len(m.granted) > 0
	}
	fencing := granting && len(a.inherited) > 0

	plan := Plan{Changes: creations(c)}
	for _, m := range members {
		if fencing {
			m.granted = nil
		}
		if len(m.granted) > 0 {
			a.remember(m)
		}
		change := Change{Verb: Update, Name: m.Name, Version: m.Version, Blocks: m.blocks()}
		if m.node == nil {
			change.GoneSince = cmp.Or(m.GoneSince, c.Now)
		}
		due := a.forgetAt(change.GoneSince)
		_, inherited := a.inherited[m.Name]
		switch {
		case m.node == nil && len(m.Blocks) == 0, !due.IsZero() && !c.Now.Before(due):
			plan.Changes = append(plan.Changes, Change{Verb: Delete, Name: m.Name, Version: m.Version})
			continue
		case fencing && inherited, !change.GoneSince.Equal(m.GoneSince), !sameBlocks(change.Blocks, m.Blocks):
			plan.Changes = append(plan.Changes, change)
		}
		if !due.IsZero() && (plan.Due.IsZero() || due.Before(plan.Due)) {
			plan.Due = due
		}
	}
	if !fencing {
		plan.Summaries = summarize(c.Policies, members)
	}
	return plan
}

func (a *Allocator) forgetAt(goneSince time.Time) time.Time {
	if goneSince.IsZero() || a.ForgetAfter <= 0 {
		return time.Time{}
	}
	return goneSince.Add(a.ForgetAfter)
}

// settle forgets the writes whose outcome the records show.
func (a *Allocator) settle(records []*Record) {
	inherited, sent := map[string]string{}, map[string]grants{}
	for _, r := range records {
		if a.inherited[r.Name] == r.Version || a.inherited == nil && len(r.Waiting()) > 0 {
			inherited[r.Name] = r.Version
		}
		if a.sent[r.Name].version == r.Version {
			sent[r.Name] = a.sent[r.Name]
		}
	}
	a.inherited, a.sent = inherited, sent
}

// remember keeps the blocks of earlier writes to the same version too, since any of those may be the one that applies.
func (a *Allocator) remember(m *member) {
	all := a.sent[m.Name].blocks
	for _, block := range m.granted {
		known := slices.ContainsFunc(all, func(b subnet.Block) bool { return b.First == block.First })
		if !known {
			all = append(all, block)
		}
	}
	a.sent[m.Name] = grants{m.Version, all}
}

// space counts a block that is about to be removed as taken: its need may come back first.
func (a *Allocator) space(c Cluster, members []*member) *space {
	var spans []span
	var hosts []netip.Addr
	for _, p := range c.Policies {
		for _, source := range sourcesOf(p.RDMAPolicy) {
			for _, cidr := range source.CIDRs {
				hosts = append(hosts, source.Gateway(cidr))
			}
		}
	}
	for _, node := range c.Nodes {
		hosts = append(hosts, node.Addresses...)
		for _, cidr := range node.PodCIDRs {
			spans = append(spans, span{cidr.Masked().Addr(), subnet.At(cidr, -1)})
		}
	}
	for _, m := range members {
		for _, block := range slices.Concat(m.Blocks, a.sent[m.Name].blocks) {
			spans = append(spans, span{block.First, block.Last})
		}
		hosts = append(hosts, m.hostAddresses()...)
	}
	return newSpace(spans, slices.DeleteFunc(hosts, func(host netip.Addr) bool { return !host.IsValid() }))
}

// creations gives each Node that can run a plugin its RDMANode.
func creations(c Cluster) []Change {
	exists := make(map[string]bool, len(c.Records))
	for _, r := range c.Records {
		exists[r.Name] = true
	}
	var changes []Change
	for _, node := range c.Nodes {
		if !exists[node.Name] && node.Labels[corev1.LabelOSStable] != string(corev1.Windows) {
			changes = append(changes, Change{Verb: Create, Name: node.Name})
		}
	}
	return changes
}
