//go:build integration

package plugin_test

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

// The scheduler counts slots by name and shares by amount, so it would add the one to the other.
func TestGainingConsumableCapacityBooksNothingTwice(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates})
	cluster.InstallChart(t)
	n := newNode(t, cluster, "node", twoNICs())
	n.policy("rules: [{name: two, shares: 2}]")
	n.start("a")
	n.await(4, anyDevice)
	run := func(names ...string) {
		t.Helper()
		for _, name := range names {
			n.expectNodes(n.prepare(n.claim(name))[0], "mlx5_1")
		}
	}
	refuse := func(name string) {
		t.Helper()
		n.pod(name, nic1, "")
		n.awaitEvent(n.namespace, name, "cannot allocate all claims")
	}
	end := func(name string) {
		n.unprepare(n.claim(name))
		n.forceDelete(name)
	}
	consumable := func(d resourceapi.Device) bool { return d.AllowMultipleAllocations != nil }
	n.pod("first", nic1, "")
	n.pod("second", nic1, "")
	run("first", "second")

	cluster.Restart(t, testcluster.Options{FeatureGates: "DRAConsumableCapacity=true"})
	n.setKubeletVersion("v1.36.0")
	n.await(1, consumable) // The idle NIC.
	n.await(3, anyDevice)
	refuse("third")
	end("first")
	run("third")

	end("second")
	end("third")
	n.await(2, consumable)
	n.await(2, anyDevice)
	n.podsInTurn(nic1, "fourth", "fifth")
	run("fourth", "fifth")
	refuse("sixth")
}
