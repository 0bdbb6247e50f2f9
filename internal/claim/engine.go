// Package claim takes each prepared claim from wherever it is to where it should be. Kubelet's calls, the runtime's
// events, start-up, hot-plug and a timer all lead to the same reconcile, so recovery is the normal path.
//
// It writes checkpoints, CDI specs, device-info files, and claims' status and events. It leaves the kernel to
// package attach.
package claim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Engine is the reconcile and what it depends on. Its methods may be called at once, also from two processes that
// share the Store, but not before Snapshots has one.
type Engine struct {
	Store     *checkpoint.Store
	Snapshots *node.Feed
	Attacher  *attach.Attacher
	Sandboxes Sandboxes
	Waits     Waits

	// Root holds the host's sys and proc, and BootID is the host's.
	Root, BootID string
	// CDIDir takes the specs, and Hook is rdma-hook. The host has both at the same paths.
	CDIDir, Hook string
	// DeviceInfoDir takes device-info files, unless it is empty.
	DeviceInfoDir string

	// GetClaim and GetPod read from the API server, with a timeout.
	GetClaim func(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error)
	GetPod   func(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	// ListPodDevices asks kubelet.
	ListPodDevices func(context.Context) ([]PodDevices, error)

	// BeforeSpec, if set, is called when an attachment has its addresses, before any container can start with it.
	BeforeSpec func(context.Context, *prepared.Claim) error
	// Timed, if set, is told of each prepare, unprepare, attach and detach.
	Timed func(operation string, took time.Duration, err error)
	// Warn, if set, records an event about the Node.
	Warn func(reason string, err error)

	holds      namespaceHolds
	containers containerCache
	noConfigfs sync.Once
}

// Close lets go of the pods' network namespaces. Call it once no other method runs.
func (e *Engine) Close() { e.holds.dropAll() }

// Unprepare returns all that a claim holds, and forgets it.
func (e *Engine) Unprepare(ctx context.Context, uid types.UID) (err error) {
	defer e.time("unprepare", time.Now(), &err)
	return e.withClaim(ctx, uid, func(c *prepared.Claim) error {
		if c == nil {
			c = &prepared.Claim{UID: uid}
		}
		return e.release(ctx, c)
	})
}

// maxPlans bounds the new plans in one reconcile: one for a pod without any, and one after a conflict.
const maxPlans = 2

// Reconcile converges a claim, if it is prepared.
func (e *Engine) Reconcile(ctx context.Context, uid types.UID) error {
	for plans := 0; ; plans++ {
		err := e.withClaim(ctx, uid, func(c *prepared.Claim) error {
			if c == nil {
				return nil
			}
			if err := e.checkAttachmentAndMode(ctx, c); err != nil {
				return err
			}
			return e.advanceClaim(ctx, c, plans > 0)
		})
		stale, isStale := errors.AsType[*stalePlanError](err)
		if !isStale {
			return err
		}
		if plans < maxPlans {
			klog.FromContext(ctx).V(1).Info("Planning the claim's pod", "claim", uid, "cause", stale)
			err = e.replan(ctx, uid, stale)
		}
		if err != nil {
			e.noteFailedAttach(stale.sandboxID, uid)
			return err
		}
	}
}

// Phase returns the phase of c in the present boot.
func (e *Engine) Phase(c *prepared.Claim) prepared.Phase { return c.Phase(e.BootID) }

// withClaim calls f with the result of lockClaim, under the lock.
func (e *Engine) withClaim(ctx context.Context, uid types.UID, f func(*prepared.Claim) error) error {
	c, unlock, err := e.lockClaim(ctx, uid)
	if err != nil {
		return err
	}
	defer unlock()
	return f(c)
}

// lockClaim takes a claim's lock and reads its checkpoint. c is nil if there is no usable one. A caller that needs
// several claims locks them in the order of their UIDs.
func (e *Engine) lockClaim(ctx context.Context, uid types.UID) (c *prepared.Claim, unlock func(), err error) {
	if err := checkpoint.CheckUID(uid); err != nil {
		return nil, nil, err
	}
	unlock, err = e.Store.Lock(ctx, "claim "+string(uid))
	if err != nil {
		return nil, nil, err
	}
	c, err = e.Store.Claim(uid)
	e.syncClaimState(uid, c) // Another plugin may have changed it.
	switch {
	case errors.Is(err, checkpoint.ErrDamaged):
		klog.FromContext(ctx).Error(err, "Treating the claim as unprepared. Its devices come back when its pod ends, but without their settings")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		unlock()
		return nil, nil, err
	}
	return c, unlock, nil
}

// syncClaimState brings what is kept in memory for the claim with UID uid in line with its record c, which is nil if there is none.
func (e *Engine) syncClaimState(uid types.UID, c *prepared.Claim) {
	if c == nil {
		e.holds.drop(uid)
		e.containers.forget(uid)
		e.Waits.clear(uid, SpecDeferred, SpecMissing, SoftDeviceOnCNILink)
		return
	}
	if e.Phase(c).InSandbox() {
		e.holds.add(uid, c.Attachment.Sandbox)
	} else {
		e.holds.drop(uid)
	}
	e.Waits.trackAttachment(c)
}

func (e *Engine) release(ctx context.Context, c *prepared.Claim) error {
	if err := e.detach(ctx, c); err != nil {
		return err
	}
	if err := errors.Join(e.removeDeviceInfo(c), e.restoreTrafficClass(ctx, c.UID), e.releaseAddresses(c)); err != nil {
		return err
	}
	e.syncClaimState(c.UID, nil)
	return e.Store.Delete(c.UID)
}

// checkAttachmentAndMode is the first half of a reconcile. It takes back what no longer fits the host or the sandbox.
func (e *Engine) checkAttachmentAndMode(ctx context.Context, c *prepared.Claim) error {
	if err := e.detachUnlessIntact(ctx, c); err != nil {
		return err
	}
	if err := e.checkMode(ctx, c); err != nil {
		return errors.Join(err, e.removeSpec(c.UID))
	}
	return nil
}

// advanceClaim is the second half. It makes the host and the CDI spec fit the claim and its pod's sandbox. The spec exists
// only while a container may be created with it: the runtime refuses a container whose spec is missing, and kubelet
// tries again. justPlanned is true if the plan needs no check.
func (e *Engine) advanceClaim(ctx context.Context, c *prepared.Claim, justPlanned bool) error {
	switch e.Phase(c) {
	case prepared.Prepared:
		if err := errors.Join(e.recordNewPods(c), e.recordMissedPods(ctx, c)); err != nil {
			return err
		}
		return errors.Join(e.updateGrantsForNewPods(ctx, c), e.syncSpec(ctx, c, false))
	case prepared.Waiting:
		return e.advanceWaiting(ctx, c, justPlanned)
	case prepared.Linking:
		return e.resume(ctx, c)
	case prepared.Attached:
		if c.Attachment.HasLostDevice() {
			if err := e.repair(ctx, c); err != nil {
				return err
			}
		}
	}
	return e.syncSpec(ctx, c, false)
}

// advanceWaiting attaches c if its pod has a sandbox. It returns a stalePlanError if c needs a new plan first.
func (e *Engine) advanceWaiting(ctx context.Context, c *prepared.Claim, justPlanned bool) error {
	sandbox, podsErr := e.sandboxFor(ctx, c)
	var podUID string
	switch {
	case sandbox != nil:
		podUID = sandbox.PodUID
	case c.Plan != nil && c.HasPod(c.Plan.PodUID):
		podUID = c.Plan.PodUID
	case len(c.Pods) > 0:
		podUID = string(c.Pods[0].UID)
	default:
		return errors.Join(podsErr, e.removeSpec(c.UID))
	}
	if !c.Plan.IsFor(podUID, e.BootID) {
		return &stalePlanError{podUID: podUID, cause: errors.New("the claim has no plan for its pod")}
	}
	if !justPlanned {
		if err := e.checkGIDIndex(c); err != nil {
			return &stalePlanError{podUID: podUID, cause: err}
		}
	}
	if err := e.syncSpec(ctx, c, false); err != nil || sandbox == nil {
		return errors.Join(podsErr, err)
	}
	if err := e.attach(ctx, c, *sandbox); err != nil {
		return fmt.Errorf("attach to pod %s: %w", sandbox.Name, err)
	}
	return nil
}

func (e *Engine) time(operation string, start time.Time, err *error) {
	if e.Timed != nil {
		e.Timed(operation, time.Since(start), *err)
	}
}
