package inventory

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// device is an RDMA device with what only a scan needs.
type device struct {
	Device
	dir string
	// netdev is the interface that a soft device is on, or that a hardware device's first GID names.
	netdev *netdev
	// companion is true for a device for raw packets, beside the one that does RDMA on the same interfaces.
	companion bool
}

func (s *scan) readDevices(names []string) {
	class := s.sys + "/class/infiniband"
	nodes := readNodes(s.sys, s.scope)
	var devices []*device
	for _, name := range names {
		dir, parent := locate(class, name)
		if !s.scope.hasParent(parent) {
			continue
		}
		var mine []node
		mine, nodes[name] = splitNodes(nodes[name], parent)
		if d := s.visibleDevice(name, dir, parent); d != nil {
			d.setNodes(mine)
			devices = append(devices, d)
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(nodes), compareNames) {
		for rest := nodes[name]; slices.ContainsFunc(rest, node.isVerbs); {
			parent := rest[slices.IndexFunc(rest, node.isVerbs)].parent
			var mine []node
			mine, rest = splitNodes(rest, parent)
			d := s.hiddenDevice(name, parent)
			d.setNodes(mine)
			devices = append(devices, d)
		}
	}
	s.identify(devices)
	for _, d := range devices {
		d.PFNetdevs = namesOf(s.own[d.PF])
		if f := s.functions[d.PCI.Address]; f != nil && d.Soft == "" {
			d.AuxiliaryRDMA = new(f.hasAuxiliaryRDMA())
		}
		if !d.Hidden {
			s.describe(d)
		}
		s.host.Devices = append(s.host.Devices, d.Device)
	}
	slices.SortStableFunc(s.host.Devices, func(a, b Device) int {
		return cmp.Or(compareNames(a.PCI.Address, b.PCI.Address), compareNames(a.ID, b.ID))
	})
}

func (d *device) setNodes(nodes []node) {
	var err error
	d.Verbs, d.UMAD, d.ISSM, err = openNodes(nodes)
	if err != nil {
		d.Unreadable = err.Error()
	}
	if d.Verbs != nil {
		d.VerbsABI = number(nodes[slices.IndexFunc(nodes, node.isVerbs)].dir, "abi_version", 0)
	}
}

// visibleDevice gives nil for a soft device of another namespace.
func (s *scan) visibleDevice(name, dir, parent string) *device {
	d := &device{dir: dir, Device: Device{Name: name, Hardware: s.hardwareAt(parent), IWARP: isIWARP(dir)}}
	d.NodeGUID, d.Firmware = text(dir, "node_guid"), text(dir, "fw_ver")
	d.Soft = softKind(dir, d.Hardware, d.IWARP)
	if d.Soft != "" {
		d.netdev = s.softNetdev(d)
		if d.netdev != nil {
			d.ID, d.Hardware = d.netdev.ID+"-"+d.Soft, s.hardwareBeneath(d.netdev)
			return d
		}
		if !s.followsItsFunction(d) {
			return nil
		}
		d.Hidden, d.NodeGUID, d.Firmware = true, "", ""
		return d
	}
	// Some kernels hang the devices of SFs and representors on the PF itself. Their interface tells them apart.
	n := s.netdevs[text(dir, "ports/1/gid_attrs/ndevs/0")]
	if n != nil && d.Function == PF && (n.PCI.Address == d.PCI.Address || n.Representor) {
		d.netdev, d.Representor = n, n.Representor
		if n.Function == SF {
			d.Hardware = n.Hardware
		}
	}
	return d
}

func (s *scan) hiddenDevice(name, parent string) *device {
	d := &device{Device: Device{Name: name, Hardware: s.hardwareAt(parent), Hidden: true}}
	if !s.placeByName(d) && d.Function == Virtual {
		d.Soft = rxe // The only soft device that can change namespace.
	}
	return d
}

// identify gives each hardware device its ID, and makes all IDs unique.
func (s *scan) identify(devices []*device) {
	byFunction := map[string][]*device{}
	for _, d := range devices {
		switch {
		case d.Soft != "":
		case d.Function == Virtual:
			// A platform device has nothing steadier to go by.
			d.ID = "guid-" + cmp.Or(strings.ReplaceAll(d.NodeGUID, ":", ""), d.Name)
		case d.Representor:
			d.ID = d.id() + "-rep-" + d.netdev.Name
		default:
			d.ID = d.id()
			byFunction[d.ID] = append(byFunction[d.ID], d)
		}
	}
	for _, siblings := range byFunction {
		if len(siblings) > 1 {
			s.tellApart(siblings, byFunction)
		}
	}
	taken := map[string]bool{}
	for _, d := range devices {
		if d.ID != "" && taken[d.ID] {
			d.ID += "-" + d.Name
		}
		taken[d.ID] = true
	}
}

// tellApart names the devices of one function.
func (s *scan) tellApart(siblings []*device, byFunction map[string][]*device) {
	// An SF that has neither a device of its own nor an interface here is held by a pod.
	hidden := slices.DeleteFunc(s.subfunctions(siblings[0].PCI.Address), func(sf Hardware) bool {
		return byFunction[sf.id()] != nil || s.own[sf.id()] != nil
	})
	var ports []*device
	for i, d := range siblings {
		switch {
		case d.isSMI(siblings):
			d.ID, d.Management, d.SMI = d.ID+"-smi", true, true
		case i > 0 && d.netdev == nil && d.Function == PF && len(hidden) > 0:
			d.Hardware, d.ID, hidden = hidden[0], hidden[0].id(), hidden[1:]
		default:
			ports = append(ports, d)
		}
	}
	ports = withoutCompanions(ports)
	if len(ports) > 1 {
		numberPorts(ports)
	}
}

// withoutCompanions names the devices that a function has for raw packets alone, as MANA does, and returns the rest.
func withoutCompanions(devices []*device) []*device {
	rest := slices.DeleteFunc(slices.Clone(devices), (*device).isRaw)
	if len(rest) == 0 {
		return devices
	}
	for _, d := range devices {
		if !slices.Contains(rest, d) {
			d.ID, d.companion = d.ID+"-raw", true
		}
	}
	return rest
}

// numberPorts follows the devices' interfaces. Those that show none get the numbers that are left.
func numberPorts(devices []*device) {
	taken := map[int]bool{}
	var rest []*device
	for _, d := range devices {
		if d.netdev == nil || taken[d.netdev.port] {
			rest = append(rest, d)
			continue
		}
		taken[d.netdev.port] = true
		d.ID += "-p" + strconv.Itoa(d.netdev.port+1)
	}
	slices.SortFunc(rest, func(a, b *device) int { return compareNames(a.Name, b.Name) })
	port := 0
	for _, d := range rest {
		for taken[port] {
			port++
		}
		port++
		d.ID += "-p" + strconv.Itoa(port)
	}
}

// isSMI tells whether a device only manages the planes of a sibling. It has a port for each, and never a uverbs node.
func (d *device) isSMI(siblings []*device) bool {
	if d.Verbs != nil || d.Unreadable != "" || LinkLayer(text(d.dir, "ports/1/link_layer")) != InfiniBand {
		return false
	}
	ports := len(list(d.dir + "/ports"))
	return slices.ContainsFunc(siblings, func(other *device) bool {
		return other.Verbs != nil || !other.Hidden && len(list(other.dir+"/ports")) < ports
	})
}

// isRaw tells whether a visible device has only Ethernet ports without a GID table.
func (d *device) isRaw() bool {
	if d.Hidden {
		return false
	}
	numbers, err := portNumbers(d.dir)
	return err == nil && !slices.ContainsFunc(numbers, func(n int) bool {
		port := portDir(d.dir, n)
		return exists(port+"/gids/0") || LinkLayer(text(port, "link_layer")) != Ethernet
	})
}

// describe adds what only a visible device shows.
func (s *scan) describe(d *device) {
	own := s.interfacesOf(d)
	if !d.Representor {
		d.Netdevs = namesOf(own)
	}
	if len(own) == 0 && d.Soft == "" {
		// The directory exists for as long as the function has an interface in any namespace.
		names, err := readNames(d.dir + "/device/net")
		d.NetdevsHidden = err == nil && len(names) == 0
	}
	if err := s.readPorts(d, own); err != nil {
		d.Unreadable = cmp.Or(d.Unreadable, err.Error())
	}
	for _, n := range own {
		d.Enslaved = d.Enslaved || n.master != "" || n.stacked || len(n.above) > 0
		for _, candidate := range []*netdev{n, s.netdevs[n.master]} {
			if candidate != nil && candidate.Kind == "bond" {
				d.Bond = candidate.Name
			}
		}
	}
	s.judgeUplink(d, namesOf(own))
}

func (s *scan) interfacesOf(d *device) []*netdev {
	own := s.own[d.ID]
	switch {
	case own != nil:
		return own
	case d.companion:
		return s.own[d.id()]
	case d.netdev != nil:
		return []*netdev{d.netdev}
	case d.Soft != "" || s.own[d.id()] != nil:
		return nil
	}
	if served := s.servedNetdev(d); served != nil {
		return []*netdev{served}
	}
	return nil
}

// judgeUplink goes by the device's interfaces, and by those that its GIDs name.
func (s *scan) judgeUplink(d *device, names []string) {
	for _, port := range d.Ports {
		for _, gid := range port.GIDs {
			if port.LinkLayer == Ethernet && !d.IWARP && !gid.Foreign {
				names = append(names, gid.Netdev)
			}
		}
	}
	d.Uplink = slices.ContainsFunc(names, func(name string) bool { return s.uplinks[name] })
	d.Standby = d.Uplink && !slices.ContainsFunc(names, func(name string) bool { return s.inUse[name] })
}
