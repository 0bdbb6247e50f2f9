package netns

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The netlink library's own lookups ask about every VF of every PF. On mlx5 each costs a firmware command under the
// kernel's RTNL lock, and above about 215 VFs the answer no longer fits the library's buffer.

// skipStats is RTEXT_FILTER_SKIP_STATS. Any mask makes the kernel size its answer by the largest interface.
const skipStats = 1 << 3

// Links lists the interfaces of the thread's namespace.
func Links() ([]netlink.Link, error) {
	links, err := Dump(func() ([]netlink.Link, error) { return getLinks(unix.NLM_F_DUMP, 0) })
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	return links, nil
}

// LinkByName returns an error that is unix.ENODEV if there is no such interface.
func LinkByName(name string) (netlink.Link, error) {
	return getLink(0, nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
}

// LinkByIndex is like LinkByName.
func LinkByIndex(index int) (netlink.Link, error) { return getLink(index) }

func getLink(index int, attrs ...*nl.RtAttr) (netlink.Link, error) {
	links, err := getLinks(unix.NLM_F_ACK, index, attrs...)
	if err != nil {
		return nil, err
	}
	if len(links) == 0 {
		return nil, unix.ENODEV
	}
	return links[0], nil
}

func getLinks(flags, index int, attrs ...*nl.RtAttr) ([]netlink.Link, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, flags)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStats)))
	for _, attr := range attrs {
		request.AddData(attr)
	}
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil {
		return nil, err
	}
	links := make([]netlink.Link, len(messages))
	for i, message := range messages {
		links[i], err = netlink.LinkDeserialize(nil, message)
		if err != nil {
			return nil, err
		}
	}
	return links, nil
}

// Dump repeats a netlink listing that a concurrent change has interrupted.
func Dump[T any](list func() (T, error)) (T, error) {
	for range 20 {
		result, err := list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return result, err
		}
	}
	return list()
}
