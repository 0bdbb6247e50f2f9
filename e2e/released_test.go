//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// releases are the commits that have been released.
var releases = []string{"a63c70f", "a40e1d5"}

const chart = "../helm/dra-driver-rdma"

// installRelease replaces the driver with one built from git history. It returns the upgrade to this tree's, as
// docs/upgrading.md has it.
func installRelease(commit string) (upgrade func()) {
	GinkgoHelper()
	released := strings.TrimSpace(string(runProgram("bash", "-c", os.Getenv("E2E_RELEASE_COMMAND")+" "+commit)))
	values := filepath.Join(GinkgoT().TempDir(), "values.yaml")
	Expect(os.WriteFile(values, helm("get", "values", "dra-driver-rdma", "--output=yaml"), 0o600)).To(Succeed())
	apply := func(chart, values string) {
		GinkgoHelper()
		runKubectl("apply", "--server-side", "--force-conflicts", "--filename", filepath.Join(chart, "crds"))
		helm("upgrade", "--install", "dra-driver-rdma", chart, "--values", values)
		awaitRollout()
	}
	upgrade = func() { apply(chart, values) }
	DeferCleanup(upgrade)
	helm("uninstall", "dra-driver-rdma", "--wait", "--cascade=foreground")
	apply(filepath.Join(released, "helm/dra-driver-rdma"), filepath.Join(released, "values.yaml"))
	return upgrade
}

// hostState is all that a claim could change on a node, but for its checkpoint. An upgrade shortens the names
// of idle soft devices, so those are given in their short form.
func hostState(node rig.Node) string {
	GinkgoHelper()
	return node.Run(`for n in $(ls /sys/class/net | grep -v ^veth); do
			echo $n $(cat /sys/class/net/$n/address /sys/class/net/$n/mtu /sys/class/net/$n/flags)
			ip -4 -o address show $n | awk '{print $4}'
		done | grep -v '^lo '
		ip route | grep -v veth; rdma link | cut -d' ' -f2,8 | sed s/^rxe_0000/rxe0000/ | sort
		find ` + checkpointDir + `/../ipam -name '10.*' 2>/dev/null | sort; ls /var/run/cdi | grep dra.rdma || true`)
}

var _ = DescribeTable("Upgrading from a release, rolling back and upgrading again disturbs no pod",
	Label("released", "upgrade", "traffic", "sriov", "exclusive", "reboot"), upgradeFrom, releaseEntries())

func releaseEntries() (entries []TableEntry) {
	for _, commit := range releases {
		entries = append(entries, Entry(commit, commit))
	}
	return entries
}

func upgradeFrom(commit string) {
	node, peer := rig.Nodes[0], rig.Nodes[1]
	rig.SetExclusive(peer)
	upgrade := installRelease(commit)
	expectVersion := func(released bool) {
		GinkgoHelper()
		for _, n := range rig.Nodes {
			Expect(strings.HasSuffix(n.AwaitPlugin().Spec.Containers[0].Image, ":"+commit)).To(Equal(released))
		}
	}
	expectVersion(true)

	// The VFs come before the policy: while udev renames them, a63c70f can put a soft device on the wrong one.
	node.MakeVFs("pf0", 2, false)
	peer.MakeVFs("pf0", 2, false)
	const vf = "{name: vf, pool: vf, match: {functions: [VF]}, interface: {mode: Move, $IPAM}}"
	policyOn(peer, "softRoCE: {match: [{functions: [VF]}]}\nrules: ["+vf+"]")
	policyOn(node, "softRoCE: {match: [{functions: [VF]}, {netdevs: [pf1]}]}\nrules: ["+vf+`,
  {name: shared, pool: shared, match: {netdevs: [data0]}, shares: 3},
  {name: near, pool: near, match: {netdevs: [data1]}, interface: {mode: VLAN, vlans: [100, 101], $IPAM}},
  {name: far, pool: far, match: {netdevs: [pf1]}, interface: {mode: VLAN, vlans: [100], $IPAM}}]`)
	ns := rig.NewNamespace()
	awaitPool(ns, peer, "vf", 2)
	moved, shared := awaitPool(ns, node, "vf", 2), awaitPool(ns, node, "shared", 3)
	near, far := awaitPool(ns, node, "near", 2), awaitPool(ns, node, "far", 1)
	state := func() string { return hostState(node) + "\n" + hostState(peer) }
	offers := func() (names []string) {
		for _, o := range append(node.Offers(), peer.Offers()...) {
			names = append(names, o.Pool+"/"+o.Name)
		}
		return names
	}
	idle, names := state(), offers()

	By("starting a pod of each kind, with traffic")
	pods := []rig.Pod{
		ns.ClaimPod("shared-server", node, shared), ns.ClaimPod("shared-client", node, shared),
		ns.ClaimPod("vlan-server", node, near), ns.ClaimPod("vlan-client", node, far),
		ns.ClaimPod("isolated", peer, moved), ns.ClaimPod("moved", node, moved),
	}
	rig.AwaitRunning(pods...)
	var streams []stream
	for pair := range slices.Chunk(pods, 2) {
		streams = append(streams, startStream(pair[0].Endpoint(), pair[1].Endpoint()))
	}
	containers := func() (ids []string) {
		for _, pod := range pods {
			ids = append(ids, pod.Object().Status.ContainerStatuses[0].ContainerID)
		}
		return ids
	}
	busy, first := state(), containers()
	expectUndisturbed := func(released bool) {
		GinkgoHelper()
		expectVersion(released)
		Consistently(offers).Should(Equal(names))
		Expect(containers()).To(Equal(first))
		for _, s := range streams {
			s.expectFlowing()
		}
	}

	By("upgrading, and starting another of each kind")
	listAdmissionPolicies := func() []string {
		return strings.Fields(runKubectl("get", "validatingadmissionpolicies,validatingadmissionpolicybindings", "--output=jsonpath={.items[*].metadata.uid}"))
	}
	admissionPolicies := listAdmissionPolicies()
	upgrade()
	expectUndisturbed(false)
	Expect(listAdmissionPolicies()).To(ContainElements(admissionPolicies))
	late := []rig.Pod{
		ns.ClaimPod("late-shared", node, shared), ns.ClaimPod("late-vlan", node, near),
		ns.ClaimPod("late-isolated", peer, moved), ns.ClaimPod("late-moved", node, moved),
	}
	rig.AwaitRunning(late...)
	Expect(late[0].CharDevices()).NotTo(ContainElement(HavePrefix("umad")))

	By("rolling back, and deleting those")
	helm("rollback", "dra-driver-rdma")
	awaitRollout()
	expectUndisturbed(true)
	for _, pod := range late {
		Expect(pod.Devices()).NotTo(BeEmpty())
		Expect(pod.Object().Status.ContainerStatuses[0].RestartCount).To(BeZero())
		pod.Delete()
	}
	Eventually(state).Should(Equal(busy))

	By("upgrading again, and deleting the rest")
	upgrade()
	expectUndisturbed(false)
	ns.Empty()
	Eventually(state).Should(Equal(idle))
	Expect(offers()).To(Equal(names))
	expectNoClaimsOn(node)
	expectNoClaimsOn(peer)

	// The clean-up of the policies expects the offers from before them, which lack the attributes added since.
	By("rolling back the idle nodes")
	helm("rollback", "dra-driver-rdma")
	awaitRollout()
	expectVersion(true)
}
