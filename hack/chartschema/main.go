// Command chartschema writes the schema of an RDMAPolicy's spec, from its CRD, into the chart's values.schema.json. Helm
// then refuses a bad entry of the value policies, with no cluster. The rest of that file is maintained by hand.
//
//	chartschema CHART
package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

type schema = map[string]any

func main() {
	err := errors.New("usage: chartschema CHART")
	if len(os.Args) == 2 {
		err = updateChart(os.Args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chartschema:", err)
		os.Exit(1)
	}
}

func updateChart(chart string) error {
	var crd struct {
		Spec struct{ Versions []schema }
	}
	var values schema
	path := filepath.Join(chart, "values.schema.json")
	if err := errors.Join(readFile(filepath.Join(chart, "crds/dra.rdma_rdmapolicies.yaml"), &crd), readFile(path, &values)); err != nil {
		return err
	}
	spec, _, err := unstructured.NestedMap(crd.Spec.Versions[0], "schema", "openAPIV3Schema", "properties", "spec")
	if err != nil {
		return err
	}
	convertSchema(spec)
	spec["$comment"] = `Generated from the CRD by "make generate".`
	if err := unstructured.SetNestedMap(values, spec, "definitions", "policySpec"); err != nil {
		return err
	}
	data, err := json.Marshal(values, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644) //nolint:gosec // It is a source file.
}

func readFile(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(data, into)
}

// convertSchema turns a CRD's schema into plain JSON Schema that refuses unknown fields and nulls.
func convertSchema(s schema) {
	properties, _ := s["properties"].(schema)
	if properties != nil {
		s["additionalProperties"] = false
	}
	for _, value := range properties {
		property, _ := value.(schema)
		convertSchema(property)
	}
	for _, key := range []string{"items", "additionalProperties"} {
		if child, ok := s[key].(schema); ok {
			convertSchema(child)
		}
	}
	if s["x-kubernetes-list-type"] == "set" {
		s["uniqueItems"] = true
	}
	maps.DeleteFunc(s, func(key string, _ any) bool {
		return strings.HasPrefix(key, "x-kubernetes-") || slices.Contains([]string{"description", "format", "nullable"}, key)
	})
}
