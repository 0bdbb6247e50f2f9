package policy

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func storedPolicy(t *testing.T, spec string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	text := "{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: p, uid: u, generation: 3, newer: 1}, spec: {" + spec + "}}"
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func decoded(t *testing.T, spec string) *v1alpha1.RDMAPolicy {
	t.Helper()
	p, err := Decode(storedPolicy(t, spec))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestDecodeReadsQuantities(t *testing.T) {
	for text, want := range map[string]int64{
		"1024": 1024, `"1024"`: 1024, "64Mi": 64 << 20, "1.5Gi": 3 << 29, `".5Ki"`: 512, `"+2G"`: 2e9, `"1e9"`: 1e9, `"12E+3"`: 12000, `"0"`: 0,
	} {
		p, err := Decode(storedPolicy(t, "rules: [{name: a, memlock: "+text+"}]"))
		if err != nil || p.Spec.Rules[0].Memlock.Value() != want {
			t.Errorf("%s gives %+v and error %v, want %d", text, p.Spec, err, want)
		}
	}
}

func TestDecodeKeepsWhatSelectsNodesBesideAnError(t *testing.T) {
	var unknown strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&unknown, "%s%d: 1, ", strings.Repeat("k", 500), i)
	}
	for fields, want := range map[string]string{
		`memlock: "1e1.5"`:                            `spec.rules[0].memlock: cannot read "1e1.5"`,
		`memlock: "1e-999999999"`:                     "spec.rules[0].memlock",
		`memlock: "` + strings.Repeat("9", 1e6) + `"`: "spec.rules[0].memlock",
		"memlock: [1]":                                "spec.rules[0].memlock",
		`Memlock: "1e-999999999"`:                     `unknown field "spec.rules[0].Memlock"`,
		"tenants: [a]":                                `unknown field "spec.rules[0].tenants"`,
		"shares: 4294967297":                          "shares",
		unknown.String():                              "unknown field",
	} {
		p, err := Decode(storedPolicy(t, "priority: 7, nodeSelector: {matchLabels: {a: b}}, rules: [{name: a, "+fields+"}]"))
		if err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 4096 {
			t.Errorf("%.60s gives error %.5000v, want a short one with %s", fields, err, want)
		}
		if p.Name != "p" || p.UID != "u" || p.Generation != 3 || p.Spec.Priority != 7 || p.Spec.NodeSelector.MatchLabels["a"] != "b" {
			t.Errorf("%.60s gives %+v", fields, p)
		}
	}
}

func TestDecodeHasThePatternOfTheCRD(t *testing.T) {
	crd, err := os.ReadFile("../../helm/dra-driver-rdma/crds/dra.rdma_rdmapolicies.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(crd), "pattern: "+memlockPattern.String()+"\n") {
		t.Errorf("the CRD lacks the pattern %s", memlockPattern)
	}
}

func TestEmptyLists(t *testing.T) {
	object := storedPolicy(t, `softRoCE: {match: [{}, {netdevs: []}]}, virtualFunctions: [{count: 1, match: {vendors: [a], netdevs: []}}], rules: [
		{name: a, namespaces: [], match: {vendors: null, pfNames: [], drivers: [x]}},
		{name: b, namespaces: null, match: null}, {name: c, namespaces: [x], match: {}, umad: null}, {name: d, match: {vfRange: ""}}]`)
	want := []string{
		"spec.rules[0].namespaces", "spec.rules[0].match.pfNames", "spec.rules[0].match.vendors", "spec.rules[1].match",
		"spec.rules[1].namespaces", "spec.rules[3].match.vfRange", "spec.softRoCE.match[1].netdevs", "spec.virtualFunctions[0].match.netdevs",
	}
	if diff := cmp.Diff(want, EmptyLists(object)); diff != "" {
		t.Errorf("EmptyLists (-want +got):\n%s", diff)
	}
}

// The policy must stay valid, or a node would go back to its last good one, or remove its VFs.
func TestDecideWithholdsTheDevicesOfARuleWithAnEmptyList(t *testing.T) {
	device := func(driver string) inventory.Device {
		return inventory.Device{
			Hardware: inventory.Hardware{Function: inventory.PF, PCI: inventory.PCIFunction{Driver: driver}}, Verbs: &inventory.CharDevice{},
			Ports: []inventory.Port{{LinkLayer: inventory.InfiniBand}},
		}
	}
	for rule, wantOtherOffered := range map[string]bool{
		"namespaces: [], match: {drivers: [x]}":   true,
		"namespaces: null, match: {drivers: [x]}": true,
		"match: {drivers: [x], pfNames: []}":      true,
		"match: {drivers: [x], vfRange: null}":    true,
		"match: {drivers: null}":                  false,
		"match: null":                             false,
	} {
		source, err := Decode(storedPolicy(t, `softRoCE: {match: [{netdevs: []}, {vendors: null}]},
			virtualFunctions: [{count: 2, match: {drivers: [x], netdevs: []}}], rules: [{name: a, `+rule+`}]`))
		if err != nil {
			t.Fatal(err)
		}
		// The checkpoint of the last good policy is JSON of the decoded one.
		var reloaded v1alpha1.RDMAPolicy
		if _, err := recode(source, &reloaded); err != nil {
			t.Fatal(err)
		}
		p, err := Compile(&reloaded)
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Decide(device("x"), Situation{}); len(got.Grants) > 0 || !strings.Contains(got.Reason, "empty list") {
			t.Errorf("%s: a matching device gets %+v", rule, got)
		}
		if got := len(p.Decide(device("y"), Situation{}).Grants) > 0; got != wantOtherOffered {
			t.Errorf("%s: another device is offered: got %t, want %t", rule, got, wantOtherOffered)
		}
		if got := p.WantsVFs(device("x").PCI, nil, nil, nil); got != 2 || p.SoftRoCE() {
			t.Errorf("%s: got %d VFs and Soft-RoCE %t, want 2 and false", rule, got, p.SoftRoCE())
		}
	}
}
