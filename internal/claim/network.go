package claim

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

func findMember(c *prepared.Claim, match func(offer.Member) bool) *offer.Member {
	members := c.Members()
	i := slices.IndexFunc(members, match)
	if i < 0 {
		return nil
	}
	return &members[i]
}

func isolated(m offer.Member) bool { return m.Grant.Isolated }

// staysOnHost tells whether nothing moves the device. In exclusive netns mode only the host's network can then open it.
func staysOnHost(m offer.Member) bool {
	return !m.Grant.Isolated && m.Grant.Interface.Mode != v1alpha1.InterfaceExternal
}

func (e *Engine) exclusive() bool { return e.Snapshots.Latest().Plan.Host().Exclusive }

// checkNetwork finds out whether the claim's pod is on the host's network, if that makes a difference. It refuses a
// pod that could not open a device, or send from it.
func (e *Engine) checkNetwork(c *prepared.Claim, readPod podReader) error {
	c.HostNetwork = false
	var hostOnly *offer.Member
	if e.exclusive() {
		hostOnly = findMember(c, staysOnHost)
	}
	plan := e.Snapshots.Latest().Plan
	needsPod, sendErr := len(c.Wants()) > 0 || hostOnly != nil, checkCanSend(plan, c, &corev1.Pod{})
	switch {
	case !needsPod && sendErr == nil:
		return nil
	case !needsPod && len(c.Pods) == 0:
		return fmt.Errorf("%w. The pods' own settings do not count, since the claim %w", sendErr, errNoPod)
	case len(c.Pods) == 0:
		return fmt.Errorf("the claim gives its devices to one pod's network namespace, but %w", errNoPod)
	}
	pod, err := readPod(c.Pods[0].Name)
	if err != nil {
		return err
	}
	moved := findMember(c, isolated)
	switch {
	case pod.Spec.HostNetwork && moved != nil:
		return fmt.Errorf("%s is isolated, and pod %s has no network namespace to move it into: remove hostNetwork, or claim a shared device",
			offer.Describe(moved.Device), pod.Name)
	case !pod.Spec.HostNetwork && hostOnly != nil:
		return fmt.Errorf("%s stays on a host in exclusive netns mode, where only hostNetwork pods can open it: use class %s, or set hostNetwork",
			offer.Describe(hostOnly.Device), v1alpha1.ClassIsolated)
	}
	c.HostNetwork = pod.Spec.HostNetwork
	return checkCanSend(plan, c, pod)
}

// checkMode refuses a claim that was admitted in the other netns mode, before a reboot. Its grants tell which that
// was, so this holds for the checkpoints of every release.
func (e *Engine) checkMode(ctx context.Context, c *prepared.Claim) error {
	const changed = "the node's RDMA netns mode has changed since the claim was prepared, so delete the pod to have it placed again"
	moved := findMember(c, isolated)
	switch {
	case !e.exclusive() && moved != nil:
		return fmt.Errorf("%s: %s can be isolated only in exclusive netns mode", changed, offer.Describe(moved.Device))
	case !e.exclusive() || c.HostNetwork || findMember(c, staysOnHost) == nil:
		return nil
	}
	// In shared mode it made no difference whether the pod is on the host's network.
	if err := e.checkNetwork(c, e.newPodReader(ctx, c.Namespace)); err != nil {
		return fmt.Errorf("%s: %w", changed, err)
	}
	return e.Store.Save(c)
}
