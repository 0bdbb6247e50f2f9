package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

// railCount is what a node has for its GPUs.
type railCount struct{ gpus, rails, nics int }

func (c railCount) String() string {
	return fmt.Sprintf("%s on %s, for %s", plural(c.rails, "rail"), plural(c.nics, "NIC"), plural(c.gpus, "GPU"))
}

// railNICs gives a device of each physical NIC that an offered rail has, by the NIC's ID.
func railNICs(n *nodereport.Node) map[string]nodereport.Device {
	nics := map[string]nodereport.Device{}
	for _, gpu := range n.GPUs {
		for _, id := range gpu.Rail {
			if d := n.Device(id); d != nil && gpu.Reason == "" {
				nics[cmp.Or(d.PF, d.ID)] = physical(n, *d)
			}
		}
	}
	return nics
}

func countRails(n *nodereport.Node) railCount {
	offered := where(n.GPUs, func(gpu nodereport.GPU) bool { return len(gpu.Rail) > 0 && gpu.Reason == "" })
	return railCount{gpus: len(n.GPUs), rails: len(offered), nics: len(railNICs(n))}
}

// keptOffRails counts the devices that the node's policy has another use for, or none.
func keptOffRails(n *nodereport.Node) int {
	return len(where(n.Devices, func(d nodereport.Device) bool {
		return strings.HasSuffix(d.Reason, "access: None") ||
			slices.ContainsFunc(d.Grants, func(g nodereport.Grant) bool { return g.Pool != "" || g.Type == v1alpha1.TypeBundle })
	}))
}

// fewerRails gives the evidence against each GPU node that has less than the best of its kind.
func fewerRails(reports map[string]*nodereport.Node) map[string][]string {
	kinds := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(reports)) {
		n := reports[name]
		// A node without a NIC that could do RDMA is built that way.
		if len(n.GPUs) > 0 && !n.RailsOff && n.RailsProblem == "" && len(n.Devices)+len(n.Dormant) > 0 {
			kinds[kindOf(n)] = append(kinds[kindOf(n)], name)
		}
	}
	evidence := map[string][]string{}
	for _, nodes := range kinds {
		counts, built := map[string]railCount{}, map[railCount]int{}
		for _, name := range nodes {
			counts[name] = countRails(reports[name])
			built[counts[name]]++
		}
		best := slices.MaxFunc(nodes, func(a, b string) int {
			return cmp.Or(cmp.Compare(counts[a].rails, counts[b].rails), cmp.Compare(counts[a].nics, counts[b].nics))
		})
		for _, name := range nodes {
			n, have, want := reports[name], counts[name], counts[best]
			// Several nodes with half the NICs, or most nodes with fewer GPUs, have been bought like that.
			bought := have.nics > 0 && 2*have.nics <= want.nics && built[have] > 1 || have.gpus < want.gpus && built[have] > built[want]
			chosen := n.Policy != reports[best].Policy && keptOffRails(n) > keptOffRails(reports[best])
			if (have.rails < want.rails || have.nics < want.nics) && !bought && !chosen {
				evidence[name] = append([]string{fmt.Sprintf("%s, where %s has %s", have, best, want)}, lacks(n, reports[best])...)
			}
		}
	}
	return evidence
}

// lacks names what another node has on its rails, and this one has not.
func lacks(n, other *nodereport.Node) []string {
	var evidence []string
	for _, gpu := range other.GPUs {
		i := slices.IndexFunc(n.GPUs, func(own nodereport.GPU) bool { return own.Address == gpu.Address })
		switch {
		case i < 0 && len(n.GPUs) < len(other.GPUs):
			evidence = append(evidence, "there is no GPU at "+gpu.Address)
		case i >= 0 && n.GPUs[i].Reason != "":
			evidence = append(evidence, "GPU "+gpu.Address+" has no rail: "+n.GPUs[i].Reason)
		}
	}
	own, wanted := railNICs(n), railNICs(other)
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		_, onRail := own[id]
		d := n.Device(id)
		switch {
		case onRail:
		case d == nil:
			evidence = append(evidence, "there is no device like "+describe(wanted[id]))
		default:
			evidence = append(evidence, describe(*d)+" is on no rail"+prefixed(": ", cmp.Or(d.Reason, d.Fault)))
		}
	}
	return evidence
}
