package netns

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
)

// named matches the namespaces of pods, and those that ip netns has made.
const named = "/var/run/netns/*"

// Children describes, for each interface of the host that has any, one of its children in a named namespace. The host's
// sysfs and netlink show nothing of those, and the kernel deletes them with their parent.
func Children() (map[string]string, error) {
	host, err := Open(Host)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	parents, err := Links()
	if err != nil {
		return nil, err
	}
	children := map[string]string{}
	paths, _ := filepath.Glob(named) // The pattern is valid.
	for _, path := range paths {
		links, hostID, err := linksAt(path, host)
		if err != nil {
			return nil, fmt.Errorf("look for child interfaces in %s: %w", path, err)
		}
		for _, link := range links {
			for _, parent := range parents {
				if isChild(link, parent, hostID) {
					children[parent.Attrs().Name] = fmt.Sprintf("%s in network namespace %s", link.Attrs().Name, filepath.Base(path))
				}
			}
		}
	}
	return children, nil
}

// linksAt also gives the ID by which a namespace knows the host's, or -1. It lists nothing for the host's own.
func linksAt(path string, host *os.File) (links []netlink.Link, hostID int, err error) {
	own, err := host.Stat()
	if err != nil {
		return nil, -1, err
	}
	other, err := os.Stat(path)
	if err == nil && os.SameFile(own, other) {
		return nil, -1, nil
	}
	err = DoIfExists(path, func() (err error) {
		links, err = Links() // This makes the kernel assign the ID.
		if err != nil {
			return err
		}
		hostID, err = netlink.GetNetNsIdByFd(int(host.Fd()))
		return err
	})
	return links, hostID, err
}

// isChild takes a link of another namespace than the parent's.
func isChild(link, parent netlink.Link, hostID int) bool {
	l, p := link.Attrs(), parent.Attrs()
	if link.Type() != "ipoib" {
		return hostID >= 0 && l.NetNsID == hostID && l.ParentIndex == p.Index
	}
	// IPoIB does not say in which namespace a child's parent is, but both addresses end in the port's GUID.
	const length, guid = 20, 12
	return len(l.HardwareAddr) == length && len(p.HardwareAddr) == length && bytes.Equal(l.HardwareAddr[guid:], p.HardwareAddr[guid:])
}
