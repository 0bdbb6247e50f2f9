//go:build integration

package plugin_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

const gpuResource = "nvidia.com/gpu"

// admittedPods is kubelet's PodResources API.
type admittedPods struct {
	podresources.UnimplementedPodResourcesListerServer
	mu   sync.Mutex
	pods []*podresources.PodResources
}

func (a *admittedPods) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return &podresources.ListPodResourcesResponse{PodResources: slices.Clone(a.pods)}, nil
}

func (a *admittedPods) admit(namespace, name, id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pods = append(a.pods, &podresources.PodResources{Namespace: namespace, Name: name, Containers: []*podresources.ContainerResources{
		{Devices: []*podresources.ContainerDevices{{ResourceName: gpuResource, DeviceIds: []string{id}}}},
	}})
}

func (a *admittedPods) forgetAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pods = nil
}

func (n *node) servePodResources() *admittedPods {
	dir := filepath.Join(n.options.KubeletDir, "pod-resources")
	n.must(os.Mkdir(dir, 0o700))
	listener, err := net.Listen("unix", filepath.Join(dir, "kubelet.sock"))
	n.must(err)
	server, admitted := grpc.NewServer(), &admittedPods{}
	podresources.RegisterPodResourcesListerServer(server, admitted)
	go func() { _ = server.Serve(listener) }()
	n.Cleanup(server.Stop)
	return admitted
}

func (n *node) advertiseGPUs(units int64) {
	var object corev1.Node
	n.must(n.cluster.Client.Get(n.Context(), client.ObjectKey{Name: n.name}, &object))
	object.Status.Capacity[gpuResource] = *resource.NewQuantity(units, resource.DecimalSI)
	object.Status.Allocatable[gpuResource] = object.Status.Capacity[gpuResource]
	n.must(n.cluster.Client.Status().Update(n.Context(), &object))
}

// awaitBound waits until the scheduler has bound this many of the namespace's pods, and refused the rest for this reason.
func (n *node) awaitBound(count int, reason string) (bound []string) {
	n.Helper()
	testcluster.Eventually(n, func() error {
		pods, err := n.cluster.Clientset.CoreV1().Pods(n.namespace).List(n.Context(), metav1.ListOptions{})
		n.must(err)
		bound = nil
		for _, pod := range pods.Items {
			refused := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return strings.Contains(c.Message, reason) })
			if pod.Spec.NodeName != "" {
				bound = append(bound, pod.Name)
			} else if !refused {
				return fmt.Errorf("pod %s is neither bound nor refused with %q: %v", pod.Name, reason, pod.Status.Conditions)
			}
		}
		if len(bound) != count {
			return fmt.Errorf("%d pods are bound, want %d", len(bound), count)
		}
		return nil
	})
	return bound
}

func isTicket(d resourceapi.Device) bool { return *d.Attributes["type"].StringValue == "follow" }

// Eight GPUs are time-sliced into 16 units, for which 17 pods ask.
func TestFollowGPUs(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{})
	cluster.InstallChart(t)
	machine := testhost.Switched(8)
	for i := range 8 {
		machine.SetNVIDIAInformation(testhost.Address(0x13+8*i), fmt.Sprint("GPU-abc", i), i)
	}
	n := newNode(t, cluster, "gpus", machine)
	admitted := n.servePodResources()
	n.advertiseGPUs(16)
	n.policy("rails: {mode: FollowGPUs}")
	n.start("a")
	n.await(8, isTicket)
	for i := range 17 {
		cluster.Apply(t, n.namespace, fmt.Sprintf(`
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: pod-%[1]d},
  spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: follow.dra.rdma}}]}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: pod-%[1]d}, spec: {resourceClaims: [{name: c, resourceClaimName: pod-%[1]d}],
  containers: [{name: main, image: none, resources: {claims: [{name: c}], limits: {nvidia.com/gpu: 1}},
  securityContext: {capabilities: {drop: [NET_RAW]}}}]}}`, i))
	}

	// Kubelet hands out the GPUs from the last to the first.
	nics := map[string]string{}
	prepare := func(pods []string) {
		for _, pod := range pods {
			if nics[pod] != "" {
				continue
			}
			gpu := 7 - len(nics)%8
			admitted.admit(n.namespace, pod, fmt.Sprintf("GPU-abc%d::%d", gpu, len(nics)/8))
			nics[pod] = fmt.Sprint("mlx5_", gpu)
			n.expectNodes(n.prepare(n.claim(pod))[0], nics[pod])
		}
	}
	prepare(n.awaitBound(8, "cannot allocate all claims"))
	n.policy("rails: {mode: FollowGPUs, podsPerGPU: 2}")
	n.await(16, isTicket)
	prepare(n.awaitBound(16, "Insufficient "+gpuResource))

	for pod, nic := range nics {
		testcluster.Eventually(t, func() error {
			var data struct{ Devices []inject.Facts }
			status := n.claim(pod).Status.Devices
			if len(status) != 1 || json.Unmarshal(status[0].Data.Raw, &data) != nil {
				return fmt.Errorf("claim %s has the status %v", pod, status)
			}
			if len(data.Devices) != 1 || data.Devices[0].Name != nic || len(data.Devices[0].GPUs) != 1 {
				return fmt.Errorf("the status of claim %s names %v, want %s and its GPU", pod, data.Devices, nic)
			}
			return nil
		})
	}

	// After a reboot a pod has another GPU, whose rail it cannot have. The status must not go on naming its old NIC.
	pod := slices.Sorted(maps.Keys(nics))[0]
	n.policy("rails: {mode: FollowGPUs, podsPerGPU: 3}, rules: [{name: closed, namespaces: [other]}]")
	n.awaitEvent(metav1.NamespaceDefault, n.name, "no new pod can follow its GPUs")
	n.await(16, isTicket)
	admitted.forgetAll()
	other := map[bool]string{true: "GPU-abc1::0", false: "GPU-abc0::0"}[nics[pod] == "mlx5_0"]
	admitted.admit(n.namespace, pod, other)
	if refusal := n.prepare(n.claim(pod))[0].GetError(); refusal == "" {
		t.Fatal("the pod got a rail that waits for its holders")
	}
	testcluster.Eventually(t, func() error {
		if status := n.claim(pod).Status.Devices; len(status) > 0 {
			return fmt.Errorf("claim %s still has the status %s", pod, status[0].Data.Raw)
		}
		return nil
	})
}
