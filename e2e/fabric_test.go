//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// fabricReport is what `test -o json` prints.
type fabricReport struct {
	Result string
	Rounds int
	Ports  []struct {
		Node, Name, Ibdev, Result, Reason string
		Gbps                              float64
	}
	Faults []struct {
		Kind, Message string
		Ports         []struct{ Node, Name string }
	}
}

// results has a line like "node-1 rail 0 passed" for each port.
func (r fabricReport) results() (lines []string) {
	for _, p := range r.Ports {
		lines = append(lines, strings.Join([]string{p.Node, p.Name, p.Result}, " "))
	}
	return lines
}

var _ = Describe("kubectl rdma test", Label("traffic", "fabric"), Ordered, ContinueOnFailure, func() {
	var (
		a, b rig.Node
		ns   rig.Namespace
	)
	BeforeAll(func() { a, b = rig.Nodes[0], rig.Nodes[1] })

	newNamespace := func() {
		ns = rig.NewNamespace()
		ns.Apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}", ns))
	}
	start := func(flags ...string) *gexec.Session {
		GinkgoHelper()
		args := append([]string{"test", string(a), string(b), "--namespace", string(ns), "--image", rig.WorkloadImage}, flags...)
		session, err := gexec.Start(exec.Command("kubectl-rdma", args...), GinkgoWriter, GinkgoWriter)
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(func() { session.Kill() })
		return session
	}
	// finish also holds the command to having left nothing behind at the moment when it ends.
	finish := func(session *gexec.Session, status int) string {
		GinkgoHelper()
		Eventually(session).WithTimeout(2 * rig.Patience).Should(gexec.Exit())
		var pods corev1.PodList
		var claims resourceapi.ResourceClaimList
		Expect(rig.Client.List(rig.Ctx, &pods, client.InNamespace(ns))).To(Succeed())
		Expect(rig.Client.List(rig.Ctx, &claims, client.InNamespace(ns))).To(Succeed())
		Expect(pods.Items).To(BeEmpty())
		Expect(claims.Items).To(BeEmpty())
		Expect(session.ExitCode()).To(Equal(status))
		out, err := io.ReadAll(session.Out)
		Expect(err).NotTo(HaveOccurred())
		return string(out)
	}
	run := func(status int, flags ...string) (report fabricReport) {
		GinkgoHelper()
		Expect(json.Unmarshal([]byte(finish(start(append(flags, "-o", "json")...), status)), &report)).To(Succeed())
		return report
	}
	onBoth := func(results ...string) (lines []string) {
		for _, node := range []rig.Node{a, b} {
			for _, result := range results {
				lines = append(lines, fmt.Sprint(node, " ", result))
			}
		}
		return lines
	}

	Context("on rails", Label("gpu"), func() {
		// slowest is the lowest rate on the sound fabric. It is capped, since a guest's rate goes with the host's load.
		var slowest float64
		BeforeAll(func() {
			rig.Policy("stand-in-gpus", `rails: {accelerators: [{vendor: "1234", deviceID: "11e8"}]}`)
			for _, node := range []rig.Node{a, b} {
				Eventually(func() rig.Offers { return node.Offers().Where("type", "rail") }).Should(HaveLen(2))
			}
			newNamespace()
		})

		It("passes a sound fabric", func() {
			report := run(0)
			Expect(report.results()).To(Equal(onBoth("rail 0 passed", "rail 1 passed")))
			Expect(report.Faults).To(BeEmpty())
			Expect(report.Rounds).To(Equal(2))
			slowest = 0.03
			for _, port := range report.Ports {
				slowest = min(slowest, port.Gbps)
			}
			Expect(slowest).To(BeNumerically(">", 0))
		})

		It("names both ends of a rail that drops its traffic while its link is up", func() {
			nic := b.NICs()[1]
			DeferCleanup(func() { b.Run("nft delete table inet fabric") })
			b.Run(fmt.Sprintf(`nft 'add table inet fabric
				add chain inet fabric in { type filter hook input priority 0; }
				add rule inet fabric in iifname %s udp dport 4791 drop'`, nic.Netdev))
			out := finish(start(), 2)
			Expect(b.Offers().On(nic).Where("healthy", false)).To(BeEmpty())
			Expect(out).To(MatchRegexp(`(?m)^%s +[0-9.]+ +FAULT\n%s +[0-9.]+ +FAULT$`, a, b))
			Expect(strings.Count(out, "\nFAULT ")).To(Equal(1))
			Expect(out).To(MatchRegexp(`\nFAULT  %s rail 1 %s, %s rail 1 %s  .*two nodes cannot tell which end`, a, a.NICs()[1].Device, b, nic.Device))
			Expect(out).NotTo(ContainSubstring("rail 0"))
		})

		It("finds a rail that is under --min-gbps", func() {
			Expect(slowest).To(BeNumerically(">", 0), "this goes by the rate that the first spec has measured")
			netdev := a.NICs()[0].Netdev
			DeferCleanup(func() { a.Run("tc qdisc del dev " + netdev + " root") })
			a.Run(fmt.Sprintf("tc qdisc add dev %s root tbf rate %.0fbit burst 16k limit 8m", netdev, slowest/6*1e9))
			report := run(2, "--min-gbps", fmt.Sprint(slowest/3))
			Expect(report.results()).To(Equal(onBoth("rail 0 fault", "rail 1 passed")))
			Expect(report.Faults).To(HaveExactElements(HaveField("Message", ContainSubstring("traffic is under"))))
		})
	})

	Context("on NICs", func() {
		It("does not test with an image that cannot be pulled", func() {
			newNamespace()
			report := run(1, "--image", "localhost/no-such-image:1")
			Expect(report.results()).To(Equal(onBoth("nic 0 not-tested", "nic 1 not-tested")))
			Expect(report.Ports).To(HaveEach(HaveField("Reason", HavePrefix("the image cannot be pulled"))))
			Expect(report.Faults).To(BeEmpty())
		})

		It("leaves nothing behind after Ctrl-C", func() {
			newNamespace()
			session := start()
			Eventually(session.Err).Should(gbytes.Say("Round 1 "))
			session.Signal(os.Interrupt)
			Expect(finish(session, 1)).To(ContainSubstring("Ports: 0 passed, 0 at fault, 4 not tested"))
			Expect(string(session.Err.Contents())).To(HaveSuffix("loopbacks: 0)\nDeleting the pods\nerror: the test stopped early: it was interrupted\n"))
		})

		It("tests dedicated NICs, which move into its pods", Label("rxe-netns"), func() {
			rig.Policy("dedicated", "rules: [{name: all, access: Dedicated}]")
			for _, node := range []rig.Node{a, b} {
				Eventually(func() rig.Offers { return node.Offers().Where("access", "Dedicated") }).Should(HaveLen(2))
			}
			newNamespace()
			Expect(run(0).results()).To(Equal(onBoth("nic 0 passed", "nic 1 passed")))
		})

		It("sends from built-in addresses, in the policy's traffic class", Label("rxe-netns", "pci"), func() {
			ns = applyRailsExample()
			// This hook comes before a packet is handed to a pod's interface.
			DeferCleanup(func() { b.Run("nft delete table netdev fabric") })
			b.Run(fmt.Sprintf(`nft 'add table netdev fabric
				add chain netdev fabric in { type filter hook ingress device %s priority 0; }
				add rule netdev fabric in udp dport 4791 ip dscp 26 ip daddr 10.11.1.0/24 counter'`, b.NICs()[1].Netdev))
			Expect(run(0).results()).To(Equal(onBoth("nic 0 passed", "nic 1 passed")))
			Expect(b.Run("nft list table netdev fabric")).To(MatchRegexp(`counter packets [1-9]\d\d`))
		})

		It("sends from the pods' own addresses, and leaves a job's NIC alone", Label("rxe-netns"), func() {
			for i, node := range []rig.Node{a, b} {
				rig.Policy("vlan-"+string(node), fmt.Sprintf(`nodeSelector: {matchLabels: {kubernetes.io/hostname: %s}}
rules:
- name: vlan
  match: {netdevs: [%s]}
  interface:
    mode: VLAN
    vlans: [300]
    ipam: {type: static, addresses: [{address: 10.30.0.%d/24}]}`, node, node.NICs()[1].Netdev, i+1), node)
				Eventually(func() int { return node.Offers().On(node.NICs()[1]).Shares() }).Should(Equal(1))
			}
			job := rig.NewNamespace().ClaimPod("job", a, rig.On(a.NICs()[0]))
			rig.AwaitRunning(job)
			// Only traffic between the pods' addresses gets through.
			DeferCleanup(func() { b.Run("nft delete table inet fabric") })
			b.Run(`nft 'add table inet fabric
				add chain inet fabric in { type filter hook input priority 0; }
				add rule inet fabric in ip daddr != 10.30.0.2 udp dport 4791 drop'`)
			newNamespace()
			report := run(1)
			Expect(report.results()).To(Equal(onBoth("nic 0 not-tested", "nic 1 passed")))
			Expect(report.Ports[0].Reason).To(ContainSubstring("busy: claim %s/job", job.Namespace))
			Expect(job.Phase()).To(Equal(corev1.PodRunning))
		})
	})
})
