package kubelet

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/gpuid"
)

const (
	// listTimeout is well within the 45 s that kubelet gives Prepare.
	listTimeout = 15 * time.Second
	// maxListSize has room for a full node whose pods have many CPUs and devices.
	maxListSize = 64 << 20
)

// PodResources is kubelet's API of that name.
type PodResources struct {
	// Dir is kubelet's root directory.
	Dir string
}

// List returns the device plugins' devices of each pod that kubelet has admitted. It connects anew each time, since
// kubelet replaces the socket when it starts.
func (p PodResources) List(ctx context.Context) ([]claim.PodDevices, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	socket := filepath.Join(p.Dir, "pod-resources", "kubelet.sock")
	var response *podresources.ListPodResourcesResponse
	var err error
	// Kubelet serves only ten calls in a burst, and may prepare claims before it listens here. After a failed Prepare,
	// it lets the pod wait for a minute.
	pauses := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 1.5, Jitter: 1, Steps: 9}
	waitErr := wait.ExponentialBackoffWithContext(ctx, pauses, func(ctx context.Context) (bool, error) {
		response, err = list(ctx, socket)
		return status.Code(err) != codes.ResourceExhausted && status.Code(err) != codes.Unavailable, nil
	})
	if err == nil {
		err = waitErr
	}
	if err != nil {
		return nil, fmt.Errorf("%s, whose directory the chart mounts into the plugin: %w", socket, err)
	}
	return podDevices(response), nil
}

func list(ctx context.Context, socket string) (*podresources.ListPodResourcesResponse, error) {
	// A path in the target would be read as a URL.
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	conn, err := grpc.NewClient("passthrough:///kubelet", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return podresources.NewPodResourcesListerClient(conn).List(ctx, &podresources.ListPodResourcesRequest{}, grpc.MaxCallRecvMsgSize(maxListSize))
}

func podDevices(response *podresources.ListPodResourcesResponse) []claim.PodDevices {
	var pods []claim.PodDevices
	for _, listed := range response.GetPodResources() {
		pod := claim.PodDevices{Namespace: listed.GetNamespace(), Name: listed.GetName()}
		for _, container := range listed.GetContainers() {
			for _, devices := range container.GetDevices() {
				for _, id := range devices.GetDeviceIds() {
					pod.Devices = append(pod.Devices, gpuid.Device{Resource: devices.GetResourceName(), ID: id})
				}
			}
		}
		pods = append(pods, pod)
	}
	return pods
}
