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

func onHostNetwork(pod *corev1.Pod) { pod.Spec.HostNetwork = true }

var _ = Describe("Isolated VFs", Label("traffic", "exclusive", "sriov", "reboot"), Ordered, func() {
	var (
		node, peer rig.Node
		ns         rig.Namespace
		before     rig.Offers
		far        rig.Pod
		pods       []rig.Pod
		traffic    stream
	)
	vf := rig.Request{Class: "isolated.dra.rdma", Where: `rdma.function == "VF"`}
	vfs := func() rig.Offers { return node.Offers().Where("function", "VF") }

	BeforeAll(func() {
		node, peer = rig.Nodes[0], rig.Nodes[1]
		const rules = "\nrules: [{name: vfs, match: {functions: [vf]}, interface: {mode: Move, $IPAM}}]"
		policyOn(node, "softRoCE: {match: [{functions: [VF]}]}"+rules)
		policyOn(peer, "softRoCE: {match: [{functions: [VF]}, {netdevs: [pf1]}]}"+rules)
		// SetExclusive notes the offers, so the new device must be among them by then.
		pf1 := peer.Run("basename $(readlink /sys/class/net/pf1/device)")
		Eventually(func() rig.Offers { return peer.Offers().Where("pciAddress", pf1).Where("healthy", true) }).ShouldNot(BeEmpty())
		rig.SetExclusive(node, peer)
		node.MakeVFs("pf0", 4, false)
		node.MakeVFs("pf1", 4, false)
		peer.MakeVFs("pf0", 1, false)
		ns = rig.NewNamespace()
	})

	It("get their Soft-RoCE devices from the policy, also after a reboot", func() {
		Eventually(peer.NICs).Should(ContainElement(HaveField("Netdev", "pf1")))
		Eventually(func() rig.Offers { return vfs().Where("healthy", true).Where("access", "Isolated") }).Should(HaveLen(8))
	})

	It("go to a pod that starts alone without a retry", Label("starts"), func() {
		expectCleanStarts(ns, node, vf)
	})

	It("all go to one pod without a Warning", Label("starts"), func() {
		all := vf
		all.Count = 8
		pod := ns.ClaimPod("eight", node, all, neverRestarts)
		DeferCleanup(ns.Empty)
		rig.AwaitRunning(pod)
		Expect(pod.Devices()).To(HaveLen(8))
		Expect(listWarnings(ns)).NotTo(ContainElement(HavePrefix("eight:")))
	})

	It("carry NCCL's traffic from the pod's address", Label("nccl"), func() {
		DeferCleanup(ns.Empty)
		expectNCCLFromOwnAddresses(startPair(ns, "nccl", vf, rig.WithNCCL), 1)
	})

	It("stay published, unchanged, while pods hold six of the eight", func() {
		Eventually(func() int {
			return strings.Count(node.Run("rdma link"), "state ACTIVE")
		}).Should(Equal(10), "the VFs' links are not all up")
		Eventually(func() rig.Offers { return vfs().Where("rateGbps", -1) }).Should(BeEmpty())
		before = node.Offers()
		far = ns.ClaimPod("far", peer, vf)
		for i := range 6 {
			pods = append(pods, ns.ClaimPod(fmt.Sprint("holder-", i), node, vf))
		}
		rig.AwaitRunning(append(pods, far)...)
		Expect(strings.Count(node.Run("rdma link"), "link ")).To(Equal(4), "six devices should have left the host")
		Consistently(node.Offers).Should(BeComparableTo(before))
	})

	It("show each pod its own device alone, and carry its traffic", func() {
		seen := map[string]bool{}
		for _, pod := range pods {
			// The name is that of the RDMA device, then of the one that the pod can open, then of the one it is told.
			names := strings.Fields(pod.Run(`rdma link | cut -d' ' -f2 | cut -d/ -f1; ibv_devinfo | grep hca_id | cut -f2; echo $RDMA_DEVICES`))
			Expect(names).To(HaveExactElements(names[0], names[0], names[0]))
			address := pod.Claim().Status.Allocation.Devices.Results[0].Device[len("pci-"):][:len("0000-00-00-0")]
			Expect(names[0]).To(ContainSubstring(strings.ReplaceAll(address, "-", "_")))
			seen[names[0]] = true
		}
		Expect(seen).To(HaveLen(6))
		Expect(rig.WriteBW(far.Endpoint(), pods[1].Endpoint())).To(Succeed())
		traffic = startStream(far.Endpoint(), pods[0].Endpoint())
	})

	It("stay published and keep their traffic through kill -9 and a kubelet restart", func() {
		node.KillPlugin()
		Expect(node.Offers()).To(BeComparableTo(before))
		traffic.expectFlowing()
		node.RestartKubelet()
		Eventually(node.Offers).Should(BeComparableTo(before))
		Consistently(node.Offers).Should(BeComparableTo(before))
		traffic.expectFlowing()
	})

	It("are refused to a hostNetwork pod, and stay where they are for adminAccess", func() {
		refused := ns.ClaimPod("host", node, vf, onHostNetwork)
		admin := ns.ClaimPod("admin", node, rig.Request{Where: vf.Where, Count: 8, AdminAccess: true}, onHostNetwork)
		Eventually(refused.Events).Should(ContainSubstring("is isolated, and pod host has no network namespace"))
		rig.AwaitRunning(admin)
		Expect(admin.CharDevices()).To(HaveLen(8*2 + 1))
		Expect(strings.Count(node.Run("rdma link"), "link ")).To(Equal(4))
		traffic.expectFlowing()
		pods = append(pods, refused, admin)
	})

	It("all come back, are allocated again, and work", func() {
		for _, pod := range pods {
			Expect(rig.Client.Delete(rig.Ctx, pod.Object())).To(Succeed())
		}
		expectNoClaimsOn(node)
		Expect(node.Run("ls /sys/class/net | grep -c '^pf[01]v[0-3]$'")).To(Equal("8"))
		Expect(node.Offers()).To(BeComparableTo(before))
		four := vf
		four.Count = 4
		pods = []rig.Pod{ns.ClaimPod("again-0", node, four), ns.ClaimPod("again-1", node, four)}
		rig.AwaitRunning(pods...)
		server := far.Endpoint()
		for _, pod := range pods {
			devices := pod.Devices()
			Expect(devices).To(HaveLen(4))
			for _, device := range devices {
				Expect(rig.PingPong(server, pod.EndpointOn(device))).To(Succeed())
			}
		}
	})

	It("are all still published when the checkpoint is truncated or deleted", func() {
		names := func(offers rig.Offers) (names []string) {
			for _, o := range offers.Where("function", "VF") {
				names = append(names, o.Pool+"/"+o.Name)
			}
			return names
		}
		for _, damage := range []string{"truncate -s 50 $dir/*.json $dir/claims/*", "rm -r $dir"} {
			node.SignalPlugin("STOP")
			node.Run("dir=" + checkpointDir + "; " + damage)
			// Without the old slices, whatever appears is the new plugin's work.
			for _, slice := range node.Slices() {
				rig.Delete(&slice)
			}
			node.KillPlugin()
			Eventually(func() []string { return names(node.Offers()) }).Should(Equal(names(before)))
		}
		// With the checkpoint went the record of their leases.
		DeferCleanup(func() { node.Run("rm -rf " + checkpointDir + "/../ipam") })
	})
})

var _ = Describe("After a reboot into exclusive netns mode", Label("exclusive", "sriov", "reboot"), func() {
	It("a pod that could not open its device does not start, and is told why", func() {
		node := rig.Nodes[0]
		policyOn(node, "rules: [{name: moved, pool: moved, access: Dedicated, match: {netdevs: [data1]}, interface: {mode: Move, $IPAM}}]")
		ns := rig.NewNamespace()
		pods := []rig.Pod{ns.ClaimPod("shared", node, rig.On(node.NICs()[0])), ns.ClaimPod("moved", node, awaitPool(ns, node, "moved", 1))}
		rig.AwaitRunning(pods...)
		rig.SetExclusive(node)
		DeferCleanup(ns.Empty)
		for _, pod := range pods {
			Eventually(pod.Events).Should(ContainSubstring("netns mode has changed"))
			Expect(pod.Try("true")).Error().To(HaveOccurred())
		}
		Consistently(node.Run).WithArguments("ip -o link; ls /var/run/cdi").Should(And(ContainSubstring("data1"), Not(ContainSubstring("claim_"))))
	})
})
