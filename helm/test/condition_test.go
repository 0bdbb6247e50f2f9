//go:build integration

package test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

const (
	setCondition = `{"status": {"conditions": [{"type": "RDMADegraded", "status": "True", "reason": "Flapping"}]}}`
	notMetadata  = "may not change a Node's metadata"
	onlyItsOwn   = "may change only the condition RDMADegraded"
	onlyItsNode  = "only the Node that its pod is bound to"
	oneShortOne  = "a Node has one condition RDMADegraded"
	noRight      = "cannot patch resource"
	strategic    = types.StrategicMergePatchType
)

// nodePatches are tried on a Node that has the condition. One without a refusal must change nothing.
var nodePatches = map[string]struct {
	kind           types.PatchType
	patch, refusal string
}{
	"a new label":          {strategic, `{"metadata": {"labels": {"pool": "secret"}}}`, notMetadata},
	"a changed label":      {strategic, `{"metadata": {"labels": {"kubernetes.io/os": "windows"}}}`, notMetadata},
	"no labels":            {strategic, `{"metadata": {"labels": null}}`, notMetadata},
	"an annotation":        {strategic, `{"metadata": {"annotations": {"a": "b"}}}`, notMetadata},
	"a finalizer":          {strategic, `{"metadata": {"finalizers": ["example.com/hold"]}}`, notMetadata},
	"an owner":             {strategic, `{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "x", "uid": "1"}]}}`, notMetadata},
	"generateName":         {strategic, `{"metadata": {"generateName": "x-"}}`, notMetadata},
	"a label beside it":    {strategic, `{"metadata": {"labels": {"a": "b"}}, "status": {"conditions": [{"type": "RDMADegraded", "status": "False"}]}}`, notMetadata},
	"a label, by applying": {types.ApplyPatchType, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {"a": "b"}}}`, notMetadata},
	"managedFields":        {types.MergePatchType, `{"metadata": {"managedFields": [{}]}}`, ""},
	"a taint":              {strategic, `{"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}`, ""},
	"a cordon":             {strategic, `{"spec": {"unschedulable": true}}`, ""},
	"readiness":            {strategic, `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`, onlyItsOwn},
	"a new condition":      {strategic, `{"status": {"conditions": [{"type": "DiskPressure", "status": "True"}]}}`, onlyItsOwn},
	"no other condition":   {types.MergePatchType, setCondition, onlyItsOwn},
	"no conditions":        {types.JSONPatchType, `[{"op": "remove", "path": "/status/conditions"}]`, onlyItsOwn},
	"no status":            {types.JSONPatchType, `[{"op": "remove", "path": "/status"}]`, onlyItsOwn},
	"its condition twice":  {types.JSONPatchType, `[{"op": "add", "path": "/status/conditions/-", "value": {"type": "RDMADegraded", "status": "False"}}]`, oneShortOne},
	"a huge message":       {strategic, `{"status": {"conditions": [{"type": "RDMADegraded", "message": "` + strings.Repeat("x", 40000) + `"}]}}`, oneShortOne},
	"capacity":             {strategic, `{"status": {"capacity": {"example.com/gpu": "8"}}}`, onlyItsOwn},
	"no capacity":          {strategic, `{"status": {"capacity": null}}`, onlyItsOwn},
	"an address":           {strategic, `{"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}}`, onlyItsOwn},
	"kubelet's port":       {strategic, `{"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}}`, onlyItsOwn},
	"nodeInfo":             {strategic, `{"status": {"nodeInfo": {"kubeletVersion": "v9"}}}`, onlyItsOwn},
	"images":               {strategic, `{"status": {"images": [{"names": ["x"]}]}}`, onlyItsOwn},
}

func TestPluginChangesOneConditionOfItsNode(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	c.InstallChart(t)
	c.CreateNode(t, "a", nil)
	c.CreateNode(t, "b", nil)
	nodes := kubernetes.NewForConfigOrDie(c.PluginConfig(t, "a")).CoreV1().Nodes()
	unbound := kubernetes.NewForConfigOrDie(c.ServiceAccountConfig(t, "dra-driver-rdma-plugin")).CoreV1().Nodes()
	expect := func(what string, err error, refusal string) {
		t.Helper()
		if err := verdict(err, refusal); err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
	// The API server picks up a new policy in the background.
	testcluster.Eventually(t, func() error {
		_, err := unbound.Patch(t.Context(), "a", strategic, []byte(setCondition), metav1.PatchOptions{DryRun: dryUpdate.DryRun}, "status")
		return verdict(err, onlyItsNode)
	})

	before, err := nodes.PatchStatus(t.Context(), "a", []byte(setCondition))
	if err != nil || len(before.Status.Conditions) != 2 {
		t.Fatalf("setting its condition gave %v, %v", before.Status.Conditions, err)
	}
	for name, p := range nodePatches {
		_, err := nodes.Patch(t.Context(), "a", p.kind, []byte(p.patch), metav1.PatchOptions{FieldManager: "plugin"}, "status")
		expect(name, err, p.refusal)
	}
	_, err = nodes.PatchStatus(t.Context(), "b", []byte(setCondition))
	expect("another Node", err, onlyItsNode)
	_, err = nodes.Patch(t.Context(), "a", strategic, []byte(nodePatches["a taint"].patch), metav1.PatchOptions{})
	expect("a taint on the Node itself", err, noRight)
	_, err = nodes.UpdateStatus(t.Context(), before, metav1.UpdateOptions{})
	expect("an update", err, "cannot update resource")
	after, err := nodes.Get(t.Context(), "a", metav1.GetOptions{})
	if diff := cmp.Diff(before, after); err != nil || diff != "" {
		t.Errorf("the Node has changed (%v):\n%s", err, diff)
	}

	after, err = nodes.PatchStatus(t.Context(), "a", []byte(`{"status": {"conditions": [{"type": "RDMADegraded", "$patch": "delete"}]}}`))
	if err != nil || len(after.Status.Conditions) != 1 || after.Status.Conditions[0].Type != corev1.NodeReady {
		t.Errorf("removing its condition gave %v, %v", after.Status.Conditions, err)
	}
	_, err = c.Clientset.CoreV1().Nodes().PatchStatus(t.Context(), "a", []byte(nodePatches["readiness"].patch))
	expect("someone else's write", err, "")
}

func TestNoNodeIsWrittenWithoutTheAdmissionPolicy(t *testing.T) {
	for _, enabled := range []bool{true, false} {
		value := map[bool]string{true: "admissionPolicy.enabled=true", false: "admissionPolicy.enabled=false"}[enabled]
		manifest, err := testcluster.RenderChart(t, "--set", value)
		if err != nil {
			t.Fatal(err)
		}
		if strings.Contains(manifest, "[nodes/status]") != enabled || strings.Contains(manifest, "--node-condition=false") == enabled {
			t.Errorf("with %s, the right to write Nodes or the plugin's flag is wrong", value)
		}
	}
}
