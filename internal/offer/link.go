package offer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Link is a NIC with a cable of its own. VFs and SFs send through their PF's. A VF whose PF a VM cannot see is one itself.
type Link struct {
	// ID is that of its own RDMA device or, for a PF without one, its PCI address.
	ID string
	// Own is that device, or nil.
	Own *inventory.Device
	// Devices are the IDs of all that send through it.
	Devices []string
	PCI     inventory.PCIFunction
	Netdevs []string
	// State is empty if the host cannot see it.
	State inventory.PortState
}

// Describe names a link for an operator.
func (l Link) Describe() string {
	if l.Own != nil {
		return Describe(*l.Own)
	}
	return "the PF " + strings.Join(slices.Concat(l.Netdevs, []string{"(" + l.ID + ")"}), " ")
}

// Links lists a host's, in the order of their first devices.
func Links(host *inventory.Host) []Link {
	ids := pfLinkIDs(host)
	var links []Link
	position := map[string]int{}
	for i, d := range host.Devices {
		if d.ID == "" || d.Representor || d.Management || MadeForPod(d.Name) {
			continue
		}
		id := cmp.Or(ids[d.PF], d.PF, d.ID)
		if _, known := position[id]; !known {
			position[id] = len(links)
			links = append(links, Link{ID: id})
		}
		link := &links[position[id]]
		link.Devices = append(link.Devices, d.ID)
		if d.ID == id {
			link.Own = &host.Devices[i]
		}
	}
	parents := findParents(host)
	for i := range links {
		links[i].complete(host, parents)
	}
	return links
}

// pfLinkIDs gives the ID of each PF's own device, by the PF's address. A soft device counts only where there is no other.
func pfLinkIDs(host *inventory.Host) map[string]string {
	ids := map[string]string{}
	for _, d := range host.Devices {
		address := d.PCI.Address
		standsIn := d.Soft != "" && d.Bond == "" && ids[address] == "" && !MadeForPod(d.Name)
		if d.Function == inventory.PF && (d.ID == address || standsIn) {
			ids[address] = d.ID
		}
	}
	return ids
}

func (l *Link) complete(host *inventory.Host, parents parents) {
	if l.Own != nil {
		l.PCI, l.Netdevs = l.Own.PCI, l.Own.Netdevs
		port, _ := livePort(*l.Own)
		if !l.Own.Hidden && !l.Own.NetdevsHidden {
			l.State = port.State
		}
		return
	}
	l.State = parents[l.ID].port.State
	for _, f := range host.PCI {
		if f.Address == l.ID {
			l.PCI = f
		}
	}
	for _, n := range host.Netdevs {
		if isPhysicalPort(n) && n.PCI.Address == l.ID {
			l.Netdevs = append(l.Netdevs, n.Name)
		}
	}
}

// Links are those of the plan's host.
func (p *Plan) Links() []Link { return p.links }
