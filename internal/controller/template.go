package controller

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/affinity"
)

// specHash annotates a ResourceClaimTemplate with the digest of its spec as it was sent. The spec itself cannot be
// compared, since the API server adds defaults, and need not be, since it is immutable.
const specHash = v1alpha1.DriverName + "/spec-hash"

// templates owns the ResourceClaimTemplates and the Ready condition.
type templates struct {
	client client.Client
	// api reads what the cache leaves out.
	api client.Reader
}

func addTemplates(mgr manager.Manager) error {
	// By name and not by owner, so that the deletion of someone else's template, which was in the way, is seen too.
	return builder.ControllerManagedBy(mgr).Named("template").WithOptions(inTurns()).
		For(&v1alpha1.AffinityClaimTemplate{}).
		Watches(&resourceapi.ResourceClaimTemplate{}, &handler.EnqueueRequestForObject{}).
		Complete(templates{mgr.GetClient(), mgr.GetAPIReader()})
}

// obstacle is a cause for Ready to be false that trying again would not remove.
type obstacle struct{ reason, message string }

const invalidSpec = "InvalidSpec"

func (o *obstacle) Error() string { return o.message }

// errStale means that the cache is behind. The event that brings it up to date leads to another reconcile.
var errStale = errors.New("the cache is stale")

func (r templates) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var source v1alpha1.AffinityClaimTemplate
	if err := r.client.Get(ctx, request.NamespacedName, &source); err != nil || source.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	err := r.sync(ctx, &source)
	if errors.Is(err, errStale) {
		return reconcile.Result{}, nil
	}
	before := source.Status.DeepCopy()
	ready, reason, message := err == nil, "UpToDate", "Pods can use resourceClaimTemplateName: "+source.Name
	if o, ok := errors.AsType[*obstacle](err); ok {
		reason, message = o.reason, err.Error()
		err = nil
	} else if err != nil {
		reason, message = "WriteFailed", err.Error()
	}
	setCondition(&source.Status.Conditions, &source, "Ready", ready, reason, message)
	if equality.Semantic.DeepEqual(before, &source.Status) {
		return reconcile.Result{}, err
	}
	result, statusErr := writeStatus(ctx, r.client, &source)
	if err != nil {
		return reconcile.Result{}, errors.Join(err, statusErr)
	}
	return result, statusErr
}

func (r templates) sync(ctx context.Context, source *v1alpha1.AffinityClaimTemplate) error {
	var existing resourceapi.ResourceClaimTemplate
	err := r.client.Get(ctx, client.ObjectKeyFromObject(source), &existing)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read the ResourceClaimTemplate: %w", err)
	}
	exists := err == nil
	if exists && !metav1.IsControlledBy(&existing, source) {
		return &obstacle{"NameConflict", fmt.Sprintf("ResourceClaimTemplate %s exists and does not belong to this object, "+
			"so it is left as it is. Delete it, or use another name.", source.Name)}
	}
	if existing.DeletionTimestamp != nil {
		return &obstacle{"Terminating", fmt.Sprintf("The earlier ResourceClaimTemplate waits for its finalizers %v.", existing.Finalizers)}
	}
	wanted, err := r.wanted(ctx, source)
	switch {
	case err != nil && exists:
		return earlierStays(err)
	case err != nil:
		return err
	case !exists:
		err = refusal(r.client.Create(ctx, wanted))
	case existing.Annotations[specHash] == wanted.Annotations[specHash]:
		return nil
	default:
		err = r.replace(ctx, &existing, wanted)
	}
	if err != nil {
		return err
	}
	log.FromContext(ctx).Info("Wrote the ResourceClaimTemplate", "replaced", exists)
	return nil
}

func (r templates) wanted(ctx context.Context, source *v1alpha1.AffinityClaimTemplate) (*resourceapi.ResourceClaimTemplate, error) {
	spec, err := wholeSpec(ctx, r.api, source)
	if err != nil {
		return nil, err
	}
	template, err := affinity.Template(source.Name, source.Namespace, spec)
	if err != nil {
		return nil, &obstacle{invalidSpec, err.Error()}
	}
	encoded, err := json.Marshal(template.Spec)
	if err != nil {
		return nil, fmt.Errorf("encode the ResourceClaimTemplate: %w", err)
	}
	digest := sha256.Sum256(encoded)
	template.Annotations = map[string]string{specHash: hex.EncodeToString(digest[:16])}
	template.Labels = map[string]string{"app.kubernetes.io/managed-by": "rdma-controller"}
	template.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: "AffinityClaimTemplate",
		Name: source.Name, UID: source.UID, Controller: new(true),
	}}
	return template, nil
}

// refusal leaves all else to be tried again: even "invalid" may come from an admission policy that is later changed.
func refusal(err error) error {
	if err == nil {
		return nil
	}
	if apierrors.IsAlreadyExists(err) {
		return errStale
	}
	return fmt.Errorf("create the ResourceClaimTemplate: %w", err)
}
