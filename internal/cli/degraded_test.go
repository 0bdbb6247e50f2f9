package cli

import (
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestStatusNamesADegradedNIC(t *testing.T) {
	flapping := offer.Measured{Degradations: []offer.Degradation{{Kind: offer.DegradedFlapping, Cause: "it flaps"}}}
	plan := offer.Build(offer.Input{Node: "a", Host: testhost.Scan(t, testhost.Switched(2)), Links: map[string]offer.Measured{"0000:1c:00.0": flapping}})
	for want, reports := range map[string]map[string]*nodereport.Node{
		"a: mlx5_1 (rail1) is degraded: it flaps\n": {"a": nodereport.Summarize(plan, nil)},
		"a: 0000:1c:00.0 is degraded: flapping\n":   nil, // From the slices alone.
	} {
		text := formatStatus(doctor.StatusOf(&doctor.Cluster{Slices: plan.Slices(), Reports: reports}, []string{"a"}), false)
		if !strings.Contains(text, want) || strings.Count(text, "degraded") != 1 {
			t.Errorf("want only %q in:\n%s", want, text)
		}
	}
}
