package policy_test

import (
	"math"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestAVeryLargeMemlockIsNotZero(t *testing.T) {
	host := testhost.Scan(t, testhost.SoftRoCE())
	for text, want := range map[string]int64{"64Mi": 64 << 20, "10E": math.MaxInt64, "9223372036854775808": math.MaxInt64, "17Ei": math.MaxInt64} {
		rule := v1alpha1.Rule{Name: "r", Memlock: new(resource.MustParse(text))}
		compiled, err := policy.Compile(&v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{rule}}})
		if err != nil {
			t.Fatal(err)
		}
		got := *offer.Build(offer.Input{Host: host, Policy: compiled}).Offers[0].Members[0].Grant.Memlock
		if got != want {
			t.Errorf("%s gives %d, want %d", text, got, want)
		}
	}
}
