package claim

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// setPodSpec gives every pod this spec, in which USE stands for the resources of a container with the claim "c".
func (d *described) setPodSpec(spec string) {
	d.editPod = func(pod *corev1.Pod) {
		text := "{resourceClaims: [{name: c, resourceClaimName: c}], " + strings.ReplaceAll(spec, "USE", "resources: {claims: [{name: c}]}") + "}"
		d.must(yaml.UnmarshalStrict([]byte(text), &pod.Spec))
	}
}

func TestPrepareChecksCapabilities(t *testing.T) {
	const root, dropped = "{name: root, USE}", "{name: safe, USE, securityContext: {capabilities: {drop: [NET_RAW]}}}"
	withCapabilities := func(lists string) string {
		return "containers: [{name: root, USE, securityContext: {capabilities: " + lists + "}}]"
	}
	for name, tc := range map[string]struct {
		spec        string
		wantRefusal bool
	}{
		"default capabilities":          {spec: "containers: [" + root + "]", wantRefusal: true},
		"not root":                      {spec: "containers: [{name: root, USE, securityContext: {runAsUser: 1000}}]", wantRefusal: true},
		"dropped":                       {spec: "containers: [" + dropped + "]"},
		"dropped in lower case":         {spec: withCapabilities("{drop: [net_raw]}")},
		"dropped with a prefix":         {spec: withCapabilities("{drop: [CAP_NET_RAW]}"), wantRefusal: true},
		"all dropped":                   {spec: withCapabilities("{drop: [ALL], add: [IPC_LOCK]}")},
		"all dropped, and it added":     {spec: withCapabilities("{drop: [ALL], add: [NET_RAW]}"), wantRefusal: true},
		"all added":                     {spec: withCapabilities("{add: [ALL]}"), wantRefusal: true},
		"all added, and it dropped":     {spec: withCapabilities("{add: [ALL], drop: [NET_RAW]}")},
		"privileged":                    {spec: "containers: [{name: root, USE, securityContext: {privileged: true}}]"},
		"host network":                  {spec: "hostNetwork: true, containers: [" + root + "]"},
		"user namespace":                {spec: "hostUsers: false, containers: [" + root + "]"},
		"init container":                {spec: "initContainers: [" + root + "], containers: [" + dropped + "]", wantRefusal: true},
		"sidecar":                       {spec: "initContainers: [{name: root, USE, restartPolicy: Always}], containers: [" + dropped + "]", wantRefusal: true},
		"container without the claim":   {spec: "containers: [" + dropped + ", {name: root}]"},
		"the same, sharing a PID space": {spec: "shareProcessNamespace: true, containers: [" + dropped + ", {name: root}]", wantRefusal: true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDescribed(t, false, shared)
			d.setPodSpec(tc.spec)
			err := d.try(d.allocate("c", nic0, "pod"))
			if !tc.wantRefusal {
				d.must(err)
				return
			}
			for _, want := range []string{"container root of pod pod", "capabilities.drop", "allowRawPackets: true in rule rule"} {
				d.expectError(err, want)
			}
			if _, err := os.Stat(d.file("c")); err == nil || d.hook("c") != nil {
				t.Error("the refused claim has a checkpoint or a CDI spec")
			}
		})
	}
}

func TestPrepareRestrictsOnlyDevicesThatExposeTheHost(t *testing.T) {
	external := func(access v1alpha1.Access) v1alpha1.Rule {
		return v1alpha1.Rule{Access: access, Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceExternal}}
	}
	for name, tc := range map[string]struct {
		rule              v1alpha1.Rule
		driver, config    string
		infiniBand, admin bool
		wantRefusal       bool
	}{
		"shared":                    {rule: shared, wantRefusal: true},
		"allowed":                   {rule: v1alpha1.Rule{AllowRawPackets: true}},
		"InfiniBand":                {rule: shared, infiniBand: true},
		"no raw queue pairs":        {rule: shared, driver: "ice"},
		"unknown driver":            {rule: shared, driver: "newnic", wantRefusal: true},
		"dedicated, on the host":    {rule: unmoved, wantRefusal: true},
		"moved":                     {rule: dedicated},
		"moved, with adminAccess":   {rule: dedicated, admin: true, wantRefusal: true},
		"move declined by the pod":  {rule: dedicated, config: `"attachInterface": false`, wantRefusal: true},
		"shared, by CNI plugins":    {rule: external(v1alpha1.AccessShared), wantRefusal: true},
		"whole PF, by a CNI plugin": {rule: external(v1alpha1.AccessDedicated), wantRefusal: true},
	} {
		t.Run(name, func(t *testing.T) {
			nic := testhost.RoCE(nic0, testhost.Place{}, "mlx5_0", "ens1", 400, "10.0.0.1")
			if tc.infiniBand {
				nic = testhost.InfiniBand(nic0, testhost.Place{}, "mlx5_0", "ib0", 400)
			}
			if tc.driver != "" {
				nic.Driver = tc.driver
			}
			m := testhost.Server()
			m.Add(nic)
			d := describe(t, m, tc.rule)
			d.setPodSpec("containers: [{name: root, USE}]")
			rc := d.allocate("c", nic0, "pod")
			rc.Status.Allocation.Devices.Results[0].AdminAccess = &tc.admin
			if tc.config != "" {
				rc.Status.Allocation.Devices.Config = deviceConfig(tc.config)
			}
			if err := d.try(rc); tc.wantRefusal {
				d.expectError(err, "NET_RAW")
			} else {
				d.must(err)
			}
		})
	}
}

// hasUMAD reports whether the CDI spec of the claim with this name has a umad node.
func (d *described) hasUMAD(name string) bool {
	spec, err := os.ReadFile(d.specPath(types.UID(name)))
	d.must(err)
	return strings.Contains(string(spec), "/dev/infiniband/umad")
}

// The first rule gives what the defaults of the first releases did.
func TestReconcileUpdatesGrantsWhenAPodJoins(t *testing.T) {
	d := newDescribed(t, false, v1alpha1.Rule{UMAD: new(true), AllowRawPackets: true})
	d.Sandboxes.Synchronize(nil)
	rc := d.allocate("c", nic0, "old")
	d.must(d.try(rc))
	d.setRule(v1alpha1.Rule{})
	if o, _ := d.Snapshots.Latest().Plan.Find(rc.Status.Allocation.Devices.Results[0].Device); o.Base == "" || o.Retired {
		t.Fatalf("the device has stopped taking pods under its name: %+v", o)
	}
	expectHook := func(pod string, netRaw bool, want string) {
		t.Helper()
		err := d.hook("c").Check(d.Root, guard.Container{PodUID: pod, Adjusted: true, Privileges: guard.Privileges{NetRaw: netRaw}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("pod %s with NET_RAW %t: the hook gives %v, want %q", pod, netRaw, err, want)
		}
	}

	d.must(d.reconcile("c"))
	d.must(d.create(sandboxOf("old"), "c"))
	expectHook("old", true, "<nil>")
	expectHook("new", false, "admits no new pod")
	d.expectError(d.create(sandboxOf("new"), "c"), "is being updated")
	if !d.hasUMAD("c") {
		t.Error("the running pod has lost umad")
	}

	d.reserveFor(rc, "old", "new")
	d.must(d.reconcile("c"))
	d.must(d.create(sandboxOf("new"), "c"))
	expectHook("old", true, "<nil>")
	expectHook("new", true, "NET_RAW")
	expectHook("new", false, "<nil>")
	if d.hasUMAD("c") {
		t.Error("the new pod gets umad")
	}
}
