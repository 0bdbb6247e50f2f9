package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

// withInterfaces has the rules r0, r1 and so on.
func withInterfaces(t *testing.T, name string, nodes int32, interfaces ...string) *v1alpha1.RDMAPolicy {
	p := &v1alpha1.RDMAPolicy{}
	p.Name, p.Status.Nodes = name, nodes
	for i, fields := range interfaces {
		rule := v1alpha1.Rule{Name: fmt.Sprint("r", i)}
		err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), &rule.Interface)
		if err != nil {
			t.Fatal(err)
		}
		p.Spec.Rules = append(p.Spec.Rules, rule)
	}
	return p
}

func TestVLANsThatShareASubnet(t *testing.T) {
	const (
		two   = "mode: VLAN, vlans: [110, 111], "
		on110 = "mode: VLAN, vlans: [110], addresses: [{cidrs: [10.0.0.0/16, 10.1.0.0/16]}]"
		on111 = "mode: VLAN, vlans: [111], "
		clash = "rule r1 puts 10.1.0.0/16 on VLAN 111, but rule r0 of RDMAPolicy p puts it on VLAN 110"
	)
	for _, tc := range []struct {
		rules []string
		want  string
	}{
		{[]string{two + "addresses: [{fromHost: true}]"}, "rule r0 puts pods of one subnet on 2 VLANs, such as 110 and 111"},
		{[]string{two + "ipam: {type: nv-ipam, poolName: a}"}, "rule r0 puts pods of one subnet on 2 VLANs, such as 110 and 111"},
		{[]string{two + "ipam: {type: dhcp}", two, "mode: Macvlan, addresses: [{cidrs: [10.0.0.0/16]}]", on110, on110}, ""},
		{[]string{on110, on111 + "addresses: [{cidrs: [10.2.0.0/16]}]"}, ""},
		{[]string{on110, on111 + "addresses: [{cidrs: [10.1.0.0/16]}]"}, clash},
		{[]string{on110, on111 + "ipam: {type: host-local, ranges: [[{subnet: 10.1.0.0/16}, {subnet: 10.1.0.0/16}]]}"}, clash},
		{[]string{on110, on111 + "ipam: {type: whereabouts, range: 10.1.0.5-10.1.0.9/16}"}, clash},
		{[]string{on110, on111 + "ipam: {type: static, range: 7, addresses: [{address: 10.1.0.5/16}]}"}, clash},
	} {
		warnings := policy.SplitSubnets([]*v1alpha1.RDMAPolicy{withInterfaces(t, "p", 0, tc.rules...)})
		if got := strings.Join(warnings["p"], "; "); got != tc.want {
			t.Errorf("%q: got %q, want %q", tc.rules, got, tc.want)
		}
	}
	for nodes, want := range []int{0, 1} {
		other := withInterfaces(t, "q", int32(nodes), on111+"addresses: [{cidrs: [10.1.0.0/16]}]")
		warnings := policy.SplitSubnets([]*v1alpha1.RDMAPolicy{other, withInterfaces(t, "p", 1, on110)})
		if len(warnings["q"]) != want {
			t.Errorf("with a second policy on %d nodes: %q", nodes, warnings)
		}
	}
}

func TestWhereaboutsGetsAWarning(t *testing.T) {
	p := withInterfaces(t, "p", 0, "mode: Macvlan", "mode: Macvlan, ipam: {type: dhcp}", "mode: Move, ipam: {type: whereabouts}")
	if got := policy.Whereabouts(p); !strings.Contains(got, "(in rule r2)") {
		t.Errorf("got %q", got)
	}
	p.Spec.Rules = p.Spec.Rules[:2]
	if got := policy.Whereabouts(p); got != "" {
		t.Errorf("got %q", got)
	}
}
