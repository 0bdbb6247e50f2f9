//go:build integration

package plugin_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func oneRoCE(addresses ...string) *testhost.Machine {
	m := testhost.Server()
	m.Add(testhost.RoCE(nic0, testhost.Place{}, "mlx5_0", "ens0", 100, addresses...))
	return m
}

// testLimits gives each node a second tree, which is what its pods see.
func testLimits(t *testing.T, cluster *testcluster.Cluster) {
	zeros := oneRoCE()
	zeros.Device("mlx5_0").Ports[0].GIDs = nil
	for name, c := range map[string]struct {
		host, pod *testhost.Machine
		want      string
	}{
		"upstream":   {oneRoCE("10.0.0.1"), oneRoCE("10.0.0.1"), "NoInterface"},
		"vendor":     {oneRoCE("10.0.0.1"), zeros, "HostGIDHidden"},
		"no-address": {oneRoCE(), oneRoCE(), "NoAddress"},
	} {
		n := newNode(t, cluster, name, c.host)
		n.options.PodRoot = testhost.Write(t, c.pod).Root
		n.start("a")
		n.pod("pod", nic0, "")
		if c.want != "NoInterface" {
			n.expectError(n.prepare(n.claim("pod"))[0].GetError(), "kind: RDMAPolicy")
			// The plugin cannot tell what Multus gives a pod, and only warns it.
			_, err := cluster.Clientset.CoreV1().Pods(n.namespace).Patch(t.Context(), "pod", types.MergePatchType,
				[]byte(`{"metadata": {"annotations": {"k8s.v1.cni.cncf.io/networks": "roce"}}}`), metav1.PatchOptions{})
			n.must(err)
		}
		n.expectNodes(n.prepare(n.claim("pod"))[0], "mlx5_0")
		n.awaitReady("pod", "Prepared")
		limit := meta.FindStatusCondition(n.claim("pod").Status.Devices[0].Conditions, "Limited")
		if limit == nil || limit.Reason != c.want || !strings.Contains(limit.Message, "kind: RDMAPolicy") {
			t.Errorf("%s: the limit is %+v, want %s with a policy", name, limit, c.want)
		}
		if c.want != "NoInterface" {
			n.awaitEvent(n.namespace, "pod", "RDMACannotSend")
		}
	}
}

func specsFollowTheTopology(n *node) {
	n.start("a")
	n.pod("pod", nic0, "")
	id := n.prepare(n.claim("pod"))[0].GetDevices()[0].GetCdiDeviceIds()[0]
	awaitMounted := func(want string) {
		testcluster.Eventually(n, func() error {
			cache, err := cdi.NewCache(cdi.WithSpecDirs(n.options.CDIDir), cdi.WithAutoRefresh(false))
			n.must(err)
			var got []byte
			for _, mount := range cache.GetDevice(id).ContainerEdits.Mounts {
				got, err = os.ReadFile(filepath.Clean(mount.HostPath))
				n.must(err)
			}
			if string(got) != want {
				return fmt.Errorf("a container would get %q, want %q", got, want)
			}
			return nil
		})
	}
	n.policy(`rails: {topology: "\uFEFF<?xml version='1.0'?>\r\n<!-- x --><system>\r\n\t<cpu\r\nnumaid = '0'><pci busid='0000:3b:00.0' /></cpu></system>"}`)
	awaitMounted("<system>\n<cpu numaid=\"0\">\n<pci busid=\"0000:3b:00.0\">\n</pci>\n</cpu>\n</system>\n")
	n.policy("priority: 1")
	awaitMounted("")
}
