package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

func TestTheCacheKeepsLittleOfWhatATenantWrites(t *testing.T) {
	large := strings.Repeat("x", 1400_000)
	metadata := metav1.ObjectMeta{
		Name: "a", Annotations: map[string]string{"a": large, specHash: large}, Labels: map[string]string{large: ""},
		Finalizers: slices.Repeat([]string{"a.b/c"}, 100_000), OwnerReferences: []metav1.OwnerReference{{UID: types.UID(large), Controller: new(true)}},
	}
	source := func(rdma v1alpha1.RailRequest) any {
		return &v1alpha1.AffinityClaimTemplate{Spec: v1alpha1.AffinityClaimTemplateSpec{Count: 1, RDMA: rdma}}
	}
	for name, object := range map[string]any{
		"metadata":                &v1alpha1.AffinityClaimTemplate{ObjectMeta: metadata},
		"a ResourceClaimTemplate": &resourceapi.ResourceClaimTemplate{ObjectMeta: metadata, Spec: resourceapi.ResourceClaimTemplateSpec{ObjectMeta: metadata}},
		"parameters": source(v1alpha1.RailRequest{Config: []v1alpha1.ClaimConfig{
			{Opaque: v1alpha1.OpaqueConfig{Driver: "a", Parameters: runtime.RawExtension{Raw: fmt.Appendf(nil, `{"a":%q}`, large)}}},
		}}),
		"valid selectors": source(v1alpha1.RailRequest{Selectors: slices.Repeat([]v1alpha1.Selector{{CEL: v1alpha1.CELSelector{Expression: large[:10240]}}}, 31)}),
	} {
		var rounds [2]string
		for i := range rounds {
			trimmed, err := trim(object)
			if err != nil {
				t.Fatal(err)
			}
			encoded, err := json.Marshal(trimmed)
			if err != nil {
				t.Fatal(err)
			}
			rounds[i] = string(encoded)
		}
		if len(rounds[0]) > 1024 || rounds[0] != rounds[1] {
			t.Errorf("%s: %d bytes are kept, and %d after a second trim", name, len(rounds[0]), len(rounds[1]))
		}
	}
}

// listOnly is an API server that cannot stream a list.
func listOnly(total int, largestPage *int) cache.ListerWatcher {
	return &cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			start, _ := strconv.Atoi(options.Continue)
			end := total
			if options.Limit > 0 && options.ResourceVersion != "0" { // The watch cache ignores the limit.
				end = min(total, start+int(options.Limit))
			}
			page := &v1alpha1.AffinityClaimTemplateList{}
			for i := start; i < end; i++ {
				page.Items = append(page.Items, v1alpha1.AffinityClaimTemplate{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}})
			}
			if end < total {
				page.Continue = strconv.Itoa(end)
			}
			*largestPage = max(*largestPage, len(page.Items))
			return page, nil
		},
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				return nil, fmt.Errorf("sendInitialEvents=%t is forbidden", *options.SendInitialEvents)
			}
			return watch.NewFake(), nil
		},
	}
}

func TestTemplatesAreListedInSmallPages(t *testing.T) {
	largestPage := 0
	informer := newInformer(listOnly(600, &largestPage), &v1alpha1.AffinityClaimTemplate{}, 0, nil)
	go informer.RunWithContext(t.Context())
	cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	if got := len(informer.GetStore().ListKeys()); got != 600 || largestPage > 20 {
		t.Errorf("got %d of 600 objects, in pages of up to %d", got, largestPage)
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	q := inTurns().NewQueue("", workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	defer q.ShutDown()
	for _, key := range strings.Fields("a/1 a/2 a/3 a/1 a/4 b/1 c/1 b/2") {
		namespace, name, _ := strings.Cut(key, "/")
		q.Add(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: namespace, Name: name}})
	}
	var order []string
	for q.Len() > 0 {
		request, _ := q.Get()
		order = append(order, request.String())
		q.Done(request)
	}
	if got := strings.Join(order, " "); got != "a/1 b/1 c/1 a/2 b/2 a/3 a/4" {
		t.Errorf("the order is %s", got)
	}
}
