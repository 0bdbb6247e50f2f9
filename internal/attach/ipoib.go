package attach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Other children die with their namespace. The kernel hands an IPoIB child to the host instead.

// childGroup is the link group of the IPoIB children that we make. They are made inside pods, so one on the host is
// left over, whatever became of its record.
const childGroup = 0x72646d61

func isIPoIBChild(link netlink.Link) bool {
	a := link.Attrs()
	return link.Type() == "ipoib" && a.ParentIndex != 0 && a.ParentIndex != a.Index
}

// deleteLeftOver deletes the children that have landed on the host, once the kernel has finished with their namespaces.
// It waits once for all of a pod's children: a claim that needed a turn for each might never get them all in time.
func (j job) deleteLeftOver(ctx context.Context, l *prepared.Link) error {
	sweep := func() error {
		*j.ended = true
		links, err := netns.Links()
		return errors.Join(err, deleteLinks(leftOver(links, l.MAC)))
	}
	if *j.ended {
		return sweep()
	}
	ctx, cancel := context.WithTimeout(ctx, returnTimeout)
	defer cancel()
	return netns.WhileNoneEnds(ctx, sweep)
}

// deleteLinks passes over those that have gone, since another pod's sweep may have listed the same ones.
func deleteLinks(links []netlink.Link) error {
	var errs []error
	for _, link := range links {
		err := netlink.LinkDel(link)
		if !errors.Is(err, unix.ENODEV) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// leftOver also knows a child by its recorded hardware address, since a63c70f set no group.
func leftOver(links []netlink.Link, recorded string) []netlink.Link {
	address, _ := net.ParseMAC(recorded) // None is recorded until the child has been set up.
	return slices.DeleteFunc(slices.Clone(links), func(link netlink.Link) bool {
		ours := link.Attrs().Group == childGroup || sameQueuePair(link.Attrs().HardwareAddr, address)
		return !ours || !isIPoIBChild(link)
	})
}

// sameQueuePair compares the queue pair's number and the port's GUID. The flags and the subnet prefix can change.
func sameQueuePair(a, b net.HardwareAddr) bool {
	const length = 20
	return len(a) == length && len(b) == length && slices.Equal(a[1:4], b[1:4]) && slices.Equal(a[12:], b[12:])
}

// missingCarrier says why a child cannot send, or is empty. It opens without error in a partition that its port lacks.
func missingCarrier(root, name string) string {
	dir := filepath.Join(root, "sys/class/net", name)
	carrier, _ := os.ReadFile(filepath.Join(dir, "carrier")) // It cannot be read while the interface is down.
	if strings.TrimSpace(string(carrier)) == "1" {
		return ""
	}
	pkey, _ := os.ReadFile(filepath.Join(dir, "pkey"))
	return fmt.Sprintf("%s has no carrier: have the subnet manager put the port in partition %s, with IPoIB on, or correct the rule's pkey",
		name, strings.TrimSpace(string(pkey)))
}
