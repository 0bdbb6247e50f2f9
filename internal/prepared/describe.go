package prepared

import (
	"fmt"
	"strings"
)

// Describe names the device and its interfaces as the host has them.
func (d *Device) Describe() string {
	known := []string{d.ID}
	for _, l := range d.Links {
		if l.Host.Name != "" {
			known = append(known, l.Host.Name)
		}
	}
	return fmt.Sprintf("%s (%s)", d.HostName, strings.Join(known, ", "))
}
