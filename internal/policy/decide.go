package policy

import (
	"fmt"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Situation is what matters about a device's host.
type Situation struct {
	// Exclusive is the host's RDMA netns mode.
	Exclusive bool
	// NodeAddress is an address of the Node object that lies on the device's interface, if there is one.
	NodeAddress string
	// HasSFs is true for a PF with subfunctions.
	HasSFs bool
	// VerbsLoaded is true while the host has ib_uverbs loaded.
	VerbsLoaded bool
}

// Decision says how a device is offered, or why it is not.
type Decision struct {
	// Grants has one entry, or one for each bundle that the device is in. It is empty if there is a Reason.
	Grants []Grant
	Reason string
}

// Decide applies the first rule that matches a device, or the defaults.
func (p *Policy) Decide(d inventory.Device, s Situation) Decision {
	if reason := unusable(d, s); reason != "" {
		return Decision{Reason: reason}
	}
	var decision Decision
	for _, r := range p.rulesFor(d) {
		g, reason := p.grant(r, d, s)
		if reason == "" {
			decision.Grants = append(decision.Grants, g)
		} else if decision.Reason == "" {
			decision.Reason = reason
		}
	}
	if len(decision.Grants) > 0 {
		decision.Reason = ""
	}
	return decision
}

func (p *Policy) rulesFor(d inventory.Device) []v1alpha1.Rule {
	var found []v1alpha1.Rule
	s := deviceSubject(d)
	for _, r := range p.rules {
		if (len(found) > 0 && !r.Bundle) || !r.matcher.matches(s) {
			continue
		}
		found = append(found, r.Rule)
		if !r.Bundle {
			break
		}
	}
	if len(found) == 0 {
		return []v1alpha1.Rule{{}}
	}
	return found
}

func unusable(d inventory.Device, s Situation) string {
	switch {
	case d.Unreadable != "":
		return "cannot be read: " + d.Unreadable
	case d.Representor:
		return "is a switchdev representor"
	case d.SMI:
		return "only manages the planes of its card (an SMI device), and carries no traffic"
	case d.Management:
		return "manages NVLink and carries no traffic"
	case quirks.RawOnly(d) && !quirks.OnAccelerator(d):
		return rawReason(d)
	case d.Verbs == nil && s.VerbsLoaded:
		return "has no uverbs node, although ib_uverbs is loaded: see dmesg, and bind its driver again"
	case d.Verbs == nil:
		return "has no uverbs node: load the ib_uverbs module"
	}
	return ""
}

func rawReason(d inventory.Device) string {
	const reason = "has no GID table, so it carries raw Ethernet packets and no RDMA"
	if fix := quirks.Of(d).RawFix; fix != "" {
		return reason + ": " + fix
	}
	return reason
}

// asksForAccelerator is false for a rule that is meant for whatever NICs a node has.
func asksForAccelerator(r v1alpha1.Rule) bool {
	m := r.Match
	return r.Access == v1alpha1.AccessShared || len(m.Vendors)+len(m.DeviceIDs)+len(m.Drivers)+len(m.PCIAddresses) > 0
}

func (p *Policy) grant(r v1alpha1.Rule, d inventory.Device, s Situation) (Grant, string) {
	origin := Origin{Policy: p.Name, Rule: r.Name}
	if r.Access == v1alpha1.AccessNone {
		return Grant{}, fmt.Sprintf("%s has access: None", origin)
	}
	if r.HasEmptyList() {
		return Grant{}, fmt.Sprintf("%s has an empty list or a null in namespaces or match: fill it in, or leave it out", origin)
	}
	if quirks.OnAccelerator(d) && !asksForAccelerator(r) {
		return Grant{}, "is an accelerator's own device, and no NIC: only a rule that has access: Shared, " +
			"or that names its vendor, device ID, driver or PCI address, offers it"
	}
	use := hostUse(d, s)
	access := r.Access
	if access == "" {
		access = defaultAccess(r, d, s, use != "")
	}
	// A soft device on the uplink is how a one-NIC machine tries RDMA, and sharing it takes nothing from the host.
	busy := d.Uplink && !d.Standby || hasVFs(d)
	harmless := access == v1alpha1.AccessShared && (d.Soft != "" || !busy)
	if use != "" && r.Access != v1alpha1.AccessShared && !harmless {
		return Grant{}, use + ": only a rule with access: Shared offers it"
	}
	g := newGrant(p.Name, r, d, access, s.Exclusive)
	return g, obstacle(g, d, s)
}

func hasVFs(d inventory.Device) bool {
	return d.Function == inventory.PF && d.PCI.VFs > 0
}

// hostUse says why the device must stay where it is.
func hostUse(d inventory.Device, s Situation) string {
	switch {
	case d.Uplink && !d.Standby:
		return "carries the host's default route"
	case hasVFs(d):
		return "is a PF that has VFs"
	case d.Uplink:
		return "carries a standby default route of the host"
	case s.HasSFs:
		return "is a PF that has SFs"
	case s.NodeAddress != "":
		return "carries the node's address " + s.NodeAddress
	}
	return ""
}

func defaultAccess(r v1alpha1.Rule, d inventory.Device, s Situation, hostUses bool) v1alpha1.Access {
	moves := r.Interface != nil && r.Interface.Mode == v1alpha1.InterfaceMove
	partOfPF := d.Function == inventory.VF || d.Function == inventory.SF
	if s.Exclusive || moves || partOfPF && !hostUses {
		return v1alpha1.AccessDedicated
	}
	return v1alpha1.AccessShared
}

// obstacle says why a grant cannot be honoured on a device.
func obstacle(g Grant, d inventory.Device, s Situation) string {
	mode := g.Interface.Mode
	port, known := d.BestPort()
	switch {
	case g.Isolated && quirks.Of(d).Immovable:
		return "its driver cannot move it into a pod, as exclusive netns mode requires: boot with ib_core.netns_mode=1"
	case g.Isolated && quirks.TiedToHost(d):
		return "this version of its driver cannot move it into a pod, as exclusive netns mode requires: " +
			"update the driver, or boot with ib_core.netns_mode=1 and give it a rule with access: Shared"
	case mode == v1alpha1.InterfaceMove && quirks.TiedToHost(d):
		return "this version of its driver deletes the device when its interface moves: " +
			"update the driver, or give it a rule with access: Shared or another interface mode"
	case g.Isolated && port.LinkLayer == inventory.InfiniBand && (d.Enslaved || d.Bond != ""):
		return "its IPoIB interface is in a bond or has others on top, which moving it into a pod would destroy"
	case mode == v1alpha1.InterfaceMove && (d.Enslaved || d.Bond != ""):
		return "its interface is in a bond or has others on top, and cannot move: give it a rule with another interface mode"
	case !g.Interface.Child() || d.Hidden || !known:
		return ""
	case s.Exclusive && !g.Isolated:
		return fmt.Sprintf("%s shares it through a pod interface, which exclusive netns mode rules out: use access: Dedicated", g.Origin)
	case len(d.Netdevs) == 0 && d.NetdevsHidden:
		return fmt.Sprintf("%s needs its interface for mode %s, and that is in another network namespace", g.Origin, mode)
	case len(d.Netdevs) == 0:
		return fmt.Sprintf("%s needs an interface for mode %s, and it has none", g.Origin, mode)
	case (mode == v1alpha1.InterfaceIPoIB) != (port.LinkLayer == inventory.InfiniBand):
		return fmt.Sprintf("%s has interface mode %s, which does not suit link layer %s", g.Origin, mode, port.LinkLayer)
	case lacksPartition(port, g.Interface.PKey):
		return fmt.Sprintf("%s has pkey 0x%04x, which the partition table of its port lacks: add the port to that partition in the subnet manager",
			g.Origin, g.Interface.PKey)
	case d.Soft != "" && g.Isolated && mode == v1alpha1.InterfaceVLAN:
		return fmt.Sprintf("%s has interface mode VLAN, on which no soft device can be created: use Move or Macvlan", g.Origin)
	}
	return ""
}
