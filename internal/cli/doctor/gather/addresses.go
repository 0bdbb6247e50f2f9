package gather

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
)

var crdResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: doctor.CRDs}

// crds returns those of the driver that are installed, by name.
func (c *Client) crds(ctx context.Context) (map[string]*unstructured.Unstructured, error) {
	client, err := dynamic.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	found := map[string]*unstructured.Unstructured{}
	for _, name := range doctor.CRDNames() {
		crd, err := client.Resource(crdResource).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		found[name] = crd
	}
	return found, nil
}

// addAddresses reads the RDMANode of one node, or all, and the policies, which say why one waits.
func (c *Client) addAddresses(ctx context.Context, cluster *doctor.Cluster, node string) (err error) {
	cluster.RDMANodes, err = c.rdmaNodes(ctx, node)
	if apierrors.IsForbidden(err) {
		cluster.Unread[doctor.RDMANodes] = "forbidden"
		return nil
	}
	if err == nil {
		cluster.Policies, err = c.policies(ctx)
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("read the cluster: %w", err)
	}
	return nil
}

// rdmaNodes returns that of one node, or all. There are none where the CRD is not installed.
func (c *Client) rdmaNodes(ctx context.Context, node string) ([]v1alpha1.RDMANode, error) {
	var options metav1.ListOptions
	if node != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", node).String()
	}
	client, err := dynamic.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	objects, err := list[unstructured.Unstructured](ctx, client.Resource(v1alpha1.GroupVersion.WithResource(doctor.RDMANodes)).List, options, nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	nodes := make([]v1alpha1.RDMANode, len(objects))
	for i, object := range objects {
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &nodes[i])
		if err != nil {
			return nil, fmt.Errorf("read RDMANode %s: %w", object.GetName(), err)
		}
	}
	return nodes, nil
}
