package v1alpha1

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const (
	familyIPv4 = "IPv4"
	familyIPv6 = "IPv6"
)

// notForPods are the ranges whose addresses cannot be an interface's on a fabric.
var notForPods = []struct {
	prefix netip.Prefix
	kind   string
}{
	{netip.MustParsePrefix("0.0.0.0/8"), "unspecified"},
	{netip.MustParsePrefix("127.0.0.0/8"), "loopback"},
	{netip.MustParsePrefix("169.254.0.0/16"), "link-local"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast"},
	{netip.MustParsePrefix("::/64"), "reserved"},
	{netip.MustParsePrefix("fe80::/10"), "link-local"},
	{netip.MustParsePrefix("ff00::/8"), "multicast"},
}

func familyOf(prefix netip.Prefix) string {
	if prefix.Addr().Is4() {
		return familyIPv4
	}
	return familyIPv6
}

// notEmpty refuses a list that is there and has no entry, as when a template renders an empty value.
func notEmpty[T any](p *problems, path *field.Path, list []T) {
	if list != nil && len(list) == 0 {
		p.add(field.Required(path, "is empty: fill it in, or leave it out"))
	}
}

func (p *problems) interfaceAddresses(path *field.Path, i *Interface) {
	notEmpty(p, path, i.Addresses)
	if len(i.Addresses) == 0 || !p.fits(path, len(i.Addresses), 2) {
		return
	}
	if i.IPAM != nil {
		p.add(field.Forbidden(path, "cannot be used with ipam: remove one of the two"))
	}
	if i.Mode == InterfaceNone || i.Mode == InterfaceExternal {
		p.add(field.Forbidden(path, "modes None and External give the pod no interface to address: choose another mode, such as Macvlan"))
	}
	var families []string
	for n := range i.Addresses {
		family := p.addresses(path.Index(n), &i.Addresses[n])
		if family != "" && slices.Contains(families, family) {
			p.add(field.Forbidden(path.Index(n), "is a second entry for "+family+": list all subnets of a family in one entry's cidrs"))
		}
		families = append(families, family)
	}
}

// addresses returns the entry's family.
func (p *problems) addresses(path *field.Path, a *Addresses) string {
	if a.FromHost == (len(a.CIDRs) > 0) {
		p.add(field.Invalid(path, field.OmitValueType{}, "give either cidrs or fromHost: true"))
	}
	family := a.Family
	if family != "" {
		oneOf(p, path.Child("family"), family, familyIPv4, familyIPv6)
	}
	if family == "" && len(a.CIDRs) == 0 {
		family = familyIPv4
	}
	start, size := ptr.Deref(a.StartOffset, 1), ptr.Deref(a.PerNode, 16)
	p.number(path.Child("perNode"), size, 1, 65536)
	if start < 1 {
		p.add(field.Invalid(path.Child("startOffset"), start, "must be 1 or more: 0 is the subnet's own address"))
	}
	if a.GatewayOffset != nil && *a.GatewayOffset == 0 {
		p.add(field.Invalid(path.Child("gatewayOffset"), 0, "is the subnet's own address: use 1 for the first, or -2 for the last but one"))
	}
	subnets := p.prefixes(path.Child("cidrs"), a.CIDRs, &family)
	for n, subnet := range subnets {
		if subnet.IsValid() {
			p.subnet(path.Child("cidrs").Index(n), subnet, subnets[:n])
			p.room(path, a, subnet)
		}
	}
	p.prefixes(path.Child("routes"), a.Routes, &family)
	if len(a.Routes) > 0 && len(a.CIDRs) > 0 && a.GatewayOffset == nil {
		p.add(field.Required(path.Child("gatewayOffset"), "routes need a gateway: give its place in each subnet, such as 1"))
	}
	return family
}

// prefixes gives the zero value for each bad one. The first good one sets a family that is empty.
func (p *problems) prefixes(path *field.Path, texts []string, family *string) []netip.Prefix {
	notEmpty(p, path, texts)
	if !p.fits(path, len(texts), 64) {
		return nil
	}
	prefixes := make([]netip.Prefix, len(texts))
	for n, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		switch {
		case err != nil || prefix.Addr().Is4In6():
			p.add(field.Invalid(path.Index(n), text, "must be an address and a prefix length, such as 10.0.0.0/16 or fd00:1::/64"))
		case prefix != prefix.Masked():
			p.add(field.Invalid(path.Index(n), text, "has host bits: write "+prefix.Masked().String()))
		case *family != "" && familyOf(prefix) != *family:
			p.add(field.Invalid(path.Index(n), text, "is not "+*family+", as the rest of the entry is: give each family its own entry"))
		default:
			prefixes[n], *family = prefix, familyOf(prefix)
		}
	}
	return prefixes
}

func (p *problems) subnet(path *field.Path, subnet netip.Prefix, earlier []netip.Prefix) {
	if i := slices.IndexFunc(earlier, subnet.Overlaps); i >= 0 {
		p.add(field.Invalid(path, subnet.String(), "overlaps "+earlier[i].String()+": give each rail a subnet of its own, or list one for all"))
	}
	for _, special := range notForPods {
		if special.prefix.Overlaps(subnet) {
			p.add(field.Invalid(path, subnet.String(), "has "+special.kind+" addresses: choose a private or global subnet"))
			return
		}
	}
}

// room checks that a subnet holds its gateway and one block.
func (p *problems) room(path *field.Path, a *Addresses, subnet netip.Prefix) {
	hostBits := subnet.Addr().BitLen() - subnet.Bits()
	if hostBits >= 64 { // No offset reaches its end.
		return
	}
	end := int64(math.MaxInt64) >> (63 - hostBits)
	last := end
	if subnet.Addr().Is4() { // Its end is the broadcast address.
		last--
	}
	start, size := max(ptr.Deref(a.StartOffset, 1), 1), int64(ptr.Deref(a.PerNode, 16))
	room := last - start + 1
	gateway := ptr.Deref(a.GatewayOffset, 0)
	if gateway < 0 {
		gateway += end + 1
	}
	if ptr.Deref(a.GatewayOffset, 0) != 0 && (gateway < 1 || gateway > last) {
		p.add(field.Invalid(path.Child("gatewayOffset"), *a.GatewayOffset,
			fmt.Sprintf("is no host's address in %s: use 1 for the first, or -2 for the last but one", subnet)))
		return
	}
	if gateway >= start {
		room = max(gateway-start, last-gateway)
	}
	if hostBits < 2 {
		room = 0
	}
	if start > last && start > 1 {
		p.add(field.Invalid(path.Child("startOffset"), start, fmt.Sprintf("lies beyond %s, whose last address is at offset %d: lower it", subnet, last)))
	} else if room < size {
		p.add(field.Invalid(path.Child("perNode"), size, fmt.Sprintf(
			"%s has room for a block of %d from offset %d: lower perNode or startOffset, or use a larger subnet", subnet, max(room, 0), start)))
	}
}
