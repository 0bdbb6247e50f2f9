package offer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func macvlan(addresses string) string {
	return "interface: {mode: Macvlan, addresses: [" + addresses + "]}"
}

// subnetsOf writes each offered device's subnets like "mlx5_0:10.0.0.0/16>10.0.0.1", and others like "mlx5_0:-".
func subnetsOf(p *Plan) string {
	var parts []string
	for _, s := range p.Devices {
		text := s.Device.Name + ":-"
		if s.Offered {
			var subnets []string
			for _, sub := range s.Grants[0].Subnets {
				subnets = append(subnets, strings.TrimSuffix(fmt.Sprintf("%s>%s", sub.CIDR, sub.Gateway), ">invalid IP"))
			}
			text = s.Device.Name + ":" + strings.Join(subnets, ",")
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, " ")
}

func wantSubnets(t *testing.T, in Input, want string) *Plan {
	t.Helper()
	p := Build(in)
	if got := subnetsOf(p); got != want {
		t.Fatalf("subnets:\n got %s\nwant %s\n%+v", got, want, reasons(p))
	}
	return p
}

func reasons(p *Plan) (all []string) {
	for _, s := range p.Devices {
		all = append(all, s.Reason)
	}
	return all
}

func wantReason(t *testing.T, p *Plan, device int, want string) {
	t.Helper()
	if s := p.Devices[device]; s.Offered || !strings.Contains(s.Reason, want) {
		t.Errorf("%s: offered is %v, with the reason %q; want %q", s.Device.Name, s.Offered, s.Reason, want)
	}
}

// setHost gives an interface addresses and gateways, as a live host would show them.
func setHost(in Input, netdev string, entries ...string) {
	n := &in.Host.Netdevs[slices.IndexFunc(in.Host.Netdevs, func(n inventory.Netdev) bool { return n.Name == netdev })]
	n.Addresses, n.Gateways = []netip.Prefix{netip.MustParsePrefix("fe80::2/64")}, nil
	for _, entry := range entries {
		if strings.Contains(entry, "/") {
			n.Addresses = append(n.Addresses, netip.MustParsePrefix(entry))
		} else {
			n.Gateways = append(n.Gateways, netip.MustParseAddr(entry))
		}
	}
}

// granted plays the controller: the record has a plan's ports, and a block for each of its needs.
func granted(p *Plan) *Record {
	record := &Record{Ports: p.Ports, Blocks: map[subnet.Need]subnet.Block{}}
	for i, need := range p.Needs() {
		first := subnet.At(need.CIDR, need.StartOffset+int64(32*i))
		record.Blocks[need] = subnet.Block{CIDR: need.CIDR, First: first, Last: subnet.Add(first, int64(need.Size)-1)}
	}
	return record
}

func TestANICsSubnet(t *testing.T) {
	for name, c := range map[string]struct{ addresses, want, reason string }{
		"one for all":     {"{cidrs: [10.9.0.0/16], gatewayOffset: -2}", "mlx5_0:10.9.0.0/16>10.9.255.254 mlx5_1:10.9.0.0/16>10.9.255.254", ""},
		"by host address": {"{cidrs: [10.7.0.0/16, 10.1.0.0/16, 10.0.0.0/16]}", "mlx5_0:10.0.0.0/16 mlx5_1:10.1.0.0/16", ""},
		"by position":     {"{cidrs: [10.8.0.0/16, 10.7.0.0/16]}", "mlx5_0:10.8.0.0/16 mlx5_1:10.7.0.0/16", ""},
		"one of each":     {"{cidrs: [10.0.0.0/16, 10.7.0.0/16]}", "mlx5_0:10.0.0.0/16 mlx5_1:10.7.0.0/16", ""},
		"both families":   {"{cidrs: ['fd00:1::/64', 'fd00:2::/64']}, {cidrs: [10.9.0.0/16]}", "mlx5_0:10.9.0.0/16,fd00:1::/64 mlx5_1:10.9.0.0/16,fd00:2::/64", ""},
		"unequal numbers": {"{cidrs: [10.0.0.0/16, 10.7.0.0/16, 10.8.0.0/16]}", "mlx5_0:10.0.0.0/16 mlx5_1:-", "the rule matches 2 of"},
		"another's place": {"{cidrs: [10.7.0.0/16, 10.0.0.0/16]}", "mlx5_0:10.0.0.0/16 mlx5_1:-", "NIC 0000:11:00.0 has a host address"},
		"in a copy":       {"{fromHost: true}", "mlx5_0:- mlx5_1:-", "a copy of sys and proc does not show"},
	} {
		t.Run(name, func(t *testing.T) {
			p := wantSubnets(t, input(t, nics(2, 255), macvlan(c.addresses)), c.want)
			if c.reason != "" {
				wantReason(t, p, 1, c.reason)
			}
		})
	}
}

func TestTheHostsOwnSubnet(t *testing.T) {
	const routed = "{fromHost: true, routes: [10.0.0.0/8]}"
	for name, c := range map[string]struct {
		addresses    string
		host         []string
		want, reason string
	}{
		"on link":             {"{fromHost: true}", []string{"10.3.0.7/24", "fd00::7/64"}, "10.3.0.0/24", ""},
		"the next hop":        {routed, []string{"10.3.0.7/24", "10.3.0.254", "192.0.2.1"}, "10.3.0.0/24>10.3.0.254", ""},
		"the offset wins":     {"{fromHost: true, gatewayOffset: 1}", []string{"10.3.0.7/24", "10.3.0.254"}, "10.3.0.0/24>10.3.0.1", ""},
		"advertised":          {"{fromHost: true, family: IPv6}", []string{"10.3.0.7/24", "fd00::7/64", "fd00::8/64", "fd00::9/128", "fe80::1"}, "fd00::/64>fe80::1", ""},
		"no address":          {"{fromHost: true}", []string{"fd00::7/64", "169.254.0.7/16"}, "-", "needs a global IPv4 address"},
		"two subnets":         {"{fromHost: true}", []string{"10.3.0.7/24", "10.4.0.7/24"}, "-", "10.3.0.0/24 and 10.4.0.0/24"},
		"point to point":      {"{fromHost: true}", []string{"10.3.0.6/31"}, "-", "use mode Move without addresses"},
		"too small":           {"{fromHost: true}", []string{"10.3.0.6/28"}, "-", "no room for 16 addresses"},
		"no gateway":          {routed, []string{"10.3.0.7/24"}, "-", "no route through one in 10.3.0.0/24"},
		"two gateways":        {routed, []string{"10.3.0.7/24", "10.3.0.1", "10.3.0.2"}, "-", "10.3.0.1 and 10.3.0.2"},
		"a gateway elsewhere": {"{fromHost: true, gatewayOffset: 300}", []string{"10.3.0.7/24"}, "-", "gatewayOffset 300"},
	} {
		t.Run(name, func(t *testing.T) {
			in := input(t, nics(1, 255), macvlan(c.addresses))
			setHost(in, "ens0", c.host...)
			p := wantSubnets(t, in, "mlx5_0:"+c.want)
			if c.reason != "" {
				wantReason(t, p, 0, c.reason)
			}
		})
	}
}

func TestANICKeepsItsSubnetInAPodAndForAWhileAfterALoss(t *testing.T) {
	in := input(t, nics(1, 255), "interface: {mode: Move, addresses: [{fromHost: true}]}")
	setHost(in, "ens0", "10.3.0.7/24", "10.3.0.1")
	in.Record = granted(Build(in))
	setHost(in, "ens0")
	id := in.Host.Devices[0].ID
	if p := wantSubnets(t, in, "mlx5_0:10.3.0.0/24>10.3.0.1"); !slices.Equal(p.LostAddresses, []string{id}) {
		t.Errorf("lost addresses: %v", p.LostAddresses)
	}
	in.Record.Forget = []string{id}
	if p := wantSubnets(t, in, "mlx5_0:-"); len(p.SubnetProblems) != 1 {
		t.Errorf("problems: %v", p.SubnetProblems)
	}
	in.PodStates = map[string]inventory.PortState{id: inventory.Active}
	wantSubnets(t, in, "mlx5_0:10.3.0.0/24>10.3.0.1")
}

func TestAVLANsAddressIsNotTheNICs(t *testing.T) {
	in := input(t, nics(1, 255), macvlan("{fromHost: true}"))
	setHost(in, "ens0", "10.3.0.7/24")
	in.Host.Netdevs = append(in.Host.Netdevs, inventory.Netdev{Name: "ens0.5", Kind: "vlan", Lower: []string{"ens0"}})
	setHost(in, "ens0.5", "10.5.0.7/24")
	in.Record = granted(wantSubnets(t, in, "mlx5_0:10.3.0.0/24"))
	setHost(in, "ens0")
	wantSubnets(t, in, "mlx5_0:10.3.0.0/24")
	setHost(in, "ens0.5")
	wantSubnets(t, in, "mlx5_0:10.3.0.0/24")
}

func TestVFsTakeTheirPFsSubnetAndOneAddressEach(t *testing.T) {
	m := nics(2, 255)
	m.AddVFs(m.Function(testhost.Address(0x19)), 3)
	in := input(t, m, "match: {functions: [VF]}, interface: {mode: Move, addresses: [{cidrs: [10.0.0.0/16, 10.1.0.0/16], perNode: 2}]}")
	p := wantSubnets(t, in, "mlx5_0: mlx5_1:- mlx5_2:10.1.0.0/16 mlx5_3:10.1.0.0/16 mlx5_4:-")
	wantReason(t, p, 4, "raise perNode in rule a")
}

func TestPositionsFollowTheRailsAndOutlastALoss(t *testing.T) {
	m := testhost.Switched(3)
	// The first GPU's NIC has the highest address.
	m.Function(testhost.Address(0x14)).Address = testhost.Address(0x7f)
	rule := macvlan("{cidrs: [10.20.0.0/16, 10.21.0.0/16, 10.22.0.0/16]}")
	in := input(t, m, rule)
	record := granted(wantSubnets(t, in, "mlx5_1:10.21.0.0/16 mlx5_2:10.22.0.0/16 mlx5_0:10.20.0.0/16"))

	m.Remove(testhost.Address(0x13))
	in = input(t, m, rule)
	wantSubnets(t, in, "mlx5_1:10.20.0.0/16 mlx5_2:10.21.0.0/16 mlx5_0:10.22.0.0/16")
	in.Record = record
	if p := wantSubnets(t, in, "mlx5_1:10.21.0.0/16 mlx5_2:10.22.0.0/16 mlx5_0:10.20.0.0/16"); len(p.SubnetProblems) != 1 {
		t.Errorf("want a word on the positions, got %v", p.SubnetProblems)
	}

	m.Remove(testhost.Address(0x1c))
	in = input(t, m, rule)
	in.Record = record
	if p := wantSubnets(t, in, "mlx5_2:10.22.0.0/16 mlx5_0:10.20.0.0/16"); len(p.Ports) != 3 {
		t.Errorf("the lost NIC's position is forgotten: %+v", p.Ports)
	}
	in.Policy = nil
	if slices.ContainsFunc(Build(in).Ports, func(p v1alpha1.NodePort) bool { return p.Position == nil }) {
		t.Error("a position is lost while there is no policy")
	}
}

func TestABlockBoundsTheShares(t *testing.T) {
	m := testhost.Switched(2)
	for _, d := range m.Devices() {
		d.Ports[0].Slots = 255
	}
	in := input(t, m, macvlan("{cidrs: [10.9.0.0/16], perNode: 7}"))
	in.Features = consumable
	in.Record = &Record{}
	p := wantOffers(t, in, "")
	wantReason(t, p, 0, "no address block of 10.9.0.0/16")
	if len(p.Pairings) != 2 || !strings.Contains(p.Pairings[1].Reason, "no address block") {
		t.Errorf("pairings: %+v", p.Pairings)
	}

	in.Record = granted(p)
	wantOffers(t, in, "mlx5_0*3 mlx5_1*2 rail0:mlx5_0 rail1:mlx5_1")
	for need, block := range in.Record.Blocks {
		block.Conflicts = []netip.Addr{block.First, block.Last, block.First.Next(), block.Last.Prev()}
		in.Record.Blocks[need] = block
	}
	wantOffers(t, in, "mlx5_0*1 rail0:mlx5_0 rail1:mlx5_1")
}

func TestOnlyAnotherSubnetRenamesAnOffer(t *testing.T) {
	plan := func(addresses string, held ...Offer) *Plan {
		in := input(t, nics(1, 255), macvlan(addresses))
		in.Features, in.Held = consumable, held
		return Build(in)
	}
	held := plan("{cidrs: [10.9.0.0/16]}").Offers[0]
	p := plan("{cidrs: [10.9.0.0/16], perNode: 32, startOffset: 9, gatewayOffset: 1, routes: [10.0.0.0/8, 10.9.0.0/16]}", held)
	if got := summary(p.Offers); got != "mlx5_0*32" || p.Offers[0].Name() != held.Name() {
		t.Errorf("after a change of perNode: %s, named %s in place of %s", got, p.Offers[0].Name(), held.Name())
	}
	if got := fmt.Sprint(p.Needs(), p.Offers[0].Members[0].Grant.Subnets[0].Routes); got != "[{10.9.0.0/16 1 16} {10.9.0.0/16 9 32}] [10.0.0.0/8]" {
		t.Errorf("needs and routes: %s", got)
	}
	if got := summary(plan("{cidrs: [10.8.0.0/16]}", held).Offers); got != "(mlx5_0*1)" {
		t.Errorf("after a change of subnet: %s", got)
	}
}
