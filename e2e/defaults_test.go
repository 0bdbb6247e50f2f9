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

// asRoot gives the first container the user root, with the runtime's default capabilities.
func asRoot(pod *corev1.Pod) {
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(0))}
}

func inUserNamespace(pod *corev1.Pod) { pod.Spec.HostUsers = new(false) }

// withoutTCP is for the lab's VFs, which report a lower speed than a pod's veth.
func withoutTCP(pod *corev1.Pod) {
	container := &pod.Spec.Containers[0]
	container.Env = append(container.Env, corev1.EnvVar{Name: "UCX_TLS", Value: "^tcp"})
}

var _ = Describe("A root container", Label("defaults", "sriov", "rxe-netns", "traffic", "libraries"), func() {
	It("has umad only on a dedicated VF, and UCX uses the soft devices that the plugin has named", func() {
		for _, node := range rig.Nodes {
			node.MakeVFs("pf0", 1, false)
			DeferCleanup(func() { node.Run("ip address flush pf1 scope global") })
			node.Run(fmt.Sprintf("ip address add 10.13.0.%s/24 dev pf1", strings.TrimPrefix(string(node), "node-")))
			policyOn(node, `softRoCE: {match: [{functions: [VF]}, {netdevs: [pf1]}]}
rules:
- {name: soft, pool: soft, shares: 1, match: {netdevs: [pf1]}}
- {name: vf, pool: vf, match: {functions: [VF]}, interface: {mode: Move, $IPAM}}`)
		}
		ns := rig.NewNamespace()
		for pool, wantUMAD := range map[string]bool{"soft": false, "vf": true} {
			awaitPool(ns, rig.Nodes[0], pool, 1)
			pods := startPair(ns, pool, awaitPool(ns, rig.Nodes[1], pool, 1), asRoot, withoutTCP)
			_, err := pods.client.Try("exec 3<>$(ls /dev/infiniband/umad* || echo /no/umad)")
			Expect(err == nil).To(Equal(wantUMAD), "opening umad in pool %s: %v", pool, err)
			pods.expectRDMA(rig.UCX)
		}
	})
})

var _ = Describe("A pod with its own user namespace", Label("defaults", "traffic", "userns"), func() {
	It("passes traffic, and reads its device metadata", func() {
		ns := rig.NewNamespace()
		pod := ns.ClaimPod("pod", rig.Nodes[0], rig.Request{}, asRoot, inUserNamespace)
		rig.AwaitRunning(pod)
		Expect(pod.Run("cat /proc/self/uid_map")).NotTo(ContainSubstring("4294967295"))
		Expect(rig.PingPong(pod.Endpoint(), pod.Endpoint())).To(Succeed())
		Expect(pod.Run("cat /var/run/kubernetes.io/dra-device-attributes/resourceclaims/pod/*/*.json")).To(ContainSubstring("ibdevs"))
	})
})

// rxe has no raw queue pairs, so no claim in the lab has this rule. The spec gives it to the installed hook itself.
var _ = Describe("The hook's rule for raw packets", Label("defaults", "userns"), func() {
	It("refuses, of the runtime's real containers, only the one with NET_RAW and no other privilege", func() {
		node, ns := rig.Nodes[0], rig.NewNamespace()
		pods := []rig.Pod{
			ns.CreatePod("root", node, asRoot),
			ns.CreatePod("dropped", node),
			ns.CreatePod("user-namespace", node, asRoot, inUserNamespace),
			ns.CreatePod("host-network", node, asRoot, func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }),
			ns.CreatePod("privileged", node, func(pod *corev1.Pod) {
				pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
			}),
		}
		rig.AwaitRunning(pods...)
		var refused []string
		for _, pod := range pods {
			_, id, _ := strings.Cut(pod.Object().Status.ContainerStatuses[0].ContainerID, "://")
			output := node.Run(fmt.Sprintf(`bundle=/run/containerd/io.containerd.runtime.v2.task/k8s.io/%s
				echo "{\"pid\": $(cat $bundle/init.pid), \"bundle\": \"$bundle\"}" |
					%s/../rdma-hook check '{"withoutDevices": true, "rawPackets": {}}' 2>&1 || true`, id, checkpointDir))
			if output != "" {
				Expect(output).To(ContainSubstring("NET_RAW"))
				refused = append(refused, pod.Name)
			}
		}
		Expect(refused).To(ConsistOf("root"))
	})
})
