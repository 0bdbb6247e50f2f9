//go:build e2e

package e2e

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// degradedCondition gives the Node's as "status reason: message". It suits Eventually.
func degradedCondition(node rig.Node) func() (string, error) {
	return func() (string, error) {
		object, err := rig.Clientset.CoreV1().Nodes().Get(rig.Ctx, string(node), metav1.GetOptions{})
		for _, c := range object.Status.Conditions {
			if c.Type == "RDMADegraded" {
				return fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message), nil
			}
		}
		return "", err
	}
}

// nodeEvents gives a Node's as "reason: message". Those of earlier specs are left out.
func nodeEvents(node rig.Node, since time.Time) []string {
	GinkgoHelper()
	events, err := rig.Clientset.CoreV1().Events(corev1.NamespaceDefault).List(rig.Ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + string(node)})
	Expect(err).NotTo(HaveOccurred())
	var lines []string
	for _, e := range events.Items {
		if e.LastTimestamp.After(since.Add(-time.Second)) {
			lines = append(lines, e.Reason+": "+e.Message)
		}
	}
	return lines
}

// linkEvents gives those that have happened during the spec. It suits Eventually.
func linkEvents(node rig.Node) func() []string {
	return func() []string { return nodeEvents(node, CurrentSpecReport().StartTime) }
}

var _ = Describe("A degraded link", Label("doctor"), func() {
	It("is reported while it flaps, and no longer once it has been quiet", Label("carrier"), func() {
		node := rig.Nodes[1]
		nic, other := node.NICs()[0], node.NICs()[1]
		offers := func() rig.Offers { return node.Offers().On(nic) }
		all := func(attribute string, value any) OmegaMatcher {
			return HaveEach(HaveField("Attributes", HaveKeyWithValue(attribute, value)))
		}
		const window = 75 * time.Second
		policyOn(node, fmt.Sprintf("health: {windowSeconds: %d}", int(window.Seconds())))
		Eventually(func() string { return runKubectl("rdma", "status", string(node)) }).Should(MatchRegexp(`on +%s `, node))
		Eventually(degradedCondition(node)).Should(HavePrefix("False"))

		By("pulling the cable once")
		node.SetCarrier(nic.Netdev, false)
		named := fmt.Sprintf("%s (%s, %s): ", nic.Device, nic.PCIAddress, nic.Netdev)
		Eventually(degradedCondition(node)).Should(Equal("True LinkDown: " + named + "its port is down"))
		Eventually(linkEvents(node)).Should(ContainElement("RDMALinkDown: " + named + "its port is down"))

		By("and three times more")
		node.Run(fmt.Sprintf("for i in 1 2 3; do lab-carrier %[1]s on; sleep 2; lab-carrier %[1]s off; sleep 2; done; lab-carrier %[1]s on", nic.Netdev))
		Eventually(offers).Should(And(all("degraded", "flapping"), all("healthy", true)))
		Expect(degradedCondition(node)()).To(HavePrefix("True Flapping: " + named))
		Expect(node.Offers().On(other)).To(all("degraded", ""))
		Expect(scrape(node).value("device_degraded", "device", nic.Device, "reason", "flapping")).To(Equal(1.0))
		Expect(doctorSays("node", string(node))()).To(ContainElement(finding("degraded", nic.Device, "gone down 3 times")))

		By("leaving it alone")
		Eventually(offers).WithTimeout(window + rig.Patience).Should(all("degraded", ""))
		Eventually(degradedCondition(node)).Should(HavePrefix("False"))
		Eventually(linkEvents(node)).Should(ContainElement(HavePrefix("RDMALinkRecovered: " + nic.Device)))
	})

	It("is never one that the driver has moved", Label("rxe-netns", "pci"), func() {
		node := rig.Nodes[0]
		nic := node.NICs()[0]
		// A short window has the counters read often. Three moves take far less.
		policyOn(node, "health: {windowSeconds: 240}\nrules: [{name: all, access: Dedicated}]")
		Eventually(func() rig.Offers { return node.Offers().Where("access", "Dedicated") }).Should(HaveLen(2))
		Eventually(degradedCondition(node)).Should(HavePrefix("False"))
		versions := func() (all []string) {
			for _, slice := range node.Slices() {
				all = append(all, slice.ResourceVersion)
			}
			return all
		}
		before, ns := versions(), rig.NewNamespace()
		for i := range 3 {
			pod := ns.ClaimPod(fmt.Sprint("pod-", i), node, rig.On(nic))
			rig.AwaitRunning(pod)
			Expect(node.Run("ls /sys/class/net")).NotTo(ContainSubstring(nic.Netdev))
			pod.Delete()
		}
		Consistently(versions).WithTimeout(20 * time.Second).Should(Equal(before))
		Expect(degradedCondition(node)()).To(HavePrefix("False"))
		Expect(linkEvents(node)()).NotTo(ContainElement(MatchRegexp("^RDMALink(Down|Degraded)")))
	})
})
