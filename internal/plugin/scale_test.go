//go:build integration

package plugin_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestScale(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates, APIServerOnly: true})
	cluster.InstallChart(t)

	t.Run("a port's change rewrites only its own VFs' slices", func(t *testing.T) {
		machine := testhost.Server()
		for i := range 8 {
			machine.AddVFs(machine.Add(ib(testhost.Address(0x11+8*i), 128*i)), 127)
		}
		n := newNode(t, cluster, "large", machine)
		n.start("a")
		n.await(8*127, healthy)
		before := n.slices()
		n.host.Update(func(m *testhost.Machine) { m.Device("mlx5_384").SetState(inventory.Down) })
		n.await(7*127, healthy)
		var written []string
		for _, after := range n.slices() {
			if !slices.ContainsFunc(before, func(s resourceapi.ResourceSlice) bool { return s.ResourceVersion == after.ResourceVersion }) {
				written = append(written, after.Spec.Pool.Name)
			}
		}
		if pool := "large/pf-0000-29-00-0"; !slices.Equal(written, []string{pool, pool}) {
			t.Errorf("of %d slices, those written were in the pools %v", len(before), written)
		}
	})

	t.Run("a plugin hears nothing of other nodes", func(t *testing.T) {
		n := newNode(t, cluster, "quiet", twoNICs())
		used := n.meter()
		n.start("a")
		n.await(16, anyDevice)
		// Each watch delivers in order, so once the plugin has acted on these, it has seen all that came before.
		catchUp := func(round, shares int) usage {
			n.policy(fmt.Sprintf("rules: [{name: all, shares: %d}]", shares))
			n.await(2*shares, anyDevice)
			n.must(cluster.Client.Delete(t.Context(), &n.slices()[0]))
			n.await(2*shares, anyDevice)
			n.setKubeletVersion(fmt.Sprint("v1.34.", round))
			var all usage
			testcluster.Eventually(t, func() error {
				used.mu.Lock()
				defer used.mu.Unlock()
				all = used.usage
				if all.bytes["nodes"] == 0 {
					return fmt.Errorf("the plugin has not heard of its node: %v", all.calls)
				}
				return nil
			})
			return used.take()
		}
		catchUp(1, 1)
		alone := catchUp(2, 2)
		host := testhost.Scan(t, testhost.Switched(8))
		for i := range 30 {
			name := fmt.Sprint("other-", i)
			cluster.CreateNode(t, name, nil)
			for _, slice := range testslices.Of(name, host, nil) {
				n.must(cluster.Client.Create(t.Context(), &slice))
			}
		}
		among := catchUp(3, 1)
		for _, resource := range []string{"nodes", "resourceslices"} {
			if among.bytes[resource] > 3*alone.bytes[resource] {
				t.Errorf("%s took %d bytes beside 30 new nodes, and %d without", resource, among.bytes[resource], alone.bytes[resource])
			}
		}
	})
}

func (n *node) setKubeletVersion(version string) {
	n.Helper()
	var object corev1.Node
	n.must(n.cluster.Client.Get(n.Context(), client.ObjectKey{Name: n.name}, &object))
	object.Status.NodeInfo.KubeletVersion = version
	n.must(n.cluster.Client.Status().Update(n.Context(), &object))
}
