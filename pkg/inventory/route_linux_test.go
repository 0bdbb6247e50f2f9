package inventory

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// message is a route as the kernel dumps it. Table and type default to main and unicast.
func message(header unix.RtMsg, attributes ...*nl.RtAttr) []byte {
	if header.Table == 0 {
		header.Table = unix.RT_TABLE_MAIN
	}
	if header.Type == 0 {
		header.Type = unix.RTN_UNICAST
	}
	data := slices.Clone((&nl.RtMsg{RtMsg: header}).Serialize())
	for _, a := range attributes {
		data = append(data, a.Serialize()...)
	}
	return data
}

func TestUplinksFromNetlink(t *testing.T) {
	names := map[int]string{1: "lo", 2: "a", 3: "b", 4: "c"}
	via := func(index uint32) *nl.RtAttr { return nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(index)) }
	metric := func(value uint32) *nl.RtAttr { return nl.NewRtAttr(unix.RTA_PRIORITY, nl.Uint32Attr(value)) }
	preference := func(bits byte) *nl.RtAttr { return nl.NewRtAttr(unix.RTA_PREF, []byte{bits}) }
	var hops []byte
	for _, index := range []int32{2, 3} {
		gateway := nl.NewRtAttr(unix.RTA_GATEWAY, []byte{192, 0, 2, 1})
		hop := &nl.RtNexthop{RtNexthop: unix.RtNexthop{Ifindex: index}, Children: []nl.NetlinkRequestData{gateway}}
		hops = append(hops, hop.Serialize()...)
	}
	ipv4, ipv6 := unix.RtMsg{Family: unix.AF_INET}, unix.RtMsg{Family: unix.AF_INET6}
	advertised := unix.RtMsg{Family: unix.AF_INET6, Protocol: unix.RTPROT_RA}
	for name, c := range map[string]struct {
		messages [][]byte
		want     string
	}{
		"multipath and a standby": {[][]byte{message(ipv4, nl.NewRtAttr(unix.RTA_MULTIPATH, hops)), message(ipv4, via(4), metric(9))}, "[a b c] [c]"},
		"advertised beside IPv4":  {[][]byte{message(ipv4, via(2), metric(100)), message(advertised, via(3), metric(1))}, "[a] []"},
		"configured IPv6":         {[][]byte{message(ipv4, via(2)), message(ipv6, via(3), metric(1024))}, "[a b] []"},
		"the preferred router":    {[][]byte{message(advertised, via(2), preference(3)), message(advertised, via(3), preference(0))}, "[b] []"},
		"what is no way out": {[][]byte{
			message(unix.RtMsg{Family: unix.AF_INET, Table: 100}, via(2)),
			message(unix.RtMsg{Family: unix.AF_INET, Dst_len: 8}, via(2)),
			message(unix.RtMsg{Family: unix.AF_INET, Type: unix.RTN_BLACKHOLE}),
			message(unix.RtMsg{Family: unix.AF_INET6, Src_len: 64}, via(2)),
			message(ipv4, via(1)),
			message(advertised, via(4), metric(1024)),
		}, "[c] []"},
	} {
		routes, err := parseRoutes(c.messages, names)
		if got := fmt.Sprint(chooseUplinks(t.TempDir(), routes)); got != c.want || err != nil {
			t.Errorf("%s: got %s and error %v, want %s", name, got, err, c.want)
		}
	}
}

func TestGatewaysFromNetlink(t *testing.T) {
	via := func(index uint32) *nl.RtAttr { return nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(index)) }
	gateway := func(text string) *nl.RtAttr {
		return nl.NewRtAttr(unix.RTA_GATEWAY, netip.MustParseAddr(text).AsSlice())
	}
	var hops []byte
	for index, text := range map[int32]string{2: "10.0.0.1", 3: "10.1.0.1"} {
		hop := &nl.RtNexthop{RtNexthop: unix.RtNexthop{Ifindex: index}, Children: []nl.NetlinkRequestData{gateway(text)}}
		hops = append(hops, hop.Serialize()...)
	}
	got, err := parseGateways([][]byte{
		message(unix.RtMsg{Family: unix.AF_INET, Dst_len: 8, Table: 100}, gateway("10.0.0.254"), via(2)),
		message(unix.RtMsg{Family: unix.AF_INET, Dst_len: 9}, via(2), gateway("10.0.0.254")),
		message(unix.RtMsg{Family: unix.AF_INET}, nl.NewRtAttr(unix.RTA_MULTIPATH, hops)),
		message(unix.RtMsg{Family: unix.AF_INET6}, via(3), gateway("fe80::1")),
		message(unix.RtMsg{Family: unix.AF_INET, Dst_len: 24}, via(4)),
	}, map[int]string{2: "a", 3: "b", 4: "c"})
	if want := "map[a:[10.0.0.1 10.0.0.254] b:[10.1.0.1 fe80::1]]"; fmt.Sprint(got) != want || err != nil {
		t.Errorf("got %v and error %v, want %s", got, err, want)
	}
}
