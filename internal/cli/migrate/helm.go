package migrate

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// What the operator's chart fills in when it makes a NicClusterPolicy of its values.
const (
	chartHCAMax      = 63
	chartSRIOVPrefix = "nvidia.com"

	allValuesAdvice = "give the output of `helm get values RELEASE --all -o yaml`, or the NicClusterPolicy from the cluster"
)

// chartSelectors are the keys of a resource that the chart passes on.
var chartSelectors = map[string][]string{
	sharedSection: {"vendors", "deviceIDs", "drivers", "ifNames", "linkTypes"},
	sriovSection:  {"vendors", "devices", "drivers", "pfNames", "pciAddresses", "rootDevices", "linkTypes"},
}

// valuePaths say where an object of each kind has a chart's values, as a map or as text.
var valuePaths = map[string][][]string{
	"":            {nil},
	"HelmRelease": {{"spec", "values"}},
	"HelmChart":   {{"spec", "valuesContent"}},
	"Application": {{"spec", "source", "helm", "valuesObject"}, {"spec", "source", "helm", "values"}},
}

// helmValues returns the values of the operator's chart in an object, or nil if it has none.
func (s scope) helmValues(object *unstructured.Unstructured) (map[string]any, error) {
	for _, path := range valuePaths[object.GetKind()] {
		found, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		values, _ := found.(map[string]any)
		text, _ := found.(string)
		if wrapperWords.MatchString(text) {
			documents, _, err := input.Objects([]byte(text))
			if err != nil {
				return nil, s.in("%s", strings.Join(path, ".")).fail("%w", err)
			}
			if len(documents) > 0 {
				values = documents[0].Object
			}
		}
		if hasPluginSection(values) {
			return values, nil
		}
		// As a dependency of another chart, the operator has its values under a name of the user's choice.
		for _, key := range slices.Sorted(maps.Keys(values)) {
			nested, _ := values[key].(map[string]any)
			if hasPluginSection(nested) {
				return nested, nil
			}
		}
	}
	return nil, nil
}

// hasPluginSection looks for an object, since the SR-IOV operator's values name an image by the same key.
func hasPluginSection(values map[string]any) bool {
	_, shared := values[sharedSection].(map[string]any)
	_, sriov := values[sriovSection].(map[string]any)
	return shared || sriov
}

// fromValues returns the configurations that the chart would make.
func (s scope) fromValues(values map[string]any) ([]source, error) {
	if values["deployCR"] == false {
		s.warn("deployCR is false, so the chart made no NicClusterPolicy: check that these are the pools in use")
	}
	if values["deployCR"] == true && values[sharedSection] == nil {
		s.warn("the chart deploys the shared plugin by default, with a pool that is not in this file. To migrate it, %s", allValuesAdvice)
	}
	var sources []source
	for _, key := range []string{sharedSection, sriovSection} {
		if values[key] == nil {
			continue
		}
		found, err := s.in("%s", key).fromSection(key, values[key])
		if err != nil {
			return nil, err
		}
		sources = append(sources, found...)
	}
	if len(sources) > 0 {
		s.note(operatorNote)
		s.checkAffinity(values)
	}
	return sources, nil
}

func (s scope) fromSection(key string, value any) ([]source, error) {
	section, isMap := value.(map[string]any)
	resources, isList := section["resources"].([]any)
	deploy, isBool := section["deploy"].(bool)
	switch {
	case !isMap:
		return nil, s.fail("must be an object, with deploy and resources")
	case section["deploy"] != nil && !isBool:
		return nil, s.fail("deploy must be true or false, without quotes")
	case isBool && !deploy:
		return nil, nil
	case section["config"] != nil && !isList:
		// Other charts, and patches, have the section as a NicClusterPolicy does.
		src, err := s.configOf(key, section)
		return []source{src}, err
	case !isBool && key == sriovSection:
		s.warn("skipped: the chart deploys it only with deploy: true")
		return nil, nil
	case section["resources"] == nil:
		return nil, s.fail("has no resources, so the chart's own apply, which depend on its version: %s", allValuesAdvice)
	case len(resources) == 0:
		return nil, s.fail("resources must be a list of at least one pool, each with a name")
	}
	pools := make([]map[string]any, len(resources))
	for i, resource := range resources {
		var err error
		pools[i], err = s.in("resources[%d]", i).chartPool(key, resource)
		if err != nil {
			return nil, err
		}
	}
	listKey := sharedKey
	if key == sriovSection {
		listKey = sriovKey
	}
	text, err := json.Marshal(map[string]any{listKey: pools}, json.Deterministic(true))
	return []source{{scope: s, text: text}}, err
}

// chartPool turns one of a section's resources into a pool of the plugin's configuration.
func (s scope) chartPool(section string, value any) (map[string]any, error) {
	resource, _ := value.(map[string]any)
	name, _ := resource["name"].(string)
	if name == "" {
		return nil, s.fail("has no name: each resource is an object with a name, which is text, and selectors such as vendors")
	}
	pool := map[string]any{"resourceName": name}
	selectors := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(resource)) {
		var err error
		switch {
		case key == "name" || resource[key] == nil:
		case slices.Contains(chartSelectors[section], key):
			selectors[key], err = s.texts(key, resource[key])
		case section == sharedSection && key == "rdmaHcaMax":
			pool[key], err = s.hcaMax(resource[key])
		case section == sharedSection && key == "devices" && !hasAnyKey(resource, chartSelectors[section]):
			// The chart's first releases selected in this way alone.
			pool[key], err = s.texts(key, resource[key])
		default:
			s.warn("key %q is ignored, as it was by the chart, which selects by %s", input.Shorten(key), strings.Join(chartSelectors[section], ", "))
		}
		if err != nil {
			return nil, err
		}
	}
	pool["selectors"] = selectors
	switch {
	case section == sriovSection:
		pool["resourcePrefix"] = chartSRIOVPrefix
		selectors["isRdma"] = true
	case pool["rdmaHcaMax"] == nil || pool["rdmaHcaMax"] == int64(0):
		pool["rdmaHcaMax"] = chartHCAMax
		s.note("A shared pool without rdmaHcaMax gets %d, as in the chart's later releases. The earlier ones set 1000.", chartHCAMax)
	}
	return pool, nil
}

func hasAnyKey(object map[string]any, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return object[key] != nil })
}

// hcaMax also takes a number in quotes, which the chart writes out without them.
func (s scope) hcaMax(value any) (int64, error) {
	var number int64
	if json.Unmarshal(fmt.Append(nil, value), &number) != nil {
		return 0, s.fail("rdmaHcaMax must be a whole number")
	}
	return number, nil
}

// texts reads a selector's values. To YAML, an ID such as 1017 is a number.
func (s scope) texts(key string, value any) ([]string, error) {
	items, isList := value.([]any)
	if !isList {
		return nil, s.fail("%s must be a list: put its values in [ ]", key)
	}
	texts := make([]string, len(items))
	for i, item := range items {
		switch item := item.(type) {
		case string:
			texts[i] = item
		case int64:
			texts[i] = fmt.Sprint(item)
			s.warn("%s: the number %d is taken as the ID %q, but the plugin refuses numbers: put it in quotes, "+
				"and check that these are the pools in use", key, item, texts[i])
		default:
			return nil, s.fail("%s: value %d must be text in quotes", key, i+1)
		}
	}
	return texts, nil
}
