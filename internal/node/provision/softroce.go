// Package provision makes the devices that a policy asks for, and loads the modules that they need. It changes the
// host's devices, and leaves alone those that claims hold.
package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// SoftRoCE creates the rxe devices that the policy asks for, and deletes those of its own making that it no longer does.
func SoftRoCE(ctx context.Context, pol *policy.Policy, host *inventory.Host, claims checkpoint.Claims) (changed bool, problems []error) {
	held := holdsOf(claims, host.BootID)
	devices, problems := deleteStrays(ctx, host, held)
	changed = len(devices) < len(host.Devices)
	for _, n := range host.Netdevs {
		id := n.ID + "-rxe"
		name := attach.SoftName(id)
		i := slices.IndexFunc(devices, func(d inventory.Device) bool {
			return d.ID == id && d.Hidden || d.Bond == n.Name || slices.Contains(d.Netdevs, n.Name)
		})
		requested := pol.WantsSoftRoCE(n)
		missing := requested && i < 0 && !held.inPod[id]
		// The plugin changes only an idle device that has a name of its own making.
		changeable := i >= 0 && (devices[i].Name == name || devices[i].Name == attach.FullSoftName(id)) && !devices[i].Hidden && held.free(devices[i])
		holder, nameHeld := held.idByName[name]
		var err error
		switch {
		case missing && nameHeld && holder != id: // One whose interface is in a pod needs the name when it comes back.
			err = fmt.Errorf("the device %s has the name %s, and is replaced once the claim that holds it ends", holder, name)
		case missing:
			klog.FromContext(ctx).Info("Creating a Soft-RoCE device", "device", name, "interface", n.Name)
			err = attach.CreateSoftRoCE(ctx, name, n)
			changed = true
		case changeable && !requested:
			klog.FromContext(ctx).Info("Deleting a Soft-RoCE device", "device", devices[i].Name, "interface", n.Name)
			err = attach.DeleteDevice(ctx, devices[i].Name)
			changed = true
		case changeable && devices[i].Name != name:
			klog.FromContext(ctx).Info("Giving a Soft-RoCE device a name that UCX can open", "device", devices[i].Name, "name", name)
			err = attach.RenameDevice(devices[i].Name, name)
			changed = true
		}
		// udev may have renamed a new interface since the scan. The next one has its name.
		if err != nil && !errors.Is(err, unix.ENODEV) {
			problems = append(problems, fmt.Errorf("softRoCE on %s: %w", n.Name, err))
		}
	}
	return changed, problems
}

// deleteStrays deletes the free devices that are named after one PCI function but are on another interface, and returns
// the rest. One lands there if both interfaces change names just as the kernel creates it.
func deleteStrays(ctx context.Context, host *inventory.Host, held holds) (rest []inventory.Device, problems []error) {
	owners := map[string]string{}
	for _, n := range host.Netdevs {
		if n.Function != inventory.Virtual {
			id := n.ID + "-rxe"
			owners[attach.SoftName(id)], owners[attach.FullSoftName(id)] = id, id
		}
	}
	rest = slices.DeleteFunc(slices.Clone(host.Devices), func(d inventory.Device) bool {
		owner, named := owners[d.Name]
		if !named || owner == d.ID || len(d.Netdevs) == 0 || !held.free(d) {
			return false
		}
		klog.FromContext(ctx).Info("Deleting a Soft-RoCE device that is on the wrong interface", "device", d.Name, "interface", d.Netdevs[0])
		err := attach.DeleteDevice(ctx, d.Name)
		if err != nil {
			problems = append(problems, fmt.Errorf("softRoCE on %s: %w", d.Netdevs[0], err))
		}
		return err == nil
	})
	return rest, problems
}

// holds are the devices of claims, as they were when each was prepared.
type holds struct {
	ids, inPod map[string]bool
	idByName   map[string]string
	// unknown is true if a claim's file says nothing, so that it may hold any device.
	unknown bool
}

func holdsOf(claims checkpoint.Claims, bootID string) holds {
	h := holds{ids: map[string]bool{}, inPod: map[string]bool{}, idByName: map[string]string{}}
	h.unknown = slices.ContainsFunc(claims.Unreadable, func(u checkpoint.Unreadable) bool { return u.Holds == nil })
	for _, c := range claims.Holders() {
		for _, m := range c.Members() {
			h.ids[m.Device.ID] = true
			h.idByName[m.Device.Name] = m.Device.ID
			if m.Grant.Dedicated() && c.Phase(bootID).InSandbox() {
				h.inPod[m.Device.ID] = true
			}
		}
	}
	return h
}

// free also goes by the name, since a device's ID changes with the name of an interface that has no PCI function.
func (h holds) free(d inventory.Device) bool {
	_, named := h.idByName[d.Name]
	return !h.ids[d.ID] && !named && !h.unknown
}
