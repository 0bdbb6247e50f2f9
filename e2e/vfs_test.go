//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

const vfPolicy = `virtualFunctions: [{match: {netdevs: [pf0, pf1]}, count: 4}]
softRoCE: {match: [{pfNames: [pf0]}]}
rails: {mode: None}
rules:
- name: vfs
  match: {pfNames: [pf0]}
  interface: {mode: Move, addresses: [{cidrs: [10.60.0.0/24]}]}`

// askForVFs replaces the entries of vfPolicy. For 0 it removes them.
func askForVFs(count int) {
	GinkgoHelper()
	entries := "null"
	if count > 0 {
		entries = fmt.Sprintf(`[{"match": {"netdevs": ["pf0"]}, "count": %d}]`, count)
	}
	policy := &v1alpha1.RDMAPolicy{}
	policy.Name = "vfs"
	Expect(rig.Client.Patch(rig.Ctx, policy, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"virtualFunctions": `+entries+`}}`)))).To(Succeed())
}

// macsOn lists the MACs that a PF has for its VFs.
func macsOn(node rig.Node, pf string) func() []string {
	return func() []string {
		return strings.Fields(node.Run("ip link show " + pf + ` | sed -n 's/^ *vf .*link.ether \([^ ]*\).*/\1/p'`))
	}
}

var _ = Describe("VFs from the policy", Label("sriov", "traffic", "reboot"), Ordered, func() {
	var (
		node, peer rig.Node
		ns         rig.Namespace
		near, far  rig.Pod
		macs       []string
		byHand     string
		since      time.Time
	)
	const handMade = "ip link show pf1 | grep ' vf '; cat /sys/class/net/pf1v*/ifindex"
	vf := rig.Request{Where: `rdma.function == "VF"`}
	offered := func(n rig.Node) rig.Offers { return n.Offers().Where("function", "VF").Where("healthy", true) }
	events := func(n rig.Node) string { return strings.Join(nodeEvents(n, since), "\n") }
	doctor := func(n rig.Node) func() []string { return doctorSays("node", string(n)) }

	BeforeAll(func() {
		node, peer, since = rig.Nodes[0], rig.Nodes[1], time.Now()
		rig.Each(rig.Nodes, func(n rig.Node) { n.Run("ip link set pf0 up; ip link set pf1 up") })
		peer.MakeVFs("pf1", 2, false)
		byHand = peer.Run(handMade)
		rig.Policy("vfs", vfPolicy)
		DeferCleanup(func() {
			askForVFs(0)
			rig.Each(rig.Nodes, func(n rig.Node) { Eventually(macsOn(n, "pf0")).Should(BeEmpty()) })
		})
		ns = rig.NewNamespace()
	})

	It("are created, and carry traffic between nodes with addresses from the same policy", func() {
		Eventually(offered).WithArguments(node).Should(HaveLen(4))
		Eventually(offered).WithArguments(peer).Should(HaveLen(4))
		near, far = ns.ClaimPod("near", node, vf), ns.ClaimPod("far", peer, vf)
		rig.AwaitRunning(near, far)
		server, client := near.Endpoint(), far.Endpoint()
		Expect([]string{server.Address, client.Address}).To(HaveEach(HavePrefix("10.60.0.")))
		Expect(rig.RPing(server, client)).To(Succeed())

		macs = macsOn(node, "pf0")()
		Expect(near.Run("cat /sys/class/net/rdma0/address")).To(BeElementOf(macs))
		Expect(macsOn(peer, "pf0")()).To(And(HaveLen(4), HaveEach(Not(BeElementOf(macs)))))
		Expect(events(node)).To(ContainSubstring("RDMAVirtualFunctions: PF pf0 (0000:44:00.0) now has 4 VFs"))
	})

	It("are refused where someone else has made VFs, or the card allows fewer", func() {
		Expect(events(peer)).To(MatchRegexp(`RDMAVirtualFunctions: PF pf1 .* someone else made its VFs`))
		Expect(doctor(peer)()).To(ContainElement(finding("virtual-functions", "pf1 (0000:84:00.0)", "sriov_numvfs")))
		Eventually(macsOn(node, "pf1")).Should(HaveLen(4))
		askForVFs(8)
		Eventually(events).WithArguments(node).Should(MatchRegexp(`RDMAVirtualFunctions: PF pf0 .* asks for 8: the card allows at most 7`))
		Expect(doctor(node)()).To(ContainElement(finding("virtual-functions", "pf0 (0000:44:00.0)", "Lower the count to 7")))
		Expect(offered(node)).To(HaveLen(4))
		Eventually(macsOn(node, "pf1")).Should(BeEmpty(), "pf1 is no longer in the policy")
		Eventually(events).WithArguments(node).Should(ContainSubstring("PF pf1 (0000:84:00.0) now has 0 VFs"))
	})

	It("are previewed by inspect", func() {
		cmd := exec.Command("kubectl-rdma", "inspect", "node", string(node), "--policy", "-")
		cmd.Stdin = strings.NewReader("{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: p}, " +
			"spec: {virtualFunctions: [{match: {netdevs: [pf*, mgmt0]}, count: 4}]}}")
		out, err := cmd.CombinedOutput()
		Expect(string(out), err).To(And(
			MatchRegexp(`pf0 +4 +4 +keep`), MatchRegexp(`pf1 +0 +4 +create`), MatchRegexp(`PF mgmt0 .* carries a default route`)))
	})

	It("wait for a running pod before they go from 4 to 7, and say so", func() {
		askForVFs(7)
		Eventually(events).WithArguments(node).Should(ContainSubstring("waits to go from 4 to 7 VFs: claim %s/near holds VF", ns))
		Expect(doctor(node)()).To(ContainElement(finding("virtual-functions", "waits to go from 4 to 7")))
		Eventually(offered).WithArguments(node).Should(HaveLen(1), "the idle VFs are not withdrawn")
		Expect(rig.RPing(near.Endpoint(), far.Endpoint())).To(Succeed())
		Expect(macsOn(node, "pf0")()).To(Equal(macs))

		far.Delete()
		Eventually(offered).WithArguments(peer).Should(HaveLen(7))
		Expect(doctor(peer)()).NotTo(ContainElement(finding("virtual-functions")))
	})

	It("come back after a reboot with the same MACs, for the pod that has one", func() {
		far = ns.ClaimPod("far-again", peer, vf)
		node.Reboot()
		Expect(macsOn(node, "pf0")()).To(Equal(macs), "the plugin was ready before the VFs")
		Eventually(func() (string, error) { return near.Try("cat /sys/class/net/rdma0/address") }).Should(BeElementOf(macs))
		rig.AwaitRunning(near, far)
		Expect(rig.RPing(near.Endpoint(), far.Endpoint())).To(Succeed())
		ns.Empty()
		Eventually(offered).WithArguments(node).Should(HaveLen(7))
		Expect(macsOn(node, "pf0")()[:4]).To(Equal(macs))
	})

	It("go with their entry and return the same, while those made by hand stay", func() {
		askForVFs(0)
		rig.Each(rig.Nodes, func(n rig.Node) {
			Eventually(macsOn(n, "pf0")).Should(BeEmpty())
			Eventually(offered).WithArguments(n).Should(BeEmpty())
		})
		askForVFs(4)
		Eventually(offered).WithArguments(node).Should(HaveLen(4))
		Expect(macsOn(node, "pf0")()).To(Equal(macs))
		Expect(node.Run("cat /sys/class/net/pf?/device/sriov_drivers_autoprobe")).To(Equal("1\n1"))
		Expect(peer.Run(handMade)).To(Equal(byHand))
	})
})
