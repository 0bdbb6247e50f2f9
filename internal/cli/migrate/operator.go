package migrate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// The sections in which NVIDIA's network operator keeps each plugin, in its resources and in its Helm values.
const (
	sharedSection = "rdmaSharedDevicePlugin"
	sriovSection  = "sriovDevicePlugin"
	// earlySection is the shared plugin's in the operator's first releases.
	earlySection = "devicePlugin"
)

const operatorNote = "The network operator undoes edits to the plugins' DaemonSets. Stop a plugin by removing its section " +
	"from the operator's resource, or by narrowing the nodeSelector of a NicNodePolicy."

// nodeGroup is the nodes of a NicNodePolicy. Without labels, it is all nodes.
type nodeGroup struct {
	name   string
	labels labels.Set
}

func (s scope) clusterPolicy(object *unstructured.Unstructured) ([]source, error) {
	spec, _ := object.Object["spec"].(map[string]any)
	sources, err := s.pluginSections(spec)
	if len(sources) > 0 {
		s.checkAffinity(spec)
	}
	return sources, err
}

func (s scope) nodePolicy(object *unstructured.Unstructured) ([]source, error) {
	spec, _ := object.Object["spec"].(map[string]any)
	sources, err := s.pluginSections(spec)
	if err != nil || len(sources) == 0 || spec["nodeSelector"] == nil {
		return sources, err
	}
	selector, _, err := unstructured.NestedStringMap(spec, "nodeSelector")
	if err != nil {
		return nil, s.fail(`nodeSelector must map labels to text: put values such as "true" in quotes`)
	}
	_, err = labels.ValidatedSelectorFromSet(selector)
	if err != nil {
		return nil, s.fail("nodeSelector: %s", input.Shorten(err.Error()))
	}
	name := object.GetName()
	if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > validation.DNS1123LabelMaxLength {
		return nil, s.fail("metadata.name becomes part of a policy's name, and must be 1 to 63 lower-case letters, digits, hyphens and dots")
	}
	for i := range sources {
		sources[i].group = nodeGroup{name, selector}
	}
	return sources, nil
}

// pluginSections returns the configurations in a spec. The operator hands each to its plugin as it is.
func (s scope) pluginSections(spec map[string]any) ([]source, error) {
	var sources []source
	for _, key := range []string{sharedSection, earlySection, sriovSection} {
		if spec[key] == nil {
			continue
		}
		section, _ := spec[key].(map[string]any)
		src, err := s.in("%s", key).configOf(key, section)
		if err != nil {
			return nil, err
		}
		sources = append(sources, src)
	}
	if len(sources) == 0 {
		s.warn("skipped: its spec has neither %s nor %s. The SR-IOV operator keeps its pools in the ConfigMap device-plugin-config",
			sharedSection, sriovSection)
		return nil, nil
	}
	s.note(operatorNote)
	return sources, nil
}

func (s scope) configOf(key string, section map[string]any) (source, error) {
	text, isText := section["config"].(string)
	switch {
	case section["config"] == nil || isText && strings.TrimSpace(text) == "":
		return source{}, s.fail("has no config: add the plugin's JSON as config, or remove the section")
	case !isText:
		return source{}, s.fail("config must be text: put a | after the key")
	}
	src := source{scope: s.in("config"), text: []byte(strings.TrimPrefix(text, "\ufeff"))}
	own, other := sharedKey, sriovKey
	if key == sriovSection {
		own, other = sriovKey, sharedKey
	}
	keys := keysIn(src.text)
	if hasKey(keys, other) && !hasKey(keys, own) {
		return source{}, src.fail("has %q, but this plugin reads %q: move it to the other plugin's section", other, own)
	}
	return src, nil
}

// checkAffinity does not turn the affinity into the policy's selector. It also places the operator's other components,
// and may have been narrowed to keep the plugins off the very nodes that the policy is for.
func (s scope) checkAffinity(spec map[string]any) {
	found, _, _ := unstructured.NestedFieldNoCopy(spec, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	terms, _ := found.([]any)
	if len(terms) == 0 {
		return
	}
	advice := "pass a --node-selector for them"
	selector := selectorOf(terms)
	if selector != "" {
		advice = "pass --node-selector '" + selector + "'"
	}
	s.warn("nodeAffinity is not carried over. To limit the policy to the same nodes, %s", advice)
}

// selectorOf writes node selector terms as kubectl takes a selector, or gives "" if they have no such form.
func selectorOf(terms []any) string {
	term, _ := terms[0].(map[string]any)
	var asLabels metav1.LabelSelector
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(term, &asLabels)
	if err != nil || len(terms) > 1 || term["matchFields"] != nil {
		return ""
	}
	selector, err := metav1.LabelSelectorAsSelector(&asLabels)
	if err != nil {
		return ""
	}
	return selector.String()
}

// addGroupPolicies makes one policy for each nodeSelector. The operator sees to it that no node is in two groups.
func (m *migration) addGroupPolicies(everywhere, inGroups []*config) error {
	bySelector := map[string][]*config{}
	for _, c := range inGroups {
		selector := c.group.labels.String()
		bySelector[selector] = append(bySelector[selector], c)
	}
	for _, selector := range slices.Sorted(maps.Keys(bySelector)) {
		configs := bySelector[selector]
		rules, err := m.rules(slices.Concat(configs, everywhere))
		if err != nil {
			return err
		}
		group := configs[0].group
		spec := m.addPolicy(m.Name+"-"+group.name, rules)
		spec.NodeSelector = cmp.Or(spec.NodeSelector, &metav1.LabelSelector{})
		// As expressions, they cannot overwrite a label of --node-selector.
		for _, key := range slices.Sorted(maps.Keys(group.labels)) {
			spec.NodeSelector.MatchExpressions = append(spec.NodeSelector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{group.labels[key]}})
		}
	}
	return nil
}
