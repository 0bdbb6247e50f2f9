package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
)

// isDuplicateMemlock matches crun's error for a container that has two memlock entries.
func isDuplicateMemlock(message string) bool {
	return strings.Contains(message, "duplicate rlimit `RLIMIT_MEMLOCK`")
}

// hasHookOutput matches runc's error, which has the standard error of rdma-hook and not its path.
func hasHookOutput(message string) bool {
	return strings.Contains(message, " hook") && strings.Contains(message, v1alpha1.DriverName+": ")
}

// isHookRefusal also matches crun's error, which has only the hook's path.
func isHookRefusal(message string) bool {
	return hasHookOutput(message) || strings.Contains(message, "rdma-hook")
}

// getRuntimeError returns the runtime's error from the latest attempt to create or start a container, or "".
// containerd runs the OCI runtime when it starts a container, and CRI-O when it creates one.
func getRuntimeError(status corev1.ContainerStatus) string {
	terminated := status.State.Terminated
	if waiting := status.State.Waiting; waiting != nil {
		if waiting.Reason != "CrashLoopBackOff" {
			return waiting.Message
		}
		terminated = status.LastTerminationState.Terminated
	}
	// With any other reason, the message is the workload's termination log.
	if terminated == nil || terminated.Reason != "StartError" {
		return ""
	}
	return terminated.Message
}

// reportStartErrors adds a finding for each container that rdma-hook or crun has refused, and reports whether there
// is one. It checks only the container named containerName, unless that is empty.
func (e checker) reportStartErrors(pod *corev1.Pod, containerName string) (found bool) {
	retry := " Kubelet tries again."
	if pod.Status.Phase == corev1.PodFailed {
		retry = " Recreate the pod afterwards."
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if containerName != "" && status.Name != containerName {
			continue
		}
		in, message := e.of(e.subject+", container "+status.Name), getRuntimeError(status)
		switch {
		case isDuplicateMemlock(message):
			in.find(Error, DuplicateMemlock, "crun has refused the container, since both the container runtime and the driver set its memlock limit",
				"Set the chart's plugin.raiseMemlock=false, and remove any `memlock` from the RDMAPolicy's rule. "+
					"Or remove memlock from the runtime's default_ulimits or base_runtime_spec."+retry, message)
		case isHookRefusal(message):
			in.find(Error, HookRefused, "rdma-hook has refused to start the container", describeHookFix(message, pod.Spec.NodeName)+retry, message)
		default:
			continue
		}
		found = true
	}
	return found
}

func describeHookFix(message, nodeName string) string {
	next := "See the pod's events, and `kubectl rdma doctor node " + nodeName + "`."
	if hasHookOutput(message) {
		return "The evidence names the cause. " + next
	}
	return fmt.Sprintf("crun does not report the cause, which is one of these: the claim was not attached within %.0f s; its devices, "+
		"GID index or sandbox changed after the container was created; the container was created while the plugin was down, and lacks "+
		"its variables or limits; it has the capability NET_RAW, which its rule does not allow; or the RDMAPolicy no longer admits the pod. %s", guard.AwaitTimeout.Seconds(), next)
}
