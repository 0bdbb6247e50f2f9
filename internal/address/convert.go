package address

import (
	"net"
	"net/netip"
)

// ToAddr converts from package net. It gives the zero value for nil.
func ToAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// ToPrefix converts from package net. It gives the zero value for nil.
func ToPrefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(ToAddr(n.IP), bits)
}

// ToIPNet converts to package net. It gives nil for the zero value.
func ToIPNet(p netip.Prefix) *net.IPNet {
	if !p.IsValid() {
		return nil
	}
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
