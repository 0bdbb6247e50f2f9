package affinity

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var classes = Classes{
	GPU:  testslices.GPUClass(),
	Rail: testslices.Class("rail.dra.rdma", `device.driver == "dra.rdma" && device.attributes["dra.rdma"].healthy`),
}

type sliceList = []resourceapi.ResourceSlice

func fleetOf(all sliceList) *fleet.Fleet {
	var condensed []*fleet.Slice
	for i := range all {
		condensed = append(condensed, fleet.CondenseRails(&all[i]))
	}
	return fleet.New(condensed, nil)
}

func TestAssess(t *testing.T) {
	hosts := map[string]*inventory.Host{}
	var mixed sliceList
	for name, m := range testhost.GPUMachines() {
		hosts[name] = testhost.Scan(t, m)
		mixed = append(mixed, testslices.Of(name, hosts[name], nil)...)
	}
	of := func(m *testhost.Machine, change func(*testhost.Machine)) sliceList {
		change(m)
		return testslices.Of("n", testhost.Scan(t, m), nil)
	}
	dell := func(change func(gpus *resourceapi.ResourceSlice)) sliceList {
		all := testslices.Of("n", hosts["dell-h100"], nil)
		change(&all[0])
		return all
	}
	plain := dell(func(*resourceapi.ResourceSlice) {})
	cpuOnly := of(testhost.Bond(), func(*testhost.Machine) {})
	assessor := NewAssessor()
	for _, c := range []struct {
		spec    string
		slices  sliceList
		want    string // Nodes, distance and reason.
		message string
	}{
		{"count: 4, gpu: {GPUS}", mixed, "6 switch:3,root:1,numa:2 NodesFound", "6 nodes can"},
		{"count: 8, gpu: {GPUS}", mixed, "5 switch:3,root:1,numa:1 NodesFound", "Node gb200 cannot: it has 4 of the 8 GPUs"},
		{"count: 8, rdma: {maxDistance: switch}", mixed, "3 switch NodesFound", "2 nodes, such as p4d, cannot"},
		{"count: 4, gpu: {GPUS}, rdma: {sameNUMA: true}", mixed, "5 switch:3,root:1,numa:1 NodesFound", "gb200 cannot: it has at most 2 of the 4"},
		{"count: 9, gpu: {GPUS}", mixed, "0  TooFewGPUs", "8 of the 9 GPUs"},
		{"count: 9", plain, "0  TooFewRails", "8 of the 9 rails"},
		{"count: 1, gpu: {GPUS}", cpuOnly, "0  NoGPUs", "gpu.example.com"},
		{"count: 1", cpuOnly, "0  NoRails", "No node has a rail"},
		{"count: 1, gpu: {GPUS}", plain[:1], "0  PluginMissing", "Node n"},
		{"count: 1, rdma: {rails: [8]}", plain, "0  RailsNotFound", "[8]"},
		{"count: 1, rdma: {maxDistance: switch}", testslices.Of("n", hosts["azure"], nil), "0  TooFar", "maxDistance to numa"},
		{`count: 2, gpu: {GPUS, selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].index == 3'}}]}`, plain, "0  GPUsNotSelected", "1 of the 2"},
		{`count: 1, gpu: {GPUS, selectors: [{cel: {expression: 'device.capacity["gpu.example.com"].memory == quantity("80Gi")'}}]}`, plain, "1 switch NodesFound", ""},
		{`count: 1, rdma: {selectors: [{cel: {expression: 'device.attributes["dra.rdma"].rateGbps > 400'}}]}`, plain, "0  RailsNotSelected", ""},
		{`count: 1, rdma: {selectors: [{cel: {expression: 'device.attributes["dra.rdma"].rate > 1'}}]}`, plain, "0  SelectorFails", "no such key: rate"},
		{`count: 1, rdma: {selectors: [{cel: {expression: '1 +'}}]}`, plain, "0  InvalidSpec", "spec.rdma.selectors[0]"},
		{"count: 1, gpu: {GPUS}", dell(func(gpus *resourceapi.ResourceSlice) {
			for _, d := range gpus.Spec.Devices {
				delete(d.Attributes, pciBusID)
			}
		}), "0  NoPCIBusID", "upgrade that driver"},
		{"count: 8, gpu: {GPUS}", dell(func(gpus *resourceapi.ResourceSlice) {
			gpus.Spec.Devices[0].Taints = []resourceapi.DeviceTaint{{Key: "broken", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
		}), "0  TooFewGPUs", "7 of the 8"},
		{"count: 8, gpu: {GPUS}", append(dell(func(gpus *resourceapi.ResourceSlice) {
			gpus.Spec.Devices, gpus.Spec.Pool.Generation = gpus.Spec.Devices[:3], 2
		}), plain[0]), "0  TooFewGPUs", "3 of the 8"},
		{"count: 8, gpu: {GPUS}", of(testhost.P4d(), func(m *testhost.Machine) {
			for _, f := range m.Functions {
				if len(f.Devices) > 0 {
					f.ID = "15b3:101e" // A VF, which is dedicated by default.
				}
			}
		}), "0  GPUsShareNIC", "4 of the 8 rails"},
		{"count: 2, gpu: {GPUS}", of(testhost.Switched(2), func(m *testhost.Machine) {
			m.Device("mlx5_1").SetState(inventory.Down)
		}), "0  RailsUnhealthy", "1 of the 2 rails"},
		{"count: 1, gpu: {GPUS}", of(testhost.Switched(1), func(m *testhost.Machine) { m.Remove(testhost.Address(0x14)) }), "0  PluginMissing", "or has no device"},
		{"count: 1, gpu: {GPUS}", testslices.Of("n", hosts["dell-h100"], &policy.Policy{NoRails: true}), "0  NoRails", "GPUs but no rail"},
	} {
		r, err := assessor.Assess(t.Context(), parse(t, c.spec), classes, fleetOf(c.slices))
		if got := fmt.Sprint(r.Nodes, " ", r.Distance(), " ", r.Reason); err != nil || got != c.want || !strings.Contains(r.Message, c.message) {
			t.Errorf("%s:\ngot  %s: %s (%v)\nwant %s: %s", c.spec, got, r.Message, err, c.want, c.message)
		}
	}

	spec := parse(t, "count: 1, gpu: {GPUS}")
	for want, some := range map[string]Classes{"GPUClassMissing": {Rail: classes.Rail}, "RailClassMissing": {GPU: classes.GPU}} {
		if r, _ := assessor.Assess(t.Context(), spec, some, fleetOf(plain)); r.Reason != want {
			t.Errorf("got %+v, want %s", r, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := assessor.Assess(ctx, spec, classes, fleetOf(plain)); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancellation: %v", err)
	}
}

func TestValidationCompilesABoundedAmount(t *testing.T) {
	cost := func(selectors int) float64 {
		item := fmt.Sprintf("{cel: {expression: '%s'}},", strings.Repeat("1 + ", 2500))
		spec := parse(t, "count: 1, rdma: {selectors: ["+strings.Repeat(item, selectors)+"]}")
		return testing.AllocsPerRun(1, func() {
			if _, err := Template("a", "b", spec); err == nil || len(err.Error()) > 2048 {
				t.Errorf("%d selectors give an error of %d bytes", selectors, len(fmt.Sprint(err)))
			}
		})
	}
	if one, many := cost(1), cost(31); many > 2*one {
		t.Errorf("one long selector takes %.0f allocations, and 31 take %.0f", one, many)
	}
}

// BenchmarkAssess times a first assessment, which evaluates the selectors, and one after a change. Every GPU and every
// rail differs from all others, which is the worst case. MiB is the memory that stays in use.
func BenchmarkAssess(b *testing.B) {
	host, spec := testhost.Scan(b, testhost.DellH100()), parse(b, "count: 2, gpu: {GPUS}")
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for _, nodes := range []int{500, 5000} {
		before := inUse()
		var all []*fleet.Slice
		for i := range nodes {
			name := fmt.Sprint("node-", i)
			for _, slice := range testslices.Of(name, host, nil) {
				for _, d := range slice.Spec.Devices {
					d.Attributes["fabric"] = resourceapi.DeviceAttribute{StringValue: &name}
				}
				all = append(all, fleet.CondenseRails(&slice))
			}
		}
		assessor := NewAssessor()
		for _, when := range []string{"first", "again"} {
			b.Run(fmt.Sprint(nodes, "/", when), func(b *testing.B) {
				for b.Loop() {
					if when == "first" {
						assessor = NewAssessor()
					}
					if r, err := assessor.Assess(b.Context(), spec, classes, fleet.New(slices.Clone(all), nil)); err != nil || int(r.Nodes) != nodes {
						b.Fatal(r, err)
					}
				}
				b.ReportMetric(inUse()-before, "MiB")
			})
		}
	}
}
