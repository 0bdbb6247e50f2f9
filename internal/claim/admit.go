package claim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

func ourResults(rc *resourceapi.ResourceClaim) []resourceapi.DeviceRequestAllocationResult {
	if rc.Status.Allocation == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(rc.Status.Allocation.Devices.Results),
		func(r resourceapi.DeviceRequestAllocationResult) bool { return r.Driver != v1alpha1.DriverName })
}

func sameAllocation(c *prepared.Claim, rc *resourceapi.ResourceClaim) bool {
	return c.UID == rc.UID && slices.EqualFunc(c.Allocations, ourResults(rc), func(a prepared.Allocation, r resourceapi.DeviceRequestAllocationResult) bool {
		return a.Request == r.Request && a.Pool == r.Pool && a.Offer.Name() == r.Device
	})
}

// podsOf lists the pods that a claim is reserved for.
func podsOf(rc *resourceapi.ResourceClaim) []prepared.Pod {
	var pods []prepared.Pod
	for _, consumer := range rc.Status.ReservedFor {
		if consumer.APIGroup == "" && consumer.Resource == "pods" {
			pods = append(pods, prepared.Pod{UID: consumer.UID, Name: consumer.Name})
		}
	}
	return pods
}

// podReader returns the pod with this name.
type podReader func(name string) (*corev1.Pod, error)

// newPodReader asks the API server once for each pod of namespace.
func (e *Engine) newPodReader(ctx context.Context, namespace string) podReader {
	pods := map[string]*corev1.Pod{}
	return func(name string) (*corev1.Pod, error) {
		if pods[name] == nil {
			pod, err := e.GetPod(ctx, namespace, name)
			if err != nil {
				return nil, fmt.Errorf("read pod %s: %w", name, err)
			}
			pods[name] = pod
		}
		return pods[name], nil
	}
}

// errNoPod ends the error for a claim that needs to know its pod in Prepare.
var errNoPod = errors.New("is reserved for no single pod, as happens when a PodGroup shares it: " +
	"give each pod its own claim, with a ResourceClaimTemplate that the PodGroup does not list")

// admitOnce returns the record of a claim, which it first makes if stored is nil or out of date.
func (e *Engine) admitOnce(ctx context.Context, stored *prepared.Claim, rc *resourceapi.ResourceClaim) (*prepared.Claim, error) {
	switch {
	case stored == nil:
		return e.admit(ctx, rc)
	case sameAllocation(stored, rc) && ticketOf(stored) != nil:
		return e.followAgain(ctx, stored, rc)
	case sameAllocation(stored, rc):
		return stored, e.readmit(ctx, stored, rc)
	case e.inUse(stored): // A force delete let the claim be allocated again.
		return nil, errors.New("a pod that was deleted by force still runs with the claim's earlier devices; this one starts when it has stopped")
	}
	if err := e.release(ctx, stored); err != nil {
		return nil, err
	}
	return e.admit(ctx, rc)
}

// admit checks a new claim against the policy, the host and the other claims, and records it.
func (e *Engine) admit(ctx context.Context, rc *resourceapi.ResourceClaim) (*prepared.Claim, error) {
	plan := e.Snapshots.Latest().Plan
	c := &prepared.Claim{UID: rc.UID, Namespace: rc.Namespace, Name: rc.Name, Pods: podsOf(rc)}
	for _, result := range ourResults(rc) {
		a, err := e.allocation(ctx, plan, c, rc, result)
		if err != nil {
			return nil, err
		}
		c.Allocations = append(c.Allocations, a)
	}
	if len(c.Allocations) == 0 {
		return nil, errors.New("the claim has no device of this driver")
	}
	readPod := e.newPodReader(ctx, c.Namespace)
	err := e.checkNetwork(c, readPod)
	if err == nil {
		err = e.checkCapabilities(c, readPod)
	}
	if err != nil {
		return nil, err
	}
	if e.Phase(c) == prepared.Prepared {
		c.Nodes, err = e.locate(c) // Saves writing the checkpoint a second time.
	} else {
		err = e.checkBeforeSandbox(c)
	}
	if err != nil {
		return nil, err
	}
	return c, e.reserve(ctx, c, plan)
}

// readmit follows a change of pods. Kubelet prepares a claim again after a reboot, and after its own restart.
func (e *Engine) readmit(ctx context.Context, c *prepared.Claim, rc *resourceapi.ResourceClaim) error {
	for i, result := range ourResults(rc) {
		c.Allocations[i].ShareID = result.ShareID
	}
	pods, refusal := e.admittedPods(c, rc)
	if len(pods) == 0 && refusal != nil {
		return refusal
	}
	if slices.Equal(pods, c.Pods) {
		return nil
	}
	allNew := !slices.ContainsFunc(pods, func(p prepared.Pod) bool { return c.HasPod(string(p.UID)) })
	unused := allNew && !e.inUse(c)
	if unused {
		if err := e.detach(ctx, c); err != nil {
			return err
		}
	}
	c.Pods = pods
	if unused {
		if err := e.checkNetwork(c, e.newPodReader(ctx, c.Namespace)); err != nil {
			return err
		}
	}
	return e.Store.Save(c)
}

// allocation makes the next of a new claim's allocations.
func (e *Engine) allocation(ctx context.Context, plan *offer.Plan, c *prepared.Claim, rc *resourceapi.ResourceClaim,
	result resourceapi.DeviceRequestAllocationResult) (prepared.Allocation, error) {
	a := prepared.Allocation{
		Request: result.Request, Pool: result.Pool, ShareID: result.ShareID, Admin: result.AdminAccess != nil && *result.AdminAccess,
	}
	var found bool
	a.Offer, found = plan.Resolve(result.Device)
	if !found || plan.Pool(a.Offer) != result.Pool || a.Offer.Retired && !a.Admin {
		return a, fmt.Errorf("this node no longer offers %s: its device or RDMAPolicy changed after the claim was allocated; "+
			"delete the pod to have it placed again", result.Device)
	}
	var err error
	if a.Offer.IsTicket() && !a.Admin {
		a.Offer, err = e.follow(ctx, plan, c, a.Offer)
	}
	if err != nil {
		return a, err
	}
	a.Offer.Members = slices.Clone(a.Offer.Members)
	for i, m := range a.Offer.Members {
		if !a.Admin && !m.Grant.Allows(rc.Namespace) {
			return a, notAllowed(m, rc.Namespace)
		}
		a.Offer.Members[i].Device = offer.HostOnly(m.Device)
	}
	a.Config, err = configFor(rc.Status.Allocation.Devices.Config, result.Request)
	return a, err
}

func notAllowed(m offer.Member, namespace string) error {
	return fmt.Errorf("%s does not allow namespace %s to use %s: add it to the rule's namespaces, or select another pool",
		m.Grant.Origin, namespace, offer.Describe(m.Device))
}
