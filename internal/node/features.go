package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// featureProbe finds out what the API server keeps, by a dry run: it drops the fields of a disabled feature silently.
type featureProbe struct {
	outdated atomic.Bool

	known *offer.Features
	// kubeletVersion is the node's at the last probe. A cluster upgrade ends by changing it.
	kubeletVersion string
}

func (f *featureProbe) get(ctx context.Context, client kubernetes.Interface, node *corev1.Node) (offer.Features, error) {
	outdated := f.outdated.Swap(false)
	if outdated || f.kubeletVersion != node.Status.NodeInfo.KubeletVersion {
		f.known = nil
	}
	if f.known != nil {
		return *f.known, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	stored, err := client.ResourceV1().ResourceSlices().Create(ctx, &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: v1alpha1.DriverName + "-probe-"},
		Spec: resourceapi.ResourceSliceSpec{
			Driver: v1alpha1.DriverName, NodeName: &node.Name, Pool: resourceapi.ResourcePool{Name: node.Name, ResourceSliceCount: 1},
			Devices: []resourceapi.Device{{
				Name: "probe", AllowMultipleAllocations: new(true),
				Taints: []resourceapi.DeviceTaint{{Key: offer.UnhealthyTaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}},
			}},
		},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return offer.Features{}, fmt.Errorf("probe the API server's ResourceSlice features (it must serve resource.k8s.io/v1, as from 1.34): %w", err)
	}
	device := stored.Spec.Devices[0]
	f.known = &offer.Features{ConsumableCapacity: device.AllowMultipleAllocations != nil, Taints: len(device.Taints) > 0}
	f.kubeletVersion = node.Status.NodeInfo.KubeletVersion
	klog.FromContext(ctx).Info("Cluster features", "consumableCapacity", f.known.ConsumableCapacity, "taints", f.known.Taints)
	return *f.known, nil
}
