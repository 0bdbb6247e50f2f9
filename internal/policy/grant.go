package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Grant is what a claim gets with one device. Its Meaning goes into the offer's name, as JSON. So a new field must be
// left out of the JSON when it has its default.
type Grant struct {
	Origin Origin `json:"origin,omitzero"`
	// Shares is 0 for the cluster's default.
	Shares int `json:"shares,omitempty"`

	Access v1alpha1.Access `json:"access"`
	// Isolated is true if the RDMA device moves into the pod.
	Isolated   bool      `json:"isolated,omitempty"`
	Pool       string    `json:"pool,omitempty"`
	Bundle     bool      `json:"bundle,omitempty"`
	Namespaces []string  `json:"namespaces,omitempty"`
	Interface  Interface `json:"interface"`
	UMAD       bool      `json:"umad,omitempty"`
	ISSM       bool      `json:"issm,omitempty"`
	// UMADWithheld is true if UMAD is false by default, and not because the rule says so.
	UMADWithheld bool `json:"umadWithheld,omitempty"`
	// DenyRawPackets is false if the rule has allowRawPackets.
	DenyRawPackets bool `json:"denyRawPackets,omitempty"`
	// Memlock is in bytes, and nil for no limit.
	Memlock      *int64                 `json:"memlock,omitempty"`
	Limits       *v1alpha1.Limits       `json:"limits,omitempty"`
	DevicePlugin *v1alpha1.DevicePlugin `json:"devicePlugin,omitempty"`
	TrafficClass *int32                 `json:"trafficClass,omitempty"`
	// Subnets has at most one of each IP family. They depend on the NIC's place on its node, so package offer sets them.
	Subnets []Subnet `json:"subnets,omitempty"`
}

// Subnet is where a pod's address on one NIC comes from.
type Subnet struct {
	CIDR        netip.Prefix   `json:"cidr"`
	StartOffset int64          `json:"startOffset,omitempty"`
	Size        int            `json:"size,omitempty"`
	Gateway     netip.Addr     `json:"gateway,omitzero"`
	Routes      []netip.Prefix `json:"routes,omitempty"`
}

// Need asks for the node's block of the subnet.
func (s Subnet) Need() subnet.Need {
	return subnet.Need{CIDR: s.CIDR, StartOffset: s.StartOffset, Size: s.Size}
}

// Meaning leaves out what may change without a new name, and so without holding up new pods: the rule's name, the
// number of shares, all of a subnet but its CIDR, allowRawPackets, and the difference between umad's default and true.
func (g Grant) Meaning() Grant {
	g.Origin, g.Shares = Origin{}, 0
	g.UMAD, g.UMADWithheld, g.DenyRawPackets = g.UMAD || g.UMADWithheld, false, false
	g.Subnets = slices.Clone(g.Subnets)
	for i, s := range g.Subnets {
		g.Subnets[i] = Subnet{CIDR: s.CIDR}
	}
	return g
}

// Addressed tells whether pods get addresses of their own.
func (g Grant) Addressed() bool { return g.Interface.IPAM != nil || len(g.Subnets) > 0 }

// Interface is v1alpha1.Interface with one spelling for each meaning.
type Interface struct {
	Mode  v1alpha1.InterfaceMode `json:"mode"`
	IPAM  json.RawMessage        `json:"ipam,omitempty"`
	MTU   int                    `json:"mtu,omitempty"`
	VLANs []int32                `json:"vlans,omitempty"`
	PKey  uint16                 `json:"pkey,omitempty"`
}

// Child tells whether each claim gets a new interface on top of the device's.
func (i Interface) Child() bool {
	switch i.Mode {
	case v1alpha1.InterfaceMacvlan, v1alpha1.InterfaceIPvlan, v1alpha1.InterfaceVLAN, v1alpha1.InterfaceIPoIB:
		return true
	default:
		return false
	}
}

// Origin names the rule behind a grant. It is empty for the defaults.
type Origin struct {
	Policy string `json:"policy,omitempty"`
	Rule   string `json:"rule,omitempty"`
}

func (o Origin) String() string {
	if o.Rule == "" {
		return "the defaults"
	}
	return fmt.Sprintf("rule %s of RDMAPolicy %s", o.Rule, o.Policy)
}

// Dedicated tells whether one claim has the device to itself.
func (g Grant) Dedicated() bool { return g.Access == v1alpha1.AccessDedicated }

// Allows tells whether claims of a namespace are served.
func (g Grant) Allows(namespace string) bool {
	return len(g.Namespaces) == 0 || slices.Contains(g.Namespaces, namespace)
}

// SameRights reports whether two grants have the same Meaning, whichever namespaces they allow.
func (g Grant) SameRights(other Grant) bool {
	other.Namespaces = g.Namespaces
	a, _ := json.Marshal(g.Meaning()) // Strings, numbers and JSON that has been parsed before: it cannot fail.
	b, _ := json.Marshal(other.Meaning())
	return bytes.Equal(a, b)
}

// Addresses gives the interface.addresses of the rule behind a grant.
func (p *Policy) Addresses(g Grant) []subnet.Source {
	i := slices.IndexFunc(p.rules, func(r rule) bool { return r.Name == g.Origin.Rule })
	if i < 0 {
		return nil
	}
	return subnet.Sources(p.rules[i].Rule)
}

// HasAddresses tells whether any rule has interface.addresses.
func (p *Policy) HasAddresses() bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool { return r.Interface != nil && len(r.Interface.Addresses) > 0 })
}

func newGrant(policy string, r v1alpha1.Rule, d inventory.Device, access v1alpha1.Access, exclusive bool) Grant {
	g := Grant{
		Shares: int(ptr.Deref(r.Shares, 0)), Access: access, Pool: r.Pool, Bundle: r.Bundle,
		Namespaces: slices.Sorted(slices.Values(r.Namespaces)),
		Interface:  Interface{Mode: v1alpha1.InterfaceNone},
		ISSM:       r.ISSM, DenyRawPackets: !r.AllowRawPackets, Limits: r.Limits, DevicePlugin: r.DevicePlugin,
		TrafficClass: r.TrafficClass,
	}
	g.UMAD = ptr.Deref(r.UMAD, g.Dedicated() && !canManageSubnet(d))
	g.UMADWithheld = r.UMAD == nil && !g.UMAD
	if r.Name != "" {
		g.Origin = Origin{Policy: policy, Rule: r.Name}
	}
	if r.Memlock != nil {
		g.Memlock = new(int64(math.MaxInt64))
	}
	if r.Memlock != nil && r.Memlock.CmpInt64(math.MaxInt64) < 0 { // Value overflows for a larger one.
		g.Memlock = new(r.Memlock.Value())
	}
	if i := r.Interface; i != nil {
		g.Interface = Interface{Mode: i.Mode, MTU: int(i.MTU), VLANs: i.VLANs, PKey: uint16(hexValue(i.PKey) & 0xffff)}
		if i.IPAM != nil {
			g.Interface.IPAM = canonical(i.IPAM.Raw)
		}
	} else if g.Dedicated() {
		g.Interface.Mode = v1alpha1.InterfaceMove
	}
	g.Isolated = exclusive && g.Dedicated() && g.Interface.Mode != v1alpha1.InterfaceExternal
	return g
}

// canManageSubnet reports whether d may be an InfiniBand PF, whose umad nodes send subnet management packets. The
// ports of a device inside a pod can be unknown.
func canManageSubnet(d inventory.Device) bool {
	isInfiniBand := func(port inventory.Port) bool { return port.LinkLayer == inventory.InfiniBand }
	return d.Soft == "" && d.Function == inventory.PF && (len(d.Ports) == 0 || slices.ContainsFunc(d.Ports, isInfiniBand))
}

// canonical sorts the keys of valid JSON and drops its white space.
func canonical(raw []byte) json.RawMessage {
	var value any
	if json.Unmarshal(raw, &value) != nil {
		return raw
	}
	sorted, err := json.Marshal(value)
	if err != nil {
		return raw
	}
	return sorted
}
