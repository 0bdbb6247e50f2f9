package inventory

import (
	"path/filepath"
	"slices"
	"strings"
)

// ScanDevices is Scan for the devices with these IDs, and reads little else, however many others the host has. Its
// Host lists only those devices, and only the interfaces and functions that bear on them. It leaves out Host.MLX5,
// and a device's DEVX, Management and PFNetdevs. Its VerbsLoaded may miss a module that serves only other devices.
func ScanDevices(root string, opts Options, ids ...string) (*Host, error) {
	scanner := NewScanner(root)
	opts = opts.withUplinks(scanner.root)
	host, _, err := scanner.scan(opts, newScope(scanner.root, opts, ids))
	if err != nil {
		return nil, err
	}
	host.Devices = slices.DeleteFunc(host.Devices, func(d Device) bool { return !slices.Contains(ids, d.ID) })
	return host, nil
}

// scope is the part of a host that a scan reads. Nil is all of it.
type scope struct {
	functions, netdevs map[string]bool
	links              linkFinder
}

func newScope(root string, opts Options, ids []string) *scope {
	class, bus := filepath.Join(root, "sys/class/net"), filepath.Join(root, "sys/bus/pci/devices")
	s := &scope{functions: map[string]bool{}, netdevs: map[string]bool{}, links: linkFinder{class: class}}
	// Whether a device is beneath a default route can show only from that route's interface.
	seeds := slices.Clone(opts.Uplinks)
	for _, id := range ids {
		name, virtual := strings.CutPrefix(id, "net-")
		if virtual {
			seeds = append(seeds, strings.TrimSuffix(strings.TrimSuffix(name, "-"+rxe), "-"+siw))
			continue
		}
		address, _, _ := strings.Cut(id, "-")
		if mayServeAnother(bus + "/" + address) {
			return nil
		}
		s.addFunction(bus, address)
	}
	var virtual []string
	for _, name := range list(class) {
		_, parent := locate(class, name)
		function := functionOf(parent)
		if function == "" {
			virtual = append(virtual, name)
		} else if s.functions[function] {
			seeds = append(seeds, name)
		}
	}
	for _, name := range seeds {
		s.addStack(class, name)
	}
	// No link leads up to an interface that only its iflink ties to another.
	for _, name := range virtual {
		if s.netdevs[s.links.beneath(name)] {
			s.addStack(class, name)
		}
	}
	for address := range s.functions {
		s.functions[linkName(bus+"/"+address, "physfn")] = true
	}
	return s
}

// mayServeAnother tells whether a function has a device whose interface can be any of the host's.
func mayServeAnother(function string) bool {
	return slices.ContainsFunc(list(function+"/infiniband"), func(name string) bool {
		return lacksInterface(function + "/infiniband/" + name)
	})
}

// addFunction adds a function and, for a PF, those of its card that may hold the interfaces of its planes.
func (s *scope) addFunction(bus, address string) {
	s.functions[address] = true
	if exists(bus + "/" + address + "/physfn") {
		return
	}
	for _, other := range slotFunctions(address) {
		dir := bus + "/" + other
		if exists(dir) && !exists(dir+"/physfn") && !hasDevice(dir) {
			s.functions[other] = true
		}
	}
}

// addStack adds an interface, all that are joined to it above or below, and their functions.
func (s *scope) addStack(class, name string) {
	if s.netdevs[name] {
		return
	}
	s.netdevs[name] = true
	dir, parent := locate(class, name)
	s.functions[functionOf(parent)] = true
	if lower := s.links.beneath(name); lower != "" {
		s.addStack(class, lower)
	}
	for _, entry := range list(dir) {
		switch kind, other, _ := strings.Cut(entry, "_"); kind {
		case "upper", "lower":
			s.addStack(class, other)
		case "master":
			s.addStack(class, linkName(dir, entry))
		case "parent":
			s.addStack(class, text(dir, entry))
		}
	}
}

// functionOf is the address of the PCI function that a directory under /sys/devices belongs to, or empty.
func functionOf(dir string) string {
	for _, element := range slices.Backward(strings.Split(dir, "/")) {
		if pciAddress.MatchString(element) {
			return element
		}
	}
	return ""
}

func (s *scope) hasFunction(address string) bool { return s == nil || s.functions[address] }

func (s *scope) hasNetdev(name string) bool { return s == nil || s.netdevs[name] }

// hasParent tells whether to read a device or node under this directory. A soft device's tells nothing.
func (s *scope) hasParent(dir string) bool {
	return s == nil || functionOf(dir) == "" || s.functions[functionOf(dir)]
}
