//go:build integration

package plugin_test

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestRefusedVFsAreNodeEvents(t *testing.T) {
	m := testhost.Switched(5)
	nic := func(i int) *testhost.Function { return m.Function(testhost.Address(0x14 + 8*i)) }
	m.Files = map[string]string{}
	for i, total := range map[int]string{0: "8", 1: "4", 3: "8", 4: "8"} {
		m.Files[nic(i).Dir()+"/sriov_totalvfs"] = total
	}
	m.AddVFs(nic(3), 1)
	nic(4).Netdevs = append(nic(4).Netdevs, &testhost.Netdev{Name: "pf0hpf", PortName: "pf0"})
	cluster := testcluster.Start(t, testcluster.Options{})
	cluster.InstallChart(t)
	n := newNode(t, cluster, "vfs", m)
	n.policy("rails: {mode: None}, rules: [{name: all, shares: 1, match: {functions: [PF]}}]")
	n.start("a")
	n.await(5, anyDevice)
	n.pod("job", nic(0).Address, "")
	claim := n.claim("job")
	n.expectNodes(n.prepare(claim)[0], "mlx5_0")

	n.policy("rails: {mode: None}, rules: [{name: all, shares: 1, match: {functions: [PF]}}], virtualFunctions: [{match: {netdevs: [rail*]}, count: 8}]")
	for _, text := range []string{
		"PF rail0 (0000:14:00.0) waits to go from 0 to 8 VFs: claim " + n.namespace + "/job holds the PF. End",
		"PF rail1 (0000:1c:00.0) has 0 VFs, and the policy asks for 8: the card allows at most 4 (sriov_totalvfs). Lower",
		"PF rail2 (0000:24:00.0) has 0 VFs, and the policy asks for 8: SR-IOV is off",
		"PF rail3 (0000:2c:00.0) has 1 VF, and the policy asks for 8: someone else made",
		"PF rail4 (0000:34:00.0) has 0 VFs, and the policy asks for 8: it is in switchdev mode",
	} {
		n.awaitEvent("default", n.name, text)
	}
	// The PF that is to get VFs leaves the slices with its last claim, and the refused ones stay.
	if failure := n.unprepare(claim); failure != "" {
		t.Fatal(failure)
	}
	n.await(0, func(d resourceapi.Device) bool { return d.Name == claim.Status.Allocation.Devices.Results[0].Device })
	n.await(4, anyDevice)
}
