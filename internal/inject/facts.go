package inject

import (
	"cmp"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Facts describe one RDMA device to its pod, in the claim's status and in the device metadata file.
type Facts struct {
	Name       string      `json:"name"`
	PCIAddress string      `json:"pciAddress,omitempty"`
	Uverbs     string      `json:"uverbs,omitempty"`
	Interfaces []Interface `json:"interfaces,omitempty"`
	// GPUs are the PCI addresses of those that the device follows.
	GPUs []string `json:"gpus,omitempty"`
}

// Interface is a pod's interface on a device.
type Interface struct {
	Name      string   `json:"name"`
	MAC       string   `json:"mac,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
	GIDIndex  *int     `json:"gidIndex,omitempty"`
	// VLAN and PKey are those of a child interface.
	VLAN int    `json:"vlan,omitempty"`
	PKey string `json:"pkey,omitempty"`
}

// FactsOf describes the devices of one allocation. Interfaces appear only once they have their addresses.
func FactsOf(c *prepared.Claim, phase prepared.Phase, a prepared.Allocation) []Facts {
	var all []Facts
	for _, m := range a.Offer.Members {
		d := newDevice(c, a, m)
		facts := Facts{Name: cmp.Or(d.nodes.Device, m.Device.Name), PCIAddress: m.Device.PCI.Address, Uverbs: d.nodes.Verbs.Name, GPUs: a.Offer.GPUsOf(m)}
		for _, l := range d.links {
			if !phase.Addressed() {
				break
			}
			i := Interface{Name: l.Name, MAC: l.MAC, GIDIndex: l.GIDIndex, VLAN: l.VLAN}
			if key := m.Grant.Interface.PKey; key != 0 {
				i.PKey = fmt.Sprintf("0x%04x", key)
			}
			for _, address := range l.Addresses {
				i.Addresses = append(i.Addresses, address.String())
			}
			facts.Interfaces = append(facts.Interfaces, i)
		}
		all = append(all, facts)
	}
	return all
}

// NetworkData describes the first interface: the API has room for one.
func NetworkData(facts []Facts) *resourceapi.NetworkDeviceData {
	for _, f := range facts {
		if len(f.Interfaces) > 0 {
			i := f.Interfaces[0]
			ips := i.Addresses[:min(len(i.Addresses), resourceapi.NetworkDeviceDataMaxIPs)]
			return &resourceapi.NetworkDeviceData{InterfaceName: i.Name, HardwareAddress: i.MAC, IPs: ips}
		}
	}
	return nil
}
