//go:build integration

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

// expectOutput runs a command, and looks for patterns in what it prints. One that starts with ! must not be there.
func expectOutput(t *testing.T, c *testcluster.Cluster, command string, patterns ...string) {
	t.Helper()
	var out bytes.Buffer
	root := newRootCommand(genericiooptions.IOStreams{In: strings.NewReader(""), Out: &out, ErrOut: &out})
	root.SetArgs(append(strings.Fields(command), "--kubeconfig", c.Kubeconfig))
	err := root.ExecuteContext(t.Context())
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, pattern := range patterns {
		pattern, unwanted := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile(pattern).MatchString(text) == unwanted {
			t.Errorf("%s (%v): %q is unwanted: %t, in:\n%s", command, err, pattern, unwanted, &out)
		}
	}
}

func TestCRDsAndAddressesInACluster(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true, CRDsOf: "a63c70f"})
	for _, name := range []string{"a", "b", "c"} {
		c.CreateNode(t, name, nil)
	}
	const command = `helm show crds CHART \| kubectl apply --server-side --force-conflicts -f -`
	expectOutput(t, c, "status", "NODE PLUGIN", "!BLOCKS")
	expectOutput(t, c, "doctor", "crd-missing", "rdmanodes.dra.rdma", "crd-outdated", `spec\.rules\[\]\.interface\.addresses`, command, "!affinityclaimtemplates")
	expectOutput(t, c, "doctor node a", "crd-missing", "crd-outdated")

	c.UpdateCRDs(t)
	testcluster.Eventually(t, func() error { return c.Client.List(t.Context(), &v1alpha1.RDMANodeList{}) })
	store := func(object client.Object, name, spec, status string) {
		t.Helper()
		text := fmt.Appendf(nil, "{metadata: {name: %s}, spec: {%s}, status: {%s}}", name, spec, status)
		if err := yaml.UnmarshalStrict(text, object); err != nil {
			t.Fatal(err)
		}
		testcluster.Eventually(t, func() error { return c.Client.Create(t.Context(), object, client.FieldValidation("Strict")) })
		if err := errors.Join(yaml.UnmarshalStrict(text, object), c.Client.Status().Update(t.Context(), object)); err != nil {
			t.Fatal(err)
		}
	}
	const needs = "needs: [{cidr: 10.0.0.0/26, startOffset: 1, size: 16}]"
	block := func(first, last int, conflicts string) string {
		return fmt.Sprintf("blocks: [{cidr: 10.0.0.0/26, first: 10.0.0.%d, last: 10.0.0.%d, conflicts: [%s]}]", first, last, conflicts)
	}
	store(&v1alpha1.RDMANode{}, "a", block(1, 16, ""), needs+", usage: {blocks: 1, waiting: 0, addresses: 16, used: 3}")
	expectOutput(t, c, "doctor", "!crd-", "!address", "!block")

	store(&v1alpha1.RDMANode{}, "b", "", needs)
	expectOutput(t, c, "doctor", "no-address-block", "b has no block of 10.0.0.0/26", "controller.enabled")
	expectOutput(t, c, "status", "b: waits for a block of 16 in 10.0.0.0/26")

	store(&v1alpha1.RDMAPolicy{}, "p", `rules: [{name: rails, interface: {mode: VLAN, vlans: [110, 111], addresses: [{cidrs: [10.0.0.0/26]}]}},
  {name: old, interface: {mode: Macvlan, ipam: {type: whereabouts}}}]`,
		"conditions: [{type: Addresses, status: 'False', reason: Exhausted, message: the words of the controller, lastTransitionTime: '2030-01-01T00:00:00Z'}]")
	store(&v1alpha1.RDMANode{}, "c", block(17, 32, "10.0.0.20"), needs)
	store(&v1alpha1.RDMANode{}, "left", block(32, 47, "")+", goneSince: '2030-01-01T00:00:00Z'", needs)
	expectOutput(t, c, "doctor", "addresses-exhausted", "the words of the controller", "!no-address-block",
		"block-conflict", "10.0.0.20 in the block 10.0.0.17-10.0.0.32 of c", "10.0.0.32-10.0.0.47 of left overlaps 10.0.0.17-10.0.0.32 of c",
		"left since 2030-01-01", "split-subnet", "110 and 111", "unsafe-ipam", `whereabouts \(in rule old\)`)
	expectOutput(t, c, "doctor node a", "split-subnet", "!addresses-exhausted", "!block-conflict")
	expectOutput(t, c, "doctor node b", "addresses-exhausted")
	expectOutput(t, c, "status", "a 3/16 10.0.0.1-10.0.0.16 ", "b: 10.0.0.0/26 is exhausted", "c: a host or a gateway has 10.0.0.20", "kubectl delete rdmanode left")
	expectOutput(t, c, "status a b", "a 3/16", "!left", "!c: ")
	expectOutput(t, c, "status b -o json", `"waiting": \[ { "cidr": "10.0.0.0/26", "startOffset": 1, "size": 16 } \], "reason": "Exhausted"`)
}
