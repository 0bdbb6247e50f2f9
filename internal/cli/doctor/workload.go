package doctor

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// lowMemlock is the highest of the defaults that distributions and runtimes ship. NCCL alone registers more.
const lowMemlock = 64 << 20

// workload is a container that uses RDMA, or a shell on a host.
type workload struct {
	nodereport.Container
	view *nodereport.View
	node *nodereport.Node
	// claimed is empty for a container that has its devices in some other way.
	claimed []nodereport.ClaimDevice
	// privileged is true if it got a copy of the host's /dev when it started, and ipcLock if memlock does not bind it.
	privileged, ipcLock bool
	// onHost leaves to the host's checks what they cover.
	onHost bool
	// gpus are the PCI addresses of those that it has through claims.
	gpus []string
}

func (w workload) hostDevice(name string) *nodereport.Device {
	for _, c := range w.claimed {
		if d := w.node.Device(c.ID); c.Name == name && d != nil {
			return d
		}
	}
	if i := slices.IndexFunc(w.node.Devices, func(d nodereport.Device) bool { return d.Name == name }); i >= 0 {
		return &w.node.Devices[i]
	}
	return nil
}

// label names a device with the host's interface, by which its cable is known.
func (w workload) label(name string) string {
	host := w.hostDevice(name)
	if host == nil {
		return name
	}
	renamed := *host
	renamed.Name = name
	return withInterface(renamed)
}

func (w workload) claims(name string) bool {
	return slices.ContainsFunc(w.claimed, func(c nodereport.ClaimDevice) bool { return c.Name == name })
}

// demands tells whether the workload depends on this very device, and does not just have it among others.
func (w workload) demands(name string) bool {
	if len(w.claimed) == 0 {
		return slices.Contains(strings.Split(w.Env["RDMA_DEVICES"], ","), name)
	}
	return slices.ContainsFunc(w.claimed, func(c nodereport.ClaimDevice) bool { return c.Name == name && !c.Optional })
}

func (e checker) workload(w workload) {
	devices := where(w.view.Devices, func(d nodereport.Visible) bool { return w.Has(d.Verbs) && (len(w.claimed) == 0 || w.claims(d.Name)) })
	e.devNodes(w, devices)
	if len(devices) == 0 {
		return
	}
	e.deviceNames(w, where(w.view.Devices, func(d nodereport.Visible) bool { return w.Has(d.Verbs) }))
	e.gids(w, devices)
	if w.onHost {
		return
	}
	e.workloadPorts(w, devices)
	e.connectionManager(w, devices)
	e.memlock(w)
	e.longNames(w, devices)
	e.noteSlowDevices(w, devices)
	var hardware []nodereport.Device
	for _, d := range devices {
		if host := w.hostDevice(d.Name); host != nil {
			hardware = append(hardware, *host)
		}
	}
	e.guids(where(hardware, func(d nodereport.Device) bool { return w.demands(d.Name) || len(hardware) == 1 }))
	e.workloadDEVX(w, where(hardware, lacksDEVX))
	for _, d := range where(hardware, needsVendorLibrary) {
		e.note("%s: the image needs the vendor's provider library, or programs find no device", abiOf(d))
	}
	e.gpuDistance(w, hardware)
}

// devNodes compares /dev with the kernel. In shared mode a container sees devices that it was never meant to have,
// so a node is missing only if its claim, its variables or its privilege say that it should be there.
func (e checker) devNodes(w workload, devices []nodereport.Visible) {
	meant := strings.Split(w.Env["RDMA_DEVICES"], ",")
	if len(w.claimed) > 0 {
		meant = names(w.claimed, func(c nodereport.ClaimDevice) string { return c.Name })
	}
	all := w.privileged && len(w.claimed) == 0
	var missing []string
	for _, d := range w.view.Devices {
		if d.Verbs != nil && !w.Has(d.Verbs) && (all || slices.Contains(meant, d.Name)) {
			missing = append(missing, fmt.Sprintf("`rdma link` shows %s, but there is no /dev/infiniband/%s (%d:%d)", d.Name, d.Verbs.Name, d.Verbs.Major, d.Verbs.Minor))
		}
	}
	has := "/dev/infiniband has: " + list(names(w.Nodes, func(n inventory.CharDevice) string { return n.Name }))
	gone := where(sorted(meant), func(name string) bool { return name != "" && w.view.Device(name) == nil })
	switch {
	case len(missing) > 0 && w.onHost:
		e.find(Warning, StaleDev, "/dev lacks the node of an RDMA device, as happens where the host is itself a container that started before the device was made",
			"Restart that container, or make the node with mknod. Pods with a claim do not depend on it.", append(missing, has)...)
	case len(missing) > 0:
		e.find(Error, StaleDev, "the container's /dev lacks a device that was created, or created again, after the container started",
			"Restart the container: its /dev is filled only when it starts. With a claim, it starts only once its device is there.", append(missing, has)...)
	case len(gone) > 0:
		e.find(Error, DeviceGone, list(gone)+" was given to the container, and has since been removed or renamed",
			"Bring the device back on the host (see dmesg there), and restart the container.",
			"`rdma link` shows: "+list(names(w.view.Devices, visibleName)), has)
	case len(devices) > 0 || w.onHost:
	case w.node.Exclusive && len(w.view.Devices) == 0:
		e.find(Error, NoDevices, `"No IB devices found": the host is in exclusive netns mode, and no RDMA device is in this network namespace`,
			"Give the pod a claim, which moves a device into it. Privilege and hostPath do not.", "`rdma link` shows no device", has)
	case len(w.view.Devices) == 0:
		e.find(Error, NoDevices, `"No IB devices found": the host has no RDMA device`,
			"Run on a node that has one. A claim makes the scheduler see to that.", "`rdma link` shows no device", has)
	default:
		e.find(Error, NoDevices, `"No IB devices found": the container has no node of any RDMA device`,
			"Give the pod a claim, and name it in the container's resources.claims. If it has both, CDI is off in the runtime. "+
				"If the container is privileged, it started before the device was created: restart it.",
			"`rdma link` shows: "+list(names(w.view.Devices, visibleName)), has)
	}
}

func (e checker) workloadPorts(w workload, devices []nodereport.Visible) {
	down := where(devices, func(d nodereport.Visible) bool {
		port, known := bestPort(d)
		return known && port.State != inventory.Active
	})
	for _, d := range down {
		port, _ := bestPort(d)
		if !w.demands(d.Name) && len(down) < len(devices) {
			e.note("%s is %s; the container has other devices that work", w.label(d.Name), port.State)
			continue
		}
		cause := w.label(d.Name) + ": its port is down"
		if port.State != inventory.Down {
			cause = w.label(d.Name) + ": the link is up, but no subnet manager has activated its port"
		}
		e.port(port.State, cause, fmt.Sprintf("port %d of %s is %s, physical state %s", port.Number, d.Name, port.State, port.PhysicalState))
	}
}

func (e checker) connectionManager(w workload, devices []nodereport.Visible) {
	users := where(devices, func(d nodereport.Visible) bool {
		port, _ := bestPort(d)
		return port.LinkLayer != inventory.Unspecified
	})
	iwarp := where(users, func(d nodereport.Visible) bool { return d.IWARP })
	switch {
	case len(users) == 0:
	case w.view.RDMACM == nil:
		if e.asked { // A survey has it from the node.
			e.noRDMACM(len(iwarp) > 0)
		}
	case !w.HostDev && !slices.ContainsFunc(w.Nodes, func(n inventory.CharDevice) bool { return n.Name == "rdma_cm" }):
		e.find(Warning, StaleDev, "rdma_cm cannot work, since the container has no node for it: rdma_ucm was loaded after it started",
			"Restart the container.", "the host has /sys/class/misc/rdma_cm, and the container no /dev/infiniband/rdma_cm")
	}
	// An iWARP device names its interface in its one GID, and cannot connect without it.
	bare := where(iwarp, func(d nodereport.Visible) bool {
		port, _ := bestPort(d)
		return len(port.GIDs) > 0 && port.GIDs[0].Netdev != "" && !slices.ContainsFunc(port.GIDs, func(g inventory.GID) bool {
			_, exists := w.view.Interfaces[g.Netdev]
			return exists
		})
	})
	if len(bare) > 0 && e.asked && len(w.view.Interfaces) <= 2 { // Beyond lo and eth0, one may be a child of the device's.
		e.noInterface(Error, w, bare[0].Name, names(bare, func(d nodereport.Visible) string {
			return d.Name + " is an iWARP device, which connects only through rdma_cm"
		}))
	}
}

// memlock takes the first that is known of the container's own limit, its policy's and the runtime's.
func (e checker) memlock(w workload) {
	limit, fix := w.Memlock, "Use a claim, for which the driver lifts the limit; or raise LimitMEMLOCK in the container runtime's service, or add IPC_LOCK."
	if len(w.Requests) > 0 {
		fix = "Raise or remove `memlock` in the RDMAPolicy's rule, or the limit that the runtime sets; check that NRI is on; then recreate the pod."
	}
	for _, c := range w.claimed {
		if w.Memlock == nil && c.Memlock != nil && (limit == nil || uint64(*c.Memlock) < *limit) {
			limit = new(uint64(*c.Memlock))
		}
	}
	if limit == nil && len(w.Requests) == 0 {
		limit = w.node.RuntimeMemlock
	}
	if limit != nil && *limit <= lowMemlock && !w.ipcLock {
		e.find(Warning, LowMemlock, `the limit on locked memory is low, so registering memory fails with "Cannot allocate memory"`, fix,
			"RLIMIT_MEMLOCK is "+size(*limit), "the container lacks CAP_IPC_LOCK")
	}
}

func (e checker) longNames(w workload, devices []nodereport.Visible) {
	for _, d := range where(devices, func(d nodereport.Visible) bool { return len(d.Name) > inventory.MaxUCXName }) {
		cause := fmt.Sprintf("UCX cannot open %s and falls back to TCP, since that name has over %d characters", w.label(d.Name), inventory.MaxUCXName)
		host := w.hostDevice(d.Name)
		if host != nil && host.Soft != "" && d.Name == inventory.FullSoftName(host.ID, 0) {
			e.note("%s; the plugin shortens it once no claim holds the device", cause)
			continue
		}
		e.find(Warning, LongName, cause, "Give it a shorter name on the host, by a udev rule or `rdma dev set "+d.Name+" name NAME`, and recreate the pod.",
			fmt.Sprintf("the name has %d characters", len(d.Name)))
	}
}

// vethGbps is the speed that a pod's veth reports, whatever it can carry.
const vethGbps = 10

func (e checker) noteSlowDevices(w workload, devices []nodereport.Visible) {
	for _, d := range devices {
		if port, _ := bestPort(d); e.asked && w.Env["UCX_TLS"] == "" && port.RateGbps > 0 && port.RateGbps < vethGbps {
			e.note("%s reports %d Gb/s, and a pod's veth %d, so UCX may prefer TCP; UCX_TLS=^tcp rules that out", w.label(d.Name), port.RateGbps, vethGbps)
		}
	}
}

func size(bytes uint64) string { return resource.NewQuantity(int64(bytes), resource.BinarySI).String() }

func (e checker) workloadDEVX(w workload, old []nodereport.Device) {
	setting, set := w.Env["UCX_IB_MLX5_DEVX"]
	switch {
	case len(old) == 0:
	case slices.Contains([]string{"n", "no", "0", "off"}, strings.ToLower(setting)):
		e.note("the mlx5 module is too old for DEVX, and UCX_IB_MLX5_DEVX=%s keeps UCX off it", setting)
	case set:
		e.devx(w.node, names(old, describe), "Until then, remove UCX_IB_MLX5_DEVX="+setting+" or set it to no.")
	default:
		e.devx(w.node, names(old, describe), "Until then, set UCX_IB_MLX5_DEVX=no.")
	}
}

// gpuDistance reports each GPU all of whose NICs are across sockets. A privileged container has every GPU's node,
// which does not show that it uses them.
func (e checker) gpuDistance(w workload, nics []nodereport.Device) {
	var far []string
	for _, gpu := range w.node.GPUs {
		mine := slices.Contains(w.gpus, gpu.Address) || len(w.gpus) == 0 && !w.privileged && gpu.Minor != nil && slices.Contains(w.GPUs, *gpu.Minor)
		if mine && len(nics) > 0 && !slices.ContainsFunc(nics, func(d nodereport.Device) bool { return !slices.Contains(gpu.Across, d.ID) }) {
			far = append(far, across(gpu, nics[0]))
		}
	}
	if len(far) > 0 {
		e.find(Warning, GPUAcrossSockets, "GPUDirect RDMA is at risk: a GPU of the container has no NIC on its own socket, so NCCL copies through the CPU",
			"Claim GPUs and NICs together, with an AffinityClaimTemplate or `kubectl rdma claim --gpus N`; "+
				"for GPUs from a device plugin, use `rails: {mode: FollowGPUs}` and the class follow.dra.rdma.", far...)
	}
}
