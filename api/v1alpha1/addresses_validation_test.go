package v1alpha1_test

import (
	"fmt"
	"strings"
)

func addressCases() []policyCase {
	iface := func(fields string) string { return "rules: [{name: a, interface: {" + fields + "}}]" }
	entries := func(list string) string { return iface("mode: Macvlan, addresses: [" + list + "]") }
	entry := func(fields string) string { return entries("{" + fields + "}") }
	subnets := func(count int) string {
		var cidrs []string
		for i := range count {
			cidrs = append(cidrs, fmt.Sprintf("10.%d.0.0/16", i))
		}
		return "[" + strings.Join(cidrs, ", ") + "]"
	}
	const one = "cidrs: [10.0.0.0/24]"
	return []policyCase{
		{spec: entry("cidrs: " + subnets(64) + ", startOffset: 256, perNode: 16, gatewayOffset: -2, routes: [10.0.0.0/8, 0.0.0.0/0]")},
		{spec: entries("{fromHost: true, family: IPv6, routes: ['fd00::/16']}, {" + one + ", fromHost: false}")},
		{spec: entry("cidrs: ['fd00::/64', 'fd01::/65'], perNode: 65536, gatewayOffset: -1, startOffset: 4294967296")},
		{spec: entry(one + ", perNode: 254")},
		{spec: entry("cidrs: [10.0.0.0/30], perNode: 1, gatewayOffset: 1")},
		{spec: iface("mode: Move, addresses: [{" + one + "}]")},

		{spec: iface("mode: Macvlan, ipam: {type: dhcp}, addresses: [{" + one + "}]"), field: "cannot be used with ipam"},
		{spec: iface("mode: None, addresses: [{" + one + "}]"), field: "None and External"},
		{spec: iface("mode: External, addresses: [{" + one + "}]"), field: "None and External"},
		{spec: entries(""), field: "interface.addresses"},
		{spec: entries("{fromHost: true}, {fromHost: true, family: IPv6}, {" + one + "}"), field: "interface.addresses"},
		{spec: entry(""), field: "either cidrs or fromHost"},
		{spec: entry("fromHost: false"), field: "either cidrs or fromHost"},
		{spec: entry(one + ", fromHost: true"), field: "either cidrs or fromHost"},
		{spec: entry("fromHost: true, cidrs: []"), field: "addresses[0].cidrs"},
		{spec: entry("cidrs: " + subnets(65)), field: "addresses[0].cidrs"},
		{spec: entry("fromHost: true, routes: []"), field: "addresses[0].routes"},
		{spec: entry("fromHost: true, routes: " + subnets(65)), field: "addresses[0].routes"},
		{spec: entry("fromHost: true, family: ipv6"), field: "addresses[0].family"},
		{spec: entry(one + ", startOffset: 0"), field: "addresses[0].startOffset"},
		{spec: entry(one + ", perNode: 0"), field: "addresses[0].perNode"},
		{spec: entry("cidrs: [10.0.0.0/8], perNode: 65537"), field: "addresses[0].perNode"},
		{spec: entry(one + ", routes: [10.0.0.0/8]"), field: "routes need a gateway"},

		{entries("{" + one + "}, {fromHost: true}"), "addresses[1]: Forbidden: is a second entry for IPv4", true},
		{entry("cidrs: [10.0.0.1/24]"), "has host bits: write 10.0.0.0/24", true},
		{entry("cidrs: [10.0.0.0]"), "cidrs[0]", true},
		{entry("cidrs: ['::ffff:10.0.0.0/120']"), "cidrs[0]", true},
		{entry("cidrs: ['fd00::%eth0/64']"), "cidrs[0]", true},
		{entry("cidrs: [10.0.0.0/24, 'fd00::/64']"), `cidrs[1]: Invalid value: "fd00::/64": is not IPv4`, true},
		{entry(one + ", family: IPv6"), "is not IPv6", true},
		{entry("fromHost: true, routes: ['fd00::/16']"), "routes[0]", true},
		{entry("fromHost: true, routes: [10.0.0.1/8]"), "routes[0]", true},
		{entry("cidrs: [10.0.0.0/16, 10.1.0.0/16, 10.0.4.0/24]"), `cidrs[2]: Invalid value: "10.0.4.0/24": overlaps 10.0.0.0/16`, true},
		{entry("cidrs: [169.254.0.0/24]"), "link-local", true},
		{entry("cidrs: ['ff02::/64']"), "multicast", true},
		{entry("cidrs: [10.0.0.0/28]"), "room for a block of 14", true},
		{entry("cidrs: [10.0.0.0/31], perNode: 1"), "room for a block of 0", true},
		{entry(one + ", startOffset: 256"), "startOffset: Invalid value: 256: lies beyond", true},
		{entry(one + ", perNode: 200, gatewayOffset: 128"), "room for a block of 127", true},
		{entry("fromHost: true, gatewayOffset: 0"), "gatewayOffset", true},
		{entry(one + ", gatewayOffset: -1"), "gatewayOffset", true},
		{entry(one + ", gatewayOffset: 256"), "gatewayOffset", true},
	}
}

// hardwareCases are those of trafficClass, expectedRateGbps, health, virtualFunctions and FollowGPUs.
func hardwareCases() []policyCase {
	rule := func(fields string) string { return "rules: [{name: a, " + fields + "}]" }
	vfs := func(fields string) string { return "virtualFunctions: [{" + fields + "}]" }
	const pf = "match: {netdevs: [a]}"
	return []policyCase{
		{spec: rule("trafficClass: 0, expectedRateGbps: 1")},
		{spec: rule("trafficClass: 255, expectedRateGbps: 100000")},
		{spec: "health: {degraded: Unhealthy}, rails: {mode: FollowGPUs, podsPerGPU: 16}"},
		{spec: "health: {}, " + vfs(pf+", count: 256")},

		{spec: rule("trafficClass: 256"), field: "rules[0].trafficClass"},
		{spec: rule("trafficClass: -1"), field: "rules[0].trafficClass"},
		{spec: rule("expectedRateGbps: 0"), field: "rules[0].expectedRateGbps"},
		{spec: "health: {degraded: Cordon}", field: "spec.health.degraded"},
		{spec: "health: {windowSeconds: 29}", field: "spec.health.windowSeconds"},
		{spec: "health: {windowSeconds: 86401}", field: "spec.health.windowSeconds"},
		{spec: "rails: {podsPerGPU: 2}", field: "needs mode: FollowGPUs"},
		{spec: "rails: {mode: FollowGPUs, podsPerGPU: 0}", field: "spec.rails.podsPerGPU"},
		{spec: "rails: {mode: FollowGPUs, podsPerGPU: 17}", field: "spec.rails.podsPerGPU"},
		{spec: vfs(pf), field: "virtualFunctions[0].count"},
		{spec: vfs(pf + ", count: 257"), field: "virtualFunctions[0].count"},
		{spec: vfs("count: 1"), field: "virtualFunctions[0].match"},
		{spec: vfs("match: {vendors: [x]}, count: 1"), field: "virtualFunctions[0].match.vendors[0]"},
		{spec: vfs("match: {pfNames: [a]}, count: 1"), field: "pfNames"},
		{spec: vfs("match: {pfAddresses: ['3b:00.0']}, count: 1"), field: "pfAddresses"},
		{spec: vfs("match: {vfRange: '0'}, count: 1"), field: "vfRange"},
		{spec: "virtualFunctions: [" + strings.Repeat("{"+pf+", count: 1}, ", 33) + "]", field: "spec.virtualFunctions"},

		{vfs("match: {}, count: 1"), "say which PFs", true},
		{vfs("match: {netdevs: []}, count: 1"), "spec.virtualFunctions[0].match.netdevs", false},
	}
}
