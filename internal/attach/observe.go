package attach

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// PortError says that a device did not become usable in time, and what state its port was in.
type PortError struct {
	DeviceID string
	State    inventory.PortState
	problem  string
}

func (e PortError) Error() string { return fmt.Sprintf("after %s, %s", linkTimeout, e.problem) }

// awaitGID waits until a RoCE device has a GID for each of the interface's addresses. The kernel fills the table in
// the background, with or without a carrier.
func (j job) awaitGID(ctx context.Context, l *prepared.Link) error {
	placed := l.GIDIndex != nil && len(l.Addresses) == 1
	if !j.device.RoCE || len(l.Addresses) == 0 || placed {
		return nil
	}
	var addresses []netip.Addr
	for _, p := range l.Addresses {
		addresses = append(addresses, p.Addr())
	}
	return j.await(ctx, func(inventory.PortState) (string, error) {
		ports, err := inventory.ReadPorts("/", j.device.PodName, addresses...)
		if err != nil {
			return "", err
		}
		return j.findGID(ports, l), nil
	})
}

func (j job) awaitPort(ctx context.Context, l *prepared.Link) error {
	return j.await(ctx, func(state inventory.PortState) (string, error) {
		switch {
		case state != inventory.Active:
			return "no port is active: check the cable, the switch port and, on InfiniBand, the subnet manager", nil
		case j.mode() == v1alpha1.InterfaceIPoIB:
			return missingCarrier("/", l.Name), nil
		}
		return "", nil
	})
}

// await looks at the device from inside the pod until missing names nothing.
func (j job) await(ctx context.Context, missing func(inventory.PortState) (string, error)) error {
	errLate := errors.New("late")
	late := PortError{DeviceID: j.device.ID}
	err := netns.Look(j.netns, func() error {
		return poll(ctx, linkTimeout, errLate, func() (done bool, err error) {
			late.State, err = bestState(j.device.PodName)
			if err == nil {
				late.problem, err = missing(late.State)
			}
			return late.problem == "", err
		})
	})
	if errors.Is(err, errLate) {
		return late
	}
	return err
}

// findGID sets the link's GID index unless it has one, or says what is still missing.
func (j job) findGID(ports []inventory.Port, l *prepared.Link) string {
	var own inventory.Port
	for _, port := range ports {
		for _, gid := range port.GIDs {
			if gid.Netdev == l.Name && slices.ContainsFunc(l.Addresses, func(p netip.Prefix) bool { return p.Addr() == gid.Address }) {
				gid.Foreign = false
				own.GIDs = append(own.GIDs, gid)
			}
		}
	}
	// The default GIDs show which RoCE versions each address is going to get.
	newest := 0
	for _, gid := range ports[0].GIDs {
		newest = max(newest, gid.RoCEVersion)
	}
	for _, p := range l.Addresses {
		if !slices.ContainsFunc(own.GIDs, func(g inventory.GID) bool { return g.Address == p.Addr() && g.RoCEVersion >= newest }) {
			return fmt.Sprintf("%s on %s has no GID: the GID table may be full, or RoCE turned off", p.Addr(), l.Name)
		}
	}
	if best, _ := own.BestGID(); l.GIDIndex == nil {
		l.GIDIndex = &best.Index
	}
	return ""
}

// PortState is the best state among the ports of a device, as a sandbox sees it.
func PortState(s prepared.Sandbox, device string) (state inventory.PortState, err error) {
	err = netns.Look(s.NetNS, func() error {
		state, err = bestState(device)
		return err
	})
	return state, err
}

// bestState spares the reading of the GID tables, which can have a thousand slots.
func bestState(device string) (inventory.PortState, error) {
	dir := filepath.Join("/sys/class/infiniband", device, "ports")
	ports, err := os.ReadDir(dir)
	best := byte('1')
	for _, port := range ports {
		content, readErr := os.ReadFile(filepath.Join(dir, port.Name(), "state"))
		err = errors.Join(err, readErr)
		if len(content) > 0 {
			best = max(best, content[0]) // As in "4: ACTIVE".
		}
	}
	states := []inventory.PortState{inventory.Down, inventory.Init, inventory.Armed, inventory.Active}
	return states[min(int(best-'1'), len(states)-1)], err
}

// FindLostDevices returns the IDs of the devices that no longer are as the ready attachment a has them: the device or
// an interface has vanished from the pod, or the GID table has been rebuilt in another order. A driver reload does either.
func (at *Attacher) FindLostDevices(a *prepared.Attachment) (ids []string, err error) {
	err = netns.Look(a.Sandbox.NetNS, func() error {
		for _, j := range at.jobs(a, a.Sandbox.NetNS) {
			lost, err := j.isLost()
			if err != nil {
				return err
			}
			if lost {
				ids = append(ids, j.device.ID)
			}
		}
		return nil
	})
	return ids, err
}

func (j job) isLost() (bool, error) {
	if j.device.Isolate || j.device.Recreated {
		if device, err := j.podDevice(); device == nil {
			return err == nil, err
		}
	}
	for _, l := range j.device.Links {
		if l.Name == "" {
			continue
		}
		_, err := netns.LinkByIndex(l.Index)
		if errors.Is(err, unix.ENODEV) || err == nil && j.hasMovedGID(l) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

// hasMovedGID is false for an address that has no GID at all, as while the device is away or if the pod has removed it.
func (j job) hasMovedGID(l prepared.Link) bool {
	if l.GIDIndex == nil {
		return false
	}
	index := *l.GIDIndex
	var addresses []netip.Addr
	for _, prefix := range l.Addresses {
		addresses = append(addresses, prefix.Addr())
	}
	if gid, found := inventory.ReadRoCEGID("/", j.device.PodName, 1, index); found && gid.RoCEVersion == 2 && slices.Contains(addresses, gid.Address) {
		return false
	}
	ports, _ := inventory.ReadPorts("/", j.device.PodName, addresses...) // A device that is away has none.
	l.GIDIndex = nil
	return len(ports) > 0 && j.findGID(ports, &l) == "" && *l.GIDIndex != index
}
