package nodereport

import (
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

// SetVFs adds what is to become of the node's VFs.
func (n *Node) SetVFs(decisions []sriov.Decision) {
	n.VirtualFunctions = sriov.Statuses(decisions)
	if slices.ContainsFunc(decisions, func(d sriov.Decision) bool { return d.Target > d.Current }) {
		n.IdleRules = nil // They may be for the VFs to come.
	}
}
