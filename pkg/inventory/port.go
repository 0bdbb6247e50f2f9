package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// BestGID returns the GID that the host's own traffic should use: RoCE v2 before v1, routable before link-local,
// IPv4 before IPv6, the port's own interface before one stacked on it, and then the lowest index.
func (p Port) BestGID() (GID, bool) {
	var best GID
	found := false
	for _, gid := range p.GIDs {
		if !gid.Foreign && (!found || cmp.Or(compareGIDs(gid, best), cmp.Compare(gid.Index, best.Index)) < 0) {
			best, found = gid, true
		}
	}
	return best, found
}

// BestPort returns the port with the best state, then the best GID, then the lowest number. An Ethernet port without a
// GID table carries no RDMA, and comes after all others.
func (d Device) BestPort() (Port, bool) {
	if len(d.Ports) == 0 {
		return Port{}, false
	}
	states := []PortState{Down, Init, Armed, Active}
	return slices.MinFunc(d.Ports, func(a, b Port) int {
		gidA, okA := a.BestGID()
		gidB, okB := b.BestGID()
		return cmp.Or(
			prefer(!a.isRaw(), !b.isRaw()),
			cmp.Compare(slices.Index(states, b.State), slices.Index(states, a.State)),
			prefer(okA, okB),
			prefer(gidA.Kind == Routable, gidB.Kind == Routable),
			compareGIDs(gidA, gidB),
			cmp.Compare(a.Number, b.Number))
	}), true
}

func (p Port) isRaw() bool { return p.LinkLayer == Ethernet && p.GIDTableSize == 0 }

func compareGIDs(a, b GID) int {
	return cmp.Or(
		cmp.Compare(b.RoCEVersion, a.RoCEVersion),
		prefer(a.Kind == Routable, b.Kind == Routable),
		// No RoCE v1 GID is routable, but peers still know the port by its real address.
		prefer(a.RoCEVersion == 1 && reachesFar(a.Address), b.RoCEVersion == 1 && reachesFar(b.Address)),
		prefer(a.Address.Is4(), b.Address.Is4()),
		prefer(!a.Stacked, !b.Stacked))
}

// prefer orders true before false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// ReadPorts reads all ports of one device with their whole GID tables. It does not judge whose a GID is: none is
// Foreign or Stacked. Only sys is needed under root, and it may be a sysfs of any network namespace.
//
// A caller that wants the GIDs of certain addresses can name them. Reading a table may then end once it has shown those.
func ReadPorts(root, ibdev string, wanted ...netip.Addr) ([]Port, error) {
	dir := filepath.Join(root, "sys/class/infiniband", ibdev)
	numbers, err := portNumbers(dir)
	if err != nil {
		return nil, fmt.Errorf("read the ports of %s: %w", ibdev, err)
	}
	iwarp := isIWARP(dir)
	var ports []Port
	for _, n := range numbers {
		port, err := readPort(dir, n, iwarp, &gidSearch{missing: slices.Clone(wanted), all: len(wanted) == 0})
		if err != nil {
			return nil, fmt.Errorf("read port %d of %s: %w", n, ibdev, err)
		}
		ports = append(ports, port)
	}
	return ports, nil
}

// ReadRoCEGID reads one entry of the GID table of a RoCE port. found is false for an entry that is free, or that is
// hidden from the network namespace of the sysfs under root.
func ReadRoCEGID(root, ibdev string, port, index int) (gid GID, found bool) {
	return readGID(portDir(filepath.Join(root, "sys/class/infiniband", ibdev), port), index, Ethernet, true)
}

// ReadGIDAddress is ReadRoCEGID for the address alone, at a third of the cost. It is invalid where that finds none.
func ReadGIDAddress(root, ibdev string, port, index int) netip.Addr {
	return readGIDAddress(portDir(filepath.Join(root, "sys/class/infiniband", ibdev), port), strconv.Itoa(index), Ethernet)
}

// RoCEVersionCount is the number of entries that each address takes in the GID table of a RoCE port. It is 2 if the
// table shows no GID.
func (p Port) RoCEVersionCount() int {
	versions := map[int]bool{}
	for _, gid := range p.GIDs {
		versions[gid.RoCEVersion] = true
	}
	return cmp.Or(len(versions), 2)
}

// gidReader is shown each GID of a RoCE table, and tells when it has what it came for.
type gidReader interface {
	judge(*GID)
	satisfied(roce bool) bool
}

type gidSearch struct {
	missing []netip.Addr
	all     bool
}

func (s *gidSearch) judge(gid *GID) {
	s.missing = slices.DeleteFunc(s.missing, func(a netip.Addr) bool { return a == gid.Address })
}

func (s *gidSearch) satisfied(bool) bool { return !s.all && len(s.missing) == 0 }

func isIWARP(device string) bool { return strings.HasSuffix(text(device, "node_type"), "RNIC") }

func portNumbers(device string) ([]int, error) {
	names, err := readNames(device + "/ports")
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	if err == nil && len(numbers) == 0 {
		err = fmt.Errorf("%s/ports is empty", device)
	}
	return numbers, err
}

func portDir(device string, n int) string { return device + "/ports/" + strconv.Itoa(n) }

var portStates = map[string]PortState{"0": Down, "1": Down, "2": Init, "3": Armed, "4": Active, "5": Active}

func readPort(device string, n int, iwarp bool, reader gidReader) (Port, error) {
	dir := portDir(device, n)
	value, err := readAttribute(dir, "state")
	if err != nil {
		return Port{}, err
	}
	code, _, _ := strings.Cut(value, ":")
	p := Port{Number: n, State: portStates[code], LinkLayer: LinkLayer(text(dir, "link_layer"))}
	if p.State == "" {
		return Port{}, fmt.Errorf("%s/state holds %q, not a port state", dir, value)
	}
	if p.LinkLayer != InfiniBand && p.LinkLayer != Ethernet {
		p.LinkLayer = Unspecified
	}
	_, p.PhysicalState, _ = strings.Cut(text(dir, "phys_state"), ": ")
	p.RateGbps = int(leadingNumber(text(dir, "rate")))
	if p.LinkLayer == InfiniBand {
		p.PKey = hexID(dir, "pkeys/0")
	}
	p.readGIDs(dir, p.LinkLayer == Ethernet && !iwarp, reader)
	return p, nil
}

// emptyRun is how many empty slots in a row end the search once the wanted GIDs are known. The kernel fills the
// first free slot, so holes are short, while a table may have 1,024 slots.
const emptyRun = 64

func (p *Port) readGIDs(dir string, roce bool, reader gidReader) {
	slots := slotsIn(dir + "/gids")
	p.GIDTableSize = len(slots)
	empty := 0
	for _, index := range slots {
		gid, ok := readGID(dir, index, p.LinkLayer, roce)
		if !ok {
			empty++
			if empty >= emptyRun && reader.satisfied(roce) {
				return
			}
			continue
		}
		empty = 0
		if roce {
			reader.judge(&gid)
		}
		p.GIDs = append(p.GIDs, gid)
	}
}

// slotsIn lists the indexes of the table with this directory, in order.
func slotsIn(table string) []int {
	dir, err := os.Open(table)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	slots := make([]int, 0, len(names))
	for _, name := range names {
		if index, err := strconv.Atoi(name); err == nil {
			slots = append(slots, index)
		}
	}
	slices.Sort(slots)
	return slots
}

func readGIDAddress(port, slot string, layer LinkLayer) netip.Addr {
	address, err := netip.ParseAddr(text(port, "gids/"+slot))
	if err != nil || address.IsUnspecified() {
		return netip.Addr{}
	}
	// Some drivers show an unused slot as the bare subnet prefix.
	raw := address.As16()
	if [8]byte(raw[8:]) == [8]byte{} && (layer == InfiniBand || address.IsLinkLocalUnicast()) {
		return netip.Addr{}
	}
	return address.Unmap()
}

func readGID(port string, index int, layer LinkLayer, roce bool) (GID, bool) {
	slot := strconv.Itoa(index)
	gid := GID{Index: index, Address: readGIDAddress(port, slot, layer), Kind: LinkLocal}
	if !gid.Address.IsValid() {
		return GID{}, false
	}
	if layer == InfiniBand {
		gid.Kind = Routable
	}
	if layer == Ethernet {
		gid.Netdev = text(port, "gid_attrs/ndevs/"+slot)
	}
	if !roce {
		return gid, true
	}
	kind, err := readAttribute(port, "gid_attrs/types/"+slot)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return GID{}, false // EINVAL: the entry has just been removed.
	}
	gid.RoCEVersion = 1
	if strings.HasSuffix(kind, "v2") {
		gid.RoCEVersion = 2
		if reachesFar(gid.Address) {
			gid.Kind = Routable
		}
	}
	return gid, true
}

func reachesFar(address netip.Addr) bool { return !address.IsLinkLocalUnicast() }
