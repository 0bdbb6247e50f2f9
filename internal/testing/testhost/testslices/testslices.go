// Package testslices makes the ResourceSlices of a test host: this driver's, and those of a stand-in GPU driver.
package testslices

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// GPUDriver is the name of the stand-in driver, and of its DeviceClass.
const GPUDriver = "gpu.example.com"

// GPUClass selects all devices of GPUDriver.
func GPUClass() *resourceapi.DeviceClass {
	return Class(GPUDriver, fmt.Sprintf("device.driver == %q", GPUDriver))
}

// Class is a DeviceClass with one selector.
func Class(name, expression string) *resourceapi.DeviceClass {
	return &resourceapi.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       resourceapi.DeviceClassSpec{Selectors: []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}}},
	}
}

// Of returns a node's slices: first that of the GPUs, then the plugin's. The policy may be nil.
func Of(node string, host *inventory.Host, p *policy.Policy) []resourceapi.ResourceSlice {
	return append([]resourceapi.ResourceSlice{GPUs(node, host)}, offer.Build(offer.Input{Node: node, Host: host, Policy: p}).Slices()...)
}

// GPUs lists a host's GPUs with attributes like those of NVIDIA's driver. They come in falling order, so that a claim
// without constraints does not pair them correctly by luck.
func GPUs(node string, host *inventory.Host) resourceapi.ResourceSlice {
	slice := resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node + "-gpus"},
		Spec:       resourceapi.ResourceSliceSpec{Driver: GPUDriver, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: 1}},
	}
	for i, gpu := range slices.Backward(topology.GPUs(host.PCI, nil)) {
		attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"type":          {StringValue: new("gpu")},
			"index":         {IntValue: new(int64(i))},
			"uuid":          {StringValue: new(fmt.Sprintf("GPU-%032x", fmt.Sprint(i, node[max(0, len(node)-12):])))},
			"productName":   {StringValue: new(gpu.Vendor + ":" + gpu.DeviceID)},
			"architecture":  {StringValue: new("Hopper")},
			"driverVersion": {VersionValue: new("580.65.6")},
			offer.PCIBusID:  {StringValue: &gpu.Address},
		}
		if gpu.StandardRoot {
			attributes[offer.PCIeRoot] = resourceapi.DeviceAttribute{StringValue: &gpu.Root}
		}
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{
			Name:       fmt.Sprintf("gpu-%d", i),
			Attributes: attributes,
			Capacity:   map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
		})
	}
	return slice
}
