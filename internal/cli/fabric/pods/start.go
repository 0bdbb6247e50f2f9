package pods

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
)

const (
	pollInterval = time.Second
	// stuckLimit outlasts kubelet's first retry of a pull, and the scheduler's of a pod.
	stuckLimit = 20 * time.Second
)

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}

// worker is the pod of one node, and its claim of the same name.
type worker struct {
	node, name string
	claimed    []fabric.Claimed
	// ip is set once the pod runs and its claim lists its devices.
	ip         netip.Addr
	failure    string
	waitsFor   string
	stuckSince time.Time
}

// giveUp leaves the pod's name out, so that nodes with one problem get one line of the report.
func (w *worker) giveUp(reason string) { w.failure = strings.ReplaceAll(reason, w.name, "POD") }

func (w *worker) pending() bool { return w.failure == "" && !w.ip.IsValid() }

// state has the test's objects, by name.
type state struct {
	pods   map[string]*corev1.Pod
	claims map[string]*resourceapi.ResourceClaim
}

func (t *Test) look(ctx context.Context) (state, error) {
	var pods []corev1.Pod
	var claims []resourceapi.ResourceClaim
	err := errors.Join(list(ctx, t.api.CoreV1().Pods(t.Namespace).List, t.labelled(), &pods),
		list(ctx, t.api.ResourceV1().ResourceClaims(t.Namespace).List, t.labelled(), &claims))
	s := state{map[string]*corev1.Pod{}, map[string]*resourceapi.ResourceClaim{}}
	for i := range pods {
		s.pods[pods[i].Name] = &pods[i]
	}
	for i := range claims {
		s.claims[claims[i].Name] = &claims[i]
	}
	return s, err
}

func (s state) anyUndeleted() bool {
	for _, pod := range s.pods {
		if pod.DeletionTimestamp == nil {
			return true
		}
	}
	for _, claim := range s.claims {
		if claim.DeletionTimestamp == nil {
			return true
		}
	}
	return false
}

// refusals has, by pod, why kubelet could not prepare its claim. Only an event says so.
func (t *Test) refusals(ctx context.Context) map[string]string {
	var events []corev1.Event
	// Without the right to list events, such a pod just takes longer to give up on.
	_ = list(ctx, t.api.CoreV1().Events(t.Namespace).List, metav1.ListOptions{FieldSelector: "reason=FailedPrepareDynamicResources"}, &events)
	messages := map[string]string{}
	for _, event := range events {
		messages[event.InvolvedObject.Name] = event.Message
	}
	return messages
}

// awaitStart gives the pods half of the test's time, so that one slow node leaves the others enough.
func (t *Test) awaitStart(ctx context.Context, workers []*worker) {
	reported, reportedAt := -1, time.Time{}
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, t.Timeout/2, true, func(ctx context.Context) (bool, error) {
		s, err := t.look(ctx)
		refusals := t.refusals(ctx)
		running, pending := 0, 0
		for _, w := range workers {
			if err == nil && w.pending() {
				w.observe(s.pods[w.name], s.claims[w.name], refusals[w.name], time.Now())
			}
			pod := s.pods[w.name]
			if w.failure != "" && pod != nil && pod.Spec.NodeName == "" {
				t.deleteUnscheduled(ctx, fields.Set{metav1.ObjectNameField: w.name})
			}
			if w.pending() {
				pending++
			} else if w.failure == "" {
				running++
			}
		}
		if running != reported && (pending == 0 || time.Since(reportedAt) > 5*time.Second) {
			t.Progress(fmt.Sprintf("%d of %d pods are running", running, len(workers)))
			reported, reportedAt = running, time.Now()
		}
		return pending == 0, nil
	})
	for _, w := range workers {
		switch {
		case !w.pending():
		case ctx.Err() != nil:
			w.giveUp("the test stopped before its pod had started")
		default:
			w.giveUp("its pod did not start in half of the --timeout: " + cmp.Or(w.waitsFor, "its state is unknown"))
		}
	}
	t.deleteUnscheduled(ctx, nil)
}

func (w *worker) observe(pod *corev1.Pod, claim *resourceapi.ResourceClaim, refusal string, now time.Time) {
	if pod == nil || claim == nil || pod.DeletionTimestamp != nil {
		w.giveUp("its pod was deleted")
		return
	}
	var container corev1.ContainerState
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			container = status.State
		}
	}
	waiting := ptr.Deref(container.Waiting, corev1.ContainerStateWaiting{Reason: string(pod.Status.Phase)})
	scheduling := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
	stuck := true
	switch {
	case container.Terminated != nil:
		w.giveUp("its container ended, and the image must have sh and sleep: " + cmp.Or(container.Terminated.Message, container.Terminated.Reason))
	case pod.Status.Phase == corev1.PodFailed:
		w.giveUp("its pod failed: " + cmp.Or(pod.Status.Message, pod.Status.Reason))
	case container.Running != nil:
		w.waitsFor, stuck = "its claim's status does not list its devices", false
		if w.readDevices(claim) {
			w.ip = podIP(pod)
		}
	case scheduling >= 0:
		w.waitsFor = "its pod cannot be scheduled: " + pod.Status.Conditions[scheduling].Message
	case slices.Contains(pullFailures, waiting.Reason):
		w.waitsFor = "the image cannot be pulled: " + cmp.Or(waiting.Message, waiting.Reason)
	case refusal != "" && len(claim.Status.Devices) == 0:
		w.waitsFor = "its claim was refused: " + refusal
	default:
		w.waitsFor, stuck = strings.TrimSpace(waiting.Reason+" "+waiting.Message), false
	}
	switch {
	case !stuck:
		w.stuckSince = time.Time{}
	case w.stuckSince.IsZero():
		w.stuckSince = now
	case w.failure == "" && now.Sub(w.stuckSince) >= stuckLimit:
		w.giveUp(w.waitsFor)
	}
}

// podIP prefers IPv4, the only family in which older perftest meets.
func podIP(pod *corev1.Pod) netip.Addr {
	var chosen netip.Addr
	for _, ip := range pod.Status.PodIPs {
		address, _ := netip.ParseAddr(ip.IP) // The API server has checked it.
		if !chosen.Is4() {
			chosen = address
		}
	}
	return chosen
}

// readDevices is false until the plugin has reported on all of them, which it may do after the container has started.
func (w *worker) readDevices(claim *resourceapi.ResourceClaim) bool {
	if claim.Status.Allocation == nil {
		return false
	}
	byRequest := map[string]resourceapi.AllocatedDeviceStatus{}
	for _, result := range claim.Status.Allocation.Devices.Results {
		for _, status := range claim.Status.Devices {
			if status.Pool == result.Pool && status.Device == result.Device {
				byRequest[result.Request] = status
			}
		}
	}
	for i := range w.claimed {
		status := byRequest[requestName(i)]
		ready := meta.FindStatusCondition(status.Conditions, "Ready")
		var data struct{ Devices []inject.Facts }
		switch {
		case ready != nil && ready.Reason == "Unhealthy":
			w.claimed[i].Skip = "unhealthy: " + ready.Message
		case ready == nil || ready.Status != metav1.ConditionTrue || status.Data == nil:
			return false
		case json.Unmarshal(status.Data.Raw, &data) == nil:
			w.claimed[i].Devices = data.Devices
		}
	}
	return true
}
