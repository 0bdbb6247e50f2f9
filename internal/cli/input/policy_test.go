package input

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

const (
	header = "apiVersion: dra.rdma/v1alpha1\nkind: RDMAPolicy\nmetadata: {name: p}\n"
	full   = header + `spec:
  priority: 0x10
  nodeSelector: {matchLabels: {gpu: h100}, matchExpressions: [{key: a, operator: Exists}]}
  rails: {mode: Auto, accelerators: [{class: "1200"}]}
  softRoCE: {match: [{netdevs: [eth1]}]}
  rules:
  - &first
    name: compute
    match: {vendors: ["0x15B3"], functions: [VF], vfRange: "0,2-5"}
    umad: no
    memlock: 64Mi
    interface: {mode: Move, ipam: {type: host-local, ranges: [[{subnet: 10.0.0.0/24}]], weight: 1.5}}
    devicePlugin: {resourceName: a.b/c, additionalInfo: {"*": {k: v}}}
  - <<: *first
    name: second
    memlock: 1024
`
)

func TestPoliciesAgreesWithKubectl(t *testing.T) {
	var want v1alpha1.RDMAPolicy
	asJSON, err := yaml.YAMLToJSON([]byte(full))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(asJSON, &want); err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string]string{
		"YAML":         full,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"),
		"among others": "kind: DeviceClass\nspec: {odd: 1}\n---\n" + full + "---\napiVersion: dra.rdma/v1alpha1\nkind: AffinityClaimTemplate\n",
		"JSON":         string(asJSON),
		"List":         `{"apiVersion": "v1", "kind": "List", "items": [{"kind": "Pod"}, ` + string(asJSON) + `]}`,
	} {
		got, warnings, err := Policies([]byte(data))
		if err != nil || len(warnings) > 0 || len(got) != 1 {
			t.Fatalf("%s gives %d policies, warnings %v and error %v", name, len(got), warnings, err)
		}
		if diff := cmp.Diff(&want, got[0]); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestPoliciesTakesWhatTheAPIServerReturns(t *testing.T) {
	const stored = `apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata:
  name: p
  creationTimestamp: "2026-01-02T03:04:05Z"
  generation: 2
  resourceVersion: "17"
  managedFields:
  - {manager: kubectl, operation: Update, time: 2026-01-02T03:04:05Z, fieldsType: FieldsV1, fieldsV1: {"f:spec": {".": {}}}}
spec: {priority: 3}
status:
  nodes: 2
  conditions: [{type: Valid, status: "True", reason: Valid, message: "", lastTransitionTime: null}]
`
	if got, _, err := Policies([]byte(stored)); err != nil || got[0].Spec.Priority != 3 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestPoliciesTakesUnquotedIDsAsTyped(t *testing.T) {
	got, warnings, err := Policies([]byte(header + `spec:
  rules:
  - name: a
    match: {vendors: [0x15b3, 8086], deviceIDs: [1017, 0710, 1e10, 101e], vfRange: 3, netdevs: [on]}
`))
	if err != nil {
		t.Fatal(err)
	}
	want := v1alpha1.Match{Vendors: []v1alpha1.HexID{"0x15b3", "8086"}, DeviceIDs: []v1alpha1.HexID{"1017", "0710", "1e10", "101e"},
		VFRange: "3", Netdevs: []string{"on"}}
	if diff := cmp.Diff(want, got[0].Spec.Rules[0].Match); diff != "" {
		t.Errorf("match (-want +got):\n%s", diff)
	}
	if len(warnings) != 7 || !strings.HasPrefix(warnings[0], `line 7: spec.rules[0].match.vendors[0]: write "0x15b3" in quotes`) {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestPoliciesRefusesEmptyListsAndNulls(t *testing.T) {
	for _, empty := range []string{"[]", "", "null", "~"} {
		for _, rule := range []string{"name: a\n    namespaces: " + empty, "{name: a, namespaces: " + empty + " }"} {
			_, _, err := Policies([]byte(header + "spec:\n  rules:\n  - " + rule))
			if !strings.Contains(fmt.Sprint(err), "empty or null: spec.rules[0].namespaces: fill it in") {
				t.Errorf("%q gives the error %v", rule, err)
			}
		}
	}
}

func TestPoliciesTakeUnquotedIDsInJSON(t *testing.T) {
	got, warnings, err := Policies([]byte(`{"apiVersion": "dra.rdma/v1alpha1", "kind": "RDMAPolicy", "metadata": {"name": "p"},
		"spec": {"rules": [{"name": "on", "match": {"vendors": [8086, "1e10", "0710"]}}]}}`))
	if err != nil || len(warnings) != 1 || !cmp.Equal(got[0].Spec.Rules[0].Match.Vendors, []v1alpha1.HexID{"8086", "1e10", "0710"}) {
		t.Errorf("got %+v, warnings %q and error %v", got, warnings, err)
	}
}

func TestManyBadLabelsGiveAShortError(t *testing.T) {
	var labels strings.Builder
	for i := range 20000 {
		fmt.Fprintf(&labels, "bad key %d: a, ", i)
	}
	_, _, err := Policies([]byte(header + "spec: {nodeSelector: {matchLabels: {" + labels.String() + "}}}"))
	if message := fmt.Sprint(err); !strings.Contains(message, "spec.nodeSelector.matchLabels") || len(message) > 10<<10 {
		t.Errorf("the error has %d bytes: %.200s", len(message), message)
	}
}

func TestPoliciesErrors(t *testing.T) {
	rule := func(fields string) string { return header + "spec:\n  rules:\n  - {name: a, " + fields + "}\n" }
	for text, want := range map[string]string{
		"# nothing":       "has no object with apiVersion: dra.rdma/v1alpha1 and kind: RDMAPolicy",
		"kind: ConfigMap": `its first has kind "ConfigMap"`,
		"spec: {}":        `object 1: it has no "kind"`,
		strings.Replace(header, "RDMAPolicy", "RdmaPolicy", 1):           `has no kind "RdmaPolicy"`,
		strings.Replace(header, "v1alpha1", "v1", 1):                     `must be dra.rdma/v1alpha1, not "dra.rdma/v1"`,
		strings.Replace(header, "name: p", "name: P_1", 1):               `metadata.name is "P_1"`,
		header + "kind: DeviceClass":                                     "put a line with --- between objects",
		header + "---\n" + header:                                        `RDMAPolicy "p" is defined twice`,
		strings.Replace(header, "name: p", "name: p, spec: {}", 1):       `metadata: unknown field "spec"`,
		`{"kind": "RDMAPolicy", "spec": {"priority": 1, "priority": 2}}`: `duplicate field "spec.priority"`,
		header + "rules: []":                                             `unknown field "rules": settings go under spec`,
		header + "spec: {softRoCE: {match: [null]}}":                     "spec.softRoCE.match[0] is empty",
		header + "spec: {rails: {topology: <system>}}":                   "spec.rails.topology",
		rule("match: {vendor: [a]}"):                                     `unknown field "spec.rules[0].match.vendor"`,
		rule("Access: None"):                                             `unknown field "spec.rules[0].Access"`,
		rule("access: None, access: Shared"):                             `line 6: duplicate field "spec.rules[0].access"`,
		rule("interface: {mode: Move, ipam: {a: 1, a: 2}}"):              `duplicate field "spec.rules[0].interface.ipam.a"`,
		rule("interface: {mode: Move, ipam: {a: .inf}}"):                 "unsupported value: +Inf",
		rule("match: {vendors: 15b3}"):                                   `rules.match.vendors must be a list, but is a JSON string`,
		rule(`shares: "4"`):                                              `shares must be a whole number, but is a JSON string`,
		rule("shares: 1.5"):                                              "shares must be a whole number",
		rule("shares: 4294967297"):                                       "shares must be a whole number, but is a JSON number 4294967297",
		rule("memlock: 64 MB"):                                           `spec.rules[0].memlock: cannot read "64 MB"`,
		rule("memlock: 1e-999999999"):                                    "spec.rules[0].memlock",
		rule("memlock: 1e999999999"):                                     "spec.rules[0].memlock",
		rule(`memlock: "1e-999999999"`):                                  "spec.rules[0].memlock",
		rule("access: shared"):                                           `spec.rules[0].access: Unsupported value: "shared"`,
		header + "#" + strings.Repeat("x", 4<<20):                        "larger than the limit",
	} {
		if _, _, err := Policies([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s\ngives error %v\nwant %s", text, err, want)
		}
	}
}

// FuzzPolicies checks that whatever is accepted means the same once it has been written out again.
func FuzzPolicies(f *testing.F) {
	f.Add([]byte(full))
	f.Add([]byte(`{"kind": "List", "items": [{"apiVersion": "dra.rdma/v1alpha1", "kind": "RDMAPolicy", "metadata": {"name": "a"}}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		policies, _, err := Policies(data)
		if err != nil {
			return
		}
		encoded, err := json.Marshal(policies)
		if err != nil {
			t.Fatal(err)
		}
		again, warnings, err := Policies(encoded)
		if err != nil || strings.Contains(strings.Join(warnings, ""), "in quotes") {
			t.Fatalf("%s\nreads back with error %v and warnings %v", encoded, err, warnings)
		}
		for i, p := range policies {
			if !equality.Semantic.DeepEqual(p.Spec, again[i].Spec) {
				t.Errorf("policy (-first +again):\n%s", cmp.Diff(p.Spec, again[i].Spec))
			}
		}
	})
}
