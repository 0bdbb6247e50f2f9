package offer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// PodDevicePrefix starts the name of a soft device that serves one pod's interface. It is never offered.
const PodDevicePrefix = "rxepod"

// MadeForPod tells whether a device name has PodDevicePrefix.
func MadeForPod(name string) bool { return strings.HasPrefix(name, PodDevicePrefix) }

// withParentPort gives a hidden VF or SF of which no port is known that of its PF.
func withParentPort(d inventory.Device, ps parents) inventory.Device {
	parent, hasParent := ps[d.PF]
	if !hasParent || !d.Hidden || len(d.Ports) > 0 {
		return d
	}
	port := parent.port
	if port.LinkLayer != inventory.InfiniBand { // A RoCE PF's GIDs are its own addresses and say nothing of a VF.
		port.GIDs = nil
	}
	d.Ports = []inventory.Port{port}
	return d
}

// health judges the devices of one host.
type health struct {
	parents parents
	// up has the interfaces that are set up.
	up        map[string]bool
	podStates map[string]inventory.PortState
}

func newHealth(in Input) health {
	h := health{parents: findParents(in.Host), up: map[string]bool{}, podStates: in.PodStates}
	for _, n := range in.Host.Netdevs {
		h.up[n.Name] = n.Up
	}
	return h
}

// judge gives the state that counts for a device with these grants, and its fault.
func (h health) judge(d inventory.Device, grants []policy.Grant) (inventory.PortState, string) {
	port, _ := d.BestPort()
	inPod := h.podStates[d.ID]
	state := cmp.Or(inPod, port.State)
	parent, hasParent := h.parents[d.PF]
	switch {
	case hasParent && parent.port.State != inventory.Active: // No VF works without its PF.
		return parent.port.State, portFault(parent.name, parent.port.State)
	case inPod != "":
		return state, portFault("its port", state)
	case hasParent && d.Hidden: // The host cannot see its link.
		return inventory.Active, ""
	case hasParent && state == inventory.Down && h.willRise(d, grants):
		return inventory.Active, ""
	case hasParent && state == inventory.Down:
		return state, "its port is down, although its PF has a link: " + h.whyDown(d)
	case state == inventory.Active && lacksGUID(d) && !all(grants, isExternal):
		return state, "its GUID is zero, so nothing can address it"
	}
	return state, portFault("its port", state)
}

// willRise tells whether giving an idle VF to a pod brings its link up. A RoCE port follows its interface. An
// InfiniBand one follows what is set on its PF, which only a CNI plugin changes.
func (h health) willRise(d inventory.Device, grants []policy.Grant) bool {
	if len(grants) == 0 { // A fault here would only keep it in hold-down when a policy comes to offer it.
		return h.isSetDown(d)
	}
	return all(grants, func(g policy.Grant) bool {
		setsUp := g.Interface.Mode == v1alpha1.InterfaceMove || g.Isolated && g.Interface.Child()
		return isExternal(g) || setsUp && h.isSetDown(d)
	})
}

// isSetDown tells whether an Ethernet device is down only because its interface is. Of a device that a claim is taking,
// the port is as it was before, and the interface may be in any state.
func (h health) isSetDown(d inventory.Device) bool {
	port, _ := d.BestPort()
	_, taken := h.podStates[d.ID]
	down := slices.ContainsFunc(d.Netdevs, func(name string) bool { return !h.up[name] })
	return port.LinkLayer == inventory.Ethernet && (down || taken || d.NetdevsHidden)
}

func (h health) whyDown(d inventory.Device) string {
	port, _ := d.BestPort()
	switch {
	case port.LinkLayer == inventory.InfiniBand:
		return "set its GUIDs and its link state on the PF"
	case h.isSetDown(d):
		return "set its interface up, or give it a rule with interface mode Move"
	}
	return "check its link state on the PF or, in switchdev mode, that its representor is up"
}

// lacksGUID is true for an InfiniBand VF that has none for its node or its port. The former alone may be out of date.
func lacksGUID(d inventory.Device) bool {
	port, _ := d.BestPort()
	zero := d.NodeGUID != "" && strings.Trim(d.NodeGUID, "0:") == ""
	return zero && d.Function == inventory.VF && port.LinkLayer == inventory.InfiniBand && len(port.GIDs) == 0
}

func isExternal(g policy.Grant) bool { return g.Interface.Mode == v1alpha1.InterfaceExternal }

// all is false for no grants.
func all(grants []policy.Grant, holds func(policy.Grant) bool) bool {
	return len(grants) > 0 && !slices.ContainsFunc(grants, func(g policy.Grant) bool { return !holds(g) })
}

// portFault is empty for a state that is active or unknown.
func portFault(whose string, state inventory.PortState) string {
	switch state {
	case inventory.Active, "":
		return ""
	case inventory.Init, inventory.Armed:
		return whose + " is in state " + string(state) + ": the link is up, but no subnet manager has activated it"
	}
	return whose + " is down"
}

// HostOnly returns the device without the GIDs of pods.
func HostOnly(d inventory.Device) inventory.Device {
	d.Ports = slices.Clone(d.Ports)
	for i, port := range d.Ports {
		d.Ports[i].GIDs = slices.DeleteFunc(slices.Clone(port.GIDs), func(g inventory.GID) bool { return g.Foreign })
	}
	return d
}
