//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// uninstallChart returns once the driver's pods have gone. The chart comes back when the spec ends or calls the result.
func uninstallChart() (install func()) {
	GinkgoHelper()
	values := filepath.Join(GinkgoT().TempDir(), "values.yaml")
	Expect(os.WriteFile(values, helm("get", "values", "dra-driver-rdma", "--output=yaml"), 0o600)).To(Succeed())
	install = sync.OnceFunc(func() {
		helm("install", "dra-driver-rdma", "../helm/dra-driver-rdma", "--values", values, "--skip-crds", "--wait", "--timeout=10m")
		rig.Each(rig.Nodes, func(n rig.Node) { n.AwaitPlugin() })
	})
	DeferCleanup(install)
	helm("uninstall", "dra-driver-rdma")
	Eventually(func() ([]corev1.Pod, error) {
		var pods corev1.PodList
		err := rig.Client.List(rig.Ctx, &pods, client.InNamespace("dra-driver-rdma"))
		return pods.Items, err
	}).Should(BeEmpty())
	return install
}

var _ = Describe("Uninstalling with claims in use", Label("upgrade", "traffic", "rxe-netns"), func() {
	It("disturbs no pod, and loses no device", func() {
		node := rig.Nodes[0]
		nics := node.NICs()
		policyOn(node, "rules: [{name: all, access: Dedicated}]")
		Eventually(func() rig.Offers { return node.Offers().Where("access", "Dedicated") }).Should(HaveLen(2))
		state := func() (string, error) {
			return node.Try(fmt.Sprintf("for n in %s %s; do ip -4 -br address show $n; ip route show dev $n; done; rdma link | sort", nics[0].Netdev, nics[1].Netdev))
		}
		before, err := state()
		Expect(err).NotTo(HaveOccurred())
		ns := rig.NewNamespace()
		ends, stays := ns.ClaimPod("ends", node, rig.On(nics[0])), ns.ClaimPod("stays", node, rig.On(nics[1]))
		rig.AwaitRunning(ends, stays)

		install := uninstallChart()

		By("ending one pod and using the other while there is no driver")
		namespaces := func() int { return len(strings.Fields(node.Run("ls /var/run/netns | grep ^cni-"))) }
		count := namespaces()
		Expect(rig.Client.Delete(rig.Ctx, ends.Object())).To(Succeed())
		Eventually(namespaces).Should(Equal(count - 1))
		Expect(rig.PingPong(stays.Endpoint(), stays.Endpoint())).To(Succeed())
		Expect(ends.Object().DeletionTimestamp).NotTo(BeNil())

		By("getting both devices back as they were, once it is installed again")
		install()
		ns.Empty()
		Eventually(state).Should(Equal(before))
		expectNoClaimsOn(node)
	})
})
