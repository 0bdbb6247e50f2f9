package offer

import (
	"slices"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// repaired returns the plan of a node before its pairing was corrected, and the input afterwards. Each of its three
// GPUs then has the NIC of the next, as happens when a new release finds their Data Direct functions.
func repaired(t *testing.T, rule string) (*Plan, Input) {
	c := &chassis{Machine: testhost.Server()}
	var nics []*testhost.Function
	for i, name := range []string{"a", "b", "c"} {
		c.gpu(onSwitch(i, 0))
		nics = append(nics, c.roce(name, onNode(0), 400)...)
	}
	before := Build(input(t, c.Machine, rule))
	for i := range nics {
		address, place := c.slot(onSwitch(i, 0))
		c.Add(testhost.DataDirect(address, place, address))
		nics[(i+1)%3].VPD = testhost.CardVPD(address)
	}
	return before, input(t, c.Machine, rule)
}

func railAt(p *Plan, index int) Offer {
	return p.Offers[slices.IndexFunc(p.Offers, func(o Offer) bool { return o.Rail != nil && o.Rail.Index == index })]
}

func TestACorrectedPairingWaitsForRunningPods(t *testing.T) {
	before, in := repaired(t, "access: Dedicated")
	held := railAt(before, 0)
	in.Held = []Offer{held}
	// Rail 0 waits for its GPU's earlier rail, and rail 2 for the NIC of that.
	p := wantOffers(t, in, "rail1:c (rail0:a)")
	_, published := p.Find(held.Name())
	if !published || p.Pairings[0].Reason == "" || p.Pairings[1].Reason != "" || p.Pairings[2].Reason == "" {
		t.Errorf("the offers are %v, and the pairings %+v", names(p), p.Pairings)
	}
	in.Held = nil
	wantOffers(t, in, "rail0:b rail1:c rail2:a")
}

func TestACorrectedPairingBooksNothingTwice(t *testing.T) {
	for _, rule := range []string{"access: Dedicated", "access: Shared", "interface: {mode: VLAN, vlans: [1, 2]}"} {
		before, in := repaired(t, rule)
		for subset := range 8 {
			in.Held = nil
			for i := range 3 {
				if subset>>i&1 == 1 {
					in.Held = append(in.Held, railAt(before, i))
				}
			}
			p := Build(in)
			for _, held := range in.Held {
				if !slices.Contains(names(p), held.Name()) {
					t.Errorf("%s: held rail %d is gone from %s", rule, held.Rail.Index, summary(p.Offers))
				}
			}
			users := map[string]int{}
			for _, o := range p.Offers {
				if o.Rail != nil {
					users[o.Rail.GPU]++
				}
				users[o.Members[0].Device.Name]++
				grant := o.Members[0].Grant
				count := users[o.Members[0].Device.Name]
				overbooked := grant.Dedicated() && count > 1 || len(grant.Interface.VLANs) > 0 && count > len(grant.Interface.VLANs)
				if overbooked || o.Rail != nil && users[o.Rail.GPU] > 1 {
					t.Errorf("%s: with rails %03b held, the offers are %s", rule, subset, summary(p.Offers))
				}
			}
		}
	}
}
