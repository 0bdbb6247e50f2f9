package testhost

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Unreadable is the value of a counter that is listed, but cannot be read.
const Unreadable = "unreadable"

// PCIeMode is a speed in GT/s, or 0 for an unknown one, and a number of lanes.
type PCIeMode struct {
	GTs   float64
	Lanes int
}

// PCIeLink is what one end of a link shows.
type PCIeLink struct {
	Current, Max PCIeMode
	// ID, if set, replaces the vendor and device ID.
	ID string
}

// SetPCIe describes the link between a port and its child, whose ends can do different things.
func (m *Machine) SetPCIe(port, child string, portMax, childMax, current PCIeMode) {
	if m.PCIe == nil {
		m.PCIe = map[string]PCIeLink{}
	}
	m.PCIe[port] = PCIeLink{Current: current, Max: portMax}
	m.PCIe[child] = PCIeLink{Current: current, Max: childMax}
}

func (r *renderer) pcieLinks(m *Machine) {
	for _, f := range m.Functions {
		dir := f.Dir()
		for _, address := range slices.Backward(slices.Concat(f.Bridges, []string{f.Address})) {
			link, described := m.PCIe[address]
			if described {
				r.pcieLink(dir, link)
			}
			dir = filepath.Dir(dir)
		}
	}
}

func (r *renderer) pcieLink(dir string, link PCIeLink) {
	for which, mode := range map[string]PCIeMode{"current": link.Current, "max": link.Max} {
		speed := "Unknown"
		if mode.GTs > 0 {
			speed = fmt.Sprintf("%.1f GT/s PCIe", mode.GTs)
		}
		r.set(dir, which+"_link_speed", speed, which+"_link_width", strconv.Itoa(mode.Lanes))
	}
	vendor, device, replaced := strings.Cut(link.ID, ":")
	if replaced {
		r.set(dir, "vendor", "0x"+vendor, "device", "0x"+device)
	}
}

// counters makes an unreadable one a link to a directory, since no permission stops root.
func (r *renderer) counters(dir string, p *Port) {
	for name, value := range p.Counters {
		if value == Unreadable {
			r.link(filepath.Join(dir, name), dir)
		} else {
			r.set(dir, name, value)
		}
	}
}
