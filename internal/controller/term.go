package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
)

// termLease names the term that began last. It never expires, and is written only when a term begins.
const termLease = "dra-driver-rdma-addresses"

var errTermOver = errors.New("another controller has begun a term")

// term is the time in which one controller grants blocks. Leader election alone would not do: it goes by clocks, and
// a leader that was paused goes on for a while beside its successor.
type term struct {
	id     string
	leases coordinationclient.LeaseInterface
}

func leaseNamespace(options Options) string {
	own, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // Only a pod has one.
	return cmp.Or(options.Namespace, strings.TrimSpace(string(own)), metav1.NamespaceDefault)
}

// beginTerm ends any other controller's.
func beginTerm(ctx context.Context, leases coordinationclient.LeaseInterface) (term, error) {
	t := term{id: rand.Text(), leases: leases}
	spec := coordinationv1.LeaseSpec{HolderIdentity: &t.id, AcquireTime: new(metav1.NowMicro())}
	lease, err := leases.Get(ctx, termLease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: termLease}, Spec: spec}
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec = spec
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return t, errTermOver
	}
	if err != nil {
		return t, fmt.Errorf("write the Lease %s: %w", termLease, err)
	}
	return t, nil
}

// check asks the API server whether the term still lasts.
func (t term) check(ctx context.Context) error {
	lease, err := t.leases.Get(ctx, termLease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && ptr.Deref(lease.Spec.HolderIdentity, "") != t.id {
		return errTermOver
	}
	if err != nil {
		return fmt.Errorf("read the Lease %s: %w", termLease, err)
	}
	return nil
}
