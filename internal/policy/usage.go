package policy

import (
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Matching returns the devices that a valid match chooses. One whose interfaces are inside a pod, and not known, may
// have any name.
func Matching(m v1alpha1.Match, devices []inventory.Device) []inventory.Device {
	whole := newMatcher(m)
	nameless := whole
	nameless.netdevs = nil
	var found []inventory.Device
	for _, d := range devices {
		s := deviceSubject(d)
		if whole.matches(s) || len(d.Netdevs) == 0 && (d.Hidden || d.NetdevsHidden) && nameless.matches(s) {
			found = append(found, d)
		}
	}
	return found
}

// RulesOf names the rules that apply to a device: the first that matches, and further bundles.
func (p *Policy) RulesOf(d inventory.Device) []string {
	var names []string
	for _, r := range p.rulesFor(d) {
		if r.Name != "" {
			names = append(names, r.Name)
		}
	}
	return names
}

// IdleRules names the rules that apply to none of the devices.
func (p *Policy) IdleRules(devices []inventory.Device) []string {
	used := map[string]bool{}
	for _, d := range devices {
		for _, name := range p.RulesOf(d) {
			used[name] = true
		}
	}
	nameless := slices.DeleteFunc(slices.Clone(devices), func(d inventory.Device) bool {
		return len(d.Netdevs) > 0 || !d.Hidden && !d.NetdevsHidden
	})
	var idle []string
	for _, r := range p.rules {
		if !used[r.Name] && len(Matching(r.Match, nameless)) == 0 {
			idle = append(idle, r.Name)
		}
	}
	return idle
}
