// Package survey gathers what package sriov decides on. It reads sysfs and, on a live host, asks the kernel. It never
// writes.
package survey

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
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Input is a host, and what is known of it from elsewhere. Root, Host and Policy are required.
type Input struct {
	// Root holds the host's sys.
	Root   string
	Host   *inventory.Host
	Policy *policy.Policy
	// NodeAddresses are those of the Node object.
	NodeAddresses []netip.Addr
	Held          []Held
	// Records are by the address of each PF.
	Records map[string]sriov.Record
}

// Held is a device that a claim holds, as it was when the claim was prepared.
type Held struct {
	Claim     string
	Device    inventory.Device
	Dedicated bool
}

// Node is the part of the input that all PFs have in common.
func (in Input) Node() sriov.Node {
	return sriov.Node{BootID: in.Host.BootID, Policy: in.Policy.Digest, PolicyUnknown: in.Policy.StandIn}
}

// All lists every physical NIC, for a preview. It needs no Policy, and leaves Want at 0.
func All(in Input) []sriov.PF {
	in.Root = cmp.Or(in.Root, "/")
	x := newIndex(in)
	var pfs []sriov.PF
	for _, f := range in.Host.PCI {
		if !x.isPhysicalNIC(f) {
			continue
		}
		pf := x.readPF(f)
		if in.live() && pf.Total > 0 {
			Ask(&pf)
		}
		pfs = append(pfs, pf)
	}
	return pfs
}

// Preview decides on the result of All as the plugin would under a policy. It reads nothing, so the host may be another.
func Preview(pfs []sriov.PF, host *inventory.Host, p *policy.Policy) []sriov.Decision {
	x := newIndex(Input{Host: host, Policy: p})
	var decisions []sriov.Decision
	for _, pf := range pfs {
		pf.Want = x.want(pf.Address)
		decisions = append(decisions, sriov.Decide(pf, x.Node()))
	}
	return decisions
}

// PreviewAt is Preview for the host under a root. It has no records, so VFs count as the plugin's by their identities
// alone. Without a policy there is nothing to preview.
func PreviewAt(root string, host *inventory.Host, p *policy.Policy) []sriov.Decision {
	if p.Name == "" && !p.VirtualFunctions() {
		return nil
	}
	return Preview(All(Input{Root: root, Host: host}), host, p)
}

func (in Input) live() bool { return filepath.Clean(in.Root) == "/" }

// PFs lists those that the policy matches or that have a record.
func PFs(in Input) []sriov.PF {
	if !in.Policy.VirtualFunctions() && len(in.Records) == 0 {
		return nil
	}
	x := newIndex(in)
	var pfs []sriov.PF
	for _, f := range in.Host.PCI {
		if !x.isPhysicalNIC(f) {
			continue
		}
		_, recorded := in.Records[f.Address]
		want := x.want(f.Address)
		if want > 0 || recorded {
			pf := x.readPF(f)
			pf.Want = want
			pfs = append(pfs, pf)
		}
	}
	return pfs
}

// index has the parts of a host by the address of their PCI function.
type index struct {
	Input
	functions map[string]inventory.PCIFunction
	// netdevs are a function's own, without children, representors and those of SFs.
	netdevs map[string][]inventory.Netdev
	devices map[string][]inventory.Device
	// switchdev is true for a function that has representors or SFs.
	switchdev map[string]bool
	// nodeLinks has the Node's address on each interface.
	nodeLinks map[string]string
}

func newIndex(in Input) index {
	x := index{
		Input: in, functions: map[string]inventory.PCIFunction{}, netdevs: map[string][]inventory.Netdev{},
		devices: map[string][]inventory.Device{}, switchdev: map[string]bool{}, nodeLinks: offer.NodeInterfaces(in.Host, in.NodeAddresses),
	}
	for _, f := range in.Host.PCI {
		x.functions[f.Address] = f
	}
	for _, n := range in.Host.Netdevs {
		switch {
		case n.Representor || n.Function == inventory.SF:
			x.switchdev[n.PCI.Address] = true
		case len(n.Lower) == 0:
			x.netdevs[n.PCI.Address] = append(x.netdevs[n.PCI.Address], n)
		}
	}
	for _, d := range in.Host.Devices {
		if !d.Representor && d.Function != inventory.SF {
			x.devices[d.PCI.Address] = append(x.devices[d.PCI.Address], d)
		}
	}
	return x
}

// isPhysicalNIC is false for a VM's VF, which shows no parent.
func (x index) isPhysicalNIC(f inventory.PCIFunction) bool {
	isNIC := strings.HasPrefix(f.Class, "02") || strings.HasPrefix(f.Class, "0c06")
	return isNIC && f.Parent == "" &&
		!slices.ContainsFunc(x.netdevs[f.Address], func(n inventory.Netdev) bool { return n.Function == inventory.VF }) &&
		!slices.ContainsFunc(x.devices[f.Address], func(d inventory.Device) bool { return d.Function == inventory.VF || d.Management && !d.SMI })
}

func (x index) want(address string) int {
	return x.Policy.WantsVFs(x.functions[address], x.netdevs[address], x.bondsOver(address), x.known(address))
}

// known adds to a function's devices those of claims, which still name an interface that is now in a pod.
func (x index) known(address string) []inventory.Device {
	devices := slices.Clone(x.devices[address])
	for _, h := range x.Held {
		if h.Device.PCI.Address == address && h.Device.Function == inventory.PF {
			devices = append(devices, h.Device)
		}
	}
	return devices
}

func (x index) bondsOver(address string) []string {
	var bonds []string
	for _, n := range x.Host.Netdevs {
		if n.Kind == "bond" && x.isOver(n, address) {
			bonds = append(bonds, n.Name)
		}
	}
	return bonds
}

func (x index) readPF(f inventory.PCIFunction) sriov.PF {
	pf := sriov.PF{Address: f.Address, Switchdev: x.switchdev[f.Address], Uplink: x.uplink(f.Address), Record: x.Records[f.Address]}
	pf.Total, _ = strconv.Atoi(x.read("bus/pci/devices", f.Address, "sriov_totalvfs")) // The file is absent without SR-IOV.
	if netdevs := x.netdevs[f.Address]; len(netdevs) > 0 {
		pf.Netdev, pf.InfiniBand = netdevs[0].Name, netdevs[0].LinkLayer == inventory.InfiniBand
		pf.Down = !netdevs[0].Up
		pf.Seed = x.hardwareAddress(pf.Netdev)
		if x.live() {
			pf.Seed = cmp.Or(permanentAddress(pf.Netdev), pf.Seed)
		}
		// Only the end of an IPoIB address is the port's GUID.
		pf.Seed = pf.Seed[max(len(pf.Seed)-16, 0):]
		// NVIDIA's own driver shows the mode here.
		pf.Switchdev = pf.Switchdev || x.read("class/net", pf.Netdev, "compat/devlink/mode") == "switchdev"
	}
	for i := range f.VFs {
		pf.VFs = append(pf.VFs, x.readVF(VFAddress(x.Root, f.Address, i), pf.InfiniBand))
	}
	bonds := x.bondsOver(f.Address)
	for _, d := range x.Host.Devices {
		// mlx5 joins the legs' devices into one only while they have no VFs. IPoIB's bonds leave the devices alone.
		if d.Soft == "" && !pf.InfiniBand && slices.Contains(bonds, d.Bond) {
			pf.Bond = d.Bond
		}
	}
	for _, h := range x.Held {
		switch d := h.Device; {
		case d.PCI.Address == f.Address, d.Function == inventory.PF && slices.Contains(bonds, d.Bond):
			pf.Claims = append(pf.Claims, sriov.Claim{Name: h.Claim, Address: f.Address, Dedicated: h.Dedicated})
		case d.PF == f.Address:
			pf.Claims = append(pf.Claims, sriov.Claim{Name: h.Claim, Address: d.PCI.Address, Dedicated: h.Dedicated})
		}
	}
	return pf
}

func (x index) uplink(address string) string {
	for _, n := range x.netdevs[address] {
		if n.Uplink {
			return "carries a default route of the host"
		}
		if own := x.nodeLinks[n.Name]; own != "" {
			return "carries the node's address " + own
		}
	}
	return x.uplinkBehindOVS(address)
}

// uplinkBehindOVS errs on the safe side. Sysfs shows all ports of Open vSwitch beneath ovs-system and none beneath its
// bridge, so it does not tell which ports a bridge's traffic leaves by.
func (x index) uplinkBehindOVS(address string) string {
	isPort := slices.ContainsFunc(x.Host.Netdevs, func(n inventory.Netdev) bool { return n.Name == "ovs-system" && x.isOver(n, address) })
	if !isPort {
		return ""
	}
	for _, n := range x.Host.Netdevs {
		mayBeBridge := n.Function == inventory.Virtual && n.LinkLayer == inventory.Ethernet && len(n.Lower) == 0
		switch {
		case mayBeBridge && n.Uplink:
			return "is a port of Open vSwitch, where it may carry the host's default route on " + n.Name
		case mayBeBridge && x.nodeLinks[n.Name] != "":
			return "is a port of Open vSwitch, where it may carry the node's address " + x.nodeLinks[n.Name]
		}
	}
	return ""
}

// isOver tells whether an interface is stacked on one of a function's own.
func (x index) isOver(n inventory.Netdev, address string) bool {
	return slices.ContainsFunc(x.netdevs[address], func(own inventory.Netdev) bool { return slices.Contains(n.Lower, own.Name) })
}

// VFAddress is empty if the PF has no such VF.
func VFAddress(root, pf string, index int) string {
	target, err := os.Readlink(filepath.Join(root, "sys/bus/pci/devices", pf, "virtfn"+strconv.Itoa(index)))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

func (x index) readVF(address string, infiniBand bool) sriov.VF {
	if address == "" {
		return sriov.VF{Use: "is coming or going"}
	}
	vf := sriov.VF{Address: address, Driver: x.functions[address].Driver, Use: x.use(address)}
	switch netdevs, devices := x.netdevs[address], x.devices[address]; {
	case infiniBand && len(devices) > 0:
		vf.Identity = strings.ReplaceAll(devices[0].NodeGUID, ":", "")
	case !infiniBand && len(netdevs) > 0:
		vf.Identity = x.hardwareAddress(netdevs[0].Name)
	}
	return vf
}

// hardwareAddress looks behind the address that a bond gives to all its legs.
func (x index) hardwareAddress(netdev string) string {
	address := cmp.Or(x.read("class/net", netdev, "bonding_slave/perm_hwaddr"), x.read("class/net", netdev, "address"))
	return strings.ReplaceAll(address, ":", "")
}

// read gives "" for an attribute that is absent.
func (x index) read(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(x.Root, "sys", filepath.Join(path...)))
	return strings.TrimSpace(string(content))
}
