package offer

import (
	"slices"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestWithholdingAPFMovesNoOtherOffer(t *testing.T) {
	m := testhost.Switched(2)
	pf := m.Function(testhost.Address(0x14))
	m.AddVFs(pf, 3)
	in := Input{Node: "node", Host: testhost.Scan(t, m)}
	before := Build(in)
	held := before.Offers[slices.IndexFunc(before.Offers, func(o Offer) bool { return o.Members[0].Device.Index == 2 })]
	in.Held, in.Withheld = []Offer{held}, map[string]string{pf.Address: "is withheld"}
	after := Build(in)
	for _, o := range before.Offers {
		now, published := after.Find(o.Name())
		isHeld, ofPF := o.Name() == held.Name(), o.Members[0].Device.PF == pf.Address
		if published != (isHeld || !ofPF) || now.Retired != isHeld {
			t.Errorf("%s: published %t, retired %t", o.Name(), published, now.Retired)
		}
	}
	if idle := after.Device(before.Pairings[0].Devices[0].ID); idle.Reason != "is withheld" || after.Pairings[0].Reason != "is withheld" {
		t.Errorf("the idle VF has the reason %q, and its rail %q", idle.Reason, after.Pairings[0].Reason)
	}
}
