package offer

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

type pkeys = map[int]uint16

// infiniBand has a NIC for each partition table: mlx5_0 on ib0, and so on.
func infiniBand(tables ...pkeys) *testhost.Machine {
	m := testhost.Server()
	for i, table := range tables {
		f := m.Add(testhost.InfiniBand(testhost.Address(0x11+8*i), testhost.OnRootPort(0x10+8*i, 0), fmt.Sprint("mlx5_", i), fmt.Sprint("ib", i), 400))
		f.Devices[0].Ports[0].PKeys = table
	}
	return m
}

func fabrics(in Input) []string {
	in.Features = consumable
	p := Build(in)
	var found []string
	for _, o := range p.Offers {
		found = append(found, values(p, o)["fabric"].(string))
	}
	return found
}

func TestFabricNamesTheFirstFullMembership(t *testing.T) {
	for want, table := range map[string]pkeys{
		"fe80::/64,7fff": {0: 0xffff, 1: 0x8011},
		"fe80::/64,a":    {0: 0x800a, 1: 0xffff},
		"fe80::/64,12":   {0: 0x7fff, 1: 0x0011, 2: 0x8012, 3: 0x8013},
		"fe80::/64,300":  {0: 0x7fff, 1: 0x8000, 127: 0x8300},
		"fe80::/64,5":    {1: 0x8005},
	} {
		if got := fabrics(input(t, infiniBand(table), ""))[0]; got != want {
			t.Errorf("table %x gives %q, want %q", table, got, want)
		}
	}
}

func TestLimitedMembersShareTheirFabricWithNoOther(t *testing.T) {
	got := fabrics(input(t, infiniBand(pkeys{0: 0x7fff}, pkeys{0: 0x7fff}, pkeys{0: 0x0011, 1: 0x7fff}, pkeys{}), ""))
	for i, start := range []string{"7fff-", "7fff-", "11-", "0-"} {
		if !strings.HasPrefix(got[i], "fe80::/64,limited-"+start) || i > 0 && got[i] == got[i-1] {
			t.Errorf("port %d of %q", i, got)
		}
	}
}

func TestRulesSeeTheWholePartitionTable(t *testing.T) {
	host := func() *testhost.Machine {
		return infiniBand(pkeys{0: 0x7fff, 1: 0x8011}, pkeys{0: 0x8022, 1: 0x7fff, 90: 0x0011}, pkeys{0: 0xffff})
	}
	const lacks = "withheld: rule a of RDMAPolicy p has pkey 0x8011, which the partition table of its port lacks"
	checkHosts(t, map[string]hostCase{
		"a tenant's key": {host(), "match: {pkeys: ['0x8011']}, access: Dedicated", map[string]string{"mlx5_0": "Dedicated", "mlx5_1": "Dedicated", "mlx5_2": "Shared"}},
		"the default":    {host(), "match: {pkeys: [7fff]}, access: Dedicated", map[string]string{"mlx5_0": "Dedicated", "mlx5_1": "Shared", "mlx5_2": "Dedicated"}},
		"a child":        {host(), "interface: {mode: IPoIB, pkey: '8011'}", map[string]string{"mlx5_0": "Shared", "mlx5_1": "Shared", "mlx5_2": lacks}},
		"the parent's":   {host(), "interface: {mode: IPoIB}", map[string]string{"mlx5_2": "Shared"}},
		"no manager yet": {with(host(), func(m *testhost.Machine) { m.Device("mlx5_2").SetState(inventory.Init) }),
			"interface: {mode: IPoIB, pkey: '8011'}", map[string]string{"mlx5_2": "unhealthy: its port is in state Init"}},
	})
}

// A device that is in a pod during an upgrade is known only from a record that has index 0 alone.
func TestRecordWithoutATableKeepsItsOffer(t *testing.T) {
	in := input(t, infiniBand(pkeys{0: 0x7fff, 1: 0x8011}), "match: {pkeys: [7fff]}, access: Dedicated, interface: {mode: IPoIB, pkey: '8011'}")
	in.Host.Devices[0].Ports[0].PKeys = nil
	if got := fmt.Sprint(verdict(Build(in), "mlx5_0"), fabrics(in)); got != "Dedicated[fe80::/64,7fff]" {
		t.Errorf("got %s", got)
	}
}

func TestLinkLocalIPv4ServesALinkWithoutARouter(t *testing.T) {
	m := nics(1, 16)
	m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens0", 100, "169.254.7.1")
	in := input(t, m, "")
	in.Subnets = map[netip.Addr]string{netip.MustParseAddr("169.254.7.1"): "169.254.7.0/30"}
	p := Build(in)
	got := values(p, p.Offers[0])
	limit := p.Limit(p.Offers[0].Members[0], Consumer{HostNetwork: true})
	if got["gid"] != "link-local" || got["fabric"] != "169.254.7.0/30" || limit != nil {
		t.Errorf("gid is %v, fabric %v, and the limit %v", got["gid"], got["fabric"], limit)
	}
}
