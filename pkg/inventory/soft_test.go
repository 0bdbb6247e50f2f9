package inventory_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestSoftDeviceTakesItsInterfacesPlace(t *testing.T) {
	m := testhost.SoftRoCE()
	m.Virtual = []*testhost.Netdev{{Name: "bond0", Kind: "bond", Lower: []string{"eth0"}}, {Name: "dummy0"}}
	siw := testhost.RXE("siw0", "eth1")
	siw.IWARP = true
	m.Soft = append(m.Soft, testhost.RXE("rxe1", "bond0"), testhost.RXE("rxe2", "dummy0"), siw)
	var got []string
	for _, d := range testhost.Scan(t, m).Devices {
		got = append(got, fmt.Sprintf("%s %s %s %s %v %q v%d", d.ID, d.Soft, d.Function, d.PCI.Address, d.Netdevs, d.Bond, d.Ports[0].GIDs[0].RoCEVersion))
	}
	equal(t, "devices", got, []string{
		`net-dummy0-rxe rxe Virtual  [dummy0] "" v2`,
		`net-bond0-rxe rxe PF 0000:00:03.0 [bond0] "bond0" v2`,
		`0000:00:04.0-rxe rxe PF 0000:00:04.0 [eth1] "" v2`,
		`0000:00:04.0-siw siw PF 0000:00:04.0 [eth1] "" v0`,
	})
}

func TestSoftDevicesOfPodsAreLeftOut(t *testing.T) {
	m := testhost.SoftRoCE()
	namesake := testhost.RXE("namesake", "pod")
	m.Soft = append(m.Soft, testhost.RXE("absent", "net1"), namesake)
	m.Files = map[string]string{"sys/devices/virtual/infiniband/namesake/parent": "eth0"}
	equal(t, "devices", ids(testhost.Scan(t, m)), map[string]string{"rxe0": "0000:00:04.0-rxe"})
}

func TestSoftName(t *testing.T) {
	for _, tc := range []struct {
		id    string
		scope uint32
		want  string
	}{
		{id: "0000:3b:00.2-rxe", scope: 7, want: "^rxe0000_3b_00_2$"},
		{id: "net-eth0-siw", want: "^siw_net_eth0$"},
		{id: "net-eth0-rxe", scope: 0xf0000123, want: "^rxe_h[0-9a-f]{10}$"},
		{id: "net-bond0.1000-rxe", want: "^rxe_h[0-9a-f]{10}$"},
		{id: "10000:3b:00.2-rxe", want: "^rxe_h[0-9a-f]{10}$"},
	} {
		if got := inventory.SoftName(tc.id, tc.scope); !regexp.MustCompile(tc.want).MatchString(got) {
			t.Errorf("SoftName(%q, %d) = %q, want %s", tc.id, tc.scope, got, tc.want)
		}
	}
	if inventory.SoftName("net-eth0-rxe", 0xf0000123) == inventory.SoftName("net-eth0-rxe", 0xf0000124) {
		t.Error("two scopes have the same name")
	}
}

func TestSoftNameIdentifiesAHeldDevice(t *testing.T) {
	t.Run("SoftName", func(t *testing.T) { testNameIdentifiesAHeldDevice(t, inventory.SoftName, 15) })
	t.Run("FullSoftName", func(t *testing.T) { testNameIdentifiesAHeldDevice(t, inventory.FullSoftName, 63) })
}

func testNameIdentifiesAHeldDevice(t *testing.T, makeName func(string, uint32) string, maxLength int) {
	for netdev, id := range map[string]string{
		"eth1":            "0000:00:04.0-rxe",
		"eth1d1":          "0000:00:04.0-p2-rxe",
		"sf":              "0000:00:04.0-sf12-rxe",
		"-_.ü@-rxe-_.-_.": "net--_.ü@-rxe-_.-_.-rxe",
	} {
		name := makeName(id, 0)
		if !regexp.MustCompile(`^rxe\w+$`).MatchString(name) || len(name) > maxLength {
			t.Errorf("%s has the name %q", id, name)
		}
		m := testhost.SoftRoCE()
		f := m.Function("0000:00:04.0")
		f.Driver, f.Netdevs = "mlx4_core", append(f.Netdevs, &testhost.Netdev{Name: "eth1d1"})
		f.SFs = []*testhost.SF{{Number: 12, Netdev: &testhost.Netdev{Name: "sf"}, Device: &testhost.Device{NoVerbs: true, Away: true}}}
		m.Virtual = []*testhost.Netdev{{Name: "-_.ü@-rxe-_.-_."}}
		m.Soft = []*testhost.Device{testhost.RXE(name, netdev)}
		h := testhost.Write(t, m)
		idle := device(t, h.Scan(), name)
		h.Update(func(m *testhost.Machine) {
			m.Hold(name)
			m.Netdev(netdev).Away = !strings.HasPrefix(id, "net-")
		})
		held := device(t, h.Scan(), name)
		equal(t, "IDs", []string{idle.ID, held.ID}, []string{id, id})
		equal(t, id, []any{held.Hidden, held.Function, held.PCI, held.Verbs}, []any{true, idle.Function, idle.PCI, idle.Verbs})
	}
}

func TestSoftDeviceThatFollowedItsInterfaceInSharedMode(t *testing.T) {
	m := testhost.SoftRoCE()
	m.Soft[0].Name = inventory.SoftName("0000:00:04.0-rxe", 0)
	m.Netdev("eth1").Away = true
	d := testhost.Scan(t, m).Devices[0]
	equal(t, "device", fmt.Sprint(d.ID, d.Ports, d.Hidden, d.Verbs), "0000:00:04.0-rxe[] true &{uverbs0 231 192}")

	m.Soft[0].Name = "rxe0"
	m.Hold("rxe0")
	equal(t, "without the name", ids(testhost.Scan(t, m)), map[string]string{"rxe0": ""})
}
