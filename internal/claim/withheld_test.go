package claim

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

func TestADeviceThatIsWithheldDuringPrepareIsRefused(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	rc := d.allocate("late", nic0, "pod")
	d.GetPod = func(context.Context, string, string) (*corev1.Pod, error) {
		in := d.Snapshots.Latest().Plan.Input()
		in.Withheld = map[string]string{nic0: "is about to get VFs"}
		d.Snapshots.Set(node.Snapshot{Node: &corev1.Node{}, Plan: offer.Build(in)})
		return &corev1.Pod{}, nil
	}
	d.expectError(d.try(rc), "is about to get VFs")
}

func TestADeviceIsWithheldWhileAnotherPluginChangesItsVFs(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	rc := d.allocate("late", nic0, "pod")
	for _, state := range []sriov.State{sriov.Creating, sriov.Removing} {
		d.must(d.Store.SaveVFRecord(nic0, sriov.Record{State: state, BootID: d.Snapshots.Latest().Plan.Host().BootID, Count: 2}))
		d.expectError(d.try(rc), "is withheld until the VFs of PF "+nic0+" have been changed")
	}
	d.must(d.Store.SaveVFRecord(nic0, sriov.Record{State: sriov.Removing, BootID: "earlier", Count: 2}))
	d.must(d.try(rc))
}
