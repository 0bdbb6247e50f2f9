// Package fleet is a cluster's devices and claims as the scheduler sees them, for the controller and for doctor to
// explain what it does. It never allocates, and touches nothing.
//
// It leaves out DeviceTaintRules and shared counters, and takes a pool whose slices are still arriving as it is.
package fleet

import (
	"context"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Fleet is a cluster at one moment. It never changes.
type Fleet struct {
	// Slices are those that count: the newest generation of each pool.
	Slices []*Slice
	// Nodes are in the order of their names.
	Nodes []*Node

	devices int
	claims  map[*Device][]*resourceapi.ResourceClaim
}

// Node has the devices of one node.
type Node struct {
	Name string
	// Plugin is true if this driver has a slice for the node. One without offers has none.
	Plugin bool
	// Offers are this driver's devices, and Others are those of all other drivers.
	Offers, Others []*Device
}

type poolID struct{ driver, name string }

// New groups slices by node, and books the allocations of claims. Without claims, every device is free.
func New(all []*Slice, claims []resourceapi.ResourceClaim) *Fleet {
	newest := map[poolID]int64{}
	for _, s := range all {
		pool := poolID{s.Driver, s.Pool}
		newest[pool] = max(newest[pool], s.generation)
	}
	f := &Fleet{}
	nodes := map[string]*Node{}
	for _, s := range all {
		if s.generation < newest[poolID{s.Driver, s.Pool}] {
			continue
		}
		f.Slices = append(f.Slices, s)
		f.devices += len(s.Devices)
		if s.Node == "" {
			continue
		}
		if nodes[s.Node] == nil {
			nodes[s.Node] = &Node{Name: s.Node}
		}
		nodes[s.Node].add(s)
	}
	f.Nodes = slices.SortedFunc(maps.Values(nodes), func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
	if len(claims) > 0 {
		f.book(claims)
	}
	return f
}

func (n *Node) add(s *Slice) {
	list := &n.Others
	if s.Driver == v1alpha1.DriverName {
		n.Plugin = true
		list = &n.Offers
	}
	for i := range s.Devices {
		*list = append(*list, &s.Devices[i])
	}
}

func (f *Fleet) book(claims []resourceapi.ResourceClaim) {
	type deviceID struct{ driver, pool, name string }
	devices := map[deviceID]*Device{}
	for _, s := range f.Slices {
		for i := range s.Devices {
			devices[deviceID{s.Driver, s.Pool, s.Devices[i].name.Value()}] = &s.Devices[i]
		}
	}
	f.claims = map[*Device][]*resourceapi.ResourceClaim{}
	for i := range claims {
		claim := &claims[i]
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			d := devices[deviceID{result.Driver, result.Pool, result.Device}]
			if d != nil && !ptr.Deref(result.AdminAccess, false) {
				f.claims[d] = append(f.claims[d], claim)
			}
		}
	}
}

// Size is the number of devices.
func (f *Fleet) Size() int { return f.devices }

// Holders has a claim for each allocation of the device, without those for admin access.
func (f *Fleet) Holders(d *Device) []*resourceapi.ResourceClaim { return f.claims[d] }

// Supply divides the devices that match a request by whether it could have them.
type Supply struct {
	Free, Taken, Tainted []*Device
	// Want is how many the request needs.
	Want int
}

// Enough tells whether the scheduler could allocate the request, if it were the only one.
func (s Supply) Enough() bool { return len(s.Free) >= s.Want }

// Supply tries a request on this driver's offers on a node. selectors are its class's and then its own. If one fails
// on a device, which makes the scheduler give up on the pod, that device does not match.
//
// Admin access needs no free share, as in Kubernetes 1.38. An earlier scheduler with consumable capacity requires one.
func (f *Fleet) Supply(ctx context.Context, node string, request *resourceapi.ExactDeviceRequest, selectors Selectors) Supply {
	var offers []*Device
	i, found := slices.BinarySearchFunc(f.Nodes, node, func(n *Node, name string) int { return strings.Compare(n.Name, name) })
	if found {
		offers = f.Nodes[i].Offers
	}
	s := Supply{Want: max(int(request.Count), 1)}
	for _, d := range offers {
		switch {
		case !selectors.Match(ctx, d.Traits).Match:
		case d.Untolerated(request.Tolerations) != "":
			s.Tainted = append(s.Tainted, d)
		case len(f.claims[d]) >= d.Shares() && !ptr.Deref(request.AdminAccess, false):
			s.Taken = append(s.Taken, d)
		default:
			s.Free = append(s.Free, d)
		}
	}
	if request.AllocationMode == resourceapi.DeviceAllocationModeAll {
		s.Want = max(len(s.Free)+len(s.Taken)+len(s.Tainted), 1)
	}
	return s
}
