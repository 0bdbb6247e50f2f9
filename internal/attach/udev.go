package attach

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
	"uuid"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

const (
	// udevGroup is the netlink group in which udev broadcasts each event that it has finished processing.
	udevGroup = 2
	// udevTimeout bounds the wait for udev. A host without udev never answers.
	udevTimeout = 10 * time.Second
)

// waitForUdev waits until udev has processed the arrival of the interface h, or the interface has its recorded name.
// It returns the interface as it is then, or nil if it has vanished.
//
// udev renames an interface by index, so a rename in the middle of its processing would be overwritten. It processes
// one device's events in order, so the broadcast of a synthetic event shows that all earlier ones are complete.
func waitForUdev(ctx context.Context, h prepared.HostLink) (link netlink.Link, err error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, fmt.Errorf("open a socket for udev events: %w", err)
	}
	defer unix.Close(socket)
	if err := unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: udevGroup}); err != nil {
		return nil, fmt.Errorf("subscribe to udev events: %w", err)
	}
	eventID, triggered := uuid.New().String(), false
	err = poll(ctx, udevTimeout, nil, func() (bool, error) {
		processed := triggered && receiveUdevEvent(socket, eventID)
		link, err = findLink(h)
		if processed || link == nil || link.Attrs().Name == h.Name {
			return true, err
		}
		if !triggered {
			// This fails if udev has just renamed the interface. The next iteration has the new name.
			err := os.WriteFile(filepath.Join("/sys/class/net", link.Attrs().Name, "uevent"), []byte("change "+eventID), 0)
			klog.FromContext(ctx).V(3).Info("Triggered a udev event", "interface", link.Attrs().Name, "err", err)
			triggered = err == nil
		}
		return false, nil
	})
	return link, err
}

// receiveUdevEvent drains the non-blocking socket, and reports whether it held the synthetic event with ID eventID.
func receiveUdevEvent(socket int, eventID string) bool {
	buffer := make([]byte, 16<<10)
	for {
		size, err := unix.Read(socket, buffer)
		switch {
		case errors.Is(err, unix.ENOBUFS): // Some events were dropped, and others are still queued.
		case err != nil:
			return false
		case bytes.Contains(buffer[:size], []byte("SYNTH_UUID="+eventID)):
			return true
		}
	}
}
