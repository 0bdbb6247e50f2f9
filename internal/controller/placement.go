package controller

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/affinity"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
)

const (
	satisfiable = "Satisfiable"
	// assessTimeout keeps one template with costly selectors from holding up the status of the others.
	assessTimeout = 15 * time.Second
)

var errAssessing = errors.New("the assessment has not finished")

// placement writes where each template can run. It is apart from templates, so that no pod waits for it. It reads no
// claim and no pod, so the status stays the same as they come and go.
type placement struct {
	client   client.Client
	api      client.Reader
	assessor *affinity.Assessor
	latest   atomic.Pointer[snapshot]
}

// snapshot is a fleet with the reports made on it. Many namespaces have the same few templates.
type snapshot struct {
	fleet   *fleet.Fleet
	reports *lru.Cache
}

func addPlacement(mgr manager.Manager, debounce time.Duration) error {
	config := rest.CopyConfig(mgr.GetConfig())
	config.ContentType = runtime.ContentTypeProtobuf
	api, err := resourceclient.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("make a client for ResourceSlices: %w", err)
	}
	r := &placement{client: mgr.GetClient(), api: mgr.GetAPIReader(), assessor: affinity.NewAssessor()}
	slices := source.Func(func(ctx context.Context, q queue) error {
		go watchFleet(ctx, api.ResourceSlices(), debounce, func(current *fleet.Fleet) {
			r.latest.Store(&snapshot{current, lru.New(256)})
			for _, request := range r.everyTemplate(ctx, nil) {
				q.Add(request)
			}
		})
		return nil
	})
	return builder.ControllerManagedBy(mgr).Named("placement").WithOptions(inTurns()).
		For(&v1alpha1.AffinityClaimTemplate{}).
		Watches(&resourceapi.DeviceClass{}, handler.EnqueueRequestsFromMapFunc(r.everyTemplate)).
		WatchesRawSource(slices).
		Complete(r)
}

func (r *placement) everyTemplate(ctx context.Context, _ client.Object) []reconcile.Request {
	var all v1alpha1.AffinityClaimTemplateList
	if err := r.client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot list the templates whose status may have changed")
	}
	requests := make([]reconcile.Request, len(all.Items))
	for i := range all.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&all.Items[i])
	}
	return requests
}

func (r *placement) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	now := r.latest.Load()
	if now == nil {
		return reconcile.Result{}, nil // The first snapshot queues every template.
	}
	var template v1alpha1.AffinityClaimTemplate
	if err := r.client.Get(ctx, request.NamespacedName, &template); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	report, err := r.assess(ctx, &template, now)
	unfinished := errors.Is(err, errAssessing)
	if errors.Is(err, errStale) {
		return reconcile.Result{}, nil
	}
	if err != nil && !unfinished {
		return reconcile.Result{}, err
	}
	before, status := template.Status.DeepCopy(), &template.Status
	if unfinished {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: satisfiable, Status: metav1.ConditionUnknown, ObservedGeneration: template.Generation,
			Reason: "Assessing", Message: "The selectors have not been tried on all devices yet. Pods do not wait for that.",
		})
	} else {
		status.ObservedGeneration, status.Nodes = template.Generation, report.Nodes
		status.Distances, status.Distance = append(status.Distances[:0], report.Distances...), report.Distance()
		setCondition(&status.Conditions, &template, satisfiable, report.Nodes > 0, report.Reason, report.Message)
	}
	var result reconcile.Result
	if !equality.Semantic.DeepEqual(before, status) {
		result, err = writeStatus(ctx, r.client, &template)
		if err != nil {
			return reconcile.Result{}, err
		}
	}
	if unfinished {
		result.RequeueAfter = 2 * assessTimeout
	}
	return result, nil
}

// assess returns errAssessing if its time has run out.
func (r *placement) assess(ctx context.Context, template *v1alpha1.AffinityClaimTemplate, now *snapshot) (affinity.Report, error) {
	spec, err := wholeSpec(ctx, r.api, template)
	if o, ok := errors.AsType[*obstacle](err); ok {
		return affinity.Report{Reason: o.reason, Message: o.message}, nil
	}
	if err != nil {
		return affinity.Report{}, err
	}
	classes, err := r.classes(ctx, spec)
	if err != nil {
		return affinity.Report{}, err
	}
	encoded, err := json.Marshal([]any{spec, classes})
	if err != nil {
		return affinity.Report{}, err
	}
	key := sha256.Sum256(encoded)
	if report, ok := now.reports.Get(key); ok {
		return report.(affinity.Report), nil
	}
	ctx, cancel := context.WithTimeout(ctx, assessTimeout)
	defer cancel()
	report, err := r.assessor.Assess(ctx, spec, classes, now.fleet)
	if err != nil {
		return affinity.Report{}, errAssessing
	}
	report.Message = shorten(report.Message, maxMessage)
	now.reports.Add(key, report)
	return report, nil
}

func (r *placement) classes(ctx context.Context, spec *v1alpha1.AffinityClaimTemplateSpec) (classes affinity.Classes, err error) {
	get := func(name string) (*resourceapi.DeviceClass, error) {
		var class resourceapi.DeviceClass
		if err := r.client.Get(ctx, client.ObjectKey{Name: name}, &class); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return &class, nil
	}
	classes.Rail, err = get(affinity.RailClass(spec))
	if err == nil && spec.GPU != nil {
		classes.GPU, err = get(spec.GPU.DeviceClassName)
	}
	return classes, err
}
