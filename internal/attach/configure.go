package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// railSysctls let several interfaces in one subnet each answer for their own address only. The notify settings
// correct the neighbours' caches when an address passes to a new pod.
var railSysctls = map[string]string{
	"ipv4/arp_ignore": "1", "ipv4/arp_announce": "2", "ipv4/rp_filter": "2", "ipv4/arp_notify": "1",
	"ipv6/ndisc_notify": "1", "ipv6/accept_ra_defrtr": "0",
}

const (
	// firstTable plus its index is the routing table of an interface.
	firstTable   = 10000
	rulePriority = 10000
)

func (j job) configure(ctx context.Context, l *prepared.Link, planned prepared.PlannedLink) error {
	addresses, routes, err := j.addressing(ctx, l, planned)
	if err != nil {
		return err
	}
	return netns.Look(j.netns, func() error {
		link, err := netns.LinkByName(l.Name)
		if err != nil {
			return err
		}
		l.Index, l.MAC, l.Addresses = link.Attrs().Index, link.Attrs().HardwareAddr.String(), nil
		for _, a := range addresses {
			l.Addresses = append(l.Addresses, a.Prefix)
			if a.Prefix.Addr().Is6() {
				err = setSysctls(l.Name, map[string]string{"ipv6/disable_ipv6": "0"})
			}
		}
		mtu := j.device.Interface.MTU
		if !j.device.Interface.Child() {
			mtu, err = cmp.Or(mtu, l.Host.MTU), errors.Join(err, restoreMode(l.Host, link))
		}
		if err := errors.Join(err, setSysctls(l.Name, railSysctls), setMTU(link, mtu)); err != nil {
			return err
		}
		if planned.GIDs == nil {
			err = addAddresses(link, addresses)
		} else {
			err = j.placeAddresses(ctx, link, l.Host.Name, addresses, planned.GIDs)
			if len(addresses) > 0 {
				l.GIDIndex = new(planned.GIDs.Index)
			}
		}
		if err != nil {
			return err
		}
		// The kernel announces the addresses that an interface has when it comes up.
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("set %s up: %w", l.Name, err)
		}
		if err := addRoutes(link, podRoutes(l, routes)); err != nil {
			return err
		}
		return addRules(l)
	})
}

// addressing asks IPAM, or takes the planned addresses, or else those that a moved interface had on the host.
func (j job) addressing(ctx context.Context, l *prepared.Link, planned prepared.PlannedLink) ([]prepared.Address, []prepared.Route, error) {
	if j.device.Interface.IPAM != nil {
		return j.leaseAddresses(ctx, l)
	}
	var addresses []prepared.Address
	for _, prefix := range planned.Addresses {
		addresses = append(addresses, prepared.Address{Prefix: prefix})
	}
	if len(addresses) > 0 || j.device.Interface.Child() {
		return addresses, planned.Routes, nil
	}
	for _, a := range l.Host.Addresses {
		a.Lifetime = 0 // Nothing in the pod would renew it.
		addresses = append(addresses, a)
	}
	return addresses, l.Host.Routes, nil
}

func (j job) lease(l *prepared.Link) address.Lease {
	return address.Lease{Sandbox: j.sandbox, Interface: l.Name, Config: j.device.Interface.IPAM}
}

func (j job) leaseAddresses(ctx context.Context, l *prepared.Link) ([]prepared.Address, []prepared.Route, error) {
	addresses, routes, err := j.IPAM.Take(ctx, j.lease(l))
	if err != nil {
		l.NoLease = errors.Is(err, address.ErrNotRun)
		return nil, nil, err
	}
	n := len(addresses)
	if n == 0 || n > offer.MaxPodAddresses && j.device.Interface.Child() {
		return nil, nil, fmt.Errorf("IPAM gave %d addresses, and the GID table is shared out for 1 or %d: correct the policy's ipam", n, offer.MaxPodAddresses)
	}
	return addresses, routes, nil
}

// releaseAddresses holds the pod up only for a lease that is known. A configuration that fails ADD fails DEL too.
func (j job) releaseAddresses(ctx context.Context, l *prepared.Link) error {
	if j.device.Interface.IPAM == nil {
		return nil
	}
	err := j.IPAM.Release(ctx, j.lease(l))
	switch {
	case err == nil || l.NoLease:
		return nil
	case len(l.Addresses) > 0:
		return err
	}
	klog.FromContext(ctx).Error(err, "Cannot release an address that IPAM may have given; trying again when the pod has gone", "pod", j.sandbox.Name)
	return j.IPAM.ReleaseLater(ctx, j.lease(l))
}

// podRoutes puts every route in the interface's own table, which serves traffic from its addresses. The main table
// gets copies for sockets that have no source address yet, but never a default route: that is the pod network's.
func podRoutes(l *prepared.Link, routes []prepared.Route) []prepared.Route {
	table := firstTable + l.Index
	var out []prepared.Route
	for _, p := range l.Addresses {
		out = append(out, prepared.Route{To: p.Masked(), Table: table, Scope: unix.RT_SCOPE_LINK})
	}
	for _, r := range routes {
		r.Table = table
		out = append(out, r)
		if r.To.Bits() > 0 {
			r.Table, r.Metric = unix.RT_TABLE_MAIN, table // Distinct, or IPv6 would merge two rails into one multipath route.
			out = append(out, r)
		}
	}
	return out
}

func addRules(l *prepared.Link) error {
	for _, p := range l.Addresses {
		rule := netlink.NewRule()
		rule.Priority, rule.Table = rulePriority, firstTable+l.Index
		rule.Src = address.ToIPNet(netip.PrefixFrom(p.Addr(), p.Addr().BitLen()))
		if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add routing rule for %s: %w", p.Addr(), err)
		}
	}
	return nil
}

// removeRules deletes the rules for an interface, which outlive it, unlike its routes.
func (j job) removeRules(_ context.Context, l *prepared.Link) error {
	return netns.DoIfExists(j.netns, func() error {
		index := l.Index
		link, err := netns.LinkByName(l.Name)
		if err == nil {
			index = link.Attrs().Index
		}
		rules, err := netns.Dump(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
		for _, rule := range rules {
			if rule.Priority == rulePriority && rule.Table == firstTable+index {
				err = errors.Join(err, netlink.RuleDel(&rule))
			}
		}
		return err
	})
}
