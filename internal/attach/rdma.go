package attach

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// From the kernel's rdma_netlink.h: what the netlink library lacks.
const (
	cmdGetPort        = 5
	cmdListQPs        = 10
	cmdListCMIDs      = 11
	cmdGetCharDev     = 15
	attrQPs           = 19
	attrQPType        = 26
	attrKernelName    = 29
	attrCMIDs         = 30
	attrSourceAddress = 33
	attrNetdev        = 50
	attrCharDev       = 69
	qpTypeRC          = 2
)

// findDevice returns nil if the thread's namespace has no such device.
func findDevice(match func(netlink.RdmaLinkAttrs) bool) (*netlink.RdmaLink, error) {
	devices, err := netns.Dump(netlink.RdmaLinkList)
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	i := slices.IndexFunc(devices, func(d *netlink.RdmaLink) bool { return match(d.Attrs) })
	if i >= 0 {
		return devices[i], nil
	}
	return nil, nil
}

func deviceNamed(name string) (*netlink.RdmaLink, error) {
	return findDevice(func(a netlink.RdmaLinkAttrs) bool { return a.Name == name })
}

// podDevice finds the device that the pod uses, by index where it can: names change, and repeat across namespaces.
func (j job) podDevice() (*netlink.RdmaLink, error) {
	if j.device.Recreated {
		return deviceNamed(j.device.PodName)
	}
	return findDevice(func(a netlink.RdmaLinkAttrs) bool { return a.Index == j.device.Index })
}

func (j job) moveDevice(context.Context) error {
	device, err := j.podDevice()
	if err != nil {
		return err
	} else if device == nil {
		return errors.New("the device has left the host")
	}
	return netns.WithFD(j.netns, func(fd int) error {
		err := netlink.RdmaLinkSetNsFd(device, uint32(fd))
		if errors.Is(err, unix.EOPNOTSUPP) {
			return fmt.Errorf("this kernel's driver cannot change the device's namespace; use a newer kernel or shared netns mode: %w", err)
		}
		return err
	})
}

func (j job) returnDevice(context.Context) error {
	return netns.WithFD(netns.Host, func(host int) error {
		return netns.DoIfExists(j.netns, func() error {
			device, err := j.podDevice()
			if err != nil || device == nil {
				return err
			}
			return netlink.RdmaLinkSetNsFd(device, uint32(host))
		})
	})
}

// waitForDevice waits until the device is on the host, where the kernel puts it if the pod's namespace has ended.
func (j job) waitForDevice(ctx context.Context) error {
	name, lastSign := j.device.HostName, time.Now()
	return poll(ctx, returnTimeout, errStillHeld, func() (bool, error) {
		device, err := findDevice(func(a netlink.RdmaLinkAttrs) bool { return a.Index == j.device.Index || a.Name == name })
		switch {
		case err != nil:
			return false, err
		case device == nil:
			if j.mayBeHidden() {
				lastSign = time.Now()
			}
			return time.Since(lastSign) > moveTime, nil // It has been unplugged.
		case device.Attrs.Name != name: // udev renames a device that comes back.
			return true, j.unlessRefused(ctx, "rename it from "+device.Attrs.Name, netlink.RdmaLinkSetName(device, name))
		}
		return true, nil
	})
}

// moveTime is longer than the kernel takes to move a device, during which it has no uverbs entry.
const moveTime = 10 * time.Second

var errStillHeld = errors.New("it has not come back from the pod's deleted network namespace: some process or mount still holds that namespace")

// mayBeHidden tells whether the device's parent has an RDMA device in another namespace. Such a device keeps its
// uverbs entry. A pod may have renamed it, but all soft devices have one parent, so only their name tells them apart.
func (j job) mayBeHidden() bool {
	entries, _ := filepath.Glob(filepath.Join(j.device.Parent, "infiniband_verbs/*/ibdev"))
	return slices.ContainsFunc(entries, func(path string) bool {
		content, _ := os.ReadFile(path)
		name := strings.TrimSpace(string(content))
		_, err := os.Stat(filepath.Join(j.device.Parent, "infiniband", name))
		return err != nil && (j.device.Soft == "" || name == j.device.HostName)
	})
}

// parentOf is the sysfs directory of the hardware behind a visible device.
func parentOf(name string) (string, error) {
	dir, err := filepath.EvalSymlinks(filepath.Join("/sys/class/infiniband", name))
	return filepath.Dir(filepath.Dir(dir)), err
}

// DeleteDevice deletes a soft device, if it exists. It returns netns.ErrEnding rather than risk the kernel's panic.
func DeleteDevice(ctx context.Context, name string) error {
	device, err := deviceNamed(name)
	if err != nil || device == nil {
		return err
	}
	remove := func() error {
		_, err := request(nl.RDMA_NLDEV_CMD_DELLINK, 0, nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device.Attrs.Index)))
		return err
	}
	mode, _ := netlink.RdmaSystemGetNetnsMode() // If it is unknown, take it to be shared.
	if mode == "exclusive" {
		err = remove()
	} else {
		ctx, cancel := context.WithTimeout(ctx, returnTimeout)
		defer cancel()
		err = netns.WhileNoneEnds(ctx, remove)
	}
	if err == nil {
		return nil
	}
	// The kernel may have been deleting it already, because its interface left.
	still, listErr := deviceNamed(name)
	if still == nil && listErr == nil {
		return nil
	}
	return fmt.Errorf("delete %s: %w", name, err)
}

// RenameDevice gives the host's device named from the name to.
func RenameDevice(from, to string) error {
	device, err := deviceNamed(from)
	if err != nil || device == nil {
		return err
	}
	if err := netlink.RdmaLinkSetName(device, to); err != nil {
		return fmt.Errorf("rename %s to %s: %w", from, to, err)
	}
	return nil
}

// softParent returns the interface of a soft device that the host can see.
func softParent(name string) string {
	parent, _ := os.ReadFile(filepath.Join("/sys/class/infiniband", name, "parent"))
	return strings.TrimSpace(string(parent))
}

// sitsOn tells whether a soft device is on this interface. The name is not enough, since another namespace may have
// one of the same name. The kernel gives a port's interface only to those who ask from that interface's namespace.
func sitsOn(device netlink.RdmaLinkAttrs, link netlink.Link) bool {
	if softParent(device.Name) != link.Attrs().Name {
		return false
	}
	// This fails for a device that is being deleted.
	messages, err := request(cmdGetPort, 0, nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device.Index)),
		nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(1)))
	return err == nil && len(messages) > 0 && len(nested(messages[0], attrNetdev)) > 0
}

func shortHash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:5])
}

func podDeviceName(sandboxID, link string) string {
	return offer.PodDevicePrefix + shortHash(sandboxID, link)
}

func request(command, flags int, attrs ...*nl.RtAttr) ([][]byte, error) {
	req := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|command, unix.NLM_F_ACK|flags)
	for _, attr := range attrs {
		req.AddData(attr)
	}
	return req.Execute(unix.NETLINK_RDMA, 0)
}

// LoadClient asks about a kind of char device, which makes the kernel load its module.
func LoadClient(kind string) error {
	_, err := request(cmdGetCharDev, 0, nl.NewRtAttr(attrCharDev, nl.ZeroTerminated(kind)))
	// A module whose nodes belong to devices has no answer without one.
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("load the module for %s: %w", kind, err)
	}
	return nil
}

// first returns the value of an attribute, or nil.
func first(data []byte, kind uint16) []byte {
	values := nested(data, kind)
	if len(values) == 0 {
		return nil
	}
	return values[0]
}

// nested returns the values of the attributes of one type.
func nested(data []byte, kind uint16) [][]byte {
	attrs, _ := nl.ParseRouteAttr(data)
	var values [][]byte
	for _, a := range attrs {
		if a.Attr.Type&nl.NLA_TYPE_MASK == kind {
			values = append(values, a.Value)
		}
	}
	return values
}
