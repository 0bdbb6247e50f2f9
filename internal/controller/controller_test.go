//go:build integration

package controller_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
)

func TestController(t *testing.T) {
	c := start(t)
	c.addNode(t, "dell", testslices.Of("dell", testhost.Scan(t, testhost.DellH100()), nil))
	t.Run("admission", func(t *testing.T) { testAdmission(t, c.newSpace(t)) })
	t.Run("replacement", func(t *testing.T) { testReplacement(t, c.newSpace(t)) })
	t.Run("someone else's template", func(t *testing.T) { testNameConflict(t, c.newSpace(t)) })
	t.Run("status", func(t *testing.T) { testStatus(t, c.newSpace(t)) })
	t.Run("policy status", func(t *testing.T) { testPolicyStatus(t, c) })
	t.Run("columns", func(t *testing.T) { testColumns(t, c.newSpace(t)) })
	t.Run("while it is down", func(t *testing.T) {
		s := c.newSpace(t)
		s.template("one", "count: 1, gpu: {GPUS}", "UpToDate")
		c.stopController()
		s.awaitClaim(s.createPod("one", ""))
		c.Apply(t, s.name, templateYAML("one", "count: 2, gpu: {GPUS}"))
		c.startController(t)
		s.await("one", "Ready", "UpToDate")
	})
}

func testAdmission(t *testing.T, s space) {
	list := func(item string, n int) string { return "[" + strings.Repeat(item+",", n) + "]" }
	selector, config := `{cel: {expression: "true"}}`, "{opaque: {driver: a.example.com, parameters: {a: 1}}}"
	for spec, want := range map[string]string{
		"count: 0":                            "spec.count",
		"count: 33":                           "spec.count",
		"count: 17, gpu: {GPUS}":              "at most 16",
		"count: 1, gpu: {}":                   "deviceClassName",
		"count: 1, rdma: {rails: [0, 1]}":     "exactly count",
		"count: 2, rdma: {rails: [1, 1]}":     "Duplicate",
		"count: 1, rdma: {maxDistance: near}": "maxDistance",
		"count: 1, rdma: {selectors: " + list(selector, 32) + "}":                                           "at most 31",
		"count: 1, gpu: {GPUS, config: " + list(config, 17) + "}, rdma: {config: " + list(config, 16) + "}": "32 entries together",
	} {
		var object unstructured.Unstructured
		must(t, yaml.Unmarshal([]byte(templateYAML("bad", spec)), &object))
		object.SetNamespace(s.name)
		if err := s.Client.Create(t.Context(), &object); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", spec, err, want)
		}
	}
	// The API server accepts the claims of the largest templates that it admits.
	s.template("rails", "count: 32, rdma: {sameNUMA: true}", "UpToDate")
	s.template("full", fmt.Sprintf("count: 16, gpu: {GPUS, selectors: %s, config: %s}, rdma: {sameNUMA: true, selectors: %s, config: %[2]s}",
		list(selector, 32), list(config, 16), list(selector, 31)), "UpToDate")
}

func (s space) claimTemplate(name string) *resourceapi.ResourceClaimTemplate {
	s.t.Helper()
	var template resourceapi.ResourceClaimTemplate
	testcluster.Eventually(s.t, func() error { return s.get(name, &template) })
	return &template
}

func testReplacement(t *testing.T, s space) {
	s.template("job", "count: 1, gpu: {GPUS}", "UpToDate")
	pod := s.createPod("job", "")
	claim := s.awaitClaim(pod)

	source := s.template("job", "count: 2, gpu: {GPUS}", "UpToDate")
	second := s.claimTemplate("job")
	if got := len(second.Spec.Spec.Devices.Requests); got != 4 {
		t.Errorf("the new template has %d requests", got)
	}
	if now := s.awaitClaim(pod); now.ResourceVersion != claim.ResourceVersion {
		t.Errorf("the running pod's claim changed to %+v", now)
	}

	// The second selector compiles, but the API server finds it too costly.
	for reason, expression := range map[string]string{
		"InvalidSpec": "1 +",
		"WriteFailed": "device.attributes.all(a, device.attributes.all(b, device.attributes.all(c, device.attributes.all(d, a + b == c + d))))",
	} {
		s.template("job", fmt.Sprintf("count: 1, rdma: {selectors: [{cel: {expression: %q}}]}", expression), reason)
		if s.claimTemplate("job").UID != second.UID {
			t.Errorf("%s cost the working template", reason)
		}
	}

	s.template("job", "count: 2, gpu: {GPUS}", "UpToDate")
	must(t, s.Client.Delete(t.Context(), second, client.Preconditions{UID: &second.UID}))
	s.claimTemplate("job")

	must(t, s.Client.Delete(t.Context(), source))
	testcluster.Eventually(t, func() error {
		if err := s.get("job", &resourceapi.ResourceClaimTemplate{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the template outlives its owner (%w)", err)
		}
		return nil
	})
	s.release(pod, claim)
}

const plainTemplate = `
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: plain}
spec: {spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: dra.rdma}}]}}}`

func testNameConflict(t *testing.T, s space) {
	s.Apply(t, s.name, plainTemplate)
	theirs := s.claimTemplate("plain")
	s.template("plain", "count: 1", "NameConflict")
	if now := s.claimTemplate("plain"); now.ResourceVersion != theirs.ResourceVersion {
		t.Errorf("it changed to %+v", now)
	}
	must(t, s.Client.Delete(t.Context(), theirs))
	s.await("plain", "Ready", "UpToDate")
}

func testStatus(t *testing.T, s space) {
	s.template("late", "count: 4, gpu: {deviceClassName: late}, rdma: {maxDistance: numa}", "UpToDate")
	s.await("late", "Satisfiable", "GPUClassMissing")
	class := testslices.GPUClass()
	class.Name = "late"
	must(t, s.Client.Create(t.Context(), class))
	s.await("late", "Satisfiable", "NodesFound")

	s.addNode(t, "gb200", testslices.Of("gb200", testhost.Scan(t, testhost.GB200()), nil))
	awaitDistance := func(want string) (template v1alpha1.AffinityClaimTemplate) {
		testcluster.Eventually(t, func() error {
			must(t, s.get("late", &template))
			if got := fmt.Sprint(template.Status.Nodes, " ", template.Status.Distance); got != want {
				return fmt.Errorf("the status says %s, want %s", got, want)
			}
			return nil
		})
		return template
	}
	before := awaitDistance("2 switch:1,numa:1")

	pod := s.createPod("late", "gb200")
	s.release(pod, s.awaitClaim(pod))
	if now := awaitDistance("2 switch:1,numa:1"); now.ResourceVersion != before.ResourceVersion {
		t.Errorf("a pod changed the status to %+v", now.Status)
	}

	must(t, s.Client.DeleteAllOf(t.Context(), &resourceapi.ResourceSlice{}, client.MatchingFields{"spec.nodeName": "gb200"}))
	awaitDistance("1 switch")
}

func testPolicyStatus(t *testing.T, c *cluster) {
	apply := func(name, spec string) {
		c.Apply(t, "", fmt.Sprintf("apiVersion: dra.rdma/v1alpha1\nkind: RDMAPolicy\nmetadata: {name: %s}\nspec: {%s}", name, spec))
	}
	await := func(name string, nodes int32, valid, applied string, conflict bool) {
		t.Helper()
		testcluster.Eventually(t, func() error {
			var p v1alpha1.RDMAPolicy
			must(t, c.Client.Get(t.Context(), client.ObjectKey{Name: name}, &p))
			if p.Status.Nodes != nodes || meta.IsStatusConditionTrue(p.Status.Conditions, "AddressConflict") != conflict ||
				hasCondition(&p, p.Status.Conditions, "Valid", valid) != nil || hasCondition(&p, p.Status.Conditions, "Applied", applied) != nil {
				return fmt.Errorf("%s has the status %+v", name, p.Status)
			}
			return nil
		})
	}
	const onTeam = "nodeSelector: {matchLabels: {team: a}}"
	apply("base", onTeam+", rules: [{name: all, interface: {mode: Macvlan, ipam: {type: host-local, subnet: 10.1.0.0/24}}}]")
	await("base", 0, "Valid", "NoNodes", false)
	c.CreateNode(t, "a1", map[string]string{"team": "a"})
	await("base", 1, "Valid", "Applied", false)
	node := c.CreateNode(t, "a2", nil)
	must(t, c.Client.Patch(t.Context(), &corev1.Node{ObjectMeta: node.ObjectMeta}, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"team":"a"}}}`))))
	await("base", 2, "Valid", "Applied", true)
	apply("top", onTeam+", priority: 1, rails: {topology: '<system>'}")
	await("top", 2, "Invalid", "Invalid", false)
	await("base", 0, "Valid", "Overridden", false)
}
