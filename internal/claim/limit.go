package claim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// limited is the condition of a device on which some or all programs cannot send.
const limited = "Limited"

// describeLimit sets or removes that condition, and warns the pods once of a device that cannot send at all.
func (r *Reporter) describeLimit(ctx context.Context, status *resourceapi.AllocatedDeviceStatus, rc *resourceapi.ResourceClaim,
	c *prepared.Claim, a prepared.Allocation) error {
	plan := r.engine.Snapshots.Latest().Plan
	limit := limitOf(plan, c, a, false)
	if limit != nil {
		hostNetwork, err := r.allOnHostNetwork(ctx, rc)
		if err != nil {
			return err
		}
		limit = limitOf(plan, c, a, hostNetwork)
	}
	if limit == nil {
		meta.RemoveStatusCondition(&status.Conditions, limited)
		return nil
	}
	condition := metav1.Condition{Type: limited, Status: metav1.ConditionTrue, Reason: limit.Reason, Message: limit.Message}
	changed := meta.SetStatusCondition(&status.Conditions, condition)
	if changed && limit.Total {
		r.event(c, corev1.EventTypeWarning, "RDMACannotSend", limit.Message)
	}
	return nil
}

// limitOf returns the limit of an allocation as it is attached, or nil.
func limitOf(plan *offer.Plan, c *prepared.Claim, a prepared.Allocation, hostNetwork bool) *offer.Limit {
	if !c.Phase(plan.Host().BootID).Usable() {
		return nil
	}
	return findLimit(plan, a, hostNetwork, func(m offer.Member) bool { return c.Attachment.Device(m.Device.ID).HasAddress() })
}

// multusNetworks is the annotation with which a pod gets interfaces that the driver knows nothing of.
const multusNetworks = "k8s.v1.cni.cncf.io/networks"

// checkCanSend returns an error if pod could not send from a device of c, so that its programs would fail or use TCP.
func checkCanSend(plan *offer.Plan, c *prepared.Claim, pod *corev1.Pod) error {
	if pod.Annotations[multusNetworks] != "" {
		return nil
	}
	addsAddresses := slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers),
		func(container corev1.Container) bool { return hasCapability(container, "NET_ADMIN", false) })
	for _, a := range c.Allocations {
		limit := findLimit(plan, a, pod.Spec.HostNetwork, func(m offer.Member) bool {
			mode := m.Grant.Interface.Mode
			if pod.Spec.HostNetwork || a.Config.NoInterface || mode == v1alpha1.InterfaceNone {
				return false
			}
			return addsAddresses || m.Grant.Addressed() || mode == v1alpha1.InterfaceMove && offer.CanSend(m)
		})
		// A program that chooses its own GID can send from a link-local one.
		if limit != nil && limit.Total && (limit.Reason != offer.NoAddress || !a.Config.NoEnvironment) {
			return errors.New(limit.Message)
		}
	}
	return nil
}

// findLimit returns the worst limit among an allocation's devices, or the mildest in a bundle, whose pods use only
// some. hasOwnAddress reports whether the pod has an address on a device.
func findLimit(plan *offer.Plan, a prepared.Allocation, hostNetwork bool, hasOwnAddress func(offer.Member) bool) *offer.Limit {
	if a.Admin {
		return nil
	}
	var limits []*offer.Limit
	for _, m := range a.Offer.Members {
		pod := offer.Consumer{
			HostNetwork: hostNetwork,
			OwnAddress:  hasOwnAddress(m),
			Declined:    a.Config.NoInterface && m.Grant.Interface.Mode != v1alpha1.InterfaceNone,
		}
		if plan.Fault(offer.Offer{Members: []offer.Member{m}}) == "" {
			limits = append(limits, plan.Limit(m, pod))
		}
	}
	switch {
	case len(limits) == 0:
		return nil
	case a.Offer.Type == v1alpha1.TypeBundle:
		return slices.MinFunc(limits, offer.CompareLimits)
	}
	return slices.MaxFunc(limits, offer.CompareLimits)
}

func (r *Reporter) allOnHostNetwork(ctx context.Context, rc *resourceapi.ResourceClaim) (bool, error) {
	found := false
	for _, consumer := range podsOf(rc) {
		pod, err := r.engine.GetPod(ctx, rc.Namespace, consumer.Name)
		switch {
		case apierrors.IsNotFound(err):
			continue
		case err != nil:
			return false, fmt.Errorf("read pod %s: %w", consumer.Name, err)
		case !pod.Spec.HostNetwork:
			return false, nil
		}
		found = true
	}
	return found, nil
}
