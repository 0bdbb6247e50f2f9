package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// writeTimeout keeps a silent API server from holding up the next scan.
const writeTimeout = 10 * time.Second

// ownRDMANode follows the node's RDMANode, and writes its status. A cluster may lack the CRD or the RBAC for that, and
// then all but address blocks still works.
type ownRDMANode struct {
	name     string
	client   dynamic.ResourceInterface
	informer cache.SharedIndexInformer
	// refusal says why the API server would not list it, or is nil.
	refusal atomic.Pointer[string]
}

func newOwnRDMANode(name string, client dynamic.Interface) *ownRDMANode {
	o := &ownRDMANode{name: name, client: client.Resource(v1alpha1.GroupVersion.WithResource("rdmanodes"))}
	selector := fields.OneTermEqualSelector("metadata.name", name).String()
	o.informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		// Never from a cache that lags: an older version may show a block that has passed to another node.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return o.client.List(ctx, metav1.ListOptions{FieldSelector: selector})
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return o.client.Watch(ctx, options)
		},
	}, &unstructured.Unstructured{}, 0, nil)
	return o
}

func (o *ownRDMANode) run(ctx context.Context, changed func()) error {
	_, err := o.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed() }, DeleteFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() },
	})
	if err != nil {
		return err
	}
	err = o.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		refusal := refusalOf(err)
		if refusal == "" {
			cache.DefaultWatchErrorHandler(ctx, r, err)
			return
		}
		previous := o.refusal.Swap(&refusal)
		if previous == nil || *previous != refusal {
			klog.FromContext(ctx).Info("Going on without address blocks", "reason", refusal)
			changed()
		}
	})
	if err != nil {
		return err
	}
	go func() {
		cache.WaitFor(ctx, "", o.informer.HasSyncedChecker())
		changed()
	}()
	o.informer.RunWithContext(ctx)
	return nil
}

// refusalOf is empty for an error that passes by itself.
func refusalOf(err error) string {
	switch {
	case apierrors.IsNotFound(err):
		return "the cluster lacks the CRD of RDMANode; kubectl rdma doctor gives the command that adds it"
	case apierrors.IsForbidden(err):
		return "the plugin may not read its RDMANode: upgrade the chart"
	}
	return ""
}

// known is false until the API server has answered. Offers made before that would lack their blocks for a moment.
func (o *ownRDMANode) known() bool { return o.informer.HasSynced() || o.refusal.Load() != nil }

// get returns the object or, if there is none, says why.
func (o *ownRDMANode) get() (object *v1alpha1.RDMANode, whyNone string) {
	if !o.informer.HasSynced() {
		return nil, *o.refusal.Load()
	}
	item, _, _ := o.informer.GetStore().GetByKey(o.name)
	stored, exists := item.(*unstructured.Unstructured)
	if !exists {
		return nil, fmt.Sprintf("the controller has not created RDMANode %s; check that it runs", o.name)
	}
	object = &v1alpha1.RDMANode{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, object); err != nil {
		return nil, fmt.Sprintf("RDMANode %s cannot be read: %v", o.name, err)
	}
	return object, ""
}

// writeStatus fails with a conflict if the object has changed since it was read.
func (o *ownRDMANode) writeStatus(ctx context.Context, object *v1alpha1.RDMANode) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err = o.client.UpdateStatus(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{})
	return err
}
