package offer

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// firstWithoutAddress has two NICs, of which only mlx5_1 has an address.
func firstWithoutAddress() *testhost.Machine {
	m := nics(2, 64)
	m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens0", 100)
	m.Device("mlx5_0").Ports[0].Slots = 64
	return m
}

func TestDevicesThatCanSendComeFirst(t *testing.T) {
	wantOffers(t, input(t, firstWithoutAddress(), "shares: 2"), "mlx5_1#0 mlx5_1#1 mlx5_0#0 mlx5_0#1")
	wantOffers(t, input(t, firstWithoutAddress(), "access: Dedicated"), "mlx5_1 mlx5_0")
	wantOffers(t, input(t, firstWithoutAddress(), "shares: 2, interface: {mode: Macvlan, ipam: {type: dhcp}}"), "mlx5_0#0 mlx5_1#0 mlx5_0#1 mlx5_1#1")
}

func TestLimits(t *testing.T) {
	for name, c := range map[string]struct {
		machine *testhost.Machine
		hidden  bool
		pod     Consumer
		want    string
	}{
		"the host's GID":             {machine: nics(1, 16), want: NoInterface},
		"its own GID":                {machine: nics(1, 16), hidden: true, pod: Consumer{OwnAddress: true}},
		"the host's network":         {machine: nics(1, 16), hidden: true, pod: Consumer{HostNetwork: true}},
		"a vendor's modules":         {machine: nics(1, 16), hidden: true, want: HostGIDHidden},
		"no address":                 {machine: withVFs(1, 1), want: NoAddress},
		"no address, on the host":    {machine: withVFs(1, 1), pod: Consumer{HostNetwork: true}, want: NoAddress},
		"an address would not help":  {machine: withVFs(1, 1), hidden: true, want: HostGIDHidden},
		"InfiniBand needs no IPs":    {machine: testhost.MI300X(), hidden: true},
		"EFA has no rdma_cm to miss": {machine: testhost.P4d()},
	} {
		in := input(t, c.machine, "")
		in.HostGIDsHidden = c.hidden
		p := Build(in)
		var got string
		if limit := p.Limit(p.Offers[0].Members[0], c.pod); limit != nil {
			got = limit.Reason
		}
		if got != c.want {
			t.Errorf("%s: the limit is %q, want %q", name, got, c.want)
		}
	}
}

func TestTheAdvisedPolicyGivesAnInterface(t *testing.T) {
	for want, m := range map[v1alpha1.InterfaceMode]*testhost.Machine{
		v1alpha1.InterfaceMacvlan: testhost.Bond(), v1alpha1.InterfaceMove: withVFs(1, 2), v1alpha1.InterfaceVLAN: testhost.SoftRoCE(),
	} {
		in := input(t, m, "")
		before := Build(in)
		_, text, _ := strings.Cut(before.Limit(before.Offers[0].Members[0], Consumer{}).Message, "free addresses: ")
		text = strings.ReplaceAll(text, "SUBNET", "10.9.0.0/16")
		var advised v1alpha1.RDMAPolicy
		err := yaml.UnmarshalStrict([]byte(text), &advised)
		if err == nil {
			in.Policy, err = policy.Compile(&advised)
		}
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := Build(in).Offers[0].Members[0].Grant; got.Interface.Mode != want || !got.Addressed() {
			t.Errorf("%s gives %+v, want mode %s with addresses", text, got, want)
		}
	}
}
