package migrate

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// filter is one selector on its way to a Match.
//
// The plugins compare values as exact strings, while a policy forgives letter case, prefixes and wildcards. So a value
// that could never have matched is left out. Otherwise a pool would gain devices by the migration.
type filter struct {
	scope
	// rdma is false for a selector that is only followed to keep its devices from later pools.
	rdma bool
	// impossible is true once a list has lost all of its values.
	impossible bool
}

// A conversion gives a policy's form of a value, or else says why the value never matched.
type conversion[T ~string] func(value string) (converted T, mistake string)

func keep[T ~string](f *filter, key string, values []string, convert conversion[T]) []T {
	var kept []T
	seen := map[T]bool{}
	for _, value := range values {
		if converted, mistake := convert(value); mistake != "" {
			f.never(key, value, mistake)
		} else if !seen[converted] {
			seen[converted], kept = true, append(kept, converted)
		}
	}
	f.impossible = f.impossible || len(values) > 0 && len(kept) == 0
	return kept
}

func (f *filter) never(key, value, mistake string) {
	f.warn("%s: %q never matched, and is left out: %s", key, input.Shorten(value), mistake)
}

var (
	looseHex     = regexp.MustCompile(`^(?:0x)?([0-9a-f]{1,4})$`)
	idPair       = regexp.MustCompile(`^[0-9a-f]{4}:[0-9a-f]{4}$`)
	looseAddress = regexp.MustCompile(`^(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)
	driverName   = regexp.MustCompile(`^[-a-z0-9_.]{1,64}$`)
	netdevName   = regexp.MustCompile(`^[^\s/:\x00]{1,15}$`)
	ibdevName    = regexp.MustCompile(`^(mlx[45]_(bond_)?|irdma|bnxt_re|rxe|siw|efa_|hfi1_)[0-9]+$`)
	// systemd writes a PCI domain with a capital P.
	usualCase = regexp.MustCompile(`^([a-z]{2}P[0-9])?[^A-Z]*$`)
)

func tidy(value string) string { return strings.ToLower(strings.TrimSpace(value)) }

// exactly accepts a value only in the kernel's spelling.
func exactly[T ~string](value, spelling string) (T, string) {
	if value != spelling {
		return "", fmt.Sprintf("the plugin compares it as text, so write %q", spelling)
	}
	return T(value), ""
}

func pciID(value string) (v1alpha1.HexID, string) {
	digits := looseHex.FindStringSubmatch(tidy(value))
	switch {
	case digits != nil:
		return exactly[v1alpha1.HexID](value, fmt.Sprintf("%04s", digits[1]))
	case looseAddress.MatchString(tidy(value)):
		return "", "it is a PCI address, where an ID such as 1017 belongs; the SR-IOV plugin takes addresses under pciAddresses"
	case idPair.MatchString(tidy(value)):
		return "", "the vendor ID and the device ID go under separate keys"
	}
	return "", "this key takes PCI IDs of four hexadecimal digits, as lspci -nn shows them, and no names"
}

func pciAddress(value string) (v1alpha1.PCIAddress, string) {
	parts := looseAddress.FindStringSubmatch(tidy(value))
	if parts == nil {
		return "", "it is not a PCI address, such as 0000:3b:00.2"
	}
	return exactly[v1alpha1.PCIAddress](value, fmt.Sprintf("%04s:%s", strings.TrimLeft(parts[1], "0"), parts[2]))
}

func rootDevice(value string) (v1alpha1.PCIAddress, string) {
	return pciAddress(strings.ToLower(value))
}

// pciDrivers maps RDMA modules to the PCI drivers that they sit on.
var pciDrivers = map[string]string{
	"mlx5_ib": "mlx5_core", "mlx5": "mlx5_core", "mlx5_en": "mlx5_core", "mlx5e": "mlx5_core", "mlx5-core": "mlx5_core",
	"mlx4_ib": "mlx4_core", "mlx4": "mlx4_core", "mlx4_en": "mlx4_core",
	"bnxt_re": "bnxt_en", "qedr": "qede", "iw_cxgb4": "cxgb4", "irdma": "ice, i40e or iavf", "i40iw": "i40e",
	"ionic_rdma": "ionic", "mana_ib": "mana", "ib_ipoib": "mlx5_core",
}

func (f *filter) driver(value string) (string, string) {
	name := tidy(value)
	switch {
	case pciDrivers[name] != "":
		return "", "this key takes the driver of the PCI function, which is " + pciDrivers[name]
	case slices.Contains([]string{"rxe", "rdma_rxe", "siw"}, name):
		return "", "this key takes the driver of the PCI function, not that of a soft device"
	case !driverName.MatchString(name):
		return "", "it is not the name of a driver"
	case f.rdma && slices.Contains([]string{"vfio-pci", "igb_uio", "uio_pci_generic"}, name):
		return "", "a function that is bound to this driver has no RDMA device"
	}
	return exactly[string](value, name)
}

func linkLayer(value string) (string, string) {
	switch value {
	case "ether":
		return "Ethernet", ""
	case "infiniband":
		return "InfiniBand", ""
	}
	return "", `the link types of RDMA devices are "ether" and "infiniband", in lower case`
}

func (f *filter) pkey(value string) (v1alpha1.HexID, string) {
	digits := looseHex.FindStringSubmatch(tidy(value))
	if digits == nil {
		return "", "it is not a partition key, such as 0x8001"
	}
	f.note("pKeys now match with or without the membership bit, and anywhere in the table: 0x8001 also matches a device with 0x0001 at index 1.")
	return exactly[v1alpha1.HexID](value, fmt.Sprintf("0x%04s", digits[1]))
}

func acpiIndex(value string) (string, string) {
	index, err := strconv.ParseUint(strings.TrimSpace(value), 10, 32)
	if err != nil {
		return "", "it is not a decimal number"
	}
	return exactly[string](value, strconv.FormatUint(index, 10))
}

func interfaceName(value string) (string, string) {
	switch {
	case looseAddress.MatchString(tidy(value)):
		return "", "it is a PCI address, where the name of an interface belongs"
	case strings.ContainsAny(value, "*?"):
		return "", "the plugin has no wildcards, though a policy does"
	case !netdevName.MatchString(value):
		return "", "it is not the name of an interface, which has 1 to 15 characters and no spaces"
	}
	return value, ""
}

func (f *filter) pfName(value string) (string, string) {
	if ibdevName.MatchString(value) {
		f.warn("%q looks like an RDMA device, but pfNames takes network interfaces", value)
	}
	if f.rdma {
		f.note("pfNames now match any interface of a PF. The plugin knew only the first, which matters on a card " +
			"with two ports on one PCI function.")
	}
	return interfaceName(value)
}

func (f *filter) ifName(value string) (string, string) {
	name, mistake := interfaceName(value)
	switch {
	case mistake != "":
		return "", mistake
	case ibdevName.MatchString(name):
		f.warn("%q looks like an RDMA device, but the plugin selects by network interface", name)
	case len(name) == 4 && looseHex.MatchString(name):
		f.warn("%q looks like a PCI ID, but is taken as the name of an interface: IDs go under selectors.deviceIDs", name)
	case strings.HasPrefix(name, "bond"):
		f.warn("%q looks like a bond. The plugin matched only the interfaces in it, but the policy matches the bond too", name)
	case strings.Contains(name, "."):
		f.warn("%q looks like a VLAN or an IPoIB child, which never matches: name the interface beneath it", name)
	case !usualCase.MatchString(name):
		f.warn("%q matched only in this letter case, but the policy matches it in any", name)
	}
	f.note("Interface names now match any interface of a PCI function, and its bond. The shared plugin knew only the first, " +
		"which matters on a card with two ports on one function.")
	return name, ""
}
