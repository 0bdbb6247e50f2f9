package cli

import (
	"cmp"
	"maps"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// inspection is what inspect found. Scripts rely on its JSON keys. An unknown value is left out.
type inspection struct {
	// Node is set for a node of a cluster.
	Node      string            `json:"node,omitempty"`
	Policy    string            `json:"policy,omitempty"`
	NetnsMode string            `json:"netnsMode"`
	RDMACM    bool              `json:"rdmaCM"`
	MLX5      *inspectedModule  `json:"mlx5,omitempty"`
	Devices   []inspectedDevice `json:"devices"`
	Rails     []inspectedRail   `json:"rails"`
	// RailsNotOffered are pairs that cannot be had, such as the second GPU on a dedicated NIC.
	RailsNotOffered []inspectedRail `json:"railsNotOffered,omitempty"`
	GPUs            []inspectedGPU  `json:"gpus,omitempty"`
	// Follow is set if pods get the rails through tickets.
	Follow *nodereport.Follow `json:"follow,omitempty"`
	// SoftRoCE has the interfaces on which the plugin would create an rxe device.
	SoftRoCE []string `json:"softRoCE,omitempty"`
	// VirtualFunctions has the PFs that spec.virtualFunctions concerns.
	VirtualFunctions []sriov.Status `json:"virtualFunctions,omitempty"`
	// IdleRules are those of the policy that apply to no device.
	IdleRules []string `json:"idleRules,omitempty"`

	// source says whose devices these are, where that may be in doubt.
	source string
	// elsewhere ends the text of a machine without devices.
	elsewhere string
	// nics are the columns of the distance matrix.
	nics                            []physicalNIC
	railsOff, wantSoftRoCE, wantVFs bool
}

type inspectedModule struct {
	Origin  string `json:"origin"`
	Version string `json:"version,omitempty"`
}

// inspectedDevice is the JSON form of a nodereport.Device.
type inspectedDevice struct {
	IBDev         string              `json:"ibdev"`
	PCIAddress    string              `json:"pciAddress,omitempty"`
	PF            string              `json:"pf,omitempty"`
	Function      inventory.Function  `json:"function,omitempty"`
	Netdevs       []string            `json:"netdevs,omitempty"`
	LinkLayer     inventory.LinkLayer `json:"linkLayer,omitempty"`
	NUMANode      *int                `json:"numaNode,omitempty"`
	GID           inventory.GIDKind   `json:"gid,omitempty"`
	GIDIndex      *int                `json:"gidIndex,omitempty"`
	PortState     inventory.PortState `json:"portState,omitempty"`
	RateGbps      int                 `json:"rateGbps,omitempty"`
	DEVX          *bool               `json:"devx,omitempty"`
	Hidden        bool                `json:"hidden,omitempty"`
	Fault         string              `json:"fault,omitempty"`
	Degraded      string              `json:"degraded,omitempty"`
	DegradedCause string              `json:"degradedCause,omitempty"`
	Offered       bool                `json:"offered"`
	Reason        string              `json:"reason,omitempty"`
	Offers        []inspectedOffer    `json:"offers,omitempty"`
	Subnets       []string            `json:"subnets,omitempty"`
}

// inspectedOffer stands for all slots of an offer.
type inspectedOffer struct {
	Name            string `json:"name"`
	Type            string `json:"type"`
	Access          string `json:"access"`
	Rule            string `json:"rule,omitempty"`
	Pool            string `json:"pool,omitempty"`
	UMAD            *bool  `json:"umad,omitempty"`
	AllowRawPackets *bool  `json:"allowRawPackets,omitempty"`
}

type inspectedRail struct {
	Index    int      `json:"index"`
	GPU      string   `json:"gpu"`
	NICs     []string `json:"nics"`
	IBDevs   []string `json:"ibdevs"`
	Distance string   `json:"distance"`
	Reason   string   `json:"reason,omitempty"`
}

type inspectedGPU struct {
	PCIAddress string `json:"pciAddress"`
	NUMANode   *int   `json:"numaNode,omitempty"`
	// Distances are by the PCI address of each physical NIC.
	Distances map[string]string `json:"distances"`
}

// physicalNIC is a PCI function with RDMA devices, among which count those of its VFs and SFs.
type physicalNIC struct {
	address string
	ibdevs  []string
}

func newInspection(n *nodereport.Node) *inspection {
	r := &inspection{
		Policy: n.Policy, NetnsMode: "shared", RDMACM: n.RDMACM, IdleRules: n.IdleRules, Follow: n.Follow,
		Devices: []inspectedDevice{}, Rails: []inspectedRail{},
		nics: physicalNICs(n), railsOff: n.RailsOff, wantSoftRoCE: n.WantsSoftRoCE, SoftRoCE: n.SoftRoCE,
		wantVFs: n.WantsVFs, VirtualFunctions: n.VirtualFunctions,
	}
	if n.Exclusive {
		r.NetnsMode = "exclusive"
	}
	if n.MLX5.Loaded {
		r.MLX5 = &inspectedModule{"in-tree", n.MLX5.Version}
		if n.MLX5.OutOfTree {
			r.MLX5.Origin = "out-of-tree"
		}
	}
	for _, d := range n.Devices {
		r.Devices = append(r.Devices, inspectDevice(d))
	}
	for index, gpu := range n.GPUs {
		distances := map[string]string{}
		maps.Copy(distances, gpu.Distances)
		r.GPUs = append(r.GPUs, inspectedGPU{gpu.Address, knownNUMANode(inventory.PCIFunction{Address: gpu.Address, NUMANode: gpu.NUMA}), distances})
		rail := inspectedRail{Index: index, GPU: gpu.Address, Distance: gpu.Distance, Reason: gpu.Reason}
		for _, id := range gpu.Rail {
			if d := n.Device(id); d != nil {
				rail.NICs, rail.IBDevs = append(rail.NICs, d.PCI.Address), append(rail.IBDevs, d.Name)
			}
		}
		switch {
		case len(gpu.Rail) == 0:
		case rail.Reason == "":
			r.Rails = append(r.Rails, rail)
		default:
			r.RailsNotOffered = append(r.RailsNotOffered, rail)
		}
	}
	return r
}

func inspectDevice(d nodereport.Device) inspectedDevice {
	out := inspectedDevice{
		IBDev: d.Name, PCIAddress: d.PCI.Address, PF: d.PF, Function: d.Function, Netdevs: d.Netdevs,
		NUMANode: knownNUMANode(d.PCI), DEVX: d.DEVX, Hidden: d.Hidden,
		Fault: d.Fault, Degraded: d.Degraded, DegradedCause: d.DegradedCause, Offered: d.Offered(), Reason: d.Reason, Subnets: d.Subnets,
	}
	for _, g := range d.Grants {
		out.Offers = append(out.Offers, inspectedOffer{g.Offer, g.Type, g.Access, g.Rule, g.Pool, g.UMAD, g.AllowRawPackets})
	}
	port, known := d.BestPort()
	out.LinkLayer = port.LinkLayer
	if !known || d.Hidden { // The port of a hidden device is its PF's.
		return out
	}
	out.PortState, out.GID = port.State, inventory.NoGID
	out.RateGbps = d.RateGbps()
	if gid, ok := port.BestGID(); ok {
		out.GID, out.GIDIndex = gid.Kind, &gid.Index
	}
	return out
}

func knownNUMANode(f inventory.PCIFunction) *int {
	if f.Address == "" || f.NUMANode < 0 {
		return nil
	}
	return &f.NUMANode
}

// physicalNICs lists those whose distance from the GPUs is known.
func physicalNICs(n *nodereport.Node) []physicalNIC {
	if len(n.GPUs) == 0 {
		return nil
	}
	var nics []physicalNIC
	for _, d := range n.Devices {
		address := cmp.Or(d.PF, d.PCI.Address)
		if n.GPUs[0].Distances[address] == "" || d.Representor {
			continue
		}
		i := slices.IndexFunc(nics, func(nic physicalNIC) bool { return nic.address == address })
		if i < 0 {
			i, nics = len(nics), append(nics, physicalNIC{address: address})
		}
		nics[i].ibdevs = append(nics[i].ibdevs, d.Name)
	}
	return nics
}
