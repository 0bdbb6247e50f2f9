package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RDMAPolicy says how nodes offer their RDMA devices. It holds every setting that grants access, so only
// administrators should be able to write it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=rdma
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Priority,type=integer,JSONPath=`.spec.priority`
// +kubebuilder:printcolumn:name=Valid,type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name=Addresses,type=string,JSONPath=`.status.conditions[?(@.type=="Addresses")].reason`
// +kubebuilder:printcolumn:name=Problems,type=string,JSONPath=`.status.problems`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type RDMAPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec RDMAPolicySpec `json:"spec"`
	// +optional
	Status RDMAPolicyStatus `json:"status,omitzero"`
}

// RDMAPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type RDMAPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []RDMAPolicy `json:"items"`
}

// RDMAPolicySpec is the content of a policy.
type RDMAPolicySpec struct {
	// Priority decides between policies that select the same node: the highest wins, then the first by name.
	// Policies are never merged.
	// +optional
	Priority int32 `json:"priority,omitempty"`

	// NodeSelector limits the policy to some nodes. Without it, the policy selects all.
	// +optional
	// +nullable
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`

	// Rails controls the pairing of GPUs with NICs.
	// +optional
	Rails *Rails `json:"rails,omitempty"`

	// SoftRoCE has the plugin create rxe devices, for clusters without RDMA NICs.
	// +optional
	SoftRoCE *SoftRoCE `json:"softRoCE,omitempty"`

	// VirtualFunctions has the plugin create VFs. The first entry that matches a PF applies.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	VirtualFunctions []VirtualFunctions `json:"virtualFunctions,omitempty"`

	// Health says what becomes of a degraded NIC.
	// +optional
	Health *Health `json:"health,omitempty"`

	// Rules are tried in order, and the first that matches a device applies. Other devices get the defaults.
	// +optional
	// +nullable
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=128
	Rules []Rule `json:"rules,omitempty"`
}

// RailsMode says how pods get rails.
//
// +kubebuilder:validation:Enum=Auto;FollowGPUs;None
type RailsMode string

// The values of RailsMode.
const (
	RailsAuto       RailsMode = "Auto"
	RailsFollowGPUs RailsMode = "FollowGPUs"
	RailsNone       RailsMode = "None"
)

// Rails controls the pairing of GPUs with NICs.
//
// +kubebuilder:validation:XValidation:rule="!has(self.podsPerGPU) || (has(self.mode) && self.mode == 'FollowGPUs')",message="podsPerGPU needs mode: FollowGPUs"
type Rails struct {
	// Mode is Auto (the default) to publish a rail for each GPU, FollowGPUs to give a pod the rails of the GPUs that a
	// device plugin has given it, or None.
	// +optional
	Mode RailsMode `json:"mode,omitempty"`

	// PodsPerGPU is how many pods may follow one GPU. The default is 1. Above that, all rails must be shared.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16
	PodsPerGPU *int32 `json:"podsPerGPU,omitempty"`

	// Topology is the text of an NCCL topology file. It overrides the PCI tree, which a VM may hide.
	// +optional
	// +kubebuilder:validation:MaxLength=262144
	Topology string `json:"topology,omitempty"`

	// Accelerators names PCI functions that count as GPUs, besides NVIDIA's and AMD's.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Accelerators []Accelerator `json:"accelerators,omitempty"`
}

// Accelerator matches the PCI functions that have all of the given IDs.
//
// +kubebuilder:validation:MinProperties=1
type Accelerator struct {
	// Class is the PCI class code or its start: 2, 4 or 6 hexadecimal digits.
	// +optional
	// +kubebuilder:validation:Pattern=`^(0[xX])?([0-9a-fA-F]{2}){1,3}$`
	Class string `json:"class,omitempty"`
	// Vendor is the PCI vendor ID.
	// +optional
	Vendor HexID `json:"vendor,omitempty"`
	// DeviceID is the PCI device ID.
	// +optional
	DeviceID HexID `json:"deviceID,omitempty"`
}

// SoftRoCE chooses the interfaces that get an rxe device.
type SoftRoCE struct {
	// Match lists alternatives: an Ethernet interface that any of them matches gets an rxe device, unless it has
	// an RDMA device already. Only an entry with netdevs matches an interface that has no PCI function.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	Match []Match `json:"match"`
}

// VirtualFunctions gives some PFs a number of VFs.
type VirtualFunctions struct {
	// Match chooses PFs, with or without an RDMA device. It cannot be empty, or have pfNames, pfAddresses or vfRange.
	// +kubebuilder:validation:XValidation:rule="!has(self.pfNames) && !has(self.pfAddresses) && !has(self.vfRange)",message="pfNames, pfAddresses and vfRange match VFs: choose PFs with netdevs or pciAddresses"
	Match Match `json:"match"`

	// Count is the number of VFs on each PF.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=256
	Count int32 `json:"count"`
}

// Health says what becomes of NICs that work, but not as they should.
type Health struct {
	// Degraded is Report (the default), or Unhealthy to also keep new claims off a degraded NIC.
	// +optional
	Degraded DegradedAction `json:"degraded,omitempty"`

	// WindowSeconds is how far back a link's flaps count, and how long it must be free of flaps and errors to be sound
	// again. The default is 1800.
	// +optional
	// +kubebuilder:validation:Minimum=30
	// +kubebuilder:validation:Maximum=86400
	WindowSeconds *int32 `json:"windowSeconds,omitempty"`
}

// DegradedAction is what the plugin does about a degraded NIC.
//
// +kubebuilder:validation:Enum=Report;Unhealthy
type DegradedAction string

// The values of DegradedAction.
const (
	DegradedReport    DegradedAction = "Report"
	DegradedUnhealthy DegradedAction = "Unhealthy"
)

// RDMAPolicyStatus is written by the controller.
type RDMAPolicyStatus struct {
	// ObservedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Nodes is the number of nodes on which this policy wins.
	// +optional
	Nodes int32 `json:"nodes"`
	// Problems sums up the conditions for kubectl get, such as "NoNodes,AddressConflict".
	// +optional
	Problems string `json:"problems,omitempty"`
	// Conditions has the types Valid, Applied and Addresses, and warnings, which are there only while they are true.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
