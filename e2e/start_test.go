//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// expectCleanStarts starts and deletes ten pods, one at a time. None may need one of kubelet's retries.
func expectCleanStarts(ns rig.Namespace, node rig.Node, request rig.Request) {
	GinkgoHelper()
	var retried []string
	var took []time.Duration
	for i := range 10 {
		start := time.Now()
		pod := ns.ClaimPod(fmt.Sprint("single-", i), node, request, exitsUnlessEquipped)
		rig.AwaitRunning(pod)
		took = append(took, time.Since(start).Round(100*time.Millisecond))
		events := pod.Events()
		if strings.Contains(events, "Failed") || pod.Object().Status.ContainerStatuses[0].RestartCount > 0 {
			retried = append(retried, pod.Name+":\n"+events)
		}
		pod.Delete()
		rig.Delete(claimNamed(ns, pod.Name))
		expectNoClaimsOn(node)
	}
	GinkgoWriter.Println("The starts took", took)
	Expect(retried).To(BeEmpty())
}

// listWarnings returns the Warning events of the pods in ns.
func listWarnings(ns rig.Namespace) (warnings []string) {
	GinkgoHelper()
	var events corev1.EventList
	Expect(rig.Client.List(rig.Ctx, &events, client.InNamespace(ns), client.MatchingFields{"type": corev1.EventTypeWarning})).To(Succeed())
	for _, event := range events.Items {
		if event.InvolvedObject.Kind == "Pod" {
			warnings = append(warnings, event.InvolvedObject.Name+": "+event.Message)
		}
	}
	return warnings
}

var _ = Describe("A pod that starts alone needs no retry", Label("starts", "rxe-netns"), func() {
	It("with a VLAN", func() {
		node := rig.Nodes[0]
		policyOn(node, fmt.Sprintf("rules: [{name: vlan, pool: vlan, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [100], $IPAM}}]",
			node.NICs()[0].Netdev))
		ns := rig.NewNamespace()
		expectCleanStarts(ns, node, awaitPool(ns, node, "vlan", 1))
	})

	It("with a VF that is moved", Label("sriov"), func() {
		node := rig.Nodes[0]
		policyOn(node, "rules: [{name: vf, pool: vf, match: {functions: [VF]}, interface: {mode: Move, $IPAM}}]")
		node.MakeVFs("pf0", 1, true)
		ns := rig.NewNamespace()
		expectCleanStarts(ns, node, awaitPool(ns, node, "vf", 1))
	})
})

var _ = Describe("Bursts of 16 VLAN pods", Label("burst", "rxe-netns"), func() {
	It("bring no Warning, never make the runtime drop the plugin, and leave nothing", func() {
		const size = 16
		node := rig.Nodes[0]
		var vlans []string
		for i := range size {
			vlans = append(vlans, fmt.Sprint(100+i))
		}
		policyOn(node, fmt.Sprintf("rules: [{name: vlan, pool: vlan, shares: 16, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [%s], $IPAM}}]",
			node.NICs()[0].Netdev, strings.Join(vlans, ", ")))
		ns := rig.NewNamespace()
		request := awaitPool(ns, node, "vlan", size)
		timeouts := func() string {
			return node.Run("{ cat /var/log/containerd.log || journalctl -u containerd; } 2>/dev/null | grep 'dra.rdma.*deadline exceeded' || true")
		}
		before, since := timeouts(), time.Now()
		for burst := range 3 {
			start := time.Now()
			var pods []rig.Pod
			for i := range size {
				pods = append(pods, ns.ClaimPod(fmt.Sprintf("pod-%d-%d", burst, i), node, request, exitsUnlessEquipped))
			}
			rig.AwaitRunning(pods...)
			running := time.Since(start)
			for _, pod := range pods {
				Expect(pod.Object().Status.ContainerStatuses[0].LastTerminationState.Terminated).To(BeNil(), pod.Events)
			}
			Expect(listWarnings(ns)).To(BeEmpty())
			ns.Empty()
			expectNoClaimsOn(node)
			GinkgoWriter.Printf("All ran after %s, and had gone after %s\n", running.Round(time.Second), time.Since(start).Round(time.Second))
			Expect(timeouts()).To(Equal(before))
		}
		log := runKubectl("logs", "--namespace", "dra-driver-rdma", node.AwaitPlugin().Name, "--since-time", since.Format(time.RFC3339))
		for _, sign := range []string{"No connection to NRI", "extraVolumes"} {
			Expect(strings.Count(log, sign)).To(BeZero(), "the plugin's log has %q", sign)
		}
	})
})
