package offer

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// The reasons of a Limit, as a claim's status gives them.
const (
	NoAddress     = "NoAddress"
	HostGIDHidden = "HostGIDHidden"
	NoInterface   = "NoInterface"
)

// Limit is something that a pod cannot do with a healthy device.
type Limit struct {
	Reason, Message string
	// Total is true if hardly any program can send, and false if only rdma_cm fails.
	Total bool
}

// CompareLimits orders limits from none to total.
func CompareLimits(a, b *Limit) int { return cmp.Compare(a.weight(), b.weight()) }

func (l *Limit) weight() int {
	switch {
	case l == nil:
		return 0
	case l.Total:
		return 2
	}
	return 1
}

// Consumer is how a pod has a device.
type Consumer struct {
	HostNetwork bool
	// OwnAddress is true if the pod has an interface with an address on the device.
	OwnAddress bool
	// Declined is true if its claim has turned off the interface that the policy gives.
	Declined bool
}

// IsRoCE tells whether a device's GIDs are IP addresses.
func IsRoCE(d inventory.Device) bool {
	port, _ := d.BestPort()
	return port.LinkLayer == inventory.Ethernet && !d.IWARP
}

func hasHostAddress(d inventory.Device) bool {
	port, _ := d.BestPort()
	gid, _ := port.BestGID()
	return HasAddress(gid)
}

// HasAddress tells whether programs send from a GID by default. One in 169.254.0.0/16 is not routable, but serves a
// link without a router as well as any.
func HasAddress(gid inventory.GID) bool {
	return gid.Kind == inventory.Routable || gid.RoCEVersion == 2 && gid.Address.Is4()
}

// CanSend is false for a RoCE device that has no address, and whose pods get none.
func CanSend(m Member) bool {
	return !IsRoCE(m.Device) || hasHostAddress(m.Device) || m.Grant.Addressed() || isExternal(m.Grant)
}

// HostGIDsHidden tells whether the kernel lets a GID serve only the network namespace of its interface.
func (p *Plan) HostGIDsHidden() bool { return p.in.HostGIDsHidden }

// Limit says what a pod cannot do with one device of an offer. It is nil if the pod can do everything.
func (p *Plan) Limit(m Member, pod Consumer) *Limit {
	d := p.status(m).Device
	// A CNI plugin may yet give the pod an address.
	if pod.OwnAddress || m.Grant.Interface.Mode == v1alpha1.InterfaceExternal {
		return nil
	}
	fix := p.InterfaceFix(d, m.Grant)
	if pod.Declined {
		fix = "remove attachInterface: false from the claim's DeviceConfig"
	}
	hidden := p.in.HostGIDsHidden && !pod.HostNetwork
	var limit Limit
	switch {
	case IsRoCE(d) && !hasHostAddress(d) && !hidden:
		limit = Limit{NoAddress, "has no routable GID, so it has no address to send from. " +
			`Select another with device.attributes["dra.rdma"].gid == "routable"; or give ` +
			cmp.Or(d.Bond, cmp.Or(d.Netdevs...), "its interface") + " an address on the host", true}
	case pod.HostNetwork:
		return nil
	case IsRoCE(d) && hidden:
		limit = Limit{HostGIDHidden, "cannot send at all: the node's kernel modules keep the host's GIDs from pods, " +
			"and the pod has no interface on it. Use hostNetwork", true}
	case d.IWARP:
		limit = Limit{NoInterface, "cannot connect: iWARP needs rdma_cm, and the pod has no interface on it. Use hostNetwork", true}
	case IsRoCE(d):
		limit = Limit{NoInterface, "serves verbs, UCX and NCCL from the host's address, but rdma_cm (libfabric, ib_write_bw -R) fails, " +
			"since the pod has no interface on it. Use hostNetwork", false}
	default:
		return nil
	}
	limit.Message = Describe(d) + " " + limit.Message
	if !pod.HostNetwork {
		limit.Message += "; or " + fix
	}
	return &limit
}

// InterfaceFix says how to give a device's pods an interface and an address. It ends in YAML that is ready to use, but
// for the subnet.
func (p *Plan) InterfaceFix(d inventory.Device, g policy.Grant) string {
	mode := "Macvlan"
	switch {
	case g.Dedicated():
		mode = "Move"
	case d.Soft == "rxe": // It has no rdma_cm on a macvlan.
		mode = "VLAN, vlans: [100]"
	}
	const filledIn = ", with a SUBNET that has free addresses: "
	setting := "interface: {mode: " + mode + ", addresses: [{cidrs: [SUBNET]}]}"
	if g.Origin.Rule != "" {
		return "set this in " + g.Origin.String() + filledIn + setting
	}
	match := "netdevs: [" + strconv.Quote(cmp.Or(d.Bond, cmp.Or(d.Netdevs...))) + "]"
	switch {
	case d.PF != "":
		match = "pfAddresses: [" + strconv.Quote(d.PF) + "]"
	case d.PCI.Address != "":
		match = "pciAddresses: [" + strconv.Quote(d.PCI.Address) + "]"
	}
	rule := fmt.Sprintf("{name: %s, match: {%s}, %s}", dnsLabel("nic-"+cmp.Or(d.PF, d.ID), 63), match, setting)
	if p.in.Policy.Name != "" {
		return "add this rule to RDMAPolicy " + p.in.Policy.Name + filledIn + rule
	}
	return fmt.Sprintf("apply this policy%s{apiVersion: %s, kind: RDMAPolicy, metadata: {name: roce}, spec: {rules: [%s]}}",
		filledIn, v1alpha1.GroupVersion, rule)
}
