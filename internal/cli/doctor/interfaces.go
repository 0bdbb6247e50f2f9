package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// anyInterfaceFix is for a device of which no plugin has told.
const anyInterfaceFix = "set `interface` (Macvlan, IPvlan, VLAN or Move) with `addresses` or `ipam` in the RDMAPolicy's rule."

func (w workload) interfaceFix(device string) string {
	host := w.hostDevice(device)
	switch {
	case w.declined(device):
		return "remove attachInterface: false from the claim's DeviceConfig."
	case host == nil || len(w.claimed) == 0:
		return anyInterfaceFix
	}
	return cmp.Or(host.InterfaceFix, anyInterfaceFix)
}

func (w workload) declined(device string) bool {
	return slices.ContainsFunc(w.claimed, func(c nodereport.ClaimDevice) bool { return c.Name == device && c.NoInterface })
}

// interfaces is about rdma_cm, which resolves addresses in the caller's own network namespace. A shared device
// without a pod interface is the default and serves NCCL well, so a survey does not report it.
func (e checker) interfaces(w workload, routable []reach) {
	bare := where(routable, func(r reach) bool { return !r.own })
	if w.onHost || !e.asked || len(bare) == 0 || len(w.claimed) == 0 && len(bare) < len(routable) {
		return
	}
	for _, r := range where(bare, func(r reach) bool { return w.declined(r.device) }) {
		e.note("the claim asks for no interface on %s, so verbs work and rdma_cm does not", r.device)
	}
	bare = where(bare, func(r reach) bool { return !w.declined(r.device) })
	if len(bare) == 0 {
		return
	}
	evidence := names(bare, func(r reach) string {
		return fmt.Sprintf("on %s, %s, an address of the host and not of the pod", r.device, showGID(r.best))
	})
	if w.Env["UCX_IB_ROCE_REACHABILITY_MODE"] == "" {
		evidence = append(evidence, "UCX 1.19 and later fall back to TCP too, since UCX_IB_ROCE_REACHABILITY_MODE is not set to all")
	}
	e.noInterface(Warning, w, bare[0].device, evidence)
}

func (e checker) noInterface(severity Severity, w workload, device string, evidence []string) {
	interfaces := "the pod's interfaces: " + list(slices.Sorted(maps.Keys(w.view.Interfaces)))
	e.find(severity, NoInterface, "rdma_cm fails (RDMA_CM_EVENT_ADDR_ERROR, or libfabric's \"No such device\"), "+
		"since the pod has no interface with an address on the device",
		"On RoCE, programs that use only verbs, such as NCCL, need none. For others use hostNetwork; or "+w.interfaceFix(device),
		append([]string{interfaces}, evidence...)...)
}

const hiddenCause = "the node's kernel modules let a RoCE GID serve only the network namespace of its interface, as MLNX_OFED and DOCA-OFED do"

// hiddenGIDs reports the devices that the workload cannot use for lack of its own GID, and returns the others. Inside a
// container the only sign is an empty table: the kernel's own modules always show the host's link-local GIDs.
func (e checker) hiddenGIDs(w workload, all []reach) []reach {
	blind := func(r reach) bool {
		return !w.onHost && !r.own && (w.node.HostGIDsHidden || w.node.MLX5.OutOfTree && len(r.port.GIDs) == 0)
	}
	hidden := where(all, func(r reach) bool {
		return blind(r) && (w.demands(r.device) || !slices.ContainsFunc(all, func(r reach) bool { return !blind(r) }))
	})
	if len(hidden) > 0 {
		e.find(Error, HostGIDHidden, `"Failed to modify QP to RTR" with ENODEV: the pod has no interface on the device, and `+hiddenCause,
			"An address on the host cannot help. Use hostNetwork; or "+w.interfaceFix(hidden[0].device),
			names(hidden, func(r reach) string { return r.device + " shows the pod no GID that it may use" })...)
	}
	return where(all, func(r reach) bool { return !blind(r) })
}

// hiddenHostGIDs warns of a node on which a pod would meet what hiddenGIDs reports.
func (e checker) hiddenHostGIDs(n *nodereport.Node, offered []nodereport.Device) {
	bare := where(offered, func(d nodereport.Device) bool {
		return d.Interface == v1alpha1.InterfaceNone && layerOf(d) == inventory.Ethernet && !d.IWARP
	})
	if n.HostGIDsHidden && len(bare) > 0 {
		e.find(Warning, HostGIDHidden, "only hostNetwork pods can send on "+list(names(bare, describe))+", since "+hiddenCause,
			"Give pods an interface: "+cmp.Or(bare[0].InterfaceFix, anyInterfaceFix),
			"a new network namespace sees zeros in place of the host's GIDs")
	}
}

// foreignGIDs repeats NCCL's choice where it has no index: the first RoCE v2 GID of its family and range, whoever has it.
func (e checker) foreignGIDs(w workload, routable []reach) {
	index, err := strconv.Atoi(w.Env["NCCL_IB_GID_INDEX"])
	if w.onHost || len(w.claimed) == 0 || err == nil && index >= 0 {
		return
	}
	within, _ := netip.ParsePrefix(w.Env["NCCL_IB_ADDR_RANGE"]) // NCCL ignores a bad one too.
	ipv6 := w.Env["NCCL_IB_ADDR_FAMILY"] == "AF_INET6"
	var evidence []string
	for _, r := range where(routable, func(r reach) bool { return r.own }) {
		i := slices.IndexFunc(r.port.GIDs, func(g inventory.GID) bool {
			return offer.HasAddress(g) && g.Address.Is6() == ipv6 && (!within.IsValid() || within.Contains(g.Address))
		})
		if i >= 0 && !w.view.Owns(r.port.GIDs[i]) {
			evidence = append(evidence, fmt.Sprintf("on %s it would find that %s, before the pod's own at index %d", r.device, showGID(r.port.GIDs[i]), r.best.Index))
		}
	}
	if len(evidence) > 0 {
		e.find(Warning, ForeignGID, "NCCL, NVSHMEM and Mooncake would send from the address of the host or of another pod, since the container has no GID index set for them",
			"Remove any NCCL_IB_GID_INDEX, NCCL_IB_ADDR_RANGE or NCCL_IB_ADDR_FAMILY that the pod or its image sets, and recreate the pod: "+
				"the driver gives it one GID index on all the interfaces that it attaches. With `environment: false`, set NCCL_IB_GID_INDEX "+
				"from `gidIndexes` in the device metadata file. UCX and rdma_cm are not affected.", evidence...)
	}
}
