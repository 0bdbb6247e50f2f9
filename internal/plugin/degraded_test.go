//go:build integration

package plugin_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestDegradedLinks(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates, APIServerOnly: true})
	cluster.InstallChart(t)
	for name, test := range map[string]func(*node){
		"cable":   aPulledCableIsReported,
		"rate":    aSlowLinkIsReported,
		"pcie":    aNarrowPCIeLinkIsReported,
		"efa":     aDeadEFAIsReported,
		"errors":  damagedPacketsAreReported,
		"flap":    flappingOutlivesARestart,
		"idle":    anIdlePluginWritesNothing,
		"removed": aRemovedConditionComesBack,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newNode(t, cluster, name, twoNICs()))
		})
	}
}

func degradedBy(kind string) func(resourceapi.Device) bool {
	return func(d resourceapi.Device) bool { return *d.Attributes["degraded"].StringValue == kind }
}

// awaitCondition takes the start of "status reason: message".
func (n *node) awaitCondition(want string) (found corev1.NodeCondition) {
	n.Helper()
	testcluster.Eventually(n, func() error {
		object, err := n.cluster.Clientset.CoreV1().Nodes().Get(n.Context(), n.name, metav1.GetOptions{})
		n.must(err)
		i := slices.IndexFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == "RDMADegraded" })
		if i >= 0 {
			found = object.Status.Conditions[i]
		}
		if i < 0 || !strings.HasPrefix(fmt.Sprintf("%s %s: %s", found.Status, found.Reason, found.Message), want) {
			return fmt.Errorf("the conditions are %+v, want %q", object.Status.Conditions, want)
		}
		return nil
	})
	return found
}

// createRDMANode does the controller's part.
func (n *node) createRDMANode() {
	n.must(n.cluster.Client.Create(n.Context(), &v1alpha1.RDMANode{ObjectMeta: metav1.ObjectMeta{Name: n.name}}))
}

func (n *node) awaitDegradedPorts(want ...string) {
	n.Helper()
	testcluster.Eventually(n, func() error {
		var object v1alpha1.RDMANode
		n.must(n.cluster.Client.Get(n.Context(), client.ObjectKey{Name: n.name}, &object))
		if !slices.EqualFunc(object.Status.Ports, want, func(p v1alpha1.NodePort, kind string) bool { return p.Degraded == kind }) {
			return fmt.Errorf("the RDMANode's ports are %+v, want degraded to be %q", object.Status.Ports, want)
		}
		return nil
	})
}

func (n *node) setPort(device string, change func(*testhost.Port)) {
	n.host.Update(func(m *testhost.Machine) { change(m.Device(device).Ports[0]) })
}

func aPulledCableIsReported(n *node) {
	n.setPort("mlx5_1", func(p *testhost.Port) { p.State = inventory.Down }) // It never has a cable.
	n.options.HoldDown = time.Hour
	n.start("a")
	n.awaitCondition("False NoDegradedLinks")
	n.setPort("mlx5_0", func(p *testhost.Port) { p.State = inventory.Down })
	const down = "mlx5_0 (0000:3b:00.0, ib0): its port is down"
	if got := n.awaitCondition("True LinkDown: "); got.Message != down {
		n.Errorf("the message is %q, want %q", got.Message, down)
	}
	n.awaitEvent("default", n.name, "RDMALinkDown "+down)
	n.setPort("mlx5_0", func(p *testhost.Port) { p.State = inventory.Active })
	n.awaitCondition("True LinkDown: mlx5_0 (0000:3b:00.0, ib0): its port is active again")
}

func aSlowLinkIsReported(n *node) {
	n.createRDMANode()
	n.start("a")
	n.awaitCondition("False")
	n.setPort("mlx5_1", func(p *testhost.Port) { p.RateGbps = 100 })
	n.awaitDegradedPorts("", "rate")
	n.await(8, degradedBy("rate"))
	n.await(16, healthy)
	n.awaitCondition("True LowRate: mlx5_1 (0000:5e:00.0, ib1): its link runs at 100 Gb/s, and has run at 200 before")
	n.awaitEvent("default", n.name, "RDMALinkDegraded mlx5_1")
	n.awaitMetric("a", `dra_rdma_device_degraded{claim="",device="mlx5_1",device_id="0000:5e:00.0",namespace="",pod="",reason="rate"} 1`)
	n.awaitMetric("a", `dra_rdma_device_degraded{claim="",device="mlx5_0",device_id="0000:3b:00.0",namespace="",pod="",reason=""} 0`)

	n.policy("health: {degraded: Unhealthy}")
	n.await(8, healthy)
	n.policy("health: {degraded: Unhealthy}, rules: [{name: storage, match: {netdevs: [ib1]}, expectedRateGbps: 100}]")
	n.await(16, healthy)
	n.awaitCondition("False")
	n.awaitEvent("default", n.name, "RDMALinkRecovered mlx5_1")
}

func aNarrowPCIeLinkIsReported(n *node) {
	const address = "0000:af:00.0"
	at := testhost.OnRootPort(0xae, 0)
	train := func(lanes int) {
		full := testhost.PCIeMode{GTs: 32, Lanes: 16}
		n.host.Update(func(m *testhost.Machine) {
			m.SetPCIe(at.Bridges[0], address, full, full, testhost.PCIeMode{GTs: 32, Lanes: lanes})
		})
	}
	n.host.Update(func(m *testhost.Machine) { m.Add(testhost.InfiniBand(address, at, "mlx5_2", "ib2", 200)) })
	train(8)
	n.start("a")
	n.await(8, degradedBy("pcie"))
	n.awaitCondition("True SlowPCIe: mlx5_2")
	train(16)
	n.await(24, degradedBy(""))
	n.awaitCondition("False")
}

func aDeadEFAIsReported(n *node) {
	n.host.Update(func(m *testhost.Machine) { m.Add(testhost.EFA("0000:af:00.0", testhost.Place{}, "efa_0", 100)) })
	n.start("a")
	n.awaitCondition("False")
	n.setPort("efa_0", func(p *testhost.Port) { p.Counters = map[string]string{"hw_counters/rx_pkts": testhost.Unreadable} })
	n.await(8, degradedBy("unresponsive"))
	n.awaitCondition("True Unresponsive: efa_0")
	n.setPort("efa_0", func(p *testhost.Port) { p.Counters = map[string]string{"hw_counters/rx_pkts": "0"} })
	n.awaitCondition("False")
}

// The other NIC is only congested.
func damagedPacketsAreReported(n *node) {
	n.policy("health: {windowSeconds: 30}")
	n.start("a")
	count := 0
	testcluster.Eventually(n, func() error {
		count += 20
		value := strconv.Itoa(count)
		n.host.Update(func(m *testhost.Machine) {
			m.Device("mlx5_0").Ports[0].Counters = map[string]string{"counters/symbol_error": value}
			m.Device("mlx5_1").Ports[0].Counters = map[string]string{"counters/port_xmit_discards": value, "hw_counters/packet_seq_err": value}
		})
		time.Sleep(500 * time.Millisecond)
		for _, slice := range n.slices() {
			if slices.ContainsFunc(slice.Spec.Devices, degradedBy("errors")) {
				return nil
			}
		}
		return fmt.Errorf("nothing is degraded after %d errors", count)
	})
	if got := n.awaitCondition("True LinkErrors: mlx5_0"); strings.Contains(got.Message, "mlx5_1") {
		n.Errorf("the message is %q", got.Message)
	}
}

func flappingOutlivesARestart(n *node) {
	n.start("a")
	for range 3 {
		n.await(16, healthy)
		n.await(16, degradedBy(""))
		n.setPort("mlx5_0", func(p *testhost.Port) { p.State = inventory.Down })
		n.await(8, healthy)
		n.setPort("mlx5_0", func(p *testhost.Port) { p.State = inventory.Active })
	}
	n.await(16, healthy)
	n.await(8, degradedBy("flapping"))
	before := n.awaitCondition("True Flapping: mlx5_0 (0000:3b:00.0, ib0): its link has gone down 3 times within 30m")
	n.stop()
	n.start("b")
	n.awaitMetric("b", `dra_rdma_device_degraded{claim="",device="mlx5_0",device_id="0000:3b:00.0",namespace="",pod="",reason="flapping"} 1`)
	if after := n.awaitCondition("True"); after != before {
		n.Errorf("the restart changed the condition from %+v to %+v", before, after)
	}
	n.host.Update(func(m *testhost.Machine) { m.BootID = "second" })
	n.await(16, degradedBy(""))
	n.awaitCondition("False")
}

// One NIC stays degraded, and the counters of the other keep running.
func anIdlePluginWritesNothing(n *node) {
	n.policy("rules: [{name: fast, match: {netdevs: [ib0]}, expectedRateGbps: 400}]")
	n.createRDMANode()
	used := n.meter()
	n.start("a")
	n.awaitDegradedPorts("rate", "")
	n.await(8, degradedBy("rate"))
	n.awaitCondition("True LowRate")
	n.awaitEvent("default", n.name, "RDMALinkDegraded")
	used.take()
	for second := range 4 { // A scan and a sample each.
		n.setPort("mlx5_1", func(p *testhost.Port) {
			p.Counters = map[string]string{"counters/symbol_error": strconv.Itoa(second), "counters/port_xmit_data": strconv.Itoa(second << 20)}
		})
		time.Sleep(time.Second)
	}
	if idle := used.take(); idle.writes > 0 {
		n.Errorf("its requests were %v", idle.calls)
	}
}

func aRemovedConditionComesBack(n *node) {
	n.start("a")
	n.awaitCondition("False")
	_, err := n.cluster.Clientset.CoreV1().Nodes().PatchStatus(n.Context(), n.name,
		[]byte(`{"status": {"conditions": [{"type": "RDMADegraded", "$patch": "delete"}]}}`))
	n.must(err)
	n.awaitCondition("False")
}
