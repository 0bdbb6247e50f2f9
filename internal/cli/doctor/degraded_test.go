package doctor_test

import (
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestDegradedLinks(t *testing.T) {
	full, narrow := testhost.PCIeMode{GTs: 32, Lanes: 16}, testhost.PCIeMode{GTs: 32, Lanes: 8}
	m := testhost.SRIOV()
	m.SetPCIe("0000:9c:01.0", "0000:9d:00.0", full, full, narrow)
	m.SetPCIe("0000:bc:01.0", "0000:bd:00.0", narrow, full, narrow)
	expect(t, doctor.Host(look(t, m)), "degraded|warning|the PF 0000:9d:00.0 of mlx5_2 (ib0v0)|(pcie)|32 GT/s x8|reseat the card")

	m = testhost.P4d()
	m.Device("efa_1").Ports[0].Counters = map[string]string{"hw_counters/rx_pkts": testhost.Unreadable}
	expect(t, doctor.Host(look(t, m)), "degraded|efa_1 (0000:20:1b.0) is degraded (unresponsive)")
}
