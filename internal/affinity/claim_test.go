package affinity

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
)

func parse(t testing.TB, text string) *v1alpha1.AffinityClaimTemplateSpec {
	t.Helper()
	var spec v1alpha1.AffinityClaimTemplateSpec
	text = strings.ReplaceAll(text, "GPUS", "deviceClassName: gpu.example.com")
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &spec); err != nil {
		t.Fatal(err)
	}
	return &spec
}

func claimOf(t *testing.T, spec string) resourceapi.DeviceClaim {
	t.Helper()
	template, err := Template("name", "", parse(t, spec))
	if err != nil {
		t.Fatal(err)
	}
	return template.Spec.Spec.Devices
}

func accepts(t *testing.T, request resourceapi.DeviceRequest, rail, count int, distance string) bool {
	t.Helper()
	device, err := fleet.NewCELDevice(v1alpha1.DriverName, resourceapi.Device{
		Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"rail": {IntValue: new(int64(rail))}, "railCount": {IntValue: new(int64(count))}, "distance": {StringValue: &distance},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	program := fleet.Compile(request.Exactly.Selectors[0].CEL.Expression)
	ok, _, err := program.DeviceMatches(t.Context(), device)
	if err != nil {
		t.Fatal(err)
	}
	return ok
}

func TestShape(t *testing.T) {
	claim := claimOf(t, `count: 2,
		gpu: {GPUS, selectors: [{cel: {expression: "true"}}], config: [{opaque: {driver: gpu.example.com, parameters: {a: 1}}}]},
		rdma: {sameNUMA: true, config: [{opaque: {driver: dra.rdma, parameters: {apiVersion: dra.rdma/v1alpha1, kind: DeviceConfig}}}]}`)
	var got []string
	for _, r := range claim.Requests {
		got = append(got, fmt.Sprint(r.Name, " ", r.Exactly.DeviceClassName, " ", len(r.Exactly.Selectors)))
	}
	for _, c := range claim.Constraints {
		got = append(got, fmt.Sprint(*c.MatchAttribute, c.Requests))
	}
	for _, c := range claim.Config {
		got = append(got, fmt.Sprint(c.Opaque.Driver, c.Requests))
	}
	want := `rail-0 rail.dra.rdma 1
gpu-0 gpu.example.com 1
rail-1 rail.dra.rdma 1
gpu-1 gpu.example.com 1
resource.kubernetes.io/pciBusID[rail-0 gpu-0]
resource.kubernetes.io/pciBusID[rail-1 gpu-1]
resource.kubernetes.io/numaNode[rail-0 rail-1]
dra.rdma[rail-0 rail-1]
gpu.example.com[gpu-0 gpu-1]`
	if got := strings.Join(got, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestEverySetOfRailsFitsAndNoWindowIsWider(t *testing.T) {
	const rails = 6
	for count := 1; count <= rails; count++ {
		var needed [rails][rails]bool // By request, then by rail.
		for set := range uint(1 << rails) {
			for i, rest := 0, set; bits.OnesCount(set) == count && rest != 0; i, rest = i+1, rest&(rest-1) {
				needed[i][bits.TrailingZeros(rest)] = true
			}
		}
		for i, request := range claimOf(t, fmt.Sprint("count: ", count)).Requests {
			for rail := range rails {
				if got := accepts(t, request, rail, rails, "system"); got != needed[i][rail] {
					t.Errorf("request %d of %d accepts rail %d: %v", i, count, rail, got)
				}
			}
		}
	}
}

// search goes through the requests as the scheduler does. Each set of rails is a bit mask.
type search struct {
	accepted []uint
	// refusals has the steps that it takes to give up, by the rails that are left.
	refusals map[uint]int
}

func newSearch(t *testing.T, count, rails int) search {
	s := search{accepted: make([]uint, count), refusals: map[uint]int{}}
	for i, request := range claimOf(t, fmt.Sprint("count: ", count)).Requests {
		for rail := range rails {
			if accepts(t, request, rail, rails, "system") {
				s.accepted[i] |= 1 << rail
			}
		}
	}
	return s
}

// fits tells whether the first rail that each request accepts makes up the claim, with no step back.
func (s search) fits(free uint) bool {
	for _, accepted := range s.accepted {
		if accepted&free == 0 {
			return false
		}
		free &^= 1 << bits.TrailingZeros(accepted&free)
	}
	return true
}

// stepsToRefuse is for a node that is one rail short.
func (s search) stepsToRefuse(free uint) int {
	if s.refusals[free] == 0 {
		steps := 1
		for rest := free & s.accepted[len(s.accepted)-1-bits.OnesCount(free)]; rest != 0; rest &= rest - 1 {
			steps += s.stepsToRefuse(free &^ (rest & -rest))
		}
		s.refusals[free] = steps
	}
	return s.refusals[free]
}

func TestSixteenRailsAreFoundWithNoStepBack(t *testing.T) {
	const rails = 16
	for count := 1; count <= rails; count++ {
		s := newSearch(t, count, rails)
		for free := range uint(1 << rails) {
			if s.fits(free) != (bits.OnesCount(free) >= count) {
				t.Fatalf("%d rails fit into %016b: %v", count, free, s.fits(free))
			}
		}
	}
}

// These are the steps behind BenchmarkHardRefusal and docs/performance.md.
func TestStepsToRefuseElevenOfSixteenRails(t *testing.T) {
	const rails, count, aSecond = 16, 11, 19000
	s := newSearch(t, count, rails)
	var all []int
	for free := range uint(1 << rails) {
		if bits.OnesCount(free) == count-1 {
			all = append(all, s.stepsToRefuse(free))
		}
	}
	slices.Sort(all)
	quick, _ := slices.BinarySearch(all, aSecond)
	got := fmt.Sprintf("lowest held %d, median %d, most %d, slow %d of %d",
		s.stepsToRefuse(0b1111_1111_1100_0000), all[len(all)/2], all[len(all)-1], len(all)-quick, len(all))
	if want := "lowest held 1, median 402, most 48650, slow 31 of 8008"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestChosenRailsAndDistance(t *testing.T) {
	requests := claimOf(t, "count: 2, rdma: {rails: [5, 2], maxDistance: root}").Requests
	got := fmt.Sprint(accepts(t, requests[0], 2, 8, "root"), accepts(t, requests[1], 5, 8, "switch"),
		accepts(t, requests[0], 3, 8, "root"), accepts(t, requests[0], 2, 8, "numa"))
	if got != "true true false false" {
		t.Error(got)
	}
	if accepts(t, claimOf(t, "count: 1, rdma: {sameNUMA: true}").Requests[0], 0, 8, "system") {
		t.Error("sameNUMA accepts a GPU on another node than its NIC")
	}
}

func TestInvalidSpecs(t *testing.T) {
	selectors := "[" + strings.Repeat(`{cel: {expression: "true"}},`, 32) + "]"
	for spec, want := range map[string]string{
		"count: 0":                                       "spec.count",
		"count: 33":                                      "spec.count",
		"count: 17, gpu: {GPUS}":                         "at most 16",
		"count: 1, gpu: {}":                              "spec.gpu.deviceClassName: Required",
		"count: 1, rdma: {deviceClassName: A_}":          "spec.rdma.deviceClassName",
		"count: 1, rdma: {maxDistance: near}":            "spec.rdma.maxDistance",
		"count: 1, rdma: {rails: [0, 1]}":                "exactly count",
		"count: 2, rdma: {rails: [1, 1]}":                "Duplicate",
		"count: 1, rdma: {selectors: " + selectors + "}": "at most 31",
		"count: 1, gpu: {GPUS, selectors: [{cel: {expression: 'device.nope'}}]}":         "spec.gpu.selectors[0]: compilation failed",
		"count: 1, rdma: {config: [{opaque: {driver: a, parameters: [1]}}]}":             "must be an object",
		"count: 1, rdma: {config: [{opaque: {driver: dra.rdma, parameters: {mtu: 1}}}]}": `unknown field "mtu"`,
	} {
		if _, err := Template("name", "", parse(t, spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", spec, err, want)
		}
	}
}
