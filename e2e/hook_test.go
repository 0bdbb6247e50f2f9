//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// applyVLANPool gives pods a VLAN on the node's first NIC, and leaves the second without a rule.
func applyVLANPool(node rig.Node) (rig.Namespace, rig.Request) {
	GinkgoHelper()
	policyOn(node, fmt.Sprintf("rules: [{name: one, pool: one, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [100], $IPAM}}]",
		node.NICs()[0].Netdev))
	ns := rig.NewNamespace()
	return ns, awaitPool(ns, node, "one", 1)
}

func neverRestarts(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }

// expectOwnGIDIndex checks that the pod's variables name the GID of its own address.
func expectOwnGIDIndex(pod rig.Pod) {
	GinkgoHelper()
	expectEquipped(pod)
	Expect(pod.Run("echo $RDMA_INTERFACES $NCCL_IB_GID_INDEX")).To(Equal("rdma0 " + pod.Endpoint().GIDIndex))
}

// runOnNodeUntil repeats script on node five times a second, until the spec ends or calls the result.
func runOnNodeUntil(node rig.Node, prefix, script string) (stop func()) {
	GinkgoHelper()
	const flag = "/run/e2e-repeat"
	stop = sync.OnceFunc(func() { node.Run("rm -f " + flag) })
	DeferCleanup(stop)
	node.Run(fmt.Sprintf(`touch %[1]s; %[2]s sh -c 'for i in $(seq 1500); do [ -e %[1]s ] || break; %[3]s; sleep 0.2; done' </dev/null >/dev/null 2>&1 &`,
		flag, prefix, script))
	return stop
}

var _ = Describe("A pod with restartPolicy Never starts with its own GID", Label("restart", "rxe-netns"), func() {
	var (
		node    rig.Node
		ns      rig.Namespace
		request rig.Request
	)
	BeforeEach(func() {
		node = rig.Nodes[1]
		DeferCleanup(expectNoClaimsOn, node)
		ns, request = applyVLANPool(node)
	})

	It("after the plugin is killed and the host gets an address while its hook waits", func() {
		// The lock of host-local's leases holds the attach in the middle.
		leases := checkpointDir + "/../ipam/dra-rdma"
		node.Run("mkdir -p " + leases)
		unlockLeases := runOnNodeUntil(node, "flock "+leases+"/lock", "true")
		pod := ns.ClaimPod("pod", node, request, neverRestarts, exitsUnlessEquipped)
		Eventually(node.Try).WithArguments("pgrep -f '^rdma-hook check'").ShouldNot(BeEmpty())

		netdev := node.NICs()[0].Netdev
		node.SignalPlugin("KILL")
		DeferCleanup(func() { node.Run("ip address del 10.12.0.1/32 dev " + netdev) })
		node.Run("ip address add 10.12.0.1/32 dev " + netdev)
		unlockLeases()
		expectOwnGIDIndex(pod)
		Expect(pod.Run("cat /var/run/kubernetes.io/dra-device-attributes/resourceclaims/pod/rdma/dra.rdma-metadata.json")).
			To(ContainSubstring(pod.Endpoint().Address + "/16"))
		node.ReplacePlugin()
	})

	It("after its sandbox is replaced", func() {
		// Kubelet creates no container until the ConfigMap exists.
		pod := ns.ClaimPod("pod", node, request, neverRestarts, exitsUnlessEquipped, func(pod *corev1.Pod) {
			source := &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "late"}}
			pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: source}}
		})
		getAttachedSandbox := func() string {
			return node.Run(`grep -hs '"ready":true' ` + checkpointDir + `/claims/* | grep -oE '"sandbox":."id":"[0-9a-f]+' | cut -d'"' -f6`)
		}
		Eventually(getAttachedSandbox).ShouldNot(BeEmpty())
		first := getAttachedSandbox()
		node.Run("ctr -n k8s.io task kill -s KILL " + first)
		Eventually(getAttachedSandbox).ShouldNot(BeElementOf("", first))
		ns.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}")
		expectOwnGIDIndex(pod)
	})
})

// startsAfterInitContainer holds the pod in an init container until /dev/shm/go exists. Each run of its main container
// then appends the value of variable to /dev/shm/runs.
func startsAfterInitContainer(variable string) rig.PodOption {
	return func(pod *corev1.Pod) {
		hold := rig.Container("init")
		hold.Command = []string{"sh", "-c", "trap exit TERM; until [ -e /dev/shm/go ]; do sleep 1; done"}
		pod.Spec.InitContainers = []corev1.Container{hold}
		pod.Spec.Containers[0].Command = []string{"sh", "-c", `echo "[$` + variable + `]" >>/dev/shm/runs; trap exit TERM; sleep infinity & wait`}
	}
}

var _ = DescribeTable("No container runs without its variables while the plugin", Label("restart", "rxe-netns"), func(signal, refusal string) {
	node := rig.Nodes[1]
	DeferCleanup(expectNoClaimsOn, node)
	ns, request := applyVLANPool(node)
	vlan := ns.ClaimPod("vlan", node, request, startsAfterInitContainer("NCCL_IB_GID_INDEX"))
	plain := ns.ClaimPod("plain", node, rig.On(node.NICs()[1]), startsAfterInitContainer("UCX_IB_ROCE_REACHABILITY_MODE"))
	for _, pod := range []rig.Pod{vlan, plain} {
		Eventually(pod.In("init").Try).WithArguments("echo running").Should(Equal("running"))
	}
	Eventually(limitOf(vlan)).Should(BeEmpty())

	// The first signal reaches the plugin that serves. The later ones keep kubelet's replacements from serving.
	node.SignalPlugin(signal)
	if signal == "STOP" {
		DeferCleanup(func() { node.Run("pkill -CONT -x rdma-plugin || true") })
	} else {
		node.Run("while pgrep -x rdma-plugin >/dev/null; do sleep 0.1; done")
	}
	stopSignals := runOnNodeUntil(node, "", "pkill -"+signal+" -x rdma-plugin")
	for _, pod := range []rig.Pod{vlan, plain} {
		pod.In("init").Run("(sleep 1; touch /dev/shm/go) </dev/null >/dev/null 2>&1 &")
	}
	for _, pod := range []rig.Pod{vlan, plain} {
		Eventually(pod.Events).Should(MatchRegexp(refusal))
	}
	stopSignals()
	node.Run("sleep 1; pkill -CONT -x rdma-plugin || true")
	if signal != "STOP" {
		node.ReplacePlugin()
	}

	rig.AwaitRunning(vlan, plain)
	Eventually(plain.Try).WithArguments("cat /dev/shm/runs").Should(Equal("[all]"))
	index, err := strconv.Atoi(vlan.Endpoint().GIDIndex)
	Expect(err).NotTo(HaveOccurred())
	Eventually(vlan.Try).WithArguments("cat /dev/shm/runs").Should(Equal(fmt.Sprintf("[%d]", index)))
},
	// runc passes on the hook's words, and crun only its name.
	Entry("hangs, and the runtime drops it", "STOP", "lacks the variables|error executing hook .*rdma-hook"),
	Entry("is killed", "KILL", "lacks the variables|error executing hook .*rdma-hook"),
	Entry("has stopped with no successor", "TERM", "unresolvable CDI devices"),
)
