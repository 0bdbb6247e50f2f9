package offer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// perSlice is the API's limit for a slice in which any device has a taint.
const perSlice = 64

// UnhealthyTaint is the key of the taint on an unhealthy offer.
const UnhealthyTaint = v1alpha1.DriverName + "/unhealthy"

// Pool is the name of the ResourceSlice pool that an offer is published in.
func (p *Plan) Pool(o Offer) string {
	pool := p.in.Node + "/" + o.Group
	if o.Group == "" || len(pool) > resourceapi.PoolNameMaxLength {
		return p.in.Node
	}
	return pool
}

// Resources is what the plugin publishes. A node without offers has no slice: Cluster Autoscaler would judge
// it by the use of its devices, even of none.
func (p *Plan) Resources() *resourceslice.DriverResources {
	devices := map[string][]resourceapi.Device{}
	for _, o := range p.Offers {
		devices[p.Pool(o)] = append(devices[p.Pool(o)], p.device(o))
	}
	pools := map[string]resourceslice.Pool{}
	for name, all := range devices {
		var pool resourceslice.Pool
		for part := range slices.Chunk(all, perSlice) {
			pool.Slices = append(pool.Slices, resourceslice.Slice{Devices: part})
		}
		pools[name] = pool
	}
	return &resourceslice.DriverResources{Pools: pools}
}

// Slices gives Resources as API objects. Their names are made up, since the API server completes the real ones.
func (p *Plan) Slices() []resourceapi.ResourceSlice {
	var out []resourceapi.ResourceSlice
	pools := p.Resources().Pools
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		for i, slice := range pools[name].Slices {
			readable := dnsLabel(strings.ReplaceAll(name, "/", "-"), 200)
			out = append(out, resourceapi.ResourceSlice{
				TypeMeta:   metav1.TypeMeta{APIVersion: resourceapi.SchemeGroupVersion.String(), Kind: "ResourceSlice"},
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%05x-%s-%s-%s", i, v1alpha1.DriverName, readable, digest([]byte(name)))},
				Spec: resourceapi.ResourceSliceSpec{
					Driver:   v1alpha1.DriverName,
					NodeName: new(p.in.Node),
					Pool:     resourceapi.ResourcePool{Name: name, Generation: 1, ResourceSliceCount: int64(len(pools[name].Slices))},
					Devices:  slice.Devices,
				},
			})
		}
	}
	return out
}

func (p *Plan) device(o Offer) resourceapi.Device {
	d := resourceapi.Device{Name: o.Name(), Attributes: p.Attributes(o)}
	if o.Capacity > 0 {
		one := resource.MustParse("1")
		d.AllowMultipleAllocations = new(true)
		d.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{
			v1alpha1.CapacityShares: {
				Value:         *resource.NewQuantity(int64(o.Capacity), resource.DecimalSI),
				RequestPolicy: &resourceapi.CapacityRequestPolicy{Default: &one, ValidValues: []resource.Quantity{one}},
			},
		}
	}
	if p.in.Features.Taints && p.tainted(o) {
		d.Taints = []resourceapi.DeviceTaint{{Key: UnhealthyTaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	}
	return d
}

// tainted spares a bundle that has a working device left. Cards with one port cabled are common, and a request for an
// extended resource cannot tolerate a taint.
func (p *Plan) tainted(o Offer) bool {
	if o.Type == v1alpha1.TypeBundle {
		return !slices.ContainsFunc(o.Members, func(m Member) bool { return p.status(m).Fault == "" })
	}
	return p.Fault(o) != ""
}
