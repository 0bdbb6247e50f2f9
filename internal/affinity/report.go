package affinity

import (
	"fmt"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// Report says where a template can run.
type Report struct {
	Nodes     int32
	Distances []v1alpha1.NodesAtDistance
	// Reason and Message are for a condition. If no node fits, Reason is that of the nodes that came closest.
	Reason, Message string
}

// Distance is Distances in short.
func (r Report) Distance() string {
	if len(r.Distances) == 1 {
		return r.Distances[0].Distance
	}
	var parts []string
	for _, d := range r.Distances {
		parts = append(parts, fmt.Sprintf("%s:%d", d.Distance, d.Nodes))
	}
	return strings.Join(parts, ",")
}

// stage is the test that a node failed. A later one is closer to success.
type stage int

const (
	// irrelevant is a node without any of the GPUs or, for rails only, without rails.
	irrelevant stage = iota
	tooFewGPUs
	gpusNotSelected
	noBusID
	noPlugin
	noRails
	tooFewRails
	sharedNIC
	railsUnhealthy
	railsNotFound
	tooFar
	railsNotSelected
	notSameNUMA
	satisfied
)

type tally struct {
	distances [topology.System + 1]int32
	failures  [satisfied]failure
}

// failure counts the nodes that stopped at one stage, and keeps the first of those that came closest.
type failure struct {
	nodes   int
	example string
	verdict
}

func (t *tally) add(node string, v verdict) {
	if v.stage == satisfied {
		t.distances[v.distance]++
		return
	}
	f := &t.failures[v.stage]
	f.nodes++
	if f.nodes == 1 || v.distance < f.distance || v.distance == f.distance && v.have > f.have {
		f.example, f.verdict = node, v
	}
}

func (t *tally) report(spec *v1alpha1.AffinityClaimTemplateSpec) Report {
	var r Report
	for d, nodes := range t.distances {
		if nodes > 0 {
			r.Nodes += nodes
			r.Distances = append(r.Distances, v1alpha1.NodesAtDistance{Distance: topology.Distance(d).String(), Nodes: nodes})
		}
	}
	var sentences []string
	if r.Nodes > 0 {
		r.Reason, sentences = "NodesFound", []string{plural(int(r.Nodes), "node") + " can satisfy the template."}
	}
	for s := satisfied - 1; s > irrelevant; s-- {
		if f := t.failures[s]; f.nodes > 0 {
			reason, text := f.explain(spec)
			if r.Reason == "" {
				r.Reason = reason
			}
			subject := "Node " + f.example
			if f.nodes > 1 {
				subject = fmt.Sprintf("%d nodes, such as %s,", f.nodes, f.example)
			}
			sentences = append(sentences, subject+" cannot: "+text+".")
		}
	}
	r.Message = strings.Join(sentences, " ")
	switch {
	case r.Reason != "":
	case spec.GPU != nil:
		r.Reason, r.Message = "NoGPUs", fmt.Sprintf("No node has a device of DeviceClass %s. Check that the GPUs' DRA driver "+
			"runs and publishes ResourceSlices.", spec.GPU.DeviceClassName)
	default:
		r.Reason, r.Message = "NoRails", "No node has a rail. Run kubectl rdma inspect node NAME for a GPU node to see why."
	}
	return r
}

func (f failure) explain(spec *v1alpha1.AffinityClaimTemplateSpec) (reason, text string) {
	few := func(noun string) string {
		return fmt.Sprintf("%d of the %s needed", f.have, plural(int(spec.Count), noun))
	}
	switch f.stage {
	case tooFewGPUs:
		return "TooFewGPUs", "it has " + few("GPU") + "; lower spec.count"
	case gpusNotSelected:
		return "GPUsNotSelected", "spec.gpu.selectors match " + few("GPU")
	case noBusID:
		return "NoPCIBusID", "the GPU driver publishes " + pciBusID + " for " + few("GPU") +
			"; upgrade that driver and use whole GPUs, or leave out spec.gpu"
	case noPlugin:
		return "PluginMissing", "the RDMA plugin does not run there, or has no device to offer; kubectl rdma doctor node NAME tells which"
	case noRails:
		return "NoRails", "it has GPUs but no rail, as with rails.mode None or FollowGPUs; run kubectl rdma inspect node NAME to see why"
	case tooFewRails:
		return "TooFewRails", "it has " + few("rail") + "; lower spec.count, or run kubectl rdma inspect node NAME to see which GPUs have one"
	case sharedNIC:
		return "GPUsShareNIC", "GPUs share a dedicated NIC, which leaves " + few("rail") +
			"; set access: Shared in an RDMAPolicy, or create VFs on the NIC with spec.virtualFunctions"
	case railsUnhealthy:
		return "RailsUnhealthy", "DeviceClass " + RailClass(spec) + " accepts " + few("rail") +
			", as when a port is down; run kubectl rdma inspect node NAME"
	case railsNotFound:
		return "RailsNotFound", fmt.Sprintf("it has %d of the rails %v in working order; change spec.rdma.rails", f.have, spec.RDMA.Rails)
	case tooFar:
		return "TooFar", fmt.Sprintf("it has %s within distance %s; set spec.rdma.maxDistance to %s or, if it is a VM that hides "+
			"its PCIe switches, give its NCCL topology in an RDMAPolicy", few("rail"), maxDistance(spec), f.distance)
	case railsNotSelected:
		return "RailsNotSelected", "spec.rdma.selectors match " + few("rail")
	default:
		return "NotSameNUMA", "it has at most " + few("rail") + " on one known NUMA node; lower spec.count, or unset spec.rdma.sameNUMA"
	}
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
