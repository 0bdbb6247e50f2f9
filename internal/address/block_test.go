package address

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

func TestLeaseFromBlock(t *testing.T) {
	block, err := subnet.ParseBlock(v1alpha1.AddressBlock{CIDR: "10.0.0.0/16", First: "10.0.0.1", Last: "10.0.0.6", Conflicts: []string{"10.0.0.3"}})
	ipam := &IPAM{DataDir: t.TempDir()}
	// host-local has leased one address, for a rule with ipam or under an earlier release.
	leases := filepath.Join(ipam.DataDir, cniNetwork)
	if err := errors.Join(err, os.Mkdir(leases, 0o700), os.WriteFile(filepath.Join(leases, "10.0.0.5"), []byte("sandbox\r\nrdma0"), 0o600)); err != nil {
		t.Fatal(err)
	}
	pool := Pool{Subnet: policy.Subnet{CIDR: block.CIDR, Gateway: netip.MustParseAddr("10.0.0.1")}, Block: block}
	for i, step := range []struct {
		release, lease types.UID
		want           string
	}{
		{lease: "a", want: "10.0.0.2/16"},
		{release: "a", lease: "b", want: "10.0.0.4/16"},
		{lease: "b", want: "10.0.0.6/16"},
		{lease: "c", want: "10.0.0.2/16"},
		{release: "unknown", lease: "d", want: "exhausted"},
		{release: "b", lease: "d", want: "10.0.0.4/16"},
		{lease: "d", want: "10.0.0.6/16"},
	} {
		if err := ipam.ReleaseBlockLeases(step.release); err != nil {
			t.Fatal(err)
		}
		leased, err := ipam.LeaseFromBlock(step.lease, pool)
		got := leased.String()
		if errors.Is(err, ErrBlockExhausted) {
			got = "exhausted"
		}
		if got != step.want {
			t.Errorf("step %d: got %s and error %v, want %s", i, got, err, step.want)
		}
	}
}

func TestPoolRoutes(t *testing.T) {
	pool := Pool{Subnet: policy.Subnet{Routes: []netip.Prefix{netip.MustParsePrefix("::/0"), netip.MustParsePrefix("fd00::/48")}}}
	if got := pool.Routes(); got != nil {
		t.Errorf("without a gateway got %v, want none", got)
	}
	pool.Subnet.Gateway = netip.MustParseAddr("fe80::1")
	var got string
	for _, route := range pool.Routes() {
		got += fmt.Sprintf("%s via %s; ", route.To, route.Via)
	}
	if want := "::/0 via fe80::1; fd00::/48 via fe80::1; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
