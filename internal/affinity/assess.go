package affinity

import (
	"context"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// Assessor tells which nodes could satisfy a template if they were idle. It is not safe for concurrent use.
type Assessor struct {
	matcher *fleet.Matcher
}

// NewAssessor returns an assessor. One that is kept evaluates a selector only on devices that are new to it.
func NewAssessor() *Assessor { return &Assessor{fleet.NewMatcher(maxSelectors)} }

// Classes are the DeviceClasses that a template names. One that does not exist is nil.
type Classes struct {
	GPU, Rail *resourceapi.DeviceClass
}

// Assess tries a template on every node of a fleet from fleet.CondenseRails.
// It fails only if ctx ends, and a later call then has less to do.
func (a *Assessor) Assess(ctx context.Context, spec *v1alpha1.AffinityClaimTemplateSpec, classes Classes, cluster *fleet.Fleet) (Report, error) {
	if err := validate(spec); err != nil {
		return Report{Reason: "InvalidSpec", Message: err.Error()}, nil //nolint:nilerr // That is the assessment.
	}
	if spec.GPU != nil && classes.GPU == nil {
		return Report{Reason: "GPUClassMissing", Message: fmt.Sprintf("DeviceClass %s does not exist. Install the GPUs' DRA driver, "+
			"or correct spec.gpu.deviceClassName. If the GPUs are on a device plugin, leave out spec.gpu.", spec.GPU.DeviceClassName)}, nil
	}
	if classes.Rail == nil {
		return Report{Reason: "RailClassMissing", Message: fmt.Sprintf("DeviceClass %s does not exist. Install the chart with "+
			"deviceClasses.enabled=true, or correct spec.rdma.deviceClassName.", RailClass(spec))}, nil
	}
	t := trial{
		spec:          spec,
		railClass:     a.classFilter(classes.Rail, cluster),
		railSelectors: a.filter("spec.rdma.selectors", expressions(spec.RDMA.Selectors), cluster),
	}
	if spec.GPU != nil {
		t.gpuClass = a.classFilter(classes.GPU, cluster)
		t.gpuSelectors = a.filter("spec.gpu.selectors", expressions(spec.GPU.Selectors), cluster)
	}
	var results tally
	for _, n := range cluster.Nodes {
		v, err := t.try(ctx, n)
		if ctx.Err() != nil {
			return Report{}, ctx.Err()
		}
		if err != nil {
			return Report{Reason: "SelectorFails", Message: fmt.Sprintf("On node %s, %v. That stops the scheduler on every node: "+
				"correct the attribute's name, or test for it with has().", n.Name, err)}, nil
		}
		results.add(n.Name, v)
	}
	return results.report(spec), nil
}

func (a *Assessor) classFilter(class *resourceapi.DeviceClass, cluster *fleet.Fleet) filter {
	return a.filter("DeviceClass "+class.Name, fleet.Expressions(class.Spec.Selectors), cluster)
}

type trial struct {
	spec                                             *v1alpha1.AffinityClaimTemplateSpec
	gpuClass, gpuSelectors, railClass, railSelectors filter
}

// verdict is how far a node got.
type verdict struct {
	stage stage
	// have is how many GPUs or rails were left at that stage.
	have int
	// distance is the farthest that a pod could get or, at tooFar, the nearest that would fit.
	distance topology.Distance
}

// enough counts by PCI address, since a GPU has one rail however it is partitioned.
func (t *trial) enough(devices []*fleet.Device, at stage) (verdict, bool) {
	have := 0
	for i, d := range devices {
		if d.BusID == "" || !slices.ContainsFunc(devices[:i], func(e *fleet.Device) bool { return e.BusID == d.BusID }) {
			have++
		}
	}
	return verdict{stage: at, have: have}, have >= int(t.spec.Count)
}

func keep(devices []*fleet.Device, wanted func(*fleet.Device) bool) []*fleet.Device {
	return slices.DeleteFunc(slices.Clone(devices), func(d *fleet.Device) bool { return !wanted(d) })
}

func untainted(d *fleet.Device) bool { return d.Untolerated(nil) == "" }

func (t *trial) try(ctx context.Context, n *fleet.Node) (verdict, error) {
	rails := n.Offers
	if t.spec.GPU != nil {
		gpus, v, err := t.gpus(ctx, n)
		if err != nil || v.stage != satisfied {
			return v, err
		}
		rails = keep(rails, func(rail *fleet.Device) bool {
			return slices.ContainsFunc(gpus, func(gpu *fleet.Device) bool { return gpu.BusID == rail.BusID })
		})
	}
	if v, ok := t.enough(rails, tooFewRails); !ok {
		switch {
		case len(n.Offers) == 0 && t.spec.GPU == nil:
			v.stage = irrelevant
		case !n.Plugin:
			v.stage = noPlugin
		case len(n.Offers) == 0:
			v.stage = noRails
		case len(n.Offers) < int(n.Offers[0].Rail.Count) && n.Offers[0].Rail.Count >= t.spec.Count && n.Offers[0].Rail.Dedicated:
			v.stage = sharedNIC
		}
		return v, nil
	}
	rails, err := t.railClass.apply(ctx, keep(rails, untainted))
	if v, ok := t.enough(rails, railsUnhealthy); err != nil || !ok {
		return v, err
	}
	if picked := t.spec.RDMA.Rails; len(picked) > 0 {
		rails = keep(rails, func(rail *fleet.Device) bool { return slices.Contains(picked, rail.Rail.Index) })
		if v, ok := t.enough(rails, railsNotFound); !ok {
			return v, nil
		}
	}
	return t.near(ctx, rails)
}

func (t *trial) gpus(ctx context.Context, n *fleet.Node) ([]*fleet.Device, verdict, error) {
	gpus, err := t.gpuClass.apply(ctx, n.Others)
	if err != nil || len(gpus) == 0 {
		return nil, verdict{stage: irrelevant}, err
	}
	gpus = keep(gpus, untainted)
	if v, ok := t.enough(gpus, tooFewGPUs); !ok {
		return nil, v, nil
	}
	gpus, err = t.gpuSelectors.apply(ctx, gpus)
	if v, ok := t.enough(gpus, gpusNotSelected); err != nil || !ok {
		return nil, v, err
	}
	gpus = keep(gpus, func(gpu *fleet.Device) bool { return gpu.BusID != "" })
	if v, ok := t.enough(gpus, noBusID); !ok {
		return nil, v, nil
	}
	return gpus, verdict{stage: satisfied}, nil
}

// near applies the distance before the user's selectors, as the scheduler does.
func (t *trial) near(ctx context.Context, all []*fleet.Device) (verdict, error) {
	within := func(limit topology.Distance) []*fleet.Device {
		return keep(all, func(rail *fleet.Device) bool { return rail.Rail.Distance <= limit })
	}
	limit := maxDistance(t.spec)
	rails := within(limit)
	if v, ok := t.enough(rails, tooFar); !ok {
		v.distance = limit
		for !ok {
			v.distance++
			_, ok = t.enough(within(v.distance), tooFar)
		}
		if v.distance == topology.System && t.spec.RDMA.SameNUMA {
			v.stage = notSameNUMA
		}
		return v, nil
	}
	rails, err := t.railSelectors.apply(ctx, rails)
	if v, ok := t.enough(rails, railsNotSelected); err != nil || !ok {
		return v, err
	}
	if t.spec.RDMA.SameNUMA {
		most := 0
		rails = keep(rails, func(rail *fleet.Device) bool {
			v, ok := t.enough(keep(rails, func(other *fleet.Device) bool { return other.Rail.NUMA >= 0 && other.Rail.NUMA == rail.Rail.NUMA }), notSameNUMA)
			most = max(most, v.have)
			return ok
		})
		if len(rails) == 0 {
			return verdict{stage: notSameNUMA, have: most}, nil
		}
	}
	v := verdict{stage: satisfied}
	for _, rail := range rails {
		v.distance = max(v.distance, rail.Rail.Distance)
	}
	return v, nil
}
