package claim

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// These are the container runtime's events. The runtime holds a lock over all its pods during each, so none waits for
// a claim's lock, the kernel or the API server, and none lists the checkpoints.

// Synchronize replaces the events that were missed.
func (w *Workers) Synchronize(all []prepared.Sandbox) {
	w.engine.Sandboxes.Synchronize(all)
	w.setNRIProblem("")
	w.setNRIKnown()
	w.everything.Raise()
}

// Disconnected withdraws the specs whose containers would lack their variables. state is NRILost or NRIAbsent. problem
// ends a sentence that tells a pod's owner why its claim waits.
func (w *Workers) Disconnected(state NRIState, problem string) {
	defer w.setNRIKnown()
	w.setNRIProblem(problem)
	if !w.engine.Sandboxes.Disconnected(state) {
		return
	}
	// A reconcile that waits for a link would not get to it in time.
	if err := w.engine.WithdrawSpecs(); err != nil {
		klog.Background().Error(err, "Cannot withdraw the CDI specs; each claim's reconcile tries again")
	}
	w.everything.Raise()
}

func (w *Workers) setNRIProblem(problem string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nriProblem = problem
}

// SandboxStarted begins to attach the pod's claims, unless the sandbox is known already.
func (w *Workers) SandboxStarted(sandbox prepared.Sandbox) {
	if w.engine.Sandboxes.Started(sandbox) {
		go w.queueAffected(sandbox)
	}
}

// SandboxStopped begins to detach them. It may come more than once, and after the namespace has gone.
func (w *Workers) SandboxStopped(sandbox prepared.Sandbox) {
	w.engine.Sandboxes.Stopped(sandbox.ID)
	go w.queueAffected(sandbox)
}

// SandboxRemoved forgets a sandbox.
func (w *Workers) SandboxRemoved(id string) { w.engine.Sandboxes.Removed(id) }

// Uses calls Engine.Uses, and queues the claims that the container shows to need a reconcile. It also reveals a
// sandbox whose start was missed.
func (w *Workers) Uses(sandbox prepared.Sandbox, env []string, has func(prepared.CharDevice) bool) ([]inject.Use, error) {
	markers := inject.Markers(env)
	if len(markers) == 0 {
		return nil, nil
	}
	w.SandboxStarted(sandbox)
	uses, err := w.engine.Uses(sandbox, env, has)
	if err != nil {
		w.options.Refresh()
		for _, m := range markers {
			w.queue.Add(m.Claim)
		}
	}
	for _, use := range uses {
		if !use.Claim.HasPod(sandbox.PodUID) {
			w.queue.Add(use.Claim.UID)
		}
	}
	return uses, err
}

// queueAffected queues the claims that the start or stop of sandbox may change. Besides the pod's own, those are the
// waiting claims of its namespace that have no CDI spec: if the pod has joined one, no container will reveal that.
func (w *Workers) queueAffected(sandbox prepared.Sandbox) {
	claims, err := w.engine.Store.Claims()
	if err != nil {
		w.everything.Raise()
	}
	for _, c := range claims.Readable {
		phase := w.engine.Phase(c)
		own := c.HasPod(sandbox.PodUID) || phase.InSandbox() && c.Attachment.Sandbox.ID == sandbox.ID
		mayHaveJoined := phase == prepared.Waiting && (c.Plan == nil || w.engine.Waits.Has(c.UID, SpecMissing))
		if c.Namespace == sandbox.Namespace && phase != prepared.Prepared && (own || mayHaveJoined) {
			w.queue.Add(c.UID)
		}
	}
}

// Failure is the error of a claim's last reconcile, or nil.
func (w *Workers) Failure(uid types.UID) error { return w.reporter.Failure(uid) }
