package v1alpha1

// Addresses says where the addresses of one IP family come from. Each node gets a block of each subnet that its NICs
// are in.
//
// +kubebuilder:validation:XValidation:rule="has(self.cidrs) != (has(self.fromHost) && self.fromHost)",message="give either cidrs or fromHost: true"
// +kubebuilder:validation:XValidation:rule="!has(self.routes) || !has(self.cidrs) || has(self.gatewayOffset)",message="routes need a gateway: set gatewayOffset"
type Addresses struct {
	// CIDRs is one subnet for all NICs, or one for each rail. Of several, a NIC takes the one that holds its host
	// address or, failing that, the one at its position among the rule's NICs.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	CIDRs []string `json:"cidrs,omitempty"`

	// FromHost takes the subnet of the host's own address on the NIC, in place of CIDRs.
	// +optional
	FromHost bool `json:"fromHost,omitempty"`

	// Family is IPv4 or IPv6. The default is that of CIDRs, and IPv4 for FromHost.
	// +optional
	// +kubebuilder:validation:Enum=IPv4;IPv6
	Family string `json:"family,omitempty"`

	// StartOffset is the place in the subnet at which blocks begin. Keep hosts and routers below it. The default is 1.
	// +optional
	// +kubebuilder:validation:Minimum=1
	StartOffset *int64 `json:"startOffset,omitempty"`

	// PerNode is the number of addresses that a node gets of each subnet. The default is 16.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65536
	PerNode *int32 `json:"perNode,omitempty"`

	// GatewayOffset is the router's place in the subnet: 1 is the first address after the subnet's own, and -2 the last
	// but one. With FromHost, the default is the next hop of the host's routes through the NIC.
	// +optional
	GatewayOffset *int64 `json:"gatewayOffset,omitempty"`

	// Routes are the prefixes that a pod reaches through the gateway.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=49
	Routes []string `json:"routes,omitempty"`
}
