package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RDMANode holds the address blocks of the Node of its name, and what its plugin knows of its NICs. The controller
// creates it and writes its spec. The plugin writes its status. It has no owner, so that blocks outlive their Node.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=rdma
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Blocks,type=integer,JSONPath=`.status.usage.blocks`
// +kubebuilder:printcolumn:name=Waiting,type=integer,JSONPath=`.status.usage.waiting`
// +kubebuilder:printcolumn:name=Addresses,type=integer,JSONPath=`.status.usage.addresses`
// +kubebuilder:printcolumn:name=Used,type=integer,JSONPath=`.status.usage.used`
// +kubebuilder:printcolumn:name=Conflict,type=string,JSONPath=`.spec.blocks[*].conflicts[*]`
// +kubebuilder:printcolumn:name=Gone,type=date,JSONPath=`.spec.goneSince`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type RDMANode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec RDMANodeSpec `json:"spec"`
	// +optional
	Status RDMANodeStatus `json:"status,omitzero"`
}

// RDMANodeList is a list of RDMANodes.
//
// +kubebuilder:object:root=true
type RDMANodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []RDMANode `json:"items"`
}

// RDMANodeSpec is written by the controller.
type RDMANodeSpec struct {
	// Blocks are the addresses that only this node gives to pods.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Blocks []AddressBlock `json:"blocks,omitempty"`

	// GoneSince is when the controller found that the Node had been deleted.
	// +optional
	GoneSince *metav1.Time `json:"goneSince,omitempty"`
}

// AddressBlock is a run of addresses in a subnet.
type AddressBlock struct {
	// CIDR is the subnet.
	// +kubebuilder:validation:MaxLength=49
	CIDR string `json:"cidr"`
	// First is the lowest address.
	// +kubebuilder:validation:MaxLength=45
	First string `json:"first"`
	// Last is the highest address.
	// +kubebuilder:validation:MaxLength=45
	Last string `json:"last"`

	// Conflicts are addresses in the block that a host or a gateway has. No new pod gets them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=45
	Conflicts []string `json:"conflicts,omitempty"`
}

// RDMANodeStatus is written by the node's plugin.
type RDMANodeStatus struct {
	// Needs are the blocks that the node's policy calls for, and those that its prepared claims still use.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Needs []AddressNeed `json:"needs,omitempty"`

	// Ports are the node's physical NICs.
	// +optional
	// +listType=map
	// +listMapKey=id
	// +kubebuilder:validation:MaxItems=512
	Ports []NodePort `json:"ports,omitempty"`

	// Usage sums up the needs and their blocks.
	// +optional
	Usage *AddressUsage `json:"usage,omitempty"`
}

// AddressNeed asks for a block. The lowest block of its subnet and size that starts at its offset or later serves it.
type AddressNeed struct {
	// CIDR is the subnet.
	// +kubebuilder:validation:MaxLength=49
	CIDR string `json:"cidr"`
	// StartOffset is the lowest place in the subnet at which the block may begin.
	// +kubebuilder:validation:Minimum=1
	StartOffset int64 `json:"startOffset"`
	// Size is the number of addresses.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65536
	Size int32 `json:"size"`
}

// NodePort is a physical NIC. It stands for its VFs too.
type NodePort struct {
	// ID is its PCI address or, if it has none, the ID of its device.
	// +kubebuilder:validation:MaxLength=253
	ID string `json:"id"`

	// Position is its place among the NICs of a rule that has a subnet for each, from 0.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Position *int32 `json:"position,omitempty"`

	// Addresses are the host's own on it, each with its prefix length. Those on VLANs and VFs have their full length,
	// and so have those of pods that lie outside the node's blocks.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=49
	Addresses []string `json:"addresses,omitempty"`

	// Gateways are the next hops of the host's routes through it.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=45
	Gateways []string `json:"gateways,omitempty"`

	// Degraded is the value of the attribute of that name.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Degraded string `json:"degraded,omitempty"`
}

// AddressUsage sums up a node's blocks.
type AddressUsage struct {
	// Blocks is the number of blocks that serve a need.
	Blocks int32 `json:"blocks"`
	// Waiting is the number of needs that have no block.
	Waiting int32 `json:"waiting"`
	// Addresses is the number in those blocks, without conflicts.
	Addresses int32 `json:"addresses"`
	// Used is how many of them pods have.
	Used int32 `json:"used"`
}
