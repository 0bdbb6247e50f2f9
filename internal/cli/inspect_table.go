package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// matrixWidth is how many NICs stand side by side in the distance matrix.
const matrixWidth = 12

const matrixLegend = `* marks a GPU's rail. In nvidia-smi topo -m, switch is PIX or PXB, root is PHB, numa is NODE and system is SYS.
GPUs are in the order of their PCI addresses, and a NIC stands for its VFs too.
`

// text is the form for people. Its sections are apart by an empty line.
func (r *inspection) text() string {
	sections := []string{r.summary(), r.deviceTable(), r.faults(), r.degraded(), r.idleRules(), r.virtualFunctions(), r.softRoCE(), r.railTable(), r.tickets(), r.matrix()}
	return strings.Join(slices.DeleteFunc(sections, func(s string) bool { return s == "" }), "\n")
}

func (r *inspection) summary() string {
	var rows [][]string
	if r.source != "" {
		rows = append(rows, []string{"Devices of:", r.source})
	}
	rows = append(rows, []string{"Policy:", cmp.Or(r.Policy, "none, so the defaults apply")})
	if len(r.Devices) == 0 {
		return formatTable(rows)
	}
	rows = append(rows, []string{"Netns mode:", r.NetnsMode})
	if !r.RDMACM {
		rows = append(rows, []string{"rdma_cm:", "missing: load the rdma_ucm module for programs that connect by IP address"})
	}
	if m := r.MLX5; m != nil {
		text := m.Origin
		if m.Version != "" {
			text += ", version " + m.Version
		}
		rows = append(rows, []string{"mlx5 module:", text})
	}
	return formatTable(rows)
}

func (r *inspection) deviceTable() string {
	if len(r.Devices) == 0 {
		return "No RDMA devices. If the host has an RDMA NIC, load its module, such as mlx5_ib. " +
			"If not, spec.softRoCE in an RDMAPolicy creates soft ones.\n" + r.elsewhere
	}
	rows := [][]string{{"DEVICE", "PCI", "FUNCTION", "INTERFACE", "LINK", "STATE", "GBPS", "NUMA", "GID", "DEVX", "OFFERED"}}
	for _, d := range r.Devices {
		state, gid, rate, devx := string(d.PortState), string(d.GID), "", ""
		if d.Hidden {
			state = "in a pod"
		}
		if d.GIDIndex != nil {
			gid += fmt.Sprintf(" (%d)", *d.GIDIndex)
		}
		if d.RateGbps > 0 {
			rate = strconv.Itoa(d.RateGbps)
		}
		if d.DEVX != nil {
			devx = map[bool]string{true: "yes", false: "no"}[*d.DEVX]
		}
		rows = append(rows, []string{d.IBDev, d.PCIAddress, string(d.Function), strings.Join(d.Netdevs, ","),
			string(d.LinkLayer), state, rate, optionalNumber(d.NUMANode), gid, devx, d.offeredAs()})
	}
	return formatTable(rows)
}

func optionalNumber(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}

func (d inspectedDevice) offeredAs() string {
	if !d.Offered {
		return "no: " + d.Reason
	}
	var parts []string
	for _, o := range d.Offers {
		parts = append(parts, o.Access)
		switch o.Type {
		case v1alpha1.TypeSingle:
		case v1alpha1.TypeFollow:
			parts = append(parts, "follows its GPU")
		default:
			parts = append(parts, "in a "+o.Type)
		}
		if o.Rule != "" {
			parts = append(parts, "rule "+o.Rule)
		}
		if o.Pool != "" {
			parts = append(parts, "pool "+o.Pool)
		}
	}
	for _, subnet := range d.Subnets {
		parts = append(parts, "subnet "+subnet)
	}
	var once []string
	for _, part := range parts {
		if !slices.Contains(once, part) {
			once = append(once, part)
		}
	}
	return cmp.Or(strings.Join(once, ", "), "yes") // An older plugin does not say how.
}

func (r *inspection) faults() string {
	var rows [][]string
	for _, d := range r.Devices {
		if d.Offered && d.Fault != "" {
			rows = append(rows, []string{d.IBDev, d.Fault})
		}
	}
	if len(rows) == 0 {
		return ""
	}
	return "Offered as unhealthy, so the chart's DeviceClasses pass them over:\n" + formatTable(rows)
}

func (r *inspection) degraded() string {
	var rows [][]string
	for _, d := range r.Devices {
		if d.Degraded != "" {
			rows = append(rows, []string{d.IBDev, d.Degraded, d.DegradedCause})
		}
	}
	if len(rows) == 0 {
		return ""
	}
	return "Degraded:\n" + formatTable(rows)
}

func (r *inspection) idleRules() string {
	if len(r.IdleRules) == 0 {
		return ""
	}
	return "Rules that apply to no device here: " + printable(strings.Join(r.IdleRules, ", ")) + ".\n"
}

func (r *inspection) softRoCE() string {
	switch {
	case !r.wantSoftRoCE:
		return ""
	case len(r.SoftRoCE) == 0 && r.Node != "":
		return ""
	case len(r.SoftRoCE) == 0:
		return "Soft-RoCE: the policy matches no Ethernet interface that lacks an RDMA device.\n"
	}
	return "Soft-RoCE: the plugin would create an rxe device on " + printable(strings.Join(r.SoftRoCE, ", ")) + ".\n"
}

func (r *inspection) railTable() string {
	rails := slices.Concat(r.Rails, r.RailsNotOffered)
	switch {
	case len(r.GPUs) == 0:
		return ""
	case r.railsOff:
		return "No rails: the policy has rails.mode: None.\n"
	case len(rails) == 0:
		return "No rails: the GPUs need a NIC that is offered, and in no pool or bundle.\n"
	}
	slices.SortFunc(rails, func(a, b inspectedRail) int { return cmp.Compare(a.Index, b.Index) })
	rows := [][]string{{"RAIL", "GPU", "NICS", "DISTANCE", "OFFERED"}}
	for _, rail := range rails {
		offered := "yes"
		if rail.Reason != "" {
			offered = "no: " + rail.Reason
		}
		rows = append(rows, []string{strconv.Itoa(rail.Index), rail.GPU, strings.Join(rail.IBDevs, ","), rail.Distance, offered})
	}
	return formatTable(rows)
}

func (r *inspection) tickets() string {
	f := r.Follow
	if f == nil {
		return ""
	}
	text := fmt.Sprintf("FollowGPUs: a pod gets the rails of its device-plugin GPUs through the class %s. Tickets: %d, or %d for each GPU.\n",
		v1alpha1.ClassFollow, f.Tickets, f.PodsPerGPU)
	switch {
	case f.Problem != "":
		return text + printable(f.Problem) + ".\n"
	case len(r.GPUs) == 0:
		return text + "The host has no GPU. Name one that is neither NVIDIA's nor AMD's in rails.accelerators.\n"
	case f.Tickets > 0 && len(r.Rails) < len(r.GPUs):
		return text + "A pod waits if kubelet gives it a GPU whose rail is not offered.\n"
	}
	return text
}

func (r *inspection) matrix() string {
	if len(r.GPUs) == 0 || len(r.nics) == 0 {
		return ""
	}
	onRail := map[string][]string{}
	for _, rail := range r.Rails {
		onRail[rail.GPU] = rail.IBDevs
	}
	var blocks []string
	for nics := range slices.Chunk(r.nics, matrixWidth) {
		rows := [][]string{{"GPU", "PCI", "NUMA"}}
		for _, nic := range nics {
			rows[0] = append(rows[0], nic.ibdevs[0])
		}
		for i, gpu := range r.GPUs {
			row := []string{"GPU" + strconv.Itoa(i), gpu.PCIAddress, optionalNumber(gpu.NUMANode)}
			for _, nic := range nics {
				cell := gpu.Distances[nic.address]
				if slices.ContainsFunc(onRail[gpu.PCIAddress], func(name string) bool { return slices.Contains(nic.ibdevs, name) }) {
					cell += "*"
				}
				row = append(row, cell)
			}
			rows = append(rows, row)
		}
		blocks = append(blocks, formatTable(rows))
	}
	return strings.Join(blocks, "\n") + matrixLegend
}
