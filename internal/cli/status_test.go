package cli

import (
	"regexp"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestStatusLabelsTheSharesThatAPlainClaimCannotGet(t *testing.T) {
	chosen, err := policy.Compile(&v1alpha1.RDMAPolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{
		{Name: "front", Pool: "front", Match: v1alpha1.Match{Netdevs: []string{"front0"}}, Access: v1alpha1.AccessShared},
		{Name: "one", Shares: new(int32(1))},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	plan := offer.Build(offer.Input{Node: "a", Host: testhost.Scan(t, scriptHosts["gpus"]()), Policy: chosen})
	report := nodereport.Summarize(plan, nil)
	claim := resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "c"}}
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Driver: "dra.rdma", Pool: "a", Device: report.Devices[0].Offers[0]}},
	}}
	cluster := &doctor.Cluster{Slices: plan.Slices(), Claims: []resourceapi.ResourceClaim{claim}, Reports: map[string]*nodereport.Node{"a": report}}
	table := formatStatus(doctor.StatusOf(cluster, nil), false)
	for _, want := range []string{`mlx5_0 +rail0 .* 1/1,rail:0/1 +n/c`, `mlx5_2 +front0 .* pool=front:0/8 `, `a: mlx5_1 \(rail1\) is unhealthy`} {
		if !regexp.MustCompile(want).MatchString(table) {
			t.Errorf("nothing like %q in:\n%s", want, table)
		}
	}
}
