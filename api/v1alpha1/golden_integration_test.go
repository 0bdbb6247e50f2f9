//go:build integration

package v1alpha1_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestTheCRDsKeepEveryReleasedObjectWhole(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	for path, stored := range golden(t) {
		if stored.GetKind() == "DeviceConfig" { // It is stored inside a claim, unchecked.
			continue
		}
		kept := stored.DeepCopy()
		if err := cluster.Client.Create(t.Context(), kept, client.FieldValidation("Strict")); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		kept.Object["status"] = stored.DeepCopy().Object["status"]
		if err := cluster.Client.Status().Update(t.Context(), kept, client.FieldValidation("Strict")); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		for _, part := range []string{"spec", "status"} {
			if diff := cmp.Diff(stored.Object[part], kept.Object[part]); diff != "" {
				t.Errorf("the %s of %s (-stored +kept):\n%s", part, path, diff)
			}
		}
	}
}
