package offer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestSlotsComeSlotBySlot(t *testing.T) {
	wantOffers(t, input(t, nics(2, 16), "shares: 3"), "mlx5_0#0 mlx5_1#0 mlx5_0#1 mlx5_1#1 mlx5_0#2 mlx5_1#2")
}

func TestNumberOfShares(t *testing.T) {
	for _, c := range []struct {
		gidSlots        int
		rule            string
		slots, capacity int
	}{
		{16, "", 8, 128},
		{16, "shares: 1000", 128, 1000},
		// The host has 4 GIDs, and a pod takes 6: two addresses and a gap, in two RoCE versions. Large tables have headroom.
		{16, "interface: {mode: Macvlan}", 2, 2},
		{15, "interface: {mode: IPvlan}", 1, 1},
		{255, "shares: 100, interface: {mode: Macvlan}", 40, 40},
		{255, "shares: 100, interface: {mode: Macvlan, ipam: {type: dhcp}}", 30, 30},
		{255, "interface: {mode: VLAN, vlans: [1, 2, 3]}", 3, 3},
		{9, "interface: {mode: Macvlan}", 0, 0},
	} {
		in := input(t, nics(1, c.gidSlots), c.rule)
		slots := len(Build(in).Offers)
		in.Features = consumable
		p, capacity := Build(in), 0
		for _, o := range p.Offers {
			capacity += o.Capacity
		}
		if slots != c.slots || capacity != c.capacity || (capacity == 0) != strings.Contains(p.Devices[0].Reason, "no GID slot") {
			t.Errorf("{%s} with %d GIDs gives %d slots, %d shares and reason %q; want %d and %d",
				c.rule, c.gidSlots, slots, capacity, p.Devices[0].Reason, c.slots, c.capacity)
		}
	}
}

func TestBundleOfADevicePluginIsAlwaysSlots(t *testing.T) {
	in := input(t, nics(2, 16), "access: Shared, bundle: true, shares: 2, devicePlugin: {resourceName: rdma/hca}")
	in.Features = consumable
	wantOffers(t, in, "mlx5_0+mlx5_1#0 mlx5_0+mlx5_1#1")
}

func TestGIDsOfPodsChangeNoShares(t *testing.T) {
	m := nics(1, 16)
	for i := range 6 {
		m.Device("mlx5_0").AddGID(fmt.Sprint("10.0.0.", 10+i), "rdma0")
	}
	wantOffers(t, input(t, m, "interface: {mode: Macvlan}"), "mlx5_0#0 mlx5_0#1")
}

func TestRailsAndBundlesShareOneGIDTable(t *testing.T) {
	in := input(t, testhost.Switched(1), "interface: {mode: Macvlan}")
	in.Features = consumable
	wantOffers(t, in, "mlx5_0*1 rail0:mlx5_0")

	const bundle = "access: Shared, bundle: true, interface: {mode: Macvlan}"
	in = Input{Node: "node", Host: testhost.Scan(t, nics(2, 36)), Features: consumable,
		Policy: compile(t, "rules: [{name: a, "+bundle+"}, {name: b, match: {netdevs: [ens1]}, "+bundle+"}]")}
	wantOffers(t, in, "mlx5_0+mlx5_1*2 mlx5_1*3")
}

func TestHeldOfferStaysAndItsSuccessorWaits(t *testing.T) {
	in := input(t, nics(2, 16), "shares: 2")
	held := wantOffers(t, in, "mlx5_0#0 mlx5_1#0 mlx5_0#1 mlx5_1#1").Offers[2]
	in.Held, in.Policy = []Offer{held}, compile(t, "rules: [{name: a, access: Dedicated}]")
	if p := wantOffers(t, in, "mlx5_1 (mlx5_0#1)"); p.Offers[1].Name() != held.Name() || values(p, p.Offers[1])["access"] != "Shared" {
		t.Errorf("the held offer became %+v", p.Offers[1])
	}
	in.Policy = compile(t, "rules: [{name: a, access: None}]")
	wantOffers(t, in, "(mlx5_0#1)")
	in.Held, in.Policy = nil, compile(t, "rules: [{name: a, access: Dedicated}]")
	if _, found := wantOffers(t, in, "mlx5_0 mlx5_1").Resolve(held.Name()); found {
		t.Error("the old name still resolves")
	}
}

func TestRetiredOfferHasNoShareToSpare(t *testing.T) {
	in := input(t, nics(1, 16), "")
	in.Features = consumable
	held := wantOffers(t, in, "mlx5_0*128").Offers[0]
	in.Held, in.Policy = []Offer{held, held}, compile(t, "rules: [{name: a, namespaces: [a]}]")
	wantOffers(t, in, "(mlx5_0*2)")
}

func TestFewerSharesKeepHeldSlots(t *testing.T) {
	in := input(t, nics(1, 16), "")
	in.Held, in.Policy = Build(in).Offers[5:6], compile(t, "rules: [{name: a, shares: 2}]")
	wantOffers(t, in, "mlx5_0#0 mlx5_0#1 (mlx5_0#5)")
}

func TestHeldDeviceThatVanishesIsUnhealthy(t *testing.T) {
	in := input(t, nics(1, 16), "access: Dedicated")
	in.Held, in.Host = Build(in).Offers, testhost.Scan(t, testhost.Server())
	if p := wantOffers(t, in, "(mlx5_0)"); !strings.Contains(p.Fault(p.Offers[0]), "gone from the host") {
		t.Errorf("fault: %q", p.Fault(p.Offers[0]))
	}
}

func TestShapeChangesOnlyOnceAnOfferIsFree(t *testing.T) {
	in := input(t, nics(2, 16), "shares: 2")
	slots := Build(in).Offers
	in.Held, in.Features = slots[:1], consumable
	upgraded := wantOffers(t, in, "mlx5_0#0 mlx5_1*2 mlx5_0#1")

	// The scheduler may have allocated a name just before its shape changed.
	if o, found := upgraded.Resolve(slots[3].Name()); !found || o.Name() != slots[3].Name() || upgraded.Shares(o) != 2 {
		t.Errorf("a slot of mlx5_1 resolves to %s, %t", summary([]Offer{o}), found)
	}
	if o, found := upgraded.Resolve(slots[0].Base); !found || o.Capacity != 2 {
		t.Errorf("the consumable name of mlx5_0 resolves to %s, %t", summary([]Offer{o}), found)
	}
	for _, name := range []string{"", "-", "0", slots[1].Base + "-01", slots[1].Base + "-x", slots[0].Base + "-2"} {
		if _, found := upgraded.Resolve(name); found {
			t.Errorf("%q resolves", name)
		}
	}

	in.Held = nil
	in.Held, in.Features = wantOffers(t, in, "mlx5_0*2 mlx5_1*2").Offers[:1], Features{}
	wantOffers(t, in, "mlx5_0*2 mlx5_1#0 mlx5_1#1")
}

// A random administrator, cluster and scheduler act on one node. The scheduler takes any name with a share to spare.
func TestNothingIsEverBookedTwice(t *testing.T) {
	withVFs := testhost.Switched(3)
	withVFs.AddVFs(withVFs.Function(testhost.Address(0x14)), 2)
	withVFs.Remove(testhost.Address(0x24))
	hosts := []*inventory.Host{testhost.Scan(t, withVFs), testhost.Scan(t, testhost.Switched(2)), testhost.Scan(t, nics(3, 22))}
	policies := rapid.Custom(func(rt *rapid.T) *policy.Policy {
		var rules []string
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c"}), 0, 3, rapid.ID).Draw(rt, "names") {
			rules = append(rules, fmt.Sprintf("{name: %s, match: {%s}, %s}", name,
				rapid.SampledFrom([]string{"", "functions: [VF]", "netdevs: ['*0']", "netdevs: ['*1']"}).Draw(rt, "match"),
				rapid.SampledFrom([]string{"access: None", "access: Dedicated", "access: Dedicated, pool: x", "access: Shared, shares: 2",
					"access: Shared, shares: 2, bundle: true", "access: Shared, interface: {mode: Macvlan}"}).Draw(rt, "grant")))
		}
		return compile(t, fmt.Sprintf("rails: {mode: %s}, rules: [%s]",
			rapid.SampledFrom([]string{"Auto", "None"}).Draw(rt, "rails"), strings.Join(rules, ", ")))
	})
	rapid.Check(t, func(rt *rapid.T) {
		in := Input{Node: "node", Host: rapid.SampledFrom(hosts).Draw(rt, "host")}
		rt.Repeat(map[string]func(*rapid.T){
			"change the policy": func(rt *rapid.T) { in.Policy = policies.Draw(rt, "policy") },
			"flip the gate":     func(*rapid.T) { in.Features.ConsumableCapacity = !in.Features.ConsumableCapacity },
			"allocate": func(rt *rapid.T) {
				free := slices.DeleteFunc(Build(in).Offers, func(o Offer) bool { return holders(in.Held, o) >= max(o.Capacity, 1) })
				if len(free) == 0 {
					rt.Skip()
				}
				o := free[rapid.IntRange(0, len(free)-1).Draw(rt, "offer")]
				in.Held = append(in.Held, o)
				if o.Retired {
					rt.Fatalf("retired offer %s has a share to spare", o.Name())
				}
			},
			"release": func(rt *rapid.T) {
				if len(in.Held) == 0 {
					rt.Skip()
				}
				i := rapid.IntRange(0, len(in.Held)-1).Draw(rt, "claim")
				in.Held = slices.Delete(in.Held, i, i+1)
			},
			"": func(rt *rapid.T) { checkPublished(rt, Build(in), in.Held) },
		})
	})
}

func holders(held []Offer, o Offer) int {
	return len(slices.DeleteFunc(slices.Clone(held), func(h Offer) bool { return h.Name() != o.Name() }))
}

func checkPublished(t *rapid.T, p *Plan, held []Offer) {
	for i, a := range p.Offers {
		for _, b := range p.Offers[:i] {
			if d, clash := a.Excludes(b); clash || a.Name() == b.Name() || a.Base == b.Base && (a.Slot < 0) != (b.Slot < 0) {
				t.Fatalf("%s and %s both book %q: %s", a.Name(), b.Name(), d.Name, summary(p.Offers))
			}
		}
	}
	for _, h := range held {
		if o, found := p.Find(h.Name()); !found || p.Pool(o) != p.Pool(h) || o.Access() != h.Access() {
			t.Fatalf("held offer %s is not published as it was: %s", h.Name(), summary(p.Offers))
		}
	}
	for _, s := range p.Devices {
		if s.Offered == (s.Reason != "") {
			t.Fatalf("%s has offered %t and reason %q", s.Device.Name, s.Offered, s.Reason)
		}
	}
}
