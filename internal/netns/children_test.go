package netns

import (
	"net"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestWhichLinksAreChildren(t *testing.T) {
	ipoib := func(queuePair, guid string) netlink.Link {
		address, err := net.ParseMAC("00:00:10:" + queuePair + ":fe:80:00:00:00:00:00:00:02:11:22:33:44:55:66:" + guid)
		if err != nil {
			t.Fatal(err)
		}
		return &netlink.IPoIB{LinkAttrs: netlink.LinkAttrs{Index: 7, ParentIndex: 7, NetNsID: -1, HardwareAddr: address}}
	}
	macvlan := func(parent, namespace int) netlink.Link {
		return &netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{ParentIndex: parent, NetNsID: namespace}}
	}
	vf := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 7}}
	for _, tc := range []struct {
		name         string
		link, parent netlink.Link
		hostID       int
		want         bool
	}{
		{"a macvlan", macvlan(7, 0), vf, 0, true},
		{"of another interface", macvlan(8, 0), vf, 0, false},
		{"of an interface of another namespace", macvlan(7, 1), vf, 0, false},
		{"of an interface of its own namespace", macvlan(7, -1), vf, -1, false},
		{"a partition", ipoib("02", "01"), ipoib("01", "01"), -1, true},
		{"of another port", ipoib("02", "02"), ipoib("01", "01"), 0, false},
		{"beside Ethernet", ipoib("02", "01"), vf, 0, false},
	} {
		if got := isChild(tc.link, tc.parent, tc.hostID); got != tc.want {
			t.Errorf("%s: got %t", tc.name, got)
		}
	}
}
