package policy

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// matcher is a valid Match with every value in the inventory's spelling.
type matcher struct {
	vendors, deviceIDs, drivers, layers, functions []string
	pfNames, pfAddresses, netdevs, addresses       []string
	pkeys, acpiIndexes                             []string
	ranges                                         [][2]int
}

// subject is what a matcher looks at.
type subject struct {
	inventory.Hardware
	soft                   string
	netdevs, layers, pkeys []string
}

func deviceSubject(d inventory.Device) subject {
	s := subject{Hardware: d.Hardware, soft: d.Soft, netdevs: d.Netdevs}
	if d.Bond != "" {
		s.netdevs = append([]string{d.Bond}, d.Netdevs...)
	}
	for _, port := range d.Ports {
		s.layers = append(s.layers, string(port.LinkLayer))
		if port.LinkLayer == inventory.InfiniBand {
			s.pkeys = append(s.pkeys, partitionsOf(port)...)
		}
	}
	return s
}

func newMatcher(m v1alpha1.Match) matcher {
	out := matcher{
		vendors: convert(m.Vendors, hexID), deviceIDs: convert(m.DeviceIDs, hexID),
		drivers: convert(m.Drivers, strings.ToLower), layers: convert(m.LinkLayers, strings.ToLower),
		functions: convert(m.Functions, strings.ToLower), pfNames: convert(m.PFNames, pattern),
		pfAddresses: convert(m.PFAddresses, pciAddress), netdevs: convert(m.Netdevs, pattern),
		addresses: convert(m.PCIAddresses, pciAddress), pkeys: convert(m.PKeys, partition),
		acpiIndexes: m.ACPIIndexes,
	}
	if m.VFRange == "" {
		return out
	}
	for piece := range strings.SplitSeq(m.VFRange, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(piece), "-")
		if !isRange {
			to = from
		}
		low, _ := strconv.Atoi(from) // Validation has seen to the digits.
		high, _ := strconv.Atoi(to)
		out.ranges = append(out.ranges, [2]int{low, high})
	}
	return out
}

func (m matcher) matches(s subject) bool {
	inRange := func(r [2]int) bool { return r[0] <= s.Index && s.Index <= r[1] }
	return listed(m.vendors, s.PCI.Vendor) && listed(m.deviceIDs, s.PCI.DeviceID) &&
		listed(m.drivers, s.PCI.Driver, s.soft) && listed(m.layers, s.layers...) &&
		listed(m.functions, string(s.Function)) && listed(m.pfAddresses, s.PF) &&
		listed(m.addresses, s.PCI.Address) && listed(m.pkeys, s.pkeys...) && listed(m.acpiIndexes, s.PCI.ACPIIndex) &&
		named(m.pfNames, s.PFNetdevs) && named(m.netdevs, s.netdevs) &&
		(len(m.ranges) == 0 || slices.ContainsFunc(m.ranges, inRange))
}

func listed(wanted []string, values ...string) bool {
	return len(wanted) == 0 || slices.ContainsFunc(values, func(v string) bool {
		return slices.Contains(wanted, strings.ToLower(v))
	})
}

func named(patterns, names []string) bool {
	for _, p := range patterns {
		for _, name := range names {
			if ok, _ := path.Match(p, strings.ToLower(name)); ok {
				return true
			}
		}
	}
	return len(patterns) == 0
}

func convert[T any](values []T, f func(T) string) []string {
	out := make([]string, len(values))
	for i, v := range values {
		out[i] = f(v)
	}
	return out
}

// onlyWildcards leaves * and ? as the only characters that path.Match gives a meaning.
var onlyWildcards = strings.NewReplacer(`\`, `\\`, `[`, `\[`)

func pattern(name string) string { return onlyWildcards.Replace(strings.ToLower(name)) }

func hexValue(id v1alpha1.HexID) uint64 {
	n, _ := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(string(id)), "0x"), 16, 16)
	return n
}

func hexID(id v1alpha1.HexID) string {
	if id == "" {
		return ""
	}
	return fmt.Sprintf("%04x", hexValue(id))
}

func pciAddress(address v1alpha1.PCIAddress) string {
	s := strings.ToLower(string(address))
	if strings.Count(s, ":") == 1 {
		return "0000:" + s
	}
	for strings.Index(s, ":") > 4 && s[0] == '0' { // nvidia-smi pads the domain to eight digits.
		s = s[1:]
	}
	return s
}
