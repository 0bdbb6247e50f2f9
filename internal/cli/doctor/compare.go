package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// allReports includes those of the nodes that are only there to compare with.
func (x *index) allReports() map[string]*nodereport.Node {
	all := map[string]*nodereport.Node{}
	maps.Copy(all, x.Peers)
	maps.Copy(all, x.Reports)
	return all
}

// kindOf is the same for like nodes. The number of GPUs is rounded up to a power of two, so that a node which has lost
// one stays with its kind.
func kindOf(n *nodereport.Node) string {
	models := sorted(names(n.GPUs, func(gpu nodereport.GPU) string { return gpu.Model }))
	return fmt.Sprint(n.Machine, models, bits.Len(uint(max(len(n.GPUs)-1, 0))))
}

// physical is the device of a VF's or SF's PF, if the node has one, and otherwise the device itself.
func physical(n *nodereport.Node, d nodereport.Device) nodereport.Device {
	if pf := n.Device(d.PF); pf != nil {
		return *pf
	}
	return d
}

// positions are the places at which like nodes should have a NIC just like this one: its address and, since the
// addresses of VMs may differ, its rail.
func positions(n *nodereport.Node, kind string, d nodereport.Device) []string {
	nic := physical(n, d)
	model := fmt.Sprintf("%s %s:%s %s %s", kind, nic.PCI.Vendor, nic.PCI.DeviceID, nic.Soft, layerOf(d))
	all := []string{model + " at " + cmp.Or(d.PF, d.ID)}
	rail := slices.IndexFunc(n.GPUs, func(gpu nodereport.GPU) bool { return slices.Contains(gpu.Rail, d.ID) })
	if rail >= 0 {
		all = append(all, model+" on rail "+strconv.Itoa(rail))
	}
	return all
}

// reading is one property of one device.
type reading struct {
	node, device string
	// Readings agree if they have one value. A higher rank is better. text is the value for people.
	value, text string
	rank        int
}

// trait is a property in which some devices should agree.
type trait struct {
	check      Check
	cause, fix string
	// read gives no value for a device of which it is unknown, or does not matter.
	read func(n *nodereport.Node, d nodereport.Device) reading
	// onlyLess is true if having more than the others is no fault.
	onlyLess bool
	// onWire is true for a setting that the two ends of a connection must agree on, whatever their machines are.
	onWire bool
}

var traits = []trait{
	{
		check: MTUMismatch, read: readMTU, onWire: true,
		cause: "the MTU differs from that of peers, so connections fall back to the smaller one, or stall with \"transport retry counter exceeded\"",
		fix:   "Give all ends and the switch ports one MTU: `ip link set NAME mtu N` in the hosts' network configuration, and any `interface.mtu` in their RDMAPolicies.",
	},
	{
		check: SlowLink, read: readRate, onlyLess: true,
		cause: "a NIC has a slower link than it has on like nodes, which holds back every job that includes it",
		fix:   "Check the cable, the transceiver and the speed that the switch port is set to.",
	},
	{
		check: FirmwareMismatch, read: readFirmware,
		cause: "a NIC has other firmware than it has on like nodes, so its defaults and its faults may differ",
		fix:   "Bring the nodes to one version with the vendor's tool, and reboot them. Nothing is wrong while an update is being rolled out.",
	},
}

// roceHeaders is what the kernel takes off an interface's MTU before it rounds down to an InfiniBand one.
const roceHeaders = 96

// readMTU gives the largest payload of a RoCE packet, so 9000 and 9216 agree.
func readMTU(_ *nodereport.Node, d nodereport.Device) reading {
	if !offer.IsRoCE(d.Device) || d.MTU < 256+roceHeaders || d.State != inventory.Active {
		return reading{}
	}
	payload := min(1<<(bits.Len(uint(d.MTU-roceHeaders))-1), 4096)
	return reading{device: describe(d), value: strconv.Itoa(payload), rank: payload, text: fmt.Sprintf("MTU %d (%d for RoCE)", d.MTU, payload)}
}

func readRate(n *nodereport.Node, d nodereport.Device) reading {
	nic := physical(n, d)
	rate := linkRate(n, nic)
	if rate == 0 {
		return reading{}
	}
	return reading{device: describe(nic), value: strconv.Itoa(rate), rank: rate, text: fmt.Sprintf("%d Gb/s", rate)}
}

// readFirmware leaves out a VF without a PF, whose firmware is its cloud's affair.
func readFirmware(n *nodereport.Node, d nodereport.Device) reading {
	nic := physical(n, d)
	if nic.Function != inventory.PF || nic.Soft != "" {
		return reading{}
	}
	return reading{device: describe(nic), value: nic.Firmware, text: "firmware " + nic.Firmware}
}

// onFabric starts the key of the devices of one subnet. It sorts before every position.
const onFabric = "\x00"

// groups sorts the readings of all offered devices into those that should agree.
func (t trait) groups(reports map[string]*nodereport.Node) map[string][]reading {
	groups := map[string][]reading{}
	for _, name := range slices.Sorted(maps.Keys(reports)) {
		n := reports[name]
		kind := kindOf(n)
		for _, d := range where(n.Devices, nodereport.Device.Offered) {
			r := t.read(n, d)
			if r.value == "" {
				continue
			}
			r.node = name
			keys := positions(n, kind, d)
			if t.onWire && d.Fabric != "" {
				keys = append(keys, onFabric+d.Fabric)
			}
			for _, key := range keys {
				if t.onWire {
					key += fmt.Sprint("\n", slices.Sorted(slices.Values(d.VLANs)))
				}
				groups[key] = append(groups[key], r)
			}
		}
	}
	return groups
}

// usual gives the reading that most nodes have, and those nodes. A tie goes against the node named loser, and then to
// the better reading.
func usual(readings []reading, loser string) (reading, []string) {
	nodes := map[string][]string{}
	for _, r := range readings {
		nodes[r.value] = append(nodes[r.value], r.node)
	}
	votes := map[string]int{}
	for value := range nodes {
		nodes[value] = sorted(nodes[value])
		votes[value] = 2 * len(nodes[value])
		if slices.Contains(nodes[value], loser) {
			votes[value]--
		}
	}
	best := slices.MaxFunc(readings, func(a, b reading) int {
		return cmp.Or(cmp.Compare(votes[a.value], votes[b.value]), cmp.Compare(a.rank, b.rank), cmp.Compare(a.value, b.value))
	})
	return best, nodes[best.value]
}

// outliers gives the evidence against each node, with each device once.
func (t trait) outliers(reports map[string]*nodereport.Node, only string) map[string][]string {
	evidence := map[string][]string{}
	named := map[[2]string]bool{}
	groups := t.groups(reports)
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		common, nodes := usual(groups[key], only)
		peers := "the like NIC has"
		if fabric, ok := strings.CutPrefix(key, onFabric); ok {
			subnet, _, _ := strings.Cut(fabric, "\n")
			peers = "NICs in " + subnet + " have"
		}
		for _, r := range groups[key] {
			device := [2]string{r.node, r.device}
			if r.value == common.value || t.onlyLess && r.rank > common.rank || named[device] {
				continue
			}
			named[device] = true
			evidence[r.node] = append(evidence[r.node], fmt.Sprintf("%s has %s, and %s %s on %s", r.device, r.text, peers, common.text, strings.Join(atMost(4, nodes), ", ")))
		}
	}
	return evidence
}

// compareNodes reports what sets a node apart from its like. If only is not empty, it reports on that node alone.
func (e checker) compareNodes(x *index, only string) {
	reports := x.allReports()
	for _, t := range traits {
		evidence := t.outliers(reports, only)
		for _, f := range e.Findings { // The node's own checks may have named the device already.
			if node, ok := strings.CutPrefix(f.Subject, "node "); ok && f.Check == t.check {
				evidence[node] = slices.DeleteFunc(evidence[node], func(line string) bool {
					device, _, _ := strings.Cut(line, " has ")
					return slices.ContainsFunc(f.Evidence, func(known string) bool { return strings.HasPrefix(known, device) })
				})
			}
		}
		e.findOnNodes(t.check, t.cause, t.fix, evidence, only)
	}
	e.findOnNodes(MissingRails, "there are fewer rails, or fewer NICs on them, than on like nodes, so jobs do not fit or GPUs share a NIC",
		"`kubectl rdma inspect node NAME` says why a NIC is not offered. If a GPU or a NIC is missing, see dmesg and lspci on the node.", fewerRails(reports), only)
}

// findOnNodes gives one warning for all nodes with the same evidence.
func (e checker) findOnNodes(check Check, cause, fix string, evidence map[string][]string, only string) {
	var order []string
	alike := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(evidence)) {
		if len(evidence[node]) == 0 || only != "" && node != only {
			continue
		}
		key := strings.Join(evidence[node], "\n")
		if alike[key] == nil {
			order = append(order, key)
		}
		alike[key] = append(alike[key], node)
	}
	for _, key := range order {
		nodes := alike[key]
		subject := "node " + nodes[0]
		if len(nodes) > 1 {
			subject = "nodes " + strings.Join(nodes, ", ")
		}
		e.of(subject).find(Warning, check, cause, fix, evidence[nodes[0]]...)
	}
}
