package claim

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Workers run the reconcile in the background, try again until it succeeds, and report how it went.
type Workers struct {
	engine   *Engine
	reporter *Reporter
	options  WorkerOptions
	queue    workqueue.TypedRateLimitingInterface[types.UID]
	// everything asks for a pass over all claims.
	everything node.Signal
	// nriKnown is closed by setNRIKnown, once the first try to connect to NRI has had an outcome.
	nriKnown    chan struct{}
	setNRIKnown func()

	mu sync.Mutex
	// nriProblem is why events are being missed, in words for a pod's owner.
	nriProblem string
}

// WorkerOptions connect the workers to the node.
type WorkerOptions struct {
	// Resync is the time between passes over all claims.
	Resync time.Duration
	// Refresh asks for a new snapshot. RefreshIfMissed does so unless the given one is sure to be the last that was begun.
	Refresh         func()
	RefreshIfMissed func(*node.Snapshot)
}

// NewWorkers takes over an engine.
func NewWorkers(engine *Engine, reporter *Reporter, options WorkerOptions) *Workers {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](500*time.Millisecond, time.Minute)
	nriKnown := make(chan struct{})
	return &Workers{
		engine: engine, reporter: reporter, options: options,
		queue: workqueue.NewTypedRateLimitingQueue(backOff), everything: node.NewSignal(),
		nriKnown: nriKnown, setNRIKnown: sync.OnceFunc(func() { close(nriKnown) }),
	}
}

// waitUntilReady returns the latest snapshot once there is one and the state of NRI is known. A spec that is written
// before that could have a container created without NRI, which the hook then refuses.
func (w *Workers) waitUntilReady(ctx context.Context) (*node.Snapshot, error) {
	select {
	case <-w.nriKnown:
		return w.engine.Snapshots.Await(ctx)
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the first scan and for NRI: %w", context.Cause(ctx))
	}
}

// Run works until the context ends.
func (w *Workers) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	defer w.queue.ShutDown()
	snapshot, err := w.waitUntilReady(ctx)
	if err != nil {
		return err
	}
	// Each claim has a goroutine of its own, so that one slow link holds up no other pod.
	running.Go(func() {
		for uid, ended := w.queue.Get(); !ended; uid, ended = w.queue.Get() {
			running.Go(func() { w.reconcile(ctx, uid) })
		}
	})
	running.Go(func() { w.reporter.run(ctx) })
	running.Go(func() { w.retryReleases(ctx) })
	resync := time.NewTicker(w.options.Resync)
	defer resync.Stop()
	err = w.follow(nil, snapshot)
	for {
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot list the claims; the next resync tries again")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-snapshot.Replaced():
			previous := snapshot
			snapshot = w.engine.Snapshots.Latest()
			err = w.follow(previous, snapshot)
		case <-resync.C:
			err = w.queueAll()
		case <-w.everything:
			err = w.queueAll()
		}
	}
}

func (w *Workers) queueAll() error {
	claims, err := w.engine.Store.Claims()
	for _, c := range claims.Readable {
		w.queue.Add(c.UID)
	}
	return err
}

// follow queues the claims whose CDI specs a new snapshot may change. previous is nil at the start.
func (w *Workers) follow(previous, snapshot *node.Snapshot) error {
	// Another plugin that led until now may have lost NRI, and taken specs away.
	all := previous == nil || previous.Leader != snapshot.Leader
	changed := !all && specInputs(previous) != specInputs(snapshot)
	claims, err := w.engine.Store.Claims()
	for _, c := range claims.Readable {
		// A claim that fails to attach causes changes of devices itself, and must keep to its back-off.
		failure := w.Failure(c.UID)
		affected := changed && (failure == nil || isTransient(failure) || w.engine.Phase(c).Usable() && !c.Attachment.HasLostDevice())
		if all || affected || (closed(previous.Plan, c) == nil) != (closed(snapshot.Plan, c) == nil) {
			w.queue.Add(c.UID)
		}
		w.reporter.follow(c, previous, snapshot)
	}
	return err
}

// specInputs sums up what plans and CDI specs are made from.
func specInputs(s *node.Snapshot) string {
	host := s.Plan.Host()
	inputs := fmt.Append(nil, host.RDMACM, host.Exclusive, s.TopologyFile)
	for _, d := range host.Devices {
		inputs = fmt.Append(inputs, d.ID, d.Name, d.Verbs, d.UMAD, d.ISSM)
		for _, port := range offer.HostOnly(d).Ports {
			inputs = fmt.Append(inputs, port.GIDs)
		}
	}
	return string(inputs)
}

func (w *Workers) reconcile(ctx context.Context, uid types.UID) {
	defer w.queue.Done(uid)
	before, _ := w.engine.Store.Peek(uid) // The snapshot reports a claim that cannot be read.
	err := w.engine.Reconcile(ctx, uid)
	if err := w.engine.Collect(ctx, uid); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot collect the claim; the next resync tries again", "claim", uid)
	}
	c, _ := w.engine.Store.Peek(uid)
	if ctx.Err() != nil {
		return
	}
	if c != nil && err != nil {
		w.queue.AddRateLimited(uid)
	} else {
		w.queue.Forget(uid)
	}
	news := w.reporter.reconciled(ctx, before, c, err)
	if news {
		time.AfterFunc(statusDelay, w.options.Refresh)
	}
}

func (w *Workers) retryReleases(ctx context.Context) {
	for {
		if err := w.engine.Attacher.IPAM.RetryReleases(ctx, time.Now()); err != nil {
			w.engine.Attacher.Report(ctx, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(w.options.Resync):
		}
	}
}

// Prepare waits until the plugin is ready, calls Engine.Prepare, and queues the work that follows from it.
func (w *Workers) Prepare(ctx context.Context, claims ...*resourceapi.ResourceClaim) ([]Result, error) {
	snapshot, err := w.waitUntilReady(ctx)
	if err != nil {
		return nil, err
	}
	before := make([]*prepared.Claim, len(claims))
	for i, rc := range claims {
		before[i], _ = w.engine.Store.Peek(rc.UID) // One that cannot be read has no status to correct.
	}
	results := w.engine.Prepare(ctx, claims...)
	for i, r := range results {
		// Prepare may have released what the claim held, whether or not it has got something else.
		if before[i] != nil && (r.Err != nil || !reflect.DeepEqual(before[i].Held(), r.Claim.Held())) {
			w.reporter.changed(before[i])
			w.options.Refresh()
		}
		if r.Err != nil {
			w.queueAfterRefusal(claims[i].UID, r.Err)
			continue
		}
		w.reporter.changed(r.Claim)
		w.reporter.warnOfRawPackets(before[i], r.Claim)
		// Holding an offer changes no offer, so a pod's start need not share the CPU with a scan.
		w.options.RefreshIfMissed(snapshot)
		if w.engine.Phase(r.Claim) == prepared.Waiting {
			w.queueWaiting(r.Claim)
		}
	}
	return results, nil
}

func (w *Workers) queueAfterRefusal(uid types.UID, refusal error) {
	// Kubelet tries again, and by then a holder that it has lost track of has been collected.
	if held, ok := errors.AsType[heldError](refusal); ok {
		for _, holder := range held.by {
			w.queue.Add(holder)
		}
	}
	w.queue.Add(uid) // If it is recorded, its status should say why it fails.
}

// queueWaiting queues c unless the start of its sandbox is going to, and tells its pods if that needs NRI first.
func (w *Workers) queueWaiting(c *prepared.Claim) {
	if c.Plan == nil || c.Plan.BootID != w.engine.BootID || w.engine.inUse(c) {
		w.queue.Add(c.UID)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nriProblem != "" {
		w.reporter.event(c, corev1.EventTypeWarning, "WaitingForNRI", fmt.Sprintf("claim %s needs NRI to attach its devices, and %s", c.Name, w.nriProblem))
	}
}

// Unprepare calls Engine.Unprepare, and queues a status update and a scan.
func (w *Workers) Unprepare(ctx context.Context, uid types.UID, namespace, name string) error {
	if err := w.engine.Unprepare(ctx, uid); err != nil {
		return err
	}
	w.reporter.forget(&prepared.Claim{UID: uid, Namespace: namespace, Name: name})
	w.options.Refresh()
	return nil
}
