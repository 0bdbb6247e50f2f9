// Package subnet is the arithmetic of address blocks, on which the controller and the plugin must agree. It touches
// nothing.
package subnet

import (
	"math/big"
	"net/netip"
)

// At returns the address at an offset in a subnet. A negative offset counts from the end, where -1 is the last
// address. It returns the zero value for an offset outside the subnet.
func At(subnet netip.Prefix, offset int64) netip.Addr {
	n := big.NewInt(offset)
	if offset < 0 {
		n.Add(n, new(big.Int).Lsh(big.NewInt(1), uint(subnet.Addr().BitLen()-subnet.Bits())))
	}
	addr := add(subnet.Masked().Addr(), n)
	if !subnet.Contains(addr) {
		return netip.Addr{}
	}
	return addr
}

// Add returns the address n places on, or the zero value if there is none.
func Add(addr netip.Addr, n int64) netip.Addr { return add(addr, big.NewInt(n)) }

func add(addr netip.Addr, n *big.Int) netip.Addr {
	sum := new(big.Int).SetBytes(addr.AsSlice())
	sum.Add(sum, n)
	if sum.Sign() < 0 || sum.BitLen() > addr.BitLen() {
		return netip.Addr{}
	}
	result, _ := netip.AddrFromSlice(sum.FillBytes(make([]byte, addr.BitLen()/8)))
	return result
}

// LastHost is the highest address that an interface can have: in IPv4, the one before the broadcast address.
func LastHost(subnet netip.Prefix) netip.Addr {
	if subnet.Addr().Is4() {
		return At(subnet, -2)
	}
	return At(subnet, -1)
}
