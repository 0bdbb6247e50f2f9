package doctor

import (
	"cmp"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const activeAgain = "its port is active again"

// recovering tells whether a device is unhealthy only until the hold-down time has passed. An older plugin goes on
// giving the earlier fault, and a VF's own port says nothing of its PF's.
func recovering(d nodereport.Device) bool {
	port, _ := d.BestPort()
	stale := d.State != inventory.Active && port.State == inventory.Active && d.PF == "" && !d.Hidden
	return d.Fault != "" && (stale || strings.HasPrefix(d.Fault, activeAgain))
}

func (e checker) recovering(devices []nodereport.Device) {
	d := devices[0]
	check := PortDown
	if d.State == inventory.Init || d.State == inventory.Armed {
		check = PortInit
	}
	e.find(Warning, check, list(names(devices, withInterface))+": "+activeAgain+", and gets no new claims until it has stayed so for the hold-down time",
		"Wait: that is the chart's healthHoldDown, 30 s by default. If it keeps happening, the link flaps: check the cable and the switch port.",
		describe(d)+" was "+cmp.Or(string(d.State), "unhealthy")+" a moment ago")
}
