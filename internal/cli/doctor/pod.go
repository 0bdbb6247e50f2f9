package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

// podClaim is an entry of a pod's resourceClaims, or the claim that the scheduler has made for its extended resources.
type podClaim struct {
	name string
	// claim is nil if it does not exist, and then missing says what does not.
	claim    *resourceapi.ResourceClaim
	missing  string
	extended bool
	// unmade is true for one that has yet to be made from its template.
	unmade bool
}

func (x *index) claimsOf(pod *corev1.Pod) []podClaim {
	var all []podClaim
	for _, entry := range pod.Spec.ResourceClaims {
		pc := podClaim{name: entry.Name}
		name, _, err := resourceclaim.Name(pod, &entry)
		switch {
		case err != nil:
			pc.unmade = true
			pc.missing = "no claim has been made from the ResourceClaimTemplate " + ptr.Deref(entry.ResourceClaimTemplateName, "")
		case name == nil:
			continue
		default:
			pc.claim, pc.missing = x.claims[pod.Namespace+"/"+*name], "there is no ResourceClaim "+*name
		}
		all = append(all, pc)
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		if claim := x.claims[pod.Namespace+"/"+status.ResourceClaimName]; claim != nil {
			all = append(all, podClaim{name: claim.Name, claim: claim, extended: true})
		}
	}
	return all
}

func (x *index) isRDMA(ctx context.Context, claim *resourceapi.ResourceClaim) bool {
	if claim == nil || claim.Status.Allocation != nil {
		return slices.ContainsFunc(results(claim), func(r resourceapi.DeviceRequestAllocationResult) bool { return r.Driver == v1alpha1.DriverName })
	}
	return slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourceapi.DeviceRequest) bool {
		return r.Exactly != nil && x.ours(ctx, r.Exactly.DeviceClassName) ||
			slices.ContainsFunc(r.FirstAvailable, func(s resourceapi.DeviceSubRequest) bool { return x.ours(ctx, s.DeviceClassName) })
	})
}

// granted is an allocated device that a container names.
type granted struct {
	resourceapi.DeviceRequestAllocationResult
	claim *resourceapi.ResourceClaim
}

func isOurs(g granted) bool { return g.Driver == v1alpha1.DriverName }

func grantedTo(pod *corev1.Pod, container corev1.Container, claims []podClaim) []granted {
	var all []granted
	for _, pc := range claims {
		for _, r := range results(pc.claim) {
			request := resourceclaim.BaseRequestRef(r.Request)
			named := slices.ContainsFunc(container.Resources.Claims, func(c corev1.ResourceClaim) bool {
				return c.Name == pc.name && (c.Request == "" || c.Request == request)
			})
			if pc.extended {
				named = slices.ContainsFunc(pod.Status.ExtendedResourceClaimStatus.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool {
					return m.ContainerName == container.Name && m.RequestName == request
				})
			}
			if named {
				all = append(all, granted{r, pc.claim})
			}
		}
	}
	return all
}

// Pod examines one pod, and what bears on it of its node. If container is not empty, that is the one which is meant
// to use RDMA.
func Pod(ctx context.Context, c *Cluster, pod *corev1.Pod, container string) *Diagnosis {
	x, e := newIndex(c), newChecker("", true)
	e.podContainer(ctx, x, pod, container)
	e.duplicateAddresses(x, func(u addressUser) bool {
		return u.claim != nil && slices.ContainsFunc(x.claimsOf(pod), func(pc podClaim) bool { return pc.claim == u.claim })
	})
	return e.result()
}

func (e checker) pod(ctx context.Context, x *index, pod *corev1.Pod) {
	e.podContainer(ctx, x, pod, "")
}

func (e checker) podContainer(ctx context.Context, x *index, pod *corev1.Pod, only string) {
	e = e.of("pod " + pod.Namespace + "/" + pod.Name)
	claims := x.claimsOf(pod)
	ours := where(claims, func(pc podClaim) bool { return x.isRDMA(ctx, pc.claim) })
	missing := where(claims, func(pc podClaim) bool { return pc.claim == nil })
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	bound := pod.Spec.NodeName != ""
	switch {
	case !e.asked && (ended || pod.DeletionTimestamp != nil || len(ours) == 0 && bound):
		return
	case ended && slices.ContainsFunc(claims, func(pc podClaim) bool { return len(results(pc.claim)) == 0 }):
		e.reportStartErrors(pod, only)
		e.released(pod, only)
		return
	case x.awaitsClaims(pod, missing):
		e.note("the pod is new, and %s yet: ask again in a few seconds", missing[0].missing)
		return
	case len(missing) > 0:
		e.unread(x.Cluster, Claims)
		if e.asked && (x.Unread[Claims] == "" || len(x.Claims) > 0) {
			e.find(Error, ClaimMissing, "a claim of the pod does not exist, so it cannot be scheduled",
				"Create the claim or its template in namespace "+pod.Namespace+". An AffinityClaimTemplate needs the controller: see its status.",
				names(missing, func(pc podClaim) string { return pc.name + ": " + pc.missing })...)
		}
		return
	case !bound:
		if e.asked || unschedulable(pod) != "" && len(pod.Spec.SchedulingGates) == 0 {
			e.pending(ctx, x, pod)
		}
		return
	}
	if e.asked && len(ours) > 0 && !ended {
		e.unread(x.Cluster, Plugins)
		e.plugin(x, pod.Spec.NodeName, true)
		e.runtime(x, pod.Spec.NodeName)
	}
	ok, settled := true, true
	if !ended {
		ok, settled = e.starting(x, pod, ours)
	}
	// A refused container may lack its variables, which is a symptom and no finding of its own.
	refused := len(ours) > 0 && e.reportStartErrors(pod, only)
	if ok {
		e.containers(x, pod, claims, ours, only, settled && !refused)
	}
}

// released has only the spec to go by: a pod that has ended has given its claims back.
func (e checker) released(pod *corev1.Pod, only string) {
	e.skip("the pod has ended and holds no devices, so only its spec was checked")
	containers := where(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return only == "" || c.Name == only })
	for _, entry := range pod.Spec.ResourceClaims {
		if !slices.ContainsFunc(containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.Resources.Claims, func(c corev1.ResourceClaim) bool { return c.Name == entry.Name })
		}) {
			e.find(Warning, ClaimNotNamed, "the devices of claim "+entry.Name+" went unused, since only a container that names a claim gets them",
				"Add `resources: {claims: [{name: "+entry.Name+"}]}` to each container that uses them.",
				"it is not in resources.claims of "+list(names(containers, func(c corev1.Container) string { return c.Name })))
		}
	}
}

// member is a container of a pod, from the API and from its node.
type member struct {
	corev1.Container
	granted []granted
	// seen is nil if the container has not started, or the node cannot tell.
	seen    *nodereport.Container
	started bool
	// finished is true for an init container that has done its work.
	finished bool
}

func (m member) claimed() bool { return slices.ContainsFunc(m.granted, isOurs) }

func (m member) privileged() bool {
	return m.SecurityContext != nil && ptr.Deref(m.SecurityContext.Privileged, false)
}

// equipped is true for a container that gets devices without a claim.
func (m member) equipped() bool {
	if m.seen != nil {
		return m.privileged() || len(m.seen.Nodes) > 0
	}
	for resource := range m.Resources.Limits {
		if strings.Contains(string(resource), "/") && (rdmaResource.MatchString(string(resource)) || vfResource.MatchString(string(resource))) {
			return true
		}
	}
	return m.privileged()
}

// ipcLock is for root alone: a process of another user loses its capabilities when it starts.
func (m member) ipcLock(pod *corev1.Pod) bool {
	own, shared := ptr.Deref(m.SecurityContext, corev1.SecurityContext{}), ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	if ptr.Deref(cmp.Or(own.RunAsUser, shared.RunAsUser), 0) != 0 || !ptr.Deref(pod.Spec.HostUsers, true) {
		return false
	}
	return m.privileged() || slices.ContainsFunc(ptr.Deref(own.Capabilities, corev1.Capabilities{}).Add, func(c corev1.Capability) bool {
		return c == "ALL" || strings.HasSuffix(string(c), "IPC_LOCK")
	})
}

func members(pod *corev1.Pod, claims []podClaim, seen nodereport.Pod) []member {
	var all []member
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for i, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		m := member{Container: c, granted: grantedTo(pod, c, claims)}
		for _, s := range where(statuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name && s.ContainerID != "" }) {
			m.started, m.finished = true, i < len(pod.Spec.InitContainers) && s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
			if j := slices.IndexFunc(seen.Containers, func(c nodereport.Container) bool { return strings.HasSuffix(s.ContainerID, "://"+c.ID) }); j >= 0 {
				m.seen = &seen.Containers[j]
			}
		}
		all = append(all, m)
	}
	return all
}

// containers looks at their devices only if those are settled: on the way in, a port is down and has no GID.
func (e checker) containers(x *index, pod *corev1.Pod, claims, ours []podClaim, only string, settled bool) {
	report := x.Reports[pod.Spec.NodeName]
	var seen nodereport.Pod
	if report != nil {
		if i := slices.IndexFunc(report.Pods, func(p nodereport.Pod) bool { return p.UID == string(pod.UID) }); i >= 0 {
			seen = report.Pods[i]
		}
	}
	all := where(members(pod, claims, seen), func(m member) bool { return only == "" || m.Name == only })
	users := where(all, func(m member) bool { return m.claimed() || (len(ours) == 0 || only != "") && m.equipped() })
	e.naming(pod, all, users, ours, only)
	for _, m := range users {
		in := e.of(e.subject + ", container " + m.Name)
		switch {
		case m.finished || !settled:
		case m.seen != nil && m.claimed() && len(m.seen.Requests) == 0:
			in.find(Error, CDIOff, "CDI is off in the container runtime, so the container has started without the devices of its claim",
				cdiFix+" Then recreate the pod.", "the container names a claim that is allocated", "the runtime has applied nothing of the claim's CDI spec")
		case m.seen != nil && seen.View != nil:
			in.workload(newWorkload(x, pod, m, report, seen.View))
		case !e.asked:
		case !m.started:
			in.note("the container has not started")
			in.publishedHealth(x, m)
		default:
			in.skip("its devices, GIDs and limits were not checked: %s; `kubectl-rdma doctor container` does that from inside", whyUnseen(x, pod, seen))
			in.publishedHealth(x, m)
		}
	}
}

func whyUnseen(x *index, pod *corev1.Pod, seen nodereport.Pod) string {
	report := x.Reports[pod.Spec.NodeName]
	switch {
	case report == nil:
		return "the plugin's report cannot be had (" + cmp.Or(x.NoReport[pod.Spec.NodeName], prefixed("cannot list the plugin's pods: ", x.Unread[Plugins]), "no plugin is ready on the node") + ")"
	case report.NRIProblem != "":
		return "the plugin has no connection to NRI"
	}
	return cmp.Or(seen.ViewProblem, "it has no running sandbox")
}

// publishedHealth is all that can be said of a container's devices without a report. A bundle or a ticket also stands
// for devices that the container does not depend on.
func (e checker) publishedHealth(x *index, m member) {
	for _, g := range where(m.granted, isOurs) {
		if p := x.devices[deviceKey{g.Driver, g.Pool, g.Device}]; p != nil && p.text(v1alpha1.AttributeType) != v1alpha1.TypeBundle && !p.isTicket() {
			e.ports(where(x.publishedReport(p.node).Devices, func(d nodereport.Device) bool { return slices.Contains(d.Offers, p.Name) }))
		}
	}
}

// naming finds the commonest mistake: devices go only to a container that names the pod's claim. A sidecar without
// it is normal, unless the user has asked about that container.
func (e checker) naming(pod *corev1.Pod, all, users []member, ours []podClaim, only string) {
	const cause = `"No IB devices found": `
	if len(ours) == 0 && len(users) == 0 {
		evidence := []string{"spec.resourceClaims: " + list(names(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) string { return c.Name }))}
		if len(pod.Spec.ResourceClaims) > 0 {
			evidence = append(evidence, "none of those has a device of "+v1alpha1.DriverName)
		}
		if slices.ContainsFunc(all, func(m member) bool { return m.seen != nil && m.seen.HostDev }) {
			evidence = append(evidence, "a hostPath shows /dev/infiniband, but without privilege its nodes cannot be opened")
		}
		e.find(Error, NoClaim, cause+"the pod has no claim for an RDMA device",
			"Add a ResourceClaimTemplate of the class dra.rdma to spec.resourceClaims, and name it in the container's resources.claims.", evidence...)
	}
	for _, pc := range ours {
		named := slices.ContainsFunc(all, func(m member) bool {
			return !m.finished && slices.ContainsFunc(m.granted, func(g granted) bool { return isOurs(g) && g.claim == pc.claim })
		})
		// An init container may be the one user of a claim, so with any user at all a survey keeps quiet.
		if named || pc.extended || pc.claim.Status.Allocation == nil || len(users) > 0 && (only != "" || !e.asked) {
			continue
		}
		who := "no container names"
		if only != "" {
			who = "container " + only + " does not name"
		} else if len(users) > 0 {
			who = "no container that still runs names"
		}
		e.find(Error, ClaimNotNamed, cause+who+" the RDMA devices of claim "+pc.name,
			"Add `resources: {claims: [{name: "+pc.name+"}]}` to each container that uses RDMA.", names(all, func(m member) string {
				return fmt.Sprintf("resources.claims of container %s: %s", m.Name, list(names(m.Resources.Claims, func(c corev1.ResourceClaim) string {
					return c.Name + prefixed(", only its request ", c.Request)
				})))
			})...)
	}
	for _, m := range all {
		if len(ours) > 0 && len(users) > 0 && only == "" && !m.claimed() && !m.finished && !m.privileged() {
			e.note("container %s does not name the claim, and so has no RDMA device", m.Name)
		}
	}
}

func newWorkload(x *index, pod *corev1.Pod, m member, report *nodereport.Node, view *nodereport.View) workload {
	w := workload{Container: *m.seen, view: view, node: report, privileged: m.privileged(), ipcLock: m.ipcLock(pod)}
	for _, g := range m.granted {
		if !isOurs(g) {
			w.gpus = append(w.gpus, x.pciAddress(g.DeviceRequestAllocationResult))
		} else if prepared := preparedClaim(report, g.claim); prepared != nil {
			w.claimed = append(w.claimed, where(prepared.Devices, func(d nodereport.ClaimDevice) bool { return d.Request == resourceclaim.BaseRequestRef(g.Request) })...)
		}
	}
	for _, d := range w.claimed {
		w.gpus = append(w.gpus, d.GPUs...)
	}
	w.gpus = where(w.gpus, func(address string) bool { return address != "" })
	return w
}
