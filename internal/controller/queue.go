package controller

import (
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// reconcileTimeout is the longest that one namespace's turn can last.
const reconcileTimeout = 30 * time.Second

// inTurns are the options of a controller that serves tenants.
func inTurns() controller.Options {
	return controller.Options{NewQueue: newFairQueue, ReconciliationTimeout: reconcileTimeout}
}

func newFairQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) queue {
	ready := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[reconcile.Request]{
		Name: name, Queue: &roundRobin{waiting: map[string][]reconcile.Request{}},
	})
	delayed := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[reconcile.Request]{Name: name, Queue: ready})
	return workqueue.NewTypedRateLimitingQueueWithConfig(limiter, workqueue.TypedRateLimitingQueueConfig[reconcile.Request]{DelayingQueue: delayed})
}

// roundRobin hands out one request of each namespace in turn. The work queue locks it, and removes duplicates.
type roundRobin struct {
	turns   []string
	waiting map[string][]reconcile.Request
	length  int
}

func (r *roundRobin) Touch(reconcile.Request) {}

func (r *roundRobin) Len() int { return r.length }

func (r *roundRobin) Push(request reconcile.Request) {
	if len(r.waiting[request.Namespace]) == 0 {
		r.turns = append(r.turns, request.Namespace)
	}
	r.waiting[request.Namespace] = append(r.waiting[request.Namespace], request)
	r.length++
}

func (r *roundRobin) Pop() reconcile.Request {
	namespace := r.turns[0]
	requests := r.waiting[namespace]
	r.turns = r.turns[1:]
	r.length--
	if len(requests) == 1 {
		delete(r.waiting, namespace)
	} else {
		r.waiting[namespace] = requests[1:]
		r.turns = append(r.turns, namespace)
	}
	return requests[0]
}
