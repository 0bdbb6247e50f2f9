//go:build e2e

package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("Doctor, on pods that are set up wrongly", Label("doctor"), Ordered, ContinueOnFailure, func() {
	var (
		node                             rig.Node
		nic                              rig.NIC
		none, unnamed, wrong, privileged rig.Pod
	)
	BeforeAll(func() {
		node = rig.Nodes[1]
		nic = node.NICs()[0]
		policyOn(node, "rules: [{name: tight, pool: tight, shares: 2, memlock: 8Mi, match: {netdevs: ["+nic.Netdev+"]}}]")
		ns := rig.NewNamespace()
		tight := awaitPool(ns, node, "tight", 2)
		none = ns.CreatePod("none", rig.Nodes[0])
		unnamed = ns.CreatePod("unnamed", rig.Nodes[0], rig.WithClaim(ns.Claim("unnamed", rig.Request{})),
			func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Claims = nil })
		wrong = ns.ClaimPod("wrong", node, tight, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Env = []corev1.EnvVar{
				{Name: "NCCL_IB_GID_INDEX", Value: "0"}, {Name: "UCX_NET_DEVICES", Value: "mlx5_0:1"}, {Name: "NCCL_TOKEN", Value: "not-for-doctor"},
			}
		})
		privileged = ns.CreatePod("privileged", node, func(pod *corev1.Pod) {
			pod.Spec.HostNetwork = true
			pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))}
		})
		rig.AwaitRunning(none, unnamed, wrong, privileged)
	})

	It("names a missing claim, and one that the container does not name", func() {
		Expect(none.Devices()).To(BeEmpty())
		Expect(doctorSaysOf(none)()).To(ConsistOf(finding("no-claim")))
		Expect(unnamed.Devices()).To(BeEmpty())
		Expect(doctorSaysOf(unnamed)()).To(ConsistOf(finding("claim-not-named", "claims: [{name: unnamed}]")))
	})

	It("names wrong variables, a low memlock and the lack of an interface", func() {
		Expect(wrong.Run("ulimit -l")).To(Equal("8192"))
		Expect(doctorSaysOf(wrong)()).To(ConsistOf(
			finding("wrong-gid", "NCCL_IB_GID_INDEX=0", "link-local", "Use GID index "+wrong.Endpoint().GIDIndex+" "),
			finding("wrong-device", "UCX_NET_DEVICES="+nic.Device+":1"),
			finding("low-memlock", "8Mi"),
			finding("no-interface", nic.Device)))
	})

	It("reports in a survey only the pods that have a claim", func() {
		Expect(doctorSays()()).To(ConsistOf(finding("claim-not-named"), finding("wrong-gid"), finding("wrong-device"), finding("low-memlock")))
	})

	It("is told no variable that has nothing to do with RDMA", func() {
		plugin := node.AwaitPlugin()
		Expect(runKubectl("exec", "-n", plugin.Namespace, plugin.Name, "--", "/usr/bin/rdma-hook", "get", "/report?pod=claimed")).To(
			And(ContainSubstring("mlx5_0:1"), Not(ContainSubstring("not-for-doctor"))))
	})

	It("names a device that was created after the container started", Label("sriov"), func() {
		Expect(doctorSaysOf(privileged)()).To(BeEmpty())
		rig.RestoreOffers()
		DeferCleanup(func() { node.Run("rdma link delete late0") })
		node.Run("rdma link add late0 type rxe netdev pf0")
		Expect(privileged.Run("rdma link")).To(ContainSubstring("late0"))
		Expect(privileged.Devices()).NotTo(ContainElement("late0"))
		Expect(doctorSaysOf(privileged)()).To(ConsistOf(finding("stale-dev", "late0")))
	})

	It("names a host without rdma_ucm", Label("modules"), func() {
		rig.RestoreOffers()
		DeferCleanup(func() { node.Run("modprobe rdma_ucm") })
		node.Run("rmmod rdma_ucm")
		Expect(doctorSaysOf(privileged)()).To(ConsistOf(finding("no-rdma-cm")))
		Eventually(doctorSays("node", string(node))).Should(ContainElement(finding("no-rdma-cm")))
	})
})

var _ = Describe("A plugin that starts without the modules that pods need", Label("modules", "restart"), func() {
	It("loads them", func() {
		node := rig.Nodes[1]
		rig.RestoreOffers()
		DeferCleanup(func() { node.Run("modprobe -a rdma_ucm ib_umad") })
		node.Run("rmmod rdma_ucm ib_umad")
		node.ReplacePlugin()
		Eventually(node.Run).WithArguments("ls /sys/module").Should(And(ContainSubstring("rdma_ucm"), ContainSubstring("ib_umad")))
		policyOn(node, "rules: [{name: umad, pool: umad, shares: 1, umad: true}]")
		ns := rig.NewNamespace()
		pod := ns.ClaimPod("pod", node, awaitPool(ns, node, "umad", 2))
		rig.AwaitRunning(pod)
		Expect(pod.CharDevices()).To(ContainElements("rdma_cm", HavePrefix("umad")))
	})
})

var _ = Describe("Doctor, on a node", Label("doctor"), func() {
	It("names a GPU whose NIC is across sockets, and a claim that only rails could serve", Label("sriov"), func() {
		node := rig.Nodes[0]
		nics := node.NICs()
		policyOn(node, fmt.Sprintf(`rails: {accelerators: [{vendor: "1234", deviceID: "11e8"}]}
rules: [{name: unused, access: None, match: {netdevs: [%s]}}, {name: rest, access: Dedicated}]`, nics[1].Netdev))
		Eventually(node.Offers).Should(HaveExactElements(HaveField("Attributes", HaveKeyWithValue("type", "rail"))))
		Expect(doctorSays("node", string(node))()).To(ConsistOf(finding("gpu-across-sockets", "on NUMA node 1", nics[0].Device)))
		Expect(doctorSaysOf(rig.NewNamespace().ClaimPod("general", node, rig.Request{}))()).To(ConsistOf(finding("all-on-rails")))
	})

	It("names a runtime that has NRI off", Label("restart"), func() {
		node := rig.Nodes[1]
		DeferCleanup(func() {
			Eventually(func() diagnosis { return runDoctor("node", string(node)) }).Should(And(HaveField("Findings", BeEmpty()), HaveField("Skipped", BeEmpty())))
		})
		turnOffNRI(node)
		Eventually(doctorSays("node", string(node))).Should(ConsistOf(finding("nri-off", "nri.sock")))
	})

	It("names a node that the plugin does not run on", Label("restart"), func() {
		node := rig.Nodes[1]
		daemonSet := []string{"daemonset/dra-driver-rdma-plugin", "--namespace", node.AwaitPlugin().Namespace}
		patch := func(spec string) {
			runKubectl(append([]string{"patch", "--type=merge", "--patch", `{"spec": ` + spec + "}"}, daemonSet...)...)
		}
		strategy := runKubectl(append([]string{"get", "-o", "jsonpath={.spec.updateStrategy}"}, daemonSet...)...)
		rig.RestoreOffers()
		DeferCleanup(func() {
			patch(`{"updateStrategy": ` + strategy + `, "template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": null}}}}`)
			node.AwaitPlugin()
		})
		// With OnDelete, the other node keeps its pod.
		patch(fmt.Sprintf(`{"updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
			"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": %q}}}}`, rig.Nodes[0]))
		Eventually(doctorSays("node", string(node))).Should(ConsistOf(finding("no-plugin", "no plugin runs on node "+string(node))))
	})
})
