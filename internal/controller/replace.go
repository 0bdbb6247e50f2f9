package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

const (
	// maxStoredSize is etcd's default limit on a request, less room for what the API server adds. A dry run never
	// reaches etcd.
	maxStoredSize = 1536<<10 - 8<<10

	templateQuota corev1.ResourceName = "count/resourceclaimtemplates.resource.k8s.io"

	// refusedSuccessor annotates a template that was put back, with its successor's digest and the error. Without it,
	// the events of putting it back would start the next attempt at once, and so on for ever.
	refusedSuccessor = v1alpha1.DriverName + "/refused-successor"
	refusalBackoff   = 10 * time.Minute
)

// replace deletes a template and creates its successor, since the spec is immutable. Claims that were made from it
// belong to their pods, and stay. A pod that is created in between waits for the new one.
func (r templates) replace(ctx context.Context, cached, wanted *resourceapi.ResourceClaimTemplate) error {
	var old resourceapi.ResourceClaimTemplate
	err := r.api.Get(ctx, client.ObjectKeyFromObject(cached), &old)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read the earlier ResourceClaimTemplate: %w", err)
	}
	if old.ResourceVersion != cached.ResourceVersion {
		return errStale
	}
	if err := r.checkSuccessor(ctx, &old, wanted); err != nil {
		return earlierStays(err)
	}

	// From here on, neither a timeout nor a shutdown may leave the namespace without a template.
	ctx = context.WithoutCancel(ctx)
	attempt, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	err = r.client.Delete(attempt, &old, client.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion})
	if apierrors.IsConflict(err) {
		return errStale
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete the earlier ResourceClaimTemplate: %w", err)
	}
	err = r.client.Create(attempt, wanted)
	if err == nil {
		return nil
	}
	// A full quota refuses either template until it has counted the deletion. The next attempt creates the new one.
	if apierrors.IsAlreadyExists(err) || overQuota(err) {
		return refusal(err)
	}
	return r.putBack(ctx, &old, wanted, refusal(err))
}

// checkSuccessor finds what would keep a template from being created once the old one has gone.
func (r templates) checkSuccessor(ctx context.Context, old, wanted *resourceapi.ResourceClaimTemplate) error {
	cause, refused := strings.CutPrefix(old.Annotations[refusedSuccessor], wanted.Annotations[specHash]+" ")
	if refused && time.Since(old.CreationTimestamp.Time) < refusalBackoff {
		return errors.New(cause)
	}
	if wanted.Size() > maxStoredSize {
		return &obstacle{invalidSpec, fmt.Sprintf("The ResourceClaimTemplate would have %d KiB, and etcd stores at most %d. "+
			"Each selector is repeated count times: shorten them, or move them to a DeviceClass.", wanted.Size()>>10, maxStoredSize>>10)}
	}
	// The name is found to be taken only after validation and admission.
	err := r.client.Create(ctx, wanted.DeepCopy(), client.DryRunAll)
	if overQuota(err) {
		return r.checkQuotas(ctx, wanted.Namespace)
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return refusal(err)
	}
	return nil
}

func overQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

// checkQuotas passes a quota that is just full, since the deletion makes room in it.
func (r templates) checkQuotas(ctx context.Context, namespace string) error {
	var quotas corev1.ResourceQuotaList
	if err := r.api.List(ctx, &quotas, client.InNamespace(namespace)); err != nil {
		return fmt.Errorf("list the namespace's quotas: %w", err)
	}
	for _, quota := range quotas.Items {
		hard, limited := quota.Status.Hard[templateQuota]
		used := quota.Status.Used[templateQuota]
		if limited && (hard.IsZero() || used.Cmp(hard) > 0) {
			return fmt.Errorf("ResourceQuota %s allows %s ResourceClaimTemplates and the namespace has %s, so this one could not "+
				"be created again: raise the quota, or delete others", quota.Name, &hard, &used)
		}
	}
	return nil
}

func (r templates) putBack(ctx context.Context, old, wanted *resourceapi.ResourceClaimTemplate, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	restored := &resourceapi.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: old.Namespace, Name: old.Name, Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
		},
		Spec: old.Spec,
	}
	metav1.SetMetaDataAnnotation(&restored.ObjectMeta, refusedSuccessor, wanted.Annotations[specHash]+" "+shorten(cause.Error(), 1024))
	if err := r.client.Create(ctx, restored); err != nil {
		return errors.Join(cause, fmt.Errorf("put the earlier ResourceClaimTemplate back: %w", err))
	}
	return earlierStays(cause)
}

func earlierStays(err error) error {
	return fmt.Errorf("%w\nPods still get the earlier ResourceClaimTemplate", err)
}
