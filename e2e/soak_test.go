//go:build e2e && bench

package e2e

import (
	"fmt"
	"os"
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// The first node's plugin is never killed, so that a leak has the whole run to show.
var _ = Describe("200 pods, among kills, restarts and an outage", Label("soak"), func() {
	It("leave nothing behind, and the plugin no larger", func() {
		steady, shaken := rig.Nodes[0], rig.Nodes[1]
		nodes := []rig.Node{steady, shaken}
		for _, node := range nodes {
			nics := node.NICs()
			// A wave takes four shares at once, and the scheduler may count each twice: see docs/sharing.md.
			policyOn(node, fmt.Sprintf(`rules:
- {name: move, pool: move, access: Dedicated, match: {netdevs: [%s]}}
- {name: vlan, pool: vlan, match: {netdevs: [%s]}, interface: {mode: VLAN, vlans: [100, 101, 102, 103, 104, 105, 106, 107], $IPAM}}`, nics[0].Netdev, nics[1].Netdev))
		}
		ns := rig.NewNamespace()
		var requests []rig.Request
		for _, node := range nodes {
			move, vlan := awaitPool(ns, node, "move", 1), awaitPool(ns, node, "vlan", 8)
			plain := vlan
			plain.Config = `"attachInterface": false`
			requests = []rig.Request{move, vlan, vlan, plain, plain}
		}
		state := func() (all []any) {
			for _, node := range nodes {
				all = append(all, node.Offers(), node.Run(`{ ip -4 -br address | grep -v veth; ip route | grep -v veth; rdma link; ls /var/run/netns
					find /var/run/cdi /var/lib/kubelet/plugins/dra.rdma -mindepth 1 -type f ! -name lock ! -name 'last_reserved_ip*'; } | sort`))
			}
			return all
		}
		before, plugin := state(), steady.AwaitPlugin().Status.ContainerStatuses[0].ContainerID

		upsets := map[int]func(){
			2: shaken.KillPlugin, 6: steady.RestartKubelet, 8: shaken.KillPlugin, 10: stopAPIServer,
			12: shaken.RestartKubelet, 14: shaken.KillPlugin, 16: steady.RestartKubelet,
		}
		var warm pluginSize
		for wave := range 20 {
			var pods []rig.Pod
			for i, request := range requests {
				for _, node := range nodes {
					pods = append(pods, ns.ClaimPod(fmt.Sprint(node, "-", wave, "-", i), node, request, exitsWithout(request.Config == "")))
				}
			}
			// Upsets come in turn while pods start and while they stop.
			upset := upsets[wave]
			if upset != nil && wave%4 == 2 {
				Eventually(pods[len(pods)-1].Node).ShouldNot(BeEmpty())
				upset()
			}
			rig.AwaitRunning(pods...)
			if wave%10 == 9 {
				Expect(rig.RPing(pods[0].Endpoint(), pods[1].Endpoint())).To(Succeed())
			}
			for _, pod := range pods {
				object := pod.Object()
				Expect(object.Status.ContainerStatuses[0].RestartCount).To(BeZero(), "a container of %s ran without its device", pod.Name)
				Expect(rig.Client.Delete(rig.Ctx, object)).To(Succeed())
			}
			if upset != nil && wave%4 == 0 {
				upset()
			}
			ns.Empty()
			if wave == 4 {
				warm = sizeOf(steady)
			}
			By(fmt.Sprint((wave+1)*len(pods), " pods have come and gone"))
		}

		rig.Each(nodes, expectNoClaimsOn)
		Eventually(state).Should(BeComparableTo(before))
		Expect(steady.AwaitPlugin().Status.ContainerStatuses[0].ContainerID).To(Equal(plugin))
		end := sizeOf(steady)
		AddReportEntry("The plugin", fmt.Sprintf("after 50 pods: %+v; after 200: %+v", warm, end))
		// A leak of one for each pod would add 75. The slack is for a probe or a scrape under way.
		Expect(end.Goroutines).To(BeNumerically("<=", warm.Goroutines+5))
		Expect(end.OpenFiles).To(BeNumerically("<=", warm.OpenFiles+3))
		Expect(end.HeapGoalMiB).To(BeNumerically("<=", 1.25*warm.HeapGoalMiB))
		Expect(end.ResidentMiB).To(BeNumerically("<=", 1.25*warm.ResidentMiB))
	})
})

// exitsWithout ends a container that starts without a device node or, if it should have one, an interface. It runs
// no program for that, since each costs an emulated node time.
func exitsWithout(netdev bool) rig.PodOption {
	check := "[ -c /dev/infiniband/uverbs* ]"
	if netdev {
		check += " && [ -e /sys/class/net/rdma0 ]"
	}
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Command = []string{"sh", "-c", check + " || exit 42; trap exit TERM; sleep infinity & wait"}
	}
}

// pluginSize has the heap's goal, which is twice what the last collection left, and so does not count garbage.
type pluginSize struct{ Goroutines, OpenFiles, HeapGoalMiB, ResidentMiB float64 }

func sizeOf(node rig.Node) pluginSize {
	GinkgoHelper()
	metrics := scrape(node)
	gauge := func(name string) float64 {
		Expect(metrics).To(HaveKey(name))
		return metrics[name].GetMetric()[0].GetGauge().GetValue()
	}
	return pluginSize{
		gauge("go_goroutines"), gauge("process_open_fds"),
		gauge("go_memstats_next_gc_bytes") / (1 << 20), gauge("process_resident_memory_bytes") / (1 << 20),
	}
}

func stopAPIServer() {
	GinkgoHelper()
	command := os.Getenv("E2E_OUTAGE_COMMAND")
	Expect(command).NotTo(BeEmpty(), `E2E_OUTAGE_COMMAND is not set: use "make soak"`)
	out, err := exec.Command("bash", "-c", command).CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s", out)
}
