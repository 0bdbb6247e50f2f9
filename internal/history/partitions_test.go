package history_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestPartitionsAndDriverFactsOfAHeldDeviceSurviveARestart(t *testing.T) {
	m := testhost.Server()
	f := m.Add(testhost.InfiniBand(testhost.Address(0x11), testhost.OnRootPort(0x10, 0), "mlx5_0", "ib0", 400))
	f.Auxiliary, f.Devices[0].VerbsABI = "mlx5_core.rdma.0", 3
	f.Devices[0].Ports[0].PKeys = map[int]uint16{0: 0x7fff, 9: 0x8009}
	host := testhost.Write(t, m)
	var before, after history.History
	before.Complete(host.Scan(), nil, time.Now())
	stored, err := json.Marshal(before.Facts)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(stored, &after.Facts); err != nil {
		t.Fatal(err)
	}
	host.Update(func(m *testhost.Machine) { m.Hold("mlx5_0") })
	complete, _ := after.Complete(host.Scan(), nil, time.Now())
	d := complete.Devices[0]
	if got := fmt.Sprint(d.Hidden, d.Ports[0].PKeys, d.VerbsABI, *d.AuxiliaryRDMA); got != "true [7fff 8009] 3 true" {
		t.Errorf("got %s", got)
	}
}
