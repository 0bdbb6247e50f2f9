package inventory

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// dumpRoutes lists the routes of all tables. It leaves them unparsed, since package netlink drops a router's preference.
func dumpRoutes() ([][]byte, error) {
	return dump(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
		request.AddData(&nl.RtMsg{})
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
	})
}

// parseRoutes picks out the main table's default routes.
func parseRoutes(messages [][]byte, names map[int]string) ([]defaultRoute, error) {
	var routes []defaultRoute
	for _, message := range messages {
		if len(message) < unix.SizeofRtMsg || !isDefaultRoute(nl.DeserializeRtMsg(message)) {
			continue
		}
		route, err := parseRoute(message, names)
		if err != nil {
			return nil, err
		}
		if len(route.netdevs) > 0 {
			routes = append(routes, route)
		}
	}
	return routes, nil
}

func isUnicastRoute(header *nl.RtMsg) bool {
	return (header.Family == unix.AF_INET || header.Family == unix.AF_INET6) && header.Type == unix.RTN_UNICAST && header.Flags&unix.RTM_F_CLONED == 0
}

func isDefaultRoute(header *nl.RtMsg) bool {
	return isUnicastRoute(header) && header.Dst_len == 0 && header.Src_len == 0 && header.Table == unix.RT_TABLE_MAIN
}

func parseRoute(message []byte, names map[int]string) (defaultRoute, error) {
	header := nl.DeserializeRtMsg(message)
	route := defaultRoute{ipv6: header.Family == unix.AF_INET6}
	route.advertised = route.ipv6 && header.Protocol == unix.RTPROT_RA
	attributes, err := nl.ParseRouteAttr(message[unix.SizeofRtMsg:])
	if err != nil {
		return route, err
	}
	var indexes []uint32
	for _, a := range attributes {
		switch {
		case a.Attr.Type == unix.RTA_OIF && len(a.Value) == 4:
			indexes = append(indexes, binary.NativeEndian.Uint32(a.Value))
		case a.Attr.Type == unix.RTA_MULTIPATH:
			for _, hop := range nextHops(a.Value) {
				indexes = append(indexes, hop.index)
			}
		case a.Attr.Type == unix.RTA_PRIORITY && len(a.Value) == 4:
			route.metric = binary.NativeEndian.Uint32(a.Value)
		case a.Attr.Type == unix.RTA_PREF && len(a.Value) == 1:
			route.preference = routerPreference(uint64(a.Value[0]))
		}
	}
	for _, index := range indexes {
		if name := names[int(index)]; name != "" && name != "lo" {
			route.netdevs = append(route.netdevs, name)
		}
	}
	return route, nil
}

// nextHop has the index of an interface, and attributes that may name a gateway.
type nextHop struct {
	index      uint32
	attributes []byte
}

// nextHops splits a list of struct rtnexthop, each of which starts with its own length.
func nextHops(data []byte) []nextHop {
	var hops []nextHop
	for len(data) >= unix.SizeofRtNexthop {
		length := min(max(int(binary.NativeEndian.Uint16(data)), unix.SizeofRtNexthop), len(data))
		hops = append(hops, nextHop{binary.NativeEndian.Uint32(data[4:]), data[unix.SizeofRtNexthop:length]})
		data = data[length:]
	}
	return hops
}

// parseGateways gives each interface's gateways, sorted and without repeats.
func parseGateways(messages [][]byte, names map[int]string) (map[string][]netip.Addr, error) {
	var hops []nextHop
	for _, message := range messages {
		if len(message) >= unix.SizeofRtMsg && isUnicastRoute(nl.DeserializeRtMsg(message)) {
			hops = append(hops, nextHop{attributes: message[unix.SizeofRtMsg:]})
		}
	}
	gateways := map[string][]netip.Addr{}
	for i := 0; i < len(hops); i++ { // A multipath route appends its own.
		attributes, err := nl.ParseRouteAttr(hops[i].attributes)
		if err != nil {
			return nil, err
		}
		index := hops[i].index
		var gateway netip.Addr
		for _, a := range attributes {
			switch {
			case a.Attr.Type == unix.RTA_OIF && len(a.Value) == 4:
				index = binary.NativeEndian.Uint32(a.Value)
			case a.Attr.Type == unix.RTA_GATEWAY:
				gateway, _ = netip.AddrFromSlice(a.Value)
			case a.Attr.Type == unix.RTA_MULTIPATH:
				hops = append(hops, nextHops(a.Value)...)
			}
		}
		name := names[int(index)]
		at, known := slices.BinarySearchFunc(gateways[name], gateway, netip.Addr.Compare)
		if name != "" && gateway.IsValid() && !known {
			gateways[name] = slices.Insert(gateways[name], at, gateway)
		}
	}
	return gateways, nil
}
