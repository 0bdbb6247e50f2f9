// Package pods runs a test of the fabric on a cluster: it creates a pod and a claim for each node, runs the rounds in
// them, and deletes them. Package fabric makes the decisions.
package pods

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
)

// rights are needed in the test's namespace.
var rights = []authorizationv1.ResourceAttributes{
	{Verb: "create", Resource: "pods"},
	{Verb: "list", Resource: "pods"},
	{Verb: "deletecollection", Resource: "pods"},
	{Verb: "create", Resource: "pods", Subresource: "exec"},
	{Verb: "create", Group: resourceapi.GroupName, Resource: "resourceclaims"},
	{Verb: "deletecollection", Group: resourceapi.GroupName, Resource: "resourceclaims"},
}

// checkRights keeps the test from creating what it could not use or delete.
func (t *Test) checkRights(ctx context.Context) error {
	var missing []string
	for _, right := range rights {
		right.Namespace = t.Namespace
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}
		review, err := t.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("check your rights: %w", err)
		}
		if !review.Status.Allowed {
			missing = append(missing, strings.TrimSuffix(right.Verb+" "+right.Resource+"/"+right.Subresource, "/"))
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("in namespace %s you may not %s: ask for those rights, or choose another with --namespace", t.Namespace, strings.Join(missing, ", "))
	}
	return nil
}

// read lists the claims of all namespaces, since any of them can make a NIC busy.
func (t *Test) read(ctx context.Context) (fabric.Cluster, error) {
	var cluster fabric.Cluster
	dra := t.api.ResourceV1()
	ours := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorDriver, v1alpha1.DriverName).String()}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return list(ctx, t.api.CoreV1().Nodes().List, metav1.ListOptions{LabelSelector: t.Selector}, &cluster.Nodes)
	})
	group.Go(func() error { return list(ctx, dra.DeviceClasses().List, metav1.ListOptions{}, &cluster.Classes) })
	group.Go(func() error { return list(ctx, dra.ResourceSlices().List, ours, &cluster.Slices) })
	group.Go(func() error { return list(ctx, dra.ResourceClaims("").List, metav1.ListOptions{}, &cluster.Claims) })
	if err := group.Wait(); err != nil {
		return cluster, fmt.Errorf("read the cluster: %w", err)
	}
	for _, name := range t.Nodes {
		if !slices.ContainsFunc(cluster.Nodes, func(n corev1.Node) bool { return n.Name == name }) {
			return cluster, fmt.Errorf("there is no node %q: see `kubectl get nodes`", name)
		}
	}
	if len(t.Nodes) > 0 {
		cluster.Nodes = slices.DeleteFunc(cluster.Nodes, func(n corev1.Node) bool { return !slices.Contains(t.Nodes, n.Name) })
	}
	return cluster, nil
}

func list[T any, L runtime.Object](ctx context.Context, call func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, into *[]T) error {
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return call(ctx, o) })
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		*into = append(*into, *any(object).(*T))
		return nil
	})
}
