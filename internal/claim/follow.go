package claim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/gpuid"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Kubelet gives a pod its device plugins' devices when it admits the pod, and prepares its claims after that. So Prepare
// can ask which GPUs the pod has. Nothing that the pod writes comes into it.

// PodDevices is an entry of kubelet's list of the pods that it has admitted.
type PodDevices struct {
	Namespace, Name string
	Devices         []gpuid.Device
}

const oneTicket = "one device of the class " + v1alpha1.ClassFollow + " brings the rails of all of a pod's GPUs"

// ticketOf returns the ticket that a claim holds, or nil.
func ticketOf(c *prepared.Claim) *offer.Offer {
	held := c.Held()
	i := slices.IndexFunc(held, offer.Offer.IsTicket)
	if i < 0 {
		return nil
	}
	return &held[i]
}

// servesOnePod says why no other pod may join a claim that holds a ticket. It is nil for other claims.
func servesOnePod(c *prepared.Claim) error {
	if ticketOf(c) == nil {
		return nil
	}
	return fmt.Errorf("claim %s has the rails of one pod's GPUs, and serves no other pod: give each pod its own claim, "+
		"with a ResourceClaimTemplate", c)
}

// follow turns a ticket into the rails of its pod's GPUs, and makes that pod the claim's only one. c has the
// allocations that come before the ticket.
func (e *Engine) follow(ctx context.Context, plan *offer.Plan, c *prepared.Claim, ticket offer.Offer) (offer.Offer, error) {
	if ticketOf(c) != nil {
		return ticket, errors.New(oneTicket + ", and the claim has several: ask for a count of 1")
	}
	pod, gpus, err := e.follower(ctx, plan, c.Namespace, c.Pods)
	if err != nil {
		return ticket, err
	}
	c.Pods = []prepared.Pod{pod}
	ticket, err = plan.Follow(ticket, gpus)
	if err != nil {
		return ticket, fmt.Errorf("cannot follow the GPUs of pod %s: %w", pod.Name, err)
	}
	return ticket, nil
}

// followAgain is admitOnce for a stored claim with a ticket. After a reboot, the claim may be for another pod, or the
// pod may have other GPUs.
func (e *Engine) followAgain(ctx context.Context, stored *prepared.Claim, rc *resourceapi.ResourceClaim) (*prepared.Claim, error) {
	reserved := podsOf(rc)
	isNew := func(p prepared.Pod) bool { return !stored.HasPod(string(p.UID)) }
	candidates := slices.Concat(slices.DeleteFunc(slices.Clone(reserved), isNew), reserved)
	pod, gpus, err := e.follower(ctx, e.Snapshots.Latest().Plan, rc.Namespace, candidates)
	switch {
	case err != nil:
		return nil, err
	case !isNew(pod) && ticketOf(stored).Follows(gpus):
		return stored, e.readmit(ctx, stored, rc)
	case e.inUse(stored):
		return nil, servesOnePod(stored)
	}
	// The old rails go first, or two pods whose GPUs have changed places would wait for each other.
	if err := e.release(ctx, stored); err != nil {
		return nil, err
	}
	return e.admit(ctx, rc)
}

// follower picks the first of the pods that kubelet has admitted, and gives the PCI addresses of its GPUs.
func (e *Engine) follower(ctx context.Context, plan *offer.Plan, namespace string, pods []prepared.Pod) (prepared.Pod, []string, error) {
	if len(pods) == 0 {
		return prepared.Pod{}, nil, fmt.Errorf("the claim follows one pod's GPUs, but %w", errNoPod)
	}
	admitted, err := e.ListPodDevices(ctx)
	if err != nil {
		return prepared.Pod{}, nil, fmt.Errorf("cannot ask kubelet for the pod's GPUs: %w", err)
	}
	for _, pod := range pods {
		entries := slices.DeleteFunc(slices.Clone(admitted), func(p PodDevices) bool { return p.Namespace != namespace || p.Name != pod.Name })
		live, err := e.livePod(ctx, namespace, pod)
		switch {
		case err != nil:
			return pod, nil, err
		case live == nil || len(entries) == 0:
			continue
		case len(entries) > 1:
			return pod, nil, fmt.Errorf("kubelet has two pods named %s, and does not tell which has which GPUs; "+
				"this one starts when the earlier one has gone", pod.Name)
		case lacksDevices(live, entries[0].Devices):
			return pod, nil, fmt.Errorf("kubelet has not yet given pod %s all its devices", pod.Name)
		}
		gpus, err := gpuid.Host{Root: e.Root, PCI: plan.Host().PCI, GPUs: plan.GPUs}.Resolve(entries[0].Devices)
		if err != nil {
			return pod, nil, fmt.Errorf("cannot follow the GPUs of pod %s: %w", pod.Name, err)
		}
		return pod, gpus, nil
	}
	return prepared.Pod{}, nil, fmt.Errorf("kubelet does not list pod %s among those that it has admitted, so its GPUs are unknown", pods[0].Name)
}

// livePod is nil unless a pod's name still stands for that pod. Kubelet's list has no UIDs, and a claim stays reserved
// for a while after its pod has gone.
func (e *Engine) livePod(ctx context.Context, namespace string, pod prepared.Pod) (*corev1.Pod, error) {
	now, err := e.GetPod(ctx, namespace, pod.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read pod %s: %w", pod.Name, err)
	}
	if now.UID != pod.UID || now.Status.Phase == corev1.PodFailed || now.Status.Phase == corev1.PodSucceeded {
		return nil, nil
	}
	return now, nil
}

// lacksDevices is true while kubelet is still admitting a pod, which it does container by container. Prepare sees that
// only if it was called for another pod of the claim.
func lacksDevices(pod *corev1.Pod, devices []gpuid.Device) bool {
	listed := map[corev1.ResourceName]int64{}
	for _, d := range devices {
		listed[corev1.ResourceName(d.Resource)]++
	}
	for name, count := range listed {
		for _, container := range pod.Spec.Containers {
			limit := container.Resources.Limits[name]
			count -= limit.Value()
		}
		if count < 0 {
			return true
		}
	}
	return false
}

// ticketConflict checks each rail of a claim's ticket against the other claims.
func ticketConflict(c *prepared.Claim, ticket offer.Offer, plan *offer.Plan, others []*prepared.Claim) error {
	for _, other := range others {
		if ticketOf(other) != nil && other.HasPod(string(c.Pods[0].UID)) {
			return fmt.Errorf("%s, and pod %s has one in claim %s: remove one of the two claims", oneTicket, c.Pods[0].Name, other)
		}
	}
	for _, rail := range ticket.Parts() {
		err := conflict(rail, plan.Shares(rail), others)
		held, isHeld := errors.AsType[heldError](err)
		if isHeld {
			held.gpu = rail.Rail.GPU
			return held
		}
	}
	return nil
}
