package provision

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Kernel is what VFs needs of a host, besides reading its sysfs. No InfiniBand card can be emulated, so tests put a
// model of one here.
type Kernel interface {
	// Write sets an attribute, by its path under /sys.
	Write(path, value string) error
	// SetMAC, SetNodeGUID and SetPortGUID take the PF's interface. A VF reads these when its driver binds. Each
	// is a request of its own, since the kernel ignores a port GUID that comes beside a node GUID.
	SetMAC(netdev string, vf int, mac net.HardwareAddr) error
	SetNodeGUID(netdev string, vf int, guid net.HardwareAddr) error
	SetPortGUID(netdev string, vf int, guid net.HardwareAddr) error
	// FollowLink sets a VF's link state to auto.
	FollowLink(netdev string, vf int) error
	// Ask is that of package survey, Children that of netns, and the rest are those of attach.
	Ask(*sriov.PF)
	Children() (map[string]string, error)
	DeviceUser(inventory.Device) (string, error)
	KernelUser(inventory.Device) (string, error)
	DeleteDevice(ctx context.Context, name string) error
}

// Linux is the kernel that the process runs on.
type Linux struct{}

func (Linux) Write(path, value string) error {
	file, err := os.OpenFile("/sys/"+path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func (Linux) SetMAC(netdev string, vf int, mac net.HardwareAddr) error {
	return onLink(netdev, func(pf netlink.Link) error { return netlink.LinkSetVfHardwareAddr(pf, vf, mac) })
}

func (Linux) SetNodeGUID(netdev string, vf int, guid net.HardwareAddr) error {
	return onLink(netdev, func(pf netlink.Link) error { return netlink.LinkSetVfNodeGUID(pf, vf, guid) })
}

func (Linux) SetPortGUID(netdev string, vf int, guid net.HardwareAddr) error {
	return onLink(netdev, func(pf netlink.Link) error { return netlink.LinkSetVfPortGUID(pf, vf, guid) })
}

func (Linux) FollowLink(netdev string, vf int) error {
	return onLink(netdev, func(pf netlink.Link) error { return netlink.LinkSetVfState(pf, vf, netlink.VF_LINK_STATE_AUTO) })
}

func (Linux) Ask(pf *sriov.PF) { survey.Ask(pf) }

func (Linux) DeviceUser(d inventory.Device) (string, error) { return attach.DeviceUser(d) }

func (Linux) KernelUser(d inventory.Device) (string, error) { return attach.KernelUser(d) }

func (Linux) Children() (map[string]string, error) { return netns.Children() }

func (Linux) DeleteDevice(ctx context.Context, name string) error {
	return attach.DeleteDevice(ctx, name)
}

func onLink(name string, change func(netlink.Link) error) error {
	link, err := netns.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find interface %q: %w", name, err)
	}
	return change(link)
}
