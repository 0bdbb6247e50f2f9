//go:build integration

package controller_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestBadInput(t *testing.T) {
	c := start(t)
	t.Run("large objects", func(t *testing.T) { testLargeObjects(t, c.newSpace(t)) })
	t.Run("exceeded quota", func(t *testing.T) { testExceededQuota(t, c.newSpace(t)) })
	t.Run("too large for etcd", func(t *testing.T) { testTooLargeToStore(t, c.newSpace(t)) })
	t.Run("refused after the dry run", func(t *testing.T) { testLateRefusal(t, c.newSpace(t)) })
	t.Run("stored policies", func(t *testing.T) { testStoredPolicies(t, c) })
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func withParameters(size int) string {
	return fmt.Sprintf("count: 1, rdma: {config: [{opaque: {driver: a.example.com, parameters: {a: %s}}}]}", strings.Repeat("x", size))
}

func testLargeObjects(t *testing.T, s space) {
	const count, size = 16, 1400_000
	s.template("valid", withParameters(10_000), "UpToDate")
	if got := s.claimTemplate("valid").Spec.Spec.Devices.Config[0].Opaque.Parameters.Size(); got < 10_000 {
		t.Errorf("the parameters arrive with %d bytes", got)
	}
	s.await("valid", "Satisfiable", "NoRails")

	before := heapInUse()
	var large v1alpha1.AffinityClaimTemplate
	must(t, yaml.Unmarshal([]byte(templateYAML("large", withParameters(size))), &large))
	for i := range count {
		object := large.DeepCopy()
		object.ObjectMeta = metav1.ObjectMeta{Namespace: s.name, Name: fmt.Sprint("large-", i)}
		must(t, s.Client.Create(t.Context(), object))
	}
	s.newSpace(t).template("other", "count: 1", "UpToDate")
	for i := range count {
		s.await(fmt.Sprint("large-", i), "Ready", "InvalidSpec")
		s.await(fmt.Sprint("large-", i), "Satisfiable", "InvalidSpec")
	}
	// The watch keeps buffers of a few objects' size.
	grown := heapInUse() - before
	t.Logf("the heap has grown by %d KiB", grown>>10)
	if grown > count*size*2/3 {
		t.Errorf("%d objects of %d bytes take %d bytes", count, size, grown)
	}
}

// refusedUpdate changes the template "job", and waits until its Ready condition has the message.
func (s space) refusedUpdate(spec, message string) {
	s.t.Helper()
	s.Apply(s.t, s.name, templateYAML("job", spec))
	testcluster.Eventually(s.t, func() error {
		var source v1alpha1.AffinityClaimTemplate
		must(s.t, s.get("job", &source))
		ready := meta.FindStatusCondition(source.Status.Conditions, "Ready")
		if ready.ObservedGeneration != source.Generation || ready.Status != metav1.ConditionFalse {
			return fmt.Errorf("the update is not refused: %+v", ready)
		}
		if !strings.Contains(ready.Message, message) || !strings.Contains(ready.Message, "Pods still get the earlier") {
			s.t.Fatalf("want %q and the earlier template, got: %s", message, ready.Message)
		}
		return nil
	})
}

func (s space) limitTemplates(limit int) {
	const resource = "count/resourceclaimtemplates.resource.k8s.io"
	s.Apply(s.t, s.name, fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {%s: '%d'}}}", resource, limit))
	testcluster.Eventually(s.t, func() error {
		var quota corev1.ResourceQuota
		must(s.t, s.get("q", &quota))
		if quota.Status.Hard.Name(resource, "").Value() != int64(limit) || quota.Status.Used.Name(resource, "").Value() != 2 {
			return fmt.Errorf("the quota has the status %v", quota.Status)
		}
		return nil
	})
}

func testExceededQuota(t *testing.T, s space) {
	s.Apply(t, s.name, plainTemplate)
	s.template("job", "count: 1", "UpToDate")
	working := s.claimTemplate("job")
	s.limitTemplates(1)
	s.refusedUpdate("count: 2", "raise the quota")
	if s.claimTemplate("job").UID != working.UID {
		t.Error("the working template was deleted")
	}
	s.limitTemplates(2)
	s.template("job", "count: 3", "UpToDate")
}

func testTooLargeToStore(t *testing.T, s space) {
	s.template("job", "count: 1", "UpToDate")
	working := s.claimTemplate("job")
	selector := fmt.Sprintf(`{cel: {expression: 'device.driver != "%s"'}},`, strings.Repeat("x", 10_000))
	s.refusedUpdate("count: 32, rdma: {selectors: ["+strings.Repeat(selector, 6)+"]}", "etcd stores at most")
	if s.claimTemplate("job").UID != working.UID {
		t.Error("the working template was deleted")
	}
}

const lateRefusal = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: late}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaimtemplates]}]
  validations:
  - {expression: "object.metadata.name != 'probe' && (request.dryRun || size(object.spec.spec.devices.requests) != 7)", message: not seven}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: late}
spec: {policyName: late, validationActions: [Deny]}`

func testLateRefusal(t *testing.T, s space) {
	s.Apply(t, "", lateRefusal)
	s.template("job", "count: 1", "UpToDate")
	testcluster.Eventually(t, func() error {
		probe := &resourceapi.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "probe"}}
		if err := s.Client.Create(t.Context(), probe, client.DryRunAll); !strings.Contains(fmt.Sprint(err), "not seven") {
			return fmt.Errorf("the admission policy is not in force yet (%w)", err)
		}
		return nil
	})
	s.refusedUpdate("count: 7", "not seven")
	restored := s.claimTemplate("job")
	if got := len(restored.Spec.Spec.Devices.Requests); got != 1 {
		t.Errorf("the template has %d requests", got)
	}
	s.template("later", "count: 1", "UpToDate")
	if s.claimTemplate("job").UID != restored.UID {
		t.Error("the template is deleted again and again")
	}
	s.template("job", "count: 2", "UpToDate")
}

// testStoredPolicies has policies that an earlier CRD admitted.
func testStoredPolicies(t *testing.T, c *cluster) {
	c.stopController()
	crd := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal([]byte("{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: rdmapolicies.dra.rdma}}"), crd))
	must(t, c.Client.Get(t.Context(), client.ObjectKeyFromObject(crd), crd))
	current := crd.DeepCopy()
	must(t, c.Client.Patch(t.Context(), crd, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "replace", "value": {"x-kubernetes-int-or-string": true},
		"path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rules/items/properties/memlock"},
		{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rules/items/properties/namespaces/minItems"}]`))))
	cases := []struct{ name, rule, condition, reason string }{
		{"fraction", "memlock: '1e1.5'", "Valid", "Invalid"},
		{"endless", "memlock: '1e-999999999'", "Valid", "Invalid"},
		{"good", "memlock: 1Gi", "Valid", "Valid"},
		{"open", "namespaces: []", "EmptyList", "DevicesWithheld"},
	}
	objects := make([]unstructured.Unstructured, len(cases))
	for i, p := range cases {
		text := fmt.Sprintf("{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: %s}, spec: {rules: [{name: a, %s}]}}", p.name, p.rule)
		must(t, yaml.Unmarshal([]byte(text), &objects[i]))
		testcluster.Eventually(t, func() error { return c.Client.Create(t.Context(), &objects[i]) })
	}
	current.SetResourceVersion(crd.GetResourceVersion())
	must(t, c.Client.Update(t.Context(), current))
	testcluster.Eventually(t, func() error {
		again := objects[0].DeepCopy()
		again.SetResourceVersion("")
		if err := c.Client.Create(t.Context(), again, client.DryRunAll); !apierrors.IsInvalid(err) {
			return fmt.Errorf("the current CRD is not in force yet (%w)", err)
		}
		return nil
	})
	c.startController(t)
	for i, p := range cases {
		testcluster.Eventually(t, func() error {
			must(t, c.Client.Get(t.Context(), client.ObjectKey{Name: p.name}, &objects[i]))
			encoded, err := yaml.Marshal(objects[i].Object["status"])
			must(t, err)
			var status v1alpha1.RDMAPolicyStatus
			must(t, yaml.Unmarshal(encoded, &status))
			return hasCondition(&objects[i], status.Conditions, p.condition, p.reason)
		})
	}
	c.newSpace(t).template("job", "count: 1", "UpToDate")
}
