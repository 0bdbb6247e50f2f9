package migrate

import (
	"cmp"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

const (
	sharedPrefix = "rdma"
	// A policy takes up to maxShares, of which a node publishes up to maxSlots for a device plugin's bundle.
	maxShares = 65536
	maxSlots  = 128
)

// sharedConfig is the file of k8s-rdma-shared-dev-plugin.
type sharedConfig struct {
	PeriodicUpdateInterval *int         `json:"periodicUpdateInterval"`
	ConfigList             []sharedPool `json:"configList"`
}

type sharedPool struct {
	ResourceName   string   `json:"resourceName"`
	ResourcePrefix string   `json:"resourcePrefix"`
	RDMAHCAMax     int      `json:"rdmaHcaMax"`
	Devices        []string `json:"devices"`
	Selectors      struct {
		Vendors   []string `json:"vendors"`
		DeviceIDs []string `json:"deviceIDs"`
		Drivers   []string `json:"drivers"`
		IfNames   []string `json:"ifNames"`
		LinkTypes []string `json:"linkTypes"`
	} `json:"selectors"`
}

func (src source) sharedPools() ([]pool, error) {
	var c sharedConfig
	if err := src.decode(&c); err != nil {
		return nil, err
	}
	if len(c.ConfigList) == 0 && len(src.nodes) == 0 {
		return nil, src.emptyList(sharedKey)
	}
	if interval := c.PeriodicUpdateInterval; interval != nil {
		if *interval < 0 {
			src.warn("the plugin does not start with a negative periodicUpdateInterval: check that this is the configuration in use")
		}
		src.note("periodicUpdateInterval is not needed: the driver follows devices as they come and go.")
	}
	var pools []pool
	prefixes := map[string]string{}
	for i, p := range c.ConfigList {
		r := resource{cmp.Or(p.ResourcePrefix, sharedPrefix), p.ResourceName}
		s, err := src.enter(i, r)
		if err != nil {
			return nil, err
		}
		if other, seen := prefixes[r.name]; seen && other == r.prefix {
			return nil, s.fail("is defined twice: give each pool its own resourceName")
		} else if seen {
			s.warn("the plugin does not start with one resourceName under two prefixes: check that this is the configuration in use")
		}
		prefixes[r.name] = r.prefix
		if strings.Contains(r.name, "-") {
			s.warn("the plugin does not start with a hyphen in resourceName: check that this is the configuration in use")
		}
		rules, err := s.bundle(r, p)
		if err != nil {
			return nil, err
		}
		pools = append(pools, pool{r, true, rules})
	}
	src.note("The shared plugin brought up the links of its pools, and the driver does not: " +
		"have the host's network configuration do it.")
	return pools, nil
}

// bundle returns the rule of a shared pool, or none if the pool could never be allocated.
func (s scope) bundle(r resource, p sharedPool) ([]v1alpha1.Rule, error) {
	old := p.Selectors
	hasSelectors := len(old.Vendors)+len(old.DeviceIDs)+len(old.Drivers)+len(old.IfNames)+len(old.LinkTypes) > 0
	names, namesKey := old.IfNames, "ifNames"
	switch {
	case p.RDMAHCAMax < 0:
		return nil, s.fail("rdmaHcaMax is %d, and must not be negative", p.RDMAHCAMax)
	case hasSelectors && len(p.Devices) > 0:
		return nil, s.fail(`has both "devices" and "selectors", which the plugin refuses: move the names to selectors.ifNames`)
	case !hasSelectors && len(p.Devices) == 0:
		return nil, s.fail(`has neither "devices" nor "selectors", which the plugin refuses: ` +
			"select by vendors, deviceIDs, drivers, ifNames or linkTypes")
	case !hasSelectors:
		names, namesKey = p.Devices, "devices"
	}
	f := &filter{scope: s, rdma: true}
	match := v1alpha1.Match{
		Functions:  []string{"PF", "VF"}, // The plugin saw PCI functions only.
		Vendors:    keep(f, "vendors", old.Vendors, pciID),
		DeviceIDs:  keep(f, "deviceIDs", old.DeviceIDs, pciID),
		Drivers:    keep(f, "drivers", old.Drivers, f.driver),
		Netdevs:    keep(f, namesKey, names, f.ifName),
		LinkLayers: keep(f, "linkTypes", old.LinkTypes, linkLayer),
	}
	plugin := s.devicePlugin(r)
	switch {
	case f.impossible:
		s.warn("matches no device, so it gets no rule")
		return nil, nil
	case p.RDMAHCAMax == 0:
		s.warn("rdmaHcaMax is 0 or missing, so no pod could use the pool, and it gets no rule")
		return nil, nil
	case p.RDMAHCAMax > maxSlots:
		s.warn("rdmaHcaMax is %d, but a node offers at most %d units of a shared pool. One unit grants every device, "+
			"so lower any larger limit in pods to 1", p.RDMAHCAMax, maxSlots)
	}
	s.note("Pods of a shared pool get no umad or issm nodes, and on Ethernet must drop the capability NET_RAW. " +
		"For trusted pods that need them, add umad: true, issm: true or allowRawPackets: true to the rule.")
	return []v1alpha1.Rule{{
		Match: match, Access: v1alpha1.AccessShared, Bundle: true, Pool: r.pool(), DevicePlugin: plugin,
		Shares: new(int32(min(p.RDMAHCAMax, maxShares))), //nolint:gosec // It is from 1 to maxShares.
	}}, nil
}
