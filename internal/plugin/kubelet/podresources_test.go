package kubelet_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/gpuid"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/kubelet"
)

// busyKubelet refuses its first two calls, as kubelet's rate limit does.
type busyKubelet struct {
	podresources.UnimplementedPodResourcesListerServer
	calls atomic.Int32
}

func (k *busyKubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	if k.calls.Add(1) <= 2 {
		return nil, status.Error(codes.ResourceExhausted, "rejected by rate limit")
	}
	container := func(ids ...string) *podresources.ContainerResources {
		return &podresources.ContainerResources{Devices: []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: ids}}}
	}
	return &podresources.ListPodResourcesResponse{PodResources: []*podresources.PodResources{
		{Namespace: "team", Name: "pod", Containers: []*podresources.ContainerResources{container("a"), {}, container("b", "c")}},
	}}, nil
}

func TestListOutlastsTheRateLimitAndJoinsAllContainers(t *testing.T) {
	dir, err := os.MkdirTemp("", "k 100%?") // A test's own directory is too long for a socket's path.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	client := kubelet.PodResources{Dir: dir}

	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	socket := filepath.Join(dir, "pod-resources", "kubelet.sock")
	_, err = client.List(brief)
	if err == nil || !strings.Contains(err.Error(), socket) {
		t.Errorf("without a socket: %v", err)
	}

	_ = os.Mkdir(filepath.Dir(socket), 0o700) // Listen fails if this does.
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	defer server.Stop()
	podresources.RegisterPodResourcesListerServer(server, &busyKubelet{})
	go func() { _ = server.Serve(listener) }()
	got, err := client.List(t.Context())
	gpu := func(id string) gpuid.Device { return gpuid.Device{Resource: "nvidia.com/gpu", ID: id} }
	want := []claim.PodDevices{{Namespace: "team", Name: "pod", Devices: []gpuid.Device{gpu("a"), gpu("b"), gpu("c")}}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}
