package claim

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// writeStatus makes this node's entries in status.devices say what the checkpoint does.
func (r *Reporter) writeStatus(ctx context.Context, ref claimRef) error {
	rc, err := r.engine.GetClaim(ctx, ref.namespace, ref.name)
	if err != nil || rc.UID != ref.uid || rc.Status.Allocation == nil {
		return err
	}
	nodeName := r.engine.Snapshots.Latest().Node.Name
	devices := slices.DeleteFunc(slices.Clone(rc.Status.Devices), func(s resourceapi.AllocatedDeviceStatus) bool {
		return s.Driver == v1alpha1.DriverName && (s.Pool == nodeName || strings.HasPrefix(s.Pool, nodeName+"/"))
	})
	c, _ := r.engine.Store.Peek(ref.uid) // One that is not prepared, or cannot be read, has no entries.
	if c != nil {
		devices, err = r.appendStatuses(ctx, devices, rc, c)
	}
	if err != nil || equality.Semantic.DeepEqual(devices, rc.Status.Devices) {
		return err
	}
	rc.Status.Devices = devices
	return r.update(ctx, rc)
}

func (r *Reporter) appendStatuses(ctx context.Context, devices []resourceapi.AllocatedDeviceStatus, rc *resourceapi.ResourceClaim,
	c *prepared.Claim) ([]resourceapi.AllocatedDeviceStatus, error) {
	for _, a := range c.Allocations {
		status := resourceapi.AllocatedDeviceStatus{Driver: v1alpha1.DriverName, Pool: a.Pool, Device: a.Offer.Name(), ShareID: (*string)(a.ShareID)}
		same := func(s resourceapi.AllocatedDeviceStatus) bool {
			return s.Driver == status.Driver && s.Pool == status.Pool && s.Device == status.Device && ptr.Equal(s.ShareID, status.ShareID)
		}
		allocated := slices.ContainsFunc(rc.Status.Allocation.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
			return same(resourceapi.AllocatedDeviceStatus{Driver: r.Driver, Pool: r.Pool, Device: r.Device, ShareID: (*string)(r.ShareID)})
		})
		if !allocated || slices.ContainsFunc(devices, same) {
			continue
		}
		earlier := slices.IndexFunc(rc.Status.Devices, same)
		if earlier >= 0 {
			status.Conditions = slices.Clone(rc.Status.Devices[earlier].Conditions)
		}
		if err := r.describe(&status, c, a); err != nil {
			return nil, err
		}
		if err := r.describeLimit(ctx, &status, rc, c, a); err != nil {
			return nil, err
		}
		devices = append(devices, status)
	}
	return devices, nil
}

func (r *Reporter) describe(status *resourceapi.AllocatedDeviceStatus, c *prepared.Claim, a prepared.Allocation) error {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse}
	phase, fault, failure := r.engine.Phase(c), r.engine.Snapshots.Latest().Plan.Fault(a.Offer), r.Failure(c.UID)
	switch {
	case failure != nil:
		ready.Reason, ready.Message = "Failed", failure.Error()
	case !phase.Usable():
		ready.Reason, ready.Message = "NotAttached", "waiting for the pod's sandbox, or for the device's link and GID"
	case fault != "":
		ready.Reason, ready.Message = "Unhealthy", fault
	case phase == prepared.Attached:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, "Attached", "attached to pod "+c.Attachment.Sandbox.Name
	default:
		ready.Status, ready.Reason = metav1.ConditionTrue, "Prepared"
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	facts := inject.FactsOf(c, phase, a)
	status.NetworkData = inject.NetworkData(facts)
	for shown := len(facts); ; shown /= 2 { // A very large bundle is cut short.
		data, err := json.Marshal(map[string]any{"devices": facts[:shown]})
		if err != nil || len(data) <= resourceapi.AllocatedDeviceStatusDataMaxLength {
			status.Data = &runtime.RawExtension{Raw: data}
			return err
		}
	}
}
