package prepared

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

// Sandbox is one incarnation of a pod's network namespace.
type Sandbox struct {
	ID        string `json:"id"`
	PodUID    string `json:"podUID"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// NetNS is the path of the namespace. It is empty for a pod on the host's network.
	NetNS string `json:"netns"`
}

// Attachment is a claim's devices in one sandbox.
type Attachment struct {
	Sandbox Sandbox `json:"sandbox"`
	BootID  string  `json:"bootID"`
	// Ready and Linking are set on the way in, and cleared before the way out. Read them through Claim.Phase.
	Ready   bool     `json:"ready,omitempty"`
	Linking bool     `json:"linking,omitempty"`
	Devices []Device `json:"devices"`
	// Pin is where the sandbox's namespace is mounted a second time, on a node that is a container.
	Pin string `json:"pin,omitempty"`
}

// Device is one RDMA device of an attachment.
type Device struct {
	ID         string `json:"id"`
	PCIAddress string `json:"pciAddress,omitempty"`
	// HostName and Index are the kernel's for the device on the host. Both survive a move.
	HostName string `json:"hostName"`
	Index    uint32 `json:"index"`
	// Parent is the sysfs directory of its hardware.
	Parent string `json:"parent,omitempty"`
	// PodName is the name of the device that the pod uses. It is HostName, except where Recreated is true.
	PodName string `json:"podName"`
	// Soft is rxe or siw for a soft device.
	Soft string `json:"soft,omitempty"`
	// Recreated is true if the pod uses a soft device made on its own interface.
	Recreated bool `json:"recreated,omitempty"`
	// RoCE is true if each IP address gets a GID.
	RoCE      bool      `json:"roce,omitempty"`
	Isolate   bool      `json:"isolate,omitempty"`
	Interface Interface `json:"interface"`
	Links     []Link    `json:"links,omitempty"`
	// External are the interfaces that CNI plugins have given the pod on the device. They are never changed.
	External []Link `json:"external,omitempty"`
	// CMDefaults are those of the ports on which the host has changed them.
	CMDefaults []CMDefaults `json:"cmDefaults,omitempty"`
	// Lost is true from when the device or its interface vanishes from a ready attachment until it is attached again.
	Lost bool `json:"lost,omitempty"`
}

// CMDefaults are what rdma_cm gives a connection on one port, in the words of configfs.
type CMDefaults struct {
	Port     int    `json:"port"`
	ToS      string `json:"tos"`
	RoCEMode string `json:"roceMode"`
}

// Link is an interface of the host and what the pod gets of it: the interface itself, a child or nothing.
type Link struct {
	Host HostLink `json:"host,omitzero"`
	// Name is that of the pod's interface, and empty if it gets none.
	Name string `json:"name,omitempty"`
	VLAN int    `json:"vlan,omitempty"`

	// Attaching fills in the rest.
	Index     int            `json:"index,omitempty"`
	MAC       string         `json:"mac,omitempty"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	// GIDIndex is the index of the best GID made from Addresses.
	GIDIndex *int `json:"gidIndex,omitempty"`
	// NoLease is true if IPAM is known to have given no address. Otherwise it may have, even if none is recorded.
	NoLease bool `json:"noLease,omitempty"`
}

// Device returns the device with this ID, or nil. The attachment may be nil.
func (a *Attachment) Device(id string) *Device {
	if a != nil {
		for i := range a.Devices {
			if a.Devices[i].ID == id {
				return &a.Devices[i]
			}
		}
	}
	return nil
}

// HasLostDevice reports whether any device is Lost. The attachment may be nil.
func (a *Attachment) HasLostDevice() bool {
	return a != nil && slices.ContainsFunc(a.Devices, func(d Device) bool { return d.Lost })
}

// HasAddress tells whether the pod has an interface with an address on the device, which may be nil.
func (d *Device) HasAddress() bool {
	return d != nil && slices.ContainsFunc(slices.Concat(d.Links, d.External), func(l Link) bool { return len(l.Addresses) > 0 })
}

// Interface is what the policy gives a pod on a device.
type Interface struct {
	Mode  v1alpha1.InterfaceMode `json:"mode"`
	IPAM  json.RawMessage        `json:"ipam,omitempty"`
	MTU   int                    `json:"mtu,omitempty"`
	VLANs []int32                `json:"vlans,omitempty"`
	PKey  uint16                 `json:"pkey,omitempty"`
}

// Child tells whether the pod gets a new interface on top of the device's.
func (i Interface) Child() bool { return policy.Interface(i).Child() }

// HostLink is an interface as the host had it.
type HostLink struct {
	Name string `json:"name"`

	// Type, Parent and Mark find the interface again, whatever its name and index have become. Parent is its bus
	// device. Mark is a hardware address, and is set only where the other two do not single the interface out.
	Type   string `json:"type"`
	Parent string `json:"parent,omitempty"`
	Mark   string `json:"mark,omitempty"`

	Index     int               `json:"index,omitempty"`
	MAC       string            `json:"mac,omitempty"`
	MTU       int               `json:"mtu,omitempty"`
	Up        bool              `json:"up,omitempty"`
	Connected bool              `json:"connected,omitempty"` // IPoIB's connected mode, which allows a large MTU.
	Addresses []Address         `json:"addresses,omitempty"`
	Routes    []Route           `json:"routes,omitempty"`
	Sysctls   map[string]string `json:"sysctls,omitempty"`
}

// Address is an IP address of an interface.
type Address struct {
	Prefix netip.Prefix `json:"prefix"`
	// Peer is the other end of a point-to-point address.
	Peer          netip.Prefix `json:"peer,omitzero"`
	Broadcast     netip.Addr   `json:"broadcast,omitzero"`
	Label         string       `json:"label,omitempty"`
	Scope         int          `json:"scope,omitempty"`
	NoPrefixRoute bool         `json:"noPrefixRoute,omitempty"`
	// Lifetime is in seconds, and 0 for a permanent address.
	Lifetime int `json:"lifetime,omitempty"`
}

// Route is a route through an interface.
type Route struct {
	To       netip.Prefix `json:"to"`
	Via      netip.Addr   `json:"via,omitzero"`
	Source   netip.Addr   `json:"source,omitzero"`
	Table    int          `json:"table,omitempty"`
	Metric   int          `json:"metric,omitempty"`
	Protocol int          `json:"protocol,omitempty"`
	Scope    uint8        `json:"scope,omitempty"`
	MTU      int          `json:"mtu,omitempty"`
	OnLink   bool         `json:"onLink,omitempty"`
}
