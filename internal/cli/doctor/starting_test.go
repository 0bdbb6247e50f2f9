package doctor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func (s scene) ago(d time.Duration) metav1.Time { return metav1.NewTime(s.Now.Add(-d)) }

// refused leaves the pod as it is between two of kubelet's tries.
func (s scene) refused() {
	s.pod.Status.Phase = corev1.PodPending
	s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{
		Reason: "CreateContainerError", Message: "CDI device injection failed: unresolvable CDI devices dra.rdma/claim=c-r",
	}}}}
}

// claimIs sets the claim's Ready condition.
func (s scene) claimIs(reason, message string, since time.Duration) {
	s.Claims[0].Status.Devices = []resourceapi.AllocatedDeviceStatus{{Driver: "dra.rdma", Conditions: []metav1.Condition{
		{Type: "Ready", Reason: reason, Message: message, LastTransitionTime: s.ago(since)},
	}}}
}

func TestAStartIsAnErrorOnlyIfItFails(t *testing.T) {
	for name, c := range map[string]struct {
		set        func(s scene)
		want, note string
	}{
		"being attached": {set: func(s scene) {
			s.report.Claims[0].Waiting = true
			s.claimIs("NotAttached", "", 4*time.Minute)
		}, note: "not attached yet"},
		"never attached": {set: func(s scene) {
			s.report.Claims[0].Waiting = true
			s.claimIs("NotAttached", "", 6*time.Minute)
		}, want: "not-prepared|for over 5 minutes|doctor node a"},
		"a new pod on a claim that has waited": {set: func(s scene) {
			s.report.Claims[0].Waiting, s.pod.Status.StartTime = true, new(s.ago(time.Second))
			s.claimIs("NotAttached", "", time.Hour)
		}, note: "not attached yet"},
		"attached since kubelet's last try": {set: func(s scene) { s.claimIs("Attached", "", 8*time.Second) }, note: "kubelet tries again"},
		"attached, and its status lags":     {set: func(s scene) { s.claimIs("NotAttached", "", 4*time.Minute) }},
		"too new to have a status":          {set: func(s scene) { s.pod.Status.StartTime = new(s.ago(time.Second)) }, note: "kubelet tries again"},
		"created, and waiting for its link": {set: func(s scene) {
			s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", ContainerID: "cri://1"}}
			s.report.Claims[0].Waiting, s.view.Devices[0].Ports[0].State = true, inventory.Down
			s.claimIs("NotAttached", "", time.Second)
		}, note: "not attached yet"},
		"past a failure": {set: func(s scene) {
			s.Warnings = map[types.UID]map[string]string{"p": {"RDMANotReady": "no lease", "FailedPrepareDynamicResources": "dra.rdma: held"}}
			s.claimIs("Attached", "", time.Second)
		}, note: "kubelet tries again"},
		"a missing IPAM plugin": {set: func(s scene) {
			s.report.Claims[0].Failure = "no IPAM plugin dhcp"
			s.claimIs("Failed", "no IPAM plugin dhcp", time.Second)
		}, want: "not-prepared|no IPAM plugin dhcp|evidence names the cause"},
		"ready for long, and still refused": {set: func(s scene) { s.claimIs("Attached", "", 2*time.Minute) }, want: "not-prepared|cdi_spec_dirs"},
	} {
		for _, mayExec := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, exec %t", name, mayExec), func(t *testing.T) {
				s := newScene(t, nil)
				s.Now = time.Now()
				s.pod.CreationTimestamp = s.ago(time.Hour)
				s.refused()
				c.set(s)
				if !mayExec {
					s.Reports = nil
				}
				d := doctor.Pod(t.Context(), s.Cluster, s.pod, "")
				expect(t, d, wanted(c.want)...)
				expect(t, doctor.Survey(t.Context(), s.Cluster), wanted(c.want)...)
				if !strings.Contains(fmt.Sprint(d.Notes), c.note) {
					t.Errorf("the notes are %v", d.Notes)
				}
			})
		}
	}
}

// wanted takes the entries for expect, one a line.
func wanted(entries string) []string {
	return strings.FieldsFunc(entries, func(r rune) bool { return r == '\n' })
}

func TestADeadPluginIsNotBlamedOnTheRuntime(t *testing.T) {
	s := newScene(t, nil)
	s.Now = time.Now()
	s.refused()
	s.claimIs("Attached", "", time.Hour)
	s.Plugins[0].Status.Conditions, s.Reports = nil, nil
	expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""), "no-plugin", "not-prepared|doctor node a")
}

func TestANewPodHasTimeToGetItsClaim(t *testing.T) {
	s := newScene(t, nil)
	s.Now = time.Now()
	s.pod.Spec.NodeName, s.pod.CreationTimestamp = "", s.ago(time.Second)
	s.pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "rdma", ResourceClaimTemplateName: new("template")}}
	expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""))
	s.Now = s.Now.Add(time.Minute)
	expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""), "claim-missing|ResourceClaimTemplate template")
}
