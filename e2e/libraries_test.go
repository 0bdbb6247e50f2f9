//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

type program struct {
	name string
	run  func(server, client rig.Pod) error
	// needsInterface is true for a program that connects through rdma_cm, and anyGID for one that no variable steers.
	needsInterface, anyGID bool
}

var programs = []program{
	{name: "ucx_perftest", run: rig.UCX},
	{name: "Open MPI", run: rig.OpenMPI},
	{name: "ib_write_bw", run: rig.Perftest, anyGID: true},
	{name: "ib_write_bw -R", run: rig.PerftestCM, needsInterface: true},
	{name: "fi_pingpong", run: rig.Libfabric, needsInterface: true},
}

// pair is two pods on two nodes.
type pair struct{ server, client rig.Pod }

func startPair(ns rig.Namespace, name string, r rig.Request, options ...rig.PodOption) pair {
	GinkgoHelper()
	p := pair{ns.ClaimPod(name+"-server", rig.Nodes[0], r, options...), ns.ClaimPod(name+"-client", rig.Nodes[1], r, options...)}
	rig.AwaitRunning(p.server, p.client)
	return p
}

func (p pair) expectRDMA(run func(server, client rig.Pod) error) {
	GinkgoHelper()
	before := p.client.SentOverRDMA()
	Expect(run(p.server, p.client)).To(Succeed())
	Expect(p.client.SentOverRDMA()-before).To(BeNumerically(">=", rig.Payload), "the bytes did not go over RDMA")
}

// limitOf is the reason and message of the condition Limited on a pod's first device, once that is Ready.
func limitOf(pod rig.Pod) func() string {
	return func() string {
		devices := pod.Claim().Status.Devices
		if len(devices) == 0 || !meta.IsStatusConditionTrue(devices[0].Conditions, "Ready") {
			return "not ready"
		}
		if c := meta.FindStatusCondition(devices[0].Conditions, "Limited"); c != nil {
			return c.Reason + ": " + c.Message
		}
		return ""
	}
}

// itServesPodsWithoutInterfaces has a spec for each program. Those that need rdma_cm must fail, and be explained.
func itServesPodsWithoutInterfaces(pods *pair, fix string, ucx Labels) {
	for _, p := range programs {
		switch {
		case p.name == "ucx_perftest":
			It("gives RDMA to ucx_perftest 1.22", ucx, func() {
				Expect(pods.client.Run("ucx_info -v")).To(ContainSubstring("Library version: 1.22."), "the workload image was made without micromamba")
				pods.expectRDMA(p.run)
			})
		case !p.needsInterface:
			It("gives RDMA to "+p.name, func() { pods.expectRDMA(p.run) })
		default:
			It("says why "+p.name+" fails", func() {
				if p.name == "fi_pingpong" {
					Expect(p.run(pods.server, pods.client)).To(MatchError(MatchRegexp("No such device|No data available")))
				} else {
					_, err := pods.client.Try("timeout 60 ib_write_bw -R " + pods.server.EndpointOn(firstDevice(pods.server)).Address)
					Expect(err).To(MatchError(MatchRegexp("Unexpected CM event bl blka 1|ADDR_ERROR")))
				}
				Eventually(limitOf(pods.client)).Should(And(HavePrefix("NoInterface: "), ContainSubstring("rdma_cm"), ContainSubstring(fix)))
			})
		}
	}
}

func itServesPodsWithInterfaces(pods *pair) {
	for _, p := range programs {
		It("gives RDMA to "+p.name, func() {
			before := pods.client.SentFromOwnAddress()
			pods.expectRDMA(p.run)
			if !p.anyGID {
				Expect(pods.client.SentFromOwnAddress()-before).To(BeNumerically(">=", rig.Payload), "the bytes came from another's address")
			}
		})
	}
}

func firstDevice(pod rig.Pod) string { return strings.Split(pod.Run("echo $RDMA_DEVICES"), ",")[0] }

// vlanRails gives both NICs of both nodes a VLAN rule. Rail R of node N has the addresses 10.4R.N.x/16.
func vlanRails(more string) {
	GinkgoHelper()
	for n, node := range rig.Nodes[:2] {
		var rules []string
		for r, nic := range node.NICs() {
			rules = append(rules, fmt.Sprintf("{name: rail%[1]d, match: {netdevs: [%[2]s]}, interface: {mode: VLAN, vlans: [1%[1]d0, 1%[1]d1, 1%[1]d2], "+
				"ipam: {type: host-local, ranges: [[{subnet: 10.4%[1]d.0.0/16, rangeStart: 10.4%[1]d.%[3]d.1, rangeEnd: 10.4%[1]d.%[3]d.250}]]}}}", r, nic.Netdev, n+1))
		}
		policyOn(node, "rules: ["+strings.Join(rules, ", ")+"]\n"+more)
	}
	for _, node := range rig.Nodes[:2] {
		Eventually(func() int { return node.Offers().Where("healthy", true).Shares() }).Should(Equal(6))
	}
}

// onRail asks for the device of either node that is in the subnet of the first node's NIC.
func onRail(r int) rig.Request {
	fabric := rig.Nodes[0].Offers().On(rig.Nodes[0].NICs()[r])[0].Attributes["fabric"]
	return rig.Request{Where: fmt.Sprintf("rdma.fabric == %q", fabric)}
}

var _ = Describe("The README's claim, with no policy,", Label("traffic", "libraries"), Ordered, ContinueOnFailure, func() {
	var pods pair
	BeforeAll(func() {
		ns := rig.NewNamespace()
		ns.ApplyExample("claim-template.yaml")
		pods = pair{ns.Pod("server"), ns.Pod("client")}
		rig.AwaitRunning(pods.server, pods.client)
	})
	itServesPodsWithoutInterfaces(&pods, "kind: RDMAPolicy", Label("smoke"))

	It("has doctor give the policy that rdma_cm needs", Label("doctor"), func() {
		Expect(doctorSaysOf(pods.client)()).To(ConsistOf(finding("no-interface", "kind: RDMAPolicy", "mode: VLAN")))
	})
})

var _ = Describe("A policy with VLAN interfaces on two rails", Label("traffic", "libraries", "rxe-netns"), Ordered, ContinueOnFailure, func() {
	var (
		ns               rig.Namespace
		alone, two, bare pair
	)
	// bothRails gives a pod the second rail, after the first.
	bothRails := func(config string) rig.PodOption {
		return func(pod *corev1.Pod) {
			second := onRail(1)
			second.Config = config
			rig.WithClaim(ns.Claim(pod.Name+"-1", second))(pod)
		}
	}
	BeforeAll(func() {
		vlanRails(`rails: {topology: "<?xml version='1.0'?>\r\n<system version='1'>\r\n\t<cpu numaid='0'><pci busid='0000:43:00.0'/></cpu></system>"}`)
		ns = rig.NewNamespace()
		alone = startPair(ns, "alone", onRail(0))
	})

	Context("for pods on one rail", func() {
		itServesPodsWithInterfaces(&alone)

		It("reports no limit", func() { Eventually(limitOf(alone.client)).Should(BeEmpty()) })

		It("gives NCCL the topology, in the XML that it reads", func() {
			Expect(alone.client.Run("cat $NCCL_TOPO_FILE")).To(Equal(
				"<system version=\"1\">\n<cpu numaid=\"0\">\n<pci busid=\"0000:43:00.0\">\n</pci>\n</cpu>\n</system>"))
		})
	})

	Context("for pods on both, beside a neighbour on one,", func() {
		BeforeAll(func() {
			first := onRail(0)
			first.Config = `"interfaceName": "rdma0"`
			two = startPair(ns, "two", first, bothRails(`"interfaceName": "rdma1"`))
		})

		It("names one GID index, which is the pod's own on both", func() {
			for _, device := range strings.Split(two.client.Run("echo $RDMA_DEVICES"), ",") {
				Expect(two.client.Run("echo $UCX_IB_GID_INDEX $UCX_IB_ROCE_SUBNETS")).To(Equal(two.client.EndpointOn(device).GIDIndex))
			}
		})
		itServesPodsWithInterfaces(&two)

		It("has doctor find nothing", Label("doctor"), func() {
			Expect(doctorSaysOf(two.client)()).To(BeEmpty())
		})
	})

	Context("for pods on both without interfaces, beside neighbours,", func() {
		BeforeAll(func() {
			first := onRail(0)
			first.Config = `"attachInterface": false`
			bare = startPair(ns, "bare", first, bothRails(first.Config))
		})
		itServesPodsWithoutInterfaces(&bare, "remove attachInterface: false", Label())
	})
})

var _ = Describe("A device without an address", Label("sriov", "libraries"), func() {
	It("comes after those that can send, and its pod waits until it has one", func() {
		node := rig.Nodes[0]
		rig.RestoreOffers()
		DeferCleanup(func() { node.Run("ip address flush data0 scope global; ip address add 10.10.0.1/24 dev data0") })
		node.Run("ip address flush data0 scope global")
		first := node.NICs()[0]
		Eventually(func() rig.Offers { return node.Offers().On(first).Where("gid", "link-local") }).ShouldNot(BeEmpty())

		ns := rig.NewNamespace()
		plain, mute := ns.ClaimPod("plain", node, rig.Request{}), ns.ClaimPod("mute", node, rig.On(first))
		rig.AwaitRunning(plain)
		Expect(plain.Devices()).To(ConsistOf("rxe1"))
		Eventually(mute.Events).Should(And(ContainSubstring("give data0 an address"), ContainSubstring("kind: RDMAPolicy")))
		Expect(mute.Phase()).To(Equal(corev1.PodPending))
		Expect(doctorSaysOf(mute)()).To(ConsistOf(finding("not-prepared", "rxe0", `gid == "routable"`)))

		node.Run("ip address add 10.10.0.1/24 dev data0")
		rig.AwaitRunning(mute)
		Eventually(limitOf(mute)).Should(HavePrefix("NoInterface: "))
	})
})
