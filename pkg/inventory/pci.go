package inventory

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// Intel VMD has domains of five digits.
	pciAddress = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	pciRoot    = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}$`)
)

// function is a PCI function with what only a scan needs.
type function struct {
	PCIFunction
	dir string
	// vfIndex gives the index of each of this function's VFs by address. It is read when first needed.
	vfIndex map[string]int
	// auxiliaryRDMA is read when first needed, too.
	auxiliaryRDMA *bool
}

// virtualFunctionIDs are the devices known to be VFs, for a VM that is given one without its PF.
var virtualFunctionIDs = map[string][]string{
	"15b3": {"1004", "1012", "1014", "1016", "1018", "101a", "101c", "101e", "a2d3"},
	"8086": {"154c", "1889", "37cd", "145c"},
	"14e4": {"16c1", "16dc", "1806", "1807", "1819"},
}

func (s *scan) readPCI() {
	bus := s.sys + "/bus/pci/devices"
	for _, address := range list(bus) {
		if !s.scope.hasFunction(address) || !pciAddress.MatchString(address) {
			continue
		}
		dir := cmp.Or(follow(bus, address), bus+"/"+address)
		class := hexID(dir, "class")
		if strings.HasPrefix(class, "060") {
			continue
		}
		f := &function{dir: dir, PCIFunction: PCIFunction{
			Address:  address,
			Class:    class,
			Vendor:   hexID(dir, "vendor"),
			DeviceID: hexID(dir, "device"),
			Driver:   linkName(dir, "driver"),
			NUMANode: max(number(dir, "numa_node", -1), -1),
		}}
		f.place(strings.TrimPrefix(filepath.ToSlash(dir), filepath.ToSlash(s.sys)))
		f.Parent = linkName(dir, "physfn")
		if f.Parent == "" {
			f.VFs = max(number(dir, "sriov_numvfs", 0), 0)
		}
		if strings.HasPrefix(class, "02") || strings.HasPrefix(class, "0c06") {
			f.ACPIIndex = text(dir, "acpi_index")
			if f.Parent == "" {
				f.MaxLinkGbps = int(leadingNumber(text(dir, "max_link_speed")) * float64(linkWidth(dir)))
			}
		}
		s.functions[address] = f
		s.host.PCI = append(s.host.PCI, f.PCIFunction)
	}
}

// slotOf is an address without its function number, which the functions of one card have in common.
func slotOf(address string) string {
	slot, _, _ := strings.Cut(address, ".")
	return slot
}

// slotFunctions lists the addresses that a function's slot can have.
func slotFunctions(address string) []string {
	addresses := make([]string, 8)
	for i := range addresses {
		addresses[i] = slotOf(address) + "." + strconv.Itoa(i)
	}
	return addresses
}

// hasAuxiliaryRDMA looks for a device of the auxiliary bus, which is named after its module, its purpose and a number.
func (f *function) hasAuxiliaryRDMA() bool {
	if f.auxiliaryRDMA == nil {
		f.auxiliaryRDMA = new(slices.ContainsFunc(list(f.dir), func(name string) bool { return strings.Contains(name, ".rdma.") }))
	}
	return *f.auxiliaryRDMA
}

func hexID(dir, name string) string {
	return strings.TrimPrefix(strings.ToLower(text(dir, name)), "0x")
}

// linkWidth is 0 for a function that has no link of its own. Such a function reads as 0, 63 or 255 lanes.
func linkWidth(dir string) int {
	if width := number(dir, "max_link_width", 0); width > 0 && width <= 32 {
		return width
	}
	return 0
}

// place takes the function's position from its path under /sys.
func (f *function) place(path string) {
	elements := strings.Split(path, "/")
	for i, element := range elements[:len(elements)-1] {
		switch {
		case pciAddress.MatchString(element):
			f.Bridges = append(f.Bridges, element)
		case !pciRoot.MatchString(element):
		case f.Root == "":
			f.Root, f.StandardRoot = element, i == 2 && elements[1] == "devices"
		default:
			// A VMD controller opens a domain of its own, but is no switch between the root ports in it.
			f.Bridges = nil
		}
	}
}

func (f *function) indexOf(vf string) int {
	if f.vfIndex == nil {
		f.vfIndex = map[string]int{}
		for _, name := range list(f.dir) {
			if suffix, ok := strings.CutPrefix(name, "virtfn"); ok {
				if index, err := strconv.Atoi(suffix); err == nil {
					f.vfIndex[linkName(f.dir, name)] = index
				}
			}
		}
	}
	if index, ok := f.vfIndex[vf]; ok {
		return index
	}
	return -1
}

func virtualHardware() Hardware {
	return Hardware{Function: Virtual, PCI: PCIFunction{NUMANode: -1}, Index: -1}
}

// hardwareAt gives the function that a directory under /sys/devices belongs to. There may be devices of other buses
// in between, such as virtio0 or mlx5_core.rdma.0.
func (s *scan) hardwareAt(dir string) Hardware {
	var auxiliary string
	for ; len(dir) > len(s.sys); dir = filepath.Dir(dir) {
		name := filepath.Base(dir)
		if f := s.functions[name]; f != nil {
			if auxiliary != "" {
				return subfunction(f, auxiliary)
			}
			return s.hardwareOf(f)
		}
		if strings.Contains(name, ".sf.") {
			auxiliary = dir
		}
		if strings.HasPrefix(name, "usb") {
			break // The PCI function above is a USB controller, shared with unrelated devices.
		}
	}
	return virtualHardware()
}

func (s *scan) hardwareOf(f *function) Hardware {
	h := Hardware{Function: PF, PCI: f.PCIFunction, PF: f.Parent, Index: -1}
	if f.Parent != "" || slices.Contains(virtualFunctionIDs[f.Vendor], f.DeviceID) {
		h.Function = VF
	}
	if parent := s.functions[f.Parent]; parent != nil {
		h.Index = parent.indexOf(f.Address)
	}
	return h
}

func subfunction(parent *function, dir string) Hardware {
	return Hardware{
		Function:  SF,
		PCI:       parent.PCIFunction,
		PF:        parent.Address,
		Index:     number(dir, "sfnum", -1),
		Auxiliary: filepath.Base(dir),
	}
}

// subfunctions lists the SFs of a PCI function.
func (s *scan) subfunctions(address string) []Hardware {
	f := s.functions[address]
	if f == nil {
		return nil
	}
	var sfs []Hardware
	for _, name := range list(f.dir) {
		if strings.Contains(name, ".sf.") {
			sfs = append(sfs, subfunction(f, f.dir+"/"+name))
		}
	}
	return sfs
}

// id is the part of a device's ID that names its function.
func (h Hardware) id() string {
	if h.Function == SF {
		return h.PCI.Address + "-sf" + strconv.Itoa(h.Index)
	}
	return h.PCI.Address
}
