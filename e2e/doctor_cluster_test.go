//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("Doctor and inspect, across the cluster", Label("doctor"), func() {
	It("name an MTU that differs within a subnet", func() {
		node := rig.Nodes[1]
		nic := node.NICs()[0]
		Expect(doctorSays()()).To(BeEmpty())
		before := node.Run("cat /sys/class/net/" + nic.Netdev + "/mtu")
		other := "9000"
		if before != "1500" {
			other = "1500"
		}
		DeferCleanup(func() {
			node.Run("ip link set " + nic.Netdev + " mtu " + before)
			Eventually(doctorSays()).Should(BeEmpty())
		})
		node.Run("ip link set " + nic.Netdev + " mtu " + other)
		mismatch := func(nic rig.NIC) OmegaMatcher {
			return finding("mtu-mismatch", nic.Device, nic.Netdev, "MTU 9000", "MTU 1500", "NICs in ")
		}
		// Two nodes tie. Doctor then names the smaller MTU, unless it is asked about one node.
		smaller := nic
		if other == "9000" {
			smaller = rig.Nodes[0].NICs()[0]
		}
		Eventually(doctorSays()).Should(ConsistOf(mismatch(smaller)))
		Expect(doctorSays("node", string(node))()).To(ConsistOf(mismatch(nic)))
	})

	It("show a node's rails and distances, and try a policy on it", Label("sriov"), func() {
		node := rig.Nodes[0]
		nics := node.NICs()
		policyOn(node, `rails: {accelerators: [{vendor: "1234", deviceID: "11e8"}]}`)
		Eventually(func() rig.Offers { return node.Offers().Where("type", "rail") }).Should(HaveLen(2))
		table := runKubectl("rdma", "inspect", "node", string(node))
		Expect(table).To(And(
			MatchRegexp(`Devices of: +node %s\n`, node),
			MatchRegexp(`\n%s +%s .* %s .*in a rail\n`, nics[1].Device, nics[1].PCIAddress, nics[1].Netdev),
			MatchRegexp(`\n1 +\S+ +%s +\w+ +yes\n`, nics[1].Device),
			MatchRegexp(`\nGPU0 .*\*.* system\n`)))

		file := filepath.Join(GinkgoT().TempDir(), "policy.yaml")
		Expect(os.WriteFile(file, fmt.Appendf(nil, `{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: trial},
  spec: {nodeSelector: {matchLabels: {kubernetes.io/hostname: %s}}, rules: [{name: spare, access: None, match: {netdevs: [%s]}}]}}`,
			node, nics[0].Netdev), 0o600)).To(Succeed())
		Expect(runKubectl("rdma", "inspect", "node", string(node), "--policy", file)).To(
			MatchRegexp(`\n%s .* no: rule spare of RDMAPolicy trial has access: None\n`, nics[0].Device))
	})

	It("find no fault in a start, and then one address on two pods and a misspelt rule", Label("rxe-netns"), func() {
		rig.Policy("everywhere", fmt.Sprintf(`rules:
- {name: typo, match: {netdevs: [dat1]}}
- {name: vlan, pool: vlan, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [100],
   ipam: {type: host-local, ranges: [[{subnet: 10.47.0.0/24, rangeStart: 10.47.0.7, rangeEnd: 10.47.0.7}]]}}}`,
			rig.Nodes[0].NICs()[0].Netdev))
		ns := rig.NewNamespace()
		request := awaitPool(ns, rig.Nodes[0], "vlan", 1)
		var pods []rig.Pod
		for i, node := range rig.Nodes[:2] {
			pod := ns.ClaimPod(fmt.Sprint("pod-", i), node, request)
			Eventually(func() corev1.PodPhase {
				Expect(doctorSaysOf(pod)()).To(Or(BeEmpty(), HaveEach(finding("duplicate-address"))))
				return pod.Phase()
			}).Should(Equal(corev1.PodRunning))
			pods = append(pods, pod)
		}
		twice := finding("duplicate-address", "address 10.47.0.7", "/pod-0 has it", "/pod-1 has it", "in VLAN 100")
		Eventually(doctorSaysOf(pods[0])).Should(ConsistOf(twice))
		// Doctor repeats this condition. A controller whose node has just rebooted waits a minute for its Lease.
		Eventually(runKubectl).WithArguments("get", "rdmapolicy", "everywhere").Should(ContainSubstring("AddressConflict"))
		Expect(doctorSays()()).To(ConsistOf(twice, finding("duplicate-address", "RDMAPolicy everywhere", "host-local"),
			finding("unused-rule", "rule typo", `["dat1"]`)))
	})
})
