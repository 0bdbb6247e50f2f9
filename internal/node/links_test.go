package node

import (
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// The NIC's interface moves into pods, where a scan of the host sees a port that is down.
func TestALinkIsFollowedIntoPods(t *testing.T) {
	const id = "0000:14:00.0"
	host := testhost.Write(t, testhost.Switched(1))
	store, err := checkpoint.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	monitor := newLinkMonitor(Options{Root: host.Root, Store: store, PollInterval: time.Minute})
	up := host.Scan()
	host.Update(func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) })
	down := host.Scan()
	in, now := offer.Input{Host: up, Policy: &policy.Policy{}}, time.Now()
	look := func(seen observation) string {
		now = now.Add(20 * time.Second)
		in.Links, _ = monitor.measure(in, seen, nil, now)
		return offer.Build(in).Device(id).Degraded.Kind
	}
	inPod := func(sandbox string, state inventory.PortState) observation {
		attachment := &prepared.Attachment{Sandbox: prepared.Sandbox{ID: sandbox}, Devices: []prepared.Device{{ID: id, PodName: "mlx5_0"}}}
		return observation{
			host: down, taken: map[string]history.Taken{id: {State: state}},
			claims: checkpoint.Claims{Readable: []*prepared.Claim{{Attachment: attachment}}},
		}
	}

	for _, pod := range []string{"a", "b", "c", "d"} {
		for _, seen := range []observation{{host: up}, inPod(pod, ""), inPod(pod, inventory.Active), {host: down}} {
			if kind := look(seen); kind != "" {
				t.Fatalf("the move into pod %s made it %s", pod, kind)
			}
		}
	}

	for range 3 {
		look(inPod("e", inventory.Active))
		look(inPod("e", inventory.Down))
	}
	if kind := look(inPod("e", inventory.Active)); kind != offer.DegradedFlapping {
		t.Errorf("after three downs inside a pod, degraded is %q", kind)
	}

	host.Update(func(m *testhost.Machine) {
		m.Device("mlx5_0").SetState(inventory.Active)
		m.Device("mlx5_0").Ports[0].RateGbps = 200
	})
	in.BestRates = map[string]int{id: 400}
	changed := monitor.record(map[string]history.Sample{id: monitor.reads[id]()})
	if kind := look(inPod("e", inventory.Active)); !changed || kind != offer.DegradedRate {
		t.Errorf("after it has come back at half rate, degraded is %q, and a refresh is asked for: %t", kind, changed)
	}
}
