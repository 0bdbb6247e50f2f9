package controller

import (
	"context"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
)

// cachedSlice stands in for a ResourceSlice in the informer's store. The slices of 5,000 GPU nodes would take
// gigabytes as they are.
type cachedSlice struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	slice *fleet.Slice
}

// DeepCopyObject shares the content, which never changes.
func (c *cachedSlice) DeepCopyObject() runtime.Object { return new(*c) }

func condense(object any) (any, error) {
	slice, ok := object.(*resourceapi.ResourceSlice)
	if !ok {
		return object, nil
	}
	return &cachedSlice{
		ObjectMeta: metav1.ObjectMeta{Name: slice.Name, ResourceVersion: slice.ResourceVersion},
		slice:      fleet.CondenseRails(slice),
	}, nil
}

// watchFleet calls publish once all slices are known, and again at most once per debounce while they change. It
// returns when ctx ends.
func watchFleet(ctx context.Context, api resourceclient.ResourceSliceInterface, debounce time.Duration, publish func(*fleet.Fleet)) {
	changed := make(chan struct{}, 1)
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.List(ctx, options)
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &resourceapi.ResourceSlice{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				return listInPages(ctx, list, 100, condense)
			},
			WatchFuncWithContext: api.Watch,
		},
		Transform: condense,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(before, after any) {
			if !before.(*cachedSlice).slice.Equal(after.(*cachedSlice).slice) {
				notify(after)
			}
		}},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return
	}
	for {
		objects := store.List()
		slices := make([]*fleet.Slice, len(objects))
		for i, object := range objects {
			slices[i] = object.(*cachedSlice).slice
		}
		publish(fleet.New(slices, nil))
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(debounce):
		}
		select {
		case <-changed:
		default:
		}
	}
}
