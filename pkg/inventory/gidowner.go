package inventory

import (
	"net/netip"
	"slices"
)

// gidOwner tells the host's GIDs on one RoCE port from those of pods. The kernel lists the GIDs of all network
// namespaces, and names their interfaces without saying which namespace is meant.
type gidOwner struct {
	s *scan
	// base are the interfaces of the port itself, and stacked those on top of them.
	base, stacked map[string]*netdev
	// missing are the addresses of all these that have not been seen in the table yet.
	missing map[netip.Addr]bool
	sawIPv4 bool
}

func (s *scan) newGIDOwner(own []*netdev) *gidOwner {
	o := &gidOwner{s: s, base: map[string]*netdev{}, stacked: map[string]*netdev{}, missing: map[netip.Addr]bool{}}
	for _, n := range own {
		o.add(n)
	}
	return o
}

func (o *gidOwner) add(n *netdev) {
	o.base[n.Name] = n
	o.expect(n)
	for _, upper := range n.above {
		if upper.Name == n.master {
			o.base[upper.Name] = upper
		} else {
			o.stacked[upper.Name] = upper
		}
		o.expect(upper)
	}
}

func (o *gidOwner) expect(n *netdev) {
	for _, prefix := range n.Addresses {
		if reachesFar(prefix.Addr()) {
			o.missing[prefix.Addr()] = true
		}
	}
}

// satisfied tells whether the rest of the table can hold no better GID of the host's.
func (o *gidOwner) satisfied(roce bool) bool {
	return !roce || o.sawIPv4 || o.s.opts.Addresses != nil && len(o.missing) == 0
}

func (o *gidOwner) judge(gid *GID) {
	if gid.Netdev == "" {
		return
	}
	n := o.s.netdevs[gid.Netdev]
	if n == nil {
		gid.Foreign = true
		return
	}
	raw := gid.Address.As16()
	isDefault := madeFrom(raw[8:], n.mac)
	known := o.base[n.Name] != nil || o.stacked[n.Name] != nil
	// In dual-port mode, a port's interface is on another PCI function. Its default GID gives it away.
	if !known && isDefault && n.Function != Virtual {
		o.add(n)
		known = true
	}
	gid.Stacked = known && o.base[n.Name] == nil
	gid.Foreign = !known || o.s.opts.Addresses != nil && !isDefault &&
		!slices.ContainsFunc(n.Addresses, func(p netip.Prefix) bool { return p.Addr() == gid.Address })
	if !gid.Foreign && gid.Kind == Routable {
		delete(o.missing, gid.Address)
		o.sawIPv4 = o.sawIPv4 || gid.Address.Is4() && !gid.Stacked
	}
}
