package prepared

import (
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Plan holds the choices for one pod's interfaces that need no sandbox. A container's configuration follows from it,
// so the container can be created before the attach has finished. It stays valid when the sandbox is replaced.
type Plan struct {
	PodUID string `json:"podUID"`
	BootID string `json:"bootID"`
	// Deferred is true if a container's variables also depend on the result of the attach.
	Deferred bool `json:"deferred,omitempty"`
	// Links has the pod's interfaces, by device ID.
	Links map[string][]PlannedLink `json:"links,omitempty"`
}

// PlannedLink is one interface that the pod is going to get.
type PlannedLink struct {
	// Name and Index are the interface's in the pod.
	Name  string `json:"name"`
	Index int    `json:"index"`
	VLAN  int    `json:"vlan,omitempty"`
	// Addresses and Routes are from the node's blocks. Other addresses are known only after the attach.
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Routes    []Route        `json:"routes,omitempty"`
	// GIDs is nil unless the interface is on a RoCE port, and either gets an address or shares the port's GID table.
	GIDs *GIDReservation `json:"gids,omitempty"`
}

// GIDReservation is an interface's entries in the GID table of a port.
type GIDReservation struct {
	// Port is the port's number, TableSize the size of its table, and Versions the number of entries for each address.
	Port      int `json:"port"`
	TableSize int `json:"tableSize"`
	Versions  int `json:"versions"`
	// LinkLocalOnly is true if the interface gets no address that programs would send from.
	LinkLocalOnly bool `json:"linkLocalOnly,omitempty"`
	// Index is that of the interface's first address, and the same on all of the pod's interfaces.
	Index int `json:"index"`
	// Entries has those of all its addresses and RoCE versions.
	Entries []int `json:"entries"`
}

// LinksOf returns the planned interfaces on the device with ID deviceID. p may be nil.
func (p *Plan) LinksOf(deviceID string) []PlannedLink {
	if p == nil {
		return nil
	}
	return p.Links[deviceID]
}

// IsFor reports whether p was made for the pod with UID podUID in the boot with ID bootID. p may be nil.
func (p *Plan) IsFor(podUID, bootID string) bool {
	return p != nil && p.PodUID == podUID && p.BootID == bootID
}

// PodLinks returns the pod's interfaces on the device with ID deviceID: the attached ones once they have their
// addresses, and until then the planned ones.
func (c *Claim) PodLinks(deviceID string) []Link {
	if a, d := c.Attachment, c.Attachment.Device(deviceID); d != nil && (a.Ready || a.Linking) {
		return slices.DeleteFunc(slices.Concat(d.Links, d.External), func(l Link) bool { return l.Name == "" })
	}
	var links []Link
	for _, planned := range c.Plan.LinksOf(deviceID) {
		link := Link{Name: planned.Name, Index: planned.Index, VLAN: planned.VLAN, Addresses: planned.Addresses}
		if planned.GIDs != nil && !planned.GIDs.LinkLocalOnly {
			link.GIDIndex = &planned.GIDs.Index
		}
		links = append(links, link)
	}
	return links
}

// ParentInterfaces lists the host's interfaces that the pod gets, or gets a child of.
func (w Want) ParentInterfaces() []string {
	switch {
	case w.Interface.Mode == v1alpha1.InterfaceMove:
		return w.Device.Netdevs
	case !w.Interface.Child() || len(w.Device.Netdevs) == 0:
		return nil
	case w.Device.Bond != "":
		return []string{w.Device.Bond}
	}
	port, _ := w.Device.BestPort()
	return []string{w.Device.Netdevs[min(max(port.Number, 1), len(w.Device.Netdevs))-1]}
}

// PortOf returns the port behind ParentInterfaces()[position], and whether it is a RoCE port.
func (w Want) PortOf(position int) (port inventory.Port, isRoCE bool) {
	port, _ = w.Device.BestPort()
	if w.Interface.Mode == v1alpha1.InterfaceMove && len(w.Device.Netdevs) > 1 {
		if position >= len(w.Device.Ports) {
			return inventory.Port{}, false
		}
		port = w.Device.Ports[position]
	}
	return port, port.LinkLayer == inventory.Ethernet && !w.Device.IWARP && port.GIDTableSize > 0
}

// RecreatesDevice reports whether the pod gets a new soft device on its own interface. rxe receives on no child
// interface but a VLAN, and the kernel deletes a soft device whose interface moves.
func (w Want) RecreatesDevice() bool {
	servesVLAN := w.Interface.Mode == v1alpha1.InterfaceVLAN && w.Device.Soft == "rxe"
	return w.Device.Soft != "" && len(w.ParentInterfaces()) > 0 && !servesVLAN
}

// SharesGIDTable reports whether the pod's addresses go to the same GID table as those of the host and of other pods.
func (w Want) SharesGIDTable() bool { return w.Interface.Child() && !w.RecreatesDevice() }
