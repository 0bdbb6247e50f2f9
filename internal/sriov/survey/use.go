package survey

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const elsewhere = "is in another network namespace"

// use says what sysfs shows of a VF's users. It is empty for an idle one.
func (x index) use(address string) string {
	driver := x.functions[address].Driver
	if handsOver(driver) {
		return "is bound to " + driver
	}
	// The directory exists for as long as the function has an interface in any namespace.
	visible, err := os.ReadDir(filepath.Join(x.Root, "sys/bus/pci/devices", address, "net"))
	if err == nil && len(visible) == 0 {
		return elsewhere
	}
	for _, n := range x.netdevs[address] {
		if use := x.netdevUse(n); use != "" {
			return use
		}
	}
	for _, d := range x.devices[address] {
		if d.Hidden {
			return elsewhere
		}
		for _, port := range d.Ports {
			if slices.ContainsFunc(port.GIDs, func(g inventory.GID) bool { return g.Foreign }) {
				return "has a child interface in another network namespace"
			}
		}
	}
	return ""
}

// handsOver tells whether a driver gives its device to a VM or a program.
func handsOver(driver string) bool {
	return slices.ContainsFunc([]string{"vfio", "uio", "pci-stub", "pciback"}, func(part string) bool { return strings.Contains(driver, part) })
}

func (x index) netdevUse(n inventory.Netdev) string {
	for _, prefix := range n.Addresses {
		// The kernel gives a link-local IPv6 address to every interface that is up.
		if address := prefix.Addr(); address.Is4() || !address.IsLinkLocalUnicast() {
			return "has the address " + address.String()
		}
	}
	master, err := os.Readlink(filepath.Join(x.Root, "sys/class/net", n.Name, "master"))
	if err == nil {
		return "is a port of " + filepath.Base(master)
	}
	for _, upper := range x.Host.Netdevs {
		if slices.Contains(upper.Lower, n.Name) {
			return "has the interface " + upper.Name + " on top"
		}
	}
	return ""
}
