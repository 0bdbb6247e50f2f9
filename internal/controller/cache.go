package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Tenants write both kinds of template, and each object can have 1.5 MB. So the cache keeps a few KiB of it at most.
const (
	maxCachedSpec = 4 << 10
	// tenantPage is how many whole objects are in memory while they are listed.
	tenantPage = 16
	nodePage   = 250

	// specOmitted annotates, in the cache only, an AffinityClaimTemplate whose spec is too large to keep. Its value
	// says why the spec is invalid, and is empty if it is valid. Its key is one that the API server refuses, so no
	// tenant can set it.
	specOmitted = "spec omitted"
)

// trim drops from cached objects what is never read, or is read from the API server when needed. It is idempotent.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		labels := o.Labels
		o.ObjectMeta = identity(&o.ObjectMeta)
		o.Labels = labels
		o.Spec = corev1.NodeSpec{PodCIDRs: o.Spec.PodCIDRs}
		o.Status = corev1.NodeStatus{Addresses: o.Status.Addresses}
	case *v1alpha1.AffinityClaimTemplate:
		trimSource(o)
	case *resourceapi.ResourceClaimTemplate:
		trimClaimTemplate(o)
	case client.Object:
		o.SetManagedFields(nil)
	}
	return object, nil
}

func identity(m *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID,
		ResourceVersion: m.ResourceVersion, Generation: m.Generation, DeletionTimestamp: m.DeletionTimestamp,
	}
}

func trimSource(source *v1alpha1.AffinityClaimTemplate) {
	if metav1.HasAnnotation(source.ObjectMeta, specOmitted) {
		return
	}
	source.ObjectMeta = identity(&source.ObjectMeta)
	encoded, err := json.Marshal(source.Spec)
	if err == nil && len(encoded) <= maxCachedSpec {
		return
	}
	problem := ""
	if err := source.Spec.Validate(); err != nil {
		problem = shorten(err.Error(), maxMessage)
	}
	source.Annotations = map[string]string{specOmitted: problem}
	source.Spec = v1alpha1.AffinityClaimTemplateSpec{Count: source.Spec.Count}
}

func trimClaimTemplate(template *resourceapi.ResourceClaimTemplate) {
	const maxID, maxFinalizers = 64, 4
	kept := identity(&template.ObjectMeta)
	kept.Annotations = map[string]string{specHash: shorten(template.Annotations[specHash], maxID)}
	kept.Finalizers = append(kept.Finalizers, template.Finalizers[:min(len(template.Finalizers), maxFinalizers)]...)
	owner := metav1.GetControllerOfNoCopy(template)
	if owner != nil && len(owner.UID) <= maxID {
		kept.OwnerReferences = []metav1.OwnerReference{{UID: owner.UID, Controller: new(true)}}
	}
	template.ObjectMeta = kept
	template.Spec = resourceapi.ResourceClaimTemplateSpec{}
}

// wholeSpec returns the spec of a cached template. The error is an obstacle if the spec is known to be invalid.
func wholeSpec(ctx context.Context, api client.Reader, cached *v1alpha1.AffinityClaimTemplate) (*v1alpha1.AffinityClaimTemplateSpec, error) {
	problem, omitted := cached.Annotations[specOmitted]
	if !omitted {
		return &cached.Spec, nil
	}
	if problem != "" {
		return nil, &obstacle{invalidSpec, problem}
	}
	var whole v1alpha1.AffinityClaimTemplate
	err := api.Get(ctx, client.ObjectKeyFromObject(cached), &whole)
	if client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read the AffinityClaimTemplate: %w", err)
	}
	if whole.UID != cached.UID || whole.Generation != cached.Generation {
		return nil, errStale
	}
	return &whole.Spec, nil
}

// newInformer lists large objects in small pages. Where the API server cannot stream a list, an informer would get
// all of them in one response, and trim them only then.
func newInformer(source cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	var page int64
	switch example.(type) {
	case *v1alpha1.AffinityClaimTemplate, *resourceapi.ResourceClaimTemplate:
		page = tenantPage
	case *corev1.Node:
		page = nodePage
	}
	if page > 0 {
		api := cache.ToListerWatcherWithContext(source)
		source = &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				return listInPages(ctx, api.ListWithContext, page, trim)
			},
			WatchFuncWithContext: api.WatchWithContext,
		}
	}
	return cache.NewSharedIndexInformer(source, example, resync, indexers)
}

// listInPages never has more than one page of whole objects in memory.
func listInPages(ctx context.Context, list cache.ListWithContextFunc, limit int64, shrink cache.TransformFunc) (runtime.Object, error) {
	all := &internalversion.List{}
	options := metav1.ListOptions{Limit: limit}
	for {
		page, err := list(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			small, err := shrink(item)
			if err == nil {
				all.Items = append(all.Items, small.(runtime.Object))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		options.Continue = position.GetContinue()
		if options.Continue == "" {
			all.ResourceVersion = position.GetResourceVersion()
			return all, nil
		}
	}
}

// shorten returns a copy if it cuts, so that the long text can be freed.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}
