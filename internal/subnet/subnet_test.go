package subnet_test

import (
	"math"
	"net/netip"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

const none = "invalid IP"

func TestAt(t *testing.T) {
	for _, tc := range []struct {
		cidr   string
		offset int64
		want   string
	}{
		{"10.0.0.0/16", 256, "10.0.1.0"}, {"10.0.0.0/16", -2, "10.0.255.254"}, {"10.0.0.0/24", 256, none}, {"10.0.0.0/24", -257, none},
		{"255.255.255.0/24", 256, none}, {"0.0.0.0/0", -1, "255.255.255.255"}, {"10.0.0.0/8", math.MinInt64, none},
		{"fd00::/64", -1, "fd00::ffff:ffff:ffff:ffff"}, {"fd00::/48", math.MaxInt64, "fd00::7fff:ffff:ffff:ffff"}, {"fd00::/127", 2, none},
	} {
		if got := subnet.At(netip.MustParsePrefix(tc.cidr), tc.offset).String(); got != tc.want {
			t.Errorf("%d in %s is %s, want %s", tc.offset, tc.cidr, got, tc.want)
		}
	}
	if subnet.At(netip.Prefix{}, -1).IsValid() || subnet.Add(netip.Addr{}, 0).IsValid() {
		t.Error("the zero value gives an address")
	}
}

func TestAGatewayIsAHostsAddress(t *testing.T) {
	for offset, want := range map[int64]string{0: none, 1: "10.0.0.1", -2: "10.0.0.254", -1: none, 255: none, 256: none, -256: none} {
		if got := (subnet.Source{GatewayOffset: offset}).Gateway(netip.MustParsePrefix("10.0.0.0/24")).String(); got != want {
			t.Errorf("offset %d gives %s, want %s", offset, got, want)
		}
	}
}

func TestANeedIsServedByItsLowestBlock(t *testing.T) {
	var blocks []subnet.Block
	for _, b := range [][3]string{
		{"10.0.0.0/24", "10.0.0.21", "10.0.0.24"}, {"10.0.0.0/24", "10.0.0.11", "10.0.0.14"},
		{"10.0.0.0/24", "10.0.0.5", "10.0.0.10"}, {"10.0.0.0/16", "10.0.0.1", "10.0.0.4"},
	} {
		block, err := subnet.ParseBlock(v1alpha1.AddressBlock{CIDR: b[0], First: b[1], Last: b[2]})
		if err != nil {
			t.Fatal(err)
		}
		blocks = append(blocks, block)
	}
	for offset, want := range map[int64]string{1: "10.0.0.11", 11: "10.0.0.11", 12: "10.0.0.21", 22: none, 1000: none} {
		block, served := subnet.Need{CIDR: netip.MustParsePrefix("10.0.0.0/24"), StartOffset: offset, Size: 4}.In(blocks)
		if block.First.String() != want || served != (want != none) {
			t.Errorf("offset %d is served by %s (%t), want %s", offset, block, served, want)
		}
	}
}

func TestWhatIsNoBlockIsRefused(t *testing.T) {
	for _, b := range [][3]string{
		{"", "", ""}, {"10.0.0.0/24", "10.0.0.9", "10.0.0.8"}, {"10.0.0.0/24", "10.0.0.9", "10.0.1.0"},
		{"10.0.0.0/24", "::ffff:10.0.0.1", "::ffff:10.0.0.2"}, {"fd00::/64", "fd00::1%a", "fd00::2"},
	} {
		block, err := subnet.ParseBlock(v1alpha1.AddressBlock{CIDR: b[0], First: b[1], Last: b[2]})
		if err == nil {
			t.Errorf("%v is read as %s", b, block)
		}
	}
}
