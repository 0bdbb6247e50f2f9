package inject

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

func (d device) sriov() bool { return d.Grant.DevicePlugin != nil && d.Grant.DevicePlugin.SRIOV }

// devicePluginEnv gives the SR-IOV device plugin's two variables for each resource. Its names keep their hyphens.
func devicePluginEnv(devices []device) map[string]string {
	type sections = map[string]map[string]string
	ids := map[string][]string{}
	info := map[string]map[string]sections{}
	for _, d := range devices {
		if !d.sriov() || d.allocation.Config.NoEnvironment {
			continue
		}
		name := "PCIDEVICE_" + strings.ToUpper(strings.NewReplacer(".", "_", "/", "_").Replace(d.Grant.DevicePlugin.ResourceName))
		id := offer.DevicePluginID(d.Device)
		if slices.Contains(ids[name], id) {
			continue
		}
		ids[name] = append(ids[name], id)
		if info[name] == nil {
			info[name] = map[string]sections{}
		}
		info[name][id] = sections{"generic": {"deviceID": id}, "rdma": d.rdmaSection()}
		extra := map[string]string{}
		maps.Copy(extra, d.Grant.DevicePlugin.AdditionalInfo["*"])
		maps.Copy(extra, d.Grant.DevicePlugin.AdditionalInfo[id])
		if len(extra) > 0 {
			info[name][id]["extra"] = extra
		}
	}
	env := map[string]string{}
	for name := range ids {
		encoded, _ := json.Marshal(info[name]) // Maps of strings always encode.
		env[name], env[name+"_INFO"] = strings.Join(ids[name], ","), string(encoded)
	}
	return env
}

func (d device) rdmaSection() map[string]string {
	section := map[string]string{"rdma_dev": d.nodes.Device}
	add := func(key string, granted bool, nodes ...prepared.CharDevice) {
		if granted && len(nodes) > 0 {
			section[key] = "/dev/infiniband/" + nodes[0].Name
		}
	}
	add("uverbs", true, d.nodes.Verbs)
	add("umad", d.Grant.UMAD, d.nodes.UMAD...)
	add("issm", d.Grant.ISSM, d.nodes.ISSM...)
	if d.nodes.RDMACM != nil {
		add("rdma_cm", true, *d.nodes.RDMACM)
	}
	return section
}

// DeviceInfo returns the files, by name, that Multus copies for CNI plugins under the device-info specification.
func DeviceInfo(c *prepared.Claim) map[string][]byte {
	files := map[string][]byte{}
	for _, a := range c.Allocations {
		for _, m := range a.Offer.Members {
			if d := newDevice(c, a, m); d.sriov() && !a.Admin {
				name := strings.ReplaceAll(m.Grant.DevicePlugin.ResourceName+"/"+offer.DevicePluginID(m.Device), "/", "-") + "-device.json"
				files[name], _ = json.Marshal(map[string]any{ // Maps of strings always encode.
					"type": "pci", "version": "1.1.0",
					"pci": map[string]string{"pci-address": m.Device.PCI.Address, "rdma-device": m.Device.Name},
				})
			}
		}
	}
	return files
}
