package doctor

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Kinds of object that a user may lack the right to list, as keys of Cluster.Unread.
const (
	Nodes    = "nodes"
	Slices   = "resourceslices"
	Classes  = "deviceclasses"
	Claims   = "resourceclaims"
	Pods     = "pods"
	Policies = "rdmapolicies"
	Plugins  = "the plugin's pods"
	Peers    = "other nodes to compare with"
)

// Cluster is what has been read of a cluster.
type Cluster struct {
	Nodes   []corev1.Node
	Classes []resourceapi.DeviceClass
	// Slices are those of all drivers, since GPUs matter too.
	Slices []resourceapi.ResourceSlice
	Claims []resourceapi.ResourceClaim
	// Policies are undecoded, since one may be bad.
	Policies  []unstructured.Unstructured
	RDMANodes []v1alpha1.RDMANode
	// CRDs are the driver's that are installed, by name. It is nil if they have not been read.
	CRDs map[string]*unstructured.Unstructured
	// Pods are those to examine, and Plugins are the driver's own.
	Pods, Plugins []corev1.Pod
	// Warnings has the latest message of each reason, for pods that are bound and have not started.
	Warnings map[types.UID]map[string]string
	// Reports are by node. For a node that was asked in vain, NoReport says why.
	Reports  map[string]*nodereport.Node
	NoReport map[string]string
	// Peers are the reports of further nodes, which are only there to compare with.
	Peers map[string]*nodereport.Node
	// Now is when it was read.
	Now time.Time
	// Unread says why a kind could not be listed. With Claims in it, those of one namespace may still be there.
	Unread map[string]string
}

// Survey examines every node and every pod that has to do with RDMA.
func Survey(ctx context.Context, c *Cluster) *Diagnosis {
	x, e := newIndex(c), newChecker("cluster", false)
	e.unread(c, Nodes, Slices, Classes, Claims, Pods, Plugins, Policies)
	installed := len(c.Plugins) > 0
	switch {
	case !installed && c.Unread[Plugins] == "":
		e.find(Error, NoPlugin, "the driver's plugin runs on no node", "Install the chart. If it is installed, see the events of the DaemonSet "+
			"dra-driver-rdma-plugin: its namespace must allow privileged pods.", "no pod has the labels "+PluginLabels)
	case installed && len(x.offers) == 0 && c.Unread[Slices] == "" && len(c.Reports) > 0:
		var evidence []string
		for _, name := range x.nodeNames() {
			if r := c.Reports[name]; r != nil {
				evidence = append(evidence, name+": "+cmp.Or(strings.Join(names(r.Devices, reasonOf), "; "), "no RDMA device"))
			}
		}
		e.find(Warning, NothingOffered, "no node offers an RDMA device", "Run `kubectl rdma doctor node NAME` on a node that should.", evidence...)
	}
	if c.Unread[Classes] == "" && len(x.offers) > 0 && !slices.ContainsFunc(c.Classes, func(class resourceapi.DeviceClass) bool { return x.ours(ctx, class.Name) }) {
		e.find(Error, NoClass, "no DeviceClass selects the driver's devices, so no claim can ask for one",
			"Set deviceClasses.enabled in the chart, or write a class of your own.", "DeviceClasses: "+list(names(c.Classes, func(class resourceapi.DeviceClass) string { return class.Name })))
	}
	for i := range c.Policies {
		e.emptyLists(&c.Policies[i])
	}
	for _, name := range x.nodeNames() {
		e.of("node "+name).node(ctx, x, name)
	}
	e.crds(c)
	e.addressing(x, "")
	e.policyEffects(x, "")
	e.compareNodes(x, "")
	e.duplicateAddresses(x, func(addressUser) bool { return true })
	e.unusedClaims(ctx, x)
	e.Notes = append(e.Notes, x.railNotes(x.nodeNames())...)
	for i := range c.Pods {
		e.pod(ctx, x, &c.Pods[i])
	}
	return e.result()
}

// Node examines one node, and the pods on it that have a claim.
func Node(ctx context.Context, c *Cluster, name string) *Diagnosis {
	x, e := newIndex(c), newChecker("node "+name, true)
	e.unread(c, Slices, Classes, Claims, Pods, Plugins, Policies)
	e.node(ctx, x, name)
	report := c.Reports[name]
	for i := range c.Policies {
		if report != nil && report.Policy == c.Policies[i].GetName() {
			e.emptyLists(&c.Policies[i])
		}
	}
	e.unread(c, Peers)
	e.crds(c)
	e.addressing(x, name)
	e.policyEffects(x, name)
	e.compareNodes(x, name)
	e.duplicateAddresses(x, func(u addressUser) bool { return u.node == name })
	e.Notes = append(e.Notes, x.railNotes([]string{name})...)
	e.asked = false
	for i := range c.Pods {
		if c.Pods[i].Spec.NodeName == name {
			e.pod(ctx, x, &c.Pods[i])
		}
	}
	return e.result()
}

func (e checker) emptyLists(p *unstructured.Unstructured) {
	if paths := policy.EmptyLists(p); len(paths) > 0 {
		e.of("RDMAPolicy "+p.GetName()).find(Error, EmptyList, "the policy has an empty list or a null, and a rule with one offers none of its devices",
			"For each field, "+policy.EmptyListFix+".", paths...)
	}
}

func (e checker) unread(c *Cluster, kinds ...string) {
	for _, kind := range kinds {
		if why := c.Unread[kind]; why != "" {
			e.skip("cannot list %s: %s", kind, why)
		}
	}
}

func (e checker) node(ctx context.Context, x *index, name string) {
	e.plugin(x, name, e.asked)
	report := x.Reports[name]
	if report == nil {
		if why := x.NoReport[name]; why != "" {
			e.skip("only its ResourceSlices were checked, since the plugin's report cannot be had: %s", why)
		}
		report = x.publishedReport(name)
		if len(report.Devices) == 0 {
			return
		}
	}
	e.hardware(report)
	if e.asked || len(report.Devices) > 0 {
		e.runtime(x, name)
	}
	if report.PolicyProblem != "" {
		e.find(Error, BadPolicy, "the RDMAPolicy that selects the node is invalid, so an earlier one is in force, or nothing is offered",
			"Correct the policy; `kubectl rdma inspect --policy FILE` checks one.", report.PolicyProblem)
	}
	e.tickets(report)
	if report.RailsProblem != "" {
		e.find(Error, BadPolicy, "no rails are offered, since the topology in RDMAPolicy "+report.Policy+" does not fit the node",
			"Give this type of machine a policy of its own, or remove rails.topology.", report.RailsProblem)
	}
	e.oldDevicePlugin(ctx, x, name, report)
}

// PluginLabels select the plugin's pods.
const PluginLabels = "app.kubernetes.io/name=dra-driver-rdma,app.kubernetes.io/component=plugin"

// IsReady tells whether a pod is.
func IsReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// rdmaLabel matches the labels by which Node Feature Discovery marks a node with an RDMA NIC.
var rdmaLabel = regexp.MustCompile(`^feature\.node\.kubernetes\.io/((custom-)?rdma\.(capable|available)|pci-(\w+_)?15b3\.present)$`)

// plugin reports a node without a working plugin. The chart's nodeSelector may leave a node out on purpose, so unless
// one is needed there, the lack of a pod counts only with a sign of RDMA.
func (e checker) plugin(x *index, name string, needed bool) {
	pods, node := x.plugins[name], x.nodes[name]
	if x.Unread[Plugins] != "" || slices.ContainsFunc(pods, IsReady) || !needed && len(x.Plugins) == 0 {
		return
	}
	var evidence []string
	if node != nil {
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
				evidence = append(evidence, "the node itself is not ready: "+c.Message)
			}
		}
	}
	for _, pod := range pods {
		text := fmt.Sprintf("pod %s/%s is %s and not ready", pod.Namespace, pod.Name, cmp.Or(pod.Status.Phase, corev1.PodPending))
		for _, s := range pod.Status.ContainerStatuses {
			if s.State.Waiting != nil {
				text += ": " + strings.TrimSpace(s.State.Waiting.Reason+" "+s.State.Waiting.Message)
			}
		}
		evidence = append(evidence, text)
	}
	if len(pods) > 0 {
		e.find(Error, NoPlugin, "the plugin on node "+name+" is not ready, so no pod with a claim can start or end there",
			fmt.Sprintf("See `kubectl -n %s describe pod %s` and its log.", pods[0].Namespace, pods[0].Name), evidence...)
		return
	}
	var signs []string
	if n := len(x.offersOn[name]); n > 0 {
		signs = append(signs, "its ResourceSlices still list "+plural(n, "offer"))
	}
	if node != nil {
		for label, value := range node.Labels {
			if rdmaLabel.MatchString(label) && value == "true" {
				signs = append(signs, "it has the label "+label)
			}
		}
	}
	if needed || len(signs) > 0 {
		e.find(Error, NoPlugin, "no plugin runs on node "+name+", so no pod with a claim can start there",
			"Install the chart, and make plugin.nodeSelector, plugin.affinity and plugin.tolerations cover the node.",
			slices.Concat([]string{"no pod on the node has the labels " + PluginLabels}, evidence, sorted(signs))...)
	}
}

var containerdOne = regexp.MustCompile(`^containerd://v?1\.(\d+)\.`)

func (e checker) runtime(x *index, name string) {
	var version string
	if node := x.nodes[name]; node != nil {
		version = node.Status.NodeInfo.ContainerRuntimeVersion
	}
	old := containerdOne.FindStringSubmatch(version)
	if old != nil && len(old[1]) == 1 && old[1] < "7" {
		e.find(Error, CDIOff, "the container runtime of node "+name+" has neither CDI nor NRI, so containers start without the devices of their claims",
			"Update to containerd 2.", "the runtime is "+version)
		return
	}
	if report := x.Reports[name]; report != nil && report.NRIProblem != "" {
		fix := nriFix
		if old != nil {
			fix += " containerd 1.7 has CDI off by default too, which cannot be seen without NRI: set `enable_cdi = true`."
		}
		e.find(Warning, NRIOff, nriCause, fix, "the plugin on "+name+" has no connection: "+report.NRIProblem, prefixed("the runtime is ", version))
	}
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

var (
	rdmaResource = regexp.MustCompile(`(?i)rdma|roce(v?\d|[^a-z]|$)|infiniband|hca|mlnx|mlx|mellanox|hostdev|(^|[^a-z])(ib|efa)([^a-z]|$)`)
	vfResource   = regexp.MustCompile(`(?i)sriov|(^|[^a-z])vfs?([^a-z]|$)`)
	// otherResource is for VFs that are bound to DPDK or belong to other hardware.
	otherResource = regexp.MustCompile(`(?i)dpdk|vfio|gpu|qat|fec`)
)

// oldDevicePlugin goes by the node's allocatable resources. Only a device plugin puts one there: a resource that a
// DeviceClass serves through DRA has no entry, and that of a plugin that has gone drops to zero.
func (e checker) oldDevicePlugin(ctx context.Context, x *index, name string, report *nodereport.Node) {
	node, offered := x.nodes[name], where(report.Devices, nodereport.Device.Offered)
	if node == nil || len(offered) == 0 {
		return
	}
	vfs := slices.ContainsFunc(offered, func(d nodereport.Device) bool { return d.Function == inventory.VF || d.Function == inventory.SF })
	var evidence []string
	for resource, count := range node.Status.Allocatable {
		text := string(resource)
		if count.Sign() <= 0 || !strings.Contains(text, "/") {
			continue
		}
		if x.classFor(ctx, resource) != "" || (rdmaResource.MatchString(text) || vfs && vfResource.MatchString(text)) && !otherResource.MatchString(text) {
			evidence = append(evidence, fmt.Sprintf("a device plugin offers %s of %s", count.String(), text))
		}
	}
	if len(evidence) > 0 {
		e.find(Warning, OldDevicePlugin, "an old device plugin and this driver both offer RDMA devices, so two pods can get the same one",
			"Take the device plugin off the node; `kubectl rdma migrate` converts its configuration. To run both, give its devices `access: None` in an RDMAPolicy.",
			append(sorted(evidence), v1alpha1.DriverName+" offers "+list(names(offered, describe)))...)
	}
}
