package fabric

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const pcieRoot = "resource.kubernetes.io/pcieRoot"

// offer is an entry of a slice, with its use.
type offer struct {
	resourceapi.Device
	holders      []*resourceapi.ResourceClaim
	shares       int
	taint, class string
}

func offersByNode(cluster Cluster) map[string][]offer {
	var condensed []*fleet.Slice
	sources := map[*fleet.Slice][]resourceapi.Device{}
	for i, slice := range cluster.Slices {
		if slice.Spec.Driver == v1alpha1.DriverName {
			s := fleet.Condense(&cluster.Slices[i])
			condensed, sources[s] = append(condensed, s), slice.Spec.Devices
		}
	}
	f := fleet.New(condensed, cluster.Claims)
	offers := map[string][]offer{}
	for _, s := range f.Slices {
		for i := range s.Devices {
			d := &s.Devices[i]
			offers[s.Node] = append(offers[s.Node], offer{Device: sources[s][i], holders: f.Holders(d), shares: d.Shares(), taint: d.Untolerated(nil)})
		}
	}
	return offers
}

func (o offer) text(name resourceapi.QualifiedName) string {
	return ptr.Deref(o.Attributes[name].StringValue, "")
}

func (o offer) number(name resourceapi.QualifiedName) int {
	return int(ptr.Deref(o.Attributes[name].IntValue, -1))
}

func (o offer) kind() string { return o.text(v1alpha1.AttributeType) }
func (o offer) rail() int    { return o.number(v1alpha1.AttributeRail) }
func (o offer) pf() string   { return o.text(v1alpha1.AttributePF) }

func (o offer) infiniBand() bool {
	return o.text(v1alpha1.AttributeLinkLayer) == string(inventory.InfiniBand)
}

// nic is the physical function. It is empty for an offer of several, and for a soft device on a virtual interface.
func (o offer) nic() string { return cmp.Or(o.pf(), o.text(v1alpha1.AttributePCIAddress)) }

// base is the name without a slot's number.
func (o offer) base() string {
	return strings.TrimSuffix(o.Name, fmt.Sprint("-", o.number(v1alpha1.AttributeSlot)))
}

func (o offer) holder() string { return "claim " + o.holders[0].Namespace + "/" + o.holders[0].Name }

// obstacle says why the offer cannot be claimed.
func (o offer) obstacle() string {
	switch {
	case !ptr.Deref(o.Attributes[v1alpha1.AttributeHealthy].BoolValue, false):
		return "unhealthy, with port state " + cmp.Or(o.text(v1alpha1.AttributePortState), "unknown") + ": see `kubectl rdma status`"
	case len(o.holders) > 0 && len(o.holders) >= o.shares:
		return "busy: " + o.holder() + " holds it"
	case o.taint != "":
		return "it has the taint " + o.taint
	}
	return ""
}

// mayShareNIC is false only if the attributes show that two offers have no NIC in common.
func (o offer) mayShareNIC(other offer) bool {
	switch {
	case o.nic() != "" && other.nic() != "":
		return o.nic() == other.nic()
	case o.kind() == v1alpha1.TypeSingle && other.kind() == v1alpha1.TypeSingle:
		return o.base() == other.base()
	case o.text(pcieRoot) != "" && other.text(pcieRoot) != "" && o.text(pcieRoot) != other.text(pcieRoot):
		return false
	case o.kind() == v1alpha1.TypeRail && other.kind() == v1alpha1.TypeRail:
		return o.rail() == other.rail()
	}
	return true
}

// selector matches the offer, and its other slots. CEL cannot see a device's name.
func (o offer) selector() string {
	var terms []string
	equal := func(name string, value any) {
		terms = append(terms, fmt.Sprintf("device.attributes[%q].%s == %#v", v1alpha1.DriverName, name, value))
	}
	equal(v1alpha1.AttributeType, o.kind())
	if o.kind() == v1alpha1.TypeRail {
		equal(v1alpha1.AttributeRail, o.rail())
	} else {
		equal(v1alpha1.AttributePCIAddress, o.text(v1alpha1.AttributePCIAddress))
		equal(v1alpha1.AttributeFabric, o.text(v1alpha1.AttributeFabric))
		equal(v1alpha1.AttributeNICCount, o.number(v1alpha1.AttributeNICCount))
	}
	return fmt.Sprintf("device.driver == %q && %s", v1alpha1.DriverName, strings.Join(terms, " && "))
}

type class struct {
	name      string
	selectors fleet.Selectors
}

func findClasses(all []resourceapi.DeviceClass, names []string) ([]class, error) {
	var classes []class
	for _, c := range all {
		if slices.Contains(names, c.Name) {
			expressions := fleet.Expressions(c.Spec.Selectors)
			classes = append(classes, class{c.Name, fleet.NewMatcher(len(expressions)).Selectors(expressions, math.MaxInt)})
		}
	}
	if len(classes) == 0 {
		return nil, fmt.Errorf("there is no DeviceClass %s: give --class one that `kubectl get deviceclasses` lists", strings.Join(names, " or "))
	}
	return classes, nil
}

// classOf names the first class that would have the offer if it were healthy, so that a dead port is still reported.
func classOf(ctx context.Context, classes []class, o offer) string {
	healthy := o.Device
	healthy.Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{}
	maps.Copy(healthy.Attributes, o.Attributes)
	healthy.Attributes[v1alpha1.AttributeHealthy] = resourceapi.DeviceAttribute{BoolValue: new(true)}
	traits := fleet.TraitsOf(v1alpha1.DriverName, &healthy)
	for _, c := range classes {
		if c.selectors.Match(ctx, traits).Match {
			return c.name
		}
	}
	return ""
}
