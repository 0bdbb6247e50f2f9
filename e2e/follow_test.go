//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

const prepareFailed = "FailedPrepareDynamicResources"

var _ = Describe("FollowGPUs", Label("gpu"), Ordered, ContinueOnFailure, func() {
	var (
		node, peer rig.Node
		nodes      []rig.Node
	)
	BeforeAll(func() {
		nodes = rig.Nodes[:2]
		node, peer = nodes[0], nodes[1]
		installDevicePlugin(nodes...)
	})

	// holdInPrepare creates a pod under a plugin that is stopped, and returns once kubelet has called Prepare.
	holdInPrepare := func(ns rig.Namespace, name string) rig.Pod {
		GinkgoHelper()
		node.SignalPlugin("STOP")
		DeferCleanup(node.SignalPlugin, "CONT")
		pod := ns.ClaimPod(name, node, ticket, withGPUs(1))
		Eventually(node.Try).WithArguments("cat /var/lib/kubelet/dra_manager_state").Should(ContainSubstring(string(pod.Object().UID)))
		return pod
	}

	// inTurn starts a pod for each GPU. Each node's first runs before its second is created, so that it has the last GPU.
	inTurn := func(ns rig.Namespace, known switches) map[string][]rig.Pod {
		GinkgoHelper()
		byGPU := map[string][]rig.Pod{}
		for _, name := range []string{"first", "second"} {
			pods := []rig.Pod{ns.ClaimPod(name, node, ticket, withGPUs(1)), ns.ClaimPod(name+"-peer", peer, ticket, withGPUs(1))}
			rig.AwaitRunning(pods...)
			for _, pod := range pods {
				gpu := known.expectOwnRails(pod).gpus[0]
				byGPU[gpu] = append(byGPU[gpu], pod)
			}
		}
		Expect(byGPU).To(And(HaveLen(2), HaveEach(HaveLen(2))))
		return byGPU
	}

	Context("with shared NICs", func() {
		var (
			ns    rig.Namespace
			known switches
		)
		BeforeAll(func() {
			rig.Policy("follow", followGPUs)
			rig.Each(nodes, func(n rig.Node) { awaitTickets(n, "Shared") })
			ns, known = rig.NewNamespace(), readSwitches(nodes...)
		})

		It("rests on kubelet allocating GPUs before Prepare, and making the sandbox after it", func() {
			DeferCleanup(ns.Empty)
			before := devicePluginLog(node)
			pod := holdInPrepare(ns, "order")
			Expect(strings.TrimPrefix(devicePluginLog(node), before)).To(ContainSubstring("allocated"))
			Expect(node.Run("ctr --namespace k8s.io containers list --quiet 'labels.\"io.kubernetes.pod.name\"==order'")).To(BeEmpty())
			node.SignalPlugin("CONT")
			rig.AwaitRunning(pod)
			Expect(node.Run("ctr --namespace k8s.io containers list --quiet 'labels.\"io.kubernetes.pod.name\"==order'")).NotTo(BeEmpty())
			Expect(pod.Events()).NotTo(ContainSubstring(prepareFailed), "the first Prepare did not find the GPU")
			known.expectOwnRails(pod)
		})

		It("gives two pods on each node the NIC on their own GPU's switch, and passes traffic over it", Label("traffic"), func() {
			for _, pods := range inTurn(ns, known) {
				Expect(rig.PingPong(pods[0].Endpoint(), pods[1].Endpoint())).To(Succeed())
			}
			nics := node.NICs()
			Expect(heldDevices(node)).To(Equal(map[string][]string{"first": {nics[1].PCIAddress}, "second": {nics[0].PCIAddress}}))
			Eventually(claimData).WithArguments(ns.Pod("first")).
				Should(And(ContainSubstring(nics[1].PCIAddress), ContainSubstring(standInGPUs(node)[1]), Not(ContainSubstring(nics[0].PCIAddress))))
			Expect(doctorSaysOf(ns.Pod("first"))()).NotTo(ContainElement(ContainSubstring("gpu-across-sockets")))
		})

		It("goes on doing so after a kubelet restart", Label("restart"), func() {
			ns.Pod("second").Delete()
			first := ns.Pod("first")
			container := first.Object().Status.ContainerStatuses[0].ContainerID
			node.RestartKubelet()
			Eventually(func() int { return strings.Count(devicePluginLog(node), "registered") }).Should(BeNumerically(">", 1))
			next := ns.ClaimPod("next", node, ticket, withGPUs(1))
			rig.AwaitRunning(next)
			Expect(known.expectOwnRails(next)).NotTo(Equal(known.expectOwnRails(first)))
			Expect(first.Object().Status.ContainerStatuses[0].ContainerID).To(Equal(container))
		})

		It("gives a second pod on a claim nothing, a pod without a GPU nothing, and a pod with two GPUs both rails", func() {
			ns.Empty()
			owner := ns.ClaimPod("owner", node, ticket, withGPUs(1))
			both := ns.ClaimPod("both", peer, ticket, withGPUs(2))
			without := ns.ClaimPod("without", peer, ticket)
			rig.AwaitRunning(owner, both)
			joiner := ns.CreatePod("joiner", node, rig.WithClaim("owner"), withGPUs(1))
			Expect(known.expectOwnRails(both).nics).To(HaveLen(2))
			Eventually(without.Events).Should(ContainSubstring("it has no GPU"))
			Expect(doctorSaysOf(without)()).To(ContainElement(finding("not-prepared", "it has no GPU")))
			Eventually(waitingMessage(joiner)).Should(ContainSubstring("serves no other pod"))
			owner.Delete()
			touch(joiner)
			Consistently(joiner.Phase).Should(Equal(corev1.PodPending))
			Expect(without.Phase()).To(Equal(corev1.PodPending))
		})

		It("runs the example", func() {
			ns.Empty()
			ns.ApplyExample("gpu-device-plugin.yaml")
			DeferCleanup(func() {
				// Or it would replace the pods that the namespace's clean-up deletes.
				Expect(rig.Clientset.AppsV1().Deployments(string(ns)).Delete(rig.Ctx, "model-server", metav1.DeleteOptions{})).To(Succeed())
			})
			var list corev1.PodList
			Eventually(func() ([]corev1.Pod, error) {
				err := rig.Client.List(rig.Ctx, &list, client.InNamespace(ns))
				return list.Items, err
			}).Should(HaveLen(2))
			for _, pod := range list.Items {
				rig.AwaitRunning(ns.Pod(pod.Name))
				known.expectOwnRails(ns.Pod(pod.Name))
			}
		})
	})

	Context("with dedicated VFs", Label("sriov", "rxe-netns"), func() {
		const rules = "\nrules: [{name: vfs, match: {functions: [VF]}, interface: {mode: Move, $IPAM}}, {name: rest, access: None}]"
		var (
			ns    rig.Namespace
			known switches
			vfs   []string
		)
		BeforeAll(func() {
			for _, n := range nodes {
				policyOn(n, followGPUs+rules)
				n.MakeVFs("pf0", 1, true)
				n.MakeVFs("pf1", 1, true)
			}
			rig.Each(nodes, func(n rig.Node) { awaitTickets(n, "Dedicated") })
			DeferCleanup(rig.Each, nodes, expectNoClaimsOn)
			ns, known = rig.NewNamespace(), readSwitches(nodes...)
			vfs = strings.Fields(node.Run("basename -a $(readlink /sys/class/net/pf[01]v0/device)"))
		})

		It("gives pods their own GPU's VF with an address, and names it in the metrics", Label("traffic"), func() {
			before := node.Offers()
			for _, pods := range inTurn(ns, known) {
				Expect(rig.RPing(pods[0].Endpoint(), pods[1].Endpoint())).To(Succeed())
			}
			Expect(node.Offers().Where("type", "follow").Where("healthy", true).Shares()).To(Equal(before.Shares()))
			Expect(heldDevices(node)).To(Equal(map[string][]string{"first": {vfs[1]}, "second": {vfs[0]}}))
			metrics := scrape(node)
			Expect(metrics.value("device_healthy", "pod", "first", "device_id", vfs[1]+"-rxe")).To(Equal(1.0))
			Expect(metrics.value("device_healthy", "pod", "second", "device_id", vfs[0]+"-rxe")).To(Equal(1.0))
		})

		It("disturbs no pod and books nothing twice when a node leaves the mode and comes back", Label("traffic"), func() {
			first := ns.Pod("first")
			traffic := startStream(first.Endpoint(), ns.Pod("first-peer").Endpoint())
			ns.Pod("second").Delete()
			rails := func() rig.Offers { return node.Offers().Where("type", "rail") }

			changePolicy(node, "rails: {mode: Auto}")
			Eventually(rails).Should(HaveExactElements(HaveField("Attributes", HaveKeyWithValue("rail", 0))))
			direct := ns.ClaimPod("direct", node, rig.Request{Class: "rail.dra.rdma"})
			rig.AwaitRunning(direct)
			Expect(node.Offers().Shares()).To(Equal(2), "a rail and a ticket, both held")

			changePolicy(node, "rails: {mode: FollowGPUs}")
			late := ns.ClaimPod("late", node, ticket, withGPUs(1))
			Eventually(late.Events).Should(ContainSubstring("is held by claim %s/direct", ns))
			Expect(direct.Endpoint().Own).To(BeTrue())
			direct.Delete()
			touch(late)
			rig.AwaitRunning(late)
			known.expectOwnRails(late)
			traffic.expectFlowing()
			Expect(first.Object().Status.ContainerStatuses).To(HaveExactElements(HaveField("RestartCount", BeZero())))
		})

		It("does not pass a VF on to a second pod on the claim", func() {
			ns.Pod("late").Delete()
			joiner := ns.CreatePod("joiner", node, rig.WithClaim("first"), withGPUs(1))
			Eventually(waitingMessage(joiner)).Should(ContainSubstring("serves no other pod"))
			ns.Pod("first").Delete()
			Eventually(joiner.Events).Should(MatchRegexp("RDMANotReady: .*serves no other pod"))
			Expect(node.Run("ls /sys/class/net")).To(And(ContainSubstring("pf0v0"), ContainSubstring("pf1v0")))
			Expect(joiner.Phase()).To(Equal(corev1.PodPending))
		})

		It("never gives a wrong VF, nor one twice, in 50 random creations and deletions", func() {
			ns.Empty()
			random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
			type holder struct {
				rig.Pod
				node rig.Node
				gpus int
				has  equipment
			}
			var running []holder
			for steps := 0; steps < 50; {
				// New pods are created while those that they replace are still ending.
				free := map[rig.Node]int{node: 2, peer: 2}
				running = slices.DeleteFunc(running, func(h holder) bool {
					if random.IntN(4) == 0 {
						free[h.node] -= h.gpus
						return false
					}
					steps++
					Expect(rig.Client.Delete(rig.Ctx, h.Object())).To(Succeed())
					return true
				})
				for _, n := range nodes {
					for free[n] > 0 {
						gpus := min(free[n], 1+random.IntN(5)/4)
						free[n] -= gpus
						steps++
						running = append(running, holder{Pod: ns.ClaimPod(fmt.Sprint("random-", steps), n, ticket, withGPUs(int64(gpus))), node: n, gpus: gpus})
					}
				}
				holders := map[string]string{}
				for i := range running {
					h := &running[i]
					rig.AwaitRunning(h.Pod)
					if h.has.nics == nil {
						h.has = known.expectOwnRails(h.Pod)
					}
					for _, nic := range h.has.nics {
						Expect(holders).NotTo(HaveKey(nic), "%s has it too", h.Name)
						holders[nic] = h.Name
					}
				}
			}
		})
	})

	Context("with dedicated NICs", func() {
		var (
			ns    rig.Namespace
			known switches
		)
		BeforeAll(func() {
			policyOn(node, followGPUs+"\nrules: [{name: all, access: Dedicated, interface: {mode: None}}]")
			awaitTickets(node, "Dedicated")
			ns, known = rig.NewNamespace(), readSwitches(node)
		})

		It("gives the right NIC after the plugin is killed during Prepare", Label("restart"), func() {
			DeferCleanup(ns.Empty)
			pod := holdInPrepare(ns, "interrupted")
			node.KillPlugin()
			Eventually(pod.Events).Should(ContainSubstring(prepareFailed))
			touch(pod)
			rig.AwaitRunning(pod)
			known.expectOwnRails(pod)
		})

		It("follows the other GPU after a reboot, on the same claim", Label("reboot"), func() {
			gpus := standInGPUs(node)
			old := ns.ClaimPod("old", node, ticket, withGPUs(1))
			rig.AwaitRunning(old)
			Expect(known.expectOwnRails(old).gpus).To(Equal(gpus[1:]))

			By("letting kubelet fail the pod, since its device plugin is not there after the boot")
			node.Reboot()
			Eventually(old.Phase).Should(Equal(corev1.PodFailed))
			startDevicePlugin(node, gpus)
			replacement := ns.CreatePod("replacement", node, rig.WithClaim("old"), withGPUs(1))
			rig.AwaitRunning(replacement)
			Expect(known.expectOwnRails(replacement).gpus).To(Equal(gpus[:1]))

			By("giving the failed pod's NIC to another claim")
			other := ns.ClaimPod("other", node, ticket, withGPUs(1))
			rig.AwaitRunning(other)
			Expect(known.expectOwnRails(other).gpus).To(Equal(gpus[1:]))
		})
	})
})
