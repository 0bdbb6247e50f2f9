package prepared

import (
	"encoding/json"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// These types are an allocation as it is stored. Each mirrors one of another package, so that no change there can
// change the format. Where a plain conversion does the copying, the compiler refuses a field that is missing here.

type storedAllocation struct {
	Request string      `json:"request"`
	Pool    string      `json:"pool"`
	ShareID *types.UID  `json:"shareID,omitempty"`
	Offer   storedOffer `json:"offer"`
	Admin   bool        `json:"admin,omitempty"`
	Config  Config      `json:"config,omitzero"`
}

type storedOffer struct {
	Base     string           `json:"base"`
	Slot     int              `json:"slot"`
	Capacity int              `json:"capacity,omitempty"`
	Group    string           `json:"group,omitempty"`
	Type     string           `json:"type"`
	Members  []storedMember   `json:"members"`
	Rail     *storedRail      `json:"rail,omitempty"`
	Followed []storedFollowed `json:"followed,omitempty"`
}

type storedFollowed struct {
	Base    string     `json:"base"`
	Rail    storedRail `json:"rail"`
	Devices []string   `json:"devices"`
}

type storedRail struct {
	Index    int    `json:"index"`
	Count    int    `json:"count"`
	GPU      string `json:"gpu"`
	Distance string `json:"distance"`
}

type storedMember struct {
	Device storedDevice `json:"device"`
	Grant  storedGrant  `json:"grant"`
}

type storedGrant struct {
	Origin         storedOrigin        `json:"origin,omitzero"`
	Shares         int                 `json:"shares,omitempty"`
	Access         v1alpha1.Access     `json:"access"`
	Isolated       bool                `json:"isolated,omitempty"`
	Pool           string              `json:"pool,omitempty"`
	Bundle         bool                `json:"bundle,omitempty"`
	Namespaces     []string            `json:"namespaces,omitempty"`
	Interface      Interface           `json:"interface"`
	UMAD           bool                `json:"umad,omitempty"`
	ISSM           bool                `json:"issm,omitempty"`
	UMADWithheld   bool                `json:"umadWithheld,omitempty"`
	DenyRawPackets bool                `json:"denyRawPackets,omitempty"`
	Memlock        *int64              `json:"memlock,omitempty"`
	Limits         *storedLimits       `json:"limits,omitempty"`
	DevicePlugin   *storedDevicePlugin `json:"devicePlugin,omitempty"`
	TrafficClass   *int32              `json:"trafficClass,omitempty"`
	Subnets        []storedSubnet      `json:"subnets,omitempty"`
}

type storedSubnet struct {
	CIDR        netip.Prefix   `json:"cidr"`
	StartOffset int64          `json:"startOffset,omitempty"`
	Size        int            `json:"size,omitempty"`
	Gateway     netip.Addr     `json:"gateway,omitzero"`
	Routes      []netip.Prefix `json:"routes,omitempty"`
}

type storedOrigin struct {
	Policy string `json:"policy,omitempty"`
	Rule   string `json:"rule,omitempty"`
}

type storedLimits struct {
	HCAHandles *int32 `json:"hcaHandles,omitempty"`
	HCAObjects *int32 `json:"hcaObjects,omitempty"`
}

type storedDevicePlugin struct {
	ResourceName   string                       `json:"resourceName"`
	SRIOV          bool                         `json:"sriov,omitempty"`
	AdditionalInfo map[string]map[string]string `json:"additionalInfo,omitempty"`
}

type storedDevice struct {
	ID            string             `json:"ID"`
	Name          string             `json:"Name"`
	Function      inventory.Function `json:"Function"`
	PCI           storedPCI          `json:"PCI"`
	PF            string             `json:"PF"`
	PFNetdevs     []string           `json:"PFNetdevs"`
	Index         int                `json:"Index"`
	Auxiliary     string             `json:"Auxiliary"`
	Soft          string             `json:"Soft"`
	IWARP         bool               `json:"IWARP"`
	NodeGUID      string             `json:"NodeGUID"`
	Firmware      string             `json:"Firmware"`
	Ports         []storedPort       `json:"Ports"`
	Netdevs       []string           `json:"Netdevs"`
	NetdevsHidden bool               `json:"NetdevsHidden"`
	Bond          string             `json:"Bond"`
	Enslaved      bool               `json:"Enslaved"`
	Verbs         *CharDevice        `json:"Verbs"`
	UMAD          []CharDevice       `json:"UMAD"`
	ISSM          []CharDevice       `json:"ISSM"`
	DEVX          *bool              `json:"DEVX"`
	Hidden        bool               `json:"Hidden"`
	Uplink        bool               `json:"Uplink"`
	Representor   bool               `json:"Representor"`
	Management    bool               `json:"Management"`
	Unreadable    string             `json:"Unreadable"`
	VerbsABI      int                `json:"VerbsABI,omitempty"`
	AuxiliaryRDMA *bool              `json:"AuxiliaryRDMA,omitempty"`
	Standby       bool               `json:"Standby,omitempty"`
	SMI           bool               `json:"SMI,omitempty"`
}

type storedPCI struct {
	Address      string   `json:"Address"`
	Class        string   `json:"Class"`
	Vendor       string   `json:"Vendor"`
	DeviceID     string   `json:"DeviceID"`
	Driver       string   `json:"Driver"`
	Root         string   `json:"Root"`
	StandardRoot bool     `json:"StandardRoot"`
	Bridges      []string `json:"Bridges"`
	NUMANode     int      `json:"NUMANode"`
	MaxLinkGbps  int      `json:"MaxLinkGbps"`
	ACPIIndex    string   `json:"ACPIIndex"`
	VFs          int      `json:"VFs"`
	Parent       string   `json:"Parent"`
}

type storedPort struct {
	Number        int                 `json:"Number"`
	LinkLayer     inventory.LinkLayer `json:"LinkLayer"`
	State         inventory.PortState `json:"State"`
	PhysicalState string              `json:"PhysicalState"`
	RateGbps      int                 `json:"RateGbps"`
	PKey          string              `json:"PKey"`
	PKeys         []string            `json:"PKeys,omitempty"`
	GIDTableSize  int                 `json:"GIDTableSize"`
	GIDs          []storedGID         `json:"GIDs"`
}

type storedGID struct {
	Index       int               `json:"Index"`
	Address     netip.Addr        `json:"Address"`
	Kind        inventory.GIDKind `json:"Kind"`
	RoCEVersion int               `json:"RoCEVersion"`
	Netdev      string            `json:"Netdev"`
	Stacked     bool              `json:"Stacked"`
	Foreign     bool              `json:"Foreign"`
}

// MarshalJSON writes the stored form.
func (a Allocation) MarshalJSON() ([]byte, error) {
	o := a.Offer
	return json.Marshal(storedAllocation{
		Request: a.Request, Pool: a.Pool, ShareID: a.ShareID, Admin: a.Admin, Config: a.Config,
		Offer: storedOffer{
			Base: o.Base, Slot: o.Slot, Capacity: o.Capacity, Group: o.Group, Type: o.Type, Rail: (*storedRail)(o.Rail),
			Members:  convert(o.Members, func(m offer.Member) storedMember { return storedMember{storeDevice(m.Device), storeGrant(m.Grant)} }),
			Followed: convert(o.Followed, func(f offer.Followed) storedFollowed { return storedFollowed{f.Base, storedRail(f.Rail), f.Devices} }),
		},
	})
}

// UnmarshalJSON reads the stored form.
func (a *Allocation) UnmarshalJSON(data []byte) error {
	var stored storedAllocation
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	o := stored.Offer
	*a = Allocation{
		Request: stored.Request, Pool: stored.Pool, ShareID: stored.ShareID, Admin: stored.Admin, Config: stored.Config,
		Offer: offer.Offer{
			Base: o.Base, Slot: o.Slot, Capacity: o.Capacity, Group: o.Group, Type: o.Type, Rail: (*offer.Rail)(o.Rail),
			Members:  convert(o.Members, func(m storedMember) offer.Member { return offer.Member{Device: m.Device.load(), Grant: m.Grant.load()} }),
			Followed: convert(o.Followed, storedFollowed.load),
		},
	}
	return nil
}

func (f storedFollowed) load() offer.Followed {
	return offer.Followed{Base: f.Base, Rail: offer.Rail(f.Rail), Devices: f.Devices}
}

func storeGrant(g policy.Grant) storedGrant {
	return storedGrant{
		Origin: storedOrigin(g.Origin), Shares: g.Shares, Access: g.Access, Isolated: g.Isolated, Pool: g.Pool, Bundle: g.Bundle,
		Namespaces: g.Namespaces, Interface: Interface(g.Interface), UMAD: g.UMAD, ISSM: g.ISSM, Memlock: g.Memlock,
		UMADWithheld: g.UMADWithheld, DenyRawPackets: g.DenyRawPackets,
		Limits: (*storedLimits)(g.Limits), DevicePlugin: (*storedDevicePlugin)(g.DevicePlugin), TrafficClass: g.TrafficClass,
		Subnets: convert(g.Subnets, func(s policy.Subnet) storedSubnet { return storedSubnet(s) }),
	}
}

func (g storedGrant) load() policy.Grant {
	return policy.Grant{
		Origin: policy.Origin(g.Origin), Shares: g.Shares, Access: g.Access, Isolated: g.Isolated, Pool: g.Pool, Bundle: g.Bundle,
		Namespaces: g.Namespaces, Interface: policy.Interface(g.Interface), UMAD: g.UMAD, ISSM: g.ISSM, Memlock: g.Memlock,
		UMADWithheld: g.UMADWithheld, DenyRawPackets: g.DenyRawPackets,
		Limits: (*v1alpha1.Limits)(g.Limits), DevicePlugin: (*v1alpha1.DevicePlugin)(g.DevicePlugin), TrafficClass: g.TrafficClass,
		Subnets: convert(g.Subnets, func(s storedSubnet) policy.Subnet { return policy.Subnet(s) }),
	}
}

func storeDevice(d inventory.Device) storedDevice {
	return storedDevice{
		ID: d.ID, Name: d.Name, Function: d.Function, PCI: storedPCI(d.PCI), PF: d.PF, PFNetdevs: d.PFNetdevs, Index: d.Index,
		Auxiliary: d.Auxiliary, Soft: d.Soft, IWARP: d.IWARP, NodeGUID: d.NodeGUID, Firmware: d.Firmware, Ports: convert(d.Ports, storePort),
		Netdevs: d.Netdevs, NetdevsHidden: d.NetdevsHidden, Bond: d.Bond, Enslaved: d.Enslaved,
		Verbs: (*CharDevice)(d.Verbs), UMAD: CharDevices(d.UMAD), ISSM: CharDevices(d.ISSM), DEVX: d.DEVX,
		Hidden: d.Hidden, Uplink: d.Uplink, Representor: d.Representor, Management: d.Management, Unreadable: d.Unreadable,
		VerbsABI: d.VerbsABI, AuxiliaryRDMA: d.AuxiliaryRDMA, Standby: d.Standby, SMI: d.SMI,
	}
}

func (d storedDevice) load() inventory.Device {
	node := func(n CharDevice) inventory.CharDevice { return inventory.CharDevice(n) }
	return inventory.Device{
		ID: d.ID, Name: d.Name,
		Hardware: inventory.Hardware{
			Function: d.Function, PCI: inventory.PCIFunction(d.PCI), PF: d.PF, PFNetdevs: d.PFNetdevs, Index: d.Index, Auxiliary: d.Auxiliary,
		},
		Soft: d.Soft, IWARP: d.IWARP, NodeGUID: d.NodeGUID, Firmware: d.Firmware, Ports: convert(d.Ports, storedPort.load),
		Netdevs: d.Netdevs, NetdevsHidden: d.NetdevsHidden, Bond: d.Bond, Enslaved: d.Enslaved,
		Verbs: (*inventory.CharDevice)(d.Verbs), UMAD: convert(d.UMAD, node), ISSM: convert(d.ISSM, node), DEVX: d.DEVX,
		Hidden: d.Hidden, Uplink: d.Uplink, Representor: d.Representor, Management: d.Management, Unreadable: d.Unreadable,
		VerbsABI: d.VerbsABI, AuxiliaryRDMA: d.AuxiliaryRDMA, Standby: d.Standby, SMI: d.SMI,
	}
}

func storePort(p inventory.Port) storedPort {
	return storedPort{
		Number: p.Number, LinkLayer: p.LinkLayer, State: p.State, PhysicalState: p.PhysicalState, RateGbps: p.RateGbps, PKey: p.PKey,
		PKeys: p.PKeys, GIDTableSize: p.GIDTableSize, GIDs: convert(p.GIDs, func(g inventory.GID) storedGID { return storedGID(g) }),
	}
}

func (p storedPort) load() inventory.Port {
	return inventory.Port{
		Number: p.Number, LinkLayer: p.LinkLayer, State: p.State, PhysicalState: p.PhysicalState, RateGbps: p.RateGbps, PKey: p.PKey,
		PKeys: p.PKeys, GIDTableSize: p.GIDTableSize, GIDs: convert(p.GIDs, func(g storedGID) inventory.GID { return inventory.GID(g) }),
	}
}

// CharDevices converts the inventory's. None gives nil, as it does after JSON.
func CharDevices(nodes []inventory.CharDevice) []CharDevice {
	return convert(nodes, func(n inventory.CharDevice) CharDevice { return CharDevice(n) })
}

func convert[From, To any](all []From, one func(From) To) []To {
	var out []To
	for _, item := range all {
		out = append(out, one(item))
	}
	return out
}
