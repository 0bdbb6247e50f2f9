//go:build integration

package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestBadValuesAreRefused(t *testing.T) {
	for value, want := range map[string]string{
		"kubeletDirectory=/x":            "kubeletDirectory",
		"kubeletDir=relative":            "kubeletDir",
		"plugin.metricsAddress=9474":     "metricsAddress",
		"plugin.raiseMemlock=maybe":      "raiseMemlock",
		"image.pullPolicy=Sometimes":     "pullPolicy",
		"controller.forgetNodesAfter=1d": "forgetNodesAfter",
		"controller.forgetNodesAfter=0s": "forgetNodesAfter",
	} {
		_, err := testcluster.RenderChart(t, "--set", value)
		if err := verdict(err, want); err != nil {
			t.Errorf("%s: %v", value, err)
		}
	}
}

func TestHostDirectoriesFollowTheValues(t *testing.T) {
	manifest, err := testcluster.RenderChart(t, "--show-only", "templates/plugin.yaml",
		"--set", "kubeletDir=/data/my: kubelet/,cni.binDir=/usr/libexec/cni,cni.confDir=")
	if err != nil {
		t.Fatal(err)
	}
	var plugin appsv1.DaemonSet
	if err := yaml.UnmarshalStrict([]byte(manifest), &plugin); err != nil {
		t.Fatal(err)
	}
	pod := plugin.Spec.Template.Spec
	mounts := map[string]string{}
	for _, mount := range pod.Containers[0].VolumeMounts {
		mounts[mount.Name] = mount.MountPath
	}
	got := map[string]string{}
	for _, volume := range pod.Volumes {
		if volume.HostPath != nil {
			got[volume.HostPath.Path] = mounts[volume.Name]
		}
	}
	want := map[string]string{
		"/data/my: kubelet/plugins/dra.rdma": "/data/my: kubelet/plugins/dra.rdma",
		"/data/my: kubelet/plugins_registry": "/data/my: kubelet/plugins_registry",
		"/data/my: kubelet/pod-resources":    "/data/my: kubelet/pod-resources",
		"/var/run/cdi":                       "/var/run/cdi",
		"/var/run/nri":                       "/var/run/nri",
		"/var/run/netns":                     "/var/run/netns",
		"/usr/libexec/cni":                   "/opt/cni/bin",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("host directories and their mounts (-want +got):\n%s", diff)
	}
	if args := pod.Containers[0].Args; !slices.Contains(args, "--kubelet-dir=/data/my: kubelet") {
		t.Errorf("the plugin is not told of the kubelet's directory: %q", args)
	}
}

func TestRaiseMemlockFlag(t *testing.T) {
	// null leaves the value unset, as "helm upgrade --reuse-values" does from a release that lacks it.
	for value, want := range map[string]bool{"true": false, "null": false, "false": true} {
		plugin := render[appsv1.DaemonSet](t, "plugin.yaml", "--set", "plugin.raiseMemlock="+value)
		if got := slices.Contains(plugin.Spec.Template.Spec.Containers[0].Args, "--raise-memlock=false"); got != want {
			t.Errorf("plugin.raiseMemlock=%s: args contain --raise-memlock=false: got %t, want %t", value, got, want)
		}
	}
}

// Each class is asked for all that it matches, on a node of its own.
func TestDeviceClassesSelect(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{})
	c.InstallChart(t)
	for class, want := range map[string][]string{
		"dra.rdma":          {"isolated", "shared"},
		"isolated.dra.rdma": {"isolated"},
		"rail.dra.rdma":     {"rail"},
		"follow.dra.rdma":   {"ticket"},
	} {
		c.CreateNode(t, class, nil)
		c.Apply(t, "default", strings.ReplaceAll(classScenario, "CLASS", class))
		var claim resourceapi.ResourceClaim
		testcluster.Eventually(t, func() error {
			err := c.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: class}, &claim)
			if err == nil && claim.Status.Allocation == nil {
				return fmt.Errorf("the claim for %s is not allocated", class)
			}
			return err
		})
		var got []string
		for _, result := range claim.Status.Allocation.Devices.Results {
			got = append(got, result.Device)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("class %s selects %v, want %v", class, got, want)
		}
	}
}

const classScenario = `
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: CLASS}
spec:
  driver: dra.rdma
  nodeName: CLASS
  pool: {name: CLASS, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: shared,    attributes: {type: {string: single}, access: {string: Shared},   healthy: {bool: true},  pool: {string: ""}}}
  - {name: isolated,  attributes: {type: {string: single}, access: {string: Isolated}, healthy: {bool: true},  pool: {string: ""}}}
  - {name: dead,      attributes: {type: {string: single}, access: {string: Isolated}, healthy: {bool: false}, pool: {string: ""}}}
  - {name: pooled,    attributes: {type: {string: single}, access: {string: Isolated}, healthy: {bool: true},  pool: {string: storage}}}
  - {name: bundle,    attributes: {type: {string: bundle}, access: {string: Shared},   healthy: {bool: true},  pool: {string: ""}}}
  - {name: rail,      attributes: {type: {string: rail},   access: {string: Isolated}, healthy: {bool: true},  pool: {string: ""}}}
  - {name: ticket,    attributes: {type: {string: follow}, access: {string: Isolated}, healthy: {bool: true},  pool: {string: ""}}}
  - {name: no-ticket, attributes: {type: {string: follow}, access: {string: Shared},   healthy: {bool: false}, pool: {string: ""}}}
  - {name: dead-rail, attributes: {type: {string: rail},   access: {string: Shared},   healthy: {bool: false}, pool: {string: ""}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu.CLASS}
spec:
  driver: gpu.example.com
  nodeName: CLASS
  pool: {name: CLASS, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: CLASS}
spec: {devices: {requests: [{name: all, exactly: {deviceClassName: CLASS, allocationMode: All}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: CLASS}
spec:
  nodeSelector: {kubernetes.io/hostname: CLASS}
  resourceClaims: [{name: all, resourceClaimName: CLASS}]
  containers: [{name: main, image: none}]
`
