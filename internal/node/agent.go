package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/node/provision"
	"github.com/dra-rdma/dra-driver-rdma/internal/node/watch"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	// gather lets a burst of events end. followUp is for GIDs, which appear after their address and without an event.
	gather   = 100 * time.Millisecond
	followUp = 2 * time.Second
	// After a refresh, the next waits idleFactor times as long as that one took, up to maxIdle. So a stream of events,
	// as from many attaches at once, cannot keep a CPU busy with scans.
	idleFactor = 4
	maxIdle    = 10 * time.Second
	// stuckAfter is far beyond any refresh that is making progress.
	stuckAfter = 5 * time.Minute
)

// Options are what an Agent works with.
type Options struct {
	// Name is the Node's.
	Name string
	// Root holds the host's sys and proc. For a described host, PodRoot may hold what a pod would see of them.
	Root, PodRoot string
	// TopologyFile is where to write the policy's topology file.
	TopologyFile string
	// HoldDown is how long a port must be active again to count as healthy.
	HoldDown time.Duration
	// PollInterval is the time between scans when the kernel reports nothing.
	PollInterval time.Duration

	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	Events  record.EventRecorder
	Store   *checkpoint.Store
}

// Claims is what an Agent needs to know of claims besides their checkpoints.
type Claims interface {
	// Failure is the error of a claim's last reconcile, or nil.
	Failure(types.UID) error
}

// Agent keeps a Feed up to date.
type Agent struct {
	Snapshots *Feed

	options Options
	cluster *cluster
	own     *ownRDMANode
	watcher watch.Watcher
	stale   Signal
	leader  atomic.Bool
	// refreshing is when the running refresh began, or nil. failure is the error of the last.
	refreshing atomic.Pointer[time.Time]
	failure    atomic.Pointer[error]
	features   featureProbe
	links      *linkMonitor

	// The rest belongs to the goroutine that refreshes.
	claims   Claims
	scanner  *inventory.Scanner
	policies policyKeeper
	blocks   blockKeeper
	modules  provision.Modules
	vfs      vfKeeper
	gids     *gidProbe
	history  history.History
	holdDown history.HoldDown
	// savedFacts are those in the checkpoint, or nil.
	savedFacts *history.Facts
	// reported has the problems of the last refresh.
	reported map[string]bool
}

// New fails for a host that cannot be scanned.
func New(options Options) (*Agent, error) {
	a := &Agent{
		Snapshots: NewFeed(),
		options:   options,
		cluster:   newCluster(options.Name, options.Client, options.Dynamic),
		own:       newOwnRDMANode(options.Name, options.Dynamic),
		stale:     NewSignal(),
		scanner:   inventory.NewScanner(options.Root),
		policies:  policyKeeper{store: options.Store},
		gids:      newGIDProbe(options.Root, options.PodRoot),
		links:     newLinkMonitor(options),
		holdDown:  history.HoldDown{Time: options.HoldDown},
	}
	a.blocks = blockKeeper{store: options.Store, write: a.own.writeStatus}
	a.vfs = a.newVFKeeper()
	a.watcher.Changed = a.Refresh
	_, err := a.scan()
	return a, err
}

// Run works until the context ends.
func (a *Agent) Run(ctx context.Context, claims Claims) error {
	a.claims = claims
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.cluster.run(ctx, a.Refresh) })
	group.Go(func() error { return a.own.run(ctx, a.Refresh) })
	group.Go(func() error { return a.watcher.Run(ctx, a.Refresh) })
	group.Go(func() error { return a.refreshLoop(ctx) })
	group.Go(func() error { return a.links.run(ctx, a.Refresh) })
	// The lock is kept until nothing is provisioned or saved any more. Every release takes it by this name.
	unlock, err := a.options.Store.Lock(ctx, "publisher")
	if err != nil {
		group.Go(func() error { return err })
		return group.Wait()
	}
	defer unlock()
	a.leader.Store(true)
	a.Refresh()
	return group.Wait()
}

// Refresh asks for a new snapshot.
func (a *Agent) Refresh() { a.stale.Raise() }

// RefreshIfMissed asks for a new snapshot if any has been begun since the given one.
func (a *Agent) RefreshIfMissed(snapshot *Snapshot) {
	if a.refreshing.Load() != nil || a.Snapshots.Latest() != snapshot {
		a.Refresh()
	}
}

// ProbeFeatures asks for a new snapshot, for which the API server's features are found out again.
func (a *Agent) ProbeFeatures() {
	a.features.outdated.Store(true)
	a.Refresh()
}

// Warn records an event about the Node.
func (a *Agent) Warn(reason string, err error) {
	node := a.cluster.node()
	if node != nil {
		a.options.Events.Event(node, corev1.EventTypeWarning, reason, err.Error())
	}
}

// Alive fails only for what a restart fixes. An outage of the API server is no such thing.
func (a *Agent) Alive() error {
	start := a.refreshing.Load()
	if start != nil && time.Since(*start) > stuckAfter {
		return fmt.Errorf("a scan of the host has been running since %s", start.Format(time.RFC3339))
	}
	return nil
}

// Ready says why there is no snapshot yet.
func (a *Agent) Ready() error {
	failure := a.failure.Load()
	switch {
	case a.Snapshots.Latest() != nil:
		return nil
	case failure != nil && *failure != nil:
		return *failure
	case a.cluster.node() == nil || !a.own.known():
		return fmt.Errorf("waiting to read Node %s and the RDMAPolicies: is the CRD installed, and the API server reachable?", a.options.Name)
	}
	return fmt.Errorf("scanning the devices of Node %s", a.options.Name)
}

func (a *Agent) refreshLoop(ctx context.Context) error {
	a.loadFacts(ctx)
	a.links.load(ctx)
	wait, failures := a.options.PollInterval, 0
	var idleUntil time.Time
	for {
		next := a.options.PollInterval
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		case <-a.stale:
			next = min(next, followUp)
		}
		if a.Snapshots.Latest() != nil {
			select {
			case <-time.After(max(gather, time.Until(idleUntil))):
			case <-ctx.Done():
			}
		}
		a.stale.clear()
		start := time.Now()
		a.refreshing.Store(&start)
		again, err := a.refresh(ctx)
		idleUntil = time.Now().Add(min(idleFactor*time.Since(start), maxIdle))
		a.failure.Store(&err)
		a.refreshing.Store(nil)
		wait = next
		if !again.IsZero() {
			wait = min(wait, time.Until(again))
		}
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot finish a refresh of the node's offers; trying again")
			wait = min(wait, time.Second<<min(failures, 4))
			failures++
		}
	}
}
