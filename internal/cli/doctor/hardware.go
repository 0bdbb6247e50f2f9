package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// describe has only a name for a device that is known from a slice.
func describe(d nodereport.Device) string {
	if address := cmp.Or(d.PCI.Address, d.ID); address != "" && address != d.Name {
		return offer.Describe(d.Device)
	}
	return d.Name
}

// withInterface is shorter than describe, for lists.
func withInterface(d nodereport.Device) string {
	if name := cmp.Or(d.Bond, strings.Join(d.Netdevs, ", ")); name != "" {
		return d.Name + " (" + name + ")"
	}
	return d.Name
}

// hardware checks a host's devices. Those that are not offered are the host's own business.
func (e checker) hardware(n *nodereport.Node) {
	offered := where(n.Devices, nodereport.Device.Offered)
	silent := where(n.Devices, func(d nodereport.Device) bool {
		noNIC := d.Representor || d.Management || quirks.OnAccelerator(d.Device) || quirks.RawOnly(d.Device)
		return d.Verbs == nil && !d.Offered() && !noNIC && d.Unreadable == ""
	})
	switch {
	case len(n.Devices) == 0:
		e.noDevices(n)
	case len(silent) > 0:
		e.noVerbs(n, silent)
	case len(offered) == 0 && e.asked:
		e.find(Warning, NothingOffered, "none of the RDMA devices is offered to pods",
			"Write an RDMAPolicy rule that offers one; `kubectl rdma inspect node NAME --policy FILE` previews it.", names(n.Devices, reasonOf)...)
	}
	e.virtualFunctions(n)
	e.ports(offered)
	e.degraded(offered)
	e.guids(offered)
	e.verbsABI(offered)
	e.hiddenHostGIDs(n, offered)
	e.hostGIDs(where(offered, func(d nodereport.Device) bool { return !n.HostGIDsHidden || d.Interface != v1alpha1.InterfaceNone }))
	// EFA has no rdma_cm, and nothing else would miss it.
	if users := where(offered, func(d nodereport.Device) bool { return layerOf(d) != inventory.Unspecified }); !n.RDMACM && len(users) > 0 {
		e.noRDMACM(slices.ContainsFunc(users, func(d nodereport.Device) bool { return d.IWARP }))
	}
	if old := where(offered, lacksDEVX); len(old) > 0 {
		e.devx(n, names(old, describe), "The driver sets UCX_IB_MLX5_DEVX=no in containers with a claim; set it yourself in any other.")
	}
	e.slowLinks(n)
	var far []string
	for _, gpu := range n.GPUs {
		for _, id := range gpu.Rail {
			if d := n.Device(id); d != nil && slices.Contains(gpu.Across, id) {
				far = append(far, across(gpu, *d))
			}
		}
	}
	if len(far) > 0 {
		e.find(Warning, GPUAcrossSockets, "GPUDirect RDMA is at risk: some GPUs are paired with a NIC on the other socket",
			"Give each socket a NIC of the same speed, or keep jobs off these rails with `maxDistance: numa` in the AffinityClaimTemplate.", far...)
	}
}

func (e checker) noVerbs(n *nodereport.Node, silent []nodereport.Device) {
	evidence := list(names(silent, describe)) + ": no entry in /sys/class/infiniband_verbs"
	if n.VerbsLoaded || slices.ContainsFunc(n.Devices, func(d nodereport.Device) bool { return d.Verbs != nil }) {
		e.find(Error, NoVerbs, "no program can open these devices, since they have no uverbs node although ib_uverbs is loaded",
			"See dmesg on the host for why, then unbind and bind each device's driver.", evidence)
		return
	}
	e.find(Error, NoVerbs, "no program can open these devices, since ib_uverbs is not loaded",
		"Run `modprobe ib_uverbs` on the host, and list it in /etc/modules-load.d.", evidence)
}

func needsVendorLibrary(d nodereport.Device) bool { return quirks.NeedsVendorLibrary(d.Device) }

func abiOf(d nodereport.Device) string {
	return fmt.Sprintf("%s has uverbs ABI %d, and rdma-core's library for %s takes at most %d",
		describe(d), d.VerbsABI, d.PCI.Driver, quirks.Of(d.Device).MaxVerbsABI)
}

func (e checker) verbsABI(devices []nodereport.Device) {
	if foreign := where(devices, needsVendorLibrary); len(foreign) > 0 {
		e.find(Warning, VerbsABI, `programs in ordinary images find no device ("Driver does not support the kernel ABI"), `+
			"since the host's module has a uverbs ABI that only its vendor's library opens",
			"Put the vendor's provider library, of the module's version, into the image in place of that from ibverbs-providers. "+
				"Or use the kernel's own module.", names(foreign, abiOf)...)
	}
}

func reasonOf(d nodereport.Device) string { return describe(d) + ": " + d.Reason }

func across(gpu nodereport.GPU, d nodereport.Device) string {
	return fmt.Sprintf("GPU %s is on NUMA node %d, and %s on %d", gpu.Address, gpu.NUMA, describe(d), d.PCI.NUMANode)
}

func layerOf(d nodereport.Device) inventory.LinkLayer {
	port, _ := d.BestPort()
	return port.LinkLayer
}

func (e checker) noDevices(n *nodereport.Node) {
	switch {
	case !e.asked:
	case len(n.Dormant) > 0 && n.MLX5.Loaded:
		e.find(Error, NoDevices, "the host has RDMA-capable NICs, and mlx5_ib is loaded, but the kernel has no RDMA device for them",
			"See dmesg on the host, and check the devlink parameters enable_rdma and enable_roce. A ConnectX-3 needs mlx4_ib.",
			"NICs: "+list(n.Dormant), "/sys/class/infiniband is empty")
	case len(n.Dormant) > 0:
		e.find(Error, NoDevices, "the host has RDMA-capable NICs, but the kernel has no RDMA device for them",
			"Load mlx5_ib or mlx4_ib on the host, and see dmesg if no device appears.",
			"NICs: "+list(n.Dormant), "/sys/class/infiniband is empty")
	default:
		e.find(Error, NoDevices, "the host has no RDMA device",
			"Load the NIC's RDMA module. Without such a NIC, softRoCE in an RDMAPolicy makes a device on any interface.",
			"/sys/class/infiniband is empty")
	}
}

func (e checker) noRDMACM(needed bool) {
	severity := Warning
	if needed {
		severity = Error
	}
	e.find(severity, NoRDMACM, "rdma_cm cannot work, since rdma_ucm is not loaded on the host",
		"Run `modprobe rdma_ucm` on the host, list it in /etc/modules-load.d, and restart the containers that need it.",
		"/sys/class/misc/rdma_cm does not exist")
}

const vfDownFix = "If the PF has no link, check its cable and its switch port. Otherwise check the VF's link state " +
	"(`ip link set PF vf N state auto`), and that its interface is up (`ip link set NAME up`). " +
	"If it is not meant to be used, give it `access: None` in an RDMAPolicy."

// ports gives one finding for all the VFs of a PF, since they have one cable.
func (e checker) ports(devices []nodereport.Device) {
	var order []string
	groups := map[string][]nodereport.Device{}
	for _, d := range devices {
		if d.Fault != "" && d.State == inventory.Active {
			continue // It is degraded or its GUID is at fault, and each has its own finding.
		}
		if d.Fault != "" {
			key := cmp.Or(d.PF, d.ID) + d.Fault
			groups[key] = append(groups[key], d)
			if len(groups[key]) == 1 {
				order = append(order, key)
			}
			continue
		}
		for _, port := range d.Ports {
			if len(d.Ports) > 1 && port.State != inventory.Active {
				e.note("port %d of %s is %s; programs must choose another port", port.Number, describe(d), port.State)
			}
		}
	}
	for _, key := range order {
		d := groups[key][0]
		if recovering(d) {
			e.recovering(groups[key])
			continue
		}
		evidence := describe(d) + " is " + string(d.State)
		if port, _ := d.BestPort(); port.PhysicalState != "" && port.State == d.State {
			evidence += ", physical state " + port.PhysicalState
		}
		cause := list(names(groups[key], withInterface)) + ": " + d.Fault
		if d.PF != "" && d.State == inventory.Down {
			e.find(Error, PortDown, cause, vfDownFix, evidence)
			continue
		}
		e.port(d.State, cause, evidence)
	}
}

func (e checker) port(state inventory.PortState, cause, evidence string) {
	if state == inventory.Init || state == inventory.Armed {
		e.find(Error, PortInit, cause, "Start a subnet manager on the fabric (opensm, or the switch's own), and check it with `sminfo`.", evidence)
		return
	}
	e.find(Error, PortDown, cause, "Check the cable and the switch port, and that the interface is up (`ip link set NAME up`). "+
		"If the port is not meant to be used, give it `access: None` in an RDMAPolicy.", evidence)
}

func isZero(guid string) bool { return guid != "" && strings.Trim(guid, "0:") == "" }

func (e checker) guids(devices []nodereport.Device) {
	for _, layer := range []inventory.LinkLayer{inventory.InfiniBand, inventory.Ethernet} {
		zero := where(devices, func(d nodereport.Device) bool {
			// With External, the CNI plugin assigns the GUID when a pod takes the VF.
			return d.Function == inventory.VF && d.Soft == "" && isZero(d.NodeGUID) && layerOf(d) == layer && d.Interface != v1alpha1.InterfaceExternal
		})
		if len(zero) == 0 {
			continue
		}
		pf := "PF"
		if len(zero[0].PFNetdevs) > 0 {
			pf = zero[0].PFNetdevs[0]
		}
		severity, cause, setting := Error, "the subnet manager cannot address a VF whose GUID is zero", "node_guid GUID port_guid GUID"
		if layer == inventory.Ethernet {
			severity, cause, setting = Warning, "rdma_cm and NCCL cannot tell VFs apart whose GUID is zero", "mac ADDRESS"
		}
		e.find(severity, ZeroGUID, cause,
			fmt.Sprintf("Give each VF its own, as in `ip link set %s vf %d %s`, then unbind and bind the VF's driver.", pf, max(zero[0].Index, 0), setting),
			names(zero, func(d nodereport.Device) string { return describe(d) + " has node_guid " + d.NodeGUID })...)
	}
}

// hostGIDs leaves out devices whose pods bring an address. An idle VF usually gets one only when it is put to use.
func (e checker) hostGIDs(devices []nodereport.Device) {
	for _, d := range devices {
		port, ok := d.BestPort()
		if !ok || d.Hidden || d.IWARP || port.LinkLayer != inventory.Ethernet || port.State != inventory.Active || port.GIDTableSize == 0 {
			continue
		}
		best, _ := port.BestGID()
		switch {
		case offer.HasAddress(best):
			e.adviseGID(withInterface(d), port, best)
		case d.IPAM || d.Interface == v1alpha1.InterfaceExternal:
		case d.PF != "":
			e.note("idle VFs or SFs of %s have no address: their pods need `interface.addresses` in the policy's rule to get a routable GID", d.PF)
		default:
			e.noRoutableGID(describe(d), port, "Give "+cmp.Or(d.Bond, cmp.Or(d.Netdevs...), "its interface")+
				" an IP address, or give pods their own with `interface.addresses` in an RDMAPolicy.")
		}
	}
}

func lacksDEVX(d nodereport.Device) bool { return quirks.LacksDEVX(d.Device) }

func (e checker) devx(n *nodereport.Node, devices []string, meanwhile string) {
	module, update := "", "Update the mlx5_ib module."
	if n.MLX5.Loaded {
		module, update = "the loaded mlx5_ib is the kernel's own", "Update the kernel, or install the vendor's driver."
		if n.MLX5.OutOfTree {
			module, update = "the loaded mlx5_ib is a vendor's", "Update the vendor's driver."
		}
		if n.MLX5.Version != "" {
			module += ", version " + n.MLX5.Version
		}
	}
	e.find(Warning, DEVX, "the mlx5 module is too old for current UCX, which fails with "+
		`"mlx5dv_devx_create_event_channel() failed: Protocol not supported"`, update+" "+meanwhile,
		"/proc/kallsyms has DEVX symbols, but none with DEVX_ASYNC", module, "devices: "+list(devices))
}
