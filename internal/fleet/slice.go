package fleet

import (
	"math"
	"slices"
	"unique"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// The standard attributes by which a claim pairs devices.
const (
	PCIBusID = "resource.kubernetes.io/pciBusID"
	NUMANode = "resource.kubernetes.io/numaNode"
)

// Slice is what matters of a ResourceSlice, in a small fraction of the memory.
type Slice struct {
	// Node is empty for a slice that belongs to no single node.
	Node, Driver, Pool string
	Devices            []Device

	generation int64
}

// Device is one entry of a slice.
type Device struct {
	Traits Traits
	BusID  string
	// Rail is set on this driver's devices only.
	Rail Rail

	name    unique.Handle[string]
	shares  int32
	tainted bool
}

// Rail is a rail's position among those of its node, and how it stands to its GPU. An unknown number is -1.
type Rail struct {
	Distance           topology.Distance
	Index, Count, NUMA int32
	Dedicated          bool
}

// Traits are all that selectors and tolerations see of a device. Equal devices on different nodes share one copy, and
// one evaluation of each selector.
type Traits struct{ packed unique.Handle[packed] }

type packed struct{ driver, protobuf string }

// TraitsOf packs a driver's device.
func TraitsOf(driver string, d *resourceapi.Device) Traits {
	visible := resourceapi.Device{Attributes: d.Attributes, Capacity: d.Capacity, AllowMultipleAllocations: d.AllowMultipleAllocations, Taints: d.Taints}
	protobuf, _ := visible.Marshal() // Generated code, which sorts maps and does not fail.
	return Traits{unique.Make(packed{driver, string(protobuf)})}
}

func (t Traits) unpack() (driver string, d resourceapi.Device) {
	_ = d.Unmarshal([]byte(t.packed.Value().protobuf)) // TraitsOf has marshalled it.
	return t.packed.Value().driver, d
}

// Condense keeps every device of a slice, in order.
func Condense(slice *resourceapi.ResourceSlice) *Slice {
	return condense(slice, func(*resourceapi.Device) bool { return true })
}

// CondenseRails keeps only what can be paired: the rails of this driver, and all devices of others, since any may be
// GPUs. A slice that belongs to no single node has neither.
func CondenseRails(slice *resourceapi.ResourceSlice) *Slice {
	return condense(slice, func(d *resourceapi.Device) bool {
		return slice.Spec.NodeName != nil && (slice.Spec.Driver != v1alpha1.DriverName || textOf(d, v1alpha1.AttributeType) == v1alpha1.TypeRail)
	})
}

func condense(slice *resourceapi.ResourceSlice, wanted func(*resourceapi.Device) bool) *Slice {
	spec := &slice.Spec
	s := &Slice{Node: ptr.Deref(spec.NodeName, ""), Driver: unique.Make(spec.Driver).Value(), Pool: spec.Pool.Name, generation: spec.Pool.Generation}
	for i := range spec.Devices {
		if wanted(&spec.Devices[i]) {
			s.Devices = append(s.Devices, newDevice(s.Driver, &spec.Devices[i]))
		}
	}
	return s
}

func newDevice(driver string, source *resourceapi.Device) Device {
	d := Device{
		Traits: TraitsOf(driver, source), BusID: textOf(source, PCIBusID),
		name: unique.Make(source.Name), shares: 1, tainted: len(source.Taints) > 0,
	}
	if driver != v1alpha1.DriverName {
		return d
	}
	capacity, ok := source.Capacity[v1alpha1.CapacityShares]
	if ok && ptr.Deref(source.AllowMultipleAllocations, false) {
		d.shares = int32(min(capacity.Value.Value(), math.MaxInt32)) //nolint:gosec // It fits.
	}
	distance, _ := topology.ParseDistance(textOf(source, v1alpha1.AttributeDistance)) // Unknown gives System.
	d.Rail = Rail{
		Index:     numberOf(source, v1alpha1.AttributeRail),
		Count:     numberOf(source, v1alpha1.AttributeRailCount),
		NUMA:      numberOf(source, NUMANode),
		Distance:  distance,
		Dedicated: textOf(source, v1alpha1.AttributeAccess) != string(v1alpha1.AccessShared),
	}
	return d
}

// Equal tells whether two slices make the same fleet.
func (s *Slice) Equal(other *Slice) bool {
	return s.Node == other.Node && s.Driver == other.Driver && s.Pool == other.Pool && s.generation == other.generation &&
		slices.Equal(s.Devices, other.Devices)
}

// Shares is how many allocations the device can serve at once.
func (d *Device) Shares() int { return int(d.shares) }

// Untolerated returns the key of a taint that keeps a request with these tolerations off the device, or "".
func (d *Device) Untolerated(tolerations []resourceapi.DeviceToleration) string {
	if !d.tainted {
		return ""
	}
	_, whole := d.Traits.unpack()
	for _, taint := range whole.Taints {
		repels := taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
		tolerates := func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }
		if repels && !slices.ContainsFunc(tolerations, tolerates) {
			return taint.Key
		}
	}
	return ""
}

func textOf(d *resourceapi.Device, name resourceapi.QualifiedName) string {
	return ptr.Deref(d.Attributes[name].StringValue, "")
}

func numberOf(d *resourceapi.Device, name resourceapi.QualifiedName) int32 {
	return int32(ptr.Deref(d.Attributes[name].IntValue, -1)) //nolint:gosec // Rail and NUMA numbers are small.
}
