package attach

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func writeFiles(t *testing.T, files map[string]string) (root string) {
	root = t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestASubnetManagerShowsOnAnyPort(t *testing.T) {
	for mask, want := range map[string]bool{"0xa651e848": false, "0xa651e84a": true, "": false} {
		root := writeFiles(t, map[string]string{
			"sys/class/infiniband/mlx4_0/ports/1/cap_mask": "0x02514868", "sys/class/infiniband/mlx4_0/ports/2/cap_mask": mask,
		})
		if hasSubnetManager(root, "mlx4_0") != want {
			t.Errorf("with the mask %q, want %t", mask, want)
		}
	}
}

func TestAWildcardIsBoundToNoDevice(t *testing.T) {
	for _, tc := range []struct {
		family     uint16
		addr, want string
	}{
		{unix.AF_INET, "10.0.0.5", "10.0.0.5:987"}, {unix.AF_INET6, "fd00::5", "[fd00::5]:987"}, {unix.AF_IB, "fe80::5", "fe80::5"},
		{unix.AF_INET, "0.0.0.0", ""}, {unix.AF_INET, "127.0.0.1", ""}, {unix.AF_INET6, "::", ""}, {unix.AF_IB, "::", ""}, {unix.AF_UNSPEC, "::", ""},
	} {
		sockaddr := make([]byte, 128)
		binary.NativeEndian.PutUint16(sockaddr, tc.family)
		binary.BigEndian.PutUint16(sockaddr[2:], 987)
		offset := 8
		if tc.family == unix.AF_INET {
			offset = 4
		}
		copy(sockaddr[offset:], netip.MustParseAddr(tc.addr).AsSlice())
		if got := boundAddress(sockaddr); got != tc.want {
			t.Errorf("%s is bound to %q, want %q", tc.addr, got, tc.want)
		}
	}
}

func TestOnlyOurIPoIBChildrenAreLeftOver(t *testing.T) {
	const prefix, guid = ":fe:80:00:00:00:00:00:00", ":b8:3f:d2:03:00:11:22:33"
	link := func(name string, index, parent int, group uint32, address string) netlink.Link {
		mac, err := net.ParseMAC(address)
		if err != nil {
			t.Fatal(err)
		}
		return &netlink.IPoIB{LinkAttrs: netlink.LinkAttrs{Name: name, Index: index, ParentIndex: parent, Group: group, HardwareAddr: mac}}
	}
	links := []netlink.Link{
		link("ib0", 2, 0, 0, "00:00:10:01"+prefix+guid),
		link("rdma0", 3, 2, childGroup, "00:00:10:02"+prefix+guid),
		link("dev4", 4, 2, 0, "80:00:10:03"+prefix+guid),
		link("ib0.8001", 5, 2, 0, "00:00:10:04"+prefix+guid),
		link("another-port", 7, 6, 0, "00:00:10:03"+prefix+":b8:3f:d2:03:00:11:22:34"),
		&netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: "macvlan", Index: 8, ParentIndex: 2, Group: childGroup}},
	}
	for recorded, want := range map[string]string{
		"":                            "rdma0",
		"00:00:10:03" + prefix + guid: "rdma0 dev4",
		"00:00:10:01" + prefix + guid: "rdma0",
	} {
		var names []string
		for _, l := range leftOver(links, recorded) {
			names = append(names, l.Attrs().Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("with the address %q, it would delete %q, want %q", recorded, got, want)
		}
	}
	if ours, hosts := partitionOf(links[:2], "ib0"), partitionOf(links, "ib0"); ours != "" || hosts != "dev4" {
		t.Errorf("a move would be refused for %q, and for %q", ours, hosts)
	}
}

func TestAnIPoIBChildNeedsItsCarrier(t *testing.T) {
	for carrier, want := range map[string]string{"1": "", "0": "in partition 0x8007,"} {
		root := writeFiles(t, map[string]string{"sys/class/net/rdma0/carrier": carrier, "sys/class/net/rdma0/pkey": "0x8007"})
		got := missingCarrier(root, "rdma0")
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("with the carrier %s: %q", carrier, got)
		}
	}
}
