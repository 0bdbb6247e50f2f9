package claim

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Uses returns the claims of a container that is being created, or an error if it must not be yet. It takes no
// lock, since the runtime is waiting. has tells whether the container has a device node.
//
// The hook makes the same checks, but a container that fails there counts as having run, and one that fails here
// is tried again whatever its restart policy.
func (e *Engine) Uses(sandbox prepared.Sandbox, env []string, has func(prepared.CharDevice) bool) ([]inject.Use, error) {
	var uses []inject.Use
	for _, m := range inject.Markers(env) {
		c, _ := e.Store.Peek(m.Claim)
		if c == nil || c.Namespace != sandbox.Namespace { // Forged, or its checkpoint is lost. The hook still guards the second case.
			continue
		}
		if err := e.checkUse(c, sandbox); err != nil {
			return nil, err
		}
		use := inject.Use{Claim: c, Request: m.Request, Plan: e.Snapshots.Latest().Plan}
		if !use.Genuine(has) {
			return nil, fmt.Errorf("the container lacks the devices of claim %s: they have just changed, or the pod sets a DRA_RDMA_CLAIM_ variable itself", c)
		}
		if e.Phase(c) == prepared.Prepared && !c.HasPod(sandbox.PodUID) {
			if err := closed(e.Snapshots.Latest().Plan, c); err != nil {
				return nil, err
			}
			e.Sandboxes.join(sandbox, c.UID)
		}
		uses = append(uses, use)
	}
	return uses, nil
}

func (e *Engine) checkUse(c *prepared.Claim, sandbox prepared.Sandbox) error {
	a, phase := c.Attachment, e.Phase(c)
	switch {
	case ticketOf(c) != nil && !c.HasPod(sandbox.PodUID):
		return servesOnePod(c)
	case c.HostNetwork && sandbox.NetNS != "":
		return fmt.Errorf("claim %s was prepared for a hostNetwork pod: give this pod its own claim", c)
	case phase.InSandbox() && a.Sandbox.PodUID != sandbox.PodUID:
		return fmt.Errorf("claim %s is attached to pod %s, and serves one pod at a time: wait for that pod to end, or use a ResourceClaimTemplate",
			c, a.Sandbox.Name)
	case phase != prepared.Prepared && !e.isKnownFor(c, sandbox):
		return fmt.Errorf("claim %s is not attached to this sandbox yet", c)
	case a.HasLostDevice():
		return fmt.Errorf("a device of claim %s has vanished from the pod, and is not attached again yet", c)
	}
	return e.checkNodes(c)
}

// sysfsTimeout bounds checkNodes. Reading sysfs blocks while the kernel adds or removes a device's thousands of files.
const sysfsTimeout = 100 * time.Millisecond

// checkNodes returns an error if the device nodes of c have passed to other devices. If sysfs is slow it leaves that
// check to the hook, so that the runtime does not drop the plugin.
func (e *Engine) checkNodes(c *prepared.Claim) error {
	var timeout <-chan time.Time
	if node.Live(e.Root) {
		timeout = time.After(sysfsTimeout)
	}
	result := make(chan error, 1)
	go func() {
		var err error
		for _, nodes := range c.Nodes {
			err = cmp.Or(err, guard.CheckFiles(e.Root, nodes.Proof))
		}
		result <- err
	}()
	select {
	case err := <-result:
		if err != nil {
			return fmt.Errorf("the devices of claim %s have just changed: %w", c, err)
		}
	case <-timeout:
	}
	return nil
}

// isKnownFor reports whether the record of c, which attaches something, has the nodes and variables for sandbox.
func (e *Engine) isKnownFor(c *prepared.Claim, sandbox prepared.Sandbox) bool {
	phase := e.Phase(c)
	if c.Attachment != nil && (!phase.InSandbox() || c.Attachment.Sandbox.ID != sandbox.ID) {
		return false
	}
	return phase.Addressed() || c.Plan.IsFor(sandbox.PodUID, e.BootID) && c.Nodes != nil
}
