//go:build integration

package doctor_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// request is an entry of a claim's requests. In where, "a" stands for the driver's attributes.
func request(name, class string, count int, where string) string {
	return fmt.Sprintf(`{name: %s, exactly: {deviceClassName: %s, count: %d, selectors: [{cel: {expression: %q}}]}}`,
		name, class, count, `cel.bind(a, device.attributes["dra.rdma"], `+where+")")
}

// The real scheduler decides first, so that doctor must agree with its verdict on each pod.
func TestPendingPods(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{})
	cluster.InstallChart(t)
	dead, vfs, rails := oneNIC(), oneNIC(), testhost.Switched(2)
	down(dead)
	vfs.AddVFs(vfs.Function(nicAddress), 2)
	rails.Exclusive = true
	for name, m := range map[string]*testhost.Machine{"shared": oneNIC(), "dead": dead, "vfs": vfs, "rails": rails, "bare": testhost.Server()} {
		cluster.CreateNode(t, name, nil)
		for _, slice := range offer.Build(offer.Input{Node: name, Host: testhost.Scan(t, m)}).Slices() {
			must(t, cluster.Client.Create(t.Context(), &slice))
		}
	}
	namespace := cluster.CreateNamespace(t)
	examine := func(t *testing.T, config *rest.Config, name string) *doctor.Diagnosis {
		client, err := gather.NewClient(config, namespace)
		must(t, err)
		read, err := client.Pod(t.Context(), name)
		must(t, err)
		return doctor.Pod(t.Context(), read, &read.Pods[0], "")
	}
	any1 := request("r", "dra.rdma", 1, "true")
	var surveyed []string
	for _, c := range []struct {
		name, node, requests, extra string
		bound                       bool
		want                        []string
	}{
		{name: "holder", node: "vfs", requests: any1, bound: true},
		{name: "taken", node: "vfs", requests: request("r", "dra.rdma", 2, "true"), want: []string{"all-taken|1 free of 2|" + namespace + "/holder"}},
		{name: "together", node: "vfs", requests: any1 + ", " + request("s", "dra.rdma", 1, "true"), want: []string{"all-taken|2 requests together"}},
		{name: "many", node: "vfs", requests: request("r", "dra.rdma", 3, "true"), want: []string{"too-few-devices|vfs has 2"}},
		{name: "unhealthy", node: "dead", requests: any1, want: []string{"no-healthy-device|" + nicAddress + " is Down"}},
		{name: "selector", node: "shared", requests: request("r", "dra.rdma", 1, "a.rateGbps >= 400"), want: []string{"no-match|their rateGbps: 100"}},
		{name: "typo", node: "shared", requests: request("r", "dra.rdma", 1, "a.rate >= 400"), want: []string{"bad-selector|no such key: rate"}},
		{name: "isolated", node: "shared", requests: request("r", "isolated.dra.rdma", 1, "true"), want: []string{"not-isolated|access = Shared"}},
		{name: "general", node: "rails", requests: any1, want: []string{"all-on-rails|rail.dra.rdma"}},
		{name: "class", node: "shared", requests: request("r", "fast.dra.rdma", 1, "true"), want: []string{"no-class|isolated.dra.rdma"}},
		{name: "short", node: "shared", requests: request("r", "rdma", 1, "true"), want: []string{"no-class|DeviceClass rdma,|deviceClasses.enabled"}},
		{name: "any-name", node: "shared", requests: `{name: r, firstAvailable: [{name: i, deviceClassName: dra.rdma}, {name: j, deviceClassName: fast}]}`,
			want: []string{"no-class|alternative j|DeviceClass fast,"}},
		{name: "elsewhere", node: "bare", requests: any1, want: []string{"nothing-offered|devices match on shared, vfs"}},
		{name: "alternatives", node: "dead", requests: `{name: r, firstAvailable: [{name: i, deviceClassName: isolated.dra.rdma}, {name: j, deviceClassName: dra.rdma}]}`,
			want: []string{"not-isolated|alternative i", "no-healthy-device|alternative j"}},
		{name: "cpu", node: "shared", requests: any1, extra: ", requests: {cpu: 999}"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster.Apply(t, namespace, fmt.Sprintf(`
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: %[1]s}
spec: {devices: {requests: [%[3]s]}}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  nodeSelector: {kubernetes.io/hostname: %[2]s}
  resourceClaims: [{name: rdma, resourceClaimName: %[1]s}]
  containers: [{name: main, image: none, resources: {claims: [{name: rdma}]%[4]s}}]`, c.name, c.node, c.requests, c.extra))
			testcluster.Eventually(t, func() error {
				pod, err := cluster.Clientset.CoreV1().Pods(namespace).Get(t.Context(), c.name, metav1.GetOptions{})
				must(t, err)
				judged := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
				if !judged || (pod.Spec.NodeName != "") != c.bound {
					return errors.New("the scheduler has not come to the expected verdict")
				}
				return nil
			})
			for _, entry := range c.want {
				surveyed = append(surveyed, entry+"|pod "+namespace+"/"+c.name+" ")
			}
			if c.bound {
				c.want = []string{"no-plugin|" + c.node}
			}
			expect(t, examine(t, cluster.Config, c.name), c.want...)
		})
	}

	t.Run("survey", func(t *testing.T) {
		for name, class := range map[string]string{"unused": "dra.rmda", "not-ours": "gpu.example.com"} {
			cluster.Apply(t, namespace, fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s}, "+
				"spec: {devices: {requests: [%s]}}}", name, request("r", class, 1, "true")))
		}
		surveyed = append(surveyed, "no-class|warning|ResourceClaim "+namespace+"/unused")
		client, err := gather.NewClient(cluster.Config, "default")
		must(t, err)
		read, err := client.Survey(t.Context())
		must(t, err)
		expect(t, doctor.Survey(t.Context(), read), append(surveyed, "no-plugin|cluster", "port-down|node dead")...)
		if names, err := client.NodeNames(t.Context()); err != nil || strings.Join(names, " ") != "bare dead rails shared vfs" {
			t.Errorf("completion offers %q, %v", names, err)
		}
	})

	t.Run("a node that cannot be inspected", func(t *testing.T) {
		client, err := gather.NewClient(cluster.Config, namespace)
		must(t, err)
		for node, want := range map[string]string{"nowhere": `"nowhere" not found`, "shared": "no plugin is ready on node shared"} {
			_, err := client.Report(t.Context(), node, false)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("for %s: %v", node, err)
			}
		}
	})

	t.Run("a stored policy has an empty list", func(t *testing.T) {
		// An earlier CRD admitted it.
		must(t, cluster.Clientset.CoreV1().RESTClient().Patch(types.JSONPatchType).
			AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rdmapolicies.dra.rdma").Body([]byte(`[{"op": "remove",
			"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rules/items/properties/namespaces/minItems"}]`)).Do(t.Context()).Error())
		stored := &v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{{Name: "a", Namespaces: []string{}}}}}
		stored.Name = "open"
		testcluster.Eventually(t, func() error { return cluster.Client.Create(t.Context(), stored) })
		client, err := gather.NewClient(cluster.Config, namespace)
		must(t, err)
		read, err := client.Survey(t.Context())
		must(t, err)
		if findings := fmt.Sprint(doctor.Survey(t.Context(), read).Findings); !strings.Contains(findings, "empty-list error RDMAPolicy open") {
			t.Errorf("the findings are %s", findings)
		}
	})

	t.Run("a tenant is told what was skipped", func(t *testing.T) {
		cluster.Apply(t, namespace, `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenant}
rules: [{apiGroups: ["", resource.k8s.io], resources: [pods, resourceclaims], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{kind: User, name: tenant}]`)
		tenant := rest.CopyConfig(cluster.Config)
		tenant.Impersonate.UserName = "tenant"
		client, err := gather.NewClient(tenant, namespace)
		must(t, err)
		testcluster.Eventually(t, func() error { _, err := client.PodNames(t.Context()); return err })
		for name, skipped := range map[string]string{"taken": "cannot list resourceslices", "holder": "plugin's pods"} {
			d := examine(t, tenant, name)
			expect(t, d)
			if !strings.Contains(fmt.Sprint(d.Skipped), skipped) {
				t.Errorf("for %s it skipped %v", name, d.Skipped)
			}
		}
	})
}
