package inventory

import (
	"cmp"
	"slices"
	"strings"
)

// maxPhysicalPorts is the most that a card has. In switchdev mode, a PF's device has a port for every possible VF.
const maxPhysicalPorts = 4

// readPorts reads a device's own ports, and leaves out those of representors.
func (s *scan) readPorts(d *device, own []*netdev) error {
	numbers, err := portNumbers(d.dir)
	if err != nil {
		return err
	}
	switchdev := len(numbers) > maxPhysicalPorts || len(numbers) > 1 && s.switchdev[d.ID]
	planes := false
	var failure error
	for i, n := range numbers {
		dir := portDir(d.dir, n)
		if i > 0 && switchdev && s.isRepresentorPort(dir, planes) {
			continue
		}
		port, err := readPort(d.dir, n, d.IWARP, s.newGIDOwner(own))
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		if port.LinkLayer == InfiniBand {
			port.PKeys = s.partitions.keys(dir, port)
		}
		// Port 1 follows the uplink. If it is down while the card has a link, the card sends through other ports.
		planes = planes || i == 0 && switchdev && port.State == Down && (s.cardHasLink(d, own) || hasPlanePattern(d.dir, numbers))
		d.Ports = append(d.Ports, port)
	}
	if len(d.Ports) == 0 {
		return failure
	}
	return nil
}

// isRepresentorPort judges a port after the first. Without GIDs, nothing tells a plane from a representor's port, so
// on a card with planes each such port counts as a plane while it is active.
func (s *scan) isRepresentorPort(dir string, planes bool) bool {
	if LinkLayer(text(dir, "link_layer")) != Ethernet {
		return false
	}
	if n := s.netdevs[text(dir, "gid_attrs/ndevs/0")]; n != nil {
		return n.Representor
	}
	return !planes || !isActive(dir)
}

func isActive(port string) bool {
	code, _, _ := strings.Cut(text(port, "state"), ":")
	return portStates[code] == Active
}

// hasPlanePattern knows planes without their interfaces, which may be down or absent. The ports fall into equal
// groups, one for each plane, and only the last of each is active. Groups of two could as well be every other VF.
func hasPlanePattern(device string, numbers []int) bool {
	active := slices.DeleteFunc(slices.Clone(numbers), func(n int) bool { return !isActive(portDir(device, n)) })
	if len(active) < 2 {
		return false
	}
	size := len(numbers) / len(active)
	misplaced := slices.ContainsFunc(active, func(n int) bool { return n%size != 0 })
	return size > 2 && size*len(active) == len(numbers) && !misplaced
}

// cardHasLink tells whether any uplink that a device serves has carrier. Each plane has its interface on a function
// of its own, and only the first of those has an RDMA device.
func (s *scan) cardHasLink(d *device, own []*netdev) bool {
	for _, n := range own {
		if n.Carrier {
			return true
		}
	}
	for _, address := range slotFunctions(d.PCI.Address) {
		f := s.functions[address]
		if f == nil || f.Parent != "" || hasDevice(f.dir) {
			continue
		}
		for _, n := range s.own[address] {
			if n.Carrier {
				return true
			}
		}
	}
	return false
}

// hasDevice tells whether the function with this directory has an RDMA device, in any namespace.
func hasDevice(function string) bool {
	return exists(function+"/infiniband") || exists(function+"/infiniband_verbs")
}
