//go:build integration

package controller_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
)

// roceVM is a KVM guest with four GPUs and one RoCE VF for each. It cannot see their PFs.
func roceVM() *testhost.Machine {
	m := testhost.Switched(4)
	for i := range 4 {
		m.Function(testhost.Address(0x14 + 8*i)).ID = "15b3:101e"
	}
	return m
}

func (s space) applyExample(name string) {
	s.t.Helper()
	manifest, err := os.ReadFile("../../deployments/examples/" + name)
	must(s.t, err)
	s.Apply(s.t, s.name, string(manifest))
}

func TestExamples(t *testing.T) {
	c := start(t)
	s := c.newSpace(t)
	s.applyExample("claim-or-rail.yaml")
	s.Apply(t, s.name, plainTemplate)
	for node, tc := range map[string]struct {
		machine *testhost.Machine
		want    string
	}{"metal": {testhost.DellH100(), "single"}, "azure": {testhost.Azure(), "rail"}, "roce-vm": {roceVM(), "rail"}} {
		s.addNode(t, node, testslices.Of(node, testhost.Scan(t, tc.machine), nil))
		results := s.awaitClaim(s.createPod("rdma-or-rail", node)).Status.Allocation.Devices.Results
		if len(results) != 1 || results[0].Request != fmt.Sprint("rdma/", tc.want) {
			t.Errorf("on %s the claim got %v, want a %s", node, results, tc.want)
		}
		if tc.want == "rail" {
			s.awaitRefusal(s.createPod("plain", node))
		}
	}

	s = c.newSpace(t)
	s.applyExample("nccl.yaml")
	s.await("nccl", "Ready", "UpToDate")
}
