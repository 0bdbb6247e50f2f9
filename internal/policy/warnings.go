package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// What to do about the warnings of Whereabouts and SplitSubnets.
const (
	WhereaboutsFix = "Replace interface.ipam with interface.addresses, in a range that no running pod has an address of."
	SplitSubnetFix = "Give each subnet one VLAN ID. For several pods on one NIC, use mode Macvlan or IPvlan."
)

// ipam is what warnings need of the configurations of host-local, static and whereabouts.
type ipam struct {
	Type   string `json:"type"`
	Subnet string `json:"subnet"`
	Ranges [][]struct {
		Subnet string `json:"subnet"`
	} `json:"ranges"`
	Addresses []struct {
		Address string `json:"address"`
	} `json:"addresses"`
	Range    string `json:"range"`
	IPRanges []struct {
		Range string `json:"range"`
	} `json:"ipRanges"`
}

func ipamOf(rule v1alpha1.Rule) ipam {
	var config ipam
	if rule.Interface != nil && rule.Interface.IPAM != nil {
		_ = json.Unmarshal(rule.Interface.IPAM.Raw, &config) // Another plugin's field of the same name stays unset.
	}
	return config
}

// RulesWithIPAM names the rules that use an IPAM plugin.
func RulesWithIPAM(p *v1alpha1.RDMAPolicy, plugin string) []string {
	var names []string
	for _, rule := range p.Spec.Rules {
		if ipamOf(rule).Type == plugin {
			names = append(names, rule.Name)
		}
	}
	return names
}

// Whereabouts warns of that IPAM plugin, or returns "".
func Whereabouts(p *v1alpha1.RDMAPolicy) string {
	rules := RulesWithIPAM(p, "whereabouts")
	if len(rules) == 0 {
		return ""
	}
	return "whereabouts (in rule " + strings.Join(rules, ", ") + ") knows only the interfaces that Multus has made, " +
		"so its daily clean-up frees the addresses of running pods, and other pods then get them"
}

// subnetsOf returns those that a rule names.
func subnetsOf(rule v1alpha1.Rule) []netip.Prefix {
	config := ipamOf(rule)
	texts := []string{config.Subnet, config.Range}
	for _, r := range slices.Concat(config.Ranges...) {
		texts = append(texts, r.Subnet)
	}
	for _, a := range config.Addresses {
		texts = append(texts, a.Address)
	}
	for _, r := range config.IPRanges {
		texts = append(texts, r.Range)
	}
	for _, entry := range rule.Interface.Addresses {
		texts = append(texts, entry.CIDRs...)
	}
	var subnets []netip.Prefix
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text[strings.LastIndex(text, "-")+1:]) // whereabouts also takes FIRST-LAST/BITS.
		if err == nil && !slices.Contains(subnets, prefix.Masked()) {
			subnets = append(subnets, prefix.Masked())
		}
	}
	return subnets
}

// vlanUse is a rule that puts a subnet on a VLAN.
type vlanUse struct {
	policy *v1alpha1.RDMAPolicy
	rule   string
	id     int32
}

// SplitSubnets warns of each subnet whose pods may be on different VLANs, and so cannot reach each other. It takes
// valid policies, and returns warnings by their names. Two policies are compared only if both win on some node.
func SplitSubnets(policies []*v1alpha1.RDMAPolicy) map[string][]string {
	warnings := map[string][]string{}
	warn := func(p *v1alpha1.RDMAPolicy, format string, args ...any) {
		if len(warnings[p.Name]) < maxProblems {
			warnings[p.Name] = append(warnings[p.Name], fmt.Sprintf(format, args...))
		}
	}
	// Each use is compared with the first of its subnet, in its own policy and in all.
	firstOfAll := map[netip.Prefix]vlanUse{}
	byName := func(a, b *v1alpha1.RDMAPolicy) int { return cmp.Compare(a.Name, b.Name) }
	for _, p := range slices.SortedFunc(slices.Values(policies), byName) {
		firstOfPolicy := map[netip.Prefix]vlanUse{}
		for _, rule := range p.Spec.Rules {
			if rule.Interface == nil || len(rule.Interface.VLANs) == 0 || rule.Access == v1alpha1.AccessNone {
				continue
			}
			ids, plugin := rule.Interface.VLANs, ipamOf(rule).Type
			// A DHCP server answers with the subnet of the VLAN. No other source knows the VLAN.
			if len(ids) > 1 && (len(rule.Interface.Addresses) > 0 || plugin != "" && plugin != "dhcp") {
				warn(p, "rule %s puts pods of one subnet on %d VLANs, such as %d and %d", rule.Name, len(ids), ids[0], ids[1])
				continue
			}
			use := vlanUse{p, rule.Name, ids[0]}
			for _, subnet := range subnetsOf(rule) {
				firstOfPolicy[subnet] = cmp.Or(firstOfPolicy[subnet], use)
				first := firstOfPolicy[subnet]
				if first.id == use.id && p.Status.Nodes > 0 {
					firstOfAll[subnet] = cmp.Or(firstOfAll[subnet], use)
					first = firstOfAll[subnet]
				}
				if first.id != use.id {
					warn(p, "rule %s puts %s on VLAN %d, but rule %s of RDMAPolicy %s puts it on VLAN %d",
						rule.Name, subnet, use.id, first.rule, first.policy.Name, first.id)
				}
			}
		}
	}
	return warnings
}
