// Package publish keeps a node's ResourceSlices equal to its latest snapshot. It touches only the API server.
package publish

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
)

// syncDelay is how soon slices come back after kubelet, which deletes them all when it starts, has done so. The
// kubeletplugin helper fixes it at 30 s, which is why the plugin runs the controller itself.
const syncDelay = 250 * time.Millisecond

// Publisher writes nothing until its process leads.
type Publisher struct {
	Client    kubernetes.Interface
	Snapshots *node.Feed
	// ProbeFeatures is called when the API server has stored something other than what it was given.
	ProbeFeatures func()

	controller *resourceslice.Controller
	owner      types.UID
	published  *resourceslice.DriverResources
	dropped    atomic.Bool
}

// Run works until the context ends. It leaves the slices for the next plugin.
func (p *Publisher) Run(ctx context.Context) error {
	defer func() { p.controller.Stop() }()
	snapshot, err := p.Snapshots.Await(ctx)
	for err == nil {
		if snapshot.Leader {
			err = p.publish(ctx, snapshot)
		}
		if err != nil {
			break
		}
		select {
		case <-snapshot.Replaced():
			snapshot = p.Snapshots.Latest()
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (p *Publisher) publish(ctx context.Context, snapshot *node.Snapshot) error {
	resources, previous := snapshot.Plan.Resources(), p.published
	p.published = resources
	if p.controller == nil || p.owner != snapshot.Node.UID { // The Node has been deleted and registered again.
		return p.start(ctx, snapshot)
	}
	dropped := p.dropped.Swap(false)
	if dropped || !reflect.DeepEqual(resources, previous) {
		p.controller.Update(resources)
	}
	return nil
}

func (p *Publisher) start(ctx context.Context, snapshot *node.Snapshot) (err error) {
	p.controller.Stop()
	p.owner = snapshot.Node.UID
	// The default back-off grows to a quarter of an hour during an outage of the API server.
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 20*time.Second)
	p.controller, err = resourceslice.StartController(ctx, resourceslice.Options{
		DriverName:   v1alpha1.DriverName,
		KubeClient:   p.Client,
		Owner:        &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: snapshot.Node.Name, UID: p.owner},
		Resources:    p.published,
		Queue:        workqueue.NewTypedRateLimitingQueue(backOff),
		SyncDelay:    new(syncDelay),
		ErrorHandler: p.handleError,
	})
	return err
}

func (p *Publisher) handleError(ctx context.Context, err error, message string) {
	klog.FromContext(ctx).Error(err, message)
	if errors.As(err, new(*resourceslice.DroppedFieldsError)) {
		p.dropped.Store(true)
		time.AfterFunc(time.Second, p.ProbeFeatures)
	}
}
