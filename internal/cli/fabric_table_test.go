package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
)

func TestFormatTest(t *testing.T) {
	a := fabric.Place{Node: "a", Name: "rail 10", Device: "mlx5_\x1b"}
	b := fabric.Place{Node: "b", Name: "rail 10", Device: "mlx5_3"}
	r := fabric.Report{
		Rounds: 6,
		Ports: []fabric.PortResult{
			{Place: a, Result: fabric.Faulty, Gbps: 12.345},
			{Place: fabric.Place{Node: "a", Name: "rail 2"}, Result: fabric.Passed, Gbps: 391.6},
			{Place: fabric.Place{Node: "a", Name: "rail 2"}, Result: fabric.Passed, Gbps: 0.03121},
		},
		Faults: []fabric.Fault{{Kind: fabric.Cable, Message: "cable", Ports: []fabric.Place{a}, Evidence: []fabric.Evidence{{From: a, To: b, Gbps: 12.345}}}},
	}
	for i := range 5 {
		r.Ports = append(r.Ports, fabric.PortResult{Place: fabric.Place{Node: fmt.Sprint("n", i), Name: "rail 2"}, Result: fabric.NotTested, Reason: "busy"})
	}
	want := `NODE  RAIL 2      RAIL 10
a     392,0.0312  FAULT (12.3)
n0    not tested  -
n1    not tested  -
n2    not tested  -
n3    not tested  -
n4    not tested  -

FAULT  a  rail 10  mlx5_\x1b  cable
       a mlx5_\x1b to b mlx5_3: 12.3 Gb/s
NOT TESTED  n0 rail 2, n1 rail 2, n2 rail 2, n3 rail 2 and 1 more: busy
Ports: 2 passed, 1 at fault, 5 not tested. Rounds: 6.
Rates are in Gb/s. A pass proves a port with a few peers, and not every pair of nodes, nor GPUDirect.
`
	if diff := cmp.Diff(want, formatTest(r)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFormatTestMarksABorrowedResult(t *testing.T) {
	got := formatTestTable([]fabric.PortResult{{Place: fabric.Place{Node: "a", Name: "rail 1"}, Result: fabric.Passed, Gbps: 392, SameAs: "rail 0"}})
	if !strings.Contains(got, "392 (as rail 0)") {
		t.Error(got)
	}
}
