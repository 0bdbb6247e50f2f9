package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// DeviceConfig is the opaque configuration of a claim or DeviceClass. Tenants write it, so it can only rename or
// give up what the RDMAPolicy grants. When several apply to a request, the last one to set a field wins, and a
// claim's come after its class's.
type DeviceConfig struct {
	metav1.TypeMeta `json:",inline"`

	// InterfaceName names the pod's interface. When it covers several, each gets a number after it, from 0.
	// The default is the first free one of rdma0, rdma1 and so on.
	InterfaceName string `json:"interfaceName,omitempty"`

	// AttachInterface, when false, does without the interface that the policy would give the pod.
	AttachInterface *bool `json:"attachInterface,omitempty"`

	// Environment, when false, leaves the devices out of RDMA_DEVICES, NCCL_IB_HCA and the other variables.
	Environment *bool `json:"environment,omitempty"`
}
