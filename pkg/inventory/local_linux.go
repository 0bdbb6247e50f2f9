package inventory

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// LocalAddresses returns the addresses in the caller's network namespace, by interface name.
func LocalAddresses() (map[string][]netip.Prefix, error) {
	names, err := interfaceNames()
	if err != nil {
		return nil, err
	}
	return localAddresses(names)
}

// LocalOptions returns the options for scanning the host whose network namespace the caller is in.
func LocalOptions() (Options, error) {
	names, err := interfaceNames()
	if err != nil {
		return Options{}, err
	}
	addresses, err := localAddresses(names)
	if err != nil {
		return Options{}, err
	}
	messages, err := dumpRoutes()
	if err != nil {
		return Options{}, fmt.Errorf("list routes: %w", err)
	}
	routes, err := parseRoutes(messages, names)
	if err != nil {
		return Options{}, fmt.Errorf("read the default routes: %w", err)
	}
	opts := Options{Addresses: addresses}
	opts.Gateways, err = parseGateways(messages, names)
	if err != nil {
		return Options{}, fmt.Errorf("read the routes' next hops: %w", err)
	}
	opts.Uplinks, opts.Standby = chooseUplinks("/", routes)
	return opts, nil
}

func interfaceNames() (map[int]string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	names := make(map[int]string, len(interfaces))
	for _, i := range interfaces {
		names[i.Index] = i.Name
	}
	return names, nil
}

func localAddresses(names map[int]string) (map[string][]netip.Prefix, error) {
	all, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list IP addresses: %w", err)
	}
	addresses := map[string][]netip.Prefix{}
	for _, a := range all {
		if name := names[a.LinkIndex]; name != "" && a.IPNet != nil {
			ip, _ := netip.AddrFromSlice(a.IP)
			ones, _ := a.Mask.Size()
			addresses[name] = append(addresses[name], netip.PrefixFrom(ip.Unmap(), ones))
		}
	}
	return addresses, nil
}

// dump repeats a netlink dump that a concurrent change has interrupted, as the kernel asks.
func dump[T any](list func() ([]T, error)) (result []T, err error) {
	for range 10 {
		result, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}
