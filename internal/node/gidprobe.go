package node

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// gidProbe finds out whether pods can use the host's RoCE GIDs. The kernel's own ib_core lets them. NVIDIA's shows
// zeros for a GID outside the network namespace of its interface, and refuses to send from it.
type gidProbe struct {
	root string
	// asPod calls read with the root of what a pod without an interface sees.
	asPod func(read func(root string) error) error

	// known is true while hidden is the answer for the ib_core that module describes.
	known, hidden bool
	module        fs.FileInfo
}

func newGIDProbe(root, podRoot string) *gidProbe {
	probe := &gidProbe{root: root}
	switch {
	case Live(root):
		probe.asPod = func(read func(string) error) error {
			return netns.LookInNew(func() error { return read("/") })
		}
	case podRoot != "":
		probe.asPod = func(read func(string) error) error { return read(podRoot) }
	}
	return probe
}

// hostGIDsHidden probes once each time that ib_core is loaded.
func (g *gidProbe) hostGIDsHidden(host *inventory.Host) (bool, error) {
	if host.Exclusive || g.asPod == nil {
		return false, nil
	}
	module, _ := os.Stat(filepath.Join(g.root, "sys/module/ib_core")) // Nil if it is built in.
	if g.known && (module == nil || os.SameFile(module, g.module)) {
		return g.hidden, nil
	}
	g.known = false
	for _, d := range host.Devices {
		port, _ := d.BestPort()
		gid, found := port.BestGID()
		if !found || d.Soft != "" || !offer.IsRoCE(d) {
			continue
		}
		var shown bool
		err := g.asPod(func(root string) (err error) {
			shown, err = showsGID(root, d.Name, gid.Address)
			return err
		})
		if err != nil {
			return false, fmt.Errorf("find out whether pods can use the host's GIDs on %s: %w", offer.Describe(d), err)
		}
		// Its address may have gone since the scan.
		stillThere, _ := showsGID(g.root, d.Name, gid.Address)
		if stillThere {
			g.known, g.hidden, g.module = true, !shown, module
			return g.hidden, nil
		}
	}
	return false, nil
}

func showsGID(root, device string, address netip.Addr) (bool, error) {
	ports, err := inventory.ReadPorts(root, device, address)
	return slices.ContainsFunc(ports, func(port inventory.Port) bool {
		return slices.ContainsFunc(port.GIDs, func(gid inventory.GID) bool { return gid.Address == address })
	}), err
}
