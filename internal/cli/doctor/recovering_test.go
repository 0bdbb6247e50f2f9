package doctor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestAPortInItsHoldDownIsNotCalledDown(t *testing.T) {
	for _, vfs := range []int{0, 2} {
		m := oneNIC()
		m.AddVFs(m.Function(nicAddress), vfs)
		host := testhost.Write(t, m)
		c := clusterOf(t, []*testhost.Machine{oneNIC()})
		holdDown, now := history.HoldDown{Time: 30 * time.Second}, time.Now()
		become := func(state inventory.PortState) {
			host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(state) })
			in := offer.Input{Node: "a", Host: host.Scan()}
			now = now.Add(time.Second)
			in.Recovering, _ = holdDown.Update(offer.Build(in).Devices, now)
			c.Reports["a"] = nodereport.Summarize(offer.Build(in), nil)
		}
		shown := func() doctor.DeviceStatus { return doctor.StatusOf(c, nil).Nodes[0].Devices[vfs] }
		become(inventory.Active)
		become(inventory.Down)
		expect(t, doctor.Survey(t.Context(), c), "port-down|error|(ens1|is Down")
		if shown().Recovering {
			t.Errorf("a dead port is %+v", shown())
		}
		become(inventory.Active)
		d := doctor.Survey(t.Context(), c)
		expect(t, d, "port-down|warning|active again|healthHoldDown")
		if text := strings.ToLower(fmt.Sprint(d.Findings, shown())); strings.Contains(text, "is down") || !shown().Recovering {
			t.Errorf("with %d VFs: %s", vfs, text)
		}
	}
}
