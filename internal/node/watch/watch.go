// Package watch tells when a host's RDMA devices may have changed. It only listens.
//
// No one source covers them: uevents report devices and modules, rtnetlink reports carrier, addresses and routes, and
// nothing reports that a subnet manager has activated an InfiniBand port.
package watch

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
)

// Watcher calls Changed, which must not block, for every event that could matter.
type Watcher struct {
	Changed func()

	interest atomic.Pointer[Interest]
}

// Interest narrows and widens what is watched.
type Interest struct {
	// Veths names the veth interfaces that matter. Every pod has one, and most do not.
	Veths []string
	// AllVeths is for policies that may put a soft device on any of them.
	AllVeths bool
	// Files maps the sysfs files that must be polled to their last content.
	Files map[string]string
	// Differs, if set, is polled too, a quarter as often. It is for ports inside pods, which cost more to look at.
	Differs func() bool

	replaced chan struct{}
}

// Follow replaces the interest.
func (w *Watcher) Follow(interest Interest) {
	interest.replaced = make(chan struct{})
	if old := w.interest.Swap(&interest); old != nil {
		close(old.replaced)
	}
}

// Run watches until the context ends. It calls listening once no event can be missed.
func (w *Watcher) Run(ctx context.Context, listening func()) error {
	w.interest.CompareAndSwap(nil, &Interest{replaced: make(chan struct{})})
	const own = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, source := range []struct {
		protocol      int
		groups        uint32
		allNamespaces bool
		matters       func([]byte) bool
	}{
		{unix.NETLINK_KOBJECT_UEVENT, 1, false, ueventMatters},
		{unix.NETLINK_ROUTE, own, false, w.routeEventMatters},
		{unix.NETLINK_ROUTE, unix.RTMGRP_LINK, true, w.routeEventMatters}, // The carrier of interfaces inside pods.
	} {
		socket, err := listen(source.protocol, source.groups, source.allNamespaces)
		if err != nil {
			return fmt.Errorf("listen for kernel events: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		group.Go(func() error { return w.receive(socket, source.matters) })
	}
	listening()
	w.pollFiles(ctx)
	return group.Wait()
}

func listen(protocol int, groups uint32, allNamespaces bool) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups})
	if err == nil && allNamespaces {
		// A process that may not do this may not attach either, so there is nothing for it to miss.
		err = unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, 1)
		if errors.Is(err, unix.EPERM) {
			err = nil
		}
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

func (w *Watcher) receive(socket *os.File, matters func([]byte) bool) error {
	buffer := make([]byte, 64<<10)
	for {
		n, err := socket.Read(buffer)
		switch {
		case errors.Is(err, os.ErrClosed):
			return nil
		case errors.Is(err, unix.ENOBUFS): // Events were lost.
			w.Changed()
		case err != nil:
			return fmt.Errorf("read kernel events: %w", err)
		case matters(buffer[:n]):
			w.Changed()
		}
	}
}

func ueventMatters(event []byte) bool {
	return slices.ContainsFunc([]string{"\x00SUBSYSTEM=infiniband", "\x00SUBSYSTEM=pci\x00", "\x00DEVNAME=infiniband/"},
		func(field string) bool { return bytes.Contains(event, []byte(field)) })
}

func (w *Watcher) routeEventMatters(data []byte) bool {
	messages, err := syscall.ParseNetlinkMessage(data)
	return err != nil || slices.ContainsFunc(messages, func(m syscall.NetlinkMessage) bool {
		if len(m.Data) < unix.SizeofIfAddrmsg {
			return false
		}
		switch m.Header.Type {
		case unix.RTM_NEWLINK, unix.RTM_DELLINK:
			if m.Data[0] == unix.AF_BRIDGE {
				return false
			}
			link, err := netlink.LinkDeserialize((*unix.NlMsghdr)(&m.Header), m.Data)
			interest := w.interest.Load()
			return err != nil || link.Type() != "veth" && link.Attrs().Name != "lo" ||
				interest.AllVeths || slices.Contains(interest.Veths, link.Attrs().Name)
		case unix.RTM_NEWADDR, unix.RTM_DELADDR:
			if m.Data[0] == unix.AF_INET6 && m.Data[3] == unix.RT_SCOPE_LINK {
				return false
			}
			link, err := netns.LinkByIndex(int(binary.NativeEndian.Uint32(m.Data[4:])))
			interest := w.interest.Load()
			return err == nil && (link.Type() != "veth" || slices.Contains(interest.Veths, link.Attrs().Name))
		default:
			return m.Data[1] == 0 // A route whose prefix length is 0.
		}
	})
}

// pollFiles does not wake at all on a host where events tell everything.
func (w *Watcher) pollFiles(ctx context.Context) {
	for tick := 0; ; tick++ {
		i := w.interest.Load()
		var next <-chan time.Time
		replaced := i.replaced
		if len(i.Files) > 0 || i.Differs != nil {
			next, replaced = time.After(500*time.Millisecond), nil
		}
		select {
		case <-ctx.Done():
			return
		case <-replaced:
			continue
		case <-next:
		}
		i = w.interest.Load()
		if !maps.Equal(i.Files, ReadFiles(slices.Collect(maps.Keys(i.Files)))) || tick%4 == 0 && i.Differs != nil && i.Differs() {
			w.Changed()
		}
	}
}

// ReadFiles gives a value for Interest.Files. A file that cannot be read counts as empty.
func ReadFiles(paths []string) map[string]string {
	contents := make(map[string]string, len(paths))
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		contents[path] = string(content)
	}
	return contents
}
