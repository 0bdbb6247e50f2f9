package inject

import (
	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// RawPacketRule returns the strictest rule among the request's devices, or nil if its containers may have CAP_NET_RAW.
func (u Use) RawPacketRule() *guard.RawPacketRule {
	var rule *guard.RawPacketRule
	for _, d := range u.devices() {
		if !d.Grant.DenyRawPackets || !quirks.HasRawPackets(d.Device) || d.takesInterface() || rule != nil && !d.Grant.Isolated {
			continue
		}
		rule = &guard.RawPacketRule{Device: offer.Describe(d.Device), Origin: d.Grant.Origin.String(), Isolated: d.Grant.Isolated}
		if d.Grant.Origin.Rule == "" {
			rule.Origin = "a rule of an RDMAPolicy"
		}
		for _, uid := range u.Claim.RawPacketPods {
			rule.ExemptPods = append(rule.ExemptPods, string(uid))
		}
	}
	return rule
}

// takesInterface reports whether the device's interface leaves the host, so that all its traffic is the pod's own.
func (d device) takesInterface() bool {
	mode := d.Grant.Interface.Mode
	if d.allocation.Admin {
		return false
	}
	if mode == v1alpha1.InterfaceExternal { // CNI plugins move a dedicated VF or SF, but may only put a child on a PF.
		return d.Grant.Dedicated() && d.Device.Function != inventory.PF
	}
	return mode == v1alpha1.InterfaceMove && !d.allocation.Config.NoInterface
}
