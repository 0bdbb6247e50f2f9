// Package blocks decides which node has which addresses, and so what the controller writes to RDMANodes. It is pure.
package blocks

import (
	"net/netip"
	"slices"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// Cluster is what the controller knows. Any of it may be out of date.
type Cluster struct {
	Policies []Policy
	Nodes    []Node
	Records  []*Record
	Now      time.Time
}

// Policy is an RDMAPolicy. An invalid one gets its nodes no block, but its gateways are kept clear.
type Policy struct {
	*v1alpha1.RDMAPolicy
	Valid bool
}

// Node is a Kubernetes Node.
type Node struct {
	Name      string
	Labels    map[string]string
	PodCIDRs  []netip.Prefix
	Addresses []netip.Addr
}

// Record is one version of an RDMANode. It is never changed.
type Record struct {
	Name, Version string
	// Blocks has the zero value for an entry that cannot be read.
	Blocks    []subnet.Block
	GoneSince time.Time
	Needs     []subnet.Need
	// Addresses and Gateways are the host's, on all its ports.
	Addresses []netip.Prefix
	Gateways  []netip.Addr
}

// NewRecord leaves out what it cannot read of the status.
func NewRecord(node *v1alpha1.RDMANode) *Record {
	r := &Record{Name: node.Name, Version: node.ResourceVersion}
	if node.Spec.GoneSince != nil {
		r.GoneSince = node.Spec.GoneSince.UTC()
	}
	for _, entry := range node.Spec.Blocks {
		block, _ := subnet.ParseBlock(entry) // The zero value serves no need, and so is removed.
		r.Blocks = append(r.Blocks, block)
	}
	for _, entry := range node.Status.Needs {
		need, err := subnet.ParseNeed(entry)
		if err == nil {
			r.Needs = append(r.Needs, need)
		}
	}
	for _, port := range node.Status.Ports {
		for _, text := range port.Addresses {
			address, err := netip.ParsePrefix(text)
			if err == nil {
				r.Addresses = append(r.Addresses, address)
			}
		}
		for _, text := range port.Gateways {
			gateway, err := netip.ParseAddr(text)
			if err == nil {
				r.Gateways = append(r.Gateways, gateway.WithZone(""))
			}
		}
	}
	return r
}

// Same tells whether two versions call for the same decisions.
func (r *Record) Same(other *Record) bool {
	return sameBlocks(r.Blocks, other.Blocks) && r.GoneSince.Equal(other.GoneSince) && slices.Equal(r.Needs, other.Needs) &&
		slices.Equal(r.Addresses, other.Addresses) && slices.Equal(r.Gateways, other.Gateways)
}

// Waiting returns the needs that no block serves.
func (r *Record) Waiting() []subnet.Need {
	var waiting []subnet.Need
	for _, need := range r.Needs {
		_, served := need.In(r.Blocks)
		if !served {
			waiting = append(waiting, need)
		}
	}
	return waiting
}

func sameBlocks(a, b []subnet.Block) bool {
	return slices.EqualFunc(a, b, func(a, b subnet.Block) bool {
		return a.CIDR == b.CIDR && a.First == b.First && a.Last == b.Last && slices.Equal(a.Conflicts, b.Conflicts)
	})
}

// Verb is a kind of write.
type Verb string

// The values of Verb.
const (
	// Create makes an empty RDMANode.
	Create Verb = "create"
	// Update sets the spec. It must give the object a new version, even if the spec is the same.
	Update Verb = "update"
	Delete Verb = "delete"
)

// Change is a write to an RDMANode.
type Change struct {
	Verb Verb
	Name string
	// Version is the one to which an update or a deletion applies. On any other, the write must fail.
	Version   string
	Blocks    []subnet.Block
	GoneSince time.Time
}

// Plan is what to write next.
type Plan struct {
	Changes []Change
	// Summaries has an entry for each valid policy with addresses, by its name. It counts the changes as made, and is
	// nil while grants are held back.
	Summaries map[string]*Summary
	// Due is when a deleted Node is to be forgotten next, if ever.
	Due time.Time
}

// Summary describes the nodes on which a policy wins, in the order of their names.
type Summary struct {
	// Nodes counts those that have blocks.
	Nodes, Blocks int
	Shortages     []*Shortage
	Conflicts     []Conflict
}

// Shortage is a need for which its subnet has no room.
type Shortage struct {
	subnet.Need
	Nodes []string
	// Gone are the deleted Nodes that still have blocks in the subnet.
	Gone []string
}

// Conflict is a block with addresses that a host or a gateway has.
type Conflict struct {
	Node  string
	Block subnet.Block
}
