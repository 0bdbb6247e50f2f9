package doccheck

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// schema is the part of JSON Schema that tells whether a fragment fits. A fragment may leave out required fields, so a
// whole validator would refuse it. One with neither properties, items nor values takes any content.
type schema struct {
	Type        string             `json:"type"`
	Enum        []any              `json:"enum"`
	Properties  map[string]*schema `json:"properties"`
	Items       *schema            `json:"items"`
	Ref         string             `json:"$ref"`
	Definitions map[string]*schema `json:"definitions"`
	// values is for each value of a map.
	values *schema
}

// schemas are all that a field in the docs can belong to.
type schemas struct {
	chart *schema
	// kinds are the driver's own.
	kinds map[string]*schema
	// kubernetes has the kinds of which the docs show parts.
	kubernetes []*schema
}

func readSchemas(t *testing.T) schemas {
	t.Helper()
	all := schemas{chart: &schema{}, kinds: map[string]*schema{}}
	for _, path := range find(t, "helm/dra-driver-rdma/crds/*.yaml") {
		var crd struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []struct {
					Schema struct{ OpenAPIV3Schema *schema }
				}
			}
		}
		unmarshal(t, path, &crd)
		all.kinds[crd.Spec.Names.Kind] = crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	}
	all.kinds["DeviceConfig"] = schemaOf(reflect.TypeFor[v1alpha1.DeviceConfig]())

	unmarshal(t, "helm/dra-driver-rdma/values.schema.json", all.chart)
	all.chart.each(func(s *schema) {
		if s.Ref != "" {
			*s = *all.chart.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
		}
	})
	all.chart.Properties["policies"].values = all.kinds["RDMAPolicy"].Properties["spec"]

	all.kubernetes = []*schema{
		schemaOf(reflect.TypeFor[corev1.Node]()),
		schemaOf(reflect.TypeFor[corev1.Pod]()),
		schemaOf(reflect.TypeFor[resourceapi.DeviceClass]()),
		schemaOf(reflect.TypeFor[resourceapi.ResourceClaim]()),
	}
	return all
}

func unmarshal(t *testing.T, path string, into any) {
	t.Helper()
	err := yaml.Unmarshal([]byte(read(t, path)), into)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
}

func schemaOf(t reflect.Type) *schema {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return &schema{}
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem())
	case t.Kind() == reflect.Slice:
		return &schema{Type: "array", Items: schemaOf(t.Elem())}
	case t.Kind() != reflect.Struct:
		return &schema{}
	}
	s := &schema{Type: "object", Properties: map[string]*schema{}}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			maps.Copy(s.Properties, schemaOf(field.Type).Properties)
		} else {
			s.Properties[name] = schemaOf(field.Type)
		}
	}
	return s
}

// each visits a schema and all within it.
func (s *schema) each(visit func(*schema)) {
	visit(s)
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		s.Properties[name].each(visit)
	}
	if s.Items != nil {
		s.Items.each(visit)
	}
}

// fits takes null for any value, and one item for a list, as in the path status.devices.networkData.
func (s *schema) fits(value any) error {
	if value == nil {
		return nil
	}
	list, isList := value.([]any)
	object, isObject := value.(map[string]any)
	switch {
	case isObject && s.Items != nil:
		return s.Items.fits(object)
	case s.Type != "" && s.Type != typeOf(value):
		return fmt.Errorf("%v is no %s", value, s.Type)
	case isObject:
		return s.fitsObject(object)
	case isList && s.Items != nil:
		for _, item := range list {
			err := s.Items.fits(item)
			if err != nil {
				return err
			}
		}
	case len(s.Enum) > 0 && !slices.Contains(s.Enum, value):
		return fmt.Errorf("%v is none of %v", value, s.Enum)
	}
	return nil
}

func (s *schema) fitsObject(object map[string]any) error {
	if s.Properties == nil && s.values == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		field := s.values
		if field == nil {
			field = s.Properties[name]
		}
		if field == nil {
			return fmt.Errorf("unknown field %s", name)
		}
		err := field.fits(object[name])
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func typeOf(value any) string {
	switch value := value.(type) {
	case map[string]any:
		return "object"
	case []any:
		return "array"
	case bool:
		return "boolean"
	case float64:
		if value == math.Trunc(value) {
			return "integer"
		}
		return "number"
	}
	return "string"
}

func (all schemas) own() []*schema {
	own := []*schema{all.chart}
	for _, kind := range slices.Sorted(maps.Keys(all.kinds)) {
		own = append(own, all.kinds[kind])
	}
	return own
}

func (all schemas) every() []*schema { return append(all.own(), all.kubernetes...) }

// fitsAnywhere looks for a place, at any depth of the schemas, that can hold the fragment. Without one, it returns the
// problem of the place where the fragment got farthest.
func fitsAnywhere(roots []*schema, fragment map[string]any) error {
	var problems []error
	for _, top := range roots {
		top.each(func(s *schema) {
			if s.Properties != nil {
				problems = append(problems, s.fits(fragment))
			}
		})
	}
	if slices.Contains(problems, nil) {
		return nil
	}
	return slices.MaxFunc(problems, func(a, b error) int { return progress(a) - progress(b) })
}

// progress is higher for a problem that lies deeper, and among those for one that has at least the right type.
func progress(problem error) int {
	depth := 2 * strings.Count(problem.Error(), ": ")
	if strings.Contains(problem.Error(), " is no ") {
		return depth
	}
	return depth + 1
}

// nest turns the path a.b[].c and a value into {a: {b: {c: value}}}.
func nest(path string, value any) map[string]any {
	name, rest, deeper := strings.Cut(path, ".")
	name, _, _ = strings.Cut(name, "[")
	if deeper {
		value = nest(rest, value)
	}
	return map[string]any{name: value}
}
