package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// AffinityClaimTemplate asks for GPUs, each with its own nearest NICs. The controller keeps a ResourceClaimTemplate
// of the same name in step with it, and pods refer to that.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=act,categories=rdma
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Count,type=integer,JSONPath=`.spec.count`
// +kubebuilder:printcolumn:name=Satisfiable,type=string,JSONPath=`.status.conditions[?(@.type=="Satisfiable")].status`
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name=Distance,type=string,JSONPath=`.status.distance`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Satisfiable")].reason`
// +kubebuilder:printcolumn:name=Template,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Satisfiable")].message`
type AffinityClaimTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec AffinityClaimTemplateSpec `json:"spec"`
	// +optional
	Status AffinityClaimTemplateStatus `json:"status,omitzero"`
}

// AffinityClaimTemplateList is a list of templates.
//
// +kubebuilder:object:root=true
type AffinityClaimTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []AffinityClaimTemplate `json:"items"`
}

// AffinityClaimTemplateSpec says what each pod gets. A change applies to pods that are created after it.
//
// +kubebuilder:validation:XValidation:rule="!has(self.gpu) || self.count <= 16",message="count is at most 16 with gpu: a claim holds 32 devices, and each GPU comes with a rail",fieldPath=".count"
// +kubebuilder:validation:XValidation:rule="!has(self.rdma) || !has(self.rdma.rails) || size(self.rdma.rails) == self.count",message="rdma.rails must name exactly count rails",fieldPath=".rdma.rails"
// +kubebuilder:validation:XValidation:rule="!has(self.gpu) || !has(self.gpu.config) || !has(self.rdma) || !has(self.rdma.config) || size(self.gpu.config) + size(self.rdma.config) <= 32",message="gpu.config and rdma.config have at most 32 entries together, as a claim has"
type AffinityClaimTemplateSpec struct {
	// Count is the number of rails, and of GPUs: at most 16, or 32 without gpu.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=32
	Count int32 `json:"count"`

	// GPU chooses the GPUs. Without it the claim has rails only, and nothing aligns them with the pod's GPUs.
	// +optional
	GPU *GPURequest `json:"gpu,omitempty"`

	// RDMA narrows the choice of rails.
	// +optional
	RDMA RailRequest `json:"rdma,omitzero"`
}

// GPURequest is the GPU side of a template.
type GPURequest struct {
	// DeviceClassName is the GPUs' DeviceClass. Their driver must publish resource.kubernetes.io/pciBusID.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	DeviceClassName string `json:"deviceClassName"`

	// Selectors must all match each GPU.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Selectors []Selector `json:"selectors,omitempty"`

	// Config applies to all the GPUs.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Config []ClaimConfig `json:"config,omitempty"`
}

// RailRequest is the RDMA side of a template.
type RailRequest struct {
	// DeviceClassName is the rails' DeviceClass. The default is rail.dra.rdma.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	DeviceClassName string `json:"deviceClassName,omitempty"`

	// MaxDistance is how far a GPU's NICs may be from it. Without it, a GPU gets its nearest, however far they are.
	// +optional
	// +kubebuilder:validation:Enum=switch;root;numa;system
	MaxDistance string `json:"maxDistance,omitempty"`

	// Rails are the positions to use, so that the pods of a job get the same ones on every node.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:Minimum=0
	// +kubebuilder:validation:items:Maximum=1023
	Rails []int32 `json:"rails,omitempty"`

	// SameNUMA keeps all GPUs and NICs on one NUMA node. A host that reports no NUMA node cannot satisfy it.
	// +optional
	SameNUMA bool `json:"sameNUMA,omitempty"`

	// Selectors must all match each rail. The controller adds one of its own to the 31 allowed here.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=31
	Selectors []Selector `json:"selectors,omitempty"`

	// Config applies to all the rails.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Config []ClaimConfig `json:"config,omitempty"`
}

// Selector has the form of a selector in a ResourceClaim.
type Selector struct {
	CEL CELSelector `json:"cel"`
}

// CELSelector selects devices by an expression.
type CELSelector struct {
	// Expression is true for the devices that may be used.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=10240
	Expression string `json:"expression"`
}

// ClaimConfig has the form of a configuration in a ResourceClaim, without its list of requests.
type ClaimConfig struct {
	Opaque OpaqueConfig `json:"opaque"`
}

// OpaqueConfig is configuration for one driver.
type OpaqueConfig struct {
	// Driver is the name of the driver that reads the parameters.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*$`
	Driver string `json:"driver"`

	// Parameters is an object of at most 10 KiB. For dra.rdma it is a DeviceConfig.
	// +kubebuilder:pruning:PreserveUnknownFields
	Parameters runtime.RawExtension `json:"parameters"`
}

// AffinityClaimTemplateStatus is written by the controller. It tells what the nodes have, not what is free.
type AffinityClaimTemplateStatus struct {
	// ObservedGeneration is the generation that Nodes and Distances describe.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Nodes is the number of nodes whose devices can satisfy the template.
	// +optional
	Nodes int32 `json:"nodes"`
	// Distances divides Nodes by the farthest that a pod's NICs may be from their GPU there.
	// +optional
	// +listType=map
	// +listMapKey=distance
	Distances []NodesAtDistance `json:"distances,omitempty"`
	// Distance is Distances in short, such as "switch" or "switch:12,numa:4".
	// +optional
	Distance string `json:"distance,omitempty"`
	// Conditions has the types Ready (the ResourceClaimTemplate is up to date) and Satisfiable (Nodes is not 0).
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodesAtDistance counts the nodes with one distance.
type NodesAtDistance struct {
	// Distance is switch, root, numa or system.
	Distance string `json:"distance"`
	// Nodes is their number.
	Nodes int32 `json:"nodes"`
}
