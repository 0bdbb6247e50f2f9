package migrate

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"reflect"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// sriovPrefix is the default of the plugin's --resource-prefix.
const sriovPrefix = "intel.com"

// The values of deviceType.
const (
	netDevice    = "netDevice"
	auxNetDevice = "auxNetDevice"
	accelerator  = "accelerator"
)

// sriovConfig is the file of sriov-network-device-plugin.
type sriovConfig struct {
	ResourceList []sriovPool `json:"resourceList"`
}

type sriovPool struct {
	ResourceName    string                       `json:"resourceName"`
	ResourcePrefix  string                       `json:"resourcePrefix"`
	DeviceType      string                       `json:"deviceType"`
	ExcludeTopology bool                         `json:"excludeTopology"`
	AdditionalInfo  map[string]map[string]string `json:"additionalInfo"`
	Selectors       *jsontext.Value              `json:"selectors"`
	// SelectorObjs is a field of the plugin's own, which its operator writes out as null.
	SelectorObjs []any
}

// commonSelector has the keys that both kinds of network device take.
type commonSelector struct {
	Vendors      []string `json:"vendors"`
	Devices      []string `json:"devices"`
	Drivers      []string `json:"drivers"`
	PFNames      []string `json:"pfNames"`
	RootDevices  []string `json:"rootDevices"`
	LinkTypes    []string `json:"linkTypes"`
	ACPIIndexes  []string `json:"acpiIndexes"`
	IsRDMA       bool     `json:"isRdma"`
	NeedVhostNet bool     `json:"needVhostNet"`
}

type netSelector struct {
	commonSelector
	PCIAddresses []string `json:"pciAddresses"`
	PKeys        []string `json:"pKeys"`
	DDPProfiles  []string `json:"ddpProfiles"`
	VDPAType     string   `json:"vdpaType"`
}

type auxSelector struct {
	commonSelector
	AuxTypes []string `json:"auxTypes"`
}

func (src source) sriovPools() ([]pool, error) {
	var c sriovConfig
	if err := src.decode(&c); err != nil {
		return nil, err
	}
	if len(c.ResourceList) == 0 && len(src.nodes) == 0 {
		return nil, src.emptyList(sriovKey)
	}
	var pools []pool
	room := maxRules
	seen := map[resource]bool{}
	for i, p := range c.ResourceList {
		r := resource{cmp.Or(p.ResourcePrefix, src.ResourcePrefix, sriovPrefix), p.ResourceName}
		s, err := src.enter(i, r)
		if err != nil {
			return nil, err
		}
		inPool := src
		inPool.scope = s
		selectors, err := inPool.selectors(p)
		if err != nil {
			return nil, err
		}
		if len(selectors) == 0 {
			continue
		}
		if seen[r] {
			return nil, s.fail("is defined twice: give each pool its own resourceName, or one pool a list of selectors")
		}
		seen[r] = true
		converted, err := s.sriovPool(r, p, selectors, room)
		if err != nil {
			return nil, err
		}
		room -= len(converted.rules)
		pools = append(pools, converted)
	}
	return pools, nil
}

// selectors returns a pool's selectors, or none if the pool can have no RDMA device.
func (src source) selectors(p sriovPool) ([]netSelector, error) {
	kind := cmp.Or(p.DeviceType, netDevice)
	switch {
	case kind == accelerator:
		src.warn("not migrated: accelerators are not RDMA devices. Keep the device plugin for it")
		return nil, nil
	case kind != netDevice && kind != auxNetDevice:
		return nil, src.fail("deviceType is %q, and must be %s, %s or %s", input.Shorten(kind), netDevice, auxNetDevice, accelerator)
	case p.Selectors == nil:
		return nil, src.fail(`has no "selectors", without which the plugin does not start; {} selects every device`)
	case kind == netDevice:
		selectors := decodeSelectors[netSelector](src, *p.Selectors)
		if slices.ContainsFunc(selectors, func(s netSelector) bool { return s.IsRDMA && s.VDPAType != "" }) {
			return nil, src.fail("has both isRdma and vdpaType, which the plugin refuses")
		}
		return selectors, nil
	}
	var selectors []netSelector
	for _, s := range decodeSelectors[auxSelector](src, *p.Selectors) {
		if len(s.AuxTypes) == 0 || slices.ContainsFunc(s.AuxTypes, func(t string) bool { return t != "sf" }) {
			return nil, src.fail(`the plugin needs "auxTypes": ["sf"] in each selector of an %s pool`, auxNetDevice)
		}
		if len(s.ACPIIndexes) > 0 {
			src.warn("acpiIndexes is ignored in an %s pool, as it was by the plugin", auxNetDevice)
			s.ACPIIndexes = nil
		}
		selectors = append(selectors, netSelector{commonSelector: s.commonSelector})
	}
	return selectors, nil
}

// decodeSelectors takes one selector or a list of them.
func decodeSelectors[T any](src source, typed jsontext.Value) []T {
	items := []jsontext.Value{typed}
	var err error
	if typed.Kind() == jsontext.KindBeginArray {
		items = nil
		err = json.Unmarshal(typed, &items, input.V1Options)
	}
	decoded := make([]*T, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		err = json.Unmarshal(items[i], &decoded[i], input.V1Options)
		if typeErr, ok := errors.AsType[*json.SemanticError](err); ok {
			src.warn("not migrated, as the plugin skipped it too: %s", input.DescribeTypeError(items[i], typeErr, "a selector"))
			return nil
		}
	}
	if err != nil || len(decoded) == 0 || slices.Contains(decoded, nil) {
		src.warn("not migrated: the list of selectors is empty or has a null, so the plugin did not serve it")
		return nil
	}
	src.in("selectors").checkKeys(typed, reflect.TypeFor[T]())
	selectors := make([]T, len(decoded))
	for i, s := range decoded {
		selectors[i] = *s
	}
	return selectors
}

// sriovPool makes rules for a pool. One without RDMA gets them too, since it keeps its devices from later pools.
// room is how many more rules fit in a policy.
func (s scope) sriovPool(r resource, p sriovPool, selectors []netSelector, room int) (pool, error) {
	out := pool{resource: r, rdma: slices.ContainsFunc(selectors, func(old netSelector) bool { return old.IsRDMA })}
	var offered v1alpha1.Rule
	if out.rdma {
		offered = s.dedicated(r, p)
	} else {
		s.warn(`not migrated: without "isRdma": true, its pods got no RDMA device. Keep the device plugin for it, ` +
			"or add that key if they are to get one now. The driver does not offer its devices")
	}
	for i, old := range selectors {
		s := s
		if len(selectors) > 1 {
			s = s.in("selector %d", i+1)
		}
		rule := v1alpha1.Rule{Access: v1alpha1.AccessNone}
		if s.migratable(old, out.rdma) {
			rule = offered
		}
		// Past the limit, such a rule is either left out for being last, or followed by one that does not fit.
		if rule.Access == v1alpha1.AccessNone && len(out.rules) >= room {
			continue
		}
		matches, err := s.matches(old, p.DeviceType == auxNetDevice)
		if err != nil {
			return pool{}, err
		}
		if rule.Access != v1alpha1.AccessNone && len(matches) > 0 && len(out.rules)+len(matches) > room {
			return pool{}, s.fail("needs more than the %d rules of a policy: %s", maxRules, splitAdvice)
		}
		if err := s.count(len(matches)); err != nil {
			return pool{}, err
		}
		for _, match := range matches {
			rule.Match = match
			out.rules = append(out.rules, rule)
		}
	}
	return out, nil
}

func (s scope) dedicated(r resource, p sriovPool) v1alpha1.Rule {
	if p.ResourcePrefix == "" && s.ResourcePrefix == "" {
		s.note("SR-IOV pools without a resourcePrefix have the plugin's default, %s. If the plugin runs with "+
			"--resource-prefix, as it does under the SR-IOV operator, give migrate the same.", sriovPrefix)
	}
	s.note("The kubelet's topology manager gets no NUMA hint from DRA: every SR-IOV pool now acts as if it had excludeTopology.")
	s.note("For the device-info files that Multus hands to CNI plugins, install the chart with --set deviceInfo.enabled=true.")
	plugin := s.devicePlugin(r)
	if plugin != nil {
		plugin.SRIOV = true
		for id, info := range p.AdditionalInfo {
			if len(info) == 0 {
				continue
			}
			if plugin.AdditionalInfo == nil {
				plugin.AdditionalInfo = map[string]map[string]string{}
			}
			plugin.AdditionalInfo[id] = info
		}
	}
	return v1alpha1.Rule{
		Access: v1alpha1.AccessDedicated, Pool: r.pool(), ISSM: true, DevicePlugin: plugin,
		Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceExternal},
	}
}

// migratable tells whether the driver can offer a selector's devices. Where a policy cannot tell them from others,
// it withholds too many rather than offer one that belongs elsewhere.
func (s scope) migratable(old netSelector, rdmaPool bool) bool {
	const withheld = "cannot be migrated, since a policy cannot match by it. No device that the selector's other keys " +
		"match is offered, in this pool or a later one: select them by pfNames or pciAddresses instead"
	if len(old.DDPProfiles) > 0 {
		s.warn("ddpProfiles " + withheld)
	}
	if old.VDPAType != "" {
		s.warn("vdpaType " + withheld)
	}
	if !old.IsRDMA && rdmaPool {
		s.warn(`not migrated: it lacks "isRdma": true, so its devices are left out of the pool`)
	}
	if old.IsRDMA && old.NeedVhostNet {
		s.warn("needVhostNet cannot be migrated: pods get neither /dev/vhost-net nor /dev/net/tun from the driver")
	}
	return old.IsRDMA && len(old.DDPProfiles) == 0
}

// matches returns alternatives that together match what a selector does.
func (s scope) matches(old netSelector, aux bool) ([]v1alpha1.Match, error) {
	f := &filter{scope: s, rdma: old.IsRDMA}
	base := v1alpha1.Match{
		Functions:    []string{"PF", "VF"},
		Vendors:      keep(f, "vendors", old.Vendors, pciID),
		DeviceIDs:    keep(f, "devices", old.Devices, pciID),
		Drivers:      keep(f, "drivers", old.Drivers, f.driver),
		LinkLayers:   keep(f, "linkTypes", old.LinkTypes, linkLayer),
		PCIAddresses: keep(f, "pciAddresses", old.PCIAddresses, pciAddress),
		PKeys:        keep(f, "pKeys", old.PKeys, f.pkey),
		ACPIIndexes:  keep(f, "acpiIndexes", old.ACPIIndexes, acpiIndex),
	}
	if aux {
		base.Functions = []string{"SF"}
	} else if len(old.PFNames)+len(old.RootDevices) > 0 {
		base.Functions = []string{"VF"}
	}
	names := parentGroups(f, "pfNames", old.PFNames, f.pfName)
	roots := parentGroups(f, "rootDevices", old.RootDevices, rootDevice)
	if len(names)*len(roots) > maxRules*maxRules {
		return nil, s.fail("pfNames and rootDevices have too many different ranges for the %d rules of a policy", maxRules)
	}
	var matches []v1alpha1.Match
	for _, name := range names {
		for _, root := range roots {
			if both := name.indexes.intersect(root.indexes); len(both) > 0 && !f.impossible {
				base.PFNames, base.PFAddresses, base.VFRange = name.parents, root.parents, both.String()
				matches = append(matches, base)
			}
		}
		if len(matches) > maxRules {
			return nil, s.fail("pfNames and rootDevices need more than the %d rules of a policy", maxRules)
		}
	}
	if len(matches) == 0 && old.IsRDMA {
		s.warn("matches no device, so it gets no rule")
	}
	return matches, nil
}
