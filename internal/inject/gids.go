package inject

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Left alone, each library sends from the first GID that fits, which on a shared NIC is the host's or a neighbour's.

// ErrAddressUnknown means that a container's variables name an address which only the attach can tell.
var ErrAddressUnknown = errors.New("its addresses are not known yet")

// MixError means that no setting keeps NCCL on the right GID of all of a container's devices.
type MixError struct{ sources []string }

func (e *MixError) Error() string {
	return fmt.Sprintf("NCCL takes one GID index for all devices, and would send from another's address, since none suits these: %s. "+
		"Have the RDMAPolicy give the container an interface on all its RoCE devices or on none, or set its variables yourself: "+
		"environment: false in a claim's DeviceConfig leaves out that claim's devices", strings.Join(e.sources, "; "))
}

// chooseGIDs sets the variables that make libraries send from the right GID of each device. unlisted are the
// container's devices whose claims have turned variables off.
func chooseGIDs(env map[string]string, devices, unlisted []device, target Target) error {
	ownsAll := !slices.ContainsFunc(devices, func(d device) bool { return !d.hasOwnAddress() })
	if index, common := findCommonGIDIndex(devices); common && ownsAll {
		setGIDIndex(env, index, "RDMA_GID_INDEX", "NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX")
		if index <= math.MaxUint8 { // With a higher one libfabric would not load its provider at all.
			setGIDIndex(env, index, "FI_VERBS_GID_IDX")
		}
		return nil
	}
	roce := filterRoCE(devices)
	if target.HostNetwork || !slices.ContainsFunc(roce, device.servesPodAddresses) {
		return nil
	}
	var unknown error
	if slices.ContainsFunc(roce, func(d device) bool { return d.hasOwnAddress() && len(d.ownAddresses()) == 0 }) {
		unknown = ErrAddressUnknown
	}
	setUCXSubnets(env, roce, unlisted)
	if chooseNCCLGID(env, roce) || slices.ContainsFunc(target.Env, ncclGIDSetting.MatchString) {
		return unknown
	}
	mix := &MixError{}
	for _, d := range roce {
		mix.sources = append(mix.sources, d.describeSource())
	}
	return errors.Join(mix, unknown)
}

func filterRoCE(devices []device) []device {
	return slices.DeleteFunc(slices.Clone(devices), func(d device) bool { return !offer.IsRoCE(d.Device) })
}

func setGIDIndex(env map[string]string, index int, names ...string) {
	for _, name := range names {
		env[name] = strconv.Itoa(index)
	}
}

// findCommonGIDIndex returns the index at which every device has the GID that the pod should send from.
func findCommonGIDIndex(devices []device) (index int, common bool) {
	var all []int
	for _, d := range devices {
		// Each leg of a bond lists the addresses of all the bond's children, so the first interface serves them all.
		if d.Device.Bond != "" && slices.ContainsFunc(devices, func(other device) bool {
			return other.Device.Bond == d.Device.Bond && other.firstInterfaceIndex() < d.firstInterfaceIndex()
		}) {
			continue
		}
		indexes := d.sourceIndexes()
		if len(indexes) == 0 {
			return 0, false
		}
		all = append(all, indexes...)
	}
	return all[0], slices.Min(all) == slices.Max(all)
}

// setUCXSubnets names each source address exactly. UCX would apply an index to InfiniBand devices too.
func setUCXSubnets(env map[string]string, roce, unlisted []device) {
	var subnets []string
	needsLinkLocal := len(filterRoCE(unlisted)) > 0
	for _, d := range roce {
		addresses := d.sourceAddresses()
		for _, address := range addresses {
			subnets = append(subnets, netip.PrefixFrom(address, address.BitLen()).String())
		}
		needsLinkLocal = needsLinkLocal || len(addresses) == 0 || len(d.Device.Ports) > 1
	}
	if len(subnets) == 0 {
		return
	}
	// UCX does not start if any port has no GID in the list. It takes a link-local one last.
	if needsLinkLocal {
		subnets = append(subnets, "fe80::/64")
	}
	env["UCX_IB_ROCE_SUBNETS"] = strings.Join(subnets, ",")
}

// chooseNCCLGID also serves NVSHMEM, which has the same settings. It reports whether their choice is then safe.
func chooseNCCLGID(env map[string]string, roce []device) bool {
	ipv6 := !slices.ContainsFunc(roce, func(d device) bool { return slices.ContainsFunc(d.sourceAddresses(), netip.Addr.Is4) }) &&
		slices.ContainsFunc(roce, func(d device) bool { return len(d.sourceAddresses()) > 0 })
	inFamily := func(address netip.Addr) bool { return address.Is6() == ipv6 }
	index, common := findCommonGIDIndex(roce)
	addresses := roce[0].sourceAddresses()
	switch {
	case len(roce) == 1 && len(roce[0].sourceIndexes()) == 1 && len(addresses) > 0:
		// Unlike an index, one exact address cannot affect an InfiniBand device beside it.
		address := addresses[slices.IndexFunc(addresses, inFamily)]
		exact := netip.PrefixFrom(address, address.BitLen()).String()
		env["NCCL_IB_ADDR_RANGE"], env["NVSHMEM_IB_ADDR_RANGE"] = exact, exact
	case common:
		setGIDIndex(env, index, "NCCL_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX")
		return true
	case slices.ContainsFunc(roce, func(d device) bool { return !d.isFirstGIDSafe(inFamily) }):
		return false
	}
	if ipv6 {
		env["NCCL_IB_ADDR_FAMILY"], env["NVSHMEM_IB_ADDR_FAMILY"] = "AF_INET6", "AF_INET6"
	}
	return true
}

// isFirstGIDSafe reports whether the device's first GID of an address family is sure to be the one to send from.
func (d device) isFirstGIDSafe(inFamily func(netip.Addr) bool) bool {
	switch {
	case d.hasOwnAddress() && d.Grant.Interface.Child():
		return !prepared.Want{Device: d.Device, Interface: prepared.Interface(d.Grant.Interface)}.SharesGIDTable()
	case d.hasOwnAddress():
		return d.Grant.Dedicated()
	case !d.Grant.Interface.Child() || !d.Grant.Addressed():
		return true
	}
	// Neighbours have addresses here. The host's own entries are in order, so none lies before one that has no gap below it.
	return !slices.ContainsFunc(d.Device.Ports, func(port inventory.Port) bool {
		gid, _ := port.BestGID()
		return !offer.HasAddress(gid) || !inFamily(gid.Address) || slices.Index(port.GIDs, gid) != gid.Index
	})
}

// hasOwnAddress is also true before the attach, for an interface that is going to get an address.
func (d device) hasOwnAddress() bool {
	return slices.ContainsFunc(d.links, func(l prepared.Link) bool { return l.GIDIndex != nil || len(l.Addresses) > 0 })
}

func (d device) ownAddresses() []netip.Addr {
	var addresses []netip.Addr
	for _, l := range d.links {
		for _, prefix := range l.Addresses {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

// servesPodAddresses tells whether the device's GID table has, or may get, the address of this pod or of a neighbour.
func (d device) servesPodAddresses() bool { return d.hasOwnAddress() || d.Grant.Interface.Child() }

// hostGIDs returns the host's best GID on each port that has an address.
func (d device) hostGIDs() []inventory.GID {
	var gids []inventory.GID
	for _, port := range d.Device.Ports {
		if gid, _ := port.BestGID(); offer.HasAddress(gid) {
			gids = append(gids, gid)
		}
	}
	return gids
}

// sourceAddresses are those that the pod should send from: its own, or else the host's.
func (d device) sourceAddresses() []netip.Addr {
	if d.hasOwnAddress() {
		return d.ownAddresses()
	}
	var addresses []netip.Addr
	for _, gid := range d.hostGIDs() {
		addresses = append(addresses, gid.Address)
	}
	return addresses
}

// sourceIndexes has the GID index of each interface that the pod should send from. It is empty if any has none.
func (d device) sourceIndexes() []int {
	var indexes []int
	if !d.hasOwnAddress() {
		for _, gid := range d.hostGIDs() {
			indexes = append(indexes, gid.Index)
		}
		return indexes
	}
	for _, l := range d.links {
		if l.GIDIndex == nil {
			return nil
		}
		indexes = append(indexes, *l.GIDIndex)
	}
	return indexes
}

func (d device) describeSource() string {
	indexes := d.sourceIndexes()
	switch {
	case len(indexes) == 0:
		return d.Device.Name + " has no address"
	case d.hasOwnAddress():
		return fmt.Sprintf("%s has the pod's address at index %d", d.Device.Name, indexes[0])
	}
	return fmt.Sprintf("%s has the host's address at index %d", d.Device.Name, indexes[0])
}
