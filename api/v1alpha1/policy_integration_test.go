//go:build integration

package v1alpha1_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestPolicyCRDAgreesWithValidate(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	unknown := policyCase{spec: "rules: [{name: a, match: {vendor: [a]}}]", field: `unknown field "spec.rules[0].match.vendor"`}
	cases := append(policyCases(), unknown)
	for _, quantity := range []string{"1e1.5", "1e-999999999", "1e999", "1e.5", strings.Repeat("9", 100)} {
		cases = append(cases, policyCase{spec: "rules: [{name: a, memlock: '" + quantity + "'}]", field: "spec.rules[0].memlock"})
	}
	for _, c := range cases {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal(c.manifest(), &object.Object); err != nil {
			t.Fatal(err)
		}
		err := cluster.Client.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))
		if (err == nil) != (c.field == "" || c.passesCRD) || err != nil && !strings.Contains(err.Error(), c.field) {
			t.Errorf("{%.200s} gives error %v, want %q (passes the CRD: %t)", c.spec, err, c.field, c.passesCRD)
		}
	}
}
