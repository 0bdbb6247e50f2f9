package inject

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Use is a container's use of one request of a claim.
type Use struct {
	Claim   *prepared.Claim
	Request string
	// Plan, if set, has the host's addresses as they are now.
	Plan *offer.Plan
}

// device is one RDMA device as a container gets it.
type device struct {
	offer.Member
	allocation prepared.Allocation
	nodes      prepared.Nodes
	links      []prepared.Link
}

func newDevice(c *prepared.Claim, a prepared.Allocation, m offer.Member) device {
	a.Offer = a.Offer.PartWith(m)
	return device{Member: m, allocation: a, nodes: c.Nodes[m.Device.ID], links: c.PodLinks(m.Device.ID)}
}

func (d device) firstInterfaceIndex() int {
	if len(d.links) == 0 {
		return math.MaxInt
	}
	return d.links[0].Index
}

// ListUses returns a use for each request of c. plan is as in Use.
func ListUses(c *prepared.Claim, plan *offer.Plan) []Use {
	var uses []Use
	for _, a := range c.Allocations {
		use := Use{Claim: c, Request: resourceclaim.BaseRequestRef(a.Request), Plan: plan}
		if !slices.Contains(uses, use) {
			uses = append(uses, use)
		}
	}
	return uses
}

// NeedsVariables reports whether a container with this request can have an essential variable.
func (u Use) NeedsVariables() bool {
	setup := Container([]Use{u}, Target{HostNetwork: u.Claim.HostNetwork})
	return setup.Err != nil || len(setup.Essential()) > 0
}

func (u Use) devices() []device {
	var devices []device
	for _, a := range u.Claim.Allocations {
		if resourceclaim.BaseRequestRef(a.Request) == u.Request {
			for _, m := range a.Offer.Members {
				devices = append(devices, newDevice(u.Claim, a, u.withCurrentPorts(m)))
			}
		}
	}
	return devices
}

func (u Use) withCurrentPorts(m offer.Member) offer.Member {
	if u.Plan == nil {
		return m
	}
	now := u.Plan.Device(m.Device.ID)
	if now != nil && len(now.Device.Ports) > 0 {
		m.Device.Ports = offer.HostOnly(now.Device).Ports
	}
	return m
}

// Genuine tells whether a container really has the request's devices, and did not just set its marker.
func (u Use) Genuine(has func(prepared.CharDevice) bool) bool {
	devices := u.devices()
	return len(devices) > 0 && !slices.ContainsFunc(devices, func(d device) bool { return !has(d.nodes.Verbs) })
}

// Target is what the runtime tells of a container.
type Target struct {
	// Env is its own and its image's, and Mounts are the paths inside it.
	Env, Mounts []string
	HostNetwork bool
}

// Setup is what NRI adds to a container.
type Setup struct {
	// Env has only variables that the container does not set itself.
	Env map[string]string
	// Memlock is in bytes, and nil for no limit.
	Memlock *int64
	// RDMAMax has a line for each limited device.
	RDMAMax []string
	// Err says why no variables can keep the container off others' addresses. It must then not be created.
	Err error
}

// Essential returns the variables of Env that choose an address, a traffic class or a transport.
func (s Setup) Essential() map[string]string {
	essential := maps.Clone(s.Env)
	maps.DeleteFunc(essential, func(name, _ string) bool { return !essentialVariable.MatchString(name) })
	return essential
}

// Container merges all of a container's claims. Where their limits differ, the lowest holds.
func Container(uses []Use, target Target) Setup {
	var all []device
	for _, u := range uses {
		all = append(all, u.devices()...)
	}
	// The runtime applies claims in random order, so nothing may depend on that of the uses.
	slices.SortStableFunc(all, func(a, b device) int {
		// Of two interfaces on one device, the first has the index that the pod has on its other devices.
		return cmp.Or(strings.Compare(a.Device.ID, b.Device.ID), cmp.Compare(a.firstInterfaceIndex(), b.firstInterfaceIndex()))
	})
	slices.SortStableFunc(all, func(a, b device) int { return prepared.RailOrder(a.allocation.Offer, b.allocation.Offer) })

	setup := Setup{Env: devicePluginEnv(all)}
	limits := map[string]v1alpha1.Limits{}
	var listed, unlisted []device
	for _, d := range all {
		setup.Memlock = lower(setup.Memlock, d.Grant.Memlock)
		if l, name := d.Grant.Limits, d.nodes.Device; l != nil {
			limits[name] = v1alpha1.Limits{
				HCAHandles: lower(limits[name].HCAHandles, l.HCAHandles), HCAObjects: lower(limits[name].HCAObjects, l.HCAObjects),
			}
		}
		if d.allocation.Config.NoEnvironment {
			unlisted = append(unlisted, d)
		} else if !slices.ContainsFunc(listed, func(o device) bool { return o.Device.ID == d.Device.ID && o.nodes.Device == d.nodes.Device }) {
			listed = append(listed, d)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		setup.RDMAMax = append(setup.RDMAMax,
			fmt.Sprintf("%s hca_handle=%s hca_object=%s", name, orMax(limits[name].HCAHandles), orMax(limits[name].HCAObjects)))
	}
	env, err := libraryEnv(listed, unlisted, target)
	maps.Copy(setup.Env, env)
	setup.Err = err
	yieldTo(target.Env, setup.Env)
	return setup
}

func lower[T int32 | int64](a, b *T) *T {
	if a == nil || b != nil && *b < *a {
		return b
	}
	return a
}

func orMax(limit *int32) string {
	if limit == nil {
		return "max"
	}
	return strconv.Itoa(int(*limit))
}
