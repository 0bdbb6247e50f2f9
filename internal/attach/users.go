package attach

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Moving a device takes it from every user, and the kernel waits without limit for those of rdma_cm to let go. Moving
// its interface takes their addresses and GIDs.

// CheckUnused is the part of NewAttachment that needs no sandbox.
func CheckUnused(w prepared.Want) error {
	device, err := deviceNamed(w.Device.Name)
	if err != nil || device == nil {
		return err
	}
	return checkUnused(device.Attrs.Index, w)
}

// checkUnused refuses to move what the host depends on.
func checkUnused(index uint32, w prepared.Want) error {
	if !w.TakesInterfaces() && !w.Isolate {
		return nil
	}
	use, err := deviceUse(index, w)
	if use == "" && err == nil && w.TakesInterfaces() {
		use, err = interfaceUse(w.Device.Netdevs)
	}
	if use != "" {
		return fmt.Errorf("%s, so it stays: stop that, or give the device access: Shared or None in an RDMAPolicy", use)
	}
	return err
}

// deviceUse describes one use that a move would cut, or is empty.
func deviceUse(index uint32, w prepared.Want) (string, error) {
	qps, err := listResources(index, cmdListQPs, attrQPs)
	if err != nil {
		return "", fmt.Errorf("list queue pairs: %w", err)
	}
	ids, err := listResources(index, cmdListCMIDs, attrCMIDs)
	if err != nil {
		return "", fmt.Errorf("list rdma_cm's users: %w", err)
	}
	// On InfiniBand, plain verbs and the subnet manager do not need the interface.
	port, _ := w.Device.BestPort()
	cutsAll := w.Isolate || port.LinkLayer != inventory.InfiniBand
	if cutsAll && hasSubnetManager("/", w.Device.Name) {
		return "the host runs a subnet manager on it", nil
	}
	if use := kernelConnections(qps); use != "" {
		return use, nil
	}
	for _, id := range ids {
		// Every device has a copy of each listener on all addresses.
		if id.bound != "" {
			return fmt.Sprintf("%s uses it through rdma_cm, at %s (see rdma resource show cm_id)", id.owner(), id.bound), nil
		}
	}
	i := slices.IndexFunc(qps, func(qp resource) bool { return qp.module == "" })
	if cutsAll && i >= 0 {
		return qps[i].owner() + " has queue pairs on it (see rdma resource show qp)", nil
	}
	return "", nil
}

func kernelConnections(qps []resource) string {
	for _, qp := range qps {
		// IPoIB's connections belong to the device's own interface.
		if qp.module != "" && qp.module != "ib_ipoib" && qp.connected {
			return fmt.Sprintf("the host's kernel has connections on it (through %s), as NVMe-oF or NFS would", qp.module)
		}
	}
	return ""
}

// resource is a queue pair or an rdma_cm ID.
type resource struct {
	// module is empty for a program's. We are in a PID namespace of our own, so the kernel does not name that.
	module string
	// connected is true for a reliable connection's queue pair.
	connected bool
	// bound is an ID's address, unless that is a wildcard.
	bound string
}

func (r resource) owner() string {
	if r.module == "" {
		return "a program on the host"
	}
	return "the host's kernel module " + r.module
}

// listResources takes the attribute of the kernel's table. That of an entry comes next.
func listResources(index uint32, command int, table uint16) ([]resource, error) {
	messages, err := netns.Dump(func() ([][]byte, error) {
		return request(command, unix.NLM_F_DUMP, nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(index)))
	})
	var all []resource
	for _, message := range messages {
		for _, entry := range nested(first(message, table), table+1) {
			all = append(all, resource{
				module:    unix.ByteSliceToString(first(entry, attrKernelName)),
				connected: slices.Equal(first(entry, attrQPType), []byte{qpTypeRC}),
				bound:     boundAddress(first(entry, attrSourceAddress)),
			})
		}
	}
	return all, err
}

// boundAddress reads a sockaddr_storage. rdma_cm treats a loopback address as a wildcard.
func boundAddress(sockaddr []byte) string {
	if len(sockaddr) < unix.SizeofSockaddrInet6 {
		return ""
	}
	var addr netip.Addr
	port := binary.BigEndian.Uint16(sockaddr[2:])
	switch binary.NativeEndian.Uint16(sockaddr) {
	case unix.AF_INET:
		addr = netip.AddrFrom4([4]byte(sockaddr[4:]))
	case unix.AF_INET6, unix.AF_IB: // A GID stands where an IPv6 address does.
		addr = netip.AddrFrom16([16]byte(sockaddr[8:]))
	}
	if !addr.IsValid() || addr.IsUnspecified() || addr.IsLoopback() {
		return ""
	}
	if binary.NativeEndian.Uint16(sockaddr) == unix.AF_IB {
		return addr.String()
	}
	return netip.AddrPortFrom(addr, port).String()
}

// hasSubnetManager looks for the bit IsSM, which a port has while its issm node is open.
func hasSubnetManager(root, device string) bool {
	const isSM = 1 << 1
	dir := filepath.Join(root, "sys/class/infiniband", device, "ports")
	ports, _ := os.ReadDir(dir) // A device that has gone has no user.
	return slices.ContainsFunc(ports, func(port os.DirEntry) bool {
		content, _ := os.ReadFile(filepath.Join(dir, port.Name(), "cap_mask"))
		mask, _ := strconv.ParseUint(strings.TrimSpace(string(content)), 0, 32)
		return mask&isSM != 0
	})
}

// interfaceUse is like deviceUse.
func interfaceUse(names []string) (string, error) {
	links, err := netns.Links()
	if err != nil {
		return "", err
	}
	for _, name := range names {
		route, err := multipathThrough(name)
		if err != nil {
			return "", err
		}
		if route != "" {
			return fmt.Sprintf("%s is one next hop of the host's route to %s", name, route), nil
		}
		child := partitionOf(links, name)
		if child != "" {
			return fmt.Sprintf("the host has the IPoIB child %s on it", child), nil
		}
	}
	return "", nil
}

// partitionOf names an IPoIB child that the host has made. Unlike other children, these have no link in sysfs.
func partitionOf(links []netlink.Link, name string) string {
	parent := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == name })
	for _, link := range links {
		a := link.Attrs()
		if parent >= 0 && isIPoIBChild(link) && a.ParentIndex == links[parent].Attrs().Index && a.Group != childGroup {
			return a.Name
		}
	}
	return ""
}
