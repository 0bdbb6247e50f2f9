package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// vfEntry is one of spec.virtualFunctions.
type vfEntry struct {
	matcher matcher
	count   int
}

func newVFEntry(v v1alpha1.VirtualFunctions) vfEntry {
	return vfEntry{newMatcher(v.Match), int(v.Count)}
}

func digestOf(source *v1alpha1.RDMAPolicy) string {
	encoded, _ := json.Marshal([]any{source.Name, source.Spec}) // It has been validated.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}

// VirtualFunctions tells whether the policy asks for any VFs.
func (p *Policy) VirtualFunctions() bool { return len(p.vfs) > 0 }

// WantsVFs is the count of the first entry that matches a PF, or 0. It takes the PF's interfaces, the bonds that those
// are in, and its RDMA devices, any of which it may lack.
func (p *Policy) WantsVFs(pf inventory.PCIFunction, netdevs []inventory.Netdev, bonds []string, devices []inventory.Device) int {
	s := subject{Hardware: inventory.Hardware{Function: inventory.PF, PCI: pf, Index: -1}}
	s.netdevs = append(s.netdevs, bonds...)
	for _, n := range netdevs {
		s.netdevs = append(s.netdevs, n.Name)
		s.layers = append(s.layers, string(n.LinkLayer))
	}
	for _, d := range devices {
		own := deviceSubject(d)
		s.netdevs = append(s.netdevs, own.netdevs...)
		s.layers = append(s.layers, own.layers...)
		s.pkeys = append(s.pkeys, own.pkeys...)
	}
	for _, entry := range p.vfs {
		if entry.matcher.matches(s) {
			return entry.count
		}
	}
	return 0
}
