// Package prepared is the record of a prepared claim: what it holds, how far it has come, and how to undo that. It
// has the record's JSON form, which docs/checkpoint.md describes, and touches nothing.
package prepared

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Claim is a prepared ResourceClaim.
type Claim struct {
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	// Pods are those that the policy has admitted to the claim.
	Pods []Pod `json:"pods,omitempty"`
	// RawPacketPods had been admitted when the claim lost the right to raw packets. Their containers keep it.
	RawPacketPods []types.UID `json:"rawPacketPods,omitempty"`
	// HostNetwork is true if only pods on the host's network may use the claim. Nothing is attached for them.
	HostNetwork bool         `json:"hostNetwork,omitempty"`
	Allocations []Allocation `json:"allocations"`
	// Plan is nil for a claim that attaches nothing, and while the host is not ready for one that does.
	Plan *Plan `json:"plan,omitempty"`
	// Attachment is stored before the first step of attaching, and removed after the last step of detaching.
	Attachment *Attachment `json:"attachment,omitempty"`
	// Nodes are the device nodes of the latest CDI spec, by device ID. It is nil while they depend on the attach.
	Nodes map[string]Nodes `json:"nodes,omitempty"`
}

// Pod names a consumer of a claim, in the claim's namespace.
type Pod struct {
	UID  types.UID `json:"uid"`
	Name string    `json:"name"`
}

// Allocation is one result of the scheduler, with the offer as it was then.
type Allocation struct {
	// Request may name a subrequest, as request/subrequest.
	Request string
	Pool    string
	ShareID *types.UID
	Offer   offer.Offer
	// Admin is true for adminAccess, which neither holds nor attaches anything.
	Admin  bool
	Config Config
}

// Config is the sum of the DeviceConfigs that apply to a request.
type Config struct {
	InterfaceName string `json:"interfaceName,omitempty"`
	NoInterface   bool   `json:"noInterface,omitempty"`
	NoEnvironment bool   `json:"noEnvironment,omitempty"`
}

// Nodes are the char devices of one RDMA device.
type Nodes struct {
	// Device is the kernel's name for the device that the pod uses.
	Device string       `json:"device"`
	Verbs  CharDevice   `json:"verbs"`
	UMAD   []CharDevice `json:"umad,omitempty"`
	ISSM   []CharDevice `json:"issm,omitempty"`
	RDMACM *CharDevice  `json:"rdmaCM,omitempty"`
	// Proof maps sysfs files to what they hold for as long as these numbers belong to this device.
	Proof map[string]string `json:"proof"`
}

// CharDevice is a node under /dev/infiniband.
type CharDevice struct {
	Name  string `json:"Name"`
	Major int64  `json:"Major"`
	Minor int64  `json:"Minor"`
}

// Phase is how far a claim has come.
type Phase string

const (
	// Prepared is a claim that needs nothing in a pod's network namespace.
	Prepared Phase = "Prepared"
	// Waiting is one that does, and has no sandbox yet.
	Waiting Phase = "Waiting"
	// Moving is one whose devices are on their way into a sandbox, or out of it.
	Moving Phase = "Moving"
	// Linking is one whose device nodes, addresses and GIDs are final, while its ports may still be down.
	Linking Phase = "Linking"
	// Attached is one with which a container can start.
	Attached Phase = "Attached"
	// Rebooted is one that was attached in an earlier boot. Only its address leases are left.
	Rebooted Phase = "Rebooted"
)

// Phase takes the host's present boot ID.
func (c *Claim) Phase(bootID string) Phase {
	a := c.Attachment
	switch {
	case a == nil && len(c.Wants()) == 0:
		return Prepared
	case a == nil:
		return Waiting
	case a.BootID != bootID:
		return Rebooted
	case a.Ready:
		return Attached
	case a.Linking:
		return Linking
	}
	return Moving
}

// Usable tells whether a container can start.
func (p Phase) Usable() bool { return p == Prepared || p == Attached }

// InSandbox tells whether the kernel may have anything of the claim's in a pod's network namespace.
func (p Phase) InSandbox() bool { return p == Moving || p == Linking || p == Attached }

// Addressed tells whether the attachment's interfaces, addresses and GIDs are final.
func (p Phase) Addressed() bool { return p == Linking || p == Attached }

func (c *Claim) String() string { return c.Namespace + "/" + c.Name }

// HasPod tells whether a pod has been admitted to the claim.
func (c *Claim) HasPod(uid string) bool {
	return slices.ContainsFunc(c.Pods, func(p Pod) bool { return string(p.UID) == uid })
}

// Held lists the offers that the claim holds, with one entry for each allocation.
func (c *Claim) Held() []offer.Offer {
	var held []offer.Offer
	for _, a := range c.Allocations {
		if !a.Admin {
			held = append(held, a.Offer)
		}
	}
	return held
}

// Members lists the devices of Held.
func (c *Claim) Members() []offer.Member {
	var members []offer.Member
	for _, o := range c.Held() {
		members = append(members, o.Members...)
	}
	return members
}

// Held lists the offers that any of the claims holds.
func Held(claims []*Claim) []offer.Offer {
	var held []offer.Offer
	for _, c := range claims {
		held = append(held, c.Held()...)
	}
	return held
}

// Want is a device to attach.
type Want struct {
	Device    inventory.Device
	Isolate   bool
	Interface Interface
	// Subnets, if any, take the place of the interface's IPAM.
	Subnets []policy.Subnet
	// Name is the tenant's name for the interface, if any.
	Name string
}

// TakesInterfaces tells whether the host loses the device's interfaces. Moving an InfiniBand device destroys them.
func (w Want) TakesInterfaces() bool {
	port, _ := w.Device.BestPort()
	return w.Interface.Mode == v1alpha1.InterfaceMove || w.Isolate && port.LinkLayer == inventory.InfiniBand
}

// Wants lists the devices that need work in the pod's namespace, each once and in rail order. A claim without any
// can serve many pods.
func (c *Claim) Wants() []Want {
	if c.HostNetwork {
		return nil
	}
	var wants []Want
	inOrder := slices.SortedStableFunc(slices.Values(c.Allocations), func(a, b Allocation) int { return RailOrder(a.Offer, b.Offer) })
	for _, a := range inOrder {
		for _, m := range a.Offer.Members {
			w := Want{
				Device: m.Device, Isolate: m.Grant.Isolated, Interface: Interface(m.Grant.Interface), Subnets: m.Grant.Subnets,
				Name: a.Config.InterfaceName,
			}
			mode := w.Interface.Mode
			hasNone := len(m.Device.Netdevs) == 0 && !m.Device.Hidden && !m.Device.NetdevsHidden
			if a.Config.NoInterface && mode != v1alpha1.InterfaceExternal || mode == v1alpha1.InterfaceMove && hasNone {
				w.Interface, w.Subnets = Interface{Mode: v1alpha1.InterfaceNone}, nil
			}
			repeated := slices.ContainsFunc(wants, func(other Want) bool { return other.Device.ID == m.Device.ID })
			if !a.Admin && !repeated && (w.Isolate || w.Interface.Mode != v1alpha1.InterfaceNone) {
				wants = append(wants, w)
			}
		}
	}
	return wants
}

// RailOrder sorts rails by their position, a ticket by that of its first, and other offers after them.
func RailOrder(a, b offer.Offer) int {
	position := func(o offer.Offer) int {
		rail := o.Parts()[0].Rail
		if rail == nil {
			return 1 << 30
		}
		return rail.Index
	}
	return cmp.Compare(position(a), position(b))
}
