package offer

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/bench"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func withVFs(pfs, vfs int) *testhost.Machine {
	m := nics(pfs, 16)
	for i := range pfs {
		m.AddVFs(m.Function(testhost.Address(0x11+8*i)), vfs)
	}
	return m
}

func layout(p *Plan) []string {
	var out []string
	for _, s := range p.Slices() {
		out = append(out, fmt.Sprintf("%s of %d: %d", s.Spec.Pool.Name, s.Spec.Pool.ResourceSliceCount, len(s.Spec.Devices)))
	}
	return out
}

func TestSliceLayout(t *testing.T) {
	for name, c := range map[string]struct {
		machine *testhost.Machine
		want    []string
	}{
		"no RDMA":            {testhost.Server(), nil},
		"rails apart":        {testhost.DellH100(), []string{"node of 2: 64", "node of 2: 32", "node/rails of 1: 8"}},
		"a pool for each PF": {withVFs(2, 65), []string{"node/pf-0000-11-00-0 of 2: 64", "node/pf-0000-11-00-0 of 2: 1", "node/pf-0000-19-00-0 of 2: 64", "node/pf-0000-19-00-0 of 2: 1"}},
	} {
		if diff := cmp.Diff(c.want, layout(Build(input(t, c.machine, "")))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestLongestNodeNameLeavesNoRoomForPools(t *testing.T) {
	in := input(t, testhost.SRIOV(), "")
	in.Node = strings.Repeat("n.", 126) + "n"
	if diff := cmp.Diff([]string{in.Node + " of 1: 16"}, layout(Build(in))); diff != "" {
		t.Errorf("slices (-want +got):\n%s", diff)
	}
}

// BenchmarkScanAndPublish shows whether the cost of one device stays the same on a host with ten times as many.
func BenchmarkScanAndPublish(b *testing.B) {
	measure := func(pfs, vfs int) func(ms, mib *[]float64) {
		host := testhost.Write(b, withVFs(pfs, vfs))
		host.Scan() // Sysfs is never cold.
		return func(ms, mib *[]float64) {
			var before, after runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&before)
			start := time.Now()
			p := Build(Input{Node: "node", Host: host.Scan()})
			if pools := p.Resources().Pools; len(pools) != pfs || len(p.Offers) != pfs*vfs {
				b.Fatalf("got %d offers in %d pools", len(p.Offers), len(pools))
			}
			*ms = append(*ms, 1000*time.Since(start).Seconds())
			runtime.ReadMemStats(&after)
			*mib = append(*mib, float64(after.TotalAlloc-before.TotalAlloc)/(1<<20))
		}
	}
	small, large := measure(2, 50), measure(8, 127)
	took := bench.Figure{Name: "Scan and slices of 1,024 devices: time", Unit: "ms", Against: "102 devices", AtMost: new(12.0)}
	memory := bench.Figure{Name: "The same: memory allocated", Unit: "MiB", Against: "102 devices", AtMost: new(12.0)}
	for b.Loop() {
		for range 3 {
			small(&took.Baseline, &memory.Baseline)
			large(&took.Values, &memory.Values)
		}
	}
	took.Report(b)
	memory.Report(b)
}
