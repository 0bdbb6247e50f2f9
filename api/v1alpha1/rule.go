package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
)

// Access says how many claims may hold a device.
//
// +kubebuilder:validation:Enum=Shared;Dedicated;None
type Access string

// The values of Access.
const (
	// AccessShared leaves the device on the host, for many claims.
	AccessShared Access = "Shared"
	// AccessDedicated gives the device to one claim.
	AccessDedicated Access = "Dedicated"
	// AccessNone does not offer the device.
	AccessNone Access = "None"
)

// Rule says how the devices that it matches are offered.
//
// +kubebuilder:validation:XValidation:rule="!has(self.shares) || !has(self.access) || self.access == 'Shared'",message="shares needs access: Shared"
// +kubebuilder:validation:XValidation:rule="!has(self.bundle) || !self.bundle || (has(self.access) && self.access == 'Shared')",message="bundle needs access: Shared"
// +kubebuilder:validation:XValidation:rule="!has(self.interface) || !has(self.interface.mode) || self.interface.mode != 'Move' || !has(self.access) || self.access == 'Dedicated'",message="interface mode Move needs access: Dedicated"
type Rule struct {
	// Name identifies the rule in messages.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// Match chooses the devices. Without it, the rule matches all.
	// +optional
	// +nullable
	Match Match `json:"match,omitzero"`

	// Access is Shared, Dedicated or None. Without it, each device keeps its default. Only an explicit Shared
	// offers a device that the host itself uses, or a PF that has VFs.
	// +optional
	Access Access `json:"access,omitempty"`

	// Shares is how many claims may hold a shared device or bundle at once. The default is 128 on clusters with
	// consumable capacity, and 8 on others, where at most 128 are published.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65536
	Shares *int32 `json:"shares,omitempty"`

	// Pool takes the devices out of the general DeviceClasses and out of rails, and is published as an attribute
	// for a class of your own to select.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Pool string `json:"pool,omitempty"`

	// Bundle offers all matching devices together, so that one share grants them all. A device whose first
	// matching rule is a bundle also joins every later bundle that matches it.
	// +optional
	Bundle bool `json:"bundle,omitempty"`

	// Namespaces lists the namespaces whose claims are served. Without it, all are. It must not be empty.
	// +optional
	// +nullable
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespaces []string `json:"namespaces,omitzero"`

	// Interface is the network interface that a pod gets with the device.
	// +optional
	Interface *Interface `json:"interface,omitempty"`

	// TrafficClass is the default ToS byte of RoCE traffic: four times the DSCP, plus 2 for ECN. 106 is DSCP 26.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=255
	TrafficClass *int32 `json:"trafficClass,omitempty"`

	// ExpectedRateGbps is the rate below which an active port is degraded, and the NIC's rate in pairing. The default
	// is the best that the node has seen on the port.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100000
	ExpectedRateGbps *int32 `json:"expectedRateGbps,omitempty"`

	// UMAD puts the device's umad nodes in the container, where only root can open them. By default only a
	// dedicated device has them, unless it is an InfiniBand PF, through which root could reconfigure the fabric.
	// +optional
	UMAD *bool `json:"umad,omitempty"`

	// AllowRawPackets lets containers with the capability NET_RAW use an Ethernet device whose interface stays on the
	// host. They can then send any frame, and read the traffic of the host and of other pods. By default such a
	// container does not start.
	// +optional
	AllowRawPackets bool `json:"allowRawPackets,omitempty"`

	// ISSM puts the device's issm nodes in the container. Opening one announces a subnet manager to the fabric.
	// +optional
	ISSM bool `json:"issm,omitempty"`

	// Memlock is the container's limit on locked memory. Without it, there is none.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^[-+]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$`
	Memlock *resource.Quantity `json:"memlock,omitempty"`

	// Limits sets the container's rdma.max for the device.
	// +optional
	Limits *Limits `json:"limits,omitempty"`

	// DevicePlugin keeps up what workloads and CNI plugins expect from the device plugin that served these devices.
	// +optional
	DevicePlugin *DevicePlugin `json:"devicePlugin,omitempty"`
}

// HasEmptyList reports whether Namespaces or a list of Match is set but has no entry. The API server refuses that, but
// such a rule may have been stored before it did. The devices that it matches are not offered.
func (r Rule) HasEmptyList() bool {
	return r.Namespaces != nil && len(r.Namespaces) == 0 || r.Match.HasEmptyList()
}

// InterfaceMode says where a pod's interface comes from.
//
// +kubebuilder:validation:Enum=Move;Macvlan;IPvlan;VLAN;IPoIB;None;External
type InterfaceMode string

// The values of InterfaceMode.
const (
	// InterfaceMove moves the device's own interface into the pod.
	InterfaceMove InterfaceMode = "Move"
	// InterfaceMacvlan gives the pod a macvlan child, in bridge mode.
	InterfaceMacvlan InterfaceMode = "Macvlan"
	// InterfaceIPvlan gives the pod an ipvlan child, in L2 mode.
	InterfaceIPvlan InterfaceMode = "IPvlan"
	// InterfaceVLAN gives the pod a VLAN child.
	InterfaceVLAN InterfaceMode = "VLAN"
	// InterfaceIPoIB gives the pod an IPoIB child.
	InterfaceIPoIB InterfaceMode = "IPoIB"
	// InterfaceNone gives the pod no interface.
	InterfaceNone InterfaceMode = "None"
	// InterfaceExternal moves nothing, not even the RDMA device, and leaves that to CNI plugins.
	InterfaceExternal InterfaceMode = "External"
)

// Interface describes a pod's network interface on a device.
//
// +kubebuilder:validation:XValidation:rule="has(self.vlans) == (self.mode == 'VLAN')",message="mode VLAN needs vlans, and no other mode takes them"
// +kubebuilder:validation:XValidation:rule="!has(self.pkey) || self.mode == 'IPoIB'",message="pkey needs mode IPoIB"
// +kubebuilder:validation:XValidation:rule="!has(self.mtu) || !(self.mode in ['None', 'External'])",message="modes None and External take no mtu"
// +kubebuilder:validation:XValidation:rule="!has(self.addresses) || !(self.mode in ['None', 'External'])",message="modes None and External take no addresses"
// +kubebuilder:validation:XValidation:rule="!has(self.addresses) || !has(self.ipam)",message="addresses cannot be used with ipam: remove one of the two"
type Interface struct {
	// Mode is Move, Macvlan, IPvlan, VLAN, IPoIB, None or External. A rule without an interface means Move for a
	// dedicated device and None for a shared one.
	Mode InterfaceMode `json:"mode"`

	// Addresses has an entry for each IP family in which the interface gets an address. With neither this nor IPAM, a
	// moved interface keeps its addresses and routes, and a child has only its link-local address.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=2
	Addresses []Addresses `json:"addresses,omitempty"`

	// IPAM is the "ipam" section of a CNI configuration, in place of Addresses.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	IPAM *runtime.RawExtension `json:"ipam,omitempty"`

	// MTU of the pod's interface. The default is that of the host's.
	// +optional
	// +kubebuilder:validation:Minimum=68
	// +kubebuilder:validation:Maximum=65520
	MTU int32 `json:"mtu,omitempty"`

	// VLANs are the IDs for mode VLAN. An interface has one child per ID, so each claim takes the first free one.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=4094
	VLANs []int32 `json:"vlans,omitempty"`

	// PKey is the partition of an IPoIB child. The default is that of its parent.
	// +optional
	PKey HexID `json:"pkey,omitempty"`
}

// Limits are those of the rdma cgroup controller.
//
// +kubebuilder:validation:MinProperties=1
type Limits struct {
	// HCAHandles limits how often the device can be open at once.
	// +optional
	// +kubebuilder:validation:Minimum=0
	HCAHandles *int32 `json:"hcaHandles,omitempty"`
	// HCAObjects limits queue pairs, memory regions and other verbs objects together.
	// +optional
	// +kubebuilder:validation:Minimum=0
	HCAObjects *int32 `json:"hcaObjects,omitempty"`
}

// DevicePlugin describes the resource of a device plugin that a rule replaces.
type DevicePlugin struct {
	// ResourceName is the old resource's full name. Multus finds the device through it.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	ResourceName string `json:"resourceName"`

	// SRIOV sets the SR-IOV device plugin's PCIDEVICE_ variables and writes its device-info file.
	// +optional
	SRIOV bool `json:"sriov,omitempty"`

	// AdditionalInfo maps a device ID, or "*" for all, to the "extra" section of the _INFO variable.
	// +optional
	// +kubebuilder:validation:MaxProperties=256
	AdditionalInfo map[string]map[string]string `json:"additionalInfo,omitempty"`
}
