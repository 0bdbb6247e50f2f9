//go:build e2e

package e2e

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("Shared devices in use", Label("traffic", "restart"), Ordered, func() {
	var (
		node, peer   rig.Node
		nic, peerNIC rig.NIC
		before       map[rig.Node]rig.Offers
		ns           rig.Namespace
		holder       rig.Pod
	)
	BeforeAll(func() {
		node, peer = rig.Nodes[0], rig.Nodes[1]
		nic, peerNIC = node.NICs()[0], peer.NICs()[0]
		before = map[rig.Node]rig.Offers{node: node.Offers(), peer: peer.Offers()}
		Expect(before).To(HaveEach(Not(BeEmpty())))
		ns = rig.NewNamespace()
		holder = ns.ClaimPod("holder", node, rig.On(nic))
		rig.AwaitRunning(holder)
	})

	// newPodReachesHolder shows that both the old claim and a new one work.
	newPodReachesHolder := func(name string, on rig.Node, nic rig.NIC) {
		GinkgoHelper()
		pod := ns.ClaimPod(name, on, rig.On(nic))
		rig.AwaitRunning(pod)
		Expect(rig.PingPong(holder.Endpoint(), pod.Endpoint())).To(Succeed())
		Expect(on.Offers()).To(BeComparableTo(before[on]))
		pod.Delete()
	}

	It("survive kill -9 of the plugin", func() {
		node.KillPlugin()
		Expect(node.Offers()).To(BeComparableTo(before[node]))
		newPodReachesHolder("after-kill", node, nic)
	})

	It("are published again at once after a kubelet restart", func() {
		// A starting kubelet deletes the node's slices, which a driver by default
		// takes 30 s to put back.
		node.RestartKubelet()
		Eventually(node.Offers).WithTimeout(15 * time.Second).Should(BeComparableTo(before[node]))
		newPodReachesHolder("after-kubelet", node, nic)
	})

	It("survive a reboot that renumbers them, or that loads the RDMA modules late", Label("reboot"), func() {
		numbers := charDevicesOf(node, nic)
		container := holder.Object().Status.ContainerStatuses[0].ContainerID
		DeferCleanup(rig.Each, []rig.Node{node, peer}, func(n rig.Node) { n.Run("echo 0 1 >/etc/lab/rxe; lab-rdma") })
		// Whichever order the devices have now, the next boot takes the other.
		node.Run(`if grep -qx rxe0 /sys/class/infiniband_verbs/uverbs0/ibdev; then echo 1 0; else echo 0 1; fi >/etc/lab/rxe`)
		peer.Run("echo >/etc/lab/rxe")
		rig.Each([]rig.Node{node, peer}, rig.Node.Reboot)

		By("finding the holder on its device's new numbers")
		Eventually(func() string { return holder.Object().Status.ContainerStatuses[0].ContainerID }).ShouldNot(Equal(container))
		rig.AwaitRunning(holder)
		Expect(charDevicesOf(node, nic)).NotTo(Equal(numbers))
		Expect(holder.CharDevices()).To(ConsistOf(append(charDevicesOf(node, nic), "rdma_cm")))
		Expect(holder.Devices()).To(ConsistOf(nic.Device))
		Expect(node.Offers()).To(BeComparableTo(before[node]))

		By("loading the modules under a plugin that idles, ready")
		plugin := peer.AwaitPlugin()
		Expect(peer.Run("ls /sys/module")).NotTo(ContainSubstring("ib_uverbs"))
		Eventually(peer.Offers).Should(BeEmpty())
		peer.Run("lab-rdma")
		newPodReachesHolder("after-modules", peer, peerNIC)
		Expect(peer.AwaitPlugin().Status.ContainerStatuses[0].ContainerID).To(Equal(plugin.Status.ContainerStatuses[0].ContainerID))
	})
})
