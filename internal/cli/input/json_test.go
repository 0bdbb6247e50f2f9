package input

import (
	"fmt"
	"strings"
	"testing"
)

func TestUnmarshalErrors(t *testing.T) {
	tests := []struct{ text, want string }{
		{text: ``, want: `line 1, column 1: invalid JSON: it ends before all brackets and quotes are closed`},
		{text: "{\"pools\": [\r\n", want: `line 1, column 12: invalid JSON: it ends before all brackets and quotes are closed`},
		{text: "{\"pools\": [{},\n ]}", want: `line 2, column 2: invalid JSON: remove the comma before ']'`},
		{text: `{"other": {"a": 1, }}`, want: `line 1, column 20: invalid JSON: remove the comma before '}'`},
		{text: `{"pools": [,]}`, want: `line 1, column 12: invalid JSON: invalid character ',' at start of value`},
		{text: `[]`, want: `line 1, column 1: the value must be an object, but is a JSON array`},
		{text: `{"pools": {}}`, want: `line 1, column 11: pools must be a list, but is a JSON object`},
		{text: `{"pools": [{}, {"count": "63"}]}`, want: `line 1, column 26: pools[1].count must be a whole number, but is a JSON string`},
		{text: `{"POOLS": [{"count":  1.5}]}`, want: `line 1, column 23: POOLS[0].count must be a whole number, but is a JSON number 1.5`},
		{text: `{"pools": [{"ids": ["é", 17]}]}`, want: `line 1, column 26: each item of pools[0].ids must be text in quotes, but is a JSON number`},
		{text: `{"info": {"0": true}}`, want: `line 1, column 16: info.0 must be text in quotes, but is a JSON bool`},
		{text: `{"info": {"a/b": [1]}}`, want: `line 1, column 18: info.a/b must be text in quotes, but is a JSON array`},
	}
	for _, test := range tests {
		var config struct {
			Pools []struct {
				Count *int
				IDs   []string
			}
			Info map[string]string
		}
		if got := fmt.Sprint(Unmarshal([]byte(test.text), &config)); got != test.want {
			t.Errorf("Unmarshal(%q):\n got %s\nwant %s", test.text, got, test.want)
		}
	}
}

func TestUnmarshalKeepsV1Semantics(t *testing.T) {
	tests := []struct{ name, text, want string }{
		{name: "any case", text: `{"RESOURCEname": "a"}`, want: "a"},
		{name: "delimiters are significant", text: `{"resource_name": "a", "resource-name": "b"}`, want: ""},
		{name: "duplicate name", text: `{"resourceName": "a", "resourceName": "b"}`, want: "b"},
		{name: "null after a value", text: `{"resourceName": "a", "resourceName": null}`, want: "a"},
		{name: "unpaired surrogate", text: `{"resourceName": "\ud800"}`, want: "\ufffd"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var got struct {
				ResourceName string `json:"resourceName"`
			}
			if err := Unmarshal([]byte(test.text), &got); err != nil || got.ResourceName != test.want {
				t.Errorf("Unmarshal(%q) = %q, %v; want %q", test.text, got.ResourceName, err, test.want)
			}
		})
	}
}

func TestPoliciesJSONErrors(t *testing.T) {
	const start = `{"apiVersion": "dra.rdma/v1alpha1", "kind": "RDMAPolicy",` + "\n"
	tests := []struct{ text, want string }{
		{
			text: `{"kind": "A"}` + "\n" + start + `"spec": {"rules": [{}, {"name": "a", "name": "b"}]}}`,
			want: `line 3, column 38: duplicate field "spec.rules[1].name"`,
		},
		{
			text: start + `"metadata": {"labels": {"0": "a", "0": "b"}}}`,
			want: `line 2, column 35: duplicate field "metadata.labels.0"`,
		},
		{
			text: start + `"metadata": {"creationTimestamp": null, "ownerReferences": [{"UID": "a"}]}}`,
			want: `metadata: unknown field "ownerReferences[0].UID"`,
		},
	}
	for _, test := range tests {
		if _, _, err := Policies([]byte(test.text)); err == nil || !strings.HasSuffix(err.Error(), test.want) {
			t.Errorf("Policies(%q):\n got %v\nwant %s", test.text, err, test.want)
		}
	}
}
