// Package policy decides which RDMAPolicy applies to a node, and what it grants on each device. It is pure.
package policy

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// Policy is a valid RDMAPolicy, ready for use. Its zero value gives the defaults.
type Policy struct {
	Name         string
	NoRails      bool
	Hint         *topology.Hint
	Accelerators []topology.Accelerator
	// PodsPerGPU is 0 unless the rails follow device plugins' GPUs.
	PodsPerGPU int
	// Topology is the file behind Hint, as NCCL can read it.
	Topology []byte

	health v1alpha1.Health
	// Digest changes whenever the name or the spec does. It is empty for the defaults.
	Digest string
	// StandIn is true for the result of Nothing.
	StandIn bool

	rules []rule
	vfs   []vfEntry
	soft  []matcher
}

type rule struct {
	v1alpha1.Rule
	matcher matcher
}

// Select returns the policy that wins on a node with these labels, valid or not, or nil if none selects it.
// A selector that cannot be parsed selects nothing.
func Select(policies []*v1alpha1.RDMAPolicy, nodeLabels map[string]string) *v1alpha1.RDMAPolicy {
	var best *v1alpha1.RDMAPolicy
	for _, p := range policies {
		if p.Spec.NodeSelector != nil {
			selector, err := metav1.LabelSelectorAsSelector(p.Spec.NodeSelector)
			if err != nil || !selector.Matches(labels.Set(nodeLabels)) {
				continue
			}
		}
		if best == nil || cmp.Or(cmp.Compare(best.Spec.Priority, p.Spec.Priority), cmp.Compare(p.Name, best.Name)) < 0 {
			best = p
		}
	}
	return best
}

// Compile validates a policy, its topology included. For nil it returns the defaults.
func Compile(source *v1alpha1.RDMAPolicy) (*Policy, error) {
	if source == nil {
		return &Policy{}, nil
	}
	if err := source.ValidateStored(); err != nil {
		return nil, fmt.Errorf("RDMAPolicy %q: %w", source.Name, err)
	}
	spec := source.Spec.DeepCopy()
	p := &Policy{Name: source.Name, health: ptr.Deref(spec.Health, v1alpha1.Health{})}
	for _, r := range spec.Rules {
		p.rules = append(p.rules, rule{r, newMatcher(r.Match)})
	}
	p.Digest = digestOf(source)
	for _, v := range spec.VirtualFunctions {
		p.vfs = append(p.vfs, newVFEntry(v))
	}
	if spec.SoftRoCE != nil {
		for _, m := range spec.SoftRoCE.Match {
			if !m.HasEmptyList() {
				p.soft = append(p.soft, newMatcher(m))
			}
		}
	}
	if spec.Rails == nil {
		return p, nil
	}
	p.NoRails = spec.Rails.Mode == v1alpha1.RailsNone
	if spec.Rails.Mode == v1alpha1.RailsFollowGPUs {
		p.PodsPerGPU = int(ptr.Deref(spec.Rails.PodsPerGPU, 1))
	}
	for _, a := range spec.Rails.Accelerators {
		p.Accelerators = append(p.Accelerators, topology.Accelerator{
			Class:    strings.TrimPrefix(strings.ToLower(a.Class), "0x"),
			Vendor:   hexID(a.Vendor),
			DeviceID: hexID(a.DeviceID),
		})
	}
	if strings.TrimSpace(spec.Rails.Topology) != "" {
		var err error
		p.Hint, err = topology.ParseNCCL([]byte(spec.Rails.Topology))
		if err == nil {
			p.Topology, err = forNCCL(spec.Rails.Topology)
		}
		if err != nil {
			return nil, fmt.Errorf("RDMAPolicy %q: spec.rails.topology: %w", source.Name, err)
		}
	}
	return p, nil
}

// Nothing offers no device. It stands in for a bad policy where there has never been a good one, since the defaults
// may grant more than that was meant to.
func Nothing(name string) *Policy {
	return &Policy{Name: name, StandIn: true, rules: []rule{{Rule: v1alpha1.Rule{Name: "until-the-policy-is-valid", Access: v1alpha1.AccessNone}}}}
}

// SoftRoCE tells whether the policy asks for any rxe device.
func (p *Policy) SoftRoCE() bool { return len(p.soft) > 0 }

// WantsSoftRoCE tells whether the policy asks for an rxe device on this interface.
func (p *Policy) WantsSoftRoCE(n inventory.Netdev) bool {
	if n.LinkLayer != inventory.Ethernet || n.Representor || n.Kind == "vlan" { // The kernel refuses rxe on a VLAN.
		return false
	}
	for _, m := range p.soft {
		// Without this, a broad match would put a device on every pod's veth.
		if n.Function == inventory.Virtual && len(m.netdevs) == 0 {
			continue
		}
		if m.matches(subject{Hardware: n.Hardware, netdevs: []string{n.Name}, layers: []string{string(n.LinkLayer)}}) {
			return true
		}
	}
	return false
}
