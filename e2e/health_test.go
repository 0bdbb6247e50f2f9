//go:build e2e

package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("Operating a node with a dedicated and a shared device", Label("doctor", "traffic", "rxe-netns"), Ordered, ContinueOnFailure, func() {
	var (
		node               rig.Node
		nics               []rig.NIC
		ns                 rig.Namespace
		own, other, sharer rig.Pod
	)
	healthy := func(n rig.Node, nic rig.NIC) func() int {
		return func() int { return len(n.Offers().On(nic).Where("healthy", true)) }
	}
	// Both devices of the first node move into pods, and the second node keeps its shared ones.
	BeforeAll(func() {
		node = rig.Nodes[0]
		nics = node.NICs()
		policyOn(node, "rules: [{name: all, access: Dedicated}]")
		Eventually(func() rig.Offers { return node.Offers().Where("access", "Dedicated") }).Should(HaveLen(2))
		ns = rig.NewNamespace()
		own, other = ns.ClaimPod("own", node, rig.On(nics[0])), ns.ClaimPod("other", node, rig.On(nics[1]))
		sharer = ns.ClaimPod("sharer", rig.Nodes[1], rig.On(rig.Nodes[1].NICs()[0]))
		rig.AwaitRunning(own, other, sharer)
	})

	It("gives doctor nothing to find while it is healthy", func() {
		for _, args := range [][]string{{}, {"node", string(node)}, {"pod", own.Name, "-n", string(ns)}} {
			d := runDoctor(args...)
			Expect(d.Findings).To(BeEmpty())
			Expect(d.Skipped).To(BeEmpty())
		}
	})

	It("shows who holds each device in status", func() {
		table := runKubectl("rdma", "status")
		GinkgoWriter.Println(table)
		Expect(table).To(MatchRegexp(`%s .* %s .* Active +Dedicated +1/1 +%s/own\n`, node, nics[0].PCIAddress, ns))
		Expect(table).To(MatchRegexp(`%s .* Shared +1/\d+ +%s/sharer\n`, rig.Nodes[1], ns))
	})

	It("counts a pod's own traffic, and not its neighbour's", func() {
		sent := func(s scraped, pod rig.Pod) float64 {
			return s.value("port_transmit_packets_total", "namespace", string(ns), "pod", pod.Name, "claim", pod.Name)
		}
		before := scrape(node)
		Expect(rig.PingPong(sharer.Endpoint(), own.Endpoint())).To(Succeed())
		after := scrape(node)
		Expect(sent(after, own) - sent(before, own)).To(BeNumerically(">=", 50))
		Expect(sent(after, other)).To(Equal(sent(before, other)))
		Expect(after.value("device_shares_used", "device", nics[0].Device)).To(Equal(1.0))
		Expect(after.value("operation_duration_seconds", "operation", "attach")).To(BeNumerically(">=", 2))
	})

	It("has doctor explain pods that stay Pending", func() {
		for name, c := range map[string]struct {
			request rig.Request
			want    OmegaMatcher
		}{
			"taken":    {rig.On(nics[0]), finding("all-taken", string(ns)+"/own")},
			"selector": {rig.Request{Where: `rdma.linkLayer == "InfiniBand"`}, finding("no-match", "their linkLayer: Ethernet")},
			"isolated": {rig.Request{Class: "isolated.dra.rdma"}, finding("not-isolated")},
		} {
			pod := ns.ClaimPod(name, node, c.request)
			Expect(doctorSaysOf(pod)()).To(ConsistOf(c.want))
			pod.Delete()
		}
	})

	It("keeps new pods off a device without carrier, tells its holders, and brings it back", Label("carrier"), func() {
		remote, nic := rig.Nodes[1], rig.Nodes[1].NICs()[0]
		node.SetCarrier(nics[1].Netdev, false)
		remote.SetCarrier(nic.Netdev, false)
		Eventually(healthy(remote, nic)).Should(BeZero())
		late := ns.ClaimPod("late", remote, rig.On(nic))
		Eventually(late.Events).Should(ContainSubstring("cannot allocate all claims"))
		Expect(doctorSaysOf(late)()).To(ConsistOf(finding("no-healthy-device", nic.PCIAddress+" is Down")))
		Eventually(sharer.Events).Should(ContainSubstring("RDMADeviceUnhealthy"))
		Expect(doctorSays("node", string(remote))()).To(ContainElement(finding("port-down", nic.Device)))

		By("seeing the port inside a pod's namespace too")
		Eventually(other.Events).Should(ContainSubstring("RDMADeviceUnhealthy"))
		Expect(doctorSaysOf(other)()).To(ConsistOf(finding("port-down")))
		Expect(scrape(node).value("port_state", "pod", other.Name, "state", "Down")).To(Equal(1.0))
		Expect(own.Events()).NotTo(ContainSubstring("RDMADeviceUnhealthy"))
		Expect(late.Node()).To(BeEmpty())

		node.SetCarrier(nics[1].Netdev, true)
		remote.SetCarrier(nic.Netdev, true)
		Eventually(late.Node).Should(Equal(remote))
		for _, holder := range []rig.Pod{sharer, other} {
			Eventually(holder.Events).Should(ContainSubstring("RDMADeviceHealthy"))
			Expect(holder.Object().Status.ContainerStatuses).To(HaveExactElements(HaveField("RestartCount", BeZero())))
			Expect(holder.Phase()).To(Equal(corev1.PodRunning))
		}
	})

	It("has doctor notice that a pod's address is gone, and name the index that works", func() {
		end := own.Endpoint()
		name := own.Run("echo $RDMA_INTERFACES")
		// The second address takes the next GID slot before the first one's is emptied.
		node.Run(fmt.Sprintf(`for ns in $(ls /var/run/netns); do
			ip -n $ns -o address | grep -q ' %[1]s/' || continue
			ip -n $ns address add 192.0.2.1/24 dev %[2]s
			ip -n $ns address flush dev %[2]s to %[1]s
		done`, end.Address, name))
		Eventually(func() string { return own.Endpoint().Address }).Should(Equal("192.0.2.1"))
		Expect(doctorSaysOf(own)()).To(ConsistOf(finding("wrong-gid", "GID "+end.GIDIndex+" is empty", "Use GID index "+own.Endpoint().GIDIndex+" (192.0.2.1)")))
	})
})
