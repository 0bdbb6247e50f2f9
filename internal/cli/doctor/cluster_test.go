package doctor_test

import (
	"encoding/json"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// scene is a healthy cluster for a case to spoil. Its pod has a share of mlx5_0 with an address of its own at GID 4,
// and a sidecar. GID 5 is a neighbour's.
type scene struct {
	*doctor.Cluster
	pod    *corev1.Pod
	report *nodereport.Node
	main   *nodereport.Container
	view   *nodereport.View
}

func newScene(t *testing.T, change func(*testhost.Machine)) scene {
	m := oneNIC()
	m.Add(testhost.GPU("0000:1a:00.0", testhost.OnRootPort(0x19, 0)))
	m.Device("mlx5_0").AddGID("10.0.0.7", "net1")
	m.Device("mlx5_0").AddGID("10.0.0.8", "net1")
	if change != nil {
		change(m)
	}
	host := testhost.Write(t, m)
	plan := offer.Build(offer.Input{Node: "a", Host: host.Scan()})
	report := nodereport.FromPlan(host.Root, plan, nil)
	view, err := nodereport.ReadView(host.Root, nil, func(nodereport.Visible) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	view.Addressed, view.Interfaces = true, map[string][]netip.Prefix{"lo": nil, "net1": {netip.MustParsePrefix("10.0.0.7/24")}}
	report.Claims = []nodereport.Claim{{UID: "c", Devices: []nodereport.ClaimDevice{{Request: "r", ID: nicAddress, Name: "mlx5_0"}}}}
	report.Pods = []nodereport.Pod{{UID: "p", View: view, Containers: []nodereport.Container{
		{ID: "1", Requests: []string{"c/r"}, Nodes: []inventory.CharDevice{*view.Devices[0].Verbs, {Name: "rdma_cm"}}, Env: map[string]string{"NCCL_IB_GID_INDEX": "4"}},
		{ID: "2"},
	}}}
	report.RuntimeMemlock = new(uint64(8 << 20))
	// The report crosses the wire.
	wire, _ := json.Marshal(report)
	report = new(nodereport.Node)
	if json.Unmarshal(wire, report) != nil {
		t.Fatal("the report does not decode")
	}
	c := &doctor.Cluster{
		Nodes:  []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "cpu-only"}}},
		Slices: plan.Slices(), Reports: map[string]*nodereport.Node{"a": report},
		Classes: []resourceapi.DeviceClass{{ObjectMeta: metav1.ObjectMeta{Name: "dra.rdma"}, Spec: resourceapi.DeviceClassSpec{
			ExtendedResourceName: new("example.com/fabric"),
			Selectors:            []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: `device.driver == "dra.rdma"`}}},
		}}},
		Plugins: []corev1.Pod{{Spec: corev1.PodSpec{NodeName: "a"}, Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}},
		Claims: []resourceapi.ResourceClaim{{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "claim", UID: "c"}, Status: resourceapi.ResourceClaimStatus{
			ReservedFor: []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: "pod"}},
			Allocation: &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{
				{Request: "r", Driver: "dra.rdma", Pool: "a", Device: plan.Offers[0].Name()},
			}}},
		}}},
		Pods: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "pod", UID: "p"},
			Spec: corev1.PodSpec{NodeName: "a", ResourceClaims: []corev1.PodResourceClaim{{Name: "rdma", ResourceClaimName: new("claim")}}, Containers: []corev1.Container{
				{Name: "main", Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "rdma"}}}}, {Name: "sidecar"},
			}},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{Name: "main", ContainerID: "cri://1"}, {Name: "sidecar", ContainerID: "cri://2"}}},
		}},
	}
	return scene{c, &c.Pods[0], report, &report.Pods[0].Containers[0], report.Pods[0].View}
}

func (s scene) dropClaim() {
	s.pod.Spec.ResourceClaims, s.pod.Spec.Containers[0].Resources.Claims, s.main.Requests = nil, nil, nil
}

func (s scene) allocatable(name, count string) {
	s.Nodes[0].Status.Allocatable = corev1.ResourceList{corev1.ResourceName(name): resource.MustParse(count)}
}

func down(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) }

func TestRunningPodAndSurvey(t *testing.T) {
	one := func(entries ...string) []string { return entries }
	for name, c := range map[string]struct {
		machine     func(*testhost.Machine)
		spoil       func(s scene)
		container   string
		pod, survey []string
	}{
		"healthy":                      {},
		"no claim":                     {spoil: func(s scene) { s.dropClaim(); s.main.Nodes = nil }, pod: one("no-claim")},
		"a hostPath without privilege": {spoil: func(s scene) { s.dropClaim(); s.main.Nodes, s.main.HostDev = nil, true }, pod: one("no-claim|hostPath")},
		"a device plugin's pod":        {spoil: scene.dropClaim, pod: one("low-memlock|8Mi")},
		"a claim that is not named": {spoil: func(s scene) { s.pod.Spec.Containers[0].Resources.Claims = nil },
			pod: one("claim-not-named"), survey: one("claim-not-named")},
		"another request is named": {spoil: func(s scene) { s.pod.Spec.Containers[0].Resources.Claims[0].Request = "gpu" },
			pod: one("claim-not-named|only its request gpu"), survey: one("claim-not-named")},
		"a job that has failed": {spoil: func(s scene) {
			s.pod.Status.Phase, s.Claims, s.pod.Spec.Containers[0].Resources.Claims = corev1.PodFailed, nil, nil
		}, pod: one("claim-not-named|went unused")},
		"a missing claim": {spoil: func(s scene) { s.pod.Spec.NodeName, s.Claims = "", nil }, pod: one("claim-missing|no ResourceClaim claim")},
		"nodeName is set": {spoil: func(s scene) {
			s.Claims[0].Status.Allocation = nil
			s.Claims[0].Spec.Devices.Requests = []resourceapi.DeviceRequest{{Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "dra.rdma"}}}
		}, pod: one("scheduler-bypassed"), survey: one("scheduler-bypassed")},
		"an extended resource that is short": {spoil: func(s scene) {
			s.dropClaim()
			s.pod.Spec.NodeName, s.pod.Spec.Containers[0].Resources.Limits = "", corev1.ResourceList{"example.com/fabric": resource.MustParse("10")}
		}, pod: one("too-few-devices|resource example.com/fabric")},
		"asked about the sidecar": {container: "sidecar", pod: one("claim-not-named|container sidecar")},
		"a renumbered device":     {spoil: func(s scene) { s.view.Devices[0].Verbs.Minor++ }, pod: one("stale-dev"), survey: one("stale-dev")},
		"no interface":            {spoil: func(s scene) { delete(s.view.Interfaces, "net1"); s.main.Env = nil }, pod: one("no-interface|GID 3")},
		"an interface was declined": {spoil: func(s scene) {
			delete(s.view.Interfaces, "net1")
			s.main.Env["NCCL_IB_GID_INDEX"], s.report.Claims[0].Devices[0].NoInterface = "3", true
		}},
		"the policy to apply": {spoil: func(s scene) { delete(s.view.Interfaces, "net1"); s.main.Env = nil },
			pod: one("no-interface|kind: RDMAPolicy|mode: Macvlan|UCX 1.19")},
		"a vendor's modules": {spoil: func(s scene) {
			delete(s.view.Interfaces, "net1")
			s.report.HostGIDsHidden, s.view.Devices[0].Ports[0].GIDs, s.main.Env = true, nil, nil
		}, pod: one("host-gid-hidden|hostNetwork|kind: RDMAPolicy"), survey: one("host-gid-hidden|node a", "host-gid-hidden|pod n/pod")},
		"a vendor's modules, and an interface": {spoil: func(s scene) { s.report.HostGIDsHidden, s.report.Devices[0].Interface = true, "Macvlan" }},
		"NCCL would take the host's GID": {spoil: func(s scene) { s.main.Env = nil },
			pod: one("foreign-gid|GID 3|index 4|Mooncake|recreate the pod|one GID index"), survey: one("foreign-gid")},
		"its range keeps NCCL on its own": {spoil: func(s scene) { s.main.Env = map[string]string{"NCCL_IB_ADDR_RANGE": "10.0.0.6/31"} }},
		"a neighbour's GID": {spoil: func(s scene) { s.main.Env["NCCL_IB_GID_INDEX"] = "5" },
			pod: one("wrong-gid|another pod|Use GID index 4 (10.0.0.7)"), survey: one("wrong-gid")},
		"the policy's memlock": {spoil: func(s scene) { s.report.Claims[0].Devices[0].Memlock = new(int64(65536)) },
			pod: one("low-memlock|64Ki|RDMAPolicy"), survey: one("low-memlock")},
		"the pod insists on DEVX": {machine: files("proc/kallsyms", oldSymbols), spoil: func(s scene) { s.main.Env["UCX_IB_MLX5_DEVX"] = "yes" },
			pod: one("devx|remove UCX_IB_MLX5_DEVX=yes"), survey: one("devx|node a", "devx|pod n/pod")},
		"CDI off": {spoil: func(s scene) { *s.main = nodereport.Container{ID: "1"} }, pod: one("cdi-off"), survey: one("cdi-off")},
		"containerd 1.6": {spoil: func(s scene) { s.Nodes[0].Status.NodeInfo.ContainerRuntimeVersion = "containerd://1.6.33" },
			pod: one("cdi-off|1.6.33"), survey: one("cdi-off")},
		"NRI off in containerd 1.7": {spoil: func(s scene) {
			s.report.NRIProblem, s.report.Pods, s.Nodes[0].Status.NodeInfo.ContainerRuntimeVersion = "no such file", nil, "containerd://1.7.28"
		}, pod: one("nri-off|enable_cdi|only the variables that choose"), survey: one("nri-off")},
		"a crashing plugin": {spoil: func(s scene) { s.Plugins[0].Status.Conditions, s.Reports = nil, nil }, pod: one("no-plugin|not ready"), survey: one("no-plugin|node a")},
		"no plugin on one node": {spoil: func(s scene) { s.Plugins[0].Spec.NodeName, s.Reports = "cpu-only", nil },
			pod: one("no-plugin"), survey: one("no-plugin|node a|still list")},
		"not installed":                  {spoil: func(s scene) { s.Plugins, s.Reports = nil, nil }, pod: one("no-plugin"), survey: one("no-plugin|cluster")},
		"down":                           {machine: down, pod: one("port-down"), survey: one("port-down|node a", "port-down|pod n/pod")},
		"down, and no exec rights":       {machine: down, spoil: func(s scene) { s.Reports = nil }, pod: one("port-down|" + nicAddress), survey: one("port-down")},
		"an old device plugin":           {spoil: func(s scene) { s.allocatable("rdma/hca_shared", "63") }, survey: one("old-device-plugin|63 of rdma/hca_shared")},
		"one that serves a class's name": {spoil: func(s scene) { s.allocatable("example.com/fabric", "4") }, survey: one("old-device-plugin")},
		"one that has gone":              {spoil: func(s scene) { s.allocatable("rdma/hca_shared", "0") }},
		"one for other VFs":              {spoil: func(s scene) { s.allocatable("intel.com/sriov_netdevice", "8") }},
		"one for a processor":            {spoil: func(s scene) { s.allocatable("example.com/coprocessor", "8") }},
		"a bad policy":                   {spoil: func(s scene) { s.report.PolicyProblem = "spec.rules[0]" }, survey: one("bad-policy|spec.rules[0]")},
		"an empty list of namespaces": {spoil: func(s scene) {
			s.Policies = []unstructured.Unstructured{{Object: map[string]any{
				"metadata": map[string]any{"name": "open"}, "spec": map[string]any{"rules": []any{map[string]any{"namespaces": []any{}}}},
			}}}
		}, survey: one("empty-list|RDMAPolicy open|spec.rules[0].namespaces")},
		"attaching fails": {spoil: func(s scene) { s.report.Claims[0].Failure = "no addresses left" },
			pod: one("not-prepared|no addresses left"), survey: one("not-prepared")},
		"prepare fails": {spoil: func(s scene) {
			s.pod.Status.ContainerStatuses, s.report.Claims = nil, nil
			s.Warnings = map[types.UID]map[string]string{"p": {"FailedPrepareDynamicResources": "dra.rdma: namespace n may not"}}
		}, pod: one("not-prepared|may not"), survey: one("not-prepared")},
		"just starting": {spoil: func(s scene) { s.pod.Status.ContainerStatuses, s.report.Claims[0].Waiting = nil, true }},
		"a claimed GPU is far": {
			machine: func(m *testhost.Machine) { m.Add(testhost.GPU("0000:af:00.0", testhost.OnRootPort(0xae, 1))) },
			spoil: func(s scene) {
				s.Slices = append(s.Slices, resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Driver: "gpu", Devices: []resourceapi.Device{
					{Name: "g", Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{offer.PCIBusID: {StringValue: new("0000:AF:00.0")}}},
				}}})
				devices := &s.Claims[0].Status.Allocation.Devices
				devices.Results = append(devices.Results, resourceapi.DeviceRequestAllocationResult{Request: "gpu", Driver: "gpu", Device: "g"})
			}, pod: one("gpu-across-sockets|0000:af:00.0"), survey: one("gpu-across-sockets|node a", "gpu-across-sockets|pod n/pod")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.machine)
			if c.spoil != nil {
				c.spoil(s)
			}
			expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, c.container), c.pod...)
			expect(t, doctor.Survey(t.Context(), s.Cluster), c.survey...)
		})
	}
}

func TestNodeWithoutPluginIsAFindingOnlyByName(t *testing.T) {
	expect(t, doctor.Node(t.Context(), newScene(t, nil).Cluster, "cpu-only"), "no-plugin|cpu-only")
}

func TestStatusNamesHoldersWithAndWithoutAReport(t *testing.T) {
	s := newScene(t, nil)
	for _, known := range [][2]string{{"mlx5_0", `"netdevs":["ens1"],`}, {nicAddress, ""}} {
		got, _ := json.Marshal(doctor.StatusOf(s.Cluster, []string{"a"}).Nodes[0].Devices)
		want := `[{"name":"` + known[0] + `","pciAddress":"` + nicAddress + `",` + known[1] + `"function":"PF","linkLayer":"Ethernet","rateGbps":100,"portState":"Active",` +
			`"healthy":true,"offered":true,"access":"Shared","shares":9,"holders":[{"namespace":"n","claim":"claim","pods":["pod"]}],` +
			`"uses":[{"type":"single","shares":8,"used":1},{"type":"rail","shares":1,"used":0}]}]`
		if string(got) != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		s.Reports = nil
	}
}

func TestRailsThatHoldAllNICsAreNoted(t *testing.T) {
	c := &doctor.Cluster{Unread: map[string]string{doctor.Plugins: "forbidden", doctor.Classes: "forbidden"}}
	for name, m := range map[string]*testhost.Machine{"vm": testhost.Azure(), "metal": testhost.DellH100(), "plain": oneNIC()} {
		c.Slices = append(c.Slices, offer.Build(offer.Input{Node: name, Host: testhost.Scan(t, m)}).Slices()...)
	}
	for command, notes := range map[string][]doctor.Note{
		"status": doctor.StatusOf(c, nil).Notes, "doctor": doctor.Survey(t.Context(), c).Notes, "doctor node": doctor.Node(t.Context(), c, "vm").Notes,
	} {
		ways := regexp.MustCompile(`AffinityClaimTemplate.*claim-or-rail.yaml.*RDMAPolicy`)
		if len(notes) != 1 || notes[0].Subject != "node vm" || !ways.MatchString(notes[0].Text) {
			t.Errorf("%s notes %v", command, notes)
		}
	}
}

func TestAPluginWithoutSlicesIsKnownToLive(t *testing.T) {
	s := newScene(t, nil)
	s.Plugins = append(s.Plugins, *s.Plugins[0].DeepCopy())
	s.Plugins[1].Spec.NodeName, s.Reports["cpu-only"] = "cpu-only", &nodereport.Node{}
	expect(t, doctor.Survey(t.Context(), s.Cluster))
	if got := doctor.StatusOf(s.Cluster, []string{"cpu-only"}).Nodes[0].Plugin; got != "Ready" {
		t.Errorf("the plugin is %s", got)
	}
}

func TestDocListsEveryCheck(t *testing.T) {
	source, _ := os.ReadFile("finding.go")
	doc, err := os.ReadFile("../../../docs/troubleshooting.md")
	checks := regexp.MustCompile(`Check = "(.*)"`).FindAllSubmatch(source, -1)
	if err != nil || len(checks) == 0 {
		t.Fatal(err, checks)
	}
	for _, check := range checks {
		if !strings.Contains(string(doc), "| `"+string(check[1])+"` |") {
			t.Errorf("docs/troubleshooting.md has no row for %s", check[1])
		}
	}
}
