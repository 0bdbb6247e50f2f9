package node

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// cluster follows one Node and the RDMAPolicies. Those stay unstructured, so that a bad one cannot fail the list.
type cluster struct {
	name            string
	nodes, policies cache.SharedIndexInformer
}

func newCluster(name string, client kubernetes.Interface, dynamicClient dynamic.Interface) *cluster {
	nodes := cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "nodes", "", fields.OneTermEqualSelector("metadata.name", name))
	resource := dynamicClient.Resource(v1alpha1.GroupVersion.WithResource("rdmapolicies"))
	policies := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return resource.List(ctx, o) },
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return resource.Watch(ctx, o)
		},
	}
	return &cluster{
		name:     name,
		nodes:    cache.NewSharedIndexInformer(nodes, &corev1.Node{}, 0, nil),
		policies: cache.NewSharedIndexInformer(policies, &unstructured.Unstructured{}, 0, nil),
	}
}

func (c *cluster) run(ctx context.Context, changed func()) error {
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		DeleteFunc: func(any) { changed() },
		UpdateFunc: func(before, after any) {
			if matters(before, after) {
				changed()
			}
		},
	}
	for _, informer := range []cache.SharedIndexInformer{c.nodes, c.policies} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return err
		}
	}
	var running sync.WaitGroup
	running.Go(func() { c.nodes.RunWithContext(ctx) })
	running.Go(func() { c.policies.RunWithContext(ctx) })
	cache.WaitFor(ctx, "", c.nodes.HasSyncedChecker(), c.policies.HasSyncedChecker())
	changed()
	running.Wait()
	return nil
}

// matters is false for a heartbeat or a change of status.
func matters(before, after any) bool {
	if was, ok := before.(*corev1.Node); ok {
		is, _ := after.(*corev1.Node)
		return was.UID != is.UID || !maps.Equal(was.Labels, is.Labels) || !slices.Equal(was.Status.Addresses, is.Status.Addresses) ||
			was.Status.NodeInfo.KubeletVersion != is.Status.NodeInfo.KubeletVersion
	}
	was, _ := before.(*unstructured.Unstructured)
	is, _ := after.(*unstructured.Unstructured)
	return versionOf(was) != versionOf(is)
}

// node returns nil until the Node and the policies have both been read.
func (c *cluster) node() *corev1.Node {
	if !c.policies.HasSynced() {
		return nil
	}
	object, _, _ := c.nodes.GetStore().GetByKey(c.name)
	node, _ := object.(*corev1.Node)
	return node
}

func (c *cluster) allPolicies() []*unstructured.Unstructured {
	var all []*unstructured.Unstructured
	for _, item := range c.policies.GetStore().List() {
		object, _ := item.(*unstructured.Unstructured)
		all = append(all, object)
	}
	return all
}

func addressesOf(node *corev1.Node) []netip.Addr {
	var addresses []netip.Addr
	for _, a := range node.Status.Addresses {
		address, err := netip.ParseAddr(a.Address)
		if err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
