//go:build e2e

package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// exitsUnlessEquipped makes a container that starts without a working device end at once, with status 42.
func exitsUnlessEquipped(pod *corev1.Pod) {
	pod.Spec.Containers[0].Command = []string{"sh", "-c",
		"ip address show rdma0 | grep -q 10.40 && ibv_devinfo >/dev/null || exit 42; trap exit TERM; sleep infinity & wait"}
}

func expectEquipped(pod rig.Pod) {
	GinkgoHelper()
	rig.AwaitRunning(pod)
	Expect(pod.Endpoint().Own).To(BeTrue())
	if last := pod.Object().Status.ContainerStatuses[0].LastTerminationState.Terminated; last != nil {
		Expect(last.ExitCode).NotTo(BeEquivalentTo(42), "a container ran without its device")
	}
}

var _ = Describe("A container never runs without its device", Label("restart", "rxe-netns"), Ordered, func() {
	var (
		node    rig.Node
		ns      rig.Namespace
		request rig.Request
		first   rig.Pod
	)
	BeforeAll(func() {
		node = rig.Nodes[1]
		policyOn(node, fmt.Sprintf("rules: [{name: one, pool: one, access: Dedicated, match: {netdevs: [%s]}, interface: {mode: Macvlan, $IPAM}}]",
			node.NICs()[0].Netdev))
		DeferCleanup(expectNoClaimsOn, node)
		ns = rig.NewNamespace()
		request = awaitPool(ns, node, "one", 1)
	})
	freeze := func() {
		node.SignalPlugin("STOP")
		DeferCleanup(node.SignalPlugin, "CONT")
	}

	It("when the plugin hangs after Prepare, and is then killed", func() {
		// Without its CNI plugin the sandbox cannot start, which holds the pod just after Prepare.
		const restore = "cd /opt/cni/bin; [ -e ptp ] || mv ptp.away ptp"
		DeferCleanup(func() { node.Run(restore) })
		node.Run("cd /opt/cni/bin; mv ptp ptp.away")
		first = ns.ClaimPod("first", node, request, exitsUnlessEquipped)
		Eventually(first.Events).Should(ContainSubstring("FailedCreatePodSandBox"))
		freeze()
		node.Run(restore)
		Eventually(waitingMessage(first)).Should(ContainSubstring("unresolvable CDI devices"))
		node.KillPlugin()
		expectEquipped(first)
		Expect(first.Object().Status.ContainerStatuses[0].RestartCount).To(BeZero())
	})

	It("when the sandbox is replaced while the plugin is down", func() {
		container := func() string { return first.Object().Status.ContainerStatuses[0].ContainerID }
		old := container()
		freeze()
		node.Run(`ctr -n k8s.io task kill -s KILL $(grep -oE '"sandbox":."id":"[0-9a-f]+' ` + checkpointDir + `/claims/* | cut -d'"' -f6)`)
		// runc passes on the hook's words, and crun only its name.
		Eventually(first.Events).Should(MatchRegexp("attached to another pod or an earlier sandbox|error executing hook .*rdma-hook"))
		node.SignalPlugin("CONT")
		// The event can come while the status still shows the old container running.
		Eventually(container).ShouldNot(Equal(old))
		expectEquipped(first)
	})

	It("when a second pod names the same claim", func() {
		second := ns.CreatePod("second", node, rig.WithClaim("first"), exitsUnlessEquipped)
		Eventually(waitingMessage(second)).Should(ContainSubstring("is attached to pod first, and serves one pod at a time"))
		expectEquipped(first)
		first.Delete()
		expectEquipped(second)
		Expect(second.Object().Status.ContainerStatuses[0].RestartCount).To(BeZero())
		second.Delete()
	})

	It("when the pod before it was deleted by force and still runs", func() {
		stubborn := ns.ClaimPod("stubborn", node, request, func(pod *corev1.Pod) {
			pod.Spec.TerminationGracePeriodSeconds = new(int64(15))
			pod.Spec.Containers[0].Command = []string{"sleep", "infinity"} // As process 1, it ignores SIGTERM.
		})
		rig.AwaitRunning(stubborn)
		next := ns.ClaimPod("next", node, request, exitsUnlessEquipped)
		// The first deletion starts the grace period, and the second frees the claim in the middle of it.
		object := stubborn.Object()
		Expect(rig.Client.Delete(rig.Ctx, object)).To(Succeed())
		Eventually(stubborn.Events).Should(ContainSubstring("Killing"))
		Expect(rig.Client.Delete(rig.Ctx, object, client.GracePeriodSeconds(0))).To(Succeed())
		Eventually(next.Events).Should(ContainSubstring("is still held by claim " + string(ns) + "/stubborn"))
		expectEquipped(next)
	})
})

var _ = Describe("A pod with its own interface gets no new container without its variables", Label("restart", "rxe-netns"), func() {
	var (
		node rig.Node
		pod  rig.Pod
	)
	BeforeEach(func() {
		node = rig.Nodes[1]
		ns, request := applyVLANPool(node)
		pod = ns.ClaimPod("pod", node, request, exitsUnlessEquipped)
		rig.AwaitRunning(pod)
	})
	expectVariables := func() {
		GinkgoHelper()
		Eventually(func() int32 { return pod.Object().Status.ContainerStatuses[0].RestartCount }).Should(BeEquivalentTo(1))
		expectOwnGIDIndex(pod)
	}

	It("while the runtime has NRI off", func() {
		turnOn := turnOffNRI(node)
		Eventually(node.Run).WithArguments("ls /var/run/cdi").ShouldNot(ContainSubstring("claim_" + string(pod.Claim().UID)))
		node.Run(killContainer(pod))
		Eventually(waitingMessage(pod)).Should(ContainSubstring("unresolvable CDI devices"))

		By("giving a pod without an interface its essential variables through CDI, less its own")
		plain := pod.Namespace.ClaimPod("plain", node, rig.On(node.NICs()[1]), func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "OMPI_MCA_opal_common_ucx_devices", Value: "mine"}}
		})
		rig.AwaitRunning(plain)
		Expect(plain.Run("echo $UCX_IB_ROCE_REACHABILITY_MODE $OMPI_MCA_opal_common_ucx_devices")).To(Equal("all mine"))
		turnOn()
		expectVariables()
	})

	It("when the plugin is too slow for that very container", Label("nri-validation", "smoke"), func() {
		node.SignalPlugin("STOP")
		DeferCleanup(node.SignalPlugin, "CONT")
		// The plugin goes on as soon as the runtime has hung up.
		node.Run(`connections=$(ss -Hx | grep -c /nri.sock); ` + killContainer(pod) + `
			for i in $(seq 300); do [ $(ss -Hx | grep -c /nri.sock) = $connections ] || break; sleep 0.2; done
			pkill -CONT -x rdma-plugin`)
		expectVariables()
		// The first is from the failure policy, and the second from a runtime that knows only validators.
		Expect(pod.Events()).To(MatchRegexp("plugin 50-dra.rdma failed to handle CreateContainer|validator plugin 50-dra.rdma failed"))
	})
})
