//go:build integration

package offer

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestAPIServerStoresSlicesAsTheyAre(t *testing.T) {
	for gates, features := range map[string]Features{"": {}, "DRAConsumableCapacity=true,DRADeviceTaints=true": consumable} {
		t.Run("gates="+gates, func(t *testing.T) {
			cluster := testcluster.Start(t, testcluster.Options{APIServerOnly: true, FeatureGates: gates})
			inputs := map[string]Input{}
			for node, m := range allMachines() {
				inputs[node] = input(t, m, "")
			}
			dead := nics(2, 16)
			for _, d := range dead.Devices() {
				d.SetState(inventory.Down)
			}
			inputs["dead"] = input(t, dead, "shares: 128, devicePlugin: {resourceName: rdma/hca}")
			inputs[strings.Repeat("n.", 126)+"n"] = Input{Host: testhost.Scan(t, dead),
				Policy: compile(t, "rules: [{name: "+strings.Repeat("r", 63)+", access: Shared, bundle: true, shares: 128}]")}
			for node, in := range inputs {
				in.Node, in.Features = node, features
				for _, slice := range Build(in).Slices() {
					stored := slice.DeepCopy()
					if err := cluster.Client.Create(t.Context(), stored); err != nil {
						t.Fatalf("%s: %v", node, err)
					}
					for _, d := range stored.Spec.Devices {
						for i := range d.Taints {
							d.Taints[i].TimeAdded = nil
						}
					}
					if !equality.Semantic.DeepEqual(slice.Spec, stored.Spec) {
						t.Fatalf("%s (-sent +stored):\n%s", node, cmp.Diff(slice.Spec, stored.Spec))
					}
				}
			}
		})
	}
}
