package nodereport

import (
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Device is an RDMA device and what became of it. The JSON of inspect and of status is made from it.
type Device struct {
	inventory.Device
	// State is the port state that counts, and Fault is empty for a healthy device.
	State inventory.PortState `json:"state,omitempty"`
	Fault string              `json:"fault,omitempty"`
	// Degraded is the attribute of that name, and DegradedCause explains it. An older plugin sends neither.
	Degraded      string `json:"degraded,omitempty"`
	DegradedCause string `json:"degradedCause,omitempty"`
	// Offers are the names under which it is published. If there are none, Reason says why.
	Offers []string `json:"offers,omitempty"`
	Reason string   `json:"reason,omitempty"`
	Access string   `json:"access,omitempty"`
	// Grants describe the offers, each once for all its slots. An older plugin sends none.
	Grants []Grant `json:"grants,omitempty"`
	// FollowShares is how many pods can get it through tickets, which the slices cannot tell.
	FollowShares int `json:"followShares,omitempty"`
	// Interface is what a pod gets, and IPAM is true if that has addresses of its own.
	Interface v1alpha1.InterfaceMode `json:"interface,omitempty"`
	IPAM      bool                   `json:"ipam,omitempty"`
	// Subnets are those of the rule's interface.addresses that this NIC takes.
	Subnets []string `json:"subnets,omitempty"`
	// InterfaceFix says how the policy could give pods an address of their own, where it does not.
	InterfaceFix string `json:"interfaceFix,omitempty"`
	// Fabric is the attribute of that name, and VLANs are the IDs that pods' interfaces take.
	Fabric string  `json:"fabric,omitempty"`
	VLANs  []int32 `json:"vlans,omitempty"`
	// MTU is that of the interface which a pod sends from, or 0 if it is unknown.
	MTU int `json:"mtu,omitempty"`
}

// Grant is how one offer includes a device.
type Grant struct {
	// Offer is the offer's name, without a slot.
	Offer  string `json:"offer"`
	Type   string `json:"type"`
	Access string `json:"access"`
	Rule   string `json:"rule,omitempty"`
	Pool   string `json:"pool,omitempty"`
	// UMAD is nil in the report of an older plugin, as is AllowRawPackets.
	UMAD            *bool `json:"umad,omitempty"`
	AllowRawPackets *bool `json:"allowRawPackets,omitempty"`
}

// Offered tells whether any offer includes the device.
func (d Device) Offered() bool { return len(d.Offers) > 0 }

// RateGbps is that of the best port, or 0 while it is down and so reports a false one.
func (d Device) RateGbps() int {
	port, _ := d.BestPort()
	if port.State == inventory.Down {
		return 0
	}
	return port.RateGbps
}

// senderInterface is the host's interface that a pod sends from, or whose MTU its own starts with.
func (d Device) senderInterface() string {
	port, _ := d.BestPort()
	gid, _ := port.BestGID()
	switch {
	case d.Interface == v1alpha1.InterfaceNone && offer.HasAddress(gid) && gid.Netdev != "":
		return gid.Netdev
	case d.Bond != "" || len(d.Netdevs) == 0:
		return d.Bond
	}
	return d.Netdevs[min(max(port.Number, 1), len(d.Netdevs))-1]
}

// Devices returns the status of every device in a plan.
func Devices(plan *offer.Plan) []Device {
	offers := map[string][]string{}
	grants := map[string][]Grant{}
	access := map[string]string{}
	following := map[string]int{}
	for _, o := range plan.Supply() {
		for _, m := range o.Members {
			id := m.Device.ID
			offers[id] = append(offers[id], o.Name())
			access[id] = offer.Offer{Members: []offer.Member{m}}.Access()
			grant := Grant{
				Offer: o.Base, Type: o.Type, Access: o.Access(), Rule: m.Grant.Origin.Rule, Pool: m.Grant.Pool,
				UMAD: new(m.Grant.UMAD), AllowRawPackets: new(!m.Grant.DenyRawPackets),
			}
			if o.IsTicket() {
				following[id] += max(o.Capacity, 1)
			}
			if !slices.ContainsFunc(grants[id], func(g Grant) bool { return g.Offer == grant.Offer }) {
				grants[id] = append(grants[id], grant)
			}
		}
	}
	var devices []Device
	for _, s := range plan.Devices {
		id := s.Device.ID
		d := Device{Device: s.Device, State: s.State, Fault: s.Fault, Offers: offers[id], Reason: s.Reason, Access: access[id], Grants: grants[id]}
		d.Degraded, d.DegradedCause = s.Degraded.Kind, s.Degraded.Cause
		d.Fabric = plan.Fabric(&s)
		d.FollowShares = following[id]
		if len(s.Grants) > 0 {
			d.Interface = s.Grants[0].Interface.Mode
			for _, subnet := range s.Grants[0].Subnets {
				d.Subnets = append(d.Subnets, subnet.CIDR.String())
			}
			d.MTU, d.VLANs = s.Grants[0].Interface.MTU, s.Grants[0].Interface.VLANs
			d.IPAM = plan.Addressed(s.Grants[0])
		}
		if len(s.Grants) > 0 && !d.IPAM && (d.IWARP || offer.IsRoCE(s.Device)) {
			d.InterfaceFix = plan.InterfaceFix(s.Device, s.Grants[0])
		}
		devices = append(devices, d)
	}
	return devices
}
