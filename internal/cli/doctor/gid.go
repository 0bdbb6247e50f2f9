package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var gidVariables = []string{"NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX", "FI_VERBS_GID_IDX", "RDMA_GID_INDEX"}

func showGID(g inventory.GID) string {
	return fmt.Sprintf("GID %d is %s (RoCE v%d)", g.Index, g.Address, g.RoCEVersion)
}

func gidAt(port inventory.Port, index int) (inventory.GID, bool) {
	i := slices.IndexFunc(port.GIDs, func(g inventory.GID) bool { return g.Index == index })
	if i < 0 {
		return inventory.GID{}, false
	}
	return port.GIDs[i], true
}

// adviseGID is no finding: on a healthy RoCE port, GID 0 is link-local.
func (e checker) adviseGID(device string, port inventory.Port, best inventory.GID) {
	if best.Index == 0 {
		return
	}
	zero := "link-local"
	if g, used := gidAt(port, 0); !used {
		zero = "empty"
	} else if g.Kind == inventory.Routable {
		zero = "not the best"
	}
	e.note("%s: use GID index %d (%s); GID 0, the default of NCCL before 2.21 and of many tools, is %s", device, best.Index, best.Address, zero)
}

func (e checker) noRoutableGID(device string, port inventory.Port, fix string) {
	cause := device + ` has no routable GID, so connections beyond its own link fail with "Failed to modify QP to RTR"`
	evidence := names(port.GIDs, func(g inventory.GID) string {
		if g.Kind == inventory.Routable {
			return showGID(g) + ", whose address is gone or in another network namespace"
		}
		return showGID(g)
	})
	if len(evidence) == 0 {
		evidence = []string{"its GID table is empty"}
	} else if !slices.ContainsFunc(port.GIDs, func(g inventory.GID) bool { return g.RoCEVersion == 2 }) {
		fix = "The device has only RoCE v1, which no router forwards. Turn RoCE v2 on in its driver, or keep all peers in one Ethernet segment."
	}
	e.find(Warning, NoRoutableGID, cause, fix, evidence...)
}

// reach is a RoCE port with its GIDs judged from inside a workload.
type reach struct {
	device string
	// port has each GID that the workload should not use marked as Foreign.
	port inventory.Port
	// best is the GID to use, if it has an address. It is on an interface of the workload if own is true.
	best inventory.GID
	own  bool
}

func bestPort(d nodereport.Visible) (inventory.Port, bool) {
	return inventory.Device{Ports: d.Ports}.BestPort()
}

// reachOf prefers the workload's own GIDs. One without any can use the host's, through verbs alone.
func (w workload) reachOf(d nodereport.Visible) (reach, bool) {
	port, ok := bestPort(d)
	if !ok || d.IWARP || port.LinkLayer != inventory.Ethernet || port.State != inventory.Active {
		return reach{}, false
	}
	r := reach{device: d.Name, port: port}
	r.port.GIDs = slices.Clone(port.GIDs)
	for i, g := range port.GIDs {
		r.port.GIDs[i].Foreign = !w.view.Owns(g)
	}
	r.best, _ = r.port.BestGID()
	if r.best.Address.IsValid() && !r.best.Address.IsLinkLocalUnicast() || r.best.Address.Is4() {
		r.own = true
	}
	// The node's scan tells the host's GIDs from those of other pods. Inside a container nothing does.
	host := w.hostDevice(d.Name)
	for i, g := range r.port.GIDs {
		if g.Foreign && offer.HasAddress(g) && host != nil && !host.Hidden {
			r.port.GIDs[i].Foreign = !slices.ContainsFunc(host.Ports, func(p inventory.Port) bool {
				return slices.ContainsFunc(p.GIDs, func(h inventory.GID) bool { return !h.Foreign && h.Address == g.Address })
			})
		} else {
			r.port.GIDs[i].Foreign = false
		}
	}
	if !r.own {
		r.best, _ = r.port.BestGID()
	}
	return r, true
}

// flaw says what is wrong with an index. It is empty if nothing is, or if no other index is better.
func (r reach) flaw(index int) string {
	g, used := gidAt(r.port, index)
	switch {
	case index >= r.port.GIDTableSize:
		return fmt.Sprintf("%s has only %s", r.device, plural(r.port.GIDTableSize, "GID slot"))
	case !used:
		return fmt.Sprintf("on %s, GID %d is empty: its address is gone, or it never had one", r.device, index)
	case g.Foreign:
		return fmt.Sprintf("on %s, %s, which belongs to another pod", r.device, showGID(g))
	case g.Kind == inventory.Routable || !offer.HasAddress(r.best) || offer.HasAddress(g) && r.best.Kind != inventory.Routable:
		return ""
	case g.Address.IsLinkLocalUnicast():
		return fmt.Sprintf("on %s, %s, which is link-local", r.device, showGID(g))
	}
	return fmt.Sprintf("on %s, %s, which no router forwards", r.device, showGID(g))
}

func (e checker) gids(w workload, devices []nodereport.Visible) {
	var all []reach
	for _, d := range devices {
		if r, roce := w.reachOf(d); roce {
			all = append(all, r)
		}
	}
	all = e.hiddenGIDs(w, all)
	// A container that has every device of its host uses only some, and the others may well lack an address.
	routable := where(all, func(r reach) bool { return offer.HasAddress(r.best) })
	for _, r := range all {
		if !offer.HasAddress(r.best) && !w.onHost && (w.demands(r.device) || len(routable) == 0) {
			e.noRoutableGID(w.label(r.device), r.port, "If it had an address, something has removed it: recreate the pod. Else select a device with "+
				`device.attributes["dra.rdma"].gid == "routable"; or give its interface an IP address on the host; or `+w.interfaceFix(r.device))
		}
	}
	chosen := false
	var wrong, flaws []string
	for _, variable := range gidVariables {
		index, err := strconv.Atoi(strings.TrimSpace(w.Env[variable]))
		if err != nil || index < 0 { // Unset, "auto" or -1: the library chooses.
			continue
		}
		chosen = true
		for _, r := range all {
			if flaw := r.flaw(index); flaw != "" && w.selects(variable, r.device) && (offer.HasAddress(r.best) || w.demands(r.device)) {
				wrong, flaws = append(wrong, variable+"="+w.Env[variable]), append(flaws, flaw)
			}
		}
	}
	if len(wrong) > 0 {
		e.find(Error, WrongGID, `"Failed to modify QP to RTR": a GID that does not work here is chosen by `+list(sorted(wrong)),
			gidFix(routable), sorted(flaws)...)
	}
	for _, r := range routable {
		if !chosen && !w.onHost {
			e.adviseGID(r.device, r.port, r.best)
		}
	}
	e.foreignGIDs(w, routable)
	e.interfaces(w, routable)
}

func gidFix(routable []reach) string {
	indexes := sorted(names(routable, func(r reach) string { return strconv.Itoa(r.best.Index) }))
	switch len(indexes) {
	case 0:
		return "No index works until the device has an address. Restore it, or recreate the pod."
	case 1:
		return fmt.Sprintf("Use GID index %s (%s). Better, leave the variable unset: the index can differ from pod to pod.",
			indexes[0], list(names(routable, func(r reach) string { return r.best.Address.String() })))
	}
	return "No one index suits all devices. Remove the variable if the pod or its image sets it, and recreate the pod: the driver gives it " +
		"one GID index on all the interfaces that it attaches. Until then, tools need " +
		list(names(routable, func(r reach) string { return fmt.Sprintf("GID index %d on %s", r.best.Index, r.device) })) + "."
}
