// Package node works out what a node offers. It follows the Node, the RDMAPolicies and the host, and turns each change
// into an immutable Snapshot, which is all that the rest of the plugin knows of them.
//
// It reads the API server and the host. It writes events about the Node, its own checkpoints and the topology file.
package node

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

// Snapshot is a node at one time. Nothing in it changes once it is in a Feed.
type Snapshot struct {
	Node *corev1.Node
	// Addresses are the Node's. Their interfaces must stay on the host.
	Addresses []netip.Addr
	// Policy is in force. PolicyProblem, if any, says why that is not the policy that selects the node.
	Policy        *policy.Policy
	PolicyProblem error
	Plan          *offer.Plan
	// VFs has what is to become of each PF that the policy matches, or on which the plugin has made VFs.
	VFs []sriov.Decision
	// TopologyFile is the path of the topology file for pods, or empty.
	TopologyFile string
	// Leader is true in the one process that may publish and provision. Of two that overlap in an upgrade, both serve
	// kubelet and the runtime, and the older one leads until it ends.
	Leader bool

	replaced chan struct{}
}

// Replaced is closed when the feed has a newer snapshot.
func (s *Snapshot) Replaced() <-chan struct{} { return s.replaced }

// Feed has the latest snapshot.
type Feed struct {
	mu      sync.Mutex
	latest  *Snapshot
	started chan struct{}
}

// NewFeed returns one without a snapshot.
func NewFeed() *Feed { return &Feed{started: make(chan struct{})} }

// Set makes a snapshot the latest.
func (f *Feed) Set(snapshot Snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.latest == nil {
		close(f.started)
	} else {
		close(f.latest.replaced)
	}
	snapshot.replaced = make(chan struct{})
	f.latest = &snapshot
}

// Latest is nil until the first Set.
func (f *Feed) Latest() *Snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest
}

// Await is Latest, but waits for the first.
func (f *Feed) Await(ctx context.Context) (*Snapshot, error) {
	select {
	case <-f.started:
		return f.Latest(), nil
	case <-ctx.Done():
		return nil, fmt.Errorf("the plugin has not read its Node, RDMAPolicy and devices yet; its readiness probe says why: %w", ctx.Err())
	}
}
