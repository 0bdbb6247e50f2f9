package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// deviceVariables gives each library's list of devices, by the prefix of its variables.
var deviceVariables = map[string]string{
	"NCCL": "NCCL_IB_HCA", "UCX": "UCX_NET_DEVICES", "NVSHMEM": "NVSHMEM_HCA_LIST", "FI": "FI_VERBS_DEVICE_NAME",
}

// deviceList is the value of one of deviceVariables.
type deviceList struct {
	entries         []deviceEntry
	exclude, prefix bool
}

// deviceEntry is name[:port]. Port 0 is any.
type deviceEntry struct {
	text, name string
	port       int
}

// rdmaName has the forms that the kernel and rdma-core's udev rule give to devices.
var rdmaName = regexp.MustCompile(`^(mlx[45]_|bnxt_re|irdma|efa_|rdmap|rxe|siw|erdma|hfi1_|ionic_|qedr|hns_|mana_|roce[A-Za-z])`)

// parseDevices follows each library's own syntax. An empty list stands for all devices.
func parseDevices(variable, value string) deviceList {
	var l deviceList
	if variable != "FI_VERBS_DEVICE_NAME" {
		value, l.exclude = strings.CutPrefix(value, "^")
	}
	switch variable {
	case "NCCL_IB_HCA":
		var exact bool
		value, exact = strings.CutPrefix(value, "=")
		l.prefix = !exact
	case "FI_VERBS_DEVICE_NAME":
		l.prefix = true
	}
	for text := range strings.SplitSeq(value, ",") {
		fields := strings.Split(text, ":")
		entry := deviceEntry{text: text, name: fields[0]}
		if len(fields) > 1 {
			entry.port, _ = strconv.Atoi(fields[1])
		}
		if variable == "UCX_NET_DEVICES" && text == "all" {
			return deviceList{}
		}
		// UCX lists TCP interfaces too, and those have no port.
		if entry.name != "" && (variable != "UCX_NET_DEVICES" || len(fields) > 1 || rdmaName.MatchString(text)) {
			l.entries = append(l.entries, entry)
		}
	}
	return l
}

func (l deviceList) matches(entry deviceEntry, d nodereport.Visible) bool {
	return (d.Name == entry.name || l.prefix && strings.HasPrefix(d.Name, entry.name)) &&
		(entry.port <= 0 || len(d.Ports) == 0 || slices.ContainsFunc(d.Ports, func(p inventory.Port) bool { return p.Number == entry.port }))
}

func (l deviceList) selects(d nodereport.Visible) bool {
	return len(l.entries) == 0 || l.exclude != slices.ContainsFunc(l.entries, func(entry deviceEntry) bool { return l.matches(entry, d) })
}

// selects tells whether the library that reads a variable would use a device.
func (w workload) selects(variable, device string) bool {
	library, _, _ := strings.Cut(variable, "_")
	return parseDevices(deviceVariables[library], w.Env[deviceVariables[library]]).selects(nodereport.Visible{Name: device})
}

func visibleName(d nodereport.Visible) string { return d.Name }

func (e checker) deviceNames(w workload, devices []nodereport.Visible) {
	has := "the devices here: " + list(names(devices, visibleName))
	for _, variable := range []string{"NCCL_IB_HCA", "UCX_NET_DEVICES", "NVSHMEM_HCA_LIST", "FI_VERBS_DEVICE_NAME"} {
		l := parseDevices(variable, w.Env[variable])
		absent := names(where(l.entries, func(entry deviceEntry) bool {
			return !l.exclude && !slices.ContainsFunc(devices, func(d nodereport.Visible) bool { return l.matches(entry, d) })
		}), func(entry deviceEntry) string { return entry.text })
		severity, cause := Warning, fmt.Sprintf("%s names %s, which is not here", variable, list(absent))
		if !slices.ContainsFunc(devices, l.selects) {
			severity, cause = Error, variable+" selects none of the devices here, so the library fails or falls back to TCP"
		} else if len(absent) == 0 {
			continue
		}
		e.find(severity, WrongDevice, cause, fmt.Sprintf("Remove the variable, since names differ from node to node and a container with a claim "+
			"has only its own devices; or set %s=%s.", variable, spell(variable, devices)), variable+"="+w.Env[variable], has)
	}
	if disable := w.Env["NCCL_IB_DISABLE"]; disable != "" && disable != "0" {
		e.note("NCCL_IB_DISABLE=%s makes NCCL use TCP", disable)
	}
}

func spell(variable string, devices []nodereport.Visible) string {
	value := strings.Join(names(devices, func(d nodereport.Visible) string {
		if port, _ := bestPort(d); variable == "UCX_NET_DEVICES" || variable == "NVSHMEM_HCA_LIST" {
			return d.Name + ":" + strconv.Itoa(cmp.Or(port.Number, 1))
		}
		return d.Name
	}), ",")
	if variable == "NCCL_IB_HCA" {
		return "=" + value
	}
	return value
}
