//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

func expectRDMACM(server, client rig.Endpoint) {
	GinkgoHelper()
	Expect([]rig.Endpoint{server, client}).To(HaveEach(HaveField("Own", true)), "a pod has no GID of its own")
	Expect(rig.RPing(server, client)).To(Succeed())
	Expect(rig.WriteBW(server, client, "-R")).To(Succeed())
}

var _ = Describe("Pods with their own interface on a shared NIC", Label("traffic", "rxe-netns"), Ordered, func() {
	var (
		node, peer     rig.Node
		ns             rig.Namespace
		request        rig.Request
		server, client rig.Pod
	)
	BeforeAll(func() {
		node, peer = rig.Nodes[0], rig.Nodes[1]
		for _, n := range []rig.Node{node, peer} {
			policyOn(n, fmt.Sprintf("rules: [{name: vlan, pool: vlan, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [100, 101, 102], $IPAM}}]",
				n.NICs()[0].Netdev))
		}
		DeferCleanup(expectNoClaimsOn, node)
		ns = rig.NewNamespace()
		awaitPool(ns, peer, "vlan", 3)
		request = awaitPool(ns, node, "vlan", 3)
		named := request
		named.Config = `"interfaceName": "fabric"`
		server = ns.ClaimPod("server", node, named, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NCCL_IB_HCA", Value: "mine"}}
			check := rig.Container("init")
			check.Command = []string{"sh", "-ec", "ip address show fabric | grep -q 10.40; ibv_devinfo -v | grep -q ffff:10.40"}
			check.Resources.Claims = []corev1.ResourceClaim{{Name: "server"}}
			pod.Spec.InitContainers = []corev1.Container{check}
		})
		client = ns.ClaimPod("client", peer, request)
		rig.AwaitRunning(server, client)
	})

	It("connect through rdma_cm on their own GIDs", Label("smoke"), func() {
		expectRDMACM(server.Endpoint(), client.Endpoint())
	})

	It("had their GID before the first container started", func() {
		Expect(server.Object().Status.InitContainerStatuses).To(HaveExactElements(HaveField("RestartCount", BeZero())))
	})

	It("are told of it in variables, the metadata file and the claim's status", Label("smoke"), func() {
		own := server.Endpoint()
		Expect(server.Run("echo $RDMA_DEVICES $RDMA_INTERFACES $NCCL_IB_GID_INDEX $NCCL_IB_HCA")).
			To(Equal(own.Device + " fabric " + own.GIDIndex + " mine"))
		Expect(client.Run("echo $NCCL_IB_HCA")).To(Equal("=" + client.Endpoint().Device))
		Expect(server.Run("cat /var/run/kubernetes.io/dra-device-attributes/resourceclaims/server/rdma/dra.rdma-metadata.json")).
			To(And(ContainSubstring(own.Address+"/16"), ContainSubstring(own.Device)))
		Eventually(func() []resourceapi.AllocatedDeviceStatus { return server.Claim().Status.Devices }).Should(HaveExactElements(And(
			HaveField("Conditions", HaveExactElements(HaveField("Reason", "Attached"))),
			HaveField("NetworkData.InterfaceName", "fabric"),
			HaveField("NetworkData.IPs", ConsistOf(own.Address+"/16")))))
	})

	It("get the device and no interface on the host's network", func() {
		pod := ns.ClaimPod("host", node, request, onHostNetwork)
		rig.AwaitRunning(pod)
		Expect(pod.Devices()).To(HaveLen(1))
		Expect(node.Run("ip -o link")).NotTo(ContainSubstring("rdma0"))
		pod.Delete()
	})

	It("lose nothing in an upgrade and a rollback, while more pods start", Label("upgrade"), func() {
		before := node.Offers()
		traffic := startStream(server.Endpoint(), client.Endpoint())
		for i, command := range [][]string{
			{"upgrade", "dra-driver-rdma", "../helm/dra-driver-rdma", "--reuse-values", "--set-string", "plugin.podAnnotations.e2e=" + string(ns)},
			{"rollback", "dra-driver-rdma"},
		} {
			old := node.AwaitPlugin()
			helm(command...)
			// Pods keep coming and going for as long as the old plugin is there.
			for n, replaced := 0, false; !replaced; n++ {
				Expect(n).To(BeNumerically("<", 30), "the plugin is not being replaced")
				replaced = rig.Namespace(old.Namespace).Get(old.Name, &corev1.Pod{}) != nil
				pod := ns.ClaimPod(fmt.Sprintf("during-%d-%d", i, n), node, request)
				rig.AwaitRunning(pod)
				Expect(pod.Run("ulimit -l; echo $RDMA_INTERFACES")).To(Equal("unlimited\nrdma0"))
				Expect(pod.Object().Status.ContainerStatuses[0].RestartCount).To(BeZero())
				Expect(node.Offers()).To(BeComparableTo(before))
				pod.Delete()
			}
			Eventually(func() map[string]string { return peer.AwaitPlugin().Annotations }).Should(Equal(node.AwaitPlugin().Annotations))
			traffic.expectFlowing()
		}
		Expect(strings.Fields(node.Run("ls " + checkpointDir + "/claims"))).To(HaveLen(1))
	})
})

var _ = Describe("Pods with dedicated VFs in shared netns mode", Label("traffic", "sriov"), func() {
	It("connect through rdma_cm, and give the VFs back as they were", func() {
		node, peer := rig.Nodes[0], rig.Nodes[1]
		rig.RestoreOffers()
		for i, n := range []rig.Node{node, peer} {
			n.MakeVFs("pf0", 1, true)
			n.Run(fmt.Sprintf("ip link set pf0v0 mtu 1400; ip address add 10.41.0.%d/24 dev pf0v0; ip route add 10.42.0.0/16 via 10.41.0.254", i+1))
			Eventually(func() rig.Offers { return n.Offers().Where("function", "VF").Where("gid", "routable") }).Should(HaveLen(1))
		}
		state := func() string {
			return node.Run("ip -4 -br address show pf0v0; cat /sys/class/net/pf0v0/mtu; ip route show dev pf0v0; rdma link show rxe_pf0v0/1")
		}
		Eventually(state).Should(And(ContainSubstring("ACTIVE"), Not(ContainSubstring("linkdown"))))
		before := state()
		ns := rig.NewNamespace()
		vf := rig.Request{Where: `rdma.function == "VF" && rdma.access == "Dedicated"`}
		server, client := ns.ClaimPod("server", node, vf), ns.ClaimPod("client", peer, vf)
		rig.AwaitRunning(server, client)
		Expect(server.Endpoint().Address).To(Equal("10.41.0.1"))
		expectRDMACM(server.Endpoint(), client.Endpoint())
		ns.Empty()
		Eventually(state).Should(Equal(before))
	})
})

var _ = Describe("A VF with the name that udev gave it", Label("sriov", "udev"), func() {
	It("has that name again after a pod", func() {
		node := rig.Nodes[0]
		rig.RestoreOffers()
		DeferCleanup(func() { node.Run("lab-vfs pf0 0") })
		node.Run("lab-vfs pf0 1 rxe udev")
		name := func() string { return node.Run("udevadm settle; ls /sys/class/net/pf0/device/virtfn0/net") }
		before := name()
		Expect(before).To(MatchRegexp(`^en\w+v0$`))
		node.Run("ip address add 10.12.0.1/24 dev " + before)
		Eventually(func() rig.Offers { return node.Offers().Where("function", "VF").Where("gid", "routable") }).ShouldNot(BeEmpty())
		ns := rig.NewNamespace()
		pod := ns.ClaimPod("pod", node, rig.Request{Where: `rdma.function == "VF"`})
		rig.AwaitRunning(pod)
		Expect(name()).To(BeEmpty())
		ns.Empty()
		Eventually(name).Should(Equal(before))
	})
})
