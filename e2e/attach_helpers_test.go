//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

const checkpointDir = "/var/lib/kubelet/plugins/dra.rdma/checkpoint"

// policyOn applies a policy to one node. In its spec, $IPAM stands for addresses of that node's own in 10.40.0.0/16.
func policyOn(node rig.Node, spec string) {
	GinkgoHelper()
	rig.Policy(string(node), specFor(node, spec), node)
}

func specFor(node rig.Node, spec string) string {
	n := 1
	if node != rig.Nodes[0] {
		n = 2
	}
	ipam := fmt.Sprintf("ipam: {type: host-local, ranges: [[{subnet: 10.40.0.0/16, rangeStart: 10.40.%[1]d.1, rangeEnd: 10.40.%[1]d.250}]]}", n)
	return fmt.Sprintf("nodeSelector: {matchLabels: {kubernetes.io/hostname: %s}}\n%s", node, strings.ReplaceAll(spec, "$IPAM", ipam))
}

// changePolicy replaces what policyOn has applied, and waits until the plugin has it in force.
func changePolicy(node rig.Node, spec string) {
	GinkgoHelper()
	changes := func() int {
		return strings.Count(runKubectl("logs", "--namespace", "dra-driver-rdma", node.AwaitPlugin().Name), "Policy in force")
	}
	before := changes()
	policy := &v1alpha1.RDMAPolicy{ObjectMeta: metav1.ObjectMeta{Name: string(node)}}
	patch, err := yaml.YAMLToJSON([]byte("spec:\n " + strings.ReplaceAll(specFor(node, spec), "\n", "\n ")))
	Expect(err).NotTo(HaveOccurred())
	Expect(rig.Client.Patch(rig.Ctx, policy, client.RawPatch(types.MergePatchType, patch))).To(Succeed())
	Eventually(changes).Should(BeNumerically(">", before))
}

func claimNamed(ns rig.Namespace, name string) *resourceapi.ResourceClaim {
	return &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: string(ns), Name: name}}
}

// awaitPool waits until a node has this many healthy shares in a pool, and returns a request for one.
func awaitPool(ns rig.Namespace, node rig.Node, pool string, shares int) rig.Request {
	GinkgoHelper()
	Eventually(func() int { return node.Offers().Where("pool", pool).Where("healthy", true).Shares() }).Should(Equal(shares))
	class := string(ns) + "-" + pool
	rig.Apply(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: %s}, spec: {selectors: [{cel: {expression:
  "device.driver == 'dra.rdma' && device.attributes['dra.rdma'].pool == '%s'"}}]}}`, class, pool))
	return rig.Request{Class: class}
}

// stream is one RDMA connection that lasts. It would not survive a moment's loss of its device, address or GID.
type stream struct{ server rig.Pod }

// startStream lets the client run only in short bursts, to leave the nodes some CPU.
func startStream(server, client rig.Endpoint) stream {
	GinkgoHelper()
	command := func(e rig.Endpoint) string {
		return fmt.Sprintf("ibv_rc_pingpong -d %s -g %s -p 17999 -s 64 -n 100000000 -e", e.Device, e.GIDIndex)
	}
	server.Run(command(server) + ` >/dev/shm/log 2>&1 & echo $! >/dev/shm/pid
		until ss -Hltn | grep -q ':17999 '; do kill -0 $!; sleep 0.2; done`)
	client.Run(fmt.Sprintf(`(%s %s & while sleep 0.05; kill -STOP $!; do sleep 2; kill -CONT $!; done) >/dev/shm/log 2>&1 &`,
		command(client), server.Object().Status.PodIP))
	s := stream{server.Pod}
	s.expectFlowing()
	return s
}

// expectFlowing counts how often the server has slept, which it does between any two messages.
func (s stream) expectFlowing() {
	GinkgoHelper()
	naps := func() int {
		out := s.server.Run("grep ^voluntary /proc/$(cat /dev/shm/pid)/status || { cat /dev/shm/log; exit 1; }")
		n, err := strconv.Atoi(strings.Fields(out)[1])
		Expect(err).NotTo(HaveOccurred())
		return n
	}
	Eventually(naps).Should(BeNumerically(">", naps()+5), "the stream has stopped")
}

// turnOffNRI restarts a node's runtime without NRI, until the spec ends or calls the result.
func turnOffNRI(node rig.Node) (turnOn func()) {
	GinkgoHelper()
	turnOn = sync.OnceFunc(func() {
		node.Run("mv /etc/containerd/config.toml.saved /etc/containerd/config.toml")
		node.Service("restart", "containerd")
	})
	DeferCleanup(turnOn)
	node.Run(`cd /etc/containerd; cp config.toml config.toml.saved
		grep -q nri.v1.nri config.toml || printf '\n[plugins."io.containerd.nri.v1.nri"]\ndisable = false\n' >>config.toml
		sed -i '/nri.v1.nri/,/disable =/s/disable = false/disable = true/' config.toml`)
	node.Service("restart", "containerd")
	Eventually(node.Try).WithArguments("ctr version").Should(ContainSubstring("Server"))
	return turnOn
}

func waitingMessage(pod rig.Pod) func() string {
	return func() string {
		for _, status := range pod.Object().Status.ContainerStatuses {
			if status.State.Waiting != nil {
				return status.State.Waiting.Message
			}
		}
		return ""
	}
}

// expectNoClaimsOn looks for what a claim could leave on a node.
func expectNoClaimsOn(node rig.Node) {
	GinkgoHelper()
	Eventually(func() string {
		return node.Run("find " + checkpointDir + "/claims " + checkpointDir + "/../ipam /var/run/cdi -type f " +
			`\( -path '*/claims/*' -o -name '10.*' -o -name 'dra.rdma*' \) 2>/dev/null || true; rdma link | grep rxepod || true`)
	}).Should(BeEmpty())
}
