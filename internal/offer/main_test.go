package offer

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // The command line can still override it.
		panic(err)
	}
	os.Exit(m.Run())
}

var consumable = Features{ConsumableCapacity: true, Taints: true}

// compile makes a policy of a spec's fields in YAML's flow style.
func compile(t testing.TB, spec string) *policy.Policy {
	t.Helper()
	source := &v1alpha1.RDMAPolicy{}
	source.Name = "p"
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &source.Spec); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// input describes an idle node whose policy has one rule with these fields, or with no fields, no policy.
func input(t testing.TB, m *testhost.Machine, rule string) Input {
	t.Helper()
	in := Input{Node: "node", Host: testhost.Scan(t, m)}
	if rule != "" {
		in.Policy = compile(t, "rules: [{name: a, "+rule+"}]")
	}
	return in
}

// nics is a server with RoCE NICs mlx5_0, mlx5_1 and so on, whose GID tables have the given size.
func nics(count, gidSlots int) *testhost.Machine {
	m := testhost.Server()
	for i := range count {
		f := m.Add(testhost.RoCE(testhost.Address(0x11+8*i), testhost.OnRootPort(0x10+8*i, 0),
			fmt.Sprint("mlx5_", i), fmt.Sprint("ens", i), 100, fmt.Sprintf("10.%d.0.1", i)))
		f.Devices[0].Ports[0].Slots = gidSlots
	}
	return m
}

// summary writes offers like "mlx5_0#3" for a slot, "mlx5_0*8" for shares, "rail2:mlx5_0+mlx5_1" for a rail and
// "(mlx5_0)" for a retired offer.
func summary(offers []Offer) string {
	var parts []string
	for _, o := range offers {
		var names []string
		for _, m := range o.Members {
			names = append(names, m.Device.Name)
		}
		text := strings.Join(names, "+")
		switch {
		case o.Rail != nil:
			text = fmt.Sprintf("rail%d:%s", o.Rail.Index, text)
		case o.Slot >= 0:
			text += fmt.Sprint("#", o.Slot)
		case o.Capacity > 0:
			text += fmt.Sprint("*", o.Capacity)
		}
		if o.Retired {
			text = "(" + text + ")"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, " ")
}

func wantOffers(t *testing.T, in Input, want string) *Plan {
	t.Helper()
	p := Build(in)
	if got := summary(p.Offers); got != want {
		t.Fatalf("offers:\n got %s\nwant %s", got, want)
	}
	return p
}

func names(p *Plan) []string {
	var out []string
	for _, o := range p.Offers {
		out = append(out, o.Name())
	}
	return out
}

// values gives an offer's attributes as Go values.
func values(p *Plan, o Offer) map[string]any {
	out := map[string]any{}
	for name, a := range p.Attributes(o) {
		switch {
		case a.StringValue != nil:
			out[string(name)] = *a.StringValue
		case a.IntValue != nil:
			out[string(name)] = int(*a.IntValue)
		default:
			out[string(name)] = *a.BoolValue
		}
	}
	return out
}
