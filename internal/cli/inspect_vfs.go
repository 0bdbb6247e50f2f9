package cli

import (
	"strconv"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

// virtualFunctions is the section on spec.virtualFunctions.
func (r *inspection) virtualFunctions() string {
	switch {
	case len(r.VirtualFunctions) == 0 && r.wantVFs:
		return "VFs: spec.virtualFunctions matches no PF.\n"
	case len(r.VirtualFunctions) == 0:
		return ""
	}
	rows := [][]string{{"PF", "INTERFACE", "VFS", "WANTED", "ACTION"}}
	var notes, coming string
	for _, s := range r.VirtualFunctions {
		rows = append(rows, []string{s.PF, s.Netdev, strconv.Itoa(s.Current), strconv.Itoa(s.Wanted), string(s.Action)})
		if s.Reason != "" {
			notes += printable(s.Problem()) + ".\n  Fix: " + printable(s.Fix) + "\n"
		}
		if s.Action == sriov.Create || s.Action == sriov.Replace {
			coming = "The rules apply to new VFs once they exist, so their devices and rails are not shown.\n"
		}
	}
	return formatTable(rows) + notes + coming
}
