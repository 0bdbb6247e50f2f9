package claim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Kubelet prepares a claim for its first pod, and says nothing of those that join it. A pod keeps what it was given,
// so each that joins is checked against the policy in force, or a Deployment could hand a device on for ever.

// closed says why no new pod may join a claim. It is nil while the policy would grant the claim's namespace the same.
func closed(plan *offer.Plan, c *prepared.Claim) error {
	if err := servesOnePod(c); err != nil {
		return err
	}
	var outdated error
	for _, m := range c.Members() {
		grant, err := findCurrentGrant(plan, c, m)
		if err != nil {
			return err
		}
		if grant.UMAD != m.Grant.UMAD || grant.DenyRawPackets != m.Grant.DenyRawPackets {
			outdated = fmt.Errorf("claim %s %w", c, errOutdatedGrant)
		}
	}
	return outdated
}

// errOutdatedGrant is for the settings that can change without a new offer name. The claim's pods keep the earlier ones
// until another pod joins.
var errOutdatedGrant = errors.New("is being updated to the RDMAPolicy's umad and allowRawPackets; the container starts when that is done")

// findCurrentGrant returns the grant with which the policy would give m to a new claim in the namespace of c.
func findCurrentGrant(plan *offer.Plan, c *prepared.Claim, m offer.Member) (policy.Grant, error) {
	status := plan.Device(m.Device.ID)
	if status == nil {
		return policy.Grant{}, fmt.Errorf("%s is gone from the host, so no new pod may join claim %s", offer.Describe(m.Device), c)
	}
	same := slices.DeleteFunc(slices.Clone(status.Grants), func(g policy.Grant) bool { return !g.SameRights(m.Grant) })
	if len(same) == 0 {
		return policy.Grant{}, fmt.Errorf("the RDMAPolicy no longer grants %s as claim %s has it, so no new pod may join that: "+
			"delete all its pods to have it allocated again", offer.Describe(m.Device), c)
	}
	i := slices.IndexFunc(same, func(g policy.Grant) bool { return g.Allows(c.Namespace) })
	if i < 0 {
		return policy.Grant{}, notAllowed(offer.Member{Device: m.Device, Grant: same[0]}, c.Namespace)
	}
	return same[i], nil
}

// updateGrants ends errOutdatedGrant for c. The present pods keep raw packets, since they could not restart otherwise.
func updateGrants(plan *offer.Plan, c *prepared.Claim) {
	for _, o := range c.Held() {
		for i, m := range o.Members {
			current, _ := findCurrentGrant(plan, c, m) // The caller has seen that there is one.
			if current.DenyRawPackets && !m.Grant.DenyRawPackets {
				c.RawPacketPods = nil
				for _, pod := range c.Pods {
					c.RawPacketPods = append(c.RawPacketPods, pod.UID)
				}
			}
			grant := &o.Members[i].Grant
			grant.UMAD, grant.UMADWithheld, grant.DenyRawPackets = current.UMAD, current.UMADWithheld, current.DenyRawPackets
		}
	}
}

// updateGrantsForNewPods reopens a claim that attaches nothing, if a new pod waits for that.
func (e *Engine) updateGrantsForNewPods(ctx context.Context, c *prepared.Claim) error {
	if !errors.Is(closed(e.Snapshots.Latest().Plan, c), errOutdatedGrant) {
		return nil
	}
	rc, err := e.GetClaim(ctx, c.Namespace, c.Name)
	if apierrors.IsNotFound(err) || err == nil && !sameAllocation(c, rc) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the claim's consumers: %w", err)
	}
	pods, _ := e.admittedPods(c, rc) // The hook and NRI give a refusal to its pod.
	if !slices.ContainsFunc(pods, func(p prepared.Pod) bool { return !c.HasPod(string(p.UID)) }) {
		return nil
	}
	return e.Store.Save(c)
}

// admittedPods lists the pods that a claim is reserved for and that may use it. refusal says why any other may not.
// If one of them is new it may update the grants of c, which the caller then saves.
func (e *Engine) admittedPods(c *prepared.Claim, rc *resourceapi.ResourceClaim) (pods []prepared.Pod, refusal error) {
	pods = podsOf(rc)
	isNew := func(p prepared.Pod) bool { return !c.HasPod(string(p.UID)) }
	if !slices.ContainsFunc(pods, isNew) {
		return pods, nil
	}
	plan := e.Snapshots.Latest().Plan
	refusal = closed(plan, c)
	if errors.Is(refusal, errOutdatedGrant) {
		updateGrants(plan, c)
		refusal = nil
	}
	if refusal != nil {
		pods = slices.DeleteFunc(pods, isNew)
	}
	return pods, refusal
}

// inUse tells whether a pod is known to run with the claim.
func (e *Engine) inUse(c *prepared.Claim) bool {
	if c.Attachment != nil {
		return e.sandboxRuns(c)
	}
	return e.Sandboxes.first(func(s prepared.Sandbox) bool { return c.HasPod(s.PodUID) }) != nil
}

// sandboxFor picks the oldest running sandbox among the claim's pods. It returns nil if there is none.
func (e *Engine) sandboxFor(ctx context.Context, c *prepared.Claim) (*prepared.Sandbox, error) {
	consumer := func(s prepared.Sandbox) bool { return c.HasPod(s.PodUID) && s.NetNS != "" }
	sandbox := e.Sandboxes.first(consumer)
	// Ask for the claim's pods only if there is one that might have joined.
	if sandbox != nil || e.Sandboxes.first(func(s prepared.Sandbox) bool { return s.Namespace == c.Namespace }) == nil {
		return sandbox, nil
	}
	rc, err := e.getClaimUntilStart(ctx, c, consumer)
	if sandbox = e.Sandboxes.first(consumer); sandbox != nil || apierrors.IsNotFound(err) || err == nil && !sameAllocation(c, rc) {
		return sandbox, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the claim's consumers: %w", err)
	}
	pods, refusal := e.admittedPods(c, rc)
	if !slices.Equal(pods, c.Pods) {
		c.Pods = pods
		if err := e.Store.Save(c); err != nil {
			return nil, err
		}
	}
	sandbox = e.Sandboxes.first(consumer)
	if sandbox != nil {
		return sandbox, nil
	}
	return nil, refusal
}

// getClaimUntilStart reads c from the API server, but gives up when a matching sandbox starts. Attaching needs no API
// server, so it must not wait for one that is slow.
func (e *Engine) getClaimUntilStart(ctx context.Context, c *prepared.Claim, match func(prepared.Sandbox) bool) (*resourceapi.ResourceClaim, error) {
	ctx, cancel := e.Sandboxes.untilStart(ctx, match)
	defer cancel()
	return e.GetClaim(ctx, c.Namespace, c.Name)
}

// recordNewPods stores the pods that have joined a claim which attaches nothing, so that their containers can restart
// after the claim has closed. It drops those that the runtime has forgotten.
func (e *Engine) recordNewPods(c *prepared.Claim) error {
	joined := e.Sandboxes.joined(c.UID)
	joined = slices.DeleteFunc(joined, func(s prepared.Sandbox) bool { return c.HasPod(s.PodUID) })
	if len(joined) == 0 {
		return nil
	}
	if e.Sandboxes.Synchronized() {
		c.Pods = slices.DeleteFunc(c.Pods, func(p prepared.Pod) bool { return !e.Sandboxes.knowsPod(string(p.UID)) })
	}
	for _, s := range joined {
		if !c.HasPod(s.PodUID) {
			c.Pods = append(c.Pods, prepared.Pod{UID: types.UID(s.PodUID), Name: s.Name})
		}
	}
	return e.Store.Save(c)
}

// recordMissedPods comes just before the spec of a claim that attaches nothing is closed. Until then any of its pods
// could start while NRI was off, or under a plugin that was down or did not record them.
func (e *Engine) recordMissedPods(ctx context.Context, c *prepared.Claim) error {
	if closed(e.Snapshots.Latest().Plan, c) == nil {
		return nil
	}
	expects := guard.ReadSpec(e.specPath(c.UID))
	if len(expects) == 0 || expects[0].Closed {
		return nil
	}
	rc, err := e.GetClaim(ctx, c.Namespace, c.Name)
	if apierrors.IsNotFound(err) || err == nil && !sameAllocation(c, rc) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the claim's consumers: %w", err)
	}
	missed := slices.DeleteFunc(podsOf(rc), func(p prepared.Pod) bool {
		return c.HasPod(string(p.UID)) || !e.Sandboxes.mayHaveMissed(string(p.UID))
	})
	if len(missed) == 0 {
		return nil
	}
	c.Pods = append(c.Pods, missed...)
	return e.Store.Save(c)
}
