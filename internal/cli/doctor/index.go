package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// published is an offer as the API server has it.
type published struct {
	*resourceapi.Device
	model *fleet.Device
	node  string
	// holders have one entry for each allocation, without those for admin access.
	holders []*resourceapi.ResourceClaim
}

func (p *published) attribute(name string) resourceapi.DeviceAttribute {
	if a, ok := p.Attributes[resourceapi.QualifiedName(name)]; ok {
		return a
	}
	return p.Attributes[resourceapi.QualifiedName(v1alpha1.DriverName+"/"+name)]
}

// text is an attribute of any type, or empty.
func (p *published) text(name string) string {
	a := p.attribute(name)
	switch {
	case a.IntValue != nil:
		return fmt.Sprint(*a.IntValue)
	case a.BoolValue != nil:
		return fmt.Sprint(*a.BoolValue)
	default:
		return ptr.Deref(a.StringValue, "")
	}
}

type deviceKey struct{ driver, pool, name string }

// index is a Cluster arranged for look-up.
type index struct {
	*Cluster
	nodes    map[string]*corev1.Node
	plugins  map[string][]corev1.Pod
	classes  map[string]*resourceapi.DeviceClass
	claims   map[string]*resourceapi.ResourceClaim
	devices  map[deviceKey]*published
	offers   []*published
	offersOn map[string][]*published

	fleet   *fleet.Fleet
	matcher *fleet.Matcher
	changed map[changedOffer]fleet.Traits
	isOurs  map[string]bool
	// pending has the findings for each shape of pod, since a job has many that are alike.
	pending map[string]*Diagnosis
}

func newIndex(c *Cluster) *index {
	x := &index{
		Cluster: c, nodes: map[string]*corev1.Node{}, plugins: map[string][]corev1.Pod{}, classes: map[string]*resourceapi.DeviceClass{},
		claims: map[string]*resourceapi.ResourceClaim{}, devices: map[deviceKey]*published{}, offersOn: map[string][]*published{},
		matcher: fleet.NewMatcher(256),
		changed: map[changedOffer]fleet.Traits{}, isOurs: map[string]bool{}, pending: map[string]*Diagnosis{},
	}
	for i, node := range c.Nodes {
		x.nodes[node.Name] = &c.Nodes[i]
	}
	for _, pod := range c.Plugins {
		x.plugins[pod.Spec.NodeName] = append(x.plugins[pod.Spec.NodeName], pod)
	}
	for i, class := range c.Classes {
		x.classes[class.Name] = &c.Classes[i]
	}
	for i, claim := range c.Claims {
		x.claims[claim.Namespace+"/"+claim.Name] = &c.Claims[i]
	}
	x.addSlices()
	return x
}

func (x *index) addSlices() {
	condensed := make([]*fleet.Slice, len(x.Slices))
	whole := map[*fleet.Slice][]resourceapi.Device{}
	for i := range x.Slices {
		condensed[i] = fleet.Condense(&x.Slices[i])
		whole[condensed[i]] = x.Slices[i].Spec.Devices
	}
	x.fleet = fleet.New(condensed, x.Claims)
	for _, s := range x.fleet.Slices {
		for i := range s.Devices {
			d := &s.Devices[i]
			p := &published{Device: &whole[s][i], model: d, node: s.Node, holders: x.fleet.Holders(d)}
			x.devices[deviceKey{s.Driver, s.Pool, p.Name}] = p
			if s.Driver == v1alpha1.DriverName {
				x.offers = append(x.offers, p)
				x.offersOn[p.node] = append(x.offersOn[p.node], p)
			}
		}
	}
}

func results(claim *resourceapi.ResourceClaim) []resourceapi.DeviceRequestAllocationResult {
	if claim == nil || claim.Status.Allocation == nil {
		return nil
	}
	return claim.Status.Allocation.Devices.Results
}

// nodeNames also has those that only slices or plugins tell of, for a user who may not list nodes.
func (x *index) nodeNames() []string {
	all := slices.Concat(slices.Collect(maps.Keys(x.nodes)), slices.Collect(maps.Keys(x.offersOn)), slices.Collect(maps.Keys(x.plugins)))
	return where(sorted(all), func(name string) bool { return name != "" })
}

// ours tells whether a class is meant for this driver's devices, even if it selects none of them now.
func (x *index) ours(ctx context.Context, name string) bool {
	ours, known := x.isOurs[name]
	if known {
		return ours
	}
	if class := x.classes[name]; class == nil {
		ours = meansRDMA(name)
	} else {
		selectors := fleet.Expressions(class.Spec.Selectors)
		// A class without selectors admits every driver's devices, and is nobody's.
		ours = slices.ContainsFunc(selectors, func(s string) bool { return strings.Contains(s, v1alpha1.DriverName) }) ||
			len(selectors) > 0 && slices.ContainsFunc(x.offers, func(p *published) bool { return x.matches(ctx, selectors, p, asItIs).Match })
	}
	x.isOurs[name] = ours
	return ours
}

// classFor is the class of ours that serves an extended resource, or empty.
func (x *index) classFor(ctx context.Context, resource corev1.ResourceName) string {
	for _, class := range x.Classes {
		named := ptr.Deref(class.Spec.ExtendedResourceName, "") == string(resource) || resourceapi.ResourceDeviceClassPrefix+class.Name == string(resource)
		if named && x.ours(ctx, class.Name) {
			return class.Name
		}
	}
	return ""
}

// publishedReport stands in for a plugin's report, with what the node's slices tell. They have no kernel names, and
// an offer of several NICs appears as one device.
func (x *index) publishedReport(node string) *nodereport.Node {
	report := &nodereport.Node{RDMACM: true}
	for _, p := range x.offersOn[node] {
		name := p.text(v1alpha1.AttributePCIAddress)
		if name == "" || p.text(v1alpha1.AttributeType) == v1alpha1.TypeBundle {
			name = strings.TrimSuffix(p.Name, "-"+p.text(v1alpha1.AttributeSlot))
		}
		if known := report.Device(name); known != nil {
			known.Offers = append(known.Offers, p.Name)
			continue
		}
		d := nodereport.Device{State: inventory.PortState(p.text(v1alpha1.AttributePortState)), Offers: []string{p.Name}, Access: p.text(v1alpha1.AttributeAccess)}
		d.ID, d.Name, d.PF, d.Function = name, name, p.text(v1alpha1.AttributePF), inventory.Function(p.text(v1alpha1.AttributeFunction))
		d.PCI = inventory.PCIFunction{Address: p.text(v1alpha1.AttributePCIAddress), Driver: p.text(v1alpha1.AttributeKernelDriver)}
		d.Ports = []inventory.Port{{Number: 1, State: d.State, LinkLayer: inventory.LinkLayer(p.text(v1alpha1.AttributeLinkLayer)),
			RateGbps: int(max(ptr.Deref(p.attribute(v1alpha1.AttributeRateGbps).IntValue, 0), 0))}}
		if p.text(v1alpha1.AttributeHealthy) == "false" {
			d.Fault = "it is published as unhealthy, with a port in state " + cmp.Or(string(d.State), "unknown")
		}
		d.Degraded = p.text(v1alpha1.AttributeDegraded)
		if d.Fault != "" && d.State == inventory.Active && d.Degraded != "" {
			d.Fault = "it is published as unhealthy, and as degraded: " + d.Degraded
		}
		if p.text(v1alpha1.AttributeDEVX) == "false" {
			d.DEVX = new(false)
		}
		report.RDMACM = report.RDMACM && p.text(v1alpha1.AttributeRDMACM) != "false"
		report.Devices = append(report.Devices, d)
	}
	return report
}

// pciAddress is that of another driver's device, such as a GPU.
func (x *index) pciAddress(r resourceapi.DeviceRequestAllocationResult) string {
	if d := x.devices[deviceKey{r.Driver, r.Pool, r.Device}]; d != nil {
		return strings.ToLower(d.text(offer.PCIBusID))
	}
	return ""
}
