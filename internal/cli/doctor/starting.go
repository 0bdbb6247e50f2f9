package doctor

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

const (
	// claimGrace is ample for Kubernetes to make a claim from a template.
	claimGrace = 10 * time.Second
	// startGrace covers several of kubelet's retries, which come about 10 s apart.
	startGrace = time.Minute
	// attachGrace is ample for a sandbox to be made and a link to train.
	attachGrace = 5 * time.Minute
)

// awaitsClaims is true for a new pod that lacks only claims which come from templates.
func (x *index) awaitsClaims(pod *corev1.Pod, missing []podClaim) bool {
	created := pod.CreationTimestamp
	return len(missing) > 0 && !slices.ContainsFunc(missing, func(pc podClaim) bool { return !pc.unmade }) &&
		!created.IsZero() && x.Now.Sub(created.Time) < claimGrace
}

// recent is false for an unknown time.
func (x *index) recent(t metav1.Time) bool {
	return !t.IsZero() && x.Now.Sub(t.Time) < startGrace
}

// setUp is how far a pod's node has come with its claims.
type setUp struct {
	failures []string
	// waiting are the claims that are being attached.
	waiting []string
	// overdue is true if one of those has waited for longer than any start takes.
	overdue bool
	// unprepared is true if a claim is not known to be prepared.
	unprepared bool
	// fresh is true if the pod or a claim got to where it is only just now.
	fresh bool
}

// readiness gives the Ready conditions that the plugin has written for a claim's devices.
func readiness(claim *resourceapi.ResourceClaim) []metav1.Condition {
	var all []metav1.Condition
	for _, s := range claim.Status.Devices {
		ready := meta.FindStatusCondition(s.Conditions, "Ready")
		if s.Driver == v1alpha1.DriverName && ready != nil {
			all = append(all, *ready)
		}
	}
	return all
}

// progress is a claim's state on its node, or nil if it is not prepared. The claim's status stands in for a report.
func progress(report *nodereport.Node, claim *resourceapi.ResourceClaim) *nodereport.Claim {
	conditions := readiness(claim)
	if report != nil || len(conditions) == 0 {
		return preparedClaim(report, claim)
	}
	state := &nodereport.Claim{}
	for _, c := range conditions {
		state.Waiting = state.Waiting || c.Reason == "NotAttached"
		if c.Reason == "Failed" {
			state.Failure = c.Message
		}
	}
	return state
}

func (x *index) setUpOf(pod *corev1.Pod, ours []podClaim) setUp {
	s := setUp{fresh: x.recent(pod.CreationTimestamp) || pod.Status.StartTime != nil && x.recent(*pod.Status.StartTime)}
	for _, pc := range ours {
		state := progress(x.Reports[pod.Spec.NodeName], pc.claim)
		switch {
		case state == nil:
			s.unprepared = true
		case state.Failure != "":
			s.failures = append(s.failures, "claim "+pc.name+": "+state.Failure)
		case state.Waiting:
			s.waiting = append(s.waiting, pc.name)
			s.overdue = s.overdue || x.overdue(pod, pc.claim)
		}
		// The status follows the report by a second or so.
		s.fresh = s.fresh || slices.ContainsFunc(readiness(pc.claim), func(c metav1.Condition) bool {
			return c.Reason == "NotAttached" || c.Reason == "Failed" || x.recent(c.LastTransitionTime)
		})
	}
	return s
}

// overdue is for a claim that is not attached. Its status tells since when, unless it is behind or older than the pod.
func (x *index) overdue(pod *corev1.Pod, claim *resourceapi.ResourceClaim) bool {
	old := func(t metav1.Time) bool { return !t.IsZero() && x.Now.Sub(t.Time) >= attachGrace }
	conditions := readiness(claim)
	if len(conditions) == 0 {
		return pod.Status.StartTime != nil && old(*pod.Status.StartTime)
	}
	stale := slices.ContainsFunc(conditions, func(c metav1.Condition) bool { return c.Reason == "NotAttached" && old(c.LastTransitionTime) })
	return stale && old(*cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp))
}

// starting reports what keeps a bound pod's containers from being created. ok is false if they get no devices, and
// settled is false while those are on their way.
func (e checker) starting(x *index, pod *corev1.Pod, ours []podClaim) (ok, settled bool) {
	if len(ours) == 0 {
		return true, true
	}
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	started := slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.ContainerID != "" })
	if e.unallocated(pod, ours) {
		return false, true
	}
	s := x.setUpOf(pod, ours)
	// Events outlive what they tell of, so they count only while nothing later is known.
	if !started && s.unprepared {
		if message := x.Warnings[pod.UID]["FailedPrepareDynamicResources"]; strings.Contains(message, v1alpha1.DriverName) {
			s.failures = append(s.failures, message)
		}
		if message := x.Warnings[pod.UID]["RDMANotReady"]; message != "" && x.Reports[pod.Spec.NodeName] == nil {
			s.failures = append(s.failures, message)
		}
	}
	refusals := refusalsOf(statuses)
	const cause = "the pod's devices cannot be set up on its node, so its containers wait"
	const fix = "The evidence names the cause. Kubelet and the plugin try again by themselves."
	switch {
	case len(s.failures) > 0:
		e.find(Error, NotPrepared, cause, fix, s.failures...)
		return false, true
	case s.overdue:
		e.find(Error, NotPrepared, cause, "It waits for the pod's sandbox, for NRI, or for a link and its GID: see the pod's events, "+
			"and `kubectl rdma doctor node "+pod.Spec.NodeName+"`.", "claim "+list(s.waiting)+" has not been attached for over 5 minutes")
		return false, true
	case slices.ContainsFunc(refusals, func(message string) bool { return strings.Contains(message, "cannot choose the container's GIDs") }):
		e.find(Error, NotPrepared, "no GID setting suits all of a container's devices, so it is not created",
			"Change the pod as the evidence says. If an earlier release of the driver started it, recreate the pod.", refusals...)
		return false, true
	case len(s.waiting) > 0:
		e.note("claim %s is not attached yet: it waits for the pod's sandbox, for NRI, or for a link and its GID", list(s.waiting))
		return true, false
	case len(refusals) == 0:
		return true, true
	case s.fresh:
		e.note("the runtime refused a container before its devices were there, as it should, and kubelet tries again. If the pod still waits in a minute, ask again")
		return true, false
	case strings.Contains(refusals[0], "unresolvable CDI devices") && !s.unprepared && !x.lacksPlugin(pod.Spec.NodeName):
		e.find(Error, NotPrepared, cause, "The claim has been ready for over a minute, so the runtime does not read the plugin's CDI directory: "+
			"compare its cdi_spec_dirs with the chart's cdiDir.", refusals...)
	default:
		e.find(Error, NotPrepared, cause, "The plugin holds a container back until it has attached the devices, for which it must run and have NRI: "+
			"see `kubectl rdma doctor node "+pod.Spec.NodeName+"`.", refusals...)
	}
	return false, true
}

// lacksPlugin is true for a node whose plugin is known to be unable to attach.
func (x *index) lacksPlugin(node string) bool {
	if report := x.Reports[node]; report != nil {
		return report.NRIProblem != ""
	}
	return x.Unread[Plugins] == "" && !slices.ContainsFunc(x.plugins[node], IsReady)
}

// refusalsOf gives the runtime's last answer for each container that it would not create because of a claim. It
// leaves out those that reportStartErrors covers.
func refusalsOf(statuses []corev1.ContainerStatus) []string {
	var refusals []string
	for _, s := range statuses {
		w := s.State.Waiting
		if w == nil || w.Reason != "CreateContainerError" || isHookRefusal(w.Message) {
			continue
		}
		if strings.Contains(w.Message, v1alpha1.DriverName) || strings.Contains(w.Message, "claim") {
			refusals = append(refusals, "container "+s.Name+": "+w.Message)
		}
	}
	return refusals
}

// unallocated is true if a claim of a bound pod has no devices.
func (e checker) unallocated(pod *corev1.Pod, ours []podClaim) bool {
	i := slices.IndexFunc(ours, func(pc podClaim) bool { return pc.claim.Status.Allocation == nil })
	if i >= 0 {
		e.find(Error, NotScheduled, "the pod was put on its node without the scheduler, so claim "+ours[i].name+" is not allocated",
			"Replace spec.nodeName with a nodeSelector on "+corev1.LabelHostname+".",
			"the pod is bound to "+pod.Spec.NodeName, "ResourceClaim "+ours[i].claim.Name+" has no allocation")
	}
	return i >= 0
}

func preparedClaim(report *nodereport.Node, claim *resourceapi.ResourceClaim) *nodereport.Claim {
	if report != nil {
		if i := slices.IndexFunc(report.Claims, func(c nodereport.Claim) bool { return c.UID == string(claim.UID) }); i >= 0 {
			return &report.Claims[i]
		}
	}
	return nil
}
