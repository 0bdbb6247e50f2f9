package claim

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Neither CDI nor NRI can drop a capability. So the hook refuses each container that has NET_RAW against its rule. This
// file predicts that from the pod's spec, so that Prepare refuses the pod first, or an event gives the cause.

// parsePrivileges assumes that the runtime's default capabilities include NET_RAW, as containerd's do.
func parsePrivileges(pod *corev1.Pod, container corev1.Container) guard.Privileges {
	security := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
	return guard.Privileges{
		NetRaw:        hasCapability(container, "NET_RAW", true),
		Privileged:    ptr.Deref(security.Privileged, false),
		HostNetwork:   pod.Spec.HostNetwork,
		UserNamespace: !ptr.Deref(pod.Spec.HostUsers, true),
	}
}

// hasCapability applies the container's lists in containerd's order: ALL comes before single names, and drop after add.
func hasCapability(container corev1.Container, name string, byDefault bool) bool {
	security := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
	lists := ptr.Deref(security.Capabilities, corev1.Capabilities{})
	contains := func(list []corev1.Capability, name string) bool {
		return slices.ContainsFunc(list, func(entry corev1.Capability) bool { return strings.EqualFold(string(entry), name) })
	}
	beforeNames := (byDefault || contains(lists.Add, "ALL")) && !contains(lists.Drop, "ALL")
	return ptr.Deref(security.Privileged, false) || (beforeNames || contains(lists.Add, name)) && !contains(lists.Drop, name)
}

// listRestrictedUses returns the requests of c whose containers must not have NET_RAW.
func (e *Engine) listRestrictedUses(c *prepared.Claim) []inject.Use {
	return slices.DeleteFunc(e.listUses(c), func(use inject.Use) bool { return use.RawPacketRule() == nil })
}

// checkPodCapabilities returns an error for the first container of pod that the hook would refuse for one of uses.
func checkPodCapabilities(pod *corev1.Pod, uses []inject.Use) error {
	containers := parseContainers(pod)
	for _, use := range uses {
		rule := use.RawPacketRule()
		for _, container := range containers {
			if !container.has(use) && !ptr.Deref(pod.Spec.ShareProcessNamespace, false) && !pod.Spec.HostPID {
				continue
			}
			if err := rule.Check(string(pod.UID), container.privileges); err != nil {
				return fmt.Errorf("container %s of pod %s %w. If the chart should have dropped the capability, "+
					"as from Kubernetes 1.36, create the pod again", container.name, pod.Name, err)
			}
		}
	}
	return nil
}

// checkCapabilities refuses c only if none of its pods may start, since kubelet does not say which one it prepares for.
func (e *Engine) checkCapabilities(c *prepared.Claim, readPod podReader) (refusal error) {
	uses := e.listRestrictedUses(c)
	if len(uses) == 0 {
		return nil
	}
	for _, consumer := range c.Pods {
		pod, err := readPod(consumer.Name)
		if err == nil {
			err = checkPodCapabilities(pod, uses)
		}
		if err == nil {
			return nil
		}
		refusal = err
	}
	return refusal
}

// FindRawPacketHook returns the hook for a container that shares the processes of the pod with UID podUID, and so can
// take an open device from them. args is nil if the pod has no device that needs it.
func (w *Workers) FindRawPacketHook(podUID string) (path string, args []string, err error) {
	claims, err := w.engine.Store.Claims()
	var expect guard.Expect
	for _, c := range claims.Readable {
		hasJoined := slices.ContainsFunc(w.engine.Sandboxes.joined(c.UID), func(s prepared.Sandbox) bool { return s.PodUID == podUID })
		if !c.HasPod(podUID) && !hasJoined {
			continue
		}
		for _, use := range w.engine.listRestrictedUses(c) {
			if rule := use.RawPacketRule(); !slices.Contains(rule.ExemptPods, podUID) && (args == nil || rule.Isolated) {
				expect.Claim, expect.RawPackets, expect.WithoutDevices = c.String(), rule, true
				args = inject.FormatHookArgs(expect)
			}
		}
	}
	return w.engine.Hook, args, err
}

// warnOfRawPackets gives the cause to each pod that the hook will refuse, since crun does not. It skips the pods that
// before, which may be nil, has already.
func (r *Reporter) warnOfRawPackets(before, c *prepared.Claim) {
	added := slices.DeleteFunc(slices.Clone(c.Pods), func(pod prepared.Pod) bool { return before != nil && before.HasPod(string(pod.UID)) })
	if len(added) == 0 || before == nil && len(added) == 1 { // Prepare has checked a claim's only pod.
		return
	}
	uses := r.engine.listRestrictedUses(c)
	if len(uses) == 0 {
		return
	}
	go func() {
		for _, consumer := range added {
			pod, err := r.engine.GetPod(context.Background(), c.Namespace, consumer.Name)
			if err != nil {
				klog.Background().V(2).Info("Cannot read a pod to check its capabilities", "pod", consumer.Name, "err", err)
			} else if err := checkPodCapabilities(pod, uses); err != nil {
				r.events.Event(pod, corev1.EventTypeWarning, "RDMARawPacketsDenied", err.Error())
			}
		}
	}()
}
