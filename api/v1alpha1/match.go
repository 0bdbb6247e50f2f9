package v1alpha1

import "reflect"

// HexID is a 16-bit number in hexadecimal. Letter case and a 0x prefix make no difference.
//
// +kubebuilder:validation:Pattern=`^(0[xX])?[0-9a-fA-F]{1,4}$`
type HexID string

// PCIAddress is a PCI function's address, such as 0000:3b:00.0. Domain 0000 may be left out.
//
// +kubebuilder:validation:Pattern=`^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$`
type PCIAddress string

// Fields of a policy are nullable only so that the API server keeps a null, which the chart's admission policy then
// refuses. It would otherwise drop the field, and the restriction with it.

// Match chooses devices. A device must satisfy every field that is set, and one entry of each list. A list must not
// be empty. Letter case makes no difference. A soft device is matched by the PCI function of its interface.
type Match struct {
	// Vendors are PCI vendor IDs.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	Vendors []HexID `json:"vendors,omitzero"`

	// DeviceIDs are PCI device IDs. A VF has its own, which is not its PF's.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	DeviceIDs []HexID `json:"deviceIDs,omitzero"`

	// Drivers are PCI drivers, such as mlx5_core, or the soft drivers rxe and siw.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=64
	Drivers []string `json:"drivers,omitzero"`

	// LinkLayers are InfiniBand, Ethernet or Unspecified.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=3
	// +kubebuilder:validation:items:Pattern=`^(?i)(InfiniBand|Ethernet|Unspecified)$`
	LinkLayers []string `json:"linkLayers,omitzero"`

	// Functions are PF, VF, SF, or Virtual for a soft device with no PCI function.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4
	// +kubebuilder:validation:items:Pattern=`^(?i)(PF|VF|SF|Virtual)$`
	Functions []string `json:"functions,omitzero"`

	// PFNames match VFs and SFs by an interface name of their PF. The wildcards * and ? are allowed.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=64
	PFNames []string `json:"pfNames,omitzero"`

	// PFAddresses match VFs and SFs by the PCI address of their PF.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	PFAddresses []PCIAddress `json:"pfAddresses,omitzero"`

	// VFRange matches VFs by index and SFs by number, as in "0,2-5". Both ends of a range count.
	// +optional
	// +nullable
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:Pattern=`^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$`
	VFRange string `json:"vfRange,omitempty"`

	// Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
	// are allowed.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=64
	Netdevs []string `json:"netdevs,omitzero"`

	// PCIAddresses are the addresses of the functions themselves. An SF has that of its PF.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1024
	PCIAddresses []PCIAddress `json:"pciAddresses,omitzero"`

	// PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
	// only as the first.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	PKeys []HexID `json:"pkeys,omitzero"`

	// ACPIIndexes match the function's acpi_index, by which some clouds number their NICs.
	// +optional
	// +nullable
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:Pattern=`^[0-9]{1,10}$`
	ACPIIndexes []string `json:"acpiIndexes,omitzero"`
}

// HasEmptyList reports whether a list of m is set but has no entry.
func (m Match) HasEmptyList() bool {
	for _, value := range reflect.ValueOf(m).Fields() {
		if value.Kind() == reflect.Slice && !value.IsNil() && value.Len() == 0 {
			return true
		}
	}
	return false
}
