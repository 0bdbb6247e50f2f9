package claim

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// WaitReason is what the runtime or kubelet waits for on a claim's behalf.
type WaitReason int

const (
	// SpecDeferred is a CDI spec whose content depends on the attach. The sandbox's start should wait for it.
	SpecDeferred WaitReason = iota
	// SpecMissing is a CDI spec that is deferred or withheld, so that kubelet may be retrying a container.
	SpecMissing
	// SoftDeviceOnCNILink is a soft device that must be deleted before a CNI plugin takes its interface away. The
	// sandbox's stop should wait for that.
	SoftDeviceOnCNILink
)

// Waits has, in memory, the claims for which a WaitReason holds. The zero value has none.
type Waits struct {
	mu sync.Mutex
	// podUIDs has the pod that waits.
	podUIDs map[waitKey]string
	changed chan struct{}
}

type waitKey struct {
	claim  types.UID
	reason WaitReason
}

// set records whether reason holds for the claim with UID claim, whose pod has the UID podUID.
func (w *Waits) set(claim types.UID, reason WaitReason, podUID string, holds bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := waitKey{claim, reason}
	previous, held := w.podUIDs[key]
	switch {
	case holds == held && (!holds || previous == podUID):
		return
	case !holds:
		delete(w.podUIDs, key)
	case w.podUIDs == nil:
		w.podUIDs = map[waitKey]string{key: podUID}
	default:
		w.podUIDs[key] = podUID
	}
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

func (w *Waits) clear(claim types.UID, reasons ...WaitReason) {
	for _, reason := range reasons {
		w.set(claim, reason, "", false)
	}
}

// trackAttachment follows the attachment of c for SoftDeviceOnCNILink.
func (w *Waits) trackAttachment(c *prepared.Claim) {
	if c.Attachment == nil {
		w.clear(c.UID, SoftDeviceOnCNILink)
		return
	}
	w.set(c.UID, SoftDeviceOnCNILink, c.Attachment.Sandbox.PodUID, slices.ContainsFunc(c.Attachment.Devices, func(d prepared.Device) bool {
		return d.Interface.Mode == v1alpha1.InterfaceExternal && d.Soft != ""
	}))
}

// Changed returns a channel that is closed at the next change.
func (w *Waits) Changed() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.changed
}

// Has reports whether reason holds for the claim with UID claim.
func (w *Waits) Has(claim types.UID, reason WaitReason) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, found := w.podUIDs[waitKey{claim, reason}]
	return found
}

// WaitForPod returns when reason holds for no claim of the pod with UID podUID, or when ctx ends.
func (w *Waits) WaitForPod(ctx context.Context, podUID string, reason WaitReason) {
	for ctx.Err() == nil {
		changed := w.Changed()
		if !w.hasPod(podUID, reason) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (w *Waits) hasPod(podUID string, reason WaitReason) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, uid := range w.podUIDs {
		if key.reason == reason && uid == podUID {
			return true
		}
	}
	return false
}
