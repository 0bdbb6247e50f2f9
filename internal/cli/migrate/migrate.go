// Package migrate converts the configurations of k8s-rdma-shared-dev-plugin and sriov-network-device-plugin into
// RDMAPolicies and DeviceClasses of the same meaning, and says where it cannot. It is pure.
package migrate

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// DefaultName is the name of the policy unless Options gives another.
const DefaultName = "device-plugins"

const (
	// maxRules is the API's limit for one policy, and maxPolicySize is etcd's.
	maxRules      = 128
	maxPolicySize = 1536 << 10
	splitAdvice   = "split it by kind of node, and migrate each part with --node-selector and --name"

	// These bound the work on a small file that means a great deal. Real ones stay far below them.
	maxObjects    = 50_000
	maxRulesBuilt = 100_000
	maxWarnings   = 200
)

// File is a plugin's configuration, a manifest with objects that hold some, or the network operator's Helm values.
type File struct {
	Name string
	Data []byte
}

// Options are what the files do not say.
type Options struct {
	// Name is that of the policy. Policies for particular nodes have it as their prefix.
	Name string
	// Priority is that of the policy. Policies for particular nodes have one more, if there is one for all too.
	Priority int32
	// NodeSelector limits the policies to some nodes.
	NodeSelector *metav1.LabelSelector
	// ResourcePrefix is the SR-IOV plugin's flag of that name.
	ResourcePrefix string
}

// Result is what replaces the plugins.
type Result struct {
	Policies []*v1alpha1.RDMAPolicy
	Classes  []*resourceapi.DeviceClass
	// Warnings name what was left out, or looks like a mistake.
	Warnings []string
	// Notes name what works differently from now on.
	Notes []string
}

// Convert migrates the plugins that run on one set of nodes. It takes them together, because a node follows only one
// policy. A configuration that has no meaning, since its plugin would not start with it, is an error.
// The result then has only the first warnings, which may explain it.
func Convert(files []File, options Options) (Result, error) {
	m := &migration{Options: options, reported: map[string]bool{}}
	m.Name = cmp.Or(m.Name, DefaultName)
	if err := m.convert(files); err != nil {
		const maxBesideError = 20
		return Result{Warnings: m.Warnings[:min(len(m.Warnings), maxBesideError)]}, err
	}
	return m.Result, nil
}

func (m *migration) convert(files []File) error {
	var everywhere, inGroups []*config
	byNode := map[string][]*config{}
	for _, file := range files {
		configs, err := m.read(file)
		if err != nil {
			return err
		}
		for _, c := range configs {
			switch {
			case len(c.group.labels) > 0:
				inGroups = append(inGroups, c)
			case len(c.nodes) == 0:
				everywhere = append(everywhere, c)
			}
			for _, node := range c.nodes {
				byNode[node] = append(byNode[node], c)
			}
		}
	}
	if len(everywhere) > 0 {
		rules, err := m.rules(everywhere)
		if err != nil {
			return err
		}
		m.addPolicy(m.Name, rules)
		m.Priority = max(m.Priority, m.Priority+1) // At the highest priority, the sum wraps around.
	}
	if err := m.addNodePolicies(everywhere, byNode); err != nil {
		return err
	}
	if err := m.addGroupPolicies(everywhere, inGroups); err != nil {
		return err
	}
	if len(byNode) > 0 && len(inGroups) > 0 {
		m.warn("A node follows one policy, so one that both a ConfigMap's entry and a NicNodePolicy are for gets the pools " +
			"of only one. For such nodes, give the two plugins' JSON as files, with --node-selector and --name.")
	}
	return m.finish()
}

type migration struct {
	Options
	Result
	// resources are those of the RDMA pools, with repeats.
	resources  []resource
	reported   map[string]bool
	rulesBuilt int
}

// count is called as rules are built, for all nodes together.
func (s scope) count(rules int) error {
	s.rulesBuilt += rules
	if s.rulesBuilt > maxRulesBuilt {
		return s.fail("the nodes need too many rules together: %s", splitAdvice)
	}
	return nil
}

// checkSize goes rule by rule, since a pool's additionalInfo is repeated in each of its rules.
func (s scope) checkSize(rules []v1alpha1.Rule) error {
	size := 0
	for _, rule := range rules {
		encoded, err := json.Marshal(rule)
		if err != nil {
			return err
		}
		size += len(encoded)
		if size > maxPolicySize {
			return s.fail("needs a policy of more than %d KiB, which no cluster stores: %s", maxPolicySize>>10, splitAdvice)
		}
	}
	return s.count(len(rules) + size>>10)
}

// config is one plugin's configuration, as rules that have no names yet.
type config struct {
	where string
	// nodes are the names of the nodes that it is for. Without those or a group, it is for all.
	nodes []string
	group nodeGroup
	pools []pool
}

type pool struct {
	resource
	// rdma is true if pods got RDMA devices from the pool.
	rdma  bool
	rules []v1alpha1.Rule
}

// addNodePolicies makes one policy for each set of nodes that have the same rules.
func (m *migration) addNodePolicies(everywhere []*config, byNode map[string][]*config) error {
	type group struct {
		rules []v1alpha1.Rule
		nodes []string
	}
	var groups []*group
	byRules := map[[sha256.Size]byte]*group{}
	byConfigs := map[string]*group{}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		configs := fmt.Sprint(byNode[node]) // Their addresses.
		g := byConfigs[configs]
		if g == nil {
			rules, err := m.rules(slices.Concat(byNode[node], everywhere))
			if err != nil {
				return err
			}
			encoded, err := json.Marshal(rules)
			if err != nil {
				return err
			}
			digest := sha256.Sum256(encoded)
			if byRules[digest] == nil {
				byRules[digest] = &group{rules: rules}
				groups = append(groups, byRules[digest])
			}
			g = byRules[digest]
			byConfigs[configs] = g
		}
		g.nodes = append(g.nodes, node)
	}
	for _, g := range groups {
		spec := m.addPolicy(m.Name+"-"+g.nodes[0], g.rules)
		spec.NodeSelector = cmp.Or(spec.NodeSelector, &metav1.LabelSelector{})
		spec.NodeSelector.MatchExpressions = append(spec.NodeSelector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: corev1.LabelHostname, Operator: metav1.LabelSelectorOpIn, Values: g.nodes})
	}
	if len(groups) > 0 {
		m.note("The ConfigMap's keys are taken as node names, and compared with the label %s. "+
			"Correct the nodeSelector for any node on which the two differ.", corev1.LabelHostname)
	}
	return nil
}

func (m *migration) addPolicy(name string, rules []v1alpha1.Rule) *v1alpha1.RDMAPolicySpec {
	p := &v1alpha1.RDMAPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "RDMAPolicy"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1alpha1.RDMAPolicySpec{
			Priority:     m.Priority,
			NodeSelector: m.NodeSelector.DeepCopy(),
			Rails:        &v1alpha1.Rails{Mode: v1alpha1.RailsNone},
			Rules:        rules,
		},
	}
	m.Policies = append(m.Policies, p)
	return &p.Spec
}

// rules puts the pools of one node in order, names the rules, and closes the list.
func (m *migration) rules(configs []*config) ([]v1alpha1.Rule, error) {
	var bundles, exclusive []v1alpha1.Rule
	defined := map[string]string{}
	for _, c := range configs {
		for _, p := range c.pools {
			if first, seen := defined[p.String()]; seen {
				return nil, fmt.Errorf("%s: resource %q is also defined in %s. If the two are for different nodes, "+
					"migrate each by itself with --node-selector and --name", c.where, p, first)
			}
			defined[p.String()] = c.where
			if p.rdma {
				m.resources = append(m.resources, p.resource)
			}
			for _, r := range p.rules {
				r.Name = p.label()
				if r.Bundle {
					bundles = append(bundles, r)
				} else {
					exclusive = append(exclusive, r)
				}
			}
		}
	}
	// A rule that only keeps devices from later pools is of no use after the last of them.
	for len(exclusive) > 0 && exclusive[len(exclusive)-1].Access == v1alpha1.AccessNone {
		exclusive = exclusive[:len(exclusive)-1]
	}
	rules := append(m.interleave(exclusive, bundles), v1alpha1.Rule{Name: "in-no-pool", Access: v1alpha1.AccessNone})
	if len(rules) > maxRules {
		return nil, fmt.Errorf("%s: needs %d rules, and a policy holds %d: %s", configs[0].where, len(rules), maxRules, splitAdvice)
	}
	s := scope{m, configs[0].where}
	if err := s.checkSize(rules); err != nil {
		return nil, err
	}
	taken := map[string]bool{}
	for i := range rules {
		base := rules[i].Name
		for n := 2; taken[rules[i].Name]; n++ {
			rules[i].Name = fmt.Sprintf("%s-%d", base, n)
		}
		taken[rules[i].Name] = true
	}
	return rules, nil
}

// interleave decides what the two plugins left open, since each offered its devices without regard to the other.
// VFs go to SR-IOV pools and PFs to shared ones, which is how the two are used together.
func (m *migration) interleave(exclusive, bundles []v1alpha1.Rule) []v1alpha1.Rule {
	if len(exclusive) == 0 || len(bundles) == 0 {
		return slices.Concat(exclusive, bundles)
	}
	m.note("A device is no longer both shared and dedicated. Where pools of both plugins match it, " +
		"a VF goes to the SR-IOV pool and a PF to the shared pool.")
	var last []v1alpha1.Rule
	for i, r := range exclusive {
		if slices.Contains(r.Match.Functions, "PF") {
			exclusive[i].Match.Functions = []string{"VF"}
			r.Name, r.Match.Functions = r.Name+"-pf", []string{"PF"}
			last = append(last, r)
		}
	}
	return slices.Concat(exclusive, bundles, last)
}

func (m *migration) finish() error {
	if len(m.Policies) == 0 {
		return errors.New("found no configuration that a node can use")
	}
	names := map[string]bool{}
	for _, p := range m.Policies {
		if names[p.Name] {
			return fmt.Errorf("two sets of nodes would get a policy named %s: migrate each by itself, with --name", p.Name)
		}
		names[p.Name] = true
		if err := p.Validate(); err != nil {
			return fmt.Errorf("the configuration is past the limits of an RDMAPolicy: %w", err)
		}
	}
	seen := map[resource]bool{}
	for _, r := range m.resources {
		if !seen[r] {
			seen[r], m.Classes = true, append(m.Classes, r.class())
		}
	}
	if len(m.Classes) == 0 {
		m.warn("No pool has RDMA devices, so there is no DeviceClass, and the policy offers nothing.")
		return nil
	}
	m.note(extendedResourcesNote, m.Classes[0].Name)
	return nil
}

const extendedResourcesNote = `Pods keep their resources.limits on Kubernetes 1.36 and later. On 1.34 and 1.35, start the API server,
scheduler, controller manager and kubelets with --feature-gates=DRAExtendedResource=true before you apply this.
Without that gate, replace each limit with a claim:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: rdma}
  spec: {spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: %s}}]}}}
The pod names it in resourceClaims: [{name: rdma, resourceClaimTemplateName: rdma}],
and the container in resources: {claims: [{name: rdma}]}.`

func (m *migration) warn(format string, args ...any) {
	switch {
	case len(m.Warnings) < maxWarnings:
		m.say(&m.Warnings, fmt.Sprintf(format, args...))
	case len(m.Warnings) == maxWarnings && !m.reported[fmt.Sprintf(format, args...)]:
		m.say(&m.Warnings, "There are more warnings. Fix these, or migrate a part of the configuration, to see them.")
	}
}
func (m *migration) note(format string, args ...any) { m.say(&m.Notes, fmt.Sprintf(format, args...)) }

func (m *migration) say(list *[]string, message string) {
	if !m.reported[message] {
		m.reported[message] = true
		*list = append(*list, message)
	}
}

// scope is the place in the input that messages are about.
type scope struct {
	*migration
	where string
}

func (s scope) in(format string, args ...any) scope {
	return scope{s.migration, s.where + ": " + fmt.Sprintf(format, args...)}
}

func (s scope) warn(format string, args ...any) {
	s.migration.warn("%s: %s", s.where, fmt.Sprintf(format, args...))
}

func (s scope) fail(format string, args ...any) error {
	return fmt.Errorf("%s: %w", s.where, fmt.Errorf(format, args...))
}

// some lists the first few names.
func some(names []string) string {
	if len(names) > 3 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:3], ", "), len(names)-3)
	}
	return strings.Join(names, ", ")
}
