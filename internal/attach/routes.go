package attach

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// listAddresses leaves out IPv6 link-local addresses, which the kernel makes again by itself.
func listAddresses(link netlink.Link) ([]prepared.Address, error) {
	found, err := netns.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the addresses of %s: %w", link.Attrs().Name, err)
	}
	var addresses []prepared.Address
	for _, a := range found {
		entry := prepared.Address{Prefix: address.ToPrefix(a.IPNet), Peer: address.ToPrefix(a.Peer), Scope: a.Scope, NoPrefixRoute: a.Flags&unix.IFA_F_NOPREFIXROUTE != 0}
		entry.Broadcast = address.ToAddr(a.Broadcast)
		if a.Label != link.Attrs().Name {
			entry.Label = a.Label
		}
		if a.Flags&unix.IFA_F_PERMANENT == 0 {
			entry.Lifetime = a.ValidLft
		}
		ip := entry.Prefix.Addr()
		if ip.Is4() || !ip.IsLinkLocalUnicast() {
			addresses = append(addresses, entry)
		}
	}
	return addresses, nil
}

func addAddresses(link netlink.Link, addresses []prepared.Address) (failed error) {
	for _, a := range addresses {
		addr := &netlink.Addr{IPNet: address.ToIPNet(a.Prefix), Peer: address.ToIPNet(a.Peer), Scope: a.Scope, ValidLft: a.Lifetime, PreferedLft: a.Lifetime}
		if a.Prefix.Addr().Is6() { // An address gets no GID until duplicate detection has ended.
			addr.Flags |= unix.IFA_F_NODAD
		} else { // Given nil, the library would make one up.
			addr.Broadcast = cmp.Or(a.Broadcast, netip.IPv4Unspecified()).AsSlice()
		}
		if strings.HasPrefix(a.Label, link.Attrs().Name+":") {
			addr.Label = a.Label
		}
		if a.NoPrefixRoute {
			addr.Flags |= unix.IFA_F_NOPREFIXROUTE
		}
		if err := netlink.AddrAdd(link, addr); err != nil && !errors.Is(err, unix.EEXIST) {
			failed = errors.Join(failed, fmt.Errorf("add address %s to %s: %w", a.Prefix, link.Attrs().Name, err))
		}
	}
	return failed
}

func allRoutes() ([]netlink.Route, error) {
	routes, err := netns.Dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	return routes, nil
}

// listRoutes gives the routes of every table, but not those that the kernel makes by itself.
func listRoutes(link netlink.Link) ([]prepared.Route, error) {
	found, err := allRoutes()
	var routes []prepared.Route
	for _, r := range found {
		automatic := r.Protocol == unix.RTPROT_RA || r.Protocol == unix.RTPROT_KERNEL && r.Table == unix.RT_TABLE_MAIN
		if r.LinkIndex != link.Attrs().Index || r.Type != unix.RTN_UNICAST || automatic || r.Dst == nil {
			continue
		}
		routes = append(routes, prepared.Route{
			To: address.ToPrefix(r.Dst), Via: address.ToAddr(r.Gw), Source: address.ToAddr(r.Src), Table: r.Table, Metric: r.Priority,
			Protocol: int(r.Protocol), Scope: uint8(r.Scope), MTU: r.MTU, OnLink: r.Flags&unix.RTNH_F_ONLINK != 0,
		})
	}
	return routes, err
}

// multipathThrough returns a route that has the interface as one of several next hops. The kernel deletes such a
// route whole when the interface leaves.
func multipathThrough(name string) (string, error) {
	link, err := netns.LinkByName(name)
	if err != nil {
		return "", err
	}
	routes, err := allRoutes()
	for _, r := range routes {
		if slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == link.Attrs().Index }) {
			return r.Dst.String(), nil
		}
	}
	return "", err
}

// addRoutes adds direct routes first, since they lead to the gateways of the others. It never replaces a route:
// another interface may have one to the same place.
func addRoutes(link netlink.Link, routes []prepared.Route) (failed error) {
	for _, r := range slices.SortedStableFunc(slices.Values(routes), func(a, b prepared.Route) int { return cmp.Compare(a.Via.BitLen(), b.Via.BitLen()) }) {
		route := &netlink.Route{
			LinkIndex: link.Attrs().Index, Dst: address.ToIPNet(r.To), Gw: r.Via.AsSlice(), Src: r.Source.AsSlice(), Table: r.Table,
			Priority: r.Metric, Protocol: netlink.RouteProtocol(r.Protocol), Scope: netlink.Scope(r.Scope), MTU: r.MTU,
		}
		if r.OnLink {
			route.Flags = unix.RTNH_F_ONLINK
		}
		if err := netlink.RouteAppend(route); err != nil && !errors.Is(err, unix.EEXIST) {
			failed = errors.Join(failed, fmt.Errorf("add route to %s through %s: %w", r.To, link.Attrs().Name, err))
		}
	}
	return failed
}
