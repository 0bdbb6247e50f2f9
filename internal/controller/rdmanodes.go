package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/blocks"
)

const (
	// termAnnotation names the term of the last update. It makes a new version of an RDMANode whose spec is the same.
	termAnnotation = v1alpha1.DriverName + "/term"

	parallelWrites = 8
	writeTimeout   = 30 * time.Second
	// watchLag is how long the watch may take to show a write before that is sent again.
	watchLag = 30 * time.Second
)

var rdmaNodeResource = v1alpha1.GroupVersion.WithResource("rdmanodes")

// cachedRecord stands in for an RDMANode in the informer's store.
type cachedRecord struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	record *blocks.Record
}

// DeepCopyObject shares the record, which never changes.
func (c *cachedRecord) DeepCopyObject() runtime.Object { return new(*c) }

func toRecord(object any) (any, error) {
	raw, ok := object.(*unstructured.Unstructured)
	if !ok {
		return object, nil
	}
	var node v1alpha1.RDMANode
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &node)
	if err != nil {
		return nil, fmt.Errorf("read RDMANode %s: %w", raw.GetName(), err)
	}
	return &cachedRecord{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion},
		record:     blocks.NewRecord(&node),
	}, nil
}

// watchRecords starts an informer for one term. Its first list names no resourceVersion, and so is not a stale one.
func (a *addresses) watchRecords(ctx context.Context) (cache.Store, error) {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return a.rdmaNodes.List(ctx, options)
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				return listInPages(ctx, list, 100, toRecord)
			},
			WatchFuncWithContext: a.rdmaNodes.Watch,
		},
		Transform: toRecord,
		Handler: a.onChange(func(before, after any) bool {
			return before.(*cachedRecord).record.Same(after.(*cachedRecord).record)
		}),
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return nil, ctx.Err()
	}
	return store, nil
}

// recordWriter carries out the plans of one term.
type recordWriter struct {
	rdmaNodes dynamic.ResourceInterface
	api       client.Reader
	term      term
	// answered has the versions that the API server has replaced, and when it said so. The watch may not show it yet.
	answered map[recordVersion]time.Time
}

type recordVersion struct{ name, version string }

// apply tries all changes, and returns the first error.
func (w *recordWriter) apply(ctx context.Context, changes []blocks.Change) error {
	answered := map[recordVersion]time.Time{}
	changes = slices.DeleteFunc(slices.Clone(changes), func(change blocks.Change) bool {
		version := recordVersion{change.Name, change.Version}
		recent := time.Since(w.answered[version]) < watchLag
		if recent {
			answered[version] = w.answered[version]
		}
		return recent
	})
	w.answered = answered
	if len(changes) == 0 {
		return nil
	}
	err := w.term.check(ctx)
	if err != nil {
		return err
	}
	done := make([]bool, len(changes))
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for i, change := range changes {
		group.Go(func() error {
			err := w.write(ctx, change)
			if errors.Is(err, errStale) {
				return nil
			}
			done[i] = err == nil
			return err
		})
	}
	err = group.Wait()
	for i, change := range changes {
		if done[i] {
			w.answered[recordVersion{change.Name, change.Version}] = time.Now()
		}
	}
	return err
}

// write returns nil also if the change is for a version that is no more.
func (w *recordWriter) write(ctx context.Context, change blocks.Change) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if change.Verb == blocks.Delete || !change.GoneSince.IsZero() {
		// Both let a node's addresses go, so the cache's word is not enough.
		err := w.api.Get(ctx, client.ObjectKey{Name: change.Name}, &corev1.Node{})
		if err == nil {
			return errStale
		}
		if !apierrors.IsNotFound(err) {
			return fmt.Errorf("read Node %s: %w", change.Name, err)
		}
	}
	var err error
	switch change.Verb {
	case blocks.Create:
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("RDMANode"))
		object.SetName(change.Name)
		_, err = w.rdmaNodes.Create(ctx, object, metav1.CreateOptions{})
		if apierrors.IsNotFound(err) {
			return errNoCRD
		}
	case blocks.Update:
		err = w.update(ctx, change)
	case blocks.Delete:
		err = w.rdmaNodes.Delete(ctx, change.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &change.Version}})
	}
	if err == nil {
		log.FromContext(ctx).V(1).Info("Wrote an RDMANode", "verb", change.Verb, "node", change.Name, "blocks", fmt.Sprint(change.Blocks))
	}
	if err == nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("%s RDMANode %s: %w", change.Verb, change.Name, err)
}

func (w *recordWriter) update(ctx context.Context, change blocks.Change) error {
	var list []v1alpha1.AddressBlock
	for _, block := range change.Blocks {
		list = append(list, block.API())
	}
	// An empty list and a zero time are both null, which removes the field.
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": change.Version, "annotations": map[string]string{termAnnotation: w.term.id}},
		"spec":     map[string]any{"blocks": list, "goneSince": metav1.NewTime(change.GoneSince)},
	})
	if err != nil {
		return err
	}
	_, err = w.rdmaNodes.Patch(ctx, change.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
