package doccheck

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

// foreignKinds are Kueue's and Talos's. Their documents are only parsed, as is a Talos patch with the key machine.
var foreignKinds = []any{"Configuration", "KernelModuleConfig"}

var documentSeparator = regexp.MustCompile(`(?m)^---\n`)

type yamlChecker struct {
	schemas schemas
	decoder runtime.Decoder
}

func newYAMLChecker(t *testing.T) yamlChecker {
	t.Helper()
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientscheme.AddToScheme, v1alpha1.AddToScheme)
	err := builder.AddToScheme(scheme)
	must(t, err)
	return yamlChecker{readSchemas(t), serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()}
}

func TestYAML(t *testing.T) {
	checker := newYAMLChecker(t)
	check := func(p page) []error {
		var problems []error
		for _, b := range p.blocks {
			if b.language == "yaml" {
				problems = append(problems, checker.check(b.text)...)
			}
		}
		return problems
	}
	const (
		fence    = "```yaml\n"
		ours     = fence + "apiVersion: dra.rdma/v1alpha1\nmetadata: {name: a}\n"
		aPolicy  = ours + "kind: RDMAPolicy\n"
		template = ours + "kind: AffinityClaimTemplate\n"
	)
	checkPages(t, check, map[string]string{
		fence + "rules: [":                                                 "yaml: line",
		fence + "priority: 1\npriority: 2":                                 "already set",
		fence + "rules: [{name: a, share: 2}]":                             "unknown field share",
		fence + "rules: [{match: {deviceIDs: [1017]}}]":                    "1017 is no string",
		fence + "plugin: {metrics: true}":                                  "unknown field metrics",
		fence + "policies: {a: {rules: [{name: a, bundle: true}]}}":        "bundle",
		fence + "apiVersion: v1\nkind: Pod\nspec: {claims: []}":            `unknown field "spec.claims"`,
		fence + "apiVersion: v1\nkind: Pods":                               "no kind",
		aPolicy + "spec: {rule: []}":                                       `unknown field "spec.rule"`,
		aPolicy + "spec: {rules: [{name: a, interface: {mode: VLAN}}]}":    "vlans",
		template + "spec: {count: 2, rdma: {rails: [0]}}":                  "rails",
		fence + "parameters: {kind: DeviceConfig, interfaceNames: [net1]}": "unknown field interfaceNames",
	})
}

func TestExamples(t *testing.T) {
	checker := newYAMLChecker(t)
	for _, path := range find(t, "deployments/examples/*.yaml") {
		for _, problem := range checker.check(read(t, path)) {
			t.Errorf("%s: %v", path, problem)
		}
	}
}

func (c yamlChecker) check(text string) []error {
	var problems []error
	for _, document := range documentSeparator.Split(text, -1) {
		err := c.checkDocument([]byte(document))
		if err != nil {
			problems = append(problems, fmt.Errorf("%w, in:\n%s", err, document))
		}
	}
	return problems
}

func (c yamlChecker) checkDocument(document []byte) error {
	var content map[string]any
	err := yaml.UnmarshalStrict(document, &content)
	if err != nil {
		return err
	}
	if content["machine"] != nil || slices.Contains(foreignKinds, content["kind"]) {
		return nil
	}
	if content["kind"] != nil {
		err = c.checkObject(document)
	} else {
		err = c.checkFragment(content)
	}
	if err != nil {
		return err
	}
	return c.checkOwnKinds(content)
}

func (c yamlChecker) checkObject(document []byte) error {
	object, _, err := c.decoder.Decode(document, nil, nil)
	if err != nil {
		return err
	}
	switch object := object.(type) {
	case *v1alpha1.RDMAPolicy:
		_, err = policy.Compile(object)
	case *v1alpha1.AffinityClaimTemplate:
		err = object.Spec.Validate()
	}
	return err
}

func (c yamlChecker) checkFragment(fragment map[string]any) error {
	err := fitsAnywhere(c.schemas.every(), fragment)
	if err != nil {
		return err
	}
	// The chart's policies are whole, so they can be validated too.
	specs, _ := fragment["policies"].(map[string]any)
	for name, spec := range specs {
		document, err := json.Marshal(map[string]any{
			"apiVersion": v1alpha1.GroupVersion.String(),
			"kind":       "RDMAPolicy",
			"metadata":   map[string]any{"name": name},
			"spec":       spec,
		})
		if err != nil {
			return err
		}
		err = c.checkObject(document)
		if err != nil {
			return err
		}
	}
	return nil
}

// checkOwnKinds holds each object of the driver's to its schema, at any depth: a DeviceConfig is opaque to its claim.
func (c yamlChecker) checkOwnKinds(value any) error {
	children, _ := value.([]any)
	object, _ := value.(map[string]any)
	kind, _ := object["kind"].(string)
	own := c.schemas.kinds[kind]
	if own != nil {
		return own.fits(object)
	}
	for _, child := range object {
		children = append(children, child)
	}
	for _, child := range children {
		err := c.checkOwnKinds(child)
		if err != nil {
			return err
		}
	}
	return nil
}
