//go:build integration

package plugin_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

// createRootPod creates a pod with the runtime's default capabilities, on the ResourceClaim named claim.
func (n *node) createRootPod(name, claim string) {
	n.cluster.Apply(n, n.namespace, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeSelector: {kubernetes.io/hostname: %s},
  resourceClaims: [{name: c, resourceClaimName: %s}], containers: [{name: main, image: none, resources: {claims: [{name: c}]}}]}}`, name, n.name, claim))
}

func (n *node) createClaim(name string) {
	n.cluster.Apply(n, n.namespace, fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s},
  spec: {devices: {requests: [{name: nic, exactly: {deviceClassName: dra.rdma}}]}}}`, name))
}

func TestDefaults(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.WithMutatingPolicies(t, testcluster.Options{}))
	cluster.InstallChart(t)
	t.Run("root pod", func(t *testing.T) { testRootPod(newNode(t, cluster, "root", oneRoCE("10.0.0.1"))) })
	t.Run("later containers", func(t *testing.T) { testLaterContainers(newNode(t, cluster, "later", oneRoCE("10.0.0.1"))) })
	cluster.InstallChart(t, testcluster.MutatingPolicyFlags(t)...)
	t.Run("mutated pod", func(t *testing.T) { testMutatedPod(newNode(t, cluster, "mutated", oneRoCE("10.0.0.1"))) })
}

func hasUMAD(nodes []string) bool {
	return slices.ContainsFunc(nodes, func(node string) bool { return strings.HasPrefix(node, "umad") })
}

func testRootPod(n *node) {
	n.start("a")
	n.createClaim("root")
	n.createRootPod("root", "root")
	rc := n.claim("root")
	n.expectError(n.prepare(rc)[0].GetError(), "container main of pod root can get the capability NET_RAW")

	n.pod("dropped", nic0, "")
	if nodes, err := n.nodes(n.prepare(n.claim("dropped"))[0]); err != nil || hasUMAD(nodes) {
		n.Errorf("a pod that drops NET_RAW gets %v (%v), want nodes without umad", nodes, err)
	}

	// The claim was allocated before this change, and the device is busy.
	n.policy("rules: [{name: trusted, allowRawPackets: true, umad: true}]")
	testcluster.Eventually(n, func() error {
		nodes, err := n.nodes(n.prepare(rc)[0])
		if err == nil && !hasUMAD(nodes) {
			err = fmt.Errorf("got %v, want umad too", nodes)
		}
		return err
	})
}

func testLaterContainers(n *node) {
	n.start("a")
	r := n.startRuntime()
	n.pod("first", nic0, "")
	rc := n.claim("first")
	answer := n.prepare(rc)[0]
	getHooks := func(pod *api.PodSandbox, pidNamespace string) string {
		container := &api.Container{Id: "debug", Linux: &api.LinuxContainer{Namespaces: []*api.LinuxNamespace{{Type: "pid", Path: pidNamespace}}}}
		response, err := r.CreateContainer(n.Context(), &api.CreateContainerRequest{Pod: pod, Container: container})
		n.must(err)
		return fmt.Sprint(response.GetAdjust().GetHooks().GetCreateRuntime())
	}
	pod, other := n.sandbox(rc), n.sandbox(rc)
	other.Id, other.Uid = "other", "other"
	if hooks := getHooks(pod, "/proc/7/ns/pid"); !strings.Contains(hooks, "rawPackets") {
		n.Errorf("an ephemeral container with a target has the hooks %s", hooks)
	}
	if hooks := getHooks(pod, "") + getHooks(other, "/proc/7/ns/pid"); hooks != "[][]" {
		n.Errorf("containers that cannot reach the device have the hooks %s", hooks)
	}

	n.createRootPod("joiner", "first")
	testcluster.Eventually(n, func() error {
		if rc = n.claim("first"); len(rc.Status.ReservedFor) < 2 {
			return fmt.Errorf("the claim is reserved for %v", rc.Status.ReservedFor)
		}
		return nil
	})
	rc.Status.ReservedFor = rc.Status.ReservedFor[1:]
	r.expectAdded(n.sandbox(rc), n.container(answer), "RDMA_DEVICES=mlx5_0")
	n.awaitEvent(n.namespace, "joiner", "container main of pod joiner can get the capability NET_RAW")
}

// The API server loads the policy and each claim in the background, so the first pods may be missed.
func testMutatedPod(n *node) {
	n.start("a")
	n.createClaim("root")
	attempt := 0
	testcluster.Eventually(n, func() error {
		attempt++
		name := fmt.Sprint("root-", attempt)
		n.createRootPod(name, "root")
		_, err := n.nodes(n.prepare(n.claim("root"))[0])
		if err != nil {
			n.forceDelete(name)
		}
		return err
	})
}
