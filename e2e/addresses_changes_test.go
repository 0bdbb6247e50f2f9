//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var controllerLabels = client.MatchingLabels{"app.kubernetes.io/name": "dra-driver-rdma", "app.kubernetes.io/component": "controller"}

func controllerPods() []corev1.Pod {
	GinkgoHelper()
	var pods corev1.PodList
	Expect(rig.Client.List(rig.Ctx, &pods, controllerLabels)).To(Succeed())
	return pods.Items
}

func scaleController(replicas int) {
	GinkgoHelper()
	runKubectl("scale", "deployment", "--namespace", "dra-driver-rdma", "--selector", "app.kubernetes.io/component=controller",
		fmt.Sprint("--replicas=", replicas))
	Eventually(controllerPods).Should(HaveLen(replicas))
}

func setPerNode(count int) {
	GinkgoHelper()
	runKubectl("patch", "rdmapolicy", railsExample, "--type=json",
		fmt.Sprintf(`--patch=[{"op": "add", "path": "/spec/rules/0/interface/addresses/0/perNode", "value": %d}]`, count))
}

var _ = Describe("Built-in addresses under running pods", Label("traffic", "rxe-netns", "pci", "upgrade", "restart"), func() {
	It("are never lost, given twice or leaked", func() {
		ns := applyRailsExample()
		first, second := rig.Nodes[0], rig.Nodes[1]
		pods := map[rig.Pod][]string{}
		addressesOf := func(pod rig.Pod) []string {
			return strings.Fields(pod.Run(`ip -4 -br address | sed -En 's|^rdma.* ([0-9.]+)/.*|\1|p'`))
		}
		start := func(name string, node rig.Node) rig.Pod {
			GinkgoHelper()
			pod := ns.CreatePod(name, node, rig.WithTemplate(railsExample))
			rig.AwaitRunning(pod)
			pods[pod] = addressesOf(pod)
			return pod
		}
		expectSound := func() {
			GinkgoHelper()
			var all []string
			for pod, addresses := range pods {
				Expect(addressesOf(pod)).To(And(HaveLen(2), Equal(addresses)))
				for _, address := range addresses {
					holders := slices.DeleteFunc(slices.Clone(rig.Nodes), func(n rig.Node) bool { return blockHolding(n, address).CIDR == "" })
					Expect(holders).To(HaveExactElements(pod.Node()), "the nodes that hold %s", address)
					Expect(all).NotTo(ContainElement(address))
					all = append(all, address)
				}
			}
		}

		By("starting pods while the controller is down")
		DeferCleanup(scaleController, len(controllerPods()))
		scaleController(0)
		a, b := start("a", first), start("b", second)
		Expect(rig.PingPong(railsOf(a, "10.10.0.0/16", "10.11.0.0/16")[1], railsOf(b, "10.10.0.0/16", "10.11.0.0/16")[1])).To(Succeed())

		By("changing perNode, which holds up new pods until the controller grants")
		setPerNode(8)
		Eventually(usageOf).WithArguments(first).Should(HaveField("Waiting", BeEquivalentTo(2)))
		scaleController(1)
		Eventually(blocksOf).WithArguments(first).WithPolling(0).Should(HaveLen(4))

		By("killing the controller as the next change reaches it")
		setPerNode(4)
		rig.Node(controllerPods()[0].Spec.NodeName).Run("kill -KILL $(pgrep -x rdma-controller)")
		for _, node := range []rig.Node{first, second} {
			Eventually(usageOf).WithArguments(node).Should(HaveField("Addresses", BeEquivalentTo(2*16+2*4)))
			Eventually(blocksOf).WithArguments(node).Should(HaveLen(4))
		}
		c := start("c", first)
		Expect(blockHolding(first, pods[c][0])).NotTo(Equal(blockHolding(first, pods[a][0])))
		expectSound()

		By("ending the last pod of an earlier block")
		a.Delete()
		delete(pods, a)
		Eventually(blocksOf).WithArguments(first).Should(HaveLen(2))

		By("deleting a Node, and bringing it back")
		gone := first
		if controllerPods()[0].Spec.NodeName == string(first) {
			gone = second
		}
		blocks := blocksOf(gone)
		var node corev1.Node
		Expect(rig.Client.Get(rig.Ctx, client.ObjectKey{Name: string(gone)}, &node)).To(Succeed())
		Expect(rig.Client.Delete(rig.Ctx, &node)).To(Succeed())
		goneSince := func() *metav1.Time { return rdmaNodeOf(gone).Spec.GoneSince }
		Eventually(goneSince).ShouldNot(BeNil())
		// Kubelet registers only when it starts, and a minute without its Node would cost it its pods.
		// So would a Node without capacity, against which the restarted kubelet may admit them.
		node.ObjectMeta = metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, Annotations: node.Annotations}
		Expect(rig.Client.Create(rig.Ctx, &node)).To(Succeed())
		gone.RestartKubelet()
		Eventually(goneSince).Should(BeNil())
		Expect(blocksOf(gone)).To(Equal(blocks))
		start("d", gone)
		expectSound()

		By("uninstalling the chart, and installing it again")
		uninstallChart()()
		start("e", second)
		expectSound()
		Eventually(usageOf).WithArguments(second).Should(HaveField("Used", BeNumerically(">=", 4)))
	})
})
