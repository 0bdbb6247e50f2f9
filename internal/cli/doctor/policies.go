package doctor

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// policyEffects reports policies that do not do what they say. If only is not empty, it looks at that node's.
func (e checker) policyEffects(x *index, only string) {
	all := make([]*v1alpha1.RDMAPolicy, len(x.Policies))
	problems := make([]error, len(x.Policies))
	for i := range x.Policies {
		all[i], problems[i] = policy.Decode(&x.Policies[i])
	}
	// silent has a node for each policy whose plugin has not reported.
	silent := map[*v1alpha1.RDMAPolicy]string{}
	var own *v1alpha1.RDMAPolicy
	for _, node := range x.Nodes {
		chosen := policy.Select(all, node.Labels)
		if len(x.plugins[node.Name]) > 0 && x.Reports[node.Name] == nil {
			silent[chosen] = node.Name
		}
		if node.Name == only {
			own = chosen
		}
	}
	for i, p := range all {
		if only != "" && p != own {
			continue
		}
		in := e.of("RDMAPolicy " + p.Name)
		in.policyStatus(x, p)
		nodes, devices := x.devicesUnder(p.Name)
		compiled, err := policy.Compile(p)
		switch {
		case len(nodes) == 0:
		case problems[i] != nil || err != nil:
			in.skip("its rules were not checked, since this version of kubectl-rdma cannot read it")
		case silent[p] != "" || x.Unread[Nodes] != "" && len(x.NoReport) > 0:
			in.skip("its rules were not checked, since not all of its nodes have reported")
		case only != "" && p.Status.Nodes != 1:
			if idle := compiled.IdleRules(devices); len(idle) > 0 {
				in.note("rule %s applies to no device of node %s; `kubectl rdma doctor` tells whether it does on others", list(idle), only)
			}
		default:
			in.idleRules(p, compiled, nodes, devices)
		}
	}
}

// policyStatus repeats what the controller has found.
func (e checker) policyStatus(x *index, p *v1alpha1.RDMAPolicy) {
	valid := meta.FindStatusCondition(p.Status.Conditions, "Valid")
	// A node that has the policy says so itself.
	told := slices.ContainsFunc(slices.Collect(maps.Values(x.Reports)), func(n *nodereport.Node) bool {
		return strings.Contains(n.PolicyProblem, strconv.Quote(p.Name))
	})
	if valid != nil && valid.Status == metav1.ConditionFalse && !told {
		e.find(Error, BadPolicy, "the policy is invalid, so the nodes that it selects keep an earlier one, or offer nothing",
			"Correct the policy; `kubectl rdma inspect --policy FILE` checks one.", valid.Message)
	}
	applied := meta.FindStatusCondition(p.Status.Conditions, "Applied")
	if applied != nil && applied.Reason == "NoNodes" {
		e.find(Warning, UnusedPolicy, "the policy selects no node, so it has no effect",
			"Correct spec.nodeSelector, or label the nodes. Nothing is wrong if they have yet to join the cluster.",
			"no node has the labels "+metav1.FormatLabelSelector(p.Spec.NodeSelector))
	}
	conflict := meta.FindStatusCondition(p.Status.Conditions, "AddressConflict")
	if conflict != nil && conflict.Status == metav1.ConditionTrue {
		e.find(Warning, DuplicateAddress, "pods on different nodes will get the same addresses",
			"Replace `ipam` with `interface.addresses` in the rule, and recreate its pods.", conflict.Message)
	}
}

// devicesUnder gives the nodes on which a policy is in force, and their devices. Those that no match can tell apart
// count once, since a cluster has a thousand of each.
func (x *index) devicesUnder(name string) (nodes []string, devices []inventory.Device) {
	seen := map[string]bool{}
	for _, node := range slices.Sorted(maps.Keys(x.Reports)) {
		report := x.Reports[node]
		if report.Policy != name || report.PolicyProblem != "" {
			continue
		}
		nodes = append(nodes, node)
		for _, d := range report.Devices {
			ports := names(d.Ports, func(p inventory.Port) string { return fmt.Sprint(p.LinkLayer, p.PKey, p.PKeys) })
			key := fmt.Sprint(d.Hardware, d.Soft, d.Netdevs, d.Bond, d.Hidden, d.NetdevsHidden, ports)
			if !seen[key] {
				seen[key] = true
				devices = append(devices, d.Device)
			}
		}
	}
	return nodes, devices
}

// isBackstop is true for a rule that keeps back whatever else a node may have, and so is often idle.
func isBackstop(r v1alpha1.Rule) bool {
	m := r.Match
	named := len(m.Netdevs)+len(m.PFNames)+len(m.PCIAddresses)+len(m.PFAddresses) > 0
	return r.Access == v1alpha1.AccessNone && !named || len(fieldsOf(m)) == 0
}

func (e checker) idleRules(p *v1alpha1.RDMAPolicy, compiled *policy.Policy, nodes []string, devices []inventory.Device) {
	checked := "the policy is in force on " + list(nodes)
	fix := "Correct the match, or remove it. `kubectl rdma inspect node " + nodes[0] + "` shows the devices, and with --policy FILE it tries a change."
	idle := compiled.IdleRules(devices)
	for _, r := range p.Spec.Rules {
		matching := policy.Matching(r.Match, devices)
		switch {
		case isBackstop(r):
		case !slices.Contains(idle, r.Name):
			if typos := misspelt(r.Match, devices); len(typos) > 0 {
				e.find(Warning, UnusedRule, "a name in rule "+r.Name+" matches no device on any node, and looks misspelt", fix, append(typos, checked)...)
			}
		case len(matching) > 0:
			e.find(Warning, UnusedRule, "rule "+r.Name+" has no effect, since earlier rules take all the devices that it matches",
				"Move it up: the first rule that matches a device applies.", sorted(names(matching, func(d inventory.Device) string {
					return describe(nodereport.Device{Device: d}) + " goes to rule " + list(compiled.RulesOf(d))
				}))...)
		default:
			e.find(Warning, UnusedRule, "rule "+r.Name+" matches no device on any node, so the devices that it is meant for get a later rule or the defaults",
				fix, append(whyNoMatch(r.Match, devices), checked)...)
		}
	}
	if p.Spec.SoftRoCE == nil {
		return
	}
	for i, m := range p.Spec.SoftRoCE.Match {
		if len(policy.Matching(m, devices)) == 0 {
			encoded, _ := json.Marshal(m) // API types always encode.
			e.find(Warning, UnusedRule, fmt.Sprintf("spec.softRoCE.match[%d] has given no node an RDMA device", i),
				"Correct the match: it must fit an Ethernet interface that is no VLAN. If it does, the nodes' events say why the device cannot be created.",
				"the entry: "+oneLine(string(encoded)), checked)
		}
	}
}

// fieldsOf gives the fields that a match sets, by their name in JSON.
func fieldsOf(m v1alpha1.Match) map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	encoded, _ := json.Marshal(m) // API types always encode, and this one as an object.
	_ = json.Unmarshal(encoded, &fields)
	return fields
}

// valuesOf gives what a device has for a field of a match.
func valuesOf(d inventory.Device, field string) []string {
	port, _ := d.BestPort()
	var index string
	if d.Index >= 0 {
		index = strconv.Itoa(d.Index)
	}
	values := map[string][]string{
		"vendors": {d.PCI.Vendor}, "deviceIDs": {d.PCI.DeviceID}, "drivers": {d.PCI.Driver, d.Soft}, "linkLayers": {string(port.LinkLayer)},
		"functions": {string(d.Function)}, "pfNames": d.PFNetdevs, "pfAddresses": {d.PF}, "vfRange": {index},
		"netdevs": append([]string{d.Bond}, d.Netdevs...), "pciAddresses": {d.PCI.Address}, "pkeys": port.PKeys, "acpiIndexes": {d.PCI.ACPIIndex},
	}
	return where(values[field], func(value string) bool { return value != "" })
}

func allValues(devices []inventory.Device, field string) []string {
	var all []string
	for _, d := range devices {
		all = append(all, valuesOf(d, field)...)
	}
	return sorted(all)
}

// whyNoMatch names each field that no device satisfies.
func whyNoMatch(m v1alpha1.Match, devices []inventory.Device) []string {
	var evidence []string
	fields := fieldsOf(m)
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		var alone v1alpha1.Match
		_ = json.Unmarshal(fmt.Appendf(nil, "{%q: %s}", field, fields[field]), &alone) // It has just been encoded.
		if len(policy.Matching(alone, devices)) == 0 {
			evidence = append(evidence, fmt.Sprintf("match.%s is %s, and the devices have: %s", field, oneLine(string(fields[field])), list(allValues(devices, field))))
		}
	}
	if len(evidence) == 0 {
		return []string{"each of " + list(slices.Sorted(maps.Keys(fields))) + " fits some device, but no device fits them all"}
	}
	return evidence
}

// misspelt finds the names in a list that match nothing, and nearly match a device that the list leaves out. A name
// alone says little, since a list may be for several types of machine.
func misspelt(m v1alpha1.Match, devices []inventory.Device) []string {
	var evidence []string
	check := func(field string, wanted []string, with func(names []string) v1alpha1.Match) {
		var left []string
		if len(wanted) > 1 {
			taken := allValues(policy.Matching(m, devices), field)
			left = where(allValues(policy.Matching(with(nil), devices), field), func(name string) bool { return !slices.Contains(taken, name) })
		}
		for _, name := range wanted {
			near := where(left, func(other string) bool { return oneSlipApart(strings.ToLower(name), strings.ToLower(other)) })
			if len(near) > 0 && len(policy.Matching(with([]string{name}), devices)) == 0 {
				evidence = append(evidence, fmt.Sprintf("match.%s has %s, and leaves out %s", field, name, list(near)))
			}
		}
	}
	check("netdevs", m.Netdevs, func(names []string) v1alpha1.Match {
		other := m
		other.Netdevs = names
		return other
	})
	check("pfNames", m.PFNames, func(names []string) v1alpha1.Match {
		other := m
		other.PFNames = names
		return other
	})
	return evidence
}

// oneSlipApart tells whether a character more, less, changed or swapped with the next turns one name into the other.
// Names that differ in a digit alone are those of different NICs.
func oneSlipApart(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return (swapped || len(a) <= 1 && len(b) <= 1) && strings.Trim(a+b, "0123456789") != ""
}
