package v1alpha1_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// golden reads the objects under testdata, which between them set every field that a release has had.
func golden(t *testing.T) map[string]*unstructured.Unstructured {
	paths, err := filepath.Glob("testdata/*/*.yaml")
	if err != nil || len(paths) < 3 {
		t.Fatal("the golden files are missing", err)
	}
	objects := map[string]*unstructured.Unstructured{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		objects[path] = &unstructured.Unstructured{}
		if err := errors.Join(err, yaml.Unmarshal(data, objects[path])); err != nil {
			t.Fatal(err)
		}
	}
	return objects
}

func TestEveryReleasedObjectOpensWhole(t *testing.T) {
	for path, stored := range golden(t) {
		var policy v1alpha1.RDMAPolicy
		var template v1alpha1.AffinityClaimTemplate
		var config v1alpha1.DeviceConfig
		var node v1alpha1.RDMANode
		kind := map[string]struct {
			typed    any
			validate func() error
		}{
			"RDMAPolicy": {&policy, policy.Validate}, "AffinityClaimTemplate": {&template, template.Spec.Validate}, "DeviceConfig": {&config, config.Validate},
			"RDMANode": {&node, func() error { return nil }},
		}[stored.GetKind()]
		data, err := stored.MarshalJSON()
		if err := errors.Join(err, yaml.UnmarshalStrict(data, kind.typed), kind.validate()); err != nil {
			t.Errorf("%s: %v", path, err)
		}
		var kept unstructured.Unstructured
		data, err = yaml.Marshal(kind.typed)
		if err := errors.Join(err, yaml.Unmarshal(data, &kept)); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(stored.Object, kept.Object); diff != "" {
			t.Errorf("%s (-stored +kept):\n%s", path, diff)
		}
	}
}
