package doctor_test

import (
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestSlowLinksOnRails(t *testing.T) {
	m := testhost.DellH100()
	m.Device("mlx5_2").Ports[0].RateGbps = 200
	m.Device("mlx5_5").SetState(inventory.Down)
	d := doctor.Host(look(t, m))
	expect(t, d, "slow-link|mlx5_2 (0000:24:00.0, rail2) runs at 200 Gb/s", "port-down|mlx5_5")
	for _, f := range d.Findings {
		if f.Check == doctor.SlowLink && len(f.Evidence) != 1 {
			t.Errorf("a dead port or a front-end NIC counts as slow: %v", f.Evidence)
		}
	}
}

func TestANUMANodeIsNotASocket(t *testing.T) {
	m := testhost.Server()
	m.Add(testhost.GPU(testhost.Address(0x11), testhost.OnRootPort(0x10, 1)))
	m.Add(testhost.InfiniBand(testhost.Address(0x21), testhost.OnRootPort(0x20, 2), "mlx5_0", "ib0", 200))
	m.SetSockets(0, 0, 0, 0)
	expect(t, doctor.Host(look(t, m)))
	m.SetSockets(0, 0, 1, 1)
	expect(t, doctor.Host(look(t, m)), "gpu-across-sockets|0000:11:00.0")
}

func TestASlowLinkOffTheRails(t *testing.T) {
	m := testhost.Server()
	m.Add(testhost.GPU(testhost.Address(0x13), testhost.OnSwitch(0x10, 0, 0)))
	m.Add(testhost.InfiniBand(testhost.Address(0x14), testhost.OnSwitch(0x10, 1, 0), "mlx5_0", "ib0", 400))
	slow := m.Add(testhost.InfiniBand(testhost.Address(0x15), testhost.OnSwitch(0x10, 2, 0), "mlx5_1", "ib1", 100))
	expect(t, doctor.Host(look(t, m)), "slow-link|mlx5_1 (0000:15:00.0, ib1) runs at 100 Gb/s and is on no rail")
	slow.ID = "15b3:1017"
	expect(t, doctor.Host(look(t, m)))
}
