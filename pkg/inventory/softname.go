package inventory

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// MaxUCXName is the length of the longest device name that UCX can open. It silently skips any other device.
const MaxUCXName = 15

// maxSoftPorts bounds the search for the port of a function that a hashed name stands for.
const maxSoftPorts = 4

var (
	softPCIName    = regexp.MustCompile(`^(rxe|siw)_?([0-9a-f]{4,8})_([0-9a-f]{2})_([0-9a-f]{2})_([0-7])(_sf\d+)?(_p\d+)?$`)
	softNetName    = regexp.MustCompile(`^(rxe|siw)_net_((?:[0-9A-Za-z]|_[0-9a-f]{2})+)(__[0-9a-f]+)?$`)
	softHashedName = regexp.MustCompile(`^(rxe|siw)_h[0-9a-f]{10}$`)
	escapedByte    = regexp.MustCompile(`_[0-9a-f]{2}`)
)

// SoftName returns the kernel name for a soft device that is to have this ID. Nothing else ties a soft device in
// another network namespace to its function. The name has at most MaxUCXName characters: it is like rxe0000_3b_00_2 or
// rxe_net_eth0 where that fits, and a hash otherwise.
//
// A nonzero scope makes the name for an interface without a PCI function differ from that in other scopes.
func SoftName(id string, scope uint32) string {
	full := FullSoftName(id, scope)
	name := full
	if !strings.HasPrefix(id, "net-") {
		name = strings.Replace(full, "_", "", 1)
	}
	if len(name) <= MaxUCXName {
		return name
	}
	return fmt.Sprintf("%s_h%.5x", full[:len(rxe)], sha256.Sum256([]byte(full)))
}

// FullSoftName is the unabbreviated form of SoftName, such as rxe_0000_3b_00_2. Devices and checkpoints that have such
// a name are still recognized.
func FullSoftName(id string, scope uint32) string {
	kind := rxe
	if strings.HasSuffix(id, "-"+siw) {
		kind = siw
	}
	id = strings.TrimSuffix(id, "-"+kind)
	netdev, virtual := strings.CutPrefix(id, "net-")
	if !virtual {
		return kind + "_" + strings.NewReplacer(":", "_", ".", "_", "-", "_").Replace(id)
	}
	name := []byte(kind + "_net_")
	for _, c := range []byte(netdev) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' {
			name = append(name, c)
		} else {
			name = fmt.Appendf(name, "_%02x", c)
		}
	}
	if scope != 0 {
		name = fmt.Appendf(name, "__%x", scope)
	}
	return string(name)
}

// resolveSoftName undoes SoftName and FullSoftName. It gives the kind of device, and the ID of its interface. A hashed
// name is resolved only if that interface is on the host, or belongs to a PCI function.
func (s *scan) resolveSoftName(name string) (kind, netdevID string, ok bool) {
	if m := softPCIName.FindStringSubmatch(name); m != nil {
		return m[1], m[2] + ":" + m[3] + ":" + m[4] + "." + m[5] + strings.ReplaceAll(m[6]+m[7], "_", "-"), true
	}
	if m := softNetName.FindStringSubmatch(name); m != nil {
		return m[1], "net-" + escapedByte.ReplaceAllStringFunc(m[2], func(escape string) string {
			c, _ := hex.DecodeString(escape[1:]) // The pattern has checked it.
			return string(c)
		}), true
	}
	if m := softHashedName.FindStringSubmatch(name); m != nil {
		ids := s.listPossibleNetdevIDs()
		if i := slices.IndexFunc(ids, func(id string) bool { return SoftName(id+"-"+m[1], 0) == name }); i >= 0 {
			return m[1], ids[i], true
		}
	}
	return "", "", false
}

// listPossibleNetdevIDs returns the IDs of the host's interfaces, and those that an interface of a network function or
// of one of its SFs would have.
func (s *scan) listPossibleNetdevIDs() []string {
	var ids []string
	for id := range s.byID {
		ids = append(ids, id)
	}
	for address, function := range s.functions {
		if !strings.HasPrefix(function.Class, "02") {
			continue
		}
		ids = append(ids, address)
		for port := 2; port <= maxSoftPorts; port++ {
			ids = append(ids, fmt.Sprintf("%s-p%d", address, port))
		}
		for _, sf := range s.subfunctions(address) {
			ids = append(ids, sf.id())
		}
	}
	return ids
}
