package doctor

import (
	"fmt"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

func (e checker) virtualFunctions(n *nodereport.Node) {
	for _, s := range n.VirtualFunctions {
		if s.Reason == "" {
			continue
		}
		severity := Error
		if s.Action == sriov.Wait {
			severity = Warning
		}
		e.find(severity, VirtualFunctions, s.Problem(), s.Fix, fmt.Sprintf("/sys/bus/pci/devices/%s has %s", s.PF, sriov.Count(s.Current)))
	}
}
