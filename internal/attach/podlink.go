package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// withLink runs f on the host's interface, in the namespace where that is. Moving an InfiniBand device replaces its
// IPoIB interfaces: older kernels make the new ones on the host, and newer ones beside the device, in the pod.
func (j job) withLink(ctx context.Context, l *prepared.Link, f func(netlink.Link) error) error {
	return poll(ctx, returnTimeout/3, fmt.Errorf("interface %s has left the host", l.Host.Name), func() (found bool, err error) {
		try := func() error {
			link, err := findLink(l.Host)
			found = link != nil
			if !found {
				return err
			}
			return f(link)
		}
		err = try()
		if !found && err == nil && j.device.Isolate {
			err = netns.Do(j.netns, try)
		}
		return found, err
	})
}

// transfer moves and renames an interface in one request, so that its old name cannot clash on arrival. It gets the
// interface index newIndex there, unless that is 0 or the kernel is older than 5.13.
func transfer(link netlink.Link, namespace int, name string, newIndex int) error {
	req := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	msg := nl.NewIfInfomsg(unix.AF_UNSPEC)
	msg.Index = int32(link.Attrs().Index)
	req.AddData(msg)
	req.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(namespace))))
	req.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	if newIndex != 0 {
		req.AddData(nl.NewRtAttr(unix.IFLA_NEW_IFINDEX, nl.Uint32Attr(uint32(newIndex))))
	}
	if _, err := req.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return fmt.Errorf("%s to %s: %w", link.Attrs().Name, name, err)
	}
	return nil
}

func (j job) moveLink(ctx context.Context, l *prepared.Link) error {
	return netns.WithFD(j.netns, func(fd int) error {
		return j.withLink(ctx, l, func(link netlink.Link) error { return transfer(link, fd, l.Name, l.Index) })
	})
}

func (j job) returnLink(ctx context.Context, l *prepared.Link) error {
	name := l.Host.Name
	if _, err := netns.LinkByName(name); err == nil {
		name = "dev%d" // The kernel picks a free number.
	}
	index := l.Host.Index
	if _, err := netns.LinkByIndex(index); !errors.Is(err, unix.ENODEV) {
		index = 0
	}
	return netns.WithFD(netns.Host, func(host int) error {
		return netns.DoIfExists(j.netns, func() error {
			link, err := findLink(l.Host)
			if err != nil || link == nil {
				return err
			}
			// The kernel announces a moved interface before it renames it, and udev may then rename it again. So rename
			// it in the pod, where udev sees nothing. If the pod has that name, transfer renames it.
			if err := errors.Join(netlink.LinkSetDown(link), rename(link, name)); err != nil {
				klog.FromContext(ctx).V(2).Info("Cannot rename the interface inside the pod", "name", name, "err", err)
			}
			return transfer(link, host, name, index)
		})
	})
}

var childTypes = map[v1alpha1.InterfaceMode]string{
	v1alpha1.InterfaceMacvlan: "macvlan", v1alpha1.InterfaceIPvlan: "ipvlan",
	v1alpha1.InterfaceVLAN: "vlan", v1alpha1.InterfaceIPoIB: "ipoib",
}

// createChild makes the interface inside the pod's namespace, so that no crash can leave one on the host.
func (j job) createChild(ctx context.Context, l *prepared.Link) error {
	if !l.Host.Up && !j.device.Isolate {
		return fmt.Errorf("its parent %s is down: set it up on the host", l.Host.Name)
	}
	return netns.WithFD(j.netns, func(fd int) error {
		return j.withLink(ctx, l, func(parent netlink.Link) error {
			if j.device.Isolate { // A new IPoIB parent is down. Detach restores its state.
				if err := netlink.LinkSetUp(parent); err != nil {
					return err
				}
			}
			attrs := netlink.NewLinkAttrs()
			attrs.Name, attrs.Index, attrs.ParentIndex, attrs.Namespace = l.Name, l.Index, parent.Attrs().Index, netlink.NsFd(fd)
			err := netlink.LinkAdd(j.child(attrs, parent, l))
			if err != nil {
				err = fmt.Errorf("%s %s on %s: %w", childTypes[j.mode()], l.Name, parent.Attrs().Name, err)
			}
			if errors.Is(err, unix.EEXIST) { // Its VLAN has been taken since the plan was made.
				return &ConflictError{cause: err}
			}
			return err
		})
	})
}

func (j job) child(attrs netlink.LinkAttrs, parent netlink.Link, l *prepared.Link) netlink.Link {
	switch j.mode() {
	case v1alpha1.InterfaceIPvlan:
		return &netlink.IPVlan{LinkAttrs: attrs, Mode: netlink.IPVLAN_MODE_L2}
	case v1alpha1.InterfaceVLAN:
		return &netlink.Vlan{LinkAttrs: attrs, VlanId: l.VLAN}
	case v1alpha1.InterfaceIPoIB:
		attrs.Group = childGroup
		child := &netlink.IPoIB{LinkAttrs: attrs, Pkey: j.device.Interface.PKey, Mode: netlink.IPOIB_MODE_DATAGRAM}
		if ipoib, ok := parent.(*netlink.IPoIB); ok && child.Pkey == 0 {
			child.Pkey = ipoib.Pkey
		}
		return child
	default:
		return &netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE}
	}
}

func (j job) deleteChild(ctx context.Context, l *prepared.Link) error {
	var entered bool
	err := netns.DoIfExists(j.netns, func() error {
		entered = true
		return deleteLink(l.Name, childTypes[j.mode()])
	})
	if err != nil || entered || j.mode() != v1alpha1.InterfaceIPoIB {
		return err
	}
	return j.deleteLeftOver(ctx, l)
}

func deleteLink(name, kind string) error {
	link, err := netns.LinkByName(name)
	if errors.Is(err, unix.ENODEV) || err == nil && link.Type() != kind {
		return nil
	} else if err != nil {
		return err
	}
	return netlink.LinkDel(link)
}
