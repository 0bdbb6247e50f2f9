// Package kubelet answers kubelet's DRA calls, and tells it of devices' health. It touches kubelet's sockets, and the
// device metadata files.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	metadatav1beta1 "k8s.io/dynamic-resource-allocation/api/metadata/v1beta1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
)

// Options are what an Adapter works with.
type Options struct {
	// PodUID, if set, lets this plugin overlap with another.
	NodeName, PodUID string
	// Dir is kubelet's root directory, and DataDir is the plugin's own under it.
	Dir, DataDir, CDIDir string

	Client    kubernetes.Interface
	Snapshots *node.Feed
	Workers   *claim.Workers
	Waits     *claim.Waits
	Claims    func() (checkpoint.Claims, error)
}

// Adapter implements kubeletplugin.DRAPlugin.
type Adapter struct {
	options Options
	helper  atomic.Pointer[kubeletplugin.Helper]
	fatal   chan error
	// claimsChanged wakes the health report.
	claimsChanged node.Signal
}

// New returns an adapter that is not yet serving.
func New(options Options) *Adapter {
	return &Adapter{options: options, fatal: make(chan error, 1), claimsChanged: node.NewSignal()}
}

// Run serves until the context ends.
func (a *Adapter) Run(ctx context.Context) error {
	o := a.options
	options := []kubeletplugin.Option{
		kubeletplugin.DriverName(v1alpha1.DriverName),
		kubeletplugin.KubeClient(o.Client),
		kubeletplugin.NodeName(o.NodeName),
		kubeletplugin.RegistrarDirectoryPath(filepath.Join(o.Dir, "plugins_registry")),
		kubeletplugin.PluginDataDirectoryPath(o.DataDir),
		kubeletplugin.Serialize(false), // The engine locks each claim, across processes too.
		kubeletplugin.EnableDeviceMetadata(true, []schema.GroupVersion{metadatav1beta1.SchemeGroupVersion}),
		kubeletplugin.CDIDirectory(o.CDIDir),
		kubeletplugin.MetadataFileOps(kubeletplugin.MetadataFileOperations{WriteFile: writeMetadataFile}),
	}
	if o.PodUID != "" {
		options = append(options, kubeletplugin.RollingUpdate(types.UID(o.PodUID)))
	}
	helper, err := kubeletplugin.Start(ctx, a, options...)
	if err != nil {
		return fmt.Errorf("serve kubelet (is --kubelet-dir %s its root directory?): %w", o.Dir, err)
	}
	defer helper.Stop()
	a.helper.Store(helper)
	select {
	case err := <-a.fatal:
		return err
	case <-ctx.Done():
		return nil
	}
}

// Ready says why kubelet does not call the plugin.
func (a *Adapter) Ready() error {
	helper := a.helper.Load()
	if helper == nil || helper.RegistrationStatus() == nil {
		return fmt.Errorf("kubelet has not registered the plugin: is %s its root directory?", a.options.Dir)
	}
	status := helper.RegistrationStatus()
	if !status.GetPluginRegistered() {
		return fmt.Errorf("kubelet refused the plugin: %s", status.GetError())
	}
	return nil
}

// PrepareResourceClaims fails each claim by itself. Kubelet puts the error in an event on the pod.
func (a *Adapter) PrepareResourceClaims(ctx context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	defer a.claimsChanged.Raise()
	outcomes, err := a.options.Workers.Prepare(ctx, claims...)
	if err != nil {
		return nil, err
	}
	results := make(map[types.UID]kubeletplugin.PrepareResult, len(claims))
	for i, rc := range claims {
		c, err := outcomes[i].Claim, outcomes[i].Err
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot prepare", "claim", klog.KObj(rc))
			results[rc.UID] = kubeletplugin.PrepareResult{Err: err}
			continue
		}
		klog.FromContext(ctx).V(1).Info("Prepared", "claim", klog.KObj(rc))
		results[rc.UID] = kubeletplugin.PrepareResult{Devices: devices(a.options.Snapshots.Latest().Plan, c)}
	}
	return results, nil
}

// UnprepareResourceClaims works on all claims at once: each may wait for its devices, and kubelet has one timeout for all.
func (a *Adapter) UnprepareResourceClaims(ctx context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	defer a.claimsChanged.Raise()
	errs := make([]error, len(claims))
	var all sync.WaitGroup
	for i, ref := range claims {
		all.Go(func() { errs[i] = a.options.Workers.Unprepare(ctx, ref.UID, ref.Namespace, ref.Name) })
	}
	all.Wait()
	results := make(map[types.UID]error, len(claims))
	for i, ref := range claims {
		results[ref.UID] = errs[i]
		if errs[i] != nil {
			klog.FromContext(ctx).Error(errs[i], "Cannot unprepare", "claim", ref.NamespacedName)
		} else {
			klog.FromContext(ctx).V(1).Info("Unprepared", "claim", ref.NamespacedName)
		}
	}
	return results, nil
}

// HandleError ends Run, unless the helper can recover.
func (a *Adapter) HandleError(ctx context.Context, err error, message string) {
	klog.FromContext(ctx).Error(err, message)
	if errors.Is(err, kubeletplugin.ErrRecoverable) {
		return
	}
	select {
	case a.fatal <- fmt.Errorf("%s: %w", message, err):
	default:
	}
}
