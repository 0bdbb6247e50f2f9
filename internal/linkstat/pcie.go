// Package linkstat reads what a scan of the host leaves out, because it is slow or asks the NIC: the PCIe links above a
// NIC, and the counters of its cable. It reads sysfs, and never writes.
package linkstat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// virtualPorts start the PCI IDs of the ports that hypervisors emulate: QEMU's own, its xio3130 and ioh3420, and those
// of VMware and Hyper-V. Their maximum is a setting, and says nothing of the slot that the card is really in.
var virtualPorts = []string{"1b36:", "104c:8232", "104c:8233", "8086:3420", "15ad:", "1414:"}

// pcieMode is a link's speed in GT/s and its number of lanes. Each is 0 if unknown.
type pcieMode struct {
	speed float64
	width int
}

func (m pcieMode) String() string { return fmt.Sprintf("%g GT/s x%d", m.speed, m.width) }

func (m pcieMode) known() bool { return m.speed > 0 && m.width > 0 }

// PCIe finds the nearest link between a NIC and its root that has trained below what both of its ends can do.
func PCIe(root string, link offer.Link) offer.Degradation {
	if link.PCI.Address == "" || link.Own != nil && link.Own.Function == inventory.VF {
		return offer.Degradation{}
	}
	bus := filepath.Join(root, "sys/bus/pci/devices")
	path := slices.Concat(link.PCI.Bridges, []string{link.PCI.Address})
	// Every other step is no link, but the inside of a switch, whose ports each have a speed of their own.
	for i := len(path) - 1; i > 0; i -= 2 {
		port, child := filepath.Join(bus, path[i-1]), filepath.Join(bus, path[i])
		current, possible := readMode(child, "current"), bestMode(port, child)
		if !current.known() || !possible.known() || current.speed >= possible.speed && current.width >= possible.width {
			continue
		}
		which := "its PCIe link to " + path[i-1]
		if i < len(path)-1 {
			which = fmt.Sprintf("the PCIe link from its switch %s to %s", path[i], path[i-1])
		}
		return offer.Degradation{Kind: offer.DegradedPCIe, Cause: fmt.Sprintf("%s runs at %s, where both ends can do %s", which, current, possible)}
	}
	return offer.Degradation{}
}

// bestMode is the lesser maximum of a link's two ends, so that a new card in an old slot is no fault.
func bestMode(port, child string) pcieMode {
	id := strings.ReplaceAll(text(port, "vendor")+":"+text(port, "device"), "0x", "")
	if slices.ContainsFunc(virtualPorts, func(prefix string) bool { return strings.HasPrefix(id, prefix) }) {
		return pcieMode{}
	}
	upper, lower := readMode(port, "max"), readMode(child, "max")
	return pcieMode{min(upper.speed, lower.speed), min(upper.width, lower.width)}
}

// readMode takes "current" or "max". A function without a link of its own shows an unknown speed, or 0, 63 or 255 lanes.
func readMode(dir, which string) pcieMode {
	mode := pcieMode{speed: leadingNumber(text(dir, which+"_link_speed"))}
	width, err := strconv.Atoi(text(dir, which+"_link_width"))
	if err == nil && width <= 32 {
		mode.width = width
	}
	return mode
}

// text is empty for a file that cannot be read.
func text(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(content))
}

// leadingNumber reads a value such as "16.0 GT/s PCIe". It is 0 for "Unknown".
func leadingNumber(value string) float64 {
	first, _, _ := strings.Cut(value, " ")
	number, err := strconv.ParseFloat(first, 64)
	if err != nil {
		return 0
	}
	return number
}
