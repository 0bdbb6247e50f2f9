//go:build integration

package plugin_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/controller"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func runController(t *testing.T, cluster *testcluster.Cluster) {
	ctx, cancel := context.WithCancel(context.Background())
	config, ended := cluster.ServiceAccountConfig(t, "dra-driver-rdma-controller"), make(chan error, 1)
	options := controller.Options{Namespace: testcluster.ChartNamespace, Debounce: 50 * time.Millisecond}
	go func() { ended <- controller.Run(ctx, config, options) }()
	t.Cleanup(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("the controller ended with: %v", err)
		}
	})
}

func TestASubnetThatRunsOutHoldsUpOnlyTheNewNode(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates})
	cluster.InstallChart(t)
	runController(t, cluster)
	setPerNode := func(count int) {
		cluster.Apply(t, "", fmt.Sprintf(`{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: all}, spec: {rules: [
  {name: all, interface: {mode: Macvlan, addresses: [{cidrs: [10.9.0.0/29], perNode: %d}]}}]}}`, count))
	}
	start := func(name string) *node {
		m := testhost.Server()
		m.Add(testhost.RoCE(nic0, testhost.Place{}, "mlx5_0", "ens0", 100)).Devices[0].Ports[0].Slots = 255
		n := newNode(t, cluster, name, m)
		n.start("a")
		return n
	}
	setPerNode(4)
	first := start("first")
	first.await(4, healthy)
	published := first.slices()

	second := start("second")
	testcluster.Eventually(t, func() error {
		var policy v1alpha1.RDMAPolicy
		err := cluster.Client.Get(t.Context(), client.ObjectKey{Name: "all"}, &policy)
		c := meta.FindStatusCondition(policy.Status.Conditions, "Addresses")
		if err == nil && (c == nil || c.Reason != "Exhausted" || !strings.Contains(c.Message, "second") || !strings.Contains(c.Message, "10.9.0.0/29")) {
			err = fmt.Errorf("the condition is %+v", c)
		}
		return err
	})
	second.await(0, anyDevice)

	first.stop()
	first.start("b")
	testcluster.Eventually(t, func() error { return first.probe("b", "/livez") })
	first.pod("pod", nic0, "")
	if answer := first.prepare(first.claim("pod"))[0]; answer.GetError() != "" {
		t.Fatal(answer.GetError())
	}
	if diff := cmp.Diff(published, first.slices()); diff != "" {
		t.Errorf("the first node's slices have changed:\n%s", diff)
	}

	// The claim keeps its four addresses, which leaves one for each node.
	setPerNode(1)
	second.await(1, healthy)
	testcluster.Eventually(t, func() error {
		var own v1alpha1.RDMANode
		err := cluster.Client.Get(t.Context(), client.ObjectKey{Name: "first"}, &own)
		if err == nil && len(own.Spec.Blocks) != 2 {
			err = fmt.Errorf("the first node has the blocks %v", own.Spec.Blocks)
		}
		return err
	})
	if problem := first.unprepare(first.claim("pod")); problem != "" {
		t.Fatal(problem)
	}
	setPerNode(2)
	first.await(2, healthy)
	second.await(2, healthy)
}
