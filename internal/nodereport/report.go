// Package nodereport is what a node's plugin tells kubectl-rdma: its devices, its claims and, on request, what pods
// see. The two may differ in version, so fields are only ever added. The package reads sysfs, and never writes.
package nodereport

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

const (
	// Path is the report's page on the status socket.
	Path = "/report"
	// PodParameter takes a pod's UID, or ClaimedPods for every pod that has a claim prepared.
	PodParameter = "pod"
	ClaimedPods  = "claimed"
	// SourceParameter asks for Node.Source, with any value.
	SourceParameter = "source"
)

// Node is the report.
type Node struct {
	// Version is the plugin's.
	Version   string           `json:"version,omitempty"`
	Exclusive bool             `json:"exclusive,omitempty"`
	RDMACM    bool             `json:"rdmaCM,omitempty"`
	MLX5      inventory.Module `json:"mlx5,omitzero"`
	Devices   []Device         `json:"devices,omitempty"`
	GPUs      []GPU            `json:"gpus,omitempty"`
	// Dormant are the PCI addresses of RDMA-capable NICs, on a host that has no RDMA device.
	Dormant []string `json:"dormant,omitempty"`

	// VerbsLoaded is true while ib_uverbs is loaded. An older plugin does not send it.
	VerbsLoaded bool `json:"verbsLoaded,omitempty"`
	// HostGIDsHidden is true if the kernel lets a RoCE GID serve only the network namespace of its interface.
	HostGIDsHidden bool `json:"hostGIDsHidden,omitempty"`

	Policy        string `json:"policy,omitempty"`
	PolicyProblem string `json:"policyProblem,omitempty"`
	RailsProblem  string `json:"railsProblem,omitempty"`
	// NRIProblem is why the plugin has no connection to the runtime, and empty while it has.
	NRIProblem string `json:"nriProblem,omitempty"`
	// RuntimeMemlock is the limit that containers inherit from the runtime, or nil if it is unknown.
	RuntimeMemlock *uint64 `json:"runtimeMemlock,omitempty"`
	Claims         []Claim `json:"claims,omitempty"`
	Pods           []Pod   `json:"pods,omitempty"`

	// An older plugin sends none of the rest.

	// Machine is the same on nodes of one type, as far as their firmware and their instance type tell.
	Machine  string `json:"machine,omitempty"`
	RailsOff bool   `json:"railsOff,omitempty"`
	// Follow is set if the policy has rails.mode: FollowGPUs.
	Follow *Follow `json:"follow,omitempty"`
	// IdleRules are those of the policy that apply to no device.
	IdleRules []string `json:"idleRules,omitempty"`
	// WantsSoftRoCE is true if the policy asks for rxe devices, and SoftRoCE has the interfaces that still lack one.
	WantsSoftRoCE bool     `json:"wantsSoftRoCE,omitempty"`
	SoftRoCE      []string `json:"softRoCE,omitempty"`
	// WantsVFs is true if the policy asks for VFs, and VirtualFunctions has the PFs that this concerns.
	WantsVFs         bool           `json:"wantsVFs,omitempty"`
	VirtualFunctions []sriov.Status `json:"virtualFunctions,omitempty"`
	Source           *Source        `json:"source,omitempty"`
}

// Source is what it takes to try another policy on the node.
type Source struct {
	Host      *inventory.Host           `json:"host"`
	Labels    map[string]string         `json:"labels,omitempty"`
	Addresses []netip.Addr              `json:"addresses,omitempty"`
	BestRates map[string]int            `json:"bestRates,omitempty"`
	PFs       []sriov.PF                `json:"pfs,omitempty"`
	Links     map[string]offer.Measured `json:"links,omitempty"`
}

// Follow counts a node's tickets.
type Follow struct {
	Tickets    int `json:"tickets"`
	PodsPerGPU int `json:"podsPerGPU"`
	// Problem says why there are fewer than the policy asks for.
	Problem string `json:"problem,omitempty"`
}

// GPU is an accelerator and where it stands towards the NICs. Those are given by device ID.
type GPU struct {
	Address string `json:"address"`
	// Minor is N of /dev/nvidiaN, if that is known.
	Minor *int64   `json:"minor,omitempty"`
	NUMA  int      `json:"numa"`
	Rail  []string `json:"rail,omitempty"`
	// Across lists the devices that are known to be on another socket.
	Across []string `json:"across,omitempty"`

	// An older plugin sends none of the rest.

	// Model is its vendor and device ID.
	Model string `json:"model,omitempty"`
	// Distance is that of its rail. With a Reason, the rail is not offered.
	Distance string `json:"distance,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// Distances are by the PCI address of each physical NIC.
	Distances map[string]string `json:"distances,omitempty"`
}

// Claim is a prepared ResourceClaim.
type Claim struct {
	UID       string        `json:"uid"`
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Devices   []ClaimDevice `json:"devices,omitempty"`
	// Pods are the names of those that the plugin has admitted to it.
	Pods []string `json:"pods,omitempty"`
	// Waiting is true while the claim needs attaching, which holds its containers back.
	Waiting bool   `json:"waiting,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// ClaimDevice is one device of one request.
type ClaimDevice struct {
	Request string `json:"request"`
	ID      string `json:"id"`
	// Name is the device's inside the pod.
	Name string `json:"name"`
	// Optional is true for a member of a bundle, which includes ports that have no cable.
	Optional bool `json:"optional,omitempty"`
	// NoInterface is true if the claim itself has turned the interface off.
	NoInterface bool `json:"noInterface,omitempty"`
	// Memlock is the policy's limit, or nil for none.
	Memlock *int64 `json:"memlock,omitempty"`
	// GPUs are the PCI addresses of those that the device follows, if the request was given a ticket.
	GPUs []string `json:"gpus,omitempty"`
	// Admin is true for adminAccess, which holds nothing.
	Admin bool `json:"admin,omitempty"`
}

// Pod is a pod as the runtime and the kernel have it.
type Pod struct {
	UID        string      `json:"uid"`
	Containers []Container `json:"containers,omitempty"`
	// View is nil without a running sandbox, or if ViewProblem says why it could not be read.
	View        *View  `json:"view,omitempty"`
	ViewProblem string `json:"viewProblem,omitempty"`
}

// Device returns the device with this ID, or nil.
func (n *Node) Device(id string) *Device {
	if i := slices.IndexFunc(n.Devices, func(d Device) bool { return d.ID == id && id != "" }); i >= 0 {
		return &n.Devices[i]
	}
	return nil
}

// FromPlan fills in all that follows from the host under root and its policy. hint may be nil.
func FromPlan(root string, plan *offer.Plan, hint *topology.Hint) *Node {
	n := Summarize(plan, hint)
	n.Machine = readText(root, "sys/class/dmi/id/product_name")
	for i := range n.GPUs {
		n.GPUs[i].Minor = nvidiaMinor(root, n.GPUs[i].Address)
	}
	for i := range n.Devices {
		d := &n.Devices[i]
		if name := d.senderInterface(); d.MTU == 0 && name != "" {
			d.MTU, _ = strconv.Atoi(readText(root, "sys/class/net", name, "mtu")) // An interface in a pod has none here.
		}
	}
	return n
}

// readText is empty for a file that cannot be read.
func readText(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(content))
}

// Summarize is FromPlan without what only the host's files tell.
func Summarize(plan *offer.Plan, hint *topology.Hint) *Node {
	host, chosen := plan.Host(), plan.Input().Policy
	n := &Node{Exclusive: host.Exclusive, RDMACM: host.RDMACM != nil, MLX5: host.MLX5, HostGIDsHidden: plan.HostGIDsHidden()}
	n.Devices, n.VerbsLoaded = Devices(plan), host.VerbsLoaded
	for _, f := range host.PCI {
		if len(host.Devices) == 0 && quirks.Named(f.Driver).AlwaysRDMA {
			n.Dormant = append(n.Dormant, f.Address)
		}
	}
	n.Policy, n.RailsOff, n.IdleRules = chosen.Name, chosen.NoRails, chosen.IdleRules(host.Devices)
	n.WantsVFs = chosen.VirtualFunctions()
	n.WantsSoftRoCE, n.SoftRoCE = chosen.SoftRoCE(), toEquip(host, chosen)
	for _, gpu := range plan.GPUs {
		n.GPUs = append(n.GPUs, describeGPU(gpu, plan, hint))
	}
	if chosen.PodsPerGPU > 0 {
		n.Follow = &Follow{Tickets: plan.Following.Tickets, PodsPerGPU: plan.Following.PodsPerGPU}
	}
	if plan.Following.Problem != nil {
		n.Follow.Problem = plan.Following.Problem.Error()
	}
	if plan.RailsError != nil {
		n.RailsProblem = plan.RailsError.Error()
	}
	return n
}

func describeGPU(gpu inventory.PCIFunction, plan *offer.Plan, hint *topology.Hint) GPU {
	g := GPU{Address: gpu.Address, NUMA: gpu.NUMANode, Model: gpu.Vendor + ":" + gpu.DeviceID, Distances: map[string]string{}}
	for _, pairing := range plan.Pairings {
		if pairing.GPU.Address == gpu.Address {
			g.Distance, g.Reason = pairing.Distance.String(), pairing.Reason
			for _, d := range pairing.Devices {
				g.Rail = append(g.Rail, d.ID)
			}
		}
	}
	distances := topology.Map{Host: plan.Host(), Hint: hint}
	physical := map[string]bool{}
	for _, s := range plan.Devices {
		if !s.Device.Representor {
			physical[cmp.Or(s.Device.PF, s.Device.PCI.Address)] = true
		}
		nic := s.Device.PCI
		if gpu.NUMANode >= 0 && nic.NUMANode >= 0 && gpu.NUMANode != nic.NUMANode && distances.AcrossSockets(gpu, nic) {
			g.Across = append(g.Across, s.Device.ID)
		}
	}
	for _, f := range plan.Host().PCI {
		if physical[f.Address] {
			g.Distances[f.Address] = distances.Between(gpu, f).String()
		}
	}
	return g
}

// toEquip lists the interfaces that the policy wants Soft-RoCE on, and that have no RDMA device yet.
func toEquip(host *inventory.Host, p *policy.Policy) []string {
	var names []string
	for _, n := range host.Netdevs {
		serves := func(d inventory.Device) bool { return d.Bond == n.Name || slices.Contains(d.Netdevs, n.Name) }
		if p.WantsSoftRoCE(n) && !slices.ContainsFunc(host.Devices, serves) {
			names = append(names, n.Name)
		}
	}
	return names
}
