package nri

import (
	"context"
	"time"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
)

const (
	// reconnectDelay spares a runtime that has dropped a waiter for being short of CPU, since connecting holds it up.
	reconnectDelay = 5 * time.Second
	// relistDelay is far longer than CRI-O takes from a sandbox's event to listing the sandbox.
	relistDelay = 10 * time.Second
)

// waiterKind is a connection that delays one event of a sandbox while reason holds for one of its claims.
type waiterKind struct {
	name   string
	event  api.Event
	reason claim.WaitReason
}

// waiterKinds gives stops a connection of their own, so that a slow start cannot get it dropped.
var waiterKinds = []waiterKind{
	{name: "wait-start", event: api.Event_RUN_POD_SANDBOX, reason: claim.SpecDeferred},
	{name: "wait-stop", event: api.Event_STOP_POD_SANDBOX, reason: claim.SoftDeviceOnCNILink},
}

// waiter has the handlers of such a connection.
type waiter struct {
	connection
	waiterKind
	adapter *Adapter
	// onConfigure is called with the runtime's name.
	onConfigure func(runtime string)
}

// runWaiter keeps a waiter connected until the context ends.
//
// Only containerd keeps sandboxes from starting while a plugin connects. With CRI-O such a sandbox is in neither the
// main connection's list nor an event. So there the start waiter connects once more, for a later list.
func (a *Adapter) runWaiter(ctx context.Context, kind waiterKind) {
	for relist := kind.event == api.Event_RUN_POD_SANDBOX; ctx.Err() == nil; relist = false {
		connected, disconnect := context.WithCancel(ctx)
		w := &waiter{connection: newConnection(), waiterKind: kind, adapter: a, onConfigure: func(runtime string) {
			if relist && runtime != "containerd" {
				time.AfterFunc(relistDelay, disconnect)
			}
		}}
		err := w.run(connected, a.Socket, v1alpha1.DriverName+"-"+kind.name, index+1, w)
		if connected.Err() == nil {
			klog.FromContext(ctx).V(2).Info("A waiter's connection has ended", "name", kind.name, "cause", err)
			sleep(ctx, reconnectDelay)
		}
		disconnect()
	}
}

func (w *waiter) Configure(_ context.Context, _, runtime, _ string) (api.EventMask, error) {
	w.onConfigure(runtime)
	var events api.EventMask
	events.Set(w.event)
	return events, nil
}

// Synchronize reports the running sandboxes that the main connection has missed.
func (w *waiter) Synchronize(_ context.Context, pods []*api.PodSandbox, _ []*api.Container) ([]*api.ContainerUpdate, error) {
	for _, pod := range pods {
		if sandbox := sandboxOf(pod); sandbox.NetNS != "" && netns.Exists(sandbox.NetNS) {
			w.adapter.Workers.SandboxStarted(sandbox)
		}
	}
	w.setSynchronized()
	return nil, nil
}

func (w *waiter) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return w.wait(ctx, pod)
}

func (w *waiter) StopPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return w.wait(ctx, pod)
}

// wait uses up to three fifths of the runtime's timeout, and leaves the rest for a node that is short of CPU.
func (w *waiter) wait(ctx context.Context, pod *api.PodSandbox) error {
	timeout := w.stub.RequestTimeout()
	if timeout <= 0 { // Before NRI 0.7, the runtime does not tell.
		timeout = api.DefaultPluginRequestTimeout
	}
	// The request's deadline began to run before the request got here.
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(timeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(-timeout*2/5))
	defer cancel()
	w.adapter.Waits.WaitForPod(ctx, pod.GetUid(), w.reason)
	return nil
}
