package offer

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Attributes outside the driver's domain.
const (
	PCIBusID           = "resource.kubernetes.io/pciBusID"
	PCIeRoot           = "resource.kubernetes.io/pcieRoot"
	NUMANode           = "resource.kubernetes.io/numaNode"
	MultusDeviceID     = "k8s.cni.cncf.io/deviceID"
	MultusResourceName = "k8s.cni.cncf.io/resourceName"
)

// described is an offer with the present state of its devices.
type described struct {
	Offer
	plan *Plan
	nics []nic
}

type nic struct {
	*Status
	port inventory.Port
}

// attribute defines one published attribute. docs/attributes.md is made from these.
type attribute struct {
	name, kind, doc string
	// value gives a string, an int or a bool; or nil, to leave the attribute out.
	value func(described) any
}

var attributes = []attribute{
	{v1alpha1.AttributeType, "string", "`single`, `rail`, `bundle`, or `follow` for a [ticket](gpu-affinity.md#gpus-from-a-device-plugin).",
		func(o described) any { return o.Type }},
	{v1alpha1.AttributeAccess, "string", "`Shared`, `Dedicated` or `Isolated`.",
		func(o described) any { return o.Access() }},
	{v1alpha1.AttributePool, "string", "The `pool` of the policy rule. The chart's classes select only `\"\"`.",
		func(o described) any { return o.Members[0].Grant.Pool }},
	{v1alpha1.AttributeSlot, "int", "The number of a ticket, or of a slot where a shared offer is published as slots.",
		func(o described) any { return o.Slot }},
	{v1alpha1.AttributeHealthy, "bool", "Whether every NIC has an active port, and has had it for the hold-down time. A policy can also rule out degraded ones.",
		func(o described) any { return o.plan.Fault(o.Offer) == "" }},
	{v1alpha1.AttributeDegraded, "string", "Empty, or how the NIC's link [falls short](degraded.md): `unresponsive`, `pcie`, `rate`, `flapping` or `errors`.",
		worst(func(n nic) string { return n.Degraded.Kind }, degradedOrder...)},
	{v1alpha1.AttributePortState, "string", "`Active`, `Armed`, `Init` or `Down`, of the device's best port. A VF has its PF's " +
		"if that is not active, or if its own link is down only [until a pod has it](metrics.md#health).",
		worst(func(n nic) string { return string(n.State) }, "Down", "Init", "Armed", "", "Active")},
	{v1alpha1.AttributeLinkLayer, "string", "`InfiniBand`, `Ethernet` (RoCE and iWARP) or `Unspecified` (EFA).",
		common(func(n nic) string { return string(n.port.LinkLayer) }, "")},
	{v1alpha1.AttributeRateGbps, "int", "The port's rate in Gb/s. While it is down, the best rate seen before.",
		func(o described) any {
			return least(o, func(n nic) int { return cmp.Or(o.plan.rate(n.Status), -1) })
		}},
	{v1alpha1.AttributeFunction, "string", "`PF`, `VF`, `SF`, or `Virtual` for a soft device without a PCI function.",
		common(func(n nic) string { return string(n.Device.Function) }, "")},
	{v1alpha1.AttributePCIAddress, "string", "The NIC's PCI address. A soft device has that of its interface, and an SF that of its PF.",
		common(func(n nic) string { return n.Device.PCI.Address }, "")},
	{v1alpha1.AttributePF, "string", "The PCI address of a VF's or SF's parent.",
		common(func(n nic) string { return n.Device.PF }, "")},
	{v1alpha1.AttributeVFIndex, "int", "A VF's index or an SF's number.",
		common(func(n nic) int { return n.Device.Index }, -1)},
	{v1alpha1.AttributePCIID, "string", "Vendor and device ID, such as `15b3:1021`.",
		common(pciID, "")},
	{v1alpha1.AttributeKernelDriver, "string", "The PCI driver, such as `mlx5_core`; or `rxe` or `siw`.",
		common(func(n nic) string { return cmp.Or(n.Device.Soft, n.Device.PCI.Driver) }, "")},
	{v1alpha1.AttributeGID, "string", "The host's best GID: `routable` (RoCE v2 with an address outside `169.254.0.0/16` and `fe80::/10`, or an " +
		"assigned InfiniBand GID), `link-local` or `none`. GIDs of pods do not count.",
		worst(gidKind, string(inventory.NoGID), "", string(inventory.LinkLocal), string(inventory.Routable))},
	{v1alpha1.AttributeRoCEVersion, "int", "The highest RoCE version in the GID table: 1 or 2.",
		func(o described) any { return least(o, roceVersion) }},
	{v1alpha1.AttributeFabric, "string", "For RoCE the subnet of the best GID, such as `10.1.0.0/16`. For InfiniBand " +
		"the subnet prefix and the first partition of which the port is a full member, such as `fe80::/64,7fff`. See [partitions](#partitions).",
		func(o described) any { return common(o.plan.fabric, "")(o) }},
	{v1alpha1.AttributeRDMACM, "bool", "Whether the host has `/dev/infiniband/rdma_cm`.",
		func(o described) any { return o.plan.in.Host.RDMACM != nil }},
	{v1alpha1.AttributeDEVX, "string", "`true` if the mlx5 module has the DEVX interface that current UCX needs, `false` or `unknown`.",
		worst(devx, "false", "unknown", "true")},
	{v1alpha1.AttributeNICCount, "int", "The number of RDMA devices in the offer, or in a ticket's smallest rail.",
		func(o described) any { return o.nicCount() }},
	{v1alpha1.AttributeRail, "int", "A rail's position, from 0, in the order of the GPUs' PCI addresses.",
		ofRail(func(r *Rail) any { return r.Index }, -1)},
	{v1alpha1.AttributeRailCount, "int", "On a rail or a ticket, the node's number of positions, with or without a rail.",
		ofRail(func(r *Rail) any { return r.Count }, -1)},
	{v1alpha1.AttributeGPU, "string", "The PCI address of a rail's GPU.",
		ofRail(func(r *Rail) any { return r.GPU }, "")},
	{v1alpha1.AttributeDistance, "string", "From a rail's GPU to its farthest NIC: `switch`, `root`, `numa` or `system`. A ticket has its farthest rail's.",
		ofRail(func(r *Rail) any { return r.Distance }, "")},

	{PCIBusID, "string", "The NIC's PCI address. **On a rail it is the GPU's**, so that `matchAttribute` pairs the two.",
		pciBusID},
	{PCIeRoot, "string", "The NIC's PCI host bridge.",
		unless("", common(pcieRoot, ""))},
	{NUMANode, "int", "The NIC's NUMA node.",
		unless(-1, common(func(n nic) int { return n.Device.PCI.NUMANode }, -1))},
	{MultusDeviceID, "string", "With `devicePlugin` in the rule: the ID that Multus hands to CNI plugins.",
		forMultus(func(m Member) string { return DevicePluginID(m.Device) })},
	{MultusResourceName, "string", "With `devicePlugin` in the rule: its `resourceName`.",
		forMultus(func(m Member) string { return m.Grant.DevicePlugin.ResourceName })},
}

// Attributes returns what is published about an offer.
func (p *Plan) Attributes(o Offer) map[resourceapi.QualifiedName]resourceapi.DeviceAttribute {
	d := described{Offer: o, plan: p}
	for _, m := range o.Members {
		s := p.status(m)
		port, _ := s.Device.BestPort()
		d.nics = append(d.nics, nic{s, port})
	}
	out := make(map[resourceapi.QualifiedName]resourceapi.DeviceAttribute, len(attributes))
	for _, a := range attributes {
		name := resourceapi.QualifiedName(a.name)
		switch v := a.value(d).(type) {
		case string:
			out[name] = resourceapi.DeviceAttribute{StringValue: new(v[:min(len(v), resourceapi.DeviceAttributeMaxValueLength)])}
		case int:
			out[name] = resourceapi.DeviceAttribute{IntValue: new(int64(v))}
		case bool:
			out[name] = resourceapi.DeviceAttribute{BoolValue: &v}
		}
	}
	return out
}

// DevicePluginID is the ID under which the SR-IOV device plugin and the CNI plugins know a device.
func DevicePluginID(d inventory.Device) string { return cmp.Or(d.Auxiliary, d.PCI.Address, d.Name) }

// common gives the value on which all NICs agree.
func common[T comparable](of func(nic) T, otherwise T) func(described) any {
	return func(o described) any {
		value := of(o.nics[0])
		if slices.ContainsFunc(o.nics[1:], func(n nic) bool { return of(n) != value }) {
			return otherwise
		}
		return value
	}
}

// worst gives the NICs' value that comes first in order.
func worst(of func(nic) string, order ...string) func(described) any {
	return func(o described) any {
		return order[least(o, func(n nic) int { return max(slices.Index(order, of(n)), 0) })]
	}
}

func least(o described, of func(nic) int) int {
	value := of(o.nics[0])
	for _, n := range o.nics[1:] {
		value = min(value, of(n))
	}
	return value
}

func unless(unknown any, of func(described) any) func(described) any {
	return func(o described) any {
		if value := of(o); value != unknown {
			return value
		}
		return nil
	}
}

func ofRail(of func(*Rail) any, otherwise any) func(described) any {
	return func(o described) any {
		rail := o.rail()
		if rail == nil {
			return otherwise
		}
		return of(rail)
	}
}

func forMultus(of func(Member) string) func(described) any {
	return func(o described) any {
		// Multus reads the slice, where a ticket cannot say which NIC its pod will get.
		if o.Members[0].Grant.DevicePlugin == nil || o.IsTicket() {
			return nil
		}
		return of(o.Members[0])
	}
}

func pciBusID(o described) any {
	if o.Rail != nil {
		return o.Rail.GPU
	}
	return unless("", common(func(n nic) string { return n.Device.PCI.Address }, ""))(o)
}

func pcieRoot(n nic) string {
	if !n.Device.PCI.StandardRoot {
		return ""
	}
	return n.Device.PCI.Root
}

func pciID(n nic) string {
	if n.Device.PCI.Vendor == "" {
		return ""
	}
	return n.Device.PCI.Vendor + ":" + n.Device.PCI.DeviceID
}

func gidKind(n nic) string {
	if gid, ok := n.port.BestGID(); ok {
		return string(gid.Kind)
	}
	if n.Device.Hidden {
		return ""
	}
	return string(inventory.NoGID)
}

func roceVersion(n nic) int {
	version := 0
	for _, gid := range n.port.GIDs {
		version = max(version, gid.RoCEVersion)
	}
	return cmp.Or(version, -1)
}

func devx(n nic) string {
	if n.Device.DEVX == nil {
		return "unknown"
	}
	return strconv.FormatBool(*n.Device.DEVX)
}

func (p *Plan) fabric(n nic) string {
	gid, ok := n.port.BestGID()
	if !ok || !HasAddress(gid) {
		return ""
	}
	if n.port.LinkLayer != inventory.InfiniBand {
		return p.in.Subnets[gid.Address]
	}
	subnet := netip.PrefixFrom(gid.Address, 64).Masked().String()
	if partition := partitionName(n.port, gid); partition != "" {
		return subnet + "," + partition
	}
	return subnet
}

// partitionName names the first partition of which a port is a full member. Two limited members cannot talk to each
// other, so a port that is a full member of none gets a name that no other has.
func partitionName(port inventory.Port, gid inventory.GID) string {
	const fullMember = 0x8000
	if !policy.TableKnown(port) {
		first, err := strconv.ParseUint(port.PKey, 16, 16)
		if err != nil {
			return ""
		}
		return strconv.FormatUint(first&^fullMember, 16)
	}
	limited := uint64(0)
	for _, text := range port.PKeys {
		key, _ := strconv.ParseUint(text, 16, 16) // The inventory lists only what it could parse.
		if key&fullMember != 0 {
			return strconv.FormatUint(key&^fullMember, 16)
		}
		limited = cmp.Or(limited, key)
	}
	raw := gid.Address.As16()
	return fmt.Sprintf("limited-%x-%x", limited, raw[8:])
}
