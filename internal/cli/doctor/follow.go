package doctor

import (
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

const railsModeFix = "A node has rails or tickets, never both. For GPUs from a device plugin, use the class " + v1alpha1.ClassFollow +
	" and set `rails: {mode: FollowGPUs}` in the nodes' RDMAPolicy. For GPUs from DRA, use an AffinityClaimTemplate and the mode Auto."

func (p *published) isTicket() bool { return p.text(v1alpha1.AttributeType) == v1alpha1.TypeFollow }

// isForGPUs is true for a rail and for a ticket.
func (p *published) isForGPUs() bool {
	return p.isTicket() || p.text(v1alpha1.AttributeType) == v1alpha1.TypeRail
}

// followers lists the claims whose tickets have become a device, once for each of its GPUs that their pod has. Only the
// node knows that, and only once it has prepared them.
func followers(report *nodereport.Node, deviceID string) []Holder {
	var holders []Holder
	for _, c := range report.Claims {
		for _, d := range c.Devices {
			if d.ID == deviceID && !d.Admin {
				holders = append(holders, slices.Repeat([]Holder{{c.Namespace, c.Name, append([]string{}, c.Pods...)}}, len(d.GPUs))...)
			}
		}
	}
	return holders
}

// tickets reports a node that has fewer than its policy asks for.
func (e checker) tickets(report *nodereport.Node) {
	if report.Follow != nil && report.Follow.Problem != "" {
		e.find(Error, BadPolicy, "fewer pods can follow their GPUs than RDMAPolicy "+report.Policy+" asks for",
			"Correct the policy; `kubectl rdma inspect node NAME --policy FILE` shows its tickets.", report.Follow.Problem)
	}
}
