package inventory_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// partitioned has ib0 beneath the default route, ib1 beneath a standby one, and ib2 beneath an idle partition.
func partitioned() *testhost.Machine {
	m := &testhost.Machine{DefaultRoute: "part0", Routes: []testhost.Route{{Netdev: "part1", Metric: 200}, testhost.Advertised("ib2")}}
	for i := range 3 {
		parent := fmt.Sprint("ib", i)
		f := m.Add(testhost.InfiniBand(testhost.Address(0x11+8*i), testhost.OnRootPort(0x10+8*i, 0), fmt.Sprint("mlx5_", i), parent, 400))
		f.Devices[0].Ports[0].PKeys = map[int]uint16{0: 0x7fff, 40: 0x8001}
		m.Virtual = append(m.Virtual, &testhost.Netdev{Name: fmt.Sprint("part", i), InfiniBand: true, Link: parent})
	}
	return m
}

// planes has a card on which only the second plane, whose interface is on another function, has a link.
func planes() *testhost.Machine {
	m, f := oneNIC()
	f.Netdevs[0].NoCarrier, f.Devices[0].Ports = true, nil
	for range 5 {
		f.Devices[0].Ports = append(f.Devices[0].Ports, testhost.RawPort(inventory.Down))
	}
	f.Devices[0].Ports = append(f.Devices[0].Ports, testhost.RawPort(inventory.Active))
	m.Add(testhost.RoCE("0000:3b:00.1", f.Place, "", "plane1", 200)).Devices = nil
	return m
}

func TestScanDevicesAgreesWithScan(t *testing.T) {
	machines := testhost.GPUMachines()
	machines["sriov"], machines["bond"], machines["soft"] = testhost.SRIOVInUse(), testhost.Bond(), testhost.SoftRoCE()
	stacked := testhost.Bond()
	stacked.Virtual = append(stacked.Virtual, &testhost.Netdev{Name: "vlan7", Kind: "vlan", Lower: []string{"bond0"}})
	stacked.DefaultRoute = "vlan7"
	machines["uplink above a bond"] = stacked
	machines["subfunctions"] = testhost.Subfunctions(false)
	machines["subfunctions on the PF"] = testhost.Subfunctions(true)
	machines["eRDMA"], machines["partitions"], machines["planes"], machines["raw companion"] = erdma(), partitioned(), planes(), withCompanion()
	for name, m := range machines {
		host := testhost.Write(t, m)
		for _, want := range host.Scan().Devices {
			found, err := inventory.ScanDevices(host.Root, inventory.Options{}, want.ID)
			if err != nil {
				t.Fatal(err)
			}
			leftOut := cmpopts.IgnoreFields(inventory.Device{}, "DEVX", "Management", "Hardware.PFNetdevs")
			if diff := cmp.Diff([]inventory.Device{want}, found.Devices, leftOut, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
				t.Errorf("%s, %s:\n%s", name, want.ID, diff)
			}
		}
	}
}

func TestScanDevicesReadsNoOtherFunction(t *testing.T) {
	found, err := inventory.ScanDevices(testhost.Write(t, testhost.SRIOV()).Root, inventory.Options{Uplinks: []string{}}, "0000:9d:00.2")
	if err != nil {
		t.Fatal(err)
	}
	var read []string
	for _, f := range found.PCI {
		read = append(read, f.Address)
	}
	if diff := cmp.Diff([]string{"0000:9d:00.0", "0000:9d:00.2"}, read); diff != "" || len(found.Netdevs) > 2 {
		t.Errorf("it read %d interfaces, and these functions:\n%s", len(found.Netdevs), diff)
	}
}
