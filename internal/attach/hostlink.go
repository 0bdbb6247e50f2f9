package attach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// keptSysctls are the per-interface settings that RoCE hosts tune, and that a change of namespace resets.
var keptSysctls = []string{
	"ipv4/arp_ignore", "ipv4/arp_announce", "ipv4/arp_filter", "ipv4/rp_filter", "ipv4/accept_local", "ipv4/forwarding",
	"ipv6/disable_ipv6", "ipv6/accept_ra",
}

func sysctlPath(link, key string) string {
	family, name, _ := strings.Cut(key, "/")
	return filepath.Join("/proc/sys/net", family, "conf", link, name)
}

// setSysctls passes over those of a protocol that the kernel lacks.
func setSysctls(link string, values map[string]string) error {
	for key, value := range values {
		path := sysctlPath(link, key)
		now, err := os.ReadFile(path)
		if err != nil || strings.TrimSpace(string(now)) == value {
			continue
		}
		if err := os.WriteFile(path, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}

func mark(link netlink.Link) string {
	a := link.Attrs()
	switch {
	case link.Type() == "ipoib" && len(a.HardwareAddr) > 8: // Only the port's GUID outlives the interface.
		return a.HardwareAddr[len(a.HardwareAddr)-8:].String()
	case len(a.PermHWAddr) > 0 && a.ParentDev != "":
		return a.PermHWAddr.String()
	}
	return a.HardwareAddr.String()
}

// candidates lists the interfaces of the thread's namespace that could be this one.
func candidates(h prepared.HostLink) ([]netlink.Link, error) {
	links, err := netns.Links()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(links, func(link netlink.Link) bool {
		a := link.Attrs()
		return link.Type() != h.Type || a.ParentDev != h.Parent || isIPoIBChild(link) || h.Mark != "" && mark(link) != h.Mark
	}), nil
}

// findLink returns nil if the interface is not in the thread's namespace.
func findLink(h prepared.HostLink) (netlink.Link, error) {
	links, err := candidates(h)
	if err != nil || len(links) == 0 {
		return nil, err
	}
	// Virtual interfaces can have one address between them, as VLANs of one parent do.
	return links[max(slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == h.Name }), 0)], nil
}

func saveLink(name string) (prepared.HostLink, error) {
	link, err := netns.LinkByName(name)
	if err != nil {
		return prepared.HostLink{}, fmt.Errorf("read interface %s: %w", name, err)
	}
	a := link.Attrs()
	h := prepared.HostLink{Name: name, Type: link.Type(), Parent: a.ParentDev, Index: a.Index, MTU: a.MTU, Up: a.Flags&net.FlagUp != 0, Sysctls: map[string]string{}}
	if ipoib, ok := link.(*netlink.IPoIB); ok {
		h.Connected = ipoib.Mode == netlink.IPOIB_MODE_CONNECTED
	} else {
		h.MAC = a.HardwareAddr.String()
	}
	alike, err := candidates(h)
	if err != nil {
		return h, err
	}
	if len(alike) > 1 || h.Parent == "" {
		h.Mark = mark(link)
	}
	for _, key := range keptSysctls {
		if value, err := os.ReadFile(sysctlPath(name, key)); err == nil {
			h.Sysctls[key] = strings.TrimSpace(string(value))
		}
	}
	h.Addresses, err = listAddresses(link)
	if err != nil {
		return h, err
	}
	h.Routes, err = listRoutes(link)
	return h, err
}

// awaitHostLink waits for an interface to be on the host. It returns nil for one that will never come back: a
// virtual one dies with its namespace, and a physical one can be unplugged.
func (j job) awaitHostLink(ctx context.Context, h prepared.HostLink) (netlink.Link, error) {
	var link netlink.Link
	err := poll(ctx, returnTimeout, fmt.Errorf("%s: %w", h.Name, errStillHeld), func() (_ bool, err error) {
		link, err = findLink(h)
		if link != nil || err != nil {
			return true, err
		}
		return nodeNamespace != 0 || !j.canComeBack(h), nil
	})
	switch {
	case err != nil || link != nil:
	case nodeNamespace != 0:
		j.giveUp(ctx, fmt.Errorf("%s: %w", h.Name, errFellOut))
	default:
		klog.FromContext(ctx).Info("Interface no longer exists, so there is nothing to restore", "interface", h.Name)
	}
	return link, err
}

// canComeBack tells whether the interface is a physical one whose function still has its driver.
func (j job) canComeBack(h prepared.HostLink) bool {
	_, err := os.Stat(filepath.Join("/sys/bus/pci/devices", j.device.PCIAddress, "driver"))
	parents, _ := filepath.Glob(filepath.Join("/sys/bus/*/devices", h.Parent))
	return j.device.PCIAddress != "" && err == nil && len(parents) > 0 && (h.Type == "device" || h.Type == "ipoib")
}

// restoreLink tries every setting. One that the kernel refuses is reported and given up: the host has changed
// meanwhile, as when a PF's MTU was lowered, and trying again would keep the device and its pod in limbo for good.
func (j job) restoreLink(ctx context.Context, h prepared.HostLink) error {
	link, err := j.awaitHostLink(ctx, h)
	if link != nil && link.Attrs().Name != h.Name {
		link, err = waitForUdev(ctx, h)
	}
	if err != nil || link == nil {
		return err
	}
	for _, restore := range []func(prepared.HostLink, netlink.Link) error{
		restoreName, restoreMAC, restoreMode,
		func(h prepared.HostLink, link netlink.Link) error { return setMTU(link, h.MTU) },
		func(h prepared.HostLink, link netlink.Link) error { return setSysctls(link.Attrs().Name, h.Sysctls) },
		func(h prepared.HostLink, link netlink.Link) error { return addAddresses(link, h.Addresses) },
		restoreState,
	} {
		if err := j.unlessRefused(ctx, "restore "+h.Name, restore(h, link)); err != nil {
			return err
		}
	}
	return nil
}

func (j job) unlessRefused(ctx context.Context, what string, err error) error {
	refusals := []error{
		unix.EINVAL, unix.ERANGE, unix.EPERM, unix.EEXIST, unix.EOPNOTSUPP, unix.EADDRNOTAVAIL, unix.ENETUNREACH, unix.EHOSTUNREACH,
	}
	if !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
		return err
	}
	j.giveUp(ctx, fmt.Errorf("%s: %w", what, err))
	return nil
}

func restoreName(h prepared.HostLink, link netlink.Link) error {
	a := link.Attrs()
	if a.Name == h.Name {
		return nil
	}
	if err := errors.Join(netlink.LinkSetDown(link), rename(link, h.Name)); err != nil {
		return fmt.Errorf("rename it from %s: %w", a.Name, err)
	}
	a.Name = h.Name
	return nil
}

// rename takes a name that the interface may have as an alternative one. udev gives it that when it lands on the host
// under the pod's name, and may do so again just after we have deleted it.
func rename(link netlink.Link, name string) error {
	err := netlink.LinkSetName(link, name)
	for tries := 0; errors.Is(err, unix.EEXIST) && tries < 5; tries++ {
		_ = netlink.LinkDelAltName(link, name) // It fails if the name is another interface's, and then so does the rename.
		err = netlink.LinkSetName(link, name)
	}
	return err
}

func restoreMAC(h prepared.HostLink, link netlink.Link) error {
	mac, _ := net.ParseMAC(h.MAC) // An IPoIB interface has none.
	if mac == nil || slices.Equal(mac, link.Attrs().HardwareAddr) {
		return nil
	}
	if err := netlink.LinkSetHardwareAddr(link, mac); err != nil {
		return fmt.Errorf("set its address to %s: %w", mac, err)
	}
	return nil
}

func restoreMode(h prepared.HostLink, link netlink.Link) error {
	ipoib, ok := link.(*netlink.IPoIB)
	if !ok || !h.Connected || ipoib.Mode == netlink.IPOIB_MODE_CONNECTED {
		return nil
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Index, attrs.Name = ipoib.Index, ipoib.Name
	if err := netlink.LinkModify(&netlink.IPoIB{LinkAttrs: attrs, Pkey: ipoib.Pkey, Umcast: ipoib.Umcast, Mode: netlink.IPOIB_MODE_CONNECTED}); err != nil {
		return fmt.Errorf("put %s in connected mode: %w", ipoib.Name, err)
	}
	return nil
}

func restoreState(h prepared.HostLink, link netlink.Link) error {
	if !h.Up {
		return netlink.LinkSetDown(link)
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("set it up: %w", err)
	}
	return addRoutes(link, h.Routes)
}

func setMTU(link netlink.Link, mtu int) error {
	if mtu == 0 || mtu == link.Attrs().MTU {
		return nil
	}
	if err := netlink.LinkSetMTU(link, mtu); err != nil {
		return fmt.Errorf("set the MTU of %s to %d (it can be no more than its parent's or PF's): %w", link.Attrs().Name, mtu, err)
	}
	return nil
}
