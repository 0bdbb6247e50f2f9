package doctor

import (
	"cmp"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// degradedFixes are by the value of the attribute.
var degradedFixes = map[string]string{
	offer.DegradedUnresponsive: "See dmesg on the host. Drain the node and reboot it; in a cloud, replace the instance.",
	offer.DegradedPCIe: "Drain the node, reseat the card and its riser, and check the slot's settings in the firmware. " +
		"`lspci -vv` shows the link as LnkSta.",
	offer.DegradedRate: "Check the cable, the transceiver and the switch port. " +
		"If the rate is meant, set it as `expectedRateGbps` in the NIC's rule of an RDMAPolicy.",
	offer.DegradedFlapping: "Reseat or replace the cable and the transceiver, and see the switch's log. This clears once the link has stayed up.",
	offer.DegradedErrors:   "Clean or replace the cable and the transceiver. This clears once the errors have stopped.",
}

// degraded gives one finding for all the VFs of a PF, since they have one cable.
func (e checker) degraded(devices []nodereport.Device) {
	devices = where(devices, func(d nodereport.Device) bool { return d.Degraded != "" })
	for len(devices) > 0 {
		first := devices[0]
		sameLink := func(d nodereport.Device) bool { return cmp.Or(d.PF, d.ID) == cmp.Or(first.PF, first.ID) }
		group := where(devices, sameLink)
		devices = slices.DeleteFunc(devices, sameLink)

		severity, effect := Warning, "new pods still get it; `health: {degraded: Unhealthy}` in an RDMAPolicy keeps them off"
		if first.Fault != "" {
			severity, effect = Error, "it is published as unhealthy"
		}
		subject := describe(first)
		if first.PF != "" {
			subject = "the PF " + first.PF + " of " + list(names(group, withInterface))
		}
		cause := subject + " is degraded (" + first.Degraded + ")" + prefixed(": ", first.DegradedCause)
		e.find(severity, Degraded, cause, cmp.Or(degradedFixes[first.Degraded], "See the Node's condition RDMADegraded."), effect)
	}
}
