package testhost

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const virtual = "sys/devices/virtual"

type renderer struct {
	tree
	numbers numbers
	// netdevs gives the directory of each interface that is on the host, and macs the address of any.
	netdevs map[string]string
	macs    map[string]net.HardwareAddr
	stacked []*Netdev
	vfs     map[string]int
}

func render(m *Machine, n numbers) tree {
	r := &renderer{tree: tree{}, numbers: n, netdevs: map[string]string{}, macs: map[string]net.HardwareAddr{}, vfs: map[string]int{}}
	n.keepOnly(m.Devices())
	for _, netdev := range append([]*Netdev{{Name: "lo", MAC: "00:00:00:00:00:00"}}, m.Virtual...) {
		r.netdev(virtual, netdev, 0)
	}
	for _, f := range m.Functions {
		r.function(m, f)
	}
	for _, d := range m.Soft {
		r.device(virtual, d)
	}
	r.stack()
	if len(m.Devices()) > 0 {
		r.mkdir("sys/class/infiniband")
		r.set("sys/module/ib_core/parameters", "netns_mode", map[bool]string{true: "N", false: "Y"}[m.Exclusive])
		if !m.NoRDMACM {
			r.node(virtual, "misc", "rdma_cm", 10, 121)
		}
	}
	r.routes(m)
	r.pcieLinks(m)
	r.set("proc", "sys/kernel/random/boot_id", cmp.Or(m.BootID, "11111111-2222-4333-8444-555555555555"))
	for path, content := range m.Files {
		r.set("", path, content)
	}
	return r.tree
}

func (r *renderer) routes(m *Machine) {
	zero := strings.Repeat("0", 32)
	row6 := func(metric, flags uint32, netdev string) string {
		return fmt.Sprintf("%s 00 %s 00 %s %08x 00000001 00000000 %08x %8s", zero, zero, zero, metric, flags, netdev)
	}
	rows := []string{"Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT"}
	rows6 := []string{row6(0xffffffff, 0x200200, "lo")}
	first := []Route{{Netdev: m.DefaultRoute, Metric: 100}, {Netdev: m.DefaultRoute6, Metric: 1024, IPv6: true}}
	for _, route := range append(first, m.Routes...) {
		flags := uint32(3)
		if route.Advertised {
			flags |= 0x450000
		}
		if route.Preferred {
			flags |= 1 << 27
		}
		switch {
		case route.Netdev == "":
		case route.IPv6:
			rows6 = append(rows6, row6(route.Metric, flags, route.Netdev))
		default:
			rows = append(rows, fmt.Sprintf("%s\t00000000\t010200C0\t0003\t0\t0\t%d\t00000000\t0\t0\t0", route.Netdev, route.Metric))
		}
	}
	r.set("proc/net", "route", strings.Join(rows, "\n"), "ipv6_route", strings.Join(rows6, "\n"))
}

// Dir is the function's directory under the host's root.
func (f *Function) Dir() string {
	return filepath.Join("sys/devices", cmp.Or(f.Root, "pci0000:00"), filepath.Join(f.Bridges...), f.Address)
}

func (r *renderer) pci(dir, class, id string, numa int) {
	vendor, device, _ := strings.Cut(id, ":")
	r.set(dir, "class", "0x"+class, "vendor", "0x"+vendor, "device", "0x"+device, "numa_node", strconv.Itoa(numa))
	r.link("sys/bus/pci/devices/"+filepath.Base(dir), dir)
}

func (r *renderer) function(m *Machine, f *Function) {
	dir := f.Dir()
	for up := filepath.Dir(dir); slices.Contains(f.Bridges, filepath.Base(up)); up = filepath.Dir(up) {
		r.pci(up, "060400", "1000:c030", f.NUMA)
	}
	r.pci(dir, f.Class, f.ID, f.NUMA)
	if f.Driver != "" {
		r.link(dir+"/driver", "sys/bus/pci/drivers/"+f.Driver)
	}
	if f.LinkGTs > 0 {
		r.set(dir, "max_link_speed", fmt.Sprintf("%d.0 GT/s PCIe", f.LinkGTs), "max_link_width", "16")
	}
	if f.VPD != "" {
		r.set(dir, "vpd", f.VPD)
	}
	if f.Auxiliary != "" {
		r.mkdir(dir + "/" + f.Auxiliary)
	}
	if f.PF != "" {
		parent := m.Function(f.PF).Dir()
		r.link(dir+"/physfn", parent)
		r.link(fmt.Sprintf("%s/virtfn%d", parent, r.vfs[f.PF]), dir)
		r.vfs[f.PF]++
		r.set(parent, "sriov_numvfs", strconv.Itoa(r.vfs[f.PF]))
	}
	port := 0
	for _, n := range f.Netdevs {
		switch {
		case f.Driver == "virtio-pci":
			r.netdev(dir+"/virtio0", n, 0)
		case n.Parent != "" || n.Link != "" || n.PortName != "":
			r.netdev(dir, n, 0)
		default:
			r.netdev(dir, n, port)
			port++
		}
	}
	for _, d := range f.Devices {
		r.device(dir, d)
	}
	for i, sf := range f.SFs {
		auxiliary := fmt.Sprintf("%s/mlx5_core.sf.%d", dir, i+2)
		r.set(auxiliary, "sfnum", strconv.Itoa(sf.Number))
		r.netdev(auxiliary, sf.Netdev, 0)
		r.device(map[bool]string{true: dir, false: auxiliary}[sf.OnPF], sf.Device)
	}
}

func (r *renderer) classDevice(parent, class, name string) string {
	dir := filepath.Join(parent, class, name)
	r.link(filepath.Join("sys/class", class, name), dir)
	if parent != virtual {
		r.link(dir+"/device", parent)
	}
	return dir
}

func (r *renderer) mac(netdev string) net.HardwareAddr {
	if mac := r.macs[netdev]; mac != nil {
		return mac
	}
	sum := sha256.Sum256([]byte(netdev))
	return append(net.HardwareAddr{2}, sum[:5]...)
}

func (r *renderer) guid(netdev string) []byte {
	mac := r.mac(netdev)
	return []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
}

func (r *renderer) netdev(parent string, n *Netdev, port int) {
	r.macs[n.Name], _ = net.ParseMAC(n.MAC) // Nil stands for the default.
	if n.Away {
		return
	}
	dir := r.classDevice(parent, "net", n.Name)
	r.netdevs[n.Name] = dir
	r.stacked = append(r.stacked, n)
	r.set(dir, "address", r.mac(n.Name).String(), "type", "1", "operstate", "up", "flags", "0x1003", "mtu", "1500",
		"dev_port", strconv.Itoa(port), "uevent", "INTERFACE="+n.Name)
	if n.Name == "lo" {
		r.set(dir, "type", "772")
	}
	if n.InfiniBand {
		r.set(dir, "type", "32")
	}
	if n.Down {
		r.set(dir, "operstate", "down", "flags", "0x1002")
	}
	if n.NoCarrier {
		r.set(dir, "operstate", "down")
	}
	if n.Kind != "" {
		r.set(dir, "uevent", "DEVTYPE="+n.Kind+"\nINTERFACE="+n.Name)
	}
	if n.Parent != "" {
		r.set(dir, "parent", n.Parent)
	}
	if n.PortName != "" {
		r.set(dir, "phys_port_name", n.PortName, "phys_switch_id", "a0b1c2")
	}
}

func (r *renderer) stack() {
	for _, n := range r.stacked {
		if n.Link != "" {
			r.set(r.netdevs[n.Name], "ifindex", ifindex(n.Name), "iflink", ifindex(n.Link))
		}
		if lower := r.netdevs[n.Link]; lower != "" {
			r.set(lower, "ifindex", ifindex(n.Link))
		}
		for _, name := range n.Lower {
			upper, lower := r.netdevs[n.Name], r.netdevs[name]
			if lower == "" {
				continue
			}
			r.link(upper+"/lower_"+name, lower)
			r.link(lower+"/upper_"+n.Name, upper)
			if n.Kind != "vlan" && n.Kind != "macvlan" {
				r.link(lower+"/master", upper)
			}
		}
	}
}

// ifindex depends on the name alone, so that it stays the same when other interfaces come and go.
func ifindex(netdev string) string {
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(netdev))>>2) + 1)
}

func (r *renderer) node(parent, class, name string, major, minor int) string {
	dir := r.classDevice(parent, class, name)
	r.set(dir, "dev", fmt.Sprintf("%d:%d", major, minor))
	r.set("dev/infiniband", name, "")
	return dir
}

// numberedNode follows the kernel: the first nodes of a kind have fixed numbers, and the rest a dynamic major.
func (r *renderer) numberedNode(parent, class, kind string, n int, ibdev string) string {
	ranges := map[string]struct{ first, count, dynamic int }{"uverbs": {192, 32, 508}, "umad": {0, 64, 507}, "issm": {64, 64, 506}}
	major, minor := 231, ranges[kind].first+n
	if n >= ranges[kind].count {
		major, minor = ranges[kind].dynamic, n-ranges[kind].count
	}
	dir := r.node(parent, class, kind+strconv.Itoa(n), major, minor)
	r.set(dir, "ibdev", ibdev)
	return dir
}

func (r *renderer) device(parent string, d *Device) {
	if !d.NoVerbs {
		verbs := r.numberedNode(parent, "infiniband_verbs", "uverbs", r.numbers.take("uverbs", d), d.Name)
		r.set(verbs, "abi_version", strconv.Itoa(cmp.Or(d.VerbsABI, 1)))
	}
	for i, p := range d.Ports {
		if d.IWARP || p.Layer == inventory.Unspecified {
			continue
		}
		n := r.numbers.take("umad", p)
		r.set(r.numberedNode(parent, "infiniband_mad", "umad", n, d.Name), "port", strconv.Itoa(i+1))
		if p.Layer == inventory.InfiniBand {
			r.set(r.numberedNode(parent, "infiniband_mad", "issm", n, d.Name), "port", strconv.Itoa(i+1))
		}
	}
	if d.Away {
		return
	}
	dir := r.classDevice(parent, "infiniband", d.Name)
	r.set(dir, "node_type", "1: CA", "fw_ver", "28.40.1000", "node_guid", colonHex(r.guid(cmp.Or(d.GUIDOf, d.On, parent))))
	if d.IWARP {
		r.set(dir, "node_type", "4: RNIC")
	} else if d.On != "" {
		r.set(dir, "parent", d.On, "node_desc", "rxe")
	}
	for i, p := range d.Ports {
		r.port(fmt.Sprintf("%s/ports/%d", dir, i+1), p)
	}
}

func (r *renderer) port(dir string, p *Port) {
	states := map[inventory.PortState]string{inventory.Down: "1: DOWN", inventory.Init: "2: INIT", inventory.Armed: "3: ARMED"}
	r.set(dir, "state", cmp.Or(states[p.State], "4: ACTIVE"), "phys_state", "5: LinkUp", "pkeys/0", "0xffff",
		"link_layer", strings.Replace(string(p.Layer), string(inventory.Unspecified), "Unknown", 1),
		"rate", fmt.Sprintf("%d Gb/sec (4X NDR)", p.RateGbps), "lid", "0x0", "sm_lid", "0x0")
	if p.State == inventory.Down {
		r.set(dir, "phys_state", "3: Disabled", "rate", "40 Gb/sec (4X QDR)")
	} else if p.Layer == inventory.InfiniBand && p.State != inventory.Init {
		r.set(dir, "lid", "0x2a", "sm_lid", "0x1")
	}
	r.counters(dir, p)
	if p.PKeys != nil {
		for index := range 128 {
			r.set(dir, "pkeys/"+strconv.Itoa(index), fmt.Sprintf("0x%04x", p.PKeys[index]))
		}
	}
	for index := range cmp.Or(p.Slots, 16) {
		r.set(dir, "gids/"+strconv.Itoa(index), colonHex(make([]byte, 16)))
	}
	for index, gid := range p.GIDs {
		slot := strconv.Itoa(index)
		raw := [16]byte(slices.Concat([]byte{0xfe, 0x80, 0, 0, 0, 0, 0, 0}, r.guid(gid.Netdev)))
		if gid.Address != "" {
			raw = netip.MustParseAddr(gid.Address).As16()
		}
		r.set(dir, "gids/"+slot, colonHex(raw[:]), "gid_attrs/types/"+slot, "IB/RoCE v1")
		if gid.Version == 2 {
			r.set(dir, "gid_attrs/types/"+slot, "RoCE v2")
		}
		if p.Layer == inventory.Ethernet {
			r.set(dir, "gid_attrs/ndevs/"+slot, gid.Netdev)
		}
	}
}

func colonHex(raw []byte) string {
	var groups []string
	for group := range slices.Chunk(raw, 2) {
		groups = append(groups, hex.EncodeToString(group))
	}
	return strings.Join(groups, ":")
}
