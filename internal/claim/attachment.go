package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// sandboxRuns tells whether the sandbox of a claim's attachment still does. Not having heard of the sandbox proves
// nothing: the other plugin of an upgrade may have, or the runtime may be restarting.
func (e *Engine) sandboxRuns(c *prepared.Claim) bool {
	return e.Phase(c).InSandbox() && !e.Sandboxes.hasStopped(c.Attachment.Sandbox.ID) && netns.Exists(c.Attachment.Sandbox.NetNS)
}

// detachUnlessIntact leaves only an attachment that has its addresses and is still needed. In a ready one it marks
// the devices that must be attached again.
func (e *Engine) detachUnlessIntact(ctx context.Context, c *prepared.Claim) error {
	if c.Attachment == nil {
		return nil
	}
	if !e.Phase(c).Addressed() || !e.sandboxRuns(c) {
		return e.detach(ctx, c)
	}
	// The other plugin of an upgrade may have been the one to hear of it.
	e.Sandboxes.Started(c.Attachment.Sandbox)
	lost, err := e.Attacher.FindLostDevices(c.Attachment)
	if errors.Is(err, netns.ErrGone) || len(lost) > 0 && e.Phase(c) == prepared.Linking {
		return e.detach(ctx, c)
	}
	return errors.Join(err, e.markLost(ctx, c, lost))
}

// attach takes a Waiting claim to Attached. A spec that was not known before is written as soon as it is. Containers
// can then be created, and the hook keeps them from starting.
func (e *Engine) attach(ctx context.Context, c *prepared.Claim, sandbox prepared.Sandbox) (err error) {
	defer e.time("attach", time.Now(), &err)
	running, done := e.Sandboxes.whileRunning(ctx, sandbox.ID)
	defer done()
	err = e.recordAttachment(c, sandbox)
	if err == nil {
		err = e.Attacher.Create(running, c.Attachment)
	}
	if err == nil && c.Nodes == nil && !c.Plan.Deferred {
		err = e.syncSpec(running, c, false)
	}
	if err == nil {
		err = e.Attacher.Configure(running, c.Attachment, c.Plan)
	}
	if err == nil && c.Plan.Deferred {
		c.Attachment.Linking = true
		err = e.syncSpec(running, c, true)
	}
	if err == nil {
		err = e.Attacher.Finish(running, c.Attachment)
	}
	return e.finalizeAttach(ctx, c, sandbox, err)
}

// resume goes on where a plugin stopped while links were coming up. A container may be waiting in its hook.
func (e *Engine) resume(ctx context.Context, c *prepared.Claim) error {
	sandbox := c.Attachment.Sandbox
	running, done := e.Sandboxes.whileRunning(ctx, sandbox.ID)
	defer done()
	err := e.syncSpec(running, c, false)
	if err == nil {
		err = e.Attacher.Finish(running, c.Attachment)
	}
	return e.finalizeAttach(ctx, c, sandbox, err)
}

// finalizeAttach takes the outcome err of an attach. After a failure the claim is Waiting. It is no error if the pod has ended.
func (e *Engine) finalizeAttach(ctx context.Context, c *prepared.Claim, sandbox prepared.Sandbox, err error) error {
	conflict, isConflict := errors.AsType[*attach.ConflictError](err)
	switch {
	case err == nil:
		c.Attachment.Ready, c.Attachment.Linking = true, false
		return e.syncSpec(ctx, c, true)
	case ctx.Err() != nil && e.Phase(c) == prepared.Linking:
		return err
	case e.Sandboxes.hasEnded(sandbox):
		e.Sandboxes.stopIfKnown(sandbox.ID)
		return e.detach(ctx, c)
	case isConflict:
		return cmp.Or(e.detach(ctx, c), error(&stalePlanError{podUID: sandbox.PodUID, conflict: conflict, sandboxID: sandbox.ID, cause: err}))
	case errors.Is(err, netns.ErrGone):
		err = fmt.Errorf("%w, as far as the plugin can see: mount the directory of that path with the chart's plugin.extraVolumes", err)
	}
	e.noteFailedAttach(sandbox.ID, c.UID)
	return errors.Join(err, e.detach(ctx, c))
}

// noteFailedAttach has further containers wait without a spec, since a refusal by the hook counts as a run.
func (e *Engine) noteFailedAttach(sandboxID string, uid types.UID) {
	e.Sandboxes.setAttachFailed(sandboxID, uid)
	e.Waits.clear(uid, SpecDeferred)
}

// recordAttachment checks the devices once more against the host as it is now, and stores how to undo the attach.
func (e *Engine) recordAttachment(c *prepared.Claim, sandbox prepared.Sandbox) error {
	wants, err := e.currentWants(c.Wants())
	if err != nil {
		return err
	}
	c.Attachment, err = e.Attacher.NewAttachment(sandbox, e.BootID, wants, c.Plan)
	if err != nil {
		return err
	}
	if err := e.Store.Save(c); err != nil {
		c.Attachment = nil // Nothing has been done that would need undoing.
		return err
	}
	e.syncClaimState(c.UID, c)
	return nil
}

// detach removes the spec first, so that no container starts with a device that is on its way out.
func (e *Engine) detach(ctx context.Context, c *prepared.Claim) (err error) {
	err = e.removeSpec(c.UID)
	a := c.Attachment
	if err != nil || a == nil {
		return err
	}
	defer e.time("detach", time.Now(), &err)
	a.Ready, a.Linking, c.Nodes = false, false, nil
	if err := e.Store.Save(c); err != nil {
		return err
	}
	if e.Phase(c) == prepared.Rebooted {
		err = e.Attacher.AfterReboot(ctx, a)
	} else {
		err = e.Attacher.Detach(ctx, a, e.holds.path(c.UID, a.Sandbox))
	}
	// What could not be taken out comes back when the namespace ends. Only a deletion that was put off needs it still.
	if !errors.Is(err, netns.ErrEnding) {
		e.holds.drop(c.UID)
	}
	if err != nil {
		return fmt.Errorf("take back from pod %s: %w", a.Sandbox.Name, err)
	}
	c.Attachment = nil
	e.syncClaimState(c.UID, c)
	return e.Store.Save(c)
}
