package status

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestIsolatedDeviceIsReadInsideItsPod(t *testing.T) {
	machine := testhost.SRIOV()
	host := testhost.Write(t, machine)
	vf := machine.Function("0000:9d:00.2")
	name := vf.Devices[0].Name
	host.Update(func(m *testhost.Machine) { m.Hold(name) })
	plan := offer.Build(offer.Input{Host: host.Scan()})
	c := &prepared.Claim{Namespace: "team", Name: "claim", Attachment: &prepared.Attachment{
		Ready: true, BootID: plan.Host().BootID, Sandbox: prepared.Sandbox{Name: "pod", NetNS: "/pod"},
		Devices: []prepared.Device{{ID: vf.Address, PodName: name, Isolate: true}},
	}}
	for _, o := range plan.Offers {
		if o.Members[0].Device.ID == vf.Address {
			c.Allocations = append(c.Allocations, prepared.Allocation{Offer: o})
		}
	}
	// Only while the test is in the pod does sysfs show the device.
	look := func(netns string, read func() error) error {
		host.Update(func(m *testhost.Machine) {
			m.Release(name)
			m.Files = map[string]string{vf.Dir() + "/infiniband/" + name + "/ports/1/counters/port_xmit_packets": "42"}
		})
		defer host.Update(func(m *testhost.Machine) { m.Hold(name); m.Files = nil })
		return read()
	}
	var held []string
	for _, d := range deviceMetrics(host.Root, plan, []*prepared.Claim{c}, look) {
		if d.Holder.Claim != "" || len(d.Counters[1]) > 0 || d.SharesUsed > 0 {
			held = append(held, fmt.Sprint(d.ID, d.Holder, d.Counters[1], d.SharesUsed, d.Shares, len(d.Ports)))
		}
	}
	if want := []string{vf.Address + "{team pod claim} map[counters/port_xmit_packets:42] 1 1 1"}; !cmp.Equal(held, want) {
		t.Errorf("held devices are %q, want %q", held, want)
	}
}

func TestSoftDeviceOfAPodIsReadOnTheHost(t *testing.T) {
	m := testhost.SoftRoCE()
	m.Soft = append(m.Soft, testhost.RXE("rxepod1", "net1", "10.0.0.7"))
	m.Files = map[string]string{"sys/devices/virtual/infiniband/rxepod1/ports/1/hw_counters/sent_pkts": "7"}
	host := testhost.Write(t, m)
	plan := offer.Build(offer.Input{Host: host.Scan()})
	c := &prepared.Claim{Namespace: "team", Name: "claim", Attachment: &prepared.Attachment{
		Ready: true, BootID: plan.Host().BootID, Sandbox: prepared.Sandbox{Name: "pod"},
		Devices: []prepared.Device{{ID: plan.Devices[0].Device.ID, PodName: "rxepod1", Recreated: true}},
	}}
	var got []string
	for _, d := range deviceMetrics(host.Root, plan, []*prepared.Claim{c}, func(string, func() error) error { return nil }) {
		got = append(got, fmt.Sprint(d.Name, d.Holder, d.Counters[1]))
	}
	if want := []string{"rxepod1{team pod claim} map[hw_counters/sent_pkts:7]", "rxe0{  } map[]"}; !cmp.Equal(got, want) {
		t.Errorf("devices are %q, want %q", got, want)
	}
}

func TestMetricsPortIsWaitedFor(t *testing.T) {
	predecessor, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := predecessor.Addr().String()
	server := New(Sources{Snapshots: node.NewFeed()})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- server.ServeMetrics(ctx, address) }()
	time.AfterFunc(100*time.Millisecond, func() { _ = predecessor.Close() })
	for range 600 {
		select {
		case err := <-ended:
			t.Fatalf("it gave up: %v", err)
		case <-time.After(200 * time.Millisecond):
		}
		if response, err := http.Get("http://" + address + "/metrics"); err == nil {
			body, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if !strings.Contains(string(body), "go_goroutines") {
				t.Errorf("it serves:\n%s", body)
			}
			return
		}
	}
	t.Fatal("it never took the port")
}
