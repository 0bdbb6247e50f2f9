//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("The examples", Label("smoke", "traffic"), func() {
	It("pass RDMA traffic between unprivileged pods on two nodes", func() {
		ns := rig.NewNamespace()
		ns.ApplyExample("claim-template.yaml")
		ns.ApplyExample("claim.yaml")
		server, client, single := ns.Pod("server"), ns.Pod("client"), ns.Pod("single")
		rig.AwaitRunning(server, client, single)

		Expect(server.Node()).NotTo(Equal(client.Node()))
		Expect(server.Run("grep -E '^(Uid|CapBnd)' /proc/self/status")).To(MatchRegexp(`Uid:\s+1000\s.*\nCapBnd:\s+0+$`))
		Expect(single.Devices()).To(HaveLen(1))
		from, to := client.Endpoint(), server.Endpoint()
		Expect(rig.PingPong(to, from)).To(Succeed())
		Expect(rig.WriteBW(to, from)).To(Succeed())
	})
})

var _ = Describe("A node with two shared devices", Label("smoke"), Ordered, ContinueOnFailure, func() {
	var (
		node                           rig.Node
		nics                           []rig.NIC
		first, second, without, broken rig.Pod
	)
	BeforeAll(func() {
		node = rig.Nodes[0]
		nics = node.NICs()
		Expect(nics).To(HaveLen(2))
		ns := rig.NewNamespace()
		broken = ns.ClaimPod("broken", node, rig.Request{Config: `"interfaceNmae": "net1"`})
		first = ns.ClaimPod("first", node, rig.On(nics[0]), rig.WithSidecar("sidecar"))
		second = ns.ClaimPod("second", node, rig.On(nics[1]))
		without = ns.CreatePod("without", node)
		rig.AwaitRunning(first, second, without)
	})

	It("offers each to several claims", func() {
		for _, nic := range nics {
			offers := node.Offers().On(nic).Where("access", "Shared").Where("healthy", true)
			// 8 slots, or 128 shares where the cluster has consumable capacity.
			Expect([]int{len(offers), offers.Shares()}).To(BeElementOf([]int{8, 8}, []int{1, 128}), nic.Device)
		}
	})

	It("gives each pod the device of its claim and no other", func() {
		for i, pod := range []rig.Pod{first, second} {
			Expect(pod.Devices()).To(ConsistOf(nics[i].Device))
			Expect(pod.CharDevices()).To(ConsistOf(append(charDevicesOf(node, nics[i]), "rdma_cm")))
		}
	})

	It("gives nothing to a pod or a sidecar without the claim", func() {
		for _, pod := range []rig.Pod{without, first.In("sidecar")} {
			Expect(pod.Devices()).To(BeEmpty())
			Expect(pod.CharDevices()).To(BeEmpty())
		}
	})

	It("fails only the claim whose config is invalid, and names the field", func() {
		Eventually(broken.Events).Should(ContainSubstring("interfaceNmae"))
		Expect(broken.Phase()).To(Equal(corev1.PodPending))
	})
})

var _ = Describe("A shared device", Label("traffic"), func() {
	It("serves as many pods as it has shares, and the next once one has gone", func() {
		node := rig.Nodes[0]
		nic := node.NICs()[0]
		rig.Policy("two-shares", "rules: [{name: all, access: Shared, shares: 2}]")
		Eventually(func() int { return node.Offers().On(nic).Shares() }).Should(Equal(2))

		ns := rig.NewNamespace()
		a, b := ns.ClaimPod("a", node, rig.On(nic)), ns.ClaimPod("b", node, rig.On(nic))
		rig.AwaitRunning(a, b)
		extra := ns.ClaimPod("extra", node, rig.On(nic))
		Eventually(extra.Events).Should(ContainSubstring("cannot allocate all claims"))
		Expect(rig.PingPong(a.EndpointOn(nic.Device), b.EndpointOn(nic.Device))).To(Succeed())
		Expect(extra.Node()).To(BeEmpty())

		a.Delete()
		rig.AwaitRunning(extra)
		Expect(extra.Devices()).To(ConsistOf(nic.Device))
	})
})

var _ = Describe("A device created after the plugin started", Label("traffic", "sriov"), func() {
	It("is published and serves the next pod, with nothing restarted", func() {
		node := rig.Nodes[1]
		plugin := node.AwaitPlugin()
		rig.RestoreOffers()
		DeferCleanup(func() { node.Run("ip address flush pf0 scope global; rdma link delete late0") })
		node.Run("ip address add 10.12.0.2/24 dev pf0; rdma link add late0 type rxe netdev pf0")
		nic := node.NICs()[0]
		Expect(nic.Device).To(Equal("late0"))

		pod := rig.NewNamespace().ClaimPod("late", node, rig.On(nic))
		rig.AwaitRunning(pod)
		end := pod.Endpoint()
		Expect(end.Device).To(Equal("late0"))
		Expect(rig.PingPong(end, end)).To(Succeed())
		Expect(node.AwaitPlugin().Status.ContainerStatuses[0].ContainerID).To(Equal(plugin.Status.ContainerStatuses[0].ContainerID))
	})
})

// charDevicesOf asks the node's kernel for the nodes that a shared device gives by default: its uverbs node.
func charDevicesOf(node rig.Node, nic rig.NIC) []string {
	GinkgoHelper()
	return strings.Fields(node.Run(fmt.Sprintf("cd /sys/class; grep -lx %s infiniband_verbs/uverbs*/ibdev | cut -d/ -f2", nic.Device)))
}
