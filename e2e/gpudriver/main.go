// Command gpudriver is the node half of a DRA driver for stand-in GPUs, for the e2e specs alone. It lets kubelet start
// pods that have claimed one, and gives them nothing. The spec publishes its ResourceSlices, which keeps the program
// small enough to copy to a node.
//
//	gpudriver NAME KUBELET_DIR
package main

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"google.golang.org/grpc"
	dra "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

type driver struct {
	dra.UnimplementedDRAPluginServer
	registration.UnimplementedRegistrationServer
	name string
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: gpudriver NAME KUBELET_DIR")
	}
	d, server := &driver{name: os.Args[1]}, grpc.NewServer()
	dra.RegisterDRAPluginServer(server, d)
	registration.RegisterRegistrationServer(server, d)
	listener, err := net.Listen("unix", filepath.Join(os.Args[2], "plugins_registry", d.name+".sock"))
	if err != nil {
		log.Fatal(err)
	}
	// Stopping removes the socket, which is how kubelet learns that the driver has gone.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, server.Stop)
	if err := server.Serve(listener); err != nil {
		log.Print(err)
	}
}

// GetInfo names no endpoint, so kubelet uses this socket for DRA too.
func (d *driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.DRAPlugin, Name: d.name, SupportedVersions: []string{dra.DRAPluginService}}, nil
}

func (d *driver) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	log.Printf("registered: %v %s", status.PluginRegistered, status.Error)
	return &registration.RegistrationStatusResponse{}, nil
}

func (d *driver) NodePrepareResources(_ context.Context, request *dra.NodePrepareResourcesRequest) (*dra.NodePrepareResourcesResponse, error) {
	response := &dra.NodePrepareResourcesResponse{Claims: map[string]*dra.NodePrepareResourceResponse{}}
	for _, claim := range request.Claims {
		response.Claims[claim.Uid] = &dra.NodePrepareResourceResponse{}
	}
	return response, nil
}

func (d *driver) NodeUnprepareResources(_ context.Context, request *dra.NodeUnprepareResourcesRequest) (*dra.NodeUnprepareResourcesResponse, error) {
	response := &dra.NodeUnprepareResourcesResponse{Claims: map[string]*dra.NodeUnprepareResourceResponse{}}
	for _, claim := range request.Claims {
		response.Claims[claim.Uid] = &dra.NodeUnprepareResourceResponse{}
	}
	return response, nil
}
