package claim

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// statusDelay keeps status writes out of the way of a pod's start, and merges those of its steps.
const statusDelay = time.Second

// Reporter tells the API server how claims are doing, in their status and in their pods' events.
type Reporter struct {
	engine *Engine
	update func(context.Context, *resourceapi.ResourceClaim) error
	events record.EventRecorder
	queue  workqueue.TypedRateLimitingInterface[claimRef]

	mu sync.Mutex
	// failures has the error of each claim's last reconcile.
	failures map[types.UID]error
}

type claimRef struct {
	uid             types.UID
	namespace, name string
}

func refOf(c *prepared.Claim) claimRef { return claimRef{c.UID, c.Namespace, c.Name} }

// NewReporter returns one for NewWorkers. It only reads from the engine. update writes a claim's status.
func NewReporter(engine *Engine, update func(context.Context, *resourceapi.ResourceClaim) error, events record.EventRecorder) *Reporter {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[claimRef](time.Second, time.Minute)
	return &Reporter{
		engine: engine, update: update, events: events,
		queue: workqueue.NewTypedRateLimitingQueue(backOff), failures: map[types.UID]error{},
	}
}

func (r *Reporter) run(ctx context.Context) {
	context.AfterFunc(ctx, r.queue.ShutDown)
	for ref, ended := r.queue.Get(); !ended; ref, ended = r.queue.Get() {
		err := r.writeStatus(ctx, ref)
		switch {
		case err == nil || apierrors.IsNotFound(err) || ctx.Err() != nil:
			r.queue.Forget(ref)
		case apierrors.IsConflict(err):
			r.queue.AddRateLimited(ref)
		default:
			klog.FromContext(ctx).Error(err, "Cannot write the claim's status; trying again", "claim", klog.KRef(ref.namespace, ref.name))
			r.queue.AddRateLimited(ref)
		}
		r.queue.Done(ref)
	}
}

func (r *Reporter) changed(c *prepared.Claim) { r.queue.AddAfter(refOf(c), statusDelay) }

func (r *Reporter) forget(c *prepared.Claim) {
	_ = r.setFailure(c.UID, nil) // It has been reported.
	r.changed(c)
}

// Failure is the error of a claim's last reconcile, or nil.
func (r *Reporter) Failure(uid types.UID) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failures[uid]
}

// setFailure returns the one before.
func (r *Reporter) setFailure(uid types.UID, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	previous := r.failures[uid]
	r.failures[uid] = err
	if err == nil {
		delete(r.failures, uid)
	}
	return previous
}

// reconciled takes the claim before and after, each nil if it was not prepared. It tells whether anything has changed.
func (r *Reporter) reconciled(ctx context.Context, before, after *prepared.Claim, err error) bool {
	if after == nil {
		if before != nil {
			r.forget(before)
		}
		return before != nil
	}
	r.warnOfRawPackets(before, after)
	previous := r.setFailure(after.UID, err)
	switch {
	case errors.Is(err, netns.ErrEnding):
		klog.FromContext(ctx).Info("Putting off the deletion of a soft device until it is safe", "claim", after.String())
	case err != nil:
		klog.FromContext(ctx).Error(err, "Claim is not ready; trying again", "claim", after.String())
		r.event(after, corev1.EventTypeWarning, "RDMANotReady", "claim "+after.Name+": "+err.Error())
	}
	news := after != before || err != nil || previous != nil
	if news {
		r.changed(after)
	}
	return news
}

// follow reports what a new snapshot changes for a claim. previous is nil at the start.
func (r *Reporter) follow(c *prepared.Claim, previous, snapshot *node.Snapshot) {
	if previous == nil { // The last plugin may have ended before it wrote the status.
		r.changed(c)
	}
	for _, a := range c.Allocations {
		was, fault := "", snapshot.Plan.Fault(a.Offer)
		if previous != nil {
			was = previous.Plan.Fault(a.Offer)
		}
		if fault != was || previous != nil && !reflect.DeepEqual(limitOf(previous.Plan, c, a, false), limitOf(snapshot.Plan, c, a, false)) {
			r.queue.Add(refOf(c))
		}
		switch {
		case fault == was || !snapshot.Leader:
		case fault != "":
			r.event(c, corev1.EventTypeWarning, "RDMADeviceUnhealthy", fault)
		default:
			r.event(c, corev1.EventTypeNormal, "RDMADeviceHealthy", a.Offer.Name()+" of claim "+c.Name+" is healthy again")
		}
	}
}

// event tells the claim's pods.
func (r *Reporter) event(c *prepared.Claim, kind, reason, message string) {
	ref, known := refOf(c), c.Pods
	go func() {
		for _, pod := range r.consumers(ref, known) {
			r.events.Event(&corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: ref.namespace, Name: pod.Name, UID: pod.UID},
				kind, reason, message)
		}
	}()
}

// consumers asks the API server, since kubelet does not say when a pod joins a claim. Without an answer, the pods
// that are known will do.
func (r *Reporter) consumers(ref claimRef, known []prepared.Pod) []prepared.Pod {
	rc, err := r.engine.GetClaim(context.Background(), ref.namespace, ref.name)
	if err != nil || rc.UID != ref.uid {
		return known
	}
	return podsOf(rc)
}
