package subnet

import (
	"fmt"
	"net/netip"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Need asks for a block.
type Need struct {
	CIDR        netip.Prefix
	StartOffset int64
	Size        int
}

// Block is a run of addresses that one node gives to its pods.
type Block struct {
	CIDR        netip.Prefix
	First, Last netip.Addr
	// Conflicts are addresses in it that a host or a gateway has.
	Conflicts []netip.Addr
}

// ParseNeed reads an entry of an RDMANode's status.
func ParseNeed(n v1alpha1.AddressNeed) (Need, error) {
	cidr, err := netip.ParsePrefix(n.CIDR)
	return Need{CIDR: cidr, StartOffset: n.StartOffset, Size: int(n.Size)}, err
}

// API is the need as an RDMANode has it.
func (n Need) API() v1alpha1.AddressNeed {
	return v1alpha1.AddressNeed{CIDR: n.CIDR.String(), StartOffset: n.StartOffset, Size: int32(n.Size)}
}

// In returns the block that serves the need: the lowest of its subnet and size that starts at its offset or later.
// That block stays the same for as long as the need is listed, because another of that size is granted only for a
// need that starts above it.
func (n Need) In(blocks []Block) (found Block, ok bool) {
	start := At(n.CIDR, n.StartOffset)
	for _, b := range blocks {
		fits := b.CIDR == n.CIDR && start.IsValid() && !b.First.Less(start) && Add(b.First, int64(n.Size)-1) == b.Last
		if fits && (!ok || b.First.Less(found.First)) {
			found, ok = b, true
		}
	}
	return found, ok
}

// ParseBlock reads an entry of an RDMANode's spec.
func ParseBlock(b v1alpha1.AddressBlock) (Block, error) {
	// A text that cannot be parsed gives the zero value, which no subnet contains and which contains nothing.
	cidr, _ := netip.ParsePrefix(b.CIDR)
	first, _ := netip.ParseAddr(b.First)
	last, _ := netip.ParseAddr(b.Last)
	if !cidr.Contains(first) || !cidr.Contains(last) || last.Less(first) {
		return Block{}, fmt.Errorf("%q to %q is no block of %q", b.First, b.Last, b.CIDR)
	}
	block := Block{CIDR: cidr, First: first, Last: last}
	for _, text := range b.Conflicts {
		addr, _ := netip.ParseAddr(text)
		if block.Contains(addr) {
			block.Conflicts = append(block.Conflicts, addr)
		}
	}
	return block, nil
}

// API is the block as an RDMANode has it.
func (b Block) API() v1alpha1.AddressBlock {
	block := v1alpha1.AddressBlock{CIDR: b.CIDR.String(), First: b.First.String(), Last: b.Last.String()}
	for _, addr := range b.Conflicts {
		block.Conflicts = append(block.Conflicts, addr.String())
	}
	return block
}

// Contains also counts conflicts.
func (b Block) Contains(addr netip.Addr) bool {
	return b.CIDR.Contains(addr) && !addr.Less(b.First) && !b.Last.Less(addr)
}

func (b Block) String() string { return b.First.String() + "-" + b.Last.String() }
