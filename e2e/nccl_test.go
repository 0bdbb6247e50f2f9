//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// startNCCLPair starts a pod with the claims of options on each of two nodes.
func startNCCLPair(ns rig.Namespace, options ...rig.PodOption) pair {
	GinkgoHelper()
	options = append(options, rig.WithNCCL)
	pods := pair{ns.CreatePod("server", rig.Nodes[0], options...), ns.CreatePod("client", rig.Nodes[1], options...)}
	rig.AwaitRunning(pods.server, pods.client)
	return pods
}

// startNCCLPairWithClaimPerRail starts a pod on each of two nodes, with a separate claim for each NIC.
func startNCCLPairWithClaimPerRail(ns rig.Namespace) pair {
	GinkgoHelper()
	var pods []rig.Pod
	for _, node := range rig.Nodes[:2] {
		options := []rig.PodOption{rig.WithNCCL}
		for rail, nic := range node.NICs() {
			request := rig.On(nic)
			request.Config = fmt.Sprintf(`"interfaceName": "rdma%d"`, rail)
			options = append(options, rig.WithClaim(ns.Claim(fmt.Sprintf("%s-rail%d", node, rail), request)))
		}
		pods = append(pods, ns.CreatePod(string(node), node, options...))
	}
	rig.AwaitRunning(pods...)
	return pair{pods[0], pods[1]}
}

// startNeighbours starts a pod on each of two nodes for each of the rails.
func startNeighbours(ns rig.Namespace, rails ...int) []rig.Pod {
	GinkgoHelper()
	var neighbours []rig.Pod
	for _, node := range rig.Nodes[:2] {
		nics := node.NICs()
		for _, rail := range rails {
			neighbours = append(neighbours, ns.ClaimPod(fmt.Sprintf("neighbour-%s-rail%d", node, rail), node, rig.On(nics[rail])))
		}
	}
	rig.AwaitRunning(neighbours...)
	return neighbours
}

// getOwnAddresses returns the IPv4 address of each interface that the driver gave pod, in the order of its devices.
func getOwnAddresses(pod rig.Pod) []string {
	GinkgoHelper()
	return strings.Fields(pod.Run(`for name in $(echo $RDMA_INTERFACES | tr , ' '); do
		ip -4 -br address show $name scope global | sed -E 's|.* ([0-9.]+)/.*|\1|'; done`))
}

// expectOwnSourceAddresses checks that NCCL used deviceCount devices in each of pods, each with that pod's own address.
func expectOwnSourceAddresses(pods pair, result rig.NCCLResult, deviceCount int) {
	GinkgoHelper()
	for pod, report := range map[rig.Pod]rig.NCCLReport{pods.server: result.Server, pods.client: result.Client} {
		Expect(report.SourceAddresses).To(And(HaveLen(deviceCount), Equal(getOwnAddresses(pod))), "NCCL's source addresses in pod %s", pod.Name)
	}
}

// expectNCCLFromOwnAddresses runs NCCL between pods, which have deviceCount devices each, and checks its source addresses.
func expectNCCLFromOwnAddresses(pods pair, deviceCount int) rig.NCCLResult {
	GinkgoHelper()
	result, err := rig.RunNCCL(pods.server, pods.client)
	Expect(err).NotTo(HaveOccurred())
	expectOwnSourceAddresses(pods, result, deviceCount)
	return result
}

// startDSCPCounters counts the RoCE packets with the given DSCP that arrive on each NIC of node, until the spec ends.
// The result returns the number of bytes that have come from an address to the NIC of a rail.
func startDSCPCounters(node rig.Node, dscp int) (countBytes func(rail int, source string) int) {
	GinkgoHelper()
	var table strings.Builder
	for rail, nic := range node.NICs() {
		fmt.Fprintf(&table, `set sources%[1]d { type ipv4_addr; flags dynamic; counter; }
			chain rail%[1]d {
				type filter hook ingress device %[2]s priority 0
				udp dport 4791 ip dscp %[3]d add @sources%[1]d { ip saddr }
			}
			`, rail, nic.Netdev, dscp)
	}
	node.Run("nft -f - <<END\ntable netdev e2e_dscp {\n" + table.String() + "}\nEND")
	DeferCleanup(func() { node.Run("nft delete table netdev e2e_dscp") })
	return func(rail int, source string) int {
		GinkgoHelper()
		elements := node.Run(fmt.Sprint("nft list set netdev e2e_dscp sources", rail))
		match := regexp.MustCompile(`\s` + regexp.QuoteMeta(source) + ` counter packets \d+ bytes (\d+)`).FindStringSubmatch(elements)
		Expect(match).NotTo(BeNil(), "no packet with DSCP %d came from %s:\n%s", dscp, source, elements)
		byteCount, err := strconv.Atoi(match[1])
		Expect(err).NotTo(HaveOccurred())
		return byteCount
	}
}

// highInterfaceIndex is the index that highIndexPlugin gives eth0.
const highInterfaceIndex = "5000"

// highIndexPlugin wraps the CNI plugin ptp. Cilium creates eth0 in the host's network namespace and moves it, so eth0
// keeps an index from the host's range while the pod's next interface gets a low one. This moves eth0 out and back to
// the same effect, then restores the address and the routes that the moves have removed.
const highIndexPlugin = `#!/bin/bash
set -e
[ "$CNI_COMMAND" = ADD ] || exec /opt/cni/bin/ptp.wrapped
result=$(/opt/cni/bin/ptp.wrapped) || { echo "$result"; exit 1; }
pod_ip() { nsenter --net="$CNI_NETNS" ip "$@"; }
read -r _ _ address _ < <(pod_ip -4 -br address show eth0)
routes=$(pod_ip -4 route show scope link; pod_ip -4 route show scope global)
pod_ip link set eth0 netns $$ name e2e-moved index ` + highInterfaceIndex + `
ip link set e2e-moved netns "$CNI_NETNS" name eth0 up
pod_ip address add "$address" dev eth0 noprefixroute
sed 's/^/route add /' <<<"$routes" | pod_ip -batch -
echo "$result"`

// useHighInterfaceIndex installs highIndexPlugin on node until the spec ends. It serves one starting pod at a time.
func useHighInterfaceIndex(node rig.Node) {
	GinkgoHelper()
	node.Run("cd /opt/cni/bin; ln ptp ptp.wrapped")
	DeferCleanup(func() { node.Run("cd /opt/cni/bin; mv ptp.wrapped ptp") })
	node.Run("cd /opt/cni/bin; cat >ptp.new <<'END'\n" + highIndexPlugin + "\nEND\nchmod +x ptp.new; mv ptp.new ptp")
}

var _ = Describe("NCCL", Label("nccl", "traffic"), func() {
	It("sends from the host's address on each rail with no policy", func() {
		pods := startNCCLPairWithClaimPerRail(rig.NewNamespace())
		result, err := rig.RunNCCL(pods.server, pods.client)
		Expect(err).NotTo(HaveOccurred())
		for node, report := range map[rig.Node]rig.NCCLReport{rig.Nodes[0]: result.Server, rig.Nodes[1]: result.Client} {
			var hostAddresses []string
			for _, nic := range node.NICs() {
				hostAddresses = append(hostAddresses, node.Run("ip -4 -br address show "+nic.Netdev+` | sed -E 's|.* ([0-9.]+)/.*|\1|'`))
			}
			Expect(report.SourceAddresses).To(Equal(hostAddresses), "NCCL's source addresses on %s", node)
		}
	})

	It("sends from the pod's address on each rail in mode Macvlan", Label("rxe-netns", "pci"), func() {
		ns := applyRailsExample()
		expectNCCLFromOwnAddresses(startNCCLPair(ns, rig.WithTemplate(railsExample)), 2)
	})

	It("sends from the address of a moved VF", Label("rxe-netns", "sriov"), func() {
		rig.RestoreOffers()
		rig.Each(rig.Nodes[:2], func(node rig.Node) { node.MakeVFs("pf0", 1, true) })
		for index, node := range rig.Nodes[:2] {
			node.Run(fmt.Sprintf("ip address add 10.41.0.%d/24 dev pf0v0", index+1))
			Eventually(func() rig.Offers { return node.Offers().Where("function", "VF").Where("gid", "routable") }).Should(HaveLen(1))
		}
		pods := startPair(rig.NewNamespace(), "nccl", rig.Request{Where: `rdma.function == "VF" && rdma.access == "Dedicated"`}, rig.WithNCCL)
		result := expectNCCLFromOwnAddresses(pods, 1)
		Expect(result.Server.SourceAddresses).To(ConsistOf("10.41.0.1"))
	})

	// Each spec does the same on both nodes, so that its two pods get the same VLAN IDs.
	Context("in mode VLAN on two rails", Label("rxe-netns", "pci"), Ordered, ContinueOnFailure, func() {
		// The example's trafficClass is 106.
		const exampleDSCP = 26
		var ns rig.Namespace
		bothRails := rig.WithTemplate(railsExample)

		BeforeAll(func() { ns = applyRailsExample("mode: Macvlan", "mode: VLAN\n      vlans: [100, 101]") })
		AfterEach(func() { ns.Empty() })

		// The neighbour makes the lowest free GID index differ between the rails.
		It("sends from the pod's addresses in the rule's traffic class, beside a neighbour on one rail", Label("smoke"), func() {
			startNeighbours(ns, 0)
			countBytes := startDSCPCounters(rig.Nodes[0], exampleDSCP)
			result := expectNCCLFromOwnAddresses(startNCCLPair(ns, bothRails), 2)
			for rail, source := range result.Client.SourceAddresses {
				Expect(countBytes(rail, source)).To(BeNumerically(">=", rig.NCCLPayload), "bytes with DSCP %d on rail %d", exampleDSCP, rail)
			}
		})

		It("sends from the pod's addresses beside neighbours on both rails", func() {
			startNeighbours(ns, 0, 1)
			expectNCCLFromOwnAddresses(startNCCLPair(ns, bothRails), 2)
		})

		It("sends from the pod's addresses over two claims, beside a neighbour on one rail", func() {
			startNeighbours(ns, 0)
			expectNCCLFromOwnAddresses(startNCCLPairWithClaimPerRail(ns), 2)
		})

		It("sends from the pod's addresses while a neighbour is deleted, and afterwards", func() {
			neighbours := startNeighbours(ns, 0)
			pods := startNCCLPair(ns, bothRails)
			result, err := rig.RunNCCLDuring(pods.server, pods.client, func() {
				for _, neighbour := range neighbours {
					neighbour.Delete()
				}
			})
			Expect(err).NotTo(HaveOccurred())
			expectOwnSourceAddresses(pods, result, 2)
			expectNCCLFromOwnAddresses(pods, 2)
		})

		// Left to itself, NCCL takes the first interface that getifaddrs lists, which is the one with the lowest index.
		It("bootstraps over eth0 when eth0 has a high interface index", func() {
			for _, node := range rig.Nodes[:2] {
				useHighInterfaceIndex(node)
			}
			pods := startNCCLPair(ns, bothRails)
			for _, pod := range []rig.Pod{pods.server, pods.client} {
				Expect(pod.Run("cat /sys/class/net/eth0/ifindex")).To(Equal(highInterfaceIndex))
			}
			result := expectNCCLFromOwnAddresses(pods, 2)
			Expect([]string{result.Server.BootstrapInterface, result.Client.BootstrapInterface}).To(HaveEach("eth0"))
		})
	})
})
