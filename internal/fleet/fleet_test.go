package fleet

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

type anyClass struct{}

func (anyClass) List() ([]*resourceapi.DeviceClass, error)    { return nil, nil }
func (anyClass) Get(string) (*resourceapi.DeviceClass, error) { return &resourceapi.DeviceClass{}, nil }

func randomSlice(r *rand.Rand, node string, generation int64) *resourceapi.ResourceSlice {
	slice := &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(node, generation)},
		Spec: resourceapi.ResourceSliceSpec{
			Driver: v1alpha1.DriverName, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, Generation: generation, ResourceSliceCount: 1},
		},
	}
	effects := []resourceapi.DeviceTaintEffect{resourceapi.DeviceTaintEffectNoSchedule, resourceapi.DeviceTaintEffectNoExecute, resourceapi.DeviceTaintEffectNone}
	for i := range r.IntN(6) {
		d := resourceapi.Device{
			Name:       fmt.Sprint("d", i),
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"rateGbps": {IntValue: new(r.Int64N(4))}},
		}
		if r.IntN(4) == 0 {
			d.Taints = []resourceapi.DeviceTaint{{Key: fmt.Sprint("t", r.IntN(2)), Effect: effects[r.IntN(len(effects))]}}
		}
		if r.IntN(3) == 0 {
			d.AllowMultipleAllocations = new(true)
			d.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{v1alpha1.CapacityShares: {
				Value:         *resource.NewQuantity(1+r.Int64N(3), resource.DecimalSI),
				RequestPolicy: &resourceapi.CapacityRequestPolicy{Default: new(resource.MustParse("1"))},
			}}
		}
		slice.Spec.Devices = append(slice.Spec.Devices, d)
	}
	return slice
}

func randomRequest(r *rand.Rand) *resourceapi.ExactDeviceRequest {
	request := &resourceapi.ExactDeviceRequest{DeviceClassName: "any", AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: 1 + r.Int64N(2)}
	for range r.IntN(3) {
		expression := fmt.Sprintf(`device.attributes["dra.rdma"].rateGbps != %d`, r.IntN(4))
		request.Selectors = append(request.Selectors, resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: expression}})
	}
	if r.IntN(5) == 0 {
		request.AllocationMode = resourceapi.DeviceAllocationModeAll
		request.Count = 0
	}
	if r.IntN(3) == 0 {
		request.Tolerations = []resourceapi.DeviceToleration{{Key: "t0", Operator: resourceapi.DeviceTolerationOpExists}}
	}
	if r.IntN(8) == 0 {
		request.AdminAccess = new(true)
	}
	return request
}

// record books an allocation as the scheduler does.
func record(state structured.AllocatedState, allocation *resourceapi.AllocationResult) {
	for _, result := range allocation.Devices.Results {
		id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		switch {
		case result.AdminAccess != nil && *result.AdminAccess:
		case result.ShareID == nil:
			state.AllocatedDevices.Insert(id)
		default:
			state.AllocatedSharedDeviceIDs.Insert(id)
			state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
		}
	}
}

func TestSupplyAgreesWithTheScheduler(t *testing.T) {
	gates := structured.Features{AdminAccess: true, ConsumableCapacity: true, DeviceTaints: true}
	matcher := NewMatcher(8)
	outcomes := map[bool]int{}
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		published := []*resourceapi.ResourceSlice{randomSlice(r, "a", 1), randomSlice(r, "a", 2), randomSlice(r, "b", 1)}
		r.Shuffle(len(published), func(i, j int) { published[i], published[j] = published[j], published[i] })
		var condensed []*Slice
		var converted []*draapi.ResourceSlice
		for _, slice := range published {
			condensed = append(condensed, Condense(slice))
			var out draapi.ResourceSlice
			if err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(slice, &out, nil); err != nil {
				t.Fatal(err)
			}
			converted = append(converted, &out)
		}
		state := structured.AllocatedState{
			AllocatedDevices:         sets.New[structured.DeviceID](),
			AllocatedSharedDeviceIDs: sets.New[structured.DeviceID](),
			AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
		}
		var claims []resourceapi.ResourceClaim
		for step := range 8 {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: []string{"a", "b"}[r.IntN(2)]}}
			request := randomRequest(r)
			var claim resourceapi.ResourceClaim
			claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "r", Exactly: request}}
			allocator, err := structured.NewAllocator(t.Context(), gates, state, anyClass{}, converted, programs)
			if err != nil {
				t.Fatal(err)
			}
			allocations, err := allocator.Allocate(t.Context(), node, []*resourceapi.ResourceClaim{&claim})
			if err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, step, err)
			}
			allocated := len(allocations) > 0
			supply := New(condensed, claims).Supply(t.Context(), node.Name, request, matcher.Selectors(Expressions(request.Selectors), math.MaxInt))
			if supply.Enough() != allocated {
				t.Fatalf("seed %d, step %d: allocated is %t for %v, but the supply is %+v", seed, step, allocated, request, supply)
			}
			outcomes[allocated]++
			if allocated {
				record(state, &allocations[0])
				claim.Status.Allocation = &allocations[0]
			}
			claims = append(claims, claim)
		}
	}
	if outcomes[true] < 200 || outcomes[false] < 200 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}

func TestNothingIsCompiledAfterTheDeadline(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	selectors := NewMatcher(1).Selectors([]string{"true"}, 1)
	verdict := selectors.Match(ctx, TraitsOf("a", &resourceapi.Device{}))
	if !errors.Is(verdict.Err, context.Canceled) || selectors[0].program != nil {
		t.Errorf("got %+v, and the program %v", verdict, selectors[0].program)
	}
}
