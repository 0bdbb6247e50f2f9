// Package controller keeps ResourceClaimTemplates in step with AffinityClaimTemplates, gives nodes their address
// blocks, and writes status. It never allocates a device: pods are scheduled and started without it.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Options configure Run. The zero value serves nothing and elects no leader.
type Options struct {
	// LeaderElection has only one replica work at a time. Leases are in Namespace, or else in the pod's own.
	LeaderElection bool
	Namespace      string
	// HealthAddress serves /healthz and /readyz, and MetricsAddress /metrics.
	HealthAddress, MetricsAddress string
	// Debounce is how long changes to nodes and their devices are gathered before any status follows them.
	Debounce time.Duration
	// ForgetNodesAfter is how long a deleted Node keeps its address blocks, or 0 for ever.
	ForgetNodesAfter time.Duration
}

// Run works until ctx ends or leadership is lost.
func Run(ctx context.Context, cfg *rest.Config, opts Options) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), resourceapi.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return fmt.Errorf("register kinds: %w", err)
	}
	if opts.MetricsAddress == "" {
		opts.MetricsAddress = "0"
	}
	controllers := config.Controller{
		SkipNameValidation: new(true),        // So that Run can be called again.
		CacheSyncTimeout:   15 * time.Minute, // A tenant's objects can take minutes to list, and a restart would not help.
	}
	mgr, err := manager.New(cfg, manager.Options{
		Scheme:                        scheme,
		Cache:                         cache.Options{DefaultTransform: trim, NewInformer: newInformer},
		Controller:                    controllers,
		Metrics:                       server.Options{BindAddress: opts.MetricsAddress},
		HealthProbeBindAddress:        opts.HealthAddress,
		LeaderElection:                opts.LeaderElection,
		LeaderElectionID:              "dra-driver-rdma-controller",
		LeaderElectionNamespace:       opts.Namespace,
		LeaderElectionReleaseOnCancel: true,
		// Nothing waits on a quick failover, so outlast a slow API server rather than restart.
		LeaseDuration: new(60 * time.Second),
		RenewDeadline: new(40 * time.Second),
		RetryPeriod:   new(5 * time.Second),
	})
	if err != nil {
		return fmt.Errorf("set up the controller: %w", err)
	}
	for _, kind := range []string{"AffinityClaimTemplate", "RDMAPolicy"} {
		if _, err := mgr.GetRESTMapper().RESTMapping(v1alpha1.GroupVersion.WithKind(kind).GroupKind()); meta.IsNoMatchError(err) {
			return fmt.Errorf("the cluster has no CRD for %s: apply the chart's crds directory, which helm upgrade leaves out", kind)
		}
	}
	addresses, err := newAddresses(mgr, opts)
	if err != nil {
		return err
	}
	if err := errors.Join(
		addTemplates(mgr), addPlacement(mgr, opts.Debounce), addPolicies(mgr, opts.Debounce, addresses), mgr.Add(addresses),
		mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping),
	); err != nil {
		return fmt.Errorf("set up the controller: %w", err)
	}
	return mgr.Start(ctx)
}

// maxMessage is the length of a condition's message at most.
const maxMessage = 4096

func setCondition(conditions *[]metav1.Condition, of client.Object, kind string, ok bool, reason, message string) {
	status := metav1.ConditionFalse
	if ok {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: shorten(message, maxMessage), ObservedGeneration: of.GetGeneration(),
	})
}

// writeStatus treats a conflict as routine: the cache was behind, or the other half of the status was just written.
func writeStatus(ctx context.Context, c client.Client, object client.Object) (reconcile.Result, error) {
	err := c.Status().Update(ctx, object)
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	if client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("write the status: %w", err)
	}
	return reconcile.Result{}, nil
}
