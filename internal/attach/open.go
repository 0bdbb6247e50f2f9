package attach

import (
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// From the kernel's rdma_netlink.h.
const (
	cmdCountResources = 9
	attrSummary       = 15
	attrSummaryEntry  = 16
	attrSummaryName   = 17
	attrSummaryCount  = 18
)

// DeviceUser describes one user who would lose a device if it were destroyed. It is empty for an idle device.
func DeviceUser(d inventory.Device) (string, error) {
	device, err := deviceNamed(d.Name)
	if err != nil || device == nil {
		return "", err
	}
	use, err := deviceUse(device.Attrs.Index, prepared.Want{Device: d, Isolate: true})
	if use != "" || err != nil {
		return use, err
	}
	messages, err := request(cmdCountResources, 0, nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device.Attrs.Index)))
	if err != nil {
		return "", fmt.Errorf("count the resources of %s: %w", d.Name, err)
	}
	for _, message := range messages {
		for _, entry := range nested(first(message, attrSummary), attrSummaryEntry) {
			name, count := unix.ByteSliceToString(first(entry, attrSummaryName)), first(entry, attrSummaryCount)
			if name == "ctx" && len(count) == 8 && binary.NativeEndian.Uint64(count) > 0 {
				return "a program has it open (see rdma resource show ctx)", nil
			}
		}
	}
	return "", nil
}

// KernelUser is DeviceUser for the kernel's own connections alone, such as those of the host's storage.
func KernelUser(d inventory.Device) (string, error) {
	device, err := deviceNamed(d.Name)
	if err != nil || device == nil {
		return "", err
	}
	qps, err := listResources(device.Attrs.Index, cmdListQPs, attrQPs)
	if err != nil {
		return "", fmt.Errorf("list the queue pairs of %s: %w", d.Name, err)
	}
	return kernelConnections(qps), nil
}
