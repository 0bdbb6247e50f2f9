package survey

import (
	"encoding/binary"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

// The message is laid out as by rtnl_fill_vfinfo. A GUID follows the VF's index and four bytes of padding, in the
// host's byte order.
func TestGUIDsAreReadAsTheKernelSendsThem(t *testing.T) {
	const vfInfo, vfMAC, nodeGUID, portGUID = 1, 1, 10, 11
	list := nl.NewRtAttr(unix.IFLA_VFINFO_LIST, nil)
	for index, guid := range []uint64{0, 0x0211223344556677, 1} {
		number := binary.NativeEndian.AppendUint32(nil, uint32(index))
		withGUID := func(guid uint64) []byte {
			return binary.NativeEndian.AppendUint64(append(number[:4:4], 0, 0, 0, 0), guid)
		}
		info := list.AddRtAttr(vfInfo, nil)
		info.AddRtAttr(vfMAC, append(number[:4:4], "the PF's own IPoIB address......"...))
		info.AddRtAttr(portGUID, withGUID(7))
		info.AddRtAttr(nodeGUID, withGUID(guid))
	}
	pf := sriov.PF{InfiniBand: true, VFs: []sriov.VF{{Identity: "from sysfs"}, {Identity: "from sysfs"}}}
	takeIdentities(&pf, list.Serialize())
	if pf.VFs[0].Identity != "from sysfs" || pf.VFs[1].Identity != "0211223344556677" {
		t.Errorf("got %+v", pf.VFs)
	}
}
