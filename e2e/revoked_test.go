//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

func killContainer(pod rig.Pod) string {
	return "ctr -n k8s.io task kill -s KILL " + strings.TrimPrefix(pod.Object().Status.ContainerStatuses[0].ContainerID, "containerd://")
}

// expectRestart ends a pod's container, and waits for the next.
func expectRestart(pod rig.Pod) {
	GinkgoHelper()
	container := func() string { return pod.Object().Status.ContainerStatuses[0].ContainerID }
	old := container()
	pod.Node().Run(killContainer(pod))
	Eventually(container).ShouldNot(Equal(old))
	rig.AwaitRunning(pod)
}

var _ = Describe("A dedicated device", Label("restart"), func() {
	var node rig.Node
	rule := func(fields string) string {
		return fmt.Sprintf("rules: [{name: one, pool: one, access: Dedicated, match: {netdevs: [%s]}, %s}]", node.NICs()[0].Netdev, fields)
	}
	BeforeEach(func() { node = rig.Nodes[1] })

	DescribeTable("goes to no new pod of a namespace that has left its rule", func(iface string) {
		granted, revoked := rule(iface), rule(iface+", namespaces: [other]")
		policyOn(node, granted)
		ns := rig.NewNamespace()
		first := ns.ClaimPod("first", node, awaitPool(ns, node, "one", 1))
		rig.AwaitRunning(first)
		changePolicy(node, revoked)
		second := ns.CreatePod("second", node, rig.WithClaim("first"))
		Eventually(second.Events).Should(MatchRegexp("does not allow namespace|serves one pod at a time"))
		expectRestart(first)
		first.Delete()
		Eventually(second.Events).Should(ContainSubstring("does not allow namespace " + string(ns)))
		Consistently(second.Phase).Should(Equal(corev1.PodPending))
		changePolicy(node, granted)
		rig.AwaitRunning(second)
	},
		Entry("when it stays on the host", "interface: {mode: None}"),
		Entry("when it is attached", Label("rxe-netns"), "interface: {mode: Macvlan, $IPAM}"))

	It("stays with a claim that a newer plugin has written", func() {
		policyOn(node, rule("interface: {mode: None}"))
		ns := rig.NewNamespace()
		request := awaitPool(ns, node, "one", 1)
		first := ns.ClaimPod("first", node, request)
		rig.AwaitRunning(first)
		setVersion := func(version int) {
			node.Run(fmt.Sprintf(`sed -i 's/^{"version":./{"version":%d/' %s/claims/%s.json`, version, checkpointDir, first.Claim().UID))
		}
		DeferCleanup(setVersion, 1)
		setVersion(2)
		// The device gets another name, under which the scheduler takes it to be free.
		changePolicy(node, rule("interface: {mode: None}, namespaces: ["+string(ns)+"]"))
		node.ReplacePlugin()
		second := ns.ClaimPod("second", node, request)
		Consistently(second.Phase).WithTimeout(20 * time.Second).Should(Equal(corev1.PodPending))
		Expect(second.Events()).To(ContainSubstring("cannot allocate all claims"))
	})

	It("gets its CDI spec back if that is deleted", func() {
		policyOn(node, rule("interface: {mode: None}"))
		ns := rig.NewNamespace()
		pod := ns.ClaimPod("pod", node, awaitPool(ns, node, "one", 1))
		rig.AwaitRunning(pod)
		node.Run("rm /var/run/cdi/dra.rdma-claim_" + string(pod.Claim().UID) + ".json")
		expectRestart(pod)
	})
})
