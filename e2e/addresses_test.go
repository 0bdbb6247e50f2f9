//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

const railsExample = "roce-rails"

// applyRailsExample applies the example's policy with some texts replaced, and returns a namespace with its template.
func applyRailsExample(replacements ...string) rig.Namespace {
	GinkgoHelper()
	policy, err := os.ReadFile("../deployments/examples/policy-" + railsExample + ".yaml")
	Expect(err).NotTo(HaveOccurred())
	workload, err := os.ReadFile("../deployments/examples/" + railsExample + ".yaml")
	Expect(err).NotTo(HaveOccurred())
	template, _, _ := strings.Cut(string(workload), "---\n")
	rig.RestoreOffers()
	DeferCleanup(func() {
		for _, node := range rig.Nodes {
			Eventually(blocksOf).WithArguments(node).Should(BeEmpty(), "a block of %s has leaked", node)
			expectNoClaimsOn(node)
		}
	})
	var before []rig.Offers
	for _, node := range rig.Nodes[:2] {
		before = append(before, node.Offers())
	}
	rig.Apply(strings.NewReplacer(replacements...).Replace(string(policy)))
	for i, node := range rig.Nodes[:2] {
		Eventually(usageOf).WithArguments(node).Should(And(HaveField("Blocks", BeNumerically(">=", 2)), HaveField("Waiting", BeZero())))
		Eventually(func() rig.Offers { return node.Offers().Where("healthy", true) }).
			Should(And(Not(BeEmpty()), Not(ContainElement(HaveField("Name", before[i][0].Name)))))
	}
	ns := rig.NewNamespace()
	ns.Apply(template)
	return ns
}

func rdmaNodeOf(node rig.Node) *v1alpha1.RDMANode {
	GinkgoHelper()
	var object v1alpha1.RDMANode
	Expect(rig.Client.Get(rig.Ctx, client.ObjectKey{Name: string(node)}, &object)).To(Succeed())
	return &object
}

func blocksOf(node rig.Node) []v1alpha1.AddressBlock { return rdmaNodeOf(node).Spec.Blocks }

func usageOf(node rig.Node) v1alpha1.AddressUsage {
	usage := rdmaNodeOf(node).Status.Usage
	if usage == nil {
		return v1alpha1.AddressUsage{}
	}
	return *usage
}

// blockHolding is an empty block if the node has none with the address.
func blockHolding(node rig.Node, address string) v1alpha1.AddressBlock {
	addr := netip.MustParseAddr(address)
	for _, b := range blocksOf(node) {
		if !addr.Less(netip.MustParseAddr(b.First)) && !netip.MustParseAddr(b.Last).Less(addr) {
			return b
		}
	}
	return v1alpha1.AddressBlock{}
}

// railsOf gives a pod's end of each rail, and checks that its address is its own and in a block of its node.
func railsOf(pod rig.Pod, cidrs ...string) []rig.Endpoint {
	GinkgoHelper()
	var ends []rig.Endpoint
	for i, device := range strings.Split(pod.Run("echo $RDMA_DEVICES"), ",") {
		end := pod.EndpointOn(device)
		Expect(end.Own).To(BeTrue())
		Expect(blockHolding(pod.Node(), end.Address).CIDR).To(Equal(cidrs[i]), "the block of %s", end.Address)
		ends = append(ends, end)
	}
	Expect(ends).To(HaveLen(len(cidrs)))
	return ends
}

// router is a network namespace on VLAN 100 of the lab's segment.
type router struct{ node rig.Node }

func startRouter(addresses ...string) router {
	GinkgoHelper()
	r := router{rig.Nodes[1]}
	DeferCleanup(func() { r.node.Run("ip -n router link delete leg; ip netns delete router") })
	r.node.Run(`ip netns add router; ip link set pf0 up; ip link add link pf0 name leg netns router type vlan id 100
		ip netns exec router sh -ec 'cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding; echo 0 >ipv6/conf/leg/accept_dad'
		ip -n router link set leg up
		for a in ` + strings.Join(addresses, " ") + `; do ip -n router address add $a dev leg; done`)
	return r
}

// count runs traffic, and returns how many RoCE packets the router has forwarded with DSCP 26.
func (r router) count(traffic func() error) int {
	GinkgoHelper()
	// A redirect would take the router out of the path, since all its subnets share a segment.
	r.node.Run(`ip netns exec router nft -f - <<END
flush ruleset
table inet lab {
	counter lossless {}
	chain forward {
		type filter hook forward priority 0
		udp dport 4791 ip dscp 26 counter name lossless
		udp dport 4791 ip6 dscp 26 counter name lossless
	}
	chain output {
		type filter hook output priority 0
		icmp type redirect drop
		icmpv6 type nd-redirect drop
	}
}
END`)
	Expect(traffic()).To(Succeed())
	out := r.node.Run("ip netns exec router nft list counter inet lab lossless")
	packets, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(out)[1])
	Expect(err).NotTo(HaveOccurred())
	return packets
}

func hostToS(node rig.Node) []string {
	GinkgoHelper()
	return strings.Fields(node.Run(`mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		cd /sys/kernel/config/rdma_cm; for d in rxe0 rxe1; do mkdir $d; cat $d/ports/1/default_roce_tos; rmdir $d; done`))
}

var railPrograms = map[string]func(server, client rig.Endpoint) error{
	"rping":          rig.RPing,
	"ib_write_bw -R": func(server, client rig.Endpoint) error { return rig.WriteBW(server, client, "-R") },
	"UCX":            rig.UCXBetween,
}

// leastPackets is how many packets in the lossless class the router must count for each of railPrograms.
var leastPackets = map[string]int{"rping": 200, "ib_write_bw -R": 20, "UCX": 20}

var _ = Describe("Built-in addresses", Label("traffic", "rxe-netns", "pci"), func() {
	const exampleCIDRs = "cidrs: [10.10.0.0/16, 10.11.0.0/16]"

	It("serve the example as it is", Label("libraries", "dns"), func() {
		ns := applyRailsExample()
		// The pods' devices take their counters with them. But the Job gives UCX one RDMA device, and so no TCP.
		expectJob(ns, railsExample)
		logs := runKubectl("logs", "--namespace", string(ns), "--selector", "job-name="+railsExample, "--tail", "-1")
		addresses := regexp.MustCompile(`10\.1[01]\.1\.\d+/16`).FindAllString(logs, -1)
		Expect(slices.Compact(slices.Sorted(slices.Values(addresses)))).To(HaveLen(4), logs)
		Expect(strings.Count(logs, "Final:")).To(Equal(2), logs)
	})

	DescribeTable("carry each program on each rail and across a router, in the lossless class", Label("libraries", "sriov"),
		func(cidrs []string, route string, gateways ...string) {
			r := startRouter(gateways...)
			ns := applyRailsExample("mode: Macvlan", "mode: VLAN\n      vlans: [100]", exampleCIDRs,
				fmt.Sprintf("gatewayOffset: 254\n        routes: [%q]\n        cidrs: [%q, %q]", route, cidrs[0], cidrs[1]))
			a := ns.CreatePod("a", rig.Nodes[0], rig.WithTemplate(railsExample))
			b := ns.CreatePod("b", rig.Nodes[1], rig.WithTemplate(railsExample))
			rig.AwaitRunning(a, b)
			servers, clients := railsOf(a, cidrs...), railsOf(b, cidrs...)
			Expect(a.Run("echo $RDMA_TRAFFIC_CLASS $NCCL_IB_TC")).To(Equal("106 106"))
			Expect(hostToS(rig.Nodes[0])).To(HaveExactElements("106", "106"))

			for name, run := range railPrograms {
				By("running " + name + " on each rail")
				for rail := range cidrs {
					Expect(run(servers[rail], clients[rail])).To(Succeed())
				}
			}
			By("asking the server's second interface, although its first has a route back too")
			Expect(r.count(func() error { return rig.RPing(servers[1], clients[0]) })).To(BeNumerically(">=", leastPackets["rping"]))

			// Left to themselves, perftest and UCX stay on a rail that both pods have.
			ns.Empty()
			a = ns.ClaimPod("second-rail", rig.Nodes[0], rig.On(rig.Nodes[0].NICs()[1]))
			b = ns.ClaimPod("first-rail", rig.Nodes[1], rig.On(rig.Nodes[1].NICs()[0]))
			rig.AwaitRunning(a, b)
			server, client := railsOf(a, cidrs[1])[0], railsOf(b, cidrs[0])[0]
			for name, run := range railPrograms {
				By("running " + name + " from one rail to the other")
				Expect(leastPackets).To(HaveKey(name))
				Expect(r.count(func() error { return run(server, client) })).To(BeNumerically(">=", leastPackets[name]))
			}
			ns.Empty()
			Eventually(hostToS).WithArguments(rig.Nodes[0]).Should(HaveExactElements("0", "0"))
		},
		Entry("on IPv4", []string{"10.10.0.0/16", "10.11.0.0/16"}, "10.10.0.0/15", "10.10.0.254/16", "10.11.0.254/16"),
		Entry("on IPv6", []string{"fd00:10::/64", "fd00:11::/64"}, "fd00:10::/31", "fd00:10::fe/64", "fd00:11::fe/64"),
	)

	It("come from the host's own subnet, also for an interface that moves", func() {
		ns := applyRailsExample("mode: Macvlan", "mode: Move", exampleCIDRs, "fromHost: true", "startOffset: 256", "startOffset: 128")
		subnets := strings.Fields(rig.Nodes[0].Run("for n in data0 data1; do ip route show dev $n proto kernel | cut -d' ' -f1; done"))
		offers := rig.Nodes[0].Offers()
		a := ns.CreatePod("a", rig.Nodes[0], rig.WithTemplate(railsExample))
		b := ns.CreatePod("b", rig.Nodes[1], rig.WithTemplate(railsExample))
		rig.AwaitRunning(a, b)
		Expect(rig.RPing(railsOf(a, subnets...)[1], railsOf(b, subnets...)[1])).To(Succeed())
		rig.Nodes[0].ReplacePlugin()
		Consistently(rig.Nodes[0].Offers).Should(BeComparableTo(offers))
	})
})
