package attach

import (
	"context"
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// findExternal records the interfaces that CNI plugins have given the pod on a RoCE device, so that its programs can
// be told which GIDs are theirs.
func (j job) findExternal(context.Context) error {
	j.device.External = nil
	return netns.Look(j.netns, func() error {
		links, addresses, err := addressedLinks()
		if err != nil || len(links) == 0 {
			return err
		}
		// It is an error only to the pod's programs if the device cannot be seen from here.
		ports, _ := inventory.ReadPorts("/", j.device.PodName, addresses...)
		for _, l := range links {
			if len(ports) > 0 && j.findGID(ports, &l) == "" {
				j.device.External = append(j.device.External, l)
			}
		}
		return nil
	})
}

// addressedLinks lists the interfaces of the thread's namespace that have an address and could be on a NIC.
func addressedLinks() (found []prepared.Link, all []netip.Addr, err error) {
	links, err := netns.Links()
	if err != nil {
		return nil, nil, err
	}
	for _, link := range links {
		a := link.Attrs()
		if a.Name == "lo" || slices.Contains([]string{"veth", "netkit"}, link.Type()) {
			continue
		}
		addresses, err := listAddresses(link)
		if err != nil {
			return nil, nil, err
		}
		l := prepared.Link{Name: a.Name, Index: a.Index, MAC: a.HardwareAddr.String()}
		for _, address := range addresses {
			l.Addresses = append(l.Addresses, address.Prefix)
			all = append(all, address.Prefix.Addr())
		}
		if len(l.Addresses) > 0 {
			found = append(found, l)
		}
	}
	return found, all, nil
}
