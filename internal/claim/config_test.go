package claim

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

func TestTheClaimsConfigOverridesItsClass(t *testing.T) {
	config := func(source resourceapi.AllocationConfigSource, driver, fields string, requests ...string) resourceapi.DeviceAllocationConfiguration {
		c := resourceapi.DeviceAllocationConfiguration{Source: source, Requests: requests}
		c.Opaque = &resourceapi.OpaqueDeviceConfiguration{Driver: driver, Parameters: runtime.RawExtension{
			Raw: []byte(`{"apiVersion": "dra.rdma/v1alpha1", "kind": "DeviceConfig", ` + fields + `}`),
		}}
		return c
	}
	got, err := configFor([]resourceapi.DeviceAllocationConfiguration{
		config(resourceapi.AllocationConfigSourceClaim, "dra.rdma", `"interfaceName": "mine"`, "nic"),
		config(resourceapi.AllocationConfigSourceClaim, "dra.rdma", `"attachInterface": false`, "other"),
		config(resourceapi.AllocationConfigSourceClaim, "gpu.example.com", `"anything": 1`),
		config(resourceapi.AllocationConfigSourceClass, "dra.rdma", `"interfaceName": "class", "environment": false`),
	}, "nic/fast")
	if want := (prepared.Config{InterfaceName: "mine", NoEnvironment: true}); got != want || err != nil {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
}
