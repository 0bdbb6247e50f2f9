package inventory

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"slices"
	"strings"
)

// lacksInterface tells whether an Ethernet device's function has no interface, neither here nor in a pod: the
// directory net exists for as long as it has one in any namespace.
func lacksInterface(device string) bool {
	return !exists(device+"/device/net") && LinkLayer(text(device, "ports/1/link_layer")) == Ethernet
}

// servedNetdev finds the interface that a device sends for, where that is on another function, as with Alibaba's
// eRDMA. The GIDs name it. In iWARP mode they need not, but the GUID is made from its MAC address.
func (s *scan) servedNetdev(d *device) *netdev {
	if !lacksInterface(d.dir) {
		return nil
	}
	port := portDir(d.dir, 1)
	var gids []GID
	for _, index := range slotsIn(port + "/gids") {
		if gid, ok := readGID(port, index, Ethernet, false); ok {
			gids = append(gids, gid)
		}
	}
	guid, _ := hex.DecodeString(strings.ReplaceAll(d.NodeGUID, ":", ""))
	var proven, named []*netdev
	for _, n := range s.netdevs {
		isNamed := slices.ContainsFunc(gids, func(g GID) bool { return g.Netdev == n.Name })
		hasMAC := madeFrom(guid, n.mac) || slices.ContainsFunc(gids, func(g GID) bool { return holdsMAC(g, n, d.IWARP) })
		switch {
		case n.Representor:
		case hasMAC:
			proven = append(proven, n)
		case isNamed && !slices.ContainsFunc(gids, func(g GID) bool { return isOfNamesake(g, n) }):
			named = append(named, n)
		}
	}
	return cmp.Or(lowest(proven), lowest(named))
}

// holdsMAC tells whether a GID is the default one of an interface.
func holdsMAC(gid GID, n *netdev, iwarp bool) bool {
	raw := gid.Address.As16()
	if iwarp {
		return bytes.Equal(raw[:6], n.mac)
	}
	return gid.Netdev == n.Name && madeFrom(raw[8:], n.mac)
}

// isOfNamesake tells whether a GID is the default one of a pod's interface that has the name of n.
func isOfNamesake(gid GID, n *netdev) bool {
	raw := gid.Address.As16()
	return gid.Netdev == n.Name && isEUI64(raw[8:]) && !madeFrom(raw[8:], n.mac)
}

// lowest picks the interface that the others are stacked on, since a VLAN or bond has the same MAC address. It gives nil
// for an empty list.
func lowest(netdevs []*netdev) *netdev {
	if len(netdevs) == 0 {
		return nil
	}
	return slices.MinFunc(netdevs, func(a, b *netdev) int {
		return cmp.Or(cmp.Compare(len(a.Lower), len(b.Lower)), prefer(a.Function != Virtual, b.Function != Virtual), compareNames(a.Name, b.Name))
	})
}
