package nodereport

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// View is what one network namespace shows.
type View struct {
	// Interfaces has every interface. Their addresses are known only if Addressed is true.
	Interfaces map[string][]netip.Prefix `json:"interfaces,omitempty"`
	Addressed  bool                      `json:"addressed,omitempty"`
	// Devices are those that `rdma link` lists there.
	Devices []Visible             `json:"devices,omitempty"`
	RDMACM  *inventory.CharDevice `json:"rdmaCM,omitempty"`
}

// Visible is an RDMA device as a network namespace shows it.
type Visible struct {
	Name  string                `json:"name"`
	Verbs *inventory.CharDevice `json:"verbs,omitempty"`
	IWARP bool                  `json:"iwarp,omitempty"`
	// Ports are read only for the devices that were asked for.
	Ports []inventory.Port `json:"ports,omitempty"`
}

// ReadView reads the sysfs under root. addresses is nil if they are unknown. GID tables are long, so only the
// devices that pass detailed get their Ports. It starts no goroutine, as attach.Look demands.
func ReadView(root string, addresses map[string][]netip.Prefix, detailed func(Visible) bool) (*View, error) {
	class := filepath.Join(root, "sys/class")
	v := &View{Interfaces: map[string][]netip.Prefix{}, Addressed: addresses != nil}
	interfaces, netErr := os.ReadDir(class + "/net")
	devices, err := os.ReadDir(class + "/infiniband")
	for _, err := range []error{netErr, err} {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	for _, i := range interfaces {
		v.Interfaces[i.Name()] = addresses[i.Name()]
	}
	if _, err := os.Stat(class + "/misc/rdma_cm"); err == nil {
		v.RDMACM = &inventory.CharDevice{Name: "rdma_cm"}
	}
	for _, entry := range devices {
		// A device that goes away meanwhile is left without a node or without ports, which is true of it.
		d := Visible{Name: entry.Name()}
		d.Verbs, _, _, _ = inventory.CharDevices(root, d.Name)
		kind, _ := os.ReadFile(filepath.Join(class, "infiniband", d.Name, "node_type"))
		d.IWARP = strings.Contains(string(kind), "RNIC")
		if detailed(d) {
			d.Ports, _ = inventory.ReadPorts(root, d.Name)
		}
		v.Devices = append(v.Devices, d)
	}
	return v, nil
}

// Device returns the device with this name, or nil.
func (v *View) Device(name string) *Visible {
	if i := slices.IndexFunc(v.Devices, func(d Visible) bool { return d.Name == name }); i >= 0 {
		return &v.Devices[i]
	}
	return nil
}

// Owns tells whether a GID belongs to an interface of this namespace. The kernel lists the GIDs of all namespaces,
// and interface names repeat among them, so the address decides wherever it is known.
func (v *View) Owns(gid inventory.GID) bool {
	addresses, exists := v.Interfaces[gid.Netdev]
	return exists && (!v.Addressed || slices.ContainsFunc(addresses, func(p netip.Prefix) bool { return p.Addr() == gid.Address }))
}
