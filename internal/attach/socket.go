package attach

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
)

// A pod with a VLAN interface uses the host's rxe device, but needs rxe's UDP socket in its own network namespace. The
// kernel opens that socket when it is asked to create a device there.

// socketMarker is a dummy interface that marks a namespace whose socket stays open until the namespace ends.
const socketMarker = "rxe-socket"

func (j job) needsSocket() bool {
	return !j.device.Recreated && j.mode() == v1alpha1.InterfaceVLAN && j.device.Soft == "rxe"
}

func (j job) socketSteps() []step {
	if !j.needsSocket() {
		return nil
	}
	return []step{{"open rxe socket", j.openSocket}}
}

func (j job) openSocket(ctx context.Context) error {
	unlock, err := j.Lock(ctx, "rxe socket of "+j.sandbox.ID)
	if err != nil {
		return err
	}
	defer unlock()
	return netns.Do(j.netns, func() error {
		if opened, err := j.openSocketWithoutDevice(); opened || err != nil {
			return err
		}
		return j.createSocketDevice(ctx)
	})
}

// openSocketWithoutDevice requests a device with a duplicate name. Linux 7.3 opens the socket before it refuses the
// name, and keeps it open. That avoids a device per pod, each of which adds 3,000 sysfs files to every namespace of the
// node, and whose deletion can panic the kernel. opened is false if the pod needs such a device after all.
func (j job) openSocketWithoutDevice() (opened bool, err error) {
	if _, err := netns.LinkByName(socketMarker); !errors.Is(err, unix.ENODEV) {
		return err == nil, err
	}
	// The socket is another device's, and closes with it. A failed request would leak a reference to it.
	if open, err := isSocketOpen(); open || err != nil {
		return false, err
	}
	if netlink.RdmaLinkAdd(j.device.HostName, "rxe", "lo") == nil {
		return false, errors.Join(fmt.Errorf("%s has vanished from the host", j.device.HostName), netlink.RdmaLinkDel(j.device.HostName))
	}
	if open, err := isSocketOpen(); !open {
		return false, err
	}
	return true, createDummy(socketMarker)
}

// isSocketOpen reports whether the thread's namespace has a UDP socket on the RoCE v2 port, 4791.
func isSocketOpen() (bool, error) {
	sockets, err := os.ReadFile("/proc/thread-self/net/udp")
	return strings.Contains(string(sockets), ": 00000000:12B7 "), err
}

func createDummy(name string) error {
	err := netlink.LinkAdd(&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Name: name}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create dummy interface %s: %w", name, err)
	}
	return nil
}

// socketLink is the name of the dummy interface that carries the device of createSocketDevice.
func (j job) socketLink() string {
	return "rxe" + shortHash(j.sandbox.ID, j.device.ID, j.device.Links[0].Name)
}

// createSocketDevice creates an idle rxe device, which holds the socket of the thread's namespace open.
func (j job) createSocketDevice(ctx context.Context) error {
	name := j.socketLink()
	if err := createDummy(name); err != nil {
		return err
	}
	device := podDeviceName(j.sandbox.ID, name)
	if softParent(device) == name {
		return nil
	}
	link, err := netns.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find dummy interface %s: %w", name, err)
	}
	unlock, err := j.LockNumbers(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return createDevice(ctx, device, "rxe", link.Attrs())
}

// closeSocket undoes createSocketDevice.
func (j job) closeSocket(ctx context.Context) error {
	return netns.DoIfExists(j.netns, func() error {
		if err := DeleteDevice(ctx, podDeviceName(j.sandbox.ID, j.socketLink())); err != nil {
			return err
		}
		return deleteLink(j.socketLink(), "dummy")
	})
}
