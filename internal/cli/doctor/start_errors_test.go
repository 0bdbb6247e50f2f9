package doctor_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
)

func TestStartErrors(t *testing.T) {
	const (
		crunMemlock = "OCI runtime create failed: duplicate rlimit `RLIMIT_MEMLOCK`"
		crunHook    = "error executing hook `/var/lib/kubelet/plugins/dra.rdma/rdma-hook` (exit code: 1)"
		runcHook    = "error running createRuntime hook #0: exit status 1, stdout: , stderr: dra.rdma: claim n/claim admits no new pod"
	)
	waiting := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	terminated := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: reason, Message: message, ExitCode: 128}}
	}
	tests := map[string]struct {
		state, lastState corev1.ContainerState
		// podFailed also releases the pod's claim.
		podFailed bool
		want      string
	}{
		"duplicate memlock on CRI-O": {
			state: waiting("CreateContainerError", crunMemlock),
			want:  "duplicate-memlock|plugin.raiseMemlock=false|container main",
		},
		"duplicate memlock in a failed pod": {
			state: terminated("StartError", crunMemlock), podFailed: true,
			want: "duplicate-memlock|plugin.raiseMemlock=false",
		},
		"hook under crun on CRI-O": {
			state: waiting("CreateContainerError", crunHook),
			want:  "hook-refused|crun does not report|100 s|RDMAPolicy",
		},
		"hook under runc in a failed pod": {
			state: terminated("StartError", runcHook), podFailed: true,
			want: "hook-refused|admits no new pod|evidence names the cause|Recreate the pod",
		},
		"hook during back-off": {
			state: waiting("CrashLoopBackOff", "back-off 10s"), lastState: terminated("StartError", crunHook),
			want: "hook-refused|Kubelet tries again",
		},
		"running after a refusal": {
			state: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, lastState: terminated("StartError", crunHook),
		},
		"missing CDI spec after a refusal": {
			state: waiting("CreateContainerError", "unresolvable CDI devices dra.rdma/claim=c-r"), lastState: terminated("StartError", crunHook),
			want: "not-prepared",
		},
		"mix of devices refused by NRI": {
			state: waiting("CreateContainerError", "dra.rdma: cannot choose the container's GIDs: NCCL takes one GID index for all devices"),
			want:  "not-prepared|no GID setting suits|recreate the pod",
		},
		"hook of another driver":          {state: terminated("StartError", "error executing hook `/usr/bin/nvidia-cdi-hook` (exit code: 1)")},
		"termination log of the workload": {state: terminated("Error", crunHook)},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, nil)
			s.Now = time.Now()
			s.pod.CreationTimestamp = s.ago(time.Hour)
			s.claimIs("Attached", "", time.Hour)
			status := &s.pod.Status.ContainerStatuses[0]
			status.State, status.LastTerminationState = test.state, test.lastState
			if test.podFailed {
				s.pod.Status.Phase, s.Claims = corev1.PodFailed, nil
			} else {
				expect(t, doctor.Survey(t.Context(), s.Cluster), wanted(test.want)...)
			}
			expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""), wanted(test.want)...)
		})
	}
}

func TestHookRefusalHidesFindingsAboutVariables(t *testing.T) {
	s := newScene(t, nil)
	s.main.Env = nil
	s.pod.Status.ContainerStatuses[0].State.Terminated = &corev1.ContainerStateTerminated{
		Reason: "StartError", Message: "error executing hook `/opt/dra-driver-rdma/rdma-hook` (exit code: 1)",
	}
	expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""), "hook-refused")
}

func TestWrongGIDWithDifferentIndexes(t *testing.T) {
	s := newScene(t, nil)
	second := s.view.Devices[0]
	second.Name, second.Ports = "mlx5_1", slices.Clone(second.Ports)
	second.Ports[0].GIDs = slices.Clone(second.Ports[0].GIDs)
	for i := range second.Ports[0].GIDs {
		second.Ports[0].GIDs[i].Index += 10
	}
	s.view.Devices = append(s.view.Devices, second)
	claimed := s.report.Claims[0].Devices[0]
	claimed.Name = second.Name
	s.report.Claims[0].Devices = append(s.report.Claims[0].Devices, claimed)
	expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""), "wrong-gid|recreate the pod|one GID index|GID index 14 on mlx5_1")
}
