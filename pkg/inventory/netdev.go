package inventory

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// netdev is a network interface with what only a scan needs.
type netdev struct {
	Netdev
	mac    net.HardwareAddr
	port   int
	master string
	// child is true for an IPoIB partition, which sits on the same PCI function as its parent.
	child bool
	// stacked is true if there is an interface directly on top.
	stacked bool
	below   []string
	// above are the interfaces on top of this one, all the way up.
	above []*netdev
}

// A representor's port is named after what it stands for: pf0vf1, c1pf0sf2, pf0 or, on old kernels, a bare number.
var representorPort = regexp.MustCompile(`^((c\d+)?pf\d+((vf|sf)r?\d+)?|vf\d+|\d+)$`)

const (
	arpEthernet   = 1
	arpInfiniBand = 32
	flagUp        = 1
)

func (s *scan) readNetdevs() {
	class := s.sys + "/class/net"
	var all []*netdev
	for _, name := range list(class) {
		if !s.scope.hasNetdev(name) {
			continue
		}
		if n := s.readNetdev(class, name); n != nil {
			s.netdevs[name] = n
			all = append(all, n)
		}
	}
	s.followLinks(class, all)
	slices.SortStableFunc(all, func(a, b *netdev) int { return cmp.Compare(a.port, b.port) })
	for _, n := range all {
		s.descend(n, n)
		n.ID = "net-" + n.Name
		if n.Function != Virtual && !n.Representor && !n.child {
			s.adopt(n)
		}
		if n.Representor {
			s.switchdev[n.id()] = true
		}
		s.byID[n.ID] = n
		s.byMAC[string(n.mac)] = append(s.byMAC[string(n.mac)], n)
	}
	for _, n := range all {
		n.PFNetdevs = namesOf(s.own[n.PF])
		s.host.Netdevs = append(s.host.Netdevs, n.Netdev)
	}
	slices.SortFunc(s.host.Netdevs, func(a, b Netdev) int { return strings.Compare(a.Name, b.Name) })
}

// followLinks adds the lower interfaces that only iflink tells of.
func (s *scan) followLinks(class string, all []*netdev) {
	links := linkFinder{class: class}
	for _, n := range all {
		if n.LinkLayer == Ethernet || len(n.below) > 0 {
			continue
		}
		if lower := links.beneath(n.Name); lower != "" {
			n.child = n.LinkLayer == InfiniBand
			n.below = append(n.below, lower)
		}
	}
}

// linkFinder follows iflink.
type linkFinder struct {
	class string
	// names are by index. They are read when first needed.
	names map[int]string
}

// beneath names the parent of an IPoIB partition, which has no other link to it if netlink made it, or the interface
// that an IP tunnel is bound to. Ethernet children have other links, and a veth's iflink is its peer's index, in what
// may be another namespace.
func (l *linkFinder) beneath(name string) string {
	dir := l.class + "/" + name
	if number(dir, "type", arpEthernet) == arpEthernet {
		return ""
	}
	link := number(dir, "iflink", 0)
	if link <= 0 || link == number(dir, "ifindex", 0) {
		return ""
	}
	if l.names == nil {
		l.names = map[int]string{}
		for _, other := range list(l.class) {
			l.names[number(l.class+"/"+other, "ifindex", 0)] = other
		}
	}
	return l.names[link]
}

// adopt records an interface as its function's own. Its ID does not depend on which of its siblings are in a pod.
func (s *scan) adopt(n *netdev) {
	id := n.id()
	s.own[id] = append(s.own[id], n)
	if n.port > 0 {
		id += "-p" + strconv.Itoa(n.port+1)
	}
	if s.byID[id] == nil {
		n.ID = id
	}
}

// readNetdev gives nil for an interface that has just gone, and for the file bonding_masters.
func (s *scan) readNetdev(class, name string) *netdev {
	dir, parent := locate(class, name)
	entries, err := readNames(dir)
	if err != nil {
		return nil
	}
	n := &netdev{Netdev: Netdev{Name: name, Hardware: s.hardwareAt(parent), Addresses: s.opts.Addresses[name], Gateways: s.opts.Gateways[name]}}
	n.IfIndex = number(dir, "ifindex", 0)
	n.mac, _ = net.ParseMAC(text(dir, "address")) // Tunnels have none.
	switch number(dir, "type", arpEthernet) {
	case arpEthernet:
		n.LinkLayer = Ethernet
	case arpInfiniBand:
		n.LinkLayer = InfiniBand
	default:
		n.LinkLayer = Unspecified
	}
	for line := range strings.Lines(text(dir, "uevent")) {
		if kind, ok := strings.CutPrefix(line, "DEVTYPE="); ok {
			n.Kind = strings.TrimSpace(kind)
		}
	}
	state := text(dir, "operstate")
	n.Carrier = state == "up" || state == "unknown"
	n.Up = n.Carrier
	if !n.Up {
		flags, _ := strconv.ParseUint(text(dir, "flags"), 0, 32)
		n.Up = flags&flagUp != 0
	}
	for _, entry := range entries {
		n.readEntry(dir, entry)
	}
	return n
}

func (n *netdev) readEntry(dir, entry string) {
	switch {
	case strings.HasPrefix(entry, "lower_"):
		n.below = append(n.below, strings.TrimPrefix(entry, "lower_"))
	case strings.HasPrefix(entry, "upper_"):
		n.stacked = true
	case entry == "master":
		n.master = linkName(dir, entry)
	case entry == "bonding":
		n.Kind = "bond"
	case entry == "parent" && n.LinkLayer == InfiniBand:
		n.child = true
		n.below = append(n.below, text(dir, entry))
	case entry == "dev_port" && n.Function != Virtual:
		n.port = max(number(dir, entry, 0), 0)
	case entry == "phys_port_name":
		name := text(dir, entry)
		// Some drivers number their ordinary ports too, but those belong to no switch.
		n.Representor = representorPort.MatchString(name) && (name[0] > '9' || text(dir, "phys_switch_id") != "")
	}
}

// descend adds everything beneath from to the lower interfaces of top.
func (s *scan) descend(top, from *netdev) {
	for _, name := range from.below {
		lower := s.netdevs[name]
		if lower == nil || lower == top || len(lower.above) > 0 && lower.above[len(lower.above)-1] == top {
			continue
		}
		top.Lower = append(top.Lower, name)
		lower.above = append(lower.above, top)
		s.descend(top, lower)
	}
}

// hardwareBeneath is the interface's function or, for a bond or VLAN, the first one beneath it.
func (s *scan) hardwareBeneath(n *netdev) Hardware {
	found := n.Hardware
	if found.Function != Virtual {
		return found
	}
	for _, name := range n.Lower {
		h := s.netdevs[name].Hardware
		if h.Function != Virtual && (found.Function == Virtual || compareNames(h.PCI.Address, found.PCI.Address) < 0) {
			found = h
		}
	}
	return found
}

func namesOf(netdevs []*netdev) []string {
	var names []string
	for _, n := range netdevs {
		names = append(names, n.Name)
	}
	return names
}

// madeFrom tells whether a GUID, or the second half of a GID, is the modified EUI-64 of a MAC address.
func madeFrom(guid []byte, mac net.HardwareAddr) bool {
	return len(mac) == 6 && slices.Equal(guid, []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}

func isEUI64(guid []byte) bool { return len(guid) == 8 && guid[3] == 0xff && guid[4] == 0xfe }
