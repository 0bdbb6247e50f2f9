package blocks

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// member is an RDMANode while a plan is made.
type member struct {
	*Record
	// node is nil if the Node has been deleted.
	node *Node
	// policy wins on the node, and sources are its rules'. They are looked up only for a node with needs.
	policy  Policy
	sources []subnet.Source

	kept, granted []subnet.Block
	// short are the needs for which there is no room.
	short []subnet.Need
}

// membersOf sorts by name.
func membersOf(c Cluster) []*member {
	nodes := make(map[string]*Node, len(c.Nodes))
	for i := range c.Nodes {
		nodes[c.Nodes[i].Name] = &c.Nodes[i]
	}
	var candidates []*v1alpha1.RDMAPolicy
	valid, sources := map[*v1alpha1.RDMAPolicy]bool{}, map[*v1alpha1.RDMAPolicy][]subnet.Source{}
	for _, p := range c.Policies {
		candidates = append(candidates, p.RDMAPolicy)
		valid[p.RDMAPolicy] = p.Valid
		sources[p.RDMAPolicy] = sourcesOf(p.RDMAPolicy)
	}
	members := make([]*member, len(c.Records))
	for i, r := range c.Records {
		m := &member{Record: r, node: nodes[r.Name]}
		if m.node != nil && len(r.Needs) > 0 {
			winner := policy.Select(candidates, m.node.Labels)
			m.policy, m.sources = Policy{winner, valid[winner]}, sources[winner]
		}
		members[i] = m
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

func sourcesOf(p *v1alpha1.RDMAPolicy) []subnet.Source {
	var sources []subnet.Source
	for _, rule := range p.Spec.Rules {
		sources = append(sources, subnet.Sources(rule)...)
	}
	return sources
}

// calledFor tells whether a source would have this node list a need.
func (m *member) calledFor(source subnet.Source, need subnet.Need) bool {
	if source.Need(need.CIDR) != need {
		return false
	}
	if !source.FromHost() {
		return slices.Contains(source.CIDRs, need.CIDR)
	}
	return source.IPv6 == need.CIDR.Addr().Is6() && slices.ContainsFunc(m.Addresses, func(own netip.Prefix) bool {
		return own.Addr().IsGlobalUnicast() && own.Masked() == need.CIDR
	})
}

// hostAddresses are the host's own and its gateways'. Some may be the zero value.
func (m *member) hostAddresses() []netip.Addr {
	hosts := slices.Clone(m.Gateways)
	for _, own := range m.Addresses {
		hosts = append(hosts, own.Addr())
	}
	for _, source := range m.sources {
		for _, need := range m.Needs {
			if source.FromHost() && m.calledFor(source, need) {
				hosts = append(hosts, source.Gateway(need.CIDR))
			}
		}
	}
	return hosts
}

// assign keeps the blocks that serve a need, and finds one for each other need that the policy calls for. It prefers
// those that were sent before.
func (m *member) assign(free *space, sent []subnet.Block) {
	serving := map[span]bool{}
	var waiting []subnet.Need
	for _, need := range m.Needs {
		block, served := need.In(m.Blocks)
		if served {
			serving[span{block.First, block.Last}] = true
		} else if m.policy.Valid && slices.ContainsFunc(m.sources, func(s subnet.Source) bool { return m.calledFor(s, need) }) {
			waiting = append(waiting, need)
		}
	}
	for _, block := range m.Blocks {
		if serving[span{block.First, block.Last}] {
			block.Conflicts = free.conflicts(block)
			m.kept = append(m.kept, block)
		}
	}
	// The block of a high offset also serves a lower one.
	slices.SortStableFunc(waiting, func(a, b subnet.Need) int { return cmp.Compare(b.StartOffset, a.StartOffset) })
	for _, need := range waiting {
		_, served := need.In(m.granted)
		if served || slices.Contains(m.short, need) {
			continue
		}
		block, found := need.In(sent)
		if !found {
			block, found = free.take(need)
		}
		if !found {
			m.short = append(m.short, need)
			continue
		}
		block.Conflicts = free.conflicts(block)
		m.granted = append(m.granted, block)
	}
}

func (m *member) blocks() []subnet.Block { return slices.Concat(m.kept, m.granted) }

func summarize(policies []Policy, members []*member) map[string]*Summary {
	summaries := map[string]*Summary{}
	for _, p := range policies {
		if p.Valid && len(sourcesOf(p.RDMAPolicy)) > 0 {
			summaries[p.Name] = &Summary{}
		}
	}
	type key struct {
		policy string
		need   subnet.Need
	}
	shortages := map[key]*Shortage{}
	gone := goneBySubnet(members)
	for _, m := range members {
		if !m.policy.Valid || len(m.sources) == 0 {
			continue
		}
		summary, blocks := summaries[m.policy.Name], m.blocks()
		summary.Nodes += min(len(blocks), 1)
		summary.Blocks += len(blocks)
		for _, block := range blocks {
			if len(block.Conflicts) > 0 {
				summary.Conflicts = append(summary.Conflicts, Conflict{m.Name, block})
			}
		}
		for _, need := range m.short {
			k := key{m.policy.Name, need}
			if shortages[k] == nil {
				shortages[k] = &Shortage{Need: need, Gone: gone[need.CIDR]}
				summary.Shortages = append(summary.Shortages, shortages[k])
			}
			shortages[k].Nodes = append(shortages[k].Nodes, m.Name)
		}
	}
	return summaries
}

func goneBySubnet(members []*member) map[netip.Prefix][]string {
	gone := map[netip.Prefix][]string{}
	for _, m := range members {
		if m.node != nil {
			continue
		}
		for _, block := range m.kept {
			names := gone[block.CIDR]
			if len(names) == 0 || names[len(names)-1] != m.Name {
				gone[block.CIDR] = append(names, m.Name)
			}
		}
	}
	return gone
}
