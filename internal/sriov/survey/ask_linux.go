package survey

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

// Ask adds what only netlink tells of a PF of this host: the mode of its switch, and the identities that are set on it
// for its VFs, whether or not those have taken them up. That can cost a firmware command for each VF, so ask only
// before a change. Where the kernel gives no answer, what sysfs has shown stands.
func Ask(pf *sriov.PF) {
	pf.Asked = true
	device, err := netlink.DevLinkGetDeviceByName("pci", pf.Address)
	if err == nil && device.Attrs.Eswitch.Mode == "switchdev" {
		pf.Switchdev = true
	}
	if len(pf.VFs) == 0 || pf.Netdev == "" {
		return
	}
	// Without their counters, 256 VFs fit the library's buffer.
	const withVFs, skipStats = 1 << 0, 1 << 3
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(withVFs|skipStats)))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(pf.Netdev)))
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err == nil && len(messages) > 0 {
		takeIdentities(pf, messages[0][unix.SizeofIfInfomsg:])
	}
}

// takeIdentities reads a link's attributes. The library's parser drops GUIDs. A zero says nothing, since a driver may
// report that for an identity that is set.
func takeIdentities(pf *sriov.PF, link []byte) {
	for _, list := range values(link, unix.IFLA_VFINFO_LIST) {
		for _, info := range values(list, nl.IFLA_VF_INFO) {
			index, identity := identityIn(info, pf.InfiniBand)
			if index < len(pf.VFs) && strings.Trim(identity, "0") != "" {
				pf.VFs[index].Identity = identity
			}
		}
	}
}

// identityIn does not take an InfiniBand VF's IFLA_VF_MAC, in which IPoIB puts the PF's own address.
func identityIn(info []byte, infiniBand bool) (index int, identity string) {
	for _, value := range values(info, nl.IFLA_VF_IB_NODE_GUID) {
		if infiniBand && len(value) >= nl.SizeofVfGUID {
			guid := nl.DeserializeVfGUID(value)
			return int(guid.Vf), fmt.Sprintf("%016x", guid.GUID)
		}
	}
	for _, value := range values(info, nl.IFLA_VF_MAC) {
		if !infiniBand && len(value) >= nl.SizeofVfMac {
			mac := nl.DeserializeVfMac(value)
			return int(mac.Vf), hex.EncodeToString(mac.Mac[:6])
		}
	}
	return 0, ""
}

func values(data []byte, kind uint16) [][]byte {
	attrs, _ := nl.ParseRouteAttr(data) // What cannot be parsed has no values.
	var found [][]byte
	for _, a := range attrs {
		if a.Attr.Type&nl.NLA_TYPE_MASK == kind {
			found = append(found, a.Value)
		}
	}
	return found
}

// permanentAddress is empty before Linux 5.6, and for a NIC that has none.
func permanentAddress(netdev string) string {
	link, err := netns.LinkByName(netdev)
	if err != nil {
		return ""
	}
	return hex.EncodeToString(link.Attrs().PermHWAddr)
}
