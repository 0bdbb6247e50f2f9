//go:build integration

package plugin_test

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestPluginWithReleasedCRDs(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates, CRDsOf: "a63c70f"})
	cluster.InstallChart(t)
	t.Run("claim", func(t *testing.T) { aClaimsLife(newNode(t, cluster, "claim", twoNICs())) })
	t.Run("policy", func(t *testing.T) { aHeldOfferOutlivesItsPolicy(newNode(t, cluster, "policy", twoNICs())) })

	n := newNode(t, cluster, "late", twoNICs())
	n.start("a")
	testcluster.Eventually(t, func() error { return n.probe("a", "/readyz") })
	cluster.UpdateCRDs(t)
	own := &v1alpha1.RDMANode{ObjectMeta: metav1.ObjectMeta{Name: n.name}}
	testcluster.Eventually(t, func() error { return cluster.Client.Create(t.Context(), own) })
	testcluster.Eventually(t, func() error {
		err := cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(own), own)
		if err == nil && len(own.Status.Ports) != 2 {
			return fmt.Errorf("the running plugin has not taken up its RDMANode: %+v", own.Status)
		}
		return err
	})
}
