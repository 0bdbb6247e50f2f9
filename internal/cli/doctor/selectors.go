package doctor

import (
	"context"
	"maps"
	"math"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
)

// whatIf is a set of changes to an offer. The change under which a selector matches names the reason why it does
// not, whichever way the selector is written.
type whatIf uint8

const (
	asItIs  whatIf = 0
	healthy whatIf = 1 << iota
	isolated
	offRail
	unpooled
	// otherMode makes a ticket of a rail, and a rail of a ticket.
	otherMode
)

func (w whatIf) apply(p *published) map[resourceapi.QualifiedName]resourceapi.DeviceAttribute {
	attributes := maps.Clone(p.Attributes)
	set := func(when bool, name string, value resourceapi.DeviceAttribute) {
		if _, has := attributes[resourceapi.QualifiedName(name)]; has && when {
			attributes[resourceapi.QualifiedName(name)] = value
		}
	}
	text := func(s string) resourceapi.DeviceAttribute { return resourceapi.DeviceAttribute{StringValue: &s} }
	set(w&healthy != 0, v1alpha1.AttributeHealthy, resourceapi.DeviceAttribute{BoolValue: new(true)})
	set(w&healthy != 0, v1alpha1.AttributePortState, text("Active"))
	set(w&isolated != 0, v1alpha1.AttributeAccess, text(v1alpha1.Isolated))
	set(w&offRail != 0 && p.isForGPUs(), v1alpha1.AttributeType, text(v1alpha1.TypeSingle))
	set(w&otherMode != 0 && p.isForGPUs(), v1alpha1.AttributeType, text(v1alpha1.TypeFollow))
	set(w&otherMode != 0 && p.isTicket(), v1alpha1.AttributeType, text(v1alpha1.TypeRail))
	set(w&unpooled != 0, v1alpha1.AttributePool, text(""))
	return attributes
}

type changedOffer struct {
	offer  *published
	change whatIf
}

// compile keeps every answer, since the cluster does not change during a run.
func (x *index) compile(expressions []string) fleet.Selectors {
	return x.matcher.Selectors(expressions, math.MaxInt)
}

// matches runs selectors on an offer as it would be after a change.
func (x *index) matches(ctx context.Context, selectors []string, p *published, change whatIf) fleet.Verdict {
	if p.text(v1alpha1.AttributeHealthy) == "true" {
		change &^= healthy
	}
	if change == asItIs {
		return x.compile(selectors).Match(ctx, p.model.Traits)
	}
	key := changedOffer{p, change}
	traits, known := x.changed[key]
	if !known {
		device := *p.Device
		device.Attributes = change.apply(p)
		traits = fleet.TraitsOf(v1alpha1.DriverName, &device)
		x.changed[key] = traits
	}
	return x.compile(selectors).Match(ctx, traits)
}

func oneLine(expression string) string {
	const limit = 300
	text := []rune(strings.Join(strings.Fields(expression), " "))
	if len(text) > limit {
		return string(text[:limit]) + "..."
	}
	return string(text)
}
