package inventory

import (
	"bufio"
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
)

// defaultRoute is a default route that leads somewhere.
type defaultRoute struct {
	// netdevs has an interface for each next hop.
	netdevs []string
	ipv6    bool
	metric  uint32
	// advertised is true for a route that a router advertisement brought. preference is that router's: -1, 0 or 1.
	advertised bool
	preference int
}

// routerPreference decodes the two bits of RFC 4191. The reserved value counts as medium.
func routerPreference(bits uint64) int { return [4]int{0, 1, 0, -1}[bits&3] }

// chooseUplinks takes routes in the kernel's order. It returns the interfaces of those that the host depends on, and
// names again as standby those that a route with a lower metric keeps idle.
//
// The routers of a fabric advertise a default route to every NIC, whether or not they lead anywhere. So such a route
// counts only where the host has no better way out. If several RDMA NICs tie for that, all are standby: the kernel takes
// whichever route arrived first, and the offers must not change with that order.
func chooseUplinks(root string, routes []defaultRoute) (uplinks, standby []string) {
	counted := slices.DeleteFunc(slices.Clone(routes), func(r defaultRoute) bool { return r.advertised })
	advertised, tied := bestAdvertised(root, routes)
	counted = append(counted, advertised...)
	inUse := map[string]bool{}
	uplinks = []string{}
	for _, route := range counted {
		idle := slices.ContainsFunc(counted, func(r defaultRoute) bool { return r.ipv6 == route.ipv6 && r.metric < route.metric })
		idle = idle || route.advertised && tied
		for _, name := range route.netdevs {
			inUse[name] = inUse[name] || !idle
			if !slices.Contains(uplinks, name) {
				uplinks = append(uplinks, name)
			}
		}
	}
	for _, name := range uplinks {
		if !inUse[name] {
			standby = append(standby, name)
		}
	}
	return uplinks, standby
}

// bestAdvertised returns the advertised routes that a host without IPv4 may leave by, if no configured route is as
// good. They are tied if they lead through different RDMA NICs, of which none stands out as the front end.
func bestAdvertised(root string, routes []defaultRoute) (best []defaultRoute, tied bool) {
	if len(routes) == 0 || slices.ContainsFunc(routes, func(r defaultRoute) bool { return !r.ipv6 }) {
		return nil, false
	}
	nics := func(r defaultRoute) []string { return rdmaBeneath(root, r.netdevs[0], maxNesting) }
	// A host that has as good a route through an ordinary NIC does not depend on the others.
	isOrdinary := func(r defaultRoute) bool { return len(nics(r)) == 0 }
	compare := func(a, b defaultRoute) int {
		return cmp.Or(
			cmp.Compare(a.metric, b.metric),
			prefer(!a.advertised, !b.advertised),
			cmp.Compare(b.preference, a.preference),
			prefer(isOrdinary(a), isOrdinary(b)))
	}
	first := slices.MinFunc(routes, compare)
	switch {
	case !first.advertised:
		return nil, false
	case isOrdinary(first):
		return []defaultRoute{first}, false
	}
	best = slices.DeleteFunc(slices.Clone(routes), func(r defaultRoute) bool { return compare(r, first) != 0 })
	rivals := slices.DeleteFunc(slices.Clone(best), func(r defaultRoute) bool { return slices.Equal(nics(r), nics(first)) })
	// The kernel leaves by the first route. If that NIC is slower than all its rivals, it is a front end beside a fabric.
	rate := fastestPort(root, nics(first))
	tied = slices.ContainsFunc(rivals, func(r defaultRoute) bool { return fastestPort(root, nics(r)) <= rate })
	if !tied {
		best = slices.DeleteFunc(best, func(r defaultRoute) bool { return !slices.Equal(nics(r), nics(first)) })
	}
	return best, tied
}

// fastestPort is the highest rate, in Gb/s, among the first ports of these interfaces' RDMA devices.
func fastestPort(root string, netdevs []string) int {
	fastest := 0
	for _, name := range netdevs {
		devices := root + "/sys/class/net/" + name + "/device/infiniband"
		for _, device := range list(devices) {
			fastest = max(fastest, int(leadingNumber(text(portDir(devices+"/"+device, 1), "rate"))))
		}
	}
	return fastest
}

// maxNesting is the kernel's limit on interfaces that are stacked on each other.
const maxNesting = 8

// rdmaBeneath lists the interfaces of RDMA NICs that an interface is, or is stacked on, in order.
func rdmaBeneath(root, name string, depth int) []string {
	dir := root + "/sys/class/net/" + name
	if hasDevice(dir + "/device") {
		return []string{name}
	}
	var found []string
	for _, entry := range list(dir) {
		lower, isLower := strings.CutPrefix(entry, "lower_")
		if isLower && depth > 0 {
			found = append(found, rdmaBeneath(root, lower, depth-1)...)
		}
	}
	slices.Sort(found)
	return found
}

// withUplinks fills in the uplinks from proc, unless the caller has given them.
func (o Options) withUplinks(root string) Options {
	if o.Uplinks == nil {
		o.Uplinks, o.Standby = chooseUplinks(root, procRoutes(root))
	}
	return o
}

// findUplinks marks the interfaces that a default route leads through, all the way down.
func (s *scan) findUplinks() {
	for _, name := range s.opts.Uplinks {
		idle := slices.Contains(s.opts.Standby, name)
		for _, lower := range s.pathOf(name) {
			s.uplinks[lower] = true
			s.inUse[lower] = s.inUse[lower] || !idle
		}
	}
	for i, n := range s.host.Netdevs {
		s.host.Netdevs[i].Uplink = s.uplinks[n.Name]
	}
}

// pathOf lists an interface and all that its packets may pass through.
func (s *scan) pathOf(name string) []string {
	n := s.netdevs[name]
	if n == nil {
		return nil
	}
	stack := append([]string{name}, n.Lower...)
	path := slices.Clone(stack)
	for _, name := range stack {
		// Sysfs does not link an Open vSwitch bridge to its ports, but the bridge takes its uplink's address.
		bridge := s.netdevs[name]
		if bridge.Function != Virtual || len(bridge.Lower) > 0 || bridge.mac == nil {
			continue
		}
		for _, port := range s.byMAC[string(bridge.mac)] {
			if port.master == "ovs-system" {
				path = append(append(path, port.Name), port.Lower...)
			}
		}
	}
	return path
}

// The flags of a route in proc.
const (
	routeReject = 0x200
	// The kernel sets RTF_ADDRCONF on what it learns itself. A daemon that does so instead may only give an expiry.
	routeAdvertised      = 0x40000 | 0x400000
	routePreferenceShift = 27
)

func procRoutes(root string) []defaultRoute {
	var routes []defaultRoute
	add := func(name, hexFlags string, metric uint64, ipv6 bool) {
		flags, err := strconv.ParseUint(hexFlags, 16, 32)
		if err != nil || flags&routeReject != 0 || name == "lo" || name == "*" { // A blackhole is on one of these.
			return
		}
		routes = append(routes, defaultRoute{
			netdevs: []string{name}, ipv6: ipv6, metric: uint32(metric),
			advertised: ipv6 && flags&routeAdvertised != 0, preference: routerPreference(flags >> routePreferenceShift),
		})
	}
	eachRow(root+"/proc/net/route", func(f []string) {
		if len(f) >= 8 && f[1] == "00000000" && f[7] == "00000000" {
			metric, _ := strconv.ParseInt(f[6], 10, 64) // Old kernels print a high one as negative.
			add(f[0], f[3], uint64(metric), false)
		}
	})
	eachRow(root+"/proc/net/ipv6_route", func(f []string) {
		if len(f) >= 10 && f[1] == "00" && f[3] == "00" {
			metric, _ := strconv.ParseUint(f[5], 16, 32)
			add(f[9], f[8], metric, true)
		}
	})
	return routes
}

// eachRow reads an optional table: a host without IPv6 has no ipv6_route.
func eachRow(path string, visit func(fields []string)) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		visit(strings.Fields(lines.Text()))
	}
}
