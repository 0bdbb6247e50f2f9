package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Soft devices take their own path, for three reasons. The kernel deletes one when its interface changes namespace.
// rxe drops packets that arrive on a child of its interface, unless that child is a VLAN. And rxe has a UDP socket
// only in namespaces in which one of its devices was created: see socket.go.

func (j job) attachSoft() []step {
	d := j.device
	var steps []step
	if j.mode() == v1alpha1.InterfaceMove {
		steps = append(steps, step{"delete host's soft device", func(ctx context.Context) error { return DeleteDevice(ctx, d.HostName) }})
	}
	steps = append(steps, j.interfaceSteps()...)
	if d.Recreated {
		steps = append(steps, step{"create pod's soft device", j.createInPod})
	}
	if d.Isolate {
		steps = append(steps, step{"move device", j.moveDevice})
	}
	if d.Recreated || d.Isolate {
		return withNumbersLocked(steps...)
	}
	return steps
}

func (j job) detachSoft() []step {
	d := j.device
	var steps []step
	switch {
	case d.Recreated:
		steps = append(steps, step{"delete pod's soft device", j.deleteInPod})
	case j.needsSocket():
		steps = append(steps, step{"close rxe socket", j.closeSocket})
	case d.Isolate:
		steps = j.returnDeviceSteps()
	}
	steps = append(steps, j.removeInterfaceSteps()...)
	if j.mode() == v1alpha1.InterfaceMove {
		steps = append(steps, j.restoreSteps()...)
	}
	if d.Recreated && !d.Interface.Child() {
		return withNumbersLocked(append(steps, step{"recreate host's soft device", j.recreateOnHost})...)
	}
	return steps
}

// podLink finds the interface for the pod's soft device. In External mode a CNI plugin has moved and named it.
func (j job) podLink() (netlink.Link, error) {
	l := j.device.Links[0]
	if l.Name != "" {
		return netns.LinkByName(l.Name)
	}
	link, err := findLink(l.Host)
	if err == nil && link == nil {
		err = errors.New("its interface is neither on the host nor in the pod")
	}
	return link, err
}

func (j job) createInPod(ctx context.Context) error {
	return netns.Do(j.netns, func() error {
		link, err := j.podLink()
		if err != nil {
			return err
		}
		return createDevice(ctx, j.device.PodName, j.device.Soft, link.Attrs())
	})
}

// deleteInPod also looks on the host, where the kernel registers every new device.
func (j job) deleteInPod(ctx context.Context) error {
	remove := func() error { return DeleteDevice(ctx, j.device.PodName) }
	if err := netns.DoIfExists(j.netns, remove); err != nil {
		return err
	}
	parent := softParent(j.device.PodName)
	if parent != "" && !j.device.Interface.Child() {
		// A device of this name may be the host's own, which an earlier try had not yet deleted or already recreated.
		link, err := findLink(j.device.Links[0].Host)
		if err != nil || link != nil && link.Attrs().Name == parent {
			return err
		}
	}
	return remove()
}

func (j job) recreateOnHost(ctx context.Context) error {
	link, err := j.awaitHostLink(ctx, j.device.Links[0].Host)
	if err != nil || link == nil {
		return err
	}
	device, err := findDevice(func(a netlink.RdmaLinkAttrs) bool { return sitsOn(a, link) })
	if err != nil || device != nil {
		return err
	}
	return createDevice(ctx, j.device.HostName, j.device.Soft, link.Attrs())
}

// createDevice waits out a predecessor of the same name, since the kernel deletes soft devices in the background.
func createDevice(ctx context.Context, name, kind string, link *netlink.LinkAttrs) error {
	late := fmt.Errorf("create %s: the name is taken, or %s has a soft device already", name, link.Name)
	return poll(ctx, returnTimeout/6, late, func() (bool, error) {
		// The kernel takes the interface by name alone. Each new VF is eth0 until udev renames it.
		if err := checkName(link); err != nil {
			return false, fmt.Errorf("create %s on %s: %w", name, link.Name, err)
		}
		err := netlink.RdmaLinkAdd(name, kind, link.Name)
		switch {
		case errors.Is(err, unix.EEXIST), errors.Is(err, unix.ENFILE):
			return false, nil
		case err != nil:
			return false, fmt.Errorf("create %s device %s on %s (does the kernel have its module?): %w", kind, name, link.Name, err)
		}
		return true, nil
	})
}

// checkName returns unix.ENODEV if an interface no longer has its name.
func checkName(link *netlink.LinkAttrs) error {
	now, err := netns.LinkByName(link.Name)
	if err == nil && now.Attrs().Index != link.Index {
		return fmt.Errorf("another interface has taken that name: %w", unix.ENODEV)
	}
	return err
}

// CreateSoftRoCE gives an interface of the host an rxe device. The error is unix.ENODEV if the interface has lost its
// name since the scan.
func CreateSoftRoCE(ctx context.Context, name string, netdev inventory.Netdev) error {
	return createDevice(ctx, name, "rxe", &netlink.LinkAttrs{Name: netdev.Name, Index: netdev.IfIndex})
}
