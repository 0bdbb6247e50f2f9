//go:build integration

package plugin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	healthpb "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const nic0, nic1 = "0000:3b:00.0", "0000:5e:00.0"

func ib(address string, n int) *testhost.Function {
	return testhost.InfiniBand(address, testhost.Place{}, fmt.Sprint("mlx5_", n), fmt.Sprint("ib", n), 200)
}

func twoNICs() *testhost.Machine {
	m := testhost.Server()
	m.Add(ib(nic0, 0))
	m.Add(ib(nic1, 1))
	return m
}

func healthy(d resourceapi.Device) bool { return *d.Attributes["healthy"].BoolValue }

// slotGates make every Kubernetes release behave as 1.34 does by default.
const slotGates = "DRAConsumableCapacity=false"

func TestPlugin(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates})
	cluster.InstallChart(t)
	for name, test := range map[string]func(*node){
		"claim":      aClaimsLife,
		"config":     aBadConfigFailsItsClaimAlone,
		"restart":    aRestartChangesNothing,
		"renumbered": specsFollowTheHost,
		"hotplug":    devicesComeAndGo,
		"policy":     aHeldOfferOutlivesItsPolicy,
		"bad-policy": aBadPolicyNeverGrantsMore,
		"overlap":    twoPluginsOverlap,
		"checkpoint": aBadCheckpointCostsOneClaim,
		"disk":       aFailingDiskStopsNoRefresh,
		"health":     holdersHearOfAFault,
		"topology":   specsFollowTheTopology,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newNode(t, cluster, name, twoNICs()))
		})
	}
	t.Run("no-rdma", func(t *testing.T) {
		n := newNode(t, cluster, "no-rdma", testhost.Server())
		// Earlier versions published this.
		n.cluster.Apply(t, "", `{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: empty},
  spec: {driver: dra.rdma, nodeName: no-rdma, pool: {name: no-rdma, generation: 1, resourceSliceCount: 1}}}`)
		n.start("a")
		testcluster.Eventually(t, func() error {
			if left := n.slices(); len(left) > 0 {
				return fmt.Errorf("the node has the slice %s", left[0].Name)
			}
			return errors.Join(n.probe("a", "/readyz"), n.probe("a", "/livez"))
		})
	})
	t.Run("limits", func(t *testing.T) { testLimits(t, cluster) })
}

func (n *node) probe(podUID, path string) error {
	_, err := n.get(podUID, path)
	return err
}

func (n *node) awaitMetric(podUID, line string) {
	n.Helper()
	testcluster.Eventually(n, func() error {
		metrics, err := n.get(podUID, "/metrics")
		if err == nil && !strings.Contains(metrics, "\n"+line+"\n") {
			err = fmt.Errorf("no metric %q", line)
		}
		return err
	})
}

// get reads a page of a plugin's status socket.
func (n *node) get(podUID, path string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(n.options.KubeletDir, podUID+".status"))
	}}}
	request, err := http.NewRequestWithContext(n.Context(), http.MethodGet, "http://plugin"+path, nil)
	n.must(err)
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = errors.New(string(body))
	}
	return string(body), errors.Join(err, response.Body.Close())
}

func (n *node) awaitReady(name, reason string) {
	n.Helper()
	testcluster.Eventually(n, func() error {
		if devices := n.claim(name).Status.Devices; len(devices) != 1 || devices[0].Conditions[0].Reason != reason {
			return fmt.Errorf("the status is %+v, want reason %s", devices, reason)
		}
		return nil
	})
}

func (n *node) awaitEvent(namespace, object, text string) {
	n.Helper()
	testcluster.Eventually(n, func() error {
		events, err := n.cluster.Clientset.CoreV1().Events(namespace).List(n.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + object})
		if err == nil && !strings.Contains(fmt.Sprint(events.Items), text) {
			err = fmt.Errorf("%s has no event with %q", object, text)
		}
		return err
	})
}

func (n *node) expectError(got, want string) {
	n.Helper()
	if !strings.Contains(got, want) {
		n.Errorf("the error is %q, want one with %q", got, want)
	}
}

func aClaimsLife(n *node) {
	n.policy("rules: [{name: two, shares: 2}]")
	n.start("a")
	n.await(4, anyDevice)
	n.pod("first", nic1, "")
	n.pod("second", nic1, "")
	first, second := n.claim("first"), n.claim("second")
	n.pod("third", nic1, "")
	n.awaitEvent(n.namespace, "third", "cannot allocate all claims")

	for _, answer := range n.prepare(first, second, first) {
		n.expectNodes(answer, "mlx5_1")
	}
	n.awaitReady("first", "Prepared")
	for _, rc := range []*resourceapi.ResourceClaim{first, second, first} {
		if problem := n.unprepare(rc); problem != "" {
			n.Error(problem)
		}
	}
	for _, dir := range []string{n.options.CDIDir, filepath.Join(n.options.DataDir(), "checkpoint/claims")} {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			n.Errorf("left in %s: %v, %v", dir, left, err)
		}
	}
}

func aBadConfigFailsItsClaimAlone(n *node) {
	n.start("a")
	n.pod("typo", nic0, "interfaceNmae: x")
	n.pod("good", nic0, "environment: false")
	n.pod("slash", nic0, "interfaceName: ../x")
	n.pod("privileged", nic0, "issm: true")
	answers := n.prepare(n.claim("typo"), n.claim("good"), n.claim("slash"), n.claim("privileged"))
	n.expectError(answers[0].GetError(), `unknown field "interfaceNmae"`)
	n.expectNodes(answers[1], "mlx5_0")
	n.expectError(answers[2].GetError(), "interfaceName: Invalid value")
	n.expectError(answers[3].GetError(), `unknown field "issm"`)
}

func aRestartChangesNothing(n *node) {
	n.start("a")
	devices := n.await(16, anyDevice)
	n.pod("pod", nic0, "")
	n.prepare(n.claim("pod"))
	before := n.slices()
	n.stop()
	n.start("b")
	n.pod("later", nic1, "")
	n.prepare(n.claim("later"))
	n.awaitReady("later", "Prepared") // By now the new plugin has published.
	if diff := cmp.Diff(before, n.slices()); diff != "" {
		n.Errorf("the slices were written again:\n%s", diff)
	}

	n.must(n.cluster.Clientset.ResourceV1().ResourceSlices().Delete(n.Context(), before[0].Name, metav1.DeleteOptions{}))
	if diff := cmp.Diff(devices, n.await(16, anyDevice)); diff != "" {
		n.Errorf("after kubelet deleted them:\n%s", diff)
	}
}

func specsFollowTheHost(n *node) {
	n.start("a")
	n.pod("pod", nic0, "")
	answer := n.prepare(n.claim("pod"))[0]
	before := n.nodesOf("mlx5_0")

	// A reboot empties the CDI directory, and this time the NICs come up in the other order.
	n.stop()
	n.must(os.RemoveAll(n.options.CDIDir))
	n.host.Update(func(m *testhost.Machine) { m.Remove(nic0); m.Remove(nic1); m.BootID = "second" })
	n.host.Update(func(m *testhost.Machine) { m.Add(ib(nic1, 0)) })
	n.host.Update(func(m *testhost.Machine) { m.Add(ib(nic0, 1)) })
	n.start("b")
	n.expectNodes(n.prepare(n.claim("pod"))[0], "mlx5_1")
	if slices.Equal(before, n.nodesOf("mlx5_1")) {
		n.Fatal("the numbers have not changed")
	}

	n.host.Update(func(m *testhost.Machine) { m.Remove(nic0) })
	testcluster.Eventually(n, func() error {
		if nodes, err := n.nodes(answer); err == nil {
			return fmt.Errorf("a container would still get %v", nodes)
		}
		return nil
	})
	n.awaitReady("pod", "Failed")
	n.host.Update(func(m *testhost.Machine) { m.Add(ib(nic0, 7)) })
	testcluster.Eventually(n, func() error { return n.hasNodes(answer, "mlx5_7") })
}

func devicesComeAndGo(n *node) {
	n.start("a")
	n.await(16, anyDevice)
	n.host.Update(func(m *testhost.Machine) { m.Add(ib("0000:af:00.0", 2)) })
	n.pod("pod", "0000:af:00.0", "")
	n.expectNodes(n.prepare(n.claim("pod"))[0], "mlx5_2")
	n.host.Update(func(m *testhost.Machine) { m.Remove(nic0) })
	n.await(16, anyDevice)
}

func aHeldOfferOutlivesItsPolicy(n *node) {
	n.start("a")
	n.pod("holder", nic0, "")
	n.pod("late", nic1, "")
	holder, late := n.claim("holder"), n.claim("late")
	n.prepare(holder)
	dedicated := func(d resourceapi.Device) bool { return *d.Attributes["access"].StringValue == "Dedicated" }

	n.policy("rules: [{name: all, access: Dedicated, interface: {mode: None}}]")
	n.await(1, dedicated)
	if _, ok := n.await(2, anyDevice)[holder.Status.Allocation.Devices.Results[0].Device]; !ok {
		n.Error("the held offer is not published")
	}
	answers := n.prepare(holder, late)
	n.expectNodes(answers[0], "mlx5_0")
	n.expectError(answers[1].GetError(), "no longer offers")
	n.unprepare(holder)
	n.await(2, dedicated)
}

func aBadPolicyNeverGrantsMore(n *node) {
	const bad = `rails: {topology: "<system"}`
	n.policy(bad)
	n.start("a")
	n.awaitEvent("default", n.name, "spec.rails.topology")
	testcluster.Eventually(n, func() error {
		slices := n.slices()
		if len(slices) > 0 {
			return fmt.Errorf("with no good policy yet, the slices are %v", slices)
		}
		return nil
	})
	n.policy("rules: [{name: one, shares: 1}]")
	good := n.await(2, anyDevice)
	n.stop()
	n.policy(bad)
	n.must(n.cluster.Clientset.ResourceV1().ResourceSlices().Delete(n.Context(), n.slices()[0].Name, metav1.DeleteOptions{}))
	n.start("b")
	if diff := cmp.Diff(good, n.await(2, anyDevice)); diff != "" {
		n.Errorf("after a restart under a bad policy:\n%s", diff)
	}
	n.cluster.Apply(n, "", `{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: `+n.name+`},
  spec: {nodeSelector: {matchLabels: {kubernetes.io/hostname: typo}, matchExpressions: [{key: a, operator: in}]}}}`)
	n.awaitEvent("default", n.name, "spec.nodeSelector")
	n.await(2, anyDevice)
}

func twoPluginsOverlap(n *node) {
	n.policy("rules: [{name: all, access: Dedicated, interface: {mode: None}}]")
	old := n.start("old")
	n.pod("first", nic0, "")
	first := n.claim("first")
	n.expectNodes(n.prepare(first)[0], "mlx5_0")

	// A force delete frees the device in the scheduler's eyes, while the first pod still runs.
	n.start("new")
	n.forceDelete("first")
	n.pod("second", nic0, "")
	second := n.claim("second")
	n.expectError(n.prepare(second)[0].GetError(), "still held by claim "+n.namespace+"/first")
	n.unprepare(first)
	n.expectNodes(n.prepare(second)[0], "mlx5_0")

	old.stop()
	n.host.Update(func(m *testhost.Machine) { m.Add(ib("0000:af:00.0", 2)) })
	n.await(3, anyDevice)
}

func aBadCheckpointCostsOneClaim(n *node) {
	n.start("a")
	for _, name := range []string{"newer", "damaged", "whole"} {
		n.pod(name, nic0, "")
	}
	newer, damaged, whole := n.claim("newer"), n.claim("damaged"), n.claim("whole")
	n.prepare(newer, damaged, whole)
	n.stop()
	file := func(rc *resourceapi.ResourceClaim) string {
		return filepath.Join(n.options.DataDir(), "checkpoint/claims", string(rc.UID)+".json")
	}
	const future = `{"version": 2, "data": ["anything"]}`
	n.must(errors.Join(os.WriteFile(file(newer), []byte(future), 0o600), os.Truncate(file(damaged), 40)))

	n.start("b")
	answers := n.prepare(newer, damaged, whole)
	n.expectError(answers[0].GetError(), "written by a newer version")
	n.expectError(n.unprepare(newer), "left untouched")
	n.expectNodes(answers[1], "mlx5_0")
	n.expectNodes(answers[2], "mlx5_0")
	n.awaitEvent("default", n.name, "written by a newer version")
	if content, err := os.ReadFile(file(newer)); string(content) != future {
		n.Errorf("the newer checkpoint is now %q, %v", content, err)
	}
}

func aFailingDiskStopsNoRefresh(n *node) {
	// No file can take the place of these.
	var obstacles []string
	for _, name := range []string{"policy.json.tmp", "devices.json.tmp"} {
		obstacle := filepath.Join(n.options.DataDir(), "checkpoint", name)
		n.must(os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))
		obstacles = append(obstacles, obstacle)
	}
	n.policy("rules: [{name: one, shares: 1}]")
	n.start("a")
	n.await(2, healthy)
	n.awaitEvent("default", n.name, "is not saved as the last good one")
	testcluster.Eventually(n, func() error { return n.probe("a", "/readyz") })
	n.policy("rules: [{name: two, shares: 2}]")
	n.host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) })
	n.await(4, anyDevice)
	n.await(2, healthy)

	for _, obstacle := range obstacles {
		n.must(os.RemoveAll(obstacle))
	}
	testcluster.Eventually(n, func() error {
		content, err := os.ReadFile(strings.TrimSuffix(obstacles[0], ".tmp"))
		if err == nil && !strings.Contains(string(content), `"two"`) {
			err = fmt.Errorf("the stored policy is %s", content)
		}
		return err
	})
}

func holdersHearOfAFault(n *node) {
	n.start("a")
	n.pod("pod", nic0, "")
	n.prepare(n.claim("pod"))
	reports, err := healthpb.NewDRAResourceHealthClient(n.conn).NodeWatchResources(n.Context(), &healthpb.NodeWatchResourcesRequest{})
	n.must(err)
	awaitHealth := func(want healthpb.HealthStatus) {
		testcluster.Eventually(n, func() error {
			report, err := reports.Recv()
			if devices := report.GetDevices(); err == nil && (len(devices) != 1 || devices[0].GetHealth() != want) {
				err = fmt.Errorf("kubelet was told %v, want %s", devices, want)
			}
			return err
		})
	}
	awaitHealth(healthpb.HealthStatus_HEALTHY)

	n.host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Init) })
	awaitHealth(healthpb.HealthStatus_UNHEALTHY)
	n.await(8, healthy)
	n.await(16, anyDevice)
	n.awaitEvent(n.namespace, "pod", "no subnet manager")
	n.awaitReady("pod", "Unhealthy")

	n.host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Active) })
	awaitHealth(healthpb.HealthStatus_HEALTHY)
	n.await(16, healthy)
	n.awaitReady("pod", "Prepared")
}

func TestPluginWithConsumableCapacityAndTaints(t *testing.T) {
	options := testcluster.Options{FeatureGates: "DRAConsumableCapacity=true,DRADeviceTaints=true"}
	if release := os.Getenv("KUBE_VERSION"); release == "" || release == "1.34" {
		options.RuntimeConfig = "resource.k8s.io/v1alpha3=true"
	}
	cluster := testcluster.Start(t, options)
	cluster.InstallChart(t)
	n := newNode(t, cluster, "node", twoNICs())
	n.policy("rules: [{name: two, shares: 2}]")
	n.start("a")
	n.await(2, func(d resourceapi.Device) bool { return d.AllowMultipleAllocations != nil })
	n.podsInTurn(nic1, "first", "second")
	for _, answer := range n.prepare(n.claim("first"), n.claim("second")) {
		n.expectNodes(answer, "mlx5_1")
	}
	n.awaitReady("second", "Prepared")
	n.pod("third", nic1, "")
	n.awaitEvent(n.namespace, "third", "cannot allocate all claims")

	tainted := func(d resourceapi.Device) bool { return len(d.Taints) > 0 }
	n.host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) })
	n.await(1, tainted)
	n.host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Active) })
	n.await(0, tainted)
}
