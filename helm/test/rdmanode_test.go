//go:build integration

package test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestRDMANodesAreGuarded(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	c.InstallChart(t)
	c.CreateNode(t, "a", nil)
	as := func(config *rest.Config) client.Client {
		api, err := client.New(config, client.Options{Scheme: c.Client.Scheme(), DryRun: new(true)})
		if err != nil {
			t.Fatal(err)
		}
		return api
	}
	admin, plugin, unbound := as(c.Config), as(c.PluginConfig(t, "a")), as(c.ServiceAccountConfig(t, "dra-driver-rdma-plugin"))
	blocks := []v1alpha1.AddressBlock{{CIDR: "10.0.0.0/24", First: "10.0.0.1", Last: "10.0.0.16"}}
	create := func(name string, spec v1alpha1.RDMANodeSpec) *v1alpha1.RDMANode {
		node := &v1alpha1.RDMANode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
		err := c.Client.Create(t.Context(), node)
		if err != nil {
			t.Fatal(err)
		}
		node.Status.Ports = []v1alpha1.NodePort{{ID: "0000:3b:00.0"}}
		return node
	}
	own, other := create("a", v1alpha1.RDMANodeSpec{}), create("ab", v1alpha1.RDMANodeSpec{Blocks: blocks})
	gone := create("gone", v1alpha1.RDMANodeSpec{Blocks: blocks, GoneSince: new(metav1.Now())})

	// The API server picks up new policies in the background.
	ctx := t.Context()
	testcluster.Eventually(t, func() error { return verdict(unbound.Status().Update(ctx, own.DeepCopy()), "bound to a node") })
	testcluster.Eventually(t, func() error { return verdict(admin.Delete(ctx, other), "delete the Node first") })
	overflow := client.RawPatch(types.MergePatchType, []byte(`{"status": {"usage": {"blocks": 1099511627776, "waiting": 0, "addresses": 0, "used": 0}}}`))
	for name, tc := range map[string]struct {
		err  error
		want string
	}{
		"the plugin reads them":             {plugin.List(ctx, &v1alpha1.RDMANodeList{}), ""},
		"it writes its status":              {plugin.Status().Update(ctx, own.DeepCopy()), ""},
		"it writes another's":               {plugin.Status().Update(ctx, other.DeepCopy()), "only the status of that node's RDMANode"},
		"it writes its spec":                {plugin.Update(ctx, own.DeepCopy()), "cannot update"},
		"it creates one":                    {plugin.Create(ctx, &v1alpha1.RDMANode{ObjectMeta: metav1.ObjectMeta{Name: "new"}}), "cannot create"},
		"it deletes its own":                {plugin.Delete(ctx, own), "cannot delete"},
		"one without blocks is deleted":     {admin.Delete(ctx, own), ""},
		"one of a deleted Node is deleted":  {admin.Delete(ctx, gone), ""},
		"all are deleted":                   {admin.DeleteAllOf(ctx, &v1alpha1.RDMANode{}), "pods on ab"},
		"a count that no reader could take": {admin.Status().Patch(ctx, own.DeepCopy(), overflow), "usage.blocks"},
	} {
		err := verdict(tc.err, tc.want)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}

	greedy := own.DeepCopy()
	greedy.Spec.Blocks, greedy.Labels, greedy.Finalizers = blocks, map[string]string{"a": "b"}, []string{"example.com/a"}
	writer, err := client.New(c.PluginConfig(t, "a"), client.Options{Scheme: c.Client.Scheme()})
	if err != nil {
		t.Fatal(err)
	}
	var stored v1alpha1.RDMANode
	err = errors.Join(writer.Status().Update(ctx, greedy), c.Client.Get(ctx, client.ObjectKey{Name: "a"}, &stored))
	if err != nil || len(stored.Status.Ports) != 1 || len(stored.Spec.Blocks)+len(stored.Labels)+len(stored.Finalizers) > 0 {
		t.Errorf("a status with a spec and metadata gives %+v, %v", stored, err)
	}
}

func TestForgetNodesAfterReachesTheController(t *testing.T) {
	for value, want := range map[string]bool{"1h30m": true, "never": false, "null": false} {
		manifest, err := testcluster.RenderChart(t, "--set", "controller.forgetNodesAfter="+value)
		if err != nil || strings.Contains(manifest, "--forget-nodes-after") != want || want && !strings.Contains(manifest, "--forget-nodes-after="+value) {
			t.Errorf("%s: want the flag: %t (%v)", value, want, err)
		}
	}
}

func TestAFieldThatTheCRDWouldDropIsRefused(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true, CRDsOf: "a63c70f"})
	upgrade := func(policy string) error {
		values := filepath.Join(t.TempDir(), "values.yaml")
		err := os.WriteFile(values, []byte("policies: {empty: {}, p: {"+policy+"}}"), 0o600)
		if err != nil {
			t.Fatal(err)
		}
		output, err := exec.Command(testcluster.Tool(t, "helm"), "upgrade", "--install", "test", "../dra-driver-rdma",
			"--kubeconfig", c.Kubeconfig, "--skip-crds", "--values", values).CombinedOutput()
		if err != nil {
			return errors.New(string(output))
		}
		return nil
	}
	const (
		released = `nodeSelector: {matchLabels: {any: key}}, rules: [{name: a, memlock: 1Gi, interface: {mode: Move, ipam: {type: a, any: [{b: c}]}},
  devicePlugin: {resourceName: a/b, additionalInfo: {"*": {any: key}}}}]`
		later = "health: {degraded: Report}, rules: [{name: a}, {name: b, trafficClass: 0, interface: {mode: Macvlan, addresses: [{fromHost: true}]}}]"
	)
	expect := func(policy, want string) {
		t.Helper()
		err := verdict(upgrade(policy), want)
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(released, "")
	expect(later, "would drop policies.p.health, policies.p.rules[1].interface.addresses, policies.p.rules[1].trafficClass. "+
		"Update the CRDs, which Helm never does: helm show crds")

	c.UpdateCRDs(t)
	expect(later, "")
	var stored v1alpha1.RDMAPolicy
	err := c.Client.Get(t.Context(), client.ObjectKey{Name: "p"}, &stored)
	if err != nil || len(stored.Spec.Rules) != 2 || len(stored.Spec.Rules[1].Interface.Addresses) != 1 {
		t.Errorf("the policy is stored as %+v (%v)", stored.Spec, err)
	}
	expect("rules: [{name: a, match: {vendor: [a]}}]", "'vendor' not allowed")
}
