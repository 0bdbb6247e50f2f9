// Command deviceplugin is a device plugin for stand-in GPUs, for the e2e specs alone. Their IDs are their PCI addresses,
// as with AMD's plugin. A container gets nothing but the variable GPUS, which lists its own. Kubelet is asked to hand
// them out in the order of the arguments.
//
//	deviceplugin RESOURCE ADDRESS...
package main

import (
	"context"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const endpoint = "stand-in-gpus.sock"

var options = &api.DevicePluginOptions{GetPreferredAllocationAvailable: true}

type plugin struct {
	api.UnimplementedDevicePluginServer
	resource string
	gpus     []string
}

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: deviceplugin RESOURCE ADDRESS...")
	}
	p := &plugin{resource: os.Args[1], gpus: os.Args[2:]}
	for {
		if err := p.serve(); err != nil {
			log.Print(err)
		}
		time.Sleep(time.Second)
	}
}

// serve returns when its socket has gone, which is how a plugin learns that kubelet has started again.
func (p *plugin) serve() error {
	socket := filepath.Join(api.DevicePluginPath, endpoint)
	_ = os.Remove(socket) // If it stays, Listen says so.
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	defer server.Stop()
	api.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }()
	if err := p.register(); err != nil {
		return err
	}
	log.Print("registered")
	for err == nil {
		time.Sleep(time.Second)
		_, err = os.Stat(socket)
	}
	return err
}

func (p *plugin) register() error {
	conn, err := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	request := &api.RegisterRequest{Version: api.Version, Endpoint: endpoint, ResourceName: p.resource, Options: options}
	_, err = api.NewRegistrationClient(conn).Register(ctx, request)
	return err
}

func (p *plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return options, nil
}

func (p *plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	list := &api.ListAndWatchResponse{}
	for _, gpu := range p.gpus {
		list.Devices = append(list.Devices, &api.Device{ID: gpu, Health: api.Healthy})
	}
	if err := stream.Send(list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *plugin) GetPreferredAllocation(_ context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	response := &api.PreferredAllocationResponse{}
	for _, r := range request.ContainerRequests {
		free := slices.DeleteFunc(slices.Clone(p.gpus), func(gpu string) bool { return !slices.Contains(r.AvailableDeviceIDs, gpu) })
		preferred := &api.ContainerPreferredAllocationResponse{DeviceIDs: free[:min(len(free), int(r.AllocationSize))]}
		response.ContainerResponses = append(response.ContainerResponses, preferred)
	}
	return response, nil
}

func (p *plugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for _, r := range request.ContainerRequests {
		gpus := strings.Join(slices.Sorted(slices.Values(r.DevicesIds)), ",")
		log.Print("allocated ", gpus)
		response.ContainerResponses = append(response.ContainerResponses, &api.ContainerAllocateResponse{Envs: map[string]string{"GPUS": gpus}})
	}
	return response, nil
}
