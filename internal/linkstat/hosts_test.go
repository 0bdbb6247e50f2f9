package linkstat_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/linkstat"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

var (
	gen5    = testhost.PCIeMode{GTs: 32, Lanes: 16}
	gen4    = testhost.PCIeMode{GTs: 16, Lanes: 16}
	gen5x8  = testhost.PCIeMode{GTs: 32, Lanes: 8}
	unknown = testhost.PCIeMode{}
)

// The path to mlx5_0 of testhost.Switched.
const rootPort, upstream, downstream, nic = "0000:10:01.0", "0000:11:00.0", "0000:12:01.0", "0000:14:00.0"

// degraded gives "kind: cause" by the name of each degraded device.
func degraded(t *testing.T, m *testhost.Machine) map[string]string {
	host := testhost.Write(t, m)
	scanned := host.Scan()
	found := map[string]string{}
	for _, s := range offer.Build(offer.Input{Host: scanned, Links: linkstat.Survey(host.Root, scanned)}).Devices {
		if s.Degraded.Kind != "" {
			found[s.Device.Name] = s.Degraded.Kind + ": " + s.Degraded.Cause
		}
	}
	return found
}

func TestPCIe(t *testing.T) {
	const narrow = "pcie: its PCIe link to 0000:12:01.0 runs at 32 GT/s x8, where both ends can do 32 GT/s x16"
	slot := func(portMax, cardMax, current testhost.PCIeMode) func(*testhost.Machine) {
		return func(m *testhost.Machine) { m.SetPCIe(downstream, nic, portMax, cardMax, current) }
	}
	withVF := func(current testhost.PCIeMode) func(*testhost.Machine) {
		return func(m *testhost.Machine) {
			m.SetPCIe(downstream, nic, gen5, gen5, current)
			m.AddVFs(m.Function(nic), 1)
			m.PCIe["0000:14:00.2"] = testhost.PCIeLink{Max: gen5}
		}
	}
	for name, c := range map[string]struct {
		change func(*testhost.Machine)
		want   map[string]string
	}{
		"sound":                   {slot(gen5, gen5, gen5), nil},
		"half the lanes":          {slot(gen5, gen5, gen5x8), map[string]string{"mlx5_0": narrow}},
		"a slot of eight lanes":   {slot(gen5x8, gen5, gen5x8), nil},
		"a card of eight lanes":   {slot(gen5, gen5x8, gen5x8), nil},
		"a card in an older slot": {slot(gen4, gen5, gen4), nil},
		// The switch's port then runs slower than its upstream port, which is no link.
		"an older card": {slot(gen5, gen4, gen4), nil},
		"half the speed": {slot(gen5, gen5, gen4),
			map[string]string{"mlx5_0": "pcie: its PCIe link to 0000:12:01.0 runs at 16 GT/s x16, where both ends can do 32 GT/s x16"}},
		"slow even for its older slot": {slot(gen4, gen5, testhost.PCIeMode{GTs: 2.5, Lanes: 16}),
			map[string]string{"mlx5_0": "pcie: its PCIe link to 0000:12:01.0 runs at 2.5 GT/s x16, where both ends can do 16 GT/s x16"}},
		"the switch's uplink": {func(m *testhost.Machine) { m.SetPCIe(rootPort, upstream, gen5, gen5, gen5x8) }, map[string]string{
			"mlx5_0": "pcie: the PCIe link from its switch 0000:11:00.0 to 0000:10:01.0 runs at 32 GT/s x8, where both ends can do 32 GT/s x16"}},
		"an idle GPU beside it": {func(m *testhost.Machine) {
			m.SetPCIe("0000:12:00.0", "0000:13:00.0", gen5, gen5, testhost.PCIeMode{GTs: 2.5, Lanes: 16})
		}, nil},
		"an unknown speed, as an EFA has": {slot(gen5, gen5, testhost.PCIeMode{Lanes: 8}), nil},
		"no lanes":                        {slot(gen5, gen5, testhost.PCIeMode{GTs: 2.5}), nil},
		"63 lanes":                        {slot(gen5, gen5, testhost.PCIeMode{GTs: 2.5, Lanes: 63}), nil},
		"an unknown slot":                 {slot(unknown, gen5, gen4), nil},
		"a VF with no link of its own":    {withVF(gen5), nil},
		"a VF of a narrow PF":             {withVF(gen5x8), map[string]string{"mlx5_0": narrow, "mlx5_2": narrow}},
		"a VF passed to a VM": {func(m *testhost.Machine) {
			m.SetPCIe(downstream, nic, gen5, gen5, gen4)
			m.Function(nic).ID = "15b3:101e"
		}, nil},
		"a card under QEMU's port": {func(m *testhost.Machine) {
			m.SetPCIe(downstream, nic, gen5, gen5, gen4)
			m.PCIe[downstream] = testhost.PCIeLink{Current: gen4, Max: gen5, ID: "1b36:000c"}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			m := testhost.Switched(2)
			m.SetPCIe(rootPort, upstream, gen5, gen5, gen5)
			m.SetPCIe(downstream, nic, gen5, gen5, gen5)
			c.change(m)
			got := degraded(t, m)
			if len(got)+len(c.want) > 0 && !cmp.Equal(c.want, got) {
				t.Errorf("degraded: %q\nwant %q", got, c.want)
			}
		})
	}
}

func TestAnEFAThatDoesNotAnswer(t *testing.T) {
	const broken = testhost.Unreadable
	for name, c := range map[string]struct {
		counters map[string]string
		want     bool
	}{
		"dead":                   {map[string]string{"hw_counters/lifespan": "10", "hw_counters/rx_pkts": broken, "hw_counters/tx_pkts": broken}, true},
		"idle":                   {map[string]string{"hw_counters/rx_pkts": "0", "hw_counters/tx_pkts": "0"}, false},
		"dropping":               {map[string]string{"hw_counters/rx_drops": "90000", "hw_counters/retrans_pkts": "90000"}, false},
		"no counters":            {nil, false},
		"only a lifespan":        {map[string]string{"hw_counters/lifespan": "10"}, false},
		"one counter that fails": {map[string]string{"hw_counters/rx_pkts": broken, "hw_counters/tx_pkts": "1"}, false},
		"no agent":               {map[string]string{"counters/symbol_error": "N/A (no PMA)"}, false},
	} {
		m := testhost.P4d()
		m.Device("efa_2").Ports[0].Counters = c.counters
		got := degraded(t, m)
		if strings.HasPrefix(got["efa_2"], "unresponsive: ") != c.want || len(got) > 1 || !c.want && len(got) > 0 {
			t.Errorf("%s: degraded: %q", name, got)
		}
	}
}

func TestOnlyDamageCountsAsAnError(t *testing.T) {
	m := testhost.Switched(1)
	m.Device("mlx5_0").Ports[0].Counters = map[string]string{
		"counters/link_error_recovery": "255",
		"counters/symbol_error":        "255", "counters/port_rcv_errors": "N/A (no PMA)", "hw_counters/rx_icrc_encapsulated": "4", "counters/link_downed": "5",
		"counters/port_xmit_discards": "9", "counters/port_xmit_wait": "9", "hw_counters/np_cnp_sent": "9", "hw_counters/out_of_sequence": "9",
	}
	m.Files = map[string]string{m.Function(nic).Dir() + "/net/rail0/carrier_down_count": "6"}
	got := linkstat.Read(testhost.Write(t, m).Root, linkstat.Source{Device: "mlx5_0", Netdev: "rail0", InPod: true})
	want := history.Sample{
		Active: true, RateInPod: 400, Downs: new(uint64(5)), CarrierLosses: new(uint64(6)),
		Errors: map[string]uint64{"1/counters/symbol_error": 255, "1/counters/link_error_recovery": 255},
		Full:   []string{"1/counters/link_error_recovery"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAReadThatHangsFailsAndIsNotRepeated(t *testing.T) {
	var sampler linkstat.Sampler
	var started atomic.Int32
	release := make(chan struct{})
	defer close(release)
	ctx, cancel := context.WithCancel(t.Context())
	hang := func() history.Sample {
		started.Add(1)
		cancel()
		<-release
		return history.Sample{}
	}
	if first := sampler.Sample(ctx, map[string]func() history.Sample{"hung": hang}); !first["hung"].Failed {
		t.Errorf("at the timeout: %+v", first)
	}
	answer := func() history.Sample { return history.Sample{Active: true} }
	second := sampler.Sample(t.Context(), map[string]func() history.Sample{"hung": hang, "sound": answer})
	if !second["hung"].Failed || !second["sound"].Active || started.Load() != 1 {
		t.Errorf("after %d reads: %+v", started.Load(), second)
	}
}
