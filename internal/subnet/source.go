package subnet

import (
	"net/netip"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Source is an entry of a rule's interface.addresses, with its defaults.
type Source struct {
	// CIDRs is empty for fromHost.
	CIDRs       []netip.Prefix
	IPv6        bool
	StartOffset int64
	PerNode     int
	// GatewayOffset is 0 if the entry has none.
	GatewayOffset int64
	Routes        []netip.Prefix
}

// Sources reads a rule of a valid policy. IPv4 comes first.
func Sources(rule v1alpha1.Rule) []Source {
	if rule.Interface == nil {
		return nil
	}
	var sources []Source
	for _, a := range rule.Interface.Addresses {
		s := Source{
			CIDRs: parsePrefixes(a.CIDRs), Routes: parsePrefixes(a.Routes), GatewayOffset: ptr.Deref(a.GatewayOffset, 0),
			StartOffset: ptr.Deref(a.StartOffset, 1), PerNode: int(ptr.Deref(a.PerNode, 16)),
		}
		s.IPv6 = a.Family == "IPv6" || len(s.CIDRs) > 0 && s.CIDRs[0].Addr().Is6()
		sources = append(sources, s)
	}
	if len(sources) > 1 && sources[0].IPv6 {
		slices.Reverse(sources)
	}
	return sources
}

func parsePrefixes(texts []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// FromHost tells whether each NIC takes the subnet of its host address.
func (s Source) FromHost() bool { return len(s.CIDRs) == 0 }

// Need is what a node with a NIC in a subnet asks for.
func (s Source) Need(cidr netip.Prefix) Need {
	return Need{CIDR: cidr, StartOffset: s.StartOffset, Size: s.PerNode}
}

// Gateway is the zero value if the entry has no gatewayOffset, or one that is no host's address in the subnet.
func (s Source) Gateway(cidr netip.Prefix) netip.Addr {
	gateway := At(cidr, s.GatewayOffset)
	if gateway == cidr.Addr() || LastHost(cidr).Less(gateway) {
		return netip.Addr{}
	}
	return gateway
}
