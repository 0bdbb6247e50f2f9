package v1alpha1_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// policyCase is a spec's fields in YAML's flow style. The integration test gives the same cases to the CRD.
type policyCase struct {
	spec string
	// field is named by the error, and is empty for a valid policy.
	field string
	// passesCRD marks a fault that only the plugin and the controller can see.
	passesCRD bool
}

func (c policyCase) manifest() []byte {
	return fmt.Appendf(nil, "{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: p}, spec: {%s}}", c.spec)
}

func policyCases() []policyCase {
	rule := func(fields string) string { return "rules: [{name: a, " + fields + "}]" }
	match := func(fields string) string { return rule("match: {" + fields + "}") }
	iface := func(fields string) string { return rule("interface: {" + fields + "}") }
	numbered := func(format string, count int) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ", ")
	}
	var cases []policyCase
	for _, spec := range []string{
		"", "priority: -1, nodeSelector: {matchLabels: {a: b}}", "rails: {mode: None}", "softRoCE: {match: [{}]}",
		"rails: {accelerators: [{class: '0x12'}, {vendor: 1DA3, deviceID: '0x1020'}]}",
		"rules: [" + numbered("{name: r%d}", 128) + "]",
		match("vendors: ['0X15B3', f], linkLayers: [infiniband], functions: [vf, Virtual], vfRange: '0, 2-5,7'"),
		match("pciAddresses: ['3B:00.0', '00000000:3b:00.7'], pfNames: ['ens*'], pkeys: ['0x8001'], acpiIndexes: ['10']"),
		rule("access: Shared, bundle: true, shares: 65536, pool: a.b, namespaces: [a, b], memlock: 1Gi, limits: {hcaHandles: 0}"),
		rule("devicePlugin: {resourceName: nvidia.com/Hca_a, sriov: true, additionalInfo: {'*': {a: b}}}"),
		iface("mode: Move, ipam: {type: host-local, anything: [1]}"), iface("mode: VLAN, vlans: [1, 4094], mtu: 68"),
		rule("memlock: 65536"), rule("memlock: 1.5Gi"), rule("memlock: '1e9'"), rule("memlock: '+.5G'"),
		iface("mode: IPoIB, pkey: '8001'"), iface("mode: External"),
	} {
		cases = append(cases, policyCase{spec: spec})
	}
	for spec, field := range map[string]string{
		"rails: {mode: auto}":                                       "spec.rails.mode",
		"rails: {accelerators: [{}]}":                               "spec.rails.accelerators[0]",
		"rails: {accelerators: [{class: '120'}]}":                   "accelerators[0].class",
		"rails: {topology: " + strings.Repeat("x", 256<<10+1) + "}": "spec.rails.topology",
		rule("namespaces: []"):                                      "spec.rules[0].namespaces",
		match("vendors: []"):                                        "spec.rules[0].match.vendors",
		"softRoCE: {match: []}":                                     "spec.softRoCE.match",
		"softRoCE: {match: [{vendors: [x]}]}":                       "spec.softRoCE.match[0].vendors[0]",
		"rules: [{name: A}]":                                        "spec.rules[0].name",
		"rules: [{access: None}]":                                   "spec.rules[0].name",
		"rules: [{name: a}, {name: a}]":                             "spec.rules[1]",
		"rules: [" + numbered("{name: r%d}", 129) + "]":             "spec.rules",
		match("vendors: ['15b30']"):                                 "match.vendors[0]",
		match("vendors: [\"15b3\\n\"]"):                             "match.vendors[0]",
		match("vendors: [" + numbered("'%d'", 65) + "]"):            "match.vendors",
		match("deviceIDs: ['15b3:1021']"):                           "match.deviceIDs[0]",
		match("drivers: ['']"):                                      "match.drivers[0]",
		match("linkLayers: [RoCE]"):                                 "match.linkLayers[0]",
		match("functions: [PFs]"):                                   "match.functions[0]",
		match("pfAddresses: [ens1]"):                                "match.pfAddresses[0]",
		match("pciAddresses: ['0000:3b:00.8']"):                     "match.pciAddresses[0]",
		match("netdevs: [" + strings.Repeat("e", 65) + "]"):         "match.netdevs[0]",
		match("vfRange: '1,'"):                                      "match.vfRange",
		match("acpiIndexes: ['0x1']"):                               "match.acpiIndexes[0]",
		rule("access: Exclusive"):                                   "access",
		rule("shares: 0"):                                           "shares",
		rule("shares: 65537"):                                       "shares",
		rule("access: Dedicated, shares: 2"):                        "shares",
		rule("bundle: true"):                                        "bundle",
		rule("pool: a_b"):                                           "pool",
		rule("namespaces: ['*']"):                                   "namespaces[0]",
		rule("namespaces: [a, a]"):                                  "namespaces[1]",
		rule("limits: {}"):                                          "limits",
		rule("limits: {hcaObjects: -1}"):                            "limits.hcaObjects",
		rule("devicePlugin: {resourceName: hca}"):                   "devicePlugin.resourceName",
		rule("access: Shared, interface: {mode: Move}"):             "Move needs access: Dedicated",
		iface(""):                             "interface.mode",
		iface("mode: macvlan"):                "interface.mode",
		iface("mode: VLAN"):                   "vlans",
		iface("mode: Macvlan, vlans: [1]"):    "vlans",
		iface("mode: VLAN, vlans: [4095]"):    "vlans[0]",
		iface("mode: VLAN, vlans: [1, 1]"):    "vlans[1]",
		iface("mode: Macvlan, pkey: '1'"):     "pkey",
		iface("mode: Move, mtu: 67"):          "interface.mtu",
		iface("mode: None, mtu: 1500"):        "take no mtu",
		iface("mode: Move, ipam: host-local"): "interface.ipam",
	} {
		cases = append(cases, policyCase{spec: spec, field: field})
	}
	for spec, field := range map[string]string{
		"nodeSelector: {matchExpressions: [{key: a, operator: Near}]}": "spec.nodeSelector",
		match("vfRange: 5-2"):                         "match.vfRange",
		rule("memlock: '1e99'"):                       "memlock",
		rule("memlock: -1"):                           "memlock",
		iface("mode: Move, ipam: {}"):                 "ipam.type",
		iface("mode: Move, ipam: {type: ../bin/sh}"):  "ipam.type",
		iface("mode: External, ipam: {type: static}"): "no ipam",
		iface("mode: Move, ipam: {type: a, b: " + strings.Repeat("x", 16<<10) + "}"): "interface.ipam",
	} {
		cases = append(cases, policyCase{spec, field, true})
	}
	return slices.Concat(cases, addressCases(), hardwareCases())
}

func TestPolicyValidation(t *testing.T) {
	for _, c := range policyCases() {
		var p v1alpha1.RDMAPolicy
		if err := yaml.UnmarshalStrict(c.manifest(), &p); err != nil {
			t.Fatalf("{%.200s}: %v", c.spec, err)
		}
		if err := p.Validate(); (err == nil) != (c.field == "") || err != nil && !strings.Contains(err.Error(), c.field) {
			t.Errorf("{%.200s} gives error %v, want %q", c.spec, err, c.field)
		}
	}
}

func TestPolicyValidationNamesEveryFault(t *testing.T) {
	p := v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{{Name: "a", Pool: "_"}, {Name: "b", Access: "x"}}}}
	if text := fmt.Sprint(p.Validate()); !strings.Contains(text, "rules[0].pool") || !strings.Contains(text, "rules[1].access") {
		t.Errorf("error: %s", text)
	}
}

func TestPolicyValidationStopsEarly(t *testing.T) {
	const count = 20000
	labels := map[string]string{}
	for i := range count {
		labels[fmt.Sprint("bad key ", i)] = "a"
	}
	huge := strings.Repeat("?", 1<<20)
	for name, spec := range map[string]v1alpha1.RDMAPolicySpec{
		"labels":      {NodeSelector: &metav1.LabelSelector{MatchLabels: labels}},
		"expressions": {NodeSelector: &metav1.LabelSelector{MatchExpressions: make([]metav1.LabelSelectorRequirement, count)}},
		"values": {NodeSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "a", Operator: metav1.LabelSelectorOpIn, Values: slices.Repeat([]string{"?"}, count)},
		}}},
		"long values": {Rules: []v1alpha1.Rule{{Name: "a", Access: v1alpha1.Access(huge), Namespaces: []string{huge, huge}}}},
	} {
		p := v1alpha1.RDMAPolicy{Spec: spec}
		var err error
		if allocations := testing.AllocsPerRun(1, func() { err = p.Validate() }); allocations > count/4 {
			t.Errorf("%s: %.0f allocations", name, allocations)
		} else if err == nil || len(err.Error()) > 10<<10 {
			t.Errorf("%s: want a short error, got %d bytes: %.200v", name, len(fmt.Sprint(err)), err)
		}
	}
}
