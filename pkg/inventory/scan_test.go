package inventory_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func device(t *testing.T, host *inventory.Host, name string) inventory.Device {
	t.Helper()
	i := slices.IndexFunc(host.Devices, func(d inventory.Device) bool { return d.Name == name })
	if i < 0 {
		t.Fatalf("no device %s among %v", name, ids(host))
	}
	return host.Devices[i]
}

func ids(host *inventory.Host) map[string]string {
	byName := map[string]string{}
	for _, d := range host.Devices {
		byName[d.Name] = d.ID
	}
	return byName
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func oneNIC(addresses ...string) (*testhost.Machine, *testhost.Function) {
	m := testhost.Server()
	return m, m.Add(testhost.RoCE("0000:3b:00.0", testhost.OnRootPort(0x3a, 1), "mlx5_0", "ens1", 200, addresses...))
}

func TestEveryFactOfADevice(t *testing.T) {
	m, _ := oneNIC("10.0.0.1")
	host := testhost.Scan(t, m)
	got := device(t, host, "mlx5_0")
	got.Ports[0].GIDs, got.NodeGUID = nil, ""
	want := inventory.Device{
		ID: "0000:3b:00.0", Name: "mlx5_0", Firmware: "28.40.1000", Netdevs: []string{"ens1"}, VerbsABI: 1, AuxiliaryRDMA: new(false),
		Hardware: inventory.Hardware{Function: inventory.PF, Index: -1, PCI: inventory.PCIFunction{
			Address: "0000:3b:00.0", Class: "020000", Vendor: "15b3", DeviceID: "1021", Driver: "mlx5_core", Root: "pci0000:3a",
			StandardRoot: true, Bridges: []string{"0000:3a:01.0"}, NUMANode: 1, MaxLinkGbps: 512,
		}},
		Ports: []inventory.Port{{Number: 1, LinkLayer: inventory.Ethernet, State: inventory.Active, PhysicalState: "LinkUp", RateGbps: 200, GIDTableSize: 16}},
		Verbs: &inventory.CharDevice{Name: "uverbs0", Major: 231, Minor: 192},
		UMAD:  []inventory.CharDevice{{Name: "umad0", Major: 231}},
	}
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b inventory.GID) bool { return a == b })); diff != "" {
		t.Error(diff)
	}
	equal(t, "rdma_cm", host.RDMACM, &inventory.CharDevice{Name: "rdma_cm", Major: 10, Minor: 121})
	equal(t, "functions that are not bridges", len(host.PCI), 3)
}

func TestHostWithoutRDMA(t *testing.T) {
	host := testhost.Scan(t, testhost.Server())
	if len(host.Devices) != 0 || host.RDMACM != nil || host.Exclusive || host.MLX5.Loaded {
		t.Errorf("found RDMA: %+v", host)
	}
	if _, err := inventory.Scan(t.TempDir(), inventory.Options{}); err == nil || !strings.Contains(err.Error(), "not the root of a Linux host") {
		t.Errorf("scanning an empty directory: %v", err)
	}
}

func TestOneUnreadableDeviceCostsNoOther(t *testing.T) {
	for file, content := range map[string]string{
		"class/infiniband/mlx5_1/ports/1/state": "garbage",
		"class/infiniband_verbs/uverbs1/dev":    "231",
		"class/infiniband/mlx5_1/ports":         "",
	} {
		h := testhost.Write(t, testhost.Switched(3))
		path := filepath.Join(h.Root, "sys", file)
		if err := os.RemoveAll(path); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		var unreadable []bool
		for _, d := range h.Scan().Devices {
			unreadable = append(unreadable, strings.Contains(d.Unreadable, filepath.Base(file)))
		}
		equal(t, file, unreadable, []bool{false, true, false})
	}
}

func TestHeldVFKeepsItsIdentity(t *testing.T) {
	idle, used := testhost.Scan(t, testhost.SRIOV()), testhost.Scan(t, testhost.SRIOVInUse())
	equal(t, "IDs", ids(used), ids(idle))
	before, held := device(t, idle, "mlx5_5"), device(t, used, "mlx5_5")
	equal(t, "hardware", held.Hardware, before.Hardware)
	equal(t, "place", fmt.Sprint(held.Function, " ", held.PF, held.PFNetdevs, held.Index), "VF 0000:9d:00.0[ib0] 3")
	equal(t, "hidden", []bool{before.Hidden, held.Hidden, used.Exclusive}, []bool{false, true, true})
	equal(t, "nodes", []string{held.Verbs.Name, held.UMAD[0].Name, held.ISSM[0].Name}, []string{"uverbs5", "umad5", "issm5"})
	equal(t, "VFs of the PF", device(t, used, "mlx5_0").PCI.VFs, 8)
}

func TestSubfunctions(t *testing.T) {
	for _, onPF := range []bool{false, true} {
		m, pf := oneNIC()
		for i, number := range []int{88, 7} {
			netdev := fmt.Sprintf("sf%d", number)
			pf.SFs = append(pf.SFs, &testhost.SF{
				Number: number, OnPF: onPF, Netdev: &testhost.Netdev{Name: netdev},
				Device: &testhost.Device{Name: fmt.Sprintf("mlx5_%d", i+1), Ports: []*testhost.Port{testhost.RoCEPort(netdev, 200)}},
			})
		}
		h := testhost.Write(t, m)
		want := map[string]string{"mlx5_0": "0000:3b:00.0", "mlx5_1": "0000:3b:00.0-sf88", "mlx5_2": "0000:3b:00.0-sf7"}
		equal(t, "IDs", ids(h.Scan()), want)
		sf := device(t, h.Scan(), "mlx5_2")
		equal(t, "SF", fmt.Sprint(sf.Function, " ", sf.PF, sf.PFNetdevs, sf.Auxiliary, sf.Netdevs), "SF 0000:3b:00.0[ens1]mlx5_core.sf.3[sf7]")
		h.Update(func(m *testhost.Machine) { m.Hold("mlx5_2") })
		equal(t, "IDs while one is held", ids(h.Scan()), want)
	}
}

func TestDevicePerPort(t *testing.T) {
	m, f := oneNIC()
	f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: "ens1d1"})
	// The second port's device has the earlier name.
	f.Devices = append(f.Devices, &testhost.Device{Name: "hns_0", Ports: []*testhost.Port{testhost.RoCEPort("ens1d1", 25)}})
	h := testhost.Write(t, m)
	want := map[string]string{"mlx5_0": "0000:3b:00.0-p1", "hns_0": "0000:3b:00.0-p2"}
	equal(t, "IDs", ids(h.Scan()), want)
	equal(t, "interfaces", device(t, h.Scan(), "hns_0").Netdevs, []string{"ens1d1"})
	h.Update(func(m *testhost.Machine) { m.Device("hns_0").Away, m.Netdev("ens1d1").Away = true, true })
	equal(t, "IDs while one is held", ids(h.Scan()), want)
}

func TestSubnetManagementDeviceDoesNotRenameItsParent(t *testing.T) {
	m := testhost.Server()
	f := m.Add(testhost.InfiniBand("0000:3b:00.0", testhost.OnRootPort(0x3a, 0), "mlx5_0", "ib0", 800))
	f.Devices = append(f.Devices, &testhost.Device{Name: "smi0", NoVerbs: true, Ports: []*testhost.Port{{Layer: inventory.InfiniBand}}})
	host := testhost.Scan(t, m)
	equal(t, "ID", device(t, host, "mlx5_0").ID, "0000:3b:00.0")
	equal(t, "management", []bool{device(t, host, "mlx5_0").Management, device(t, host, "smi0").Management}, []bool{false, true})
}

func TestSwitchdev(t *testing.T) {
	m, f := oneNIC("10.0.0.1")
	f.Netdevs[0].PortName = "p0"
	f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: "rep0", PortName: "pf0vf0"}, &testhost.Netdev{Name: "rep1", PortName: "c1pf0sf3"})
	f.Devices[0].Ports = append(f.Devices[0].Ports, testhost.RoCEPort("rep0", 200), &testhost.Port{Layer: inventory.Ethernet})
	f.Devices = append(f.Devices, &testhost.Device{Name: "mlx5_1", Ports: []*testhost.Port{testhost.RoCEPort("rep1", 200)}})
	host := testhost.Scan(t, m)
	pf := device(t, host, "mlx5_0")
	equal(t, "PF", fmt.Sprint(pf.ID, pf.Netdevs, len(pf.Ports), pf.Representor), "0000:3b:00.0[ens1] 1 false")
	equal(t, "a representor's own device", device(t, host, "mlx5_1").Representor, true)
}

func TestUplink(t *testing.T) {
	stack := func(route string, netdevs ...*testhost.Netdev) func(*testhost.Machine) {
		return func(m *testhost.Machine) { m.Virtual, m.DefaultRoute = netdevs, route }
	}
	for name, c := range map[string]struct {
		change func(*testhost.Machine)
		opts   inventory.Options
		want   bool
	}{
		"another interface": {change: stack("eno1")},
		"directly":          {change: stack("ens1"), want: true},
		"IPv6":              {change: func(m *testhost.Machine) { m.DefaultRoute6 = "ens1" }, want: true},
		"a later hop":       {change: stack("eno1"), opts: inventory.Options{Uplinks: []string{"eno1", "ens1"}}, want: true},
		"VLAN on a bridge on a bond": {want: true, change: stack("br0.7",
			&testhost.Netdev{Name: "br0.7", Kind: "vlan", Lower: []string{"br0"}},
			&testhost.Netdev{Name: "br0", Kind: "bridge", Lower: []string{"bond0"}},
			&testhost.Netdev{Name: "bond0", Kind: "bond", Lower: []string{"eno1", "ens1"}})},
		"IPoIB partition": {want: true, change: func(m *testhost.Machine) {
			f := m.Function("0000:3b:00.0")
			f.Netdevs = append(f.Netdevs, &testhost.Netdev{Name: "ens1.8001", InfiniBand: true, Parent: "ens1"})
			m.DefaultRoute = "ens1.8001"
		}},
		"Open vSwitch": {want: true, change: func(m *testhost.Machine) {
			m.Netdev("ens1").MAC = "02:00:00:00:00:01"
			stack("br-ex", &testhost.Netdev{Name: "br-ex", MAC: "02:00:00:00:00:01"}, &testhost.Netdev{Name: "ovs-system", Lower: []string{"ens1"}})(m)
		}},
	} {
		m, _ := oneNIC()
		c.change(m)
		host, err := inventory.Scan(testhost.Write(t, m).Root, c.opts)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, name, host.Devices[0].Uplink, c.want)
		equal(t, name, host.Devices[0].Netdevs, []string{"ens1"})
	}
}

func TestBond(t *testing.T) {
	d := device(t, testhost.Scan(t, testhost.Bond()), "mlx5_bond_0")
	gid, _ := d.Ports[0].BestGID()
	equal(t, "bond", fmt.Sprint(d.Bond, d.Netdevs, d.Enslaved, d.Uplink, gid.Index, gid.Stacked), "bond0[ens1f0] true false 3 false")
}

func TestPlaces(t *testing.T) {
	azure := testhost.Scan(t, testhost.Azure())
	vf := device(t, azure, "mlx5_0")
	equal(t, "Hyper-V", fmt.Sprintf("%s %q %s %v", vf.Function, vf.PF, vf.PCI.Root, vf.PCI.StandardRoot), `VF "" pci0101:00 false`)
	equal(t, "beneath the synthetic NIC", device(t, azure, "mlx5_8").Uplink, true)

	m, _ := oneNIC()
	m.Add(testhost.RoCE("10000:e1:00.0", testhost.Place{Root: "pci0000:00/0000:00:0e.0/pci10000:e0", Bridges: []string{"10000:e0:06.0"}}, "a", "vmd0", 25))
	last := testhost.Scan(t, m).Devices[1]
	equal(t, "VMD", fmt.Sprint(last.ID, last.PCI.Bridges, last.PCI.Root), "10000:e1:00.0[10000:e0:06.0]pci0000:00")

	efa := device(t, testhost.Scan(t, testhost.P4d()), "efa_0")
	equal(t, "EFA", fmt.Sprint(efa.Ports[0].LinkLayer, efa.Netdevs, efa.UMAD, *efa.DEVX), "Unspecified[] [] false")
}

func TestManagementFunction(t *testing.T) {
	m := testhost.MI300X()
	m.Function(testhost.Address(0x13)).VPD = "MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z"
	m.Function(testhost.Address(0x23)).VPD = "MLX:MN=MLNX:MODL=CX75310AA"
	h := testhost.Write(t, m)
	scanner := inventory.NewScanner(h.Root)
	for _, when := range []string{"at first", "from the cache"} {
		host, err := scanner.Scan(inventory.Options{})
		if err != nil {
			t.Fatal(err)
		}
		equal(t, when, []bool{host.Devices[0].Management, host.Devices[1].Management}, []bool{true, false})
		h.Update(func(m *testhost.Machine) { m.Function(testhost.Address(0x13)).VPD = "" })
	}
}

func TestDEVX(t *testing.T) {
	const (
		object = "0000000000000000 t mlx5_ib_handler_MLX5_IB_METHOD_DEVX_OBJ_CREATE"
		async  = "0000000000000000 t mlx5_ib_handler_MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC"
	)
	for kallsyms, want := range map[string]*bool{
		object + "\t[mlx5_ib]\n" + async + "\t[mlx5_ib]": new(true),
		object + "\n" + async:                            new(true),
		object + "\t[mlx5_ib]":                           new(false),
		object + "\t[mlx5_ib]\n" + async + "\t[other]":   new(false),
		"0000000000000000 t mlx5_ib_init\t[mlx5_ib]":     nil,
	} {
		m, _ := oneNIC()
		m.Files = map[string]string{"proc/kallsyms": kallsyms, "sys/module/mlx5_ib/taint": "OE", "sys/module/mlx5_ib/version": "24.10"}
		host := testhost.Scan(t, m)
		equal(t, kallsyms, host.MLX5, inventory.Module{Loaded: true, OutOfTree: true, Version: "24.10", DEVX: want})
		equal(t, kallsyms, host.Devices[0].DEVX, want)
	}

	m, _ := oneNIC()
	m.Files = map[string]string{"proc/kallsyms": object, "sys/module/mlx5_ib/taint": ""}
	h := testhost.Write(t, m)
	scanner := inventory.NewScanner(h.Root)
	devx := func() bool {
		host, err := scanner.Scan(inventory.Options{})
		if err != nil {
			t.Fatal(err)
		}
		return *host.MLX5.DEVX
	}
	first := devx()
	h.Update(func(m *testhost.Machine) { m.Files["proc/kallsyms"] = async })
	cached := devx()
	module := filepath.Join(h.Root, "sys/module/mlx5_ib")
	if err := os.Rename(module, module+".old"); err != nil {
		t.Fatal(err)
	}
	if err := os.Mkdir(module, 0o750); err != nil {
		t.Fatal(err)
	}
	equal(t, "at first, unchanged and reloaded", []bool{first, cached, devx()}, []bool{false, false, true})
}

// BenchmarkScanPartitions has 128 entries in each table, and scans as the plugin does, with one Scanner.
func BenchmarkScanPartitions(b *testing.B) {
	m := testhost.Server()
	m.AddVFs(m.Add(testhost.InfiniBand("0000:3b:00.0", testhost.OnRootPort(0x3a, 0), "mlx5_0", "ib0", 400)), 127)
	for _, d := range m.Devices() {
		d.Ports[0].PKeys = map[int]uint16{0: 0x7fff, 1: 0x8001}
	}
	scanner := inventory.NewScanner(testhost.Write(b, m).Root)
	for b.Loop() {
		host, err := scanner.Scan(inventory.Options{})
		if err != nil || len(host.Devices[127].Ports[0].PKeys) != 2 {
			b.Fatal("the tables were not read: ", err)
		}
	}
}

func BenchmarkScan(b *testing.B) {
	for _, devices := range []int{102, 1024} {
		b.Run(fmt.Sprint(devices), func(b *testing.B) {
			m, pf := oneNIC("10.0.0.1")
			m.AddVFs(pf, devices-1)
			h := testhost.Write(b, m)
			b.ReportAllocs()
			for b.Loop() {
				if found := len(h.Scan().Devices); found != devices {
					b.Fatalf("found %d devices", found)
				}
			}
		})
	}
}
