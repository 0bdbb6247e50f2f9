package inventory

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
)

const (
	rxe = "rxe"
	siw = "siw"
)

// softKind tells whether a visible device is a soft one. Old kernels give these their interface's PCI parent.
func softKind(dir string, hardware Hardware, iwarp bool) string {
	description := text(dir, "node_desc")
	switch {
	case iwarp && (hardware.Function == Virtual || strings.HasPrefix(description, "Software iWARP")):
		return siw
	case description == rxe || !iwarp && text(dir, "parent") != "":
		return rxe
	}
	return ""
}

// softNetdev finds a soft device's interface. It gives nil if that is in another network namespace, even where one
// of the same name is in this one: the device's GUID and default GID are made from the interface's MAC address.
func (s *scan) softNetdev(d *device) *netdev {
	guid, _ := hex.DecodeString(strings.ReplaceAll(d.NodeGUID, ":", ""))
	address, _ := netip.ParseAddr(text(d.dir, "ports/1/gids/0"))
	gid := address.As16()
	name := text(d.dir, "parent")
	if name == "" {
		name = text(d.dir, "ports/1/gid_attrs/ndevs/0")
	}
	if name == "" && d.IWARP {
		// An iWARP GID starts with the MAC address, which a VLAN shares with the interface beneath it.
		if candidates := s.byMAC[string(gid[:6])]; len(candidates) > 0 {
			return slices.MinFunc(candidates, func(a, b *netdev) int { return len(a.Lower) - len(b.Lower) })
		}
	}
	n := s.netdevs[name]
	if n == nil || madeFrom(guid, n.mac) || madeFrom(gid[8:], n.mac) || d.IWARP && slices.Equal(gid[:6], n.mac) {
		return n
	}
	if n.LinkLayer == Ethernet && (isEUI64(guid) || isEUI64(gid[8:])) {
		return nil
	}
	return n
}

// placeByName gives a soft device the identity that its name holds, and tells whether it holds one.
func (s *scan) placeByName(d *device) bool {
	kind, id, ok := s.resolveSoftName(d.Name)
	if !ok {
		return false
	}
	hardware := virtualHardware()
	if n := s.byID[id]; n != nil {
		hardware = s.hardwareBeneath(n)
	} else if !strings.HasPrefix(id, "net-") {
		hardware, ok = s.hardwareByID(id)
		if !ok {
			return false
		}
	}
	d.ID, d.Soft, d.IWARP, d.Hardware = id+"-"+kind, kind, kind == siw, hardware
	return true
}

func (s *scan) hardwareByID(netdevID string) (Hardware, bool) {
	id, _, _ := strings.Cut(netdevID, "-p")
	if f := s.functions[id]; f != nil {
		return s.hardwareOf(f), true
	}
	address, _, _ := strings.Cut(id, "-")
	for _, sf := range s.subfunctions(address) {
		if sf.id() == id {
			return sf, true
		}
	}
	return Hardware{}, false
}

// followsItsFunction tells whether a soft device is named after a function whose interface has moved into a pod.
func (s *scan) followsItsFunction(d *device) bool {
	_, id, ok := s.resolveSoftName(d.Name)
	return ok && !strings.HasPrefix(id, "net-") && s.byID[id] == nil && s.placeByName(d)
}
