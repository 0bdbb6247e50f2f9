//go:build integration

package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

// policySpecs maps the fields of a spec to a word of its refusal, or to "" if it is valid.
var policySpecs = map[string]string{
	`rules: [{name: a, namespaces: []}]`:                                        "namespaces",
	`rules: [{name: a, namespaces: null}]`:                                      "namespaces",
	`rules: [{name: a, namespace: [x]}]`:                                        "namespace",
	`rules: [{name: a, match: null}]`:                                           "match",
	`rules: [{name: a, match: {pfNames: []}}]`:                                  "pfNames",
	`rules: [{name: a, match: {vendors: null, drivers: [x]}}]`:                  "vendors",
	`rules: [{name: a, match: {vfRange: null}}]`:                                "vfRange",
	`rules: [{name: a, trafficClas: 106}]`:                                      "trafficClas",
	`rules: [{name: a, trafficClass: 300}]`:                                     "trafficClass",
	`rules: [{name: a, access: shared}]`:                                        "access",
	`softRoCE: {match: [{netdevs: []}]}`:                                        "netdevs",
	`softRoCE: {match: [{netdevs: null}]}`:                                      "netdevs",
	`virtualFunctions: [{count: 1, match: {vendors: ["15b3"], netdevs: null}}]`: "netdevs",
	`rules: [{name: a, match: {}, namespaces: [x], memlock: 4Gi}]`:              "",
	`rules: [{name: a, memlock: 4096, interface: {mode: Move, ipam: {type: x, y: null}}, match: {linkLayers: [infiniband]}}]`: "",
	`rules: null`:        "rules",
	`nodeSelector: null`: "nodeSelector",
	`priority: 1`:        "",
}

func TestHelmChecksPolicies(t *testing.T) {
	values := filepath.Join(t.TempDir(), "values.yaml")
	for spec, want := range policySpecs {
		if err := os.WriteFile(values, []byte("policies: {p: {"+spec+"}}"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, templateErr := testcluster.RenderChart(t, "--values", values)
		output, lintErr := exec.Command(testcluster.Tool(t, "helm"), "lint", "../dra-driver-rdma", "--kube-version=1.34.0", "--values", values).CombinedOutput()
		if lintErr != nil {
			lintErr = errors.New(string(output))
		}
		if err := errors.Join(verdict(templateErr, want), verdict(lintErr, want)); err != nil {
			t.Errorf("%s: %v", spec, err)
		}
	}
}

func TestAPIServerChecksPolicies(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	c.InstallChart(t)
	create := func(spec string) error {
		var object unstructured.Unstructured
		text := fmt.Sprintf("{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: p}, spec: {%s}}", spec)
		if err := yaml.Unmarshal([]byte(text), &object); err != nil {
			t.Fatal(err)
		}
		return c.Client.Create(t.Context(), &object, client.DryRunAll, client.FieldValidation("Strict"))
	}
	// The API server loads an admission policy in the background.
	testcluster.Eventually(t, func() error { return verdict(create("rules: [{name: a, match: null}]"), "is null") })
	for spec, want := range policySpecs {
		if err := verdict(create(spec), want); err != nil {
			t.Errorf("%s: %v", spec, err)
		}
	}

	// This updates the policy by a patch, in which a null would delete the field.
	apply := func(spec string) error {
		kubectl := exec.Command(testcluster.Tool(t, "kubectl"), "--kubeconfig", c.Kubeconfig, "--cache-dir", t.TempDir(), "apply", "-f", "-")
		kubectl.Stdin = strings.NewReader("apiVersion: dra.rdma/v1alpha1\nkind: RDMAPolicy\nmetadata: {name: p}\nspec: {" + spec + "}")
		if output, err := kubectl.CombinedOutput(); err != nil {
			return errors.New(string(output))
		}
		return nil
	}
	for _, tc := range []struct{ spec, want string }{
		{spec: "nodeSelector: {matchLabels: {a: b}}, rules: [{name: a, namespaces: [x]}]"},
		{spec: "nodeSelector: {matchLabels: {a: b}}, rules: [{name: a, namespaces: null}]", want: "namespaces is null"},
		{spec: "nodeSelector: {matchLabels: null}, rules: [{name: a, namespaces: [x]}]", want: "matchLabels is null"},
		{spec: "rules: [{name: a}]"},
	} {
		if err := verdict(apply(tc.spec), tc.want); err != nil {
			t.Errorf("kubectl apply of %s: %v", tc.spec, err)
		}
	}
}

// Resource versions grow with each write to the one etcd, so they show the order in which Helm has created objects.
func TestHelmCreatesAdmissionPoliciesBeforeRights(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	run := func(program string, args ...string) []string {
		t.Helper()
		output, err := exec.Command(testcluster.Tool(t, program), append(args, "--kubeconfig", c.Kubeconfig)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s %q: %v: %s", program, args, err, output)
		}
		return strings.Fields(string(output))
	}
	expectOrder := func(policy, binding string) {
		t.Helper()
		objects := run("kubectl", "get", "validatingadmissionpolicy/"+policy, "validatingadmissionpolicybinding/"+policy, "clusterrolebinding/"+binding,
			"--output=jsonpath={.items[*].metadata.resourceVersion}", "--cache-dir", t.TempDir())
		var policyVersion, policyBindingVersion, rightsVersion int
		_, err := fmt.Sscan(strings.Join(objects, " "), &policyVersion, &policyBindingVersion, &rightsVersion)
		if err != nil || rightsVersion < max(policyVersion, policyBindingVersion) {
			t.Errorf("policy %s, its binding and the rights of %s have the resource versions %v (%v)", policy, binding, objects, err)
		}
	}
	install := []string{"upgrade", "--install", "a", "../dra-driver-rdma", "--namespace", testcluster.ChartNamespace, "--create-namespace"}
	run("helm", install...)
	expectOrder("dra-driver-rdma-plugin", "dra-driver-rdma-plugin")
	expectOrder("dra-driver-rdma-rdmanode-status", "dra-driver-rdma-plugin")
	expectOrder("dra-driver-rdma-node-condition", "dra-driver-rdma-node-condition")

	run("helm", append(install, "--set", "admissionPolicy.enabled=false")...)
	run("helm", append(install, "--set", "admissionPolicy.enabled=true")...)
	expectOrder("dra-driver-rdma-node-condition", "dra-driver-rdma-node-condition")
}
