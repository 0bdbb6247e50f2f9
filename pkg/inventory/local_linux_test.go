package inventory_test

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestLocalOptionsAgreeWithPackageNet(t *testing.T) {
	opts, err := inventory.LocalOptions()
	if err != nil {
		t.Fatal(err)
	}
	lo, err := net.InterfaceByName("lo")
	if err != nil {
		t.Fatal(err)
	}
	addresses, err := lo.Addrs()
	if err != nil {
		t.Fatal(err)
	}
	var want []netip.Prefix
	for _, address := range addresses {
		want = append(want, netip.MustParsePrefix(address.String()))
	}
	equal(t, "addresses of lo", opts.Addresses["lo"], want)
	if opts.Uplinks == nil || slices.Contains(opts.Uplinks, "lo") {
		t.Errorf("uplinks are %#v", opts.Uplinks)
	}
}
