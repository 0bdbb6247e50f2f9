package doctor

import (
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Status is the nodes, their devices and who holds those.
type Status struct {
	Nodes     []NodeStatus    `json:"nodes"`
	Addresses []NodeAddresses `json:"addresses,omitempty"`
	Notes     []Note          `json:"notes,omitempty"`
	Skipped   []Note          `json:"skipped"`
}

// NodeStatus leaves out what only a plugin's report tells, if there is none.
type NodeStatus struct {
	Name string `json:"name"`
	// Plugin is Ready, NotReady, Missing or Unknown.
	Plugin    string         `json:"plugin"`
	Version   string         `json:"version,omitempty"`
	NetNSMode string         `json:"netnsMode,omitempty"`
	NRI       *bool          `json:"nri,omitempty"`
	Policy    string         `json:"policy,omitempty"`
	MLX5      *ModuleStatus  `json:"mlx5,omitempty"`
	Devices   []DeviceStatus `json:"devices"`
}

// ModuleStatus describes the loaded mlx5_ib.
type ModuleStatus struct {
	// Origin is kernel or vendor.
	Origin  string `json:"origin"`
	Version string `json:"version,omitempty"`
	DEVX    *bool  `json:"devx,omitempty"`
}

// DeviceStatus is the JSON form of a nodereport.Device, with the claims that hold it.
type DeviceStatus struct {
	Name       string              `json:"name"`
	PCIAddress string              `json:"pciAddress,omitempty"`
	Netdevs    []string            `json:"netdevs,omitempty"`
	Function   inventory.Function  `json:"function,omitempty"`
	LinkLayer  inventory.LinkLayer `json:"linkLayer,omitempty"`
	RateGbps   int                 `json:"rateGbps,omitempty"`
	PortState  inventory.PortState `json:"portState,omitempty"`
	Healthy    bool                `json:"healthy"`
	Fault      string              `json:"fault,omitempty"`
	// Recovering is true while a port that is active again waits out the hold-down time.
	Recovering bool   `json:"recovering,omitempty"`
	Offered    bool   `json:"offered"`
	Reason     string `json:"reason,omitempty"`
	Access     string `json:"access,omitempty"`
	// Shares is how many allocations it can serve, and Holders has an entry for each that it does.
	Shares  int      `json:"shares"`
	Holders []Holder `json:"holders"`
	// Uses divides those by what a claim must ask for to get one.
	Uses []Use `json:"uses,omitempty"`
	// Degraded is the attribute of that name. Only a plugin's report has its cause.
	Degraded      string `json:"degraded,omitempty"`
	DegradedCause string `json:"degradedCause,omitempty"`
}

// Use is the shares of a device that are offered under one type and pool.
type Use struct {
	Type   string `json:"type"`
	Pool   string `json:"pool,omitempty"`
	Shares int    `json:"shares"`
	Used   int    `json:"used"`
}

func (s *DeviceStatus) addUse(p *published) {
	kind, pool := p.text(v1alpha1.AttributeType), p.text(v1alpha1.AttributePool)
	i := slices.IndexFunc(s.Uses, func(u Use) bool { return u.Type == kind && u.Pool == pool })
	if i < 0 {
		i, s.Uses = len(s.Uses), append(s.Uses, Use{Type: kind, Pool: pool})
	}
	s.Uses[i].Shares += p.model.Shares()
	s.Uses[i].Used += len(p.holders)
}

// Holder is an allocated claim.
type Holder struct {
	Namespace string   `json:"namespace"`
	Claim     string   `json:"claim"`
	Pods      []string `json:"pods"`
}

// StatusOf describes the named nodes, or all.
func StatusOf(c *Cluster, nodes []string) Status {
	x, e := newIndex(c), newChecker("cluster", true)
	e.unread(c, Nodes, Slices, Claims, Plugins, RDMANodes)
	addresses := addressesOf(x, nodes)
	if len(nodes) == 0 {
		nodes = x.nodeNames()
	}
	status := Status{Nodes: []NodeStatus{}, Addresses: addresses}
	for _, name := range sorted(nodes) {
		if why := c.NoReport[name]; why != "" {
			e.of("node "+name).skip("only its ResourceSlices are shown, since the plugin's report cannot be had: %s", why)
		}
		status.Nodes = append(status.Nodes, x.nodeStatus(name))
	}
	status.Notes, status.Skipped = x.railNotes(sorted(nodes)), e.Skipped
	return status
}

func (x *index) nodeStatus(name string) NodeStatus {
	n := NodeStatus{Name: name, Plugin: "Missing", Devices: []DeviceStatus{}}
	switch {
	case x.Unread[Plugins] != "":
		n.Plugin = "Unknown"
	case slices.ContainsFunc(x.plugins[name], IsReady):
		n.Plugin = "Ready"
	case len(x.plugins[name]) > 0:
		n.Plugin = "NotReady"
	}
	report := x.Reports[name]
	if report == nil {
		report = x.publishedReport(name)
	} else {
		n.Version, n.Policy, n.NRI, n.NetNSMode = report.Version, report.Policy, new(report.NRIProblem == ""), "shared"
		if report.Exclusive {
			n.NetNSMode = "exclusive"
		}
		if m := report.MLX5; m.Loaded {
			n.MLX5 = &ModuleStatus{"kernel", m.Version, m.DEVX}
			if m.OutOfTree {
				n.MLX5.Origin = "vendor"
			}
		}
	}
	offers := map[string]*published{}
	for _, p := range x.offersOn[name] {
		// The slices cannot tell which devices a ticket has become. A report can.
		if !p.isTicket() || x.Reports[name] == nil {
			offers[p.Name] = p
		}
	}
	for _, d := range report.Devices {
		n.Devices = append(n.Devices, deviceStatus(d, offers, followers(report, d.ID)))
	}
	return n
}

func deviceStatus(d nodereport.Device, offers map[string]*published, followers []Holder) DeviceStatus {
	port, _ := d.BestPort()
	s := DeviceStatus{
		Name: d.Name, PCIAddress: d.PCI.Address, Netdevs: d.Netdevs, Function: d.Function, LinkLayer: port.LinkLayer, PortState: d.State, RateGbps: d.RateGbps(),
		Healthy: d.Fault == "", Fault: d.Fault, Offered: d.Offered(), Reason: d.Reason, Access: d.Access, Holders: []Holder{},
		Degraded: d.Degraded, DegradedCause: d.DegradedCause,
	}
	s.Shares, s.Holders = d.FollowShares, append(s.Holders, followers...)
	s.Recovering = recovering(d)
	for _, name := range d.Offers {
		if p := offers[name]; p != nil {
			s.Shares += p.model.Shares()
			s.addUse(p)
			for _, claim := range p.holders {
				s.Holders = append(s.Holders, Holder{claim.Namespace, claim.Name, names(claim.Status.ReservedFor, func(r resourceapi.ResourceClaimConsumerReference) string {
					if r.Resource != "pods" {
						return r.Resource + "/" + r.Name
					}
					return r.Name
				})})
			}
		}
	}
	slices.SortFunc(s.Uses, func(a, b Use) int { return cmp.Or(cmp.Compare(b.Type, a.Type), cmp.Compare(a.Pool, b.Pool)) })
	slices.SortFunc(s.Holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim))
	})
	return s
}
