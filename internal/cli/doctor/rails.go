package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	allOnRails = "the GPUs' rails hold all NICs, so a claim of the class dra.rdma stays Pending"
	// offRails names the ways out.
	offRails = "Claim GPUs and NICs together, with an AffinityClaimTemplate or, on a FollowGPUs node, the class follow.dra.rdma; " +
		"or fall back on the class rail.dra.rdma, as " +
		"deployments/examples/claim-or-rail.yaml does; or set `rails: {mode: None}` or `access: Shared` in an RDMAPolicy."
)

// railsHoldAll tells whether a node has rails, and nothing for the general classes.
func (x *index) railsHoldAll(node string) bool {
	has := func(kind string) bool {
		return slices.ContainsFunc(x.offersOn[node], func(p *published) bool {
			return p.text(v1alpha1.AttributeType) == kind && p.text(v1alpha1.AttributePool) == ""
		})
	}
	return (has(v1alpha1.TypeRail) || has(v1alpha1.TypeFollow)) && !has(v1alpha1.TypeSingle)
}

// railNotes has one note for all such nodes. It is no finding, since most GPU clusters want just that.
func (x *index) railNotes(nodes []string) []Note {
	railsOnly := where(nodes, x.railsHoldAll)
	switch len(railsOnly) {
	case 0:
		return nil
	case 1:
		return []Note{{"node " + railsOnly[0], allOnRails + " there. " + offRails}}
	}
	return []Note{{"nodes " + list(railsOnly), allOnRails + " there. " + offRails}}
}

// slowLinks compares the NICs of a node's rails, which are all of one class and so should have one rate. It also
// names a slower NIC of their kind that is on no rail, since pairing cannot always tell a bad link from a storage NIC.
func (e checker) slowLinks(n *nodereport.Node) {
	onRail := where(n.Devices, func(d nodereport.Device) bool {
		return slices.ContainsFunc(n.GPUs, func(gpu nodereport.GPU) bool { return slices.Contains(gpu.Rail, d.ID) })
	})
	fastest := 0
	for _, d := range onRail {
		fastest = max(fastest, linkRate(n, d))
	}
	var evidence []string
	for _, d := range onRail {
		rate := linkRate(n, d)
		if rate > 0 && rate < fastest {
			evidence = append(evidence, fmt.Sprintf("%s runs at %d Gb/s, and the fastest rail at %d", describe(d), rate, fastest))
		}
	}
	for _, d := range offRailPeers(n, onRail) {
		rate := linkRate(n, d)
		if rate > 0 && rate < fastest {
			evidence = append(evidence, fmt.Sprintf("%s runs at %d Gb/s and is on no rail, where its model runs at %d", describe(d), rate, fastest))
		}
	}
	if len(evidence) > 0 {
		e.find(Warning, SlowLink, "some NICs have a slower link than the fastest rail, which holds back the collectives of the GPUs that need them",
			"Check the cable, the transceiver and the switch port. If the NIC is not on the GPUs' fabric, put it in a named pool.", evidence...)
	}
}

// offRailPeers returns one device of each NIC that is in the general classes and on no rail, but has the model and the
// link layer of one that is.
func offRailPeers(n *nodereport.Node, onRail []nodereport.Device) []nodereport.Device {
	type kind struct {
		vendor, device string
		layer          inventory.LinkLayer
	}
	kindOf := func(d nodereport.Device) kind {
		port, _ := d.BestPort()
		return kind{d.PCI.Vendor, d.PCI.DeviceID, port.LinkLayer}
	}
	fabric := map[kind]bool{}
	seen := map[string]bool{}
	for _, d := range onRail {
		fabric[kindOf(d)] = true
		seen[cmp.Or(d.PF, d.ID)] = true
	}
	isGeneral := func(g nodereport.Grant) bool { return g.Type == v1alpha1.TypeSingle && g.Pool == "" }
	var peers []nodereport.Device
	for _, d := range n.Devices {
		nic := cmp.Or(d.PF, d.ID)
		if !seen[nic] && fabric[kindOf(d)] && slices.ContainsFunc(d.Grants, isGeneral) {
			seen[nic] = true
			peers = append(peers, d)
		}
	}
	return peers
}

// linkRate is 0 for a link that is down, since that reports a false rate. An idle VF has the rate of its PF.
func linkRate(n *nodereport.Node, d nodereport.Device) int {
	for _, device := range []*nodereport.Device{&d, n.Device(d.PF)} {
		if device == nil {
			continue
		}
		port, known := device.BestPort()
		if known && port.State != inventory.Down {
			return port.RateGbps
		}
	}
	return 0
}
