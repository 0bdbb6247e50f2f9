//go:build integration

package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

const netRawParams = `
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: rdma}, spec: {spec: {devices: {requests: [
  {name: nic, exactly: {deviceClassName: dra.rdma}}]}}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu}, spec: {spec: {devices: {requests: [
  {name: gpu, exactly: {deviceClassName: gpu.example.com}}, {name: other, exactly: {deviceClassName: hydra.rdma}}]}}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: both}, spec: {devices: {requests: [
  {name: gpu, exactly: {deviceClassName: gpu.example.com}}, {name: nic, firstAvailable: [{name: rail, deviceClassName: rail.dra.rdma}]}]}}}
---
{apiVersion: dra.rdma/v1alpha1, kind: AffinityClaimTemplate, metadata: {name: rails}, spec: {count: 1}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: ib.dra.rdma}, spec: {extendedResourceName: rdma/ib}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.example.com}, spec: {extendedResourceName: example.com/gpu}}
`

func TestChartDropsNetRaw(t *testing.T) {
	c := testcluster.Start(t, testcluster.WithMutatingPolicies(t, testcluster.Options{APIServerOnly: true, FeatureGates: "DRAExtendedResource=true"}))
	c.InstallChart(t, testcluster.MutatingPolicyFlags(t)...)
	c.Apply(t, "default", netRawParams)
	// getDrops returns each container's list of dropped capabilities, init containers first.
	getDrops := func(spec string) (string, error) {
		pod := &corev1.Pod{}
		pod.Name = "pod"
		spec = strings.NewReplacer("USE", "resources: {claims: [{name: c}]}", "RDMA", "resourceClaims: [{name: c, resourceClaimTemplateName: rdma}]").Replace(spec)
		if err := yaml.UnmarshalStrict([]byte("{"+strings.ReplaceAll(spec, "{NAME", "{image: none, name")+"}"), &pod.Spec); err != nil {
			t.Fatal(err)
		}
		pod, err := c.Clientset.CoreV1().Pods("default").Create(t.Context(), pod, dryCreate)
		var drops []string
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			drop := "-"
			if security := container.SecurityContext; security != nil && security.Capabilities != nil && len(security.Capabilities.Drop) > 0 {
				drop = fmt.Sprint(security.Capabilities.Drop)
			}
			drops = append(drops, drop)
		}
		return strings.Join(drops, " "), err
	}
	// The rows that expect a change come first: they wait for the API server to load each policy and its parameters.
	for _, tc := range []struct{ spec, want string }{
		{spec: "RDMA, containers: [{NAME: a, USE}, {NAME: b}]", want: "[NET_RAW] -"},
		{spec: "resourceClaims: [{name: c, resourceClaimName: both}], containers: [{NAME: a, USE}, " +
			"{NAME: b, resources: {claims: [{name: c, request: gpu}]}}, {NAME: c, resources: {claims: [{name: c, request: nic}]}}]", want: "[NET_RAW] - [NET_RAW]"},
		{spec: "resourceClaims: [{name: c, resourceClaimTemplateName: rails}], containers: [{NAME: a, USE}]", want: "[NET_RAW]"},
		{spec: "containers: [{NAME: a, resources: {limits: {rdma/ib: 1}}}, {NAME: b, resources: {limits: {example.com/gpu: 1}}}, {NAME: c}]", want: "[NET_RAW] - -"},
		{spec: "containers: [{NAME: a, resources: {requests: {deviceclass.resource.kubernetes.io/dra.rdma: 1}}}]", want: "[NET_RAW]"},
		{spec: "RDMA, initContainers: [{NAME: i}, {NAME: s, USE, restartPolicy: Always}], containers: [{NAME: a, USE}]", want: "- [NET_RAW] [NET_RAW]"},
		{spec: "RDMA, shareProcessNamespace: true, containers: [{NAME: a, USE}, {NAME: b}]", want: "[NET_RAW] [NET_RAW]"},
		{spec: "RDMA, containers: [{NAME: a, USE, securityContext: {runAsUser: 1}}, {NAME: b, USE, securityContext: {capabilities: {add: [IPC_LOCK]}}}, " +
			"{NAME: c, USE, securityContext: {capabilities: {drop: [MKNOD]}}}]", want: "[NET_RAW] [NET_RAW] [MKNOD NET_RAW]"},
		{spec: "RDMA, containers: [{NAME: a, USE, securityContext: {capabilities: {add: [NET_RAW]}}}, {NAME: b, USE, securityContext: {privileged: true}}, " +
			"{NAME: c, USE, securityContext: {capabilities: {drop: [ALL]}}}]", want: "- - [ALL]"},
		{spec: "RDMA, hostPID: true, containers: [{NAME: a, USE}, {NAME: b}]", want: "[NET_RAW] [NET_RAW]"},
		{spec: "RDMA, hostNetwork: true, containers: [{NAME: a, USE}]", want: "-"},
		{spec: "resourceClaims: [{name: c, resourceClaimTemplateName: gpu}], shareProcessNamespace: true, containers: [{NAME: a, USE}]", want: "-"},
		{spec: "resourceClaims: [{name: c, resourceClaimTemplateName: missing}], containers: [{NAME: a, USE}]", want: "-"},
	} {
		testcluster.Eventually(t, func() error {
			got, err := getDrops(tc.spec)
			if err == nil && got != tc.want {
				err = fmt.Errorf("%s: the containers drop %q, want %q", tc.spec, got, tc.want)
			}
			return err
		})
	}
}

func TestMutatingPoliciesFollowTheValues(t *testing.T) {
	for flags, want := range map[string]bool{
		"--kube-version=1.35.0":                                        false,
		"--kube-version=1.36.0-gke.1":                                  true,
		"--kube-version=1.38.0 --set admissionPolicy.dropNetRaw=null":  true,
		"--kube-version=1.38.0 --set admissionPolicy.dropNetRaw=false": false,
		"--kube-version=1.38.0 --set admissionPolicy.enabled=false":    false,
	} {
		manifest, err := testcluster.RenderChart(t, strings.Fields(flags)...)
		if got := strings.Contains(manifest, "kind: MutatingAdmissionPolicy"); err != nil || got != want {
			t.Errorf("%s: has the policies: got %t (%v), want %t", flags, got, err, want)
		}
	}
}
