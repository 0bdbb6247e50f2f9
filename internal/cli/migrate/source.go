package migrate

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// The keys by which the two plugins' configurations are told apart.
const (
	sharedKey = "configList"
	sriovKey  = "resourceList"
)

// defaultEntry is the entry of a ConfigMap that both plugins read.
const defaultEntry = "config.json"

// source is the JSON text of one configuration.
type source struct {
	scope
	text  []byte
	nodes []string
	group nodeGroup
	// accompanied is true if the file has other configurations, and some have pools.
	accompanied bool
}

// read finds the configurations in a file.
func (m *migration) read(file File) ([]*config, error) {
	s := scope{m, file.Name}
	text, err := input.Text(file.Data)
	if err != nil {
		return nil, s.fail("%w", err)
	}
	sources, err := s.sources(text)
	if err != nil {
		return nil, err
	}
	if len(sources) == 0 {
		return nil, s.fail("found no device plugin configuration: expected JSON with %q or %q, a ConfigMap that holds it, "+
			"or the network operator's NicClusterPolicy, NicNodePolicy or Helm values with %s or %s",
			sharedKey, sriovKey, sharedSection, sriovSection)
	}
	var configs []*config
	sources = withoutCopies(sources)
	accompanied := len(sources) > 1 && slices.ContainsFunc(sources, source.listsPools)
	for _, src := range sources {
		src.accompanied = accompanied
		pools, err := src.pools()
		if err != nil {
			return nil, err
		}
		configs = append(configs, &config{src.where, src.nodes, src.group, pools})
	}
	return configs, nil
}

// withoutCopies keeps the first of identical configurations for the same nodes. The network operator copies each of its
// own into a ConfigMap, so a listing of its namespace has both.
func withoutCopies(sources []source) []source {
	type identity struct{ text, nodes, group string }
	seen := map[identity]bool{}
	var kept []source
	for _, src := range sources {
		id := identity{string(src.text), strings.Join(src.nodes, ","), src.group.name + " " + src.group.labels.String()}
		compact := jsontext.Value(src.text).Clone()
		err := compact.Compact()
		if err == nil { // Broken JSON is reported when it is decoded.
			id.text = string(compact)
		}
		if !seen[id] {
			kept = append(kept, src)
		}
		seen[id] = true
	}
	return kept
}

// listsPools tells whether the text has a list of pools that is not empty.
func (src source) listsPools() bool {
	var lists struct{ ConfigList, ResourceList []jsontext.Value }
	err := json.Unmarshal(src.text, &lists, input.V1Options)
	return err == nil && len(lists.ConfigList)+len(lists.ResourceList) > 0
}

// emptyList refuses a configuration without pools, unless another in the file has some.
func (src source) emptyList(key string) error {
	if !src.accompanied {
		return src.fail("%s is empty, so there is nothing to migrate", key)
	}
	src.warn("skipped: %s is empty", key)
	return nil
}

func (s scope) sources(text []byte) ([]source, error) {
	whole := []source{{scope: s, text: text}} // What YAML would forgive, the plugins do not.
	if isConfig(keysIn(text)) {
		return whole, nil
	}
	objects, _, err := input.Objects(text)
	if err != nil && startsWithBrace(text) && !wrapperWords.Match(text) {
		return whole, nil
	}
	if err != nil {
		return nil, s.fail("%w", err)
	}
	var sources []source
	for i, object := range objects {
		if isConfig(slices.Collect(maps.Keys(object.Object))) {
			return whole, nil
		}
		found, err := s.inObject(i, object)
		if err != nil {
			return nil, err
		}
		sources = append(sources, found...)
	}
	return sources, nil
}

// wrapperWords tell a broken manifest from a plugin's broken JSON.
var wrapperWords = regexp.MustCompile(`ConfigMap|` + sharedSection + `|` + sriovSection)

// inObject returns the configurations in the object at this position of a file.
func (s scope) inObject(position int, object *unstructured.Unstructured) ([]source, error) {
	kind, name := object.GetKind(), input.Shorten(object.GetName())
	inside := s.in("%s %q", input.Shorten(kind), name)
	switch kind {
	case "ConfigMap":
		data, _ := object.Object["data"].(map[string]any)
		return inside.entries(data), nil
	case "NicClusterPolicy":
		return inside.clusterPolicy(object)
	case "NicNodePolicy":
		return inside.nodePolicy(object)
	case "SriovNetworkNodePolicy":
		inside.warn("skipped: its pools depend on what the SR-IOV operator found on each node. Give the result instead: " +
			"kubectl -n OPERATOR_NAMESPACE get configmap device-plugin-config -o yaml")
		return nil, nil
	}
	values, err := inside.helmValues(object)
	switch {
	case err != nil:
		return nil, err
	case values != nil && kind == "":
		return s.fromValues(values)
	case values != nil:
		return inside.fromValues(values)
	case kind == "":
		return nil, s.fail("object %d has no kind, and has neither %q nor %q%s. If these are the network operator's Helm values, "+
			"they have no pools: give the output of `kubectl get nicclusterpolicy -o yaml`",
			position+1, sharedKey, sriovKey, listKeys(slices.Sorted(maps.Keys(object.Object))))
	}
	s.warn("skipped %q of kind %q: it holds no device plugin configuration", name, input.Shorten(kind))
	return nil, nil
}

func keysIn(object []byte) []string {
	var keys []string
	for _, m := range members(object) {
		keys = append(keys, m.key)
	}
	return keys
}

func listKeys(keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	quoted := make([]string, len(keys))
	for i, key := range keys {
		quoted[i] = fmt.Sprintf("%q", input.Shorten(key))
	}
	return ", only " + some(quoted)
}

func startsWithBrace(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) }

func isConfig(keys []string) bool { return hasKey(keys, sharedKey) || hasKey(keys, sriovKey) }

func hasKey(keys []string, wanted string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, wanted) })
}

// entries returns a ConfigMap's configurations. Nodes whose entries are the same share one, and so its warnings.
func (s scope) entries(data map[string]any) []source {
	var sources []source
	byText := map[string]int{}
	_, hasDefault := data[defaultEntry].(string)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		text, isText := data[key].(string)
		text = strings.TrimPrefix(text, "\ufeff")
		src := source{scope: s.in("entry %q", input.Shorten(key)), text: []byte(text)}
		lower := strings.ToLower(text)
		mentionsPools := strings.Contains(lower, strings.ToLower(sharedKey)) || strings.Contains(lower, strings.ToLower(sriovKey))
		earlier, repeated := byText[text]
		switch {
		case !isText:
			src.warn("skipped: it must be text: put a | after the key")
		case hasDefault && key != defaultEntry && !namesNode(key):
			src.warn("skipped: the plugins read only %s. To migrate this entry, give its text as a file", defaultEntry)
		case !mentionsPools && key != defaultEntry && (!namesNode(key) || !startsWithBrace(src.text)):
			src.warn("skipped: it has neither %q nor %q", sharedKey, sriovKey)
		case !namesNode(key):
			sources = append(sources, src)
		case len(content.IsLabelValue(key)) > 0:
			src.warn("skipped: the node's name is too long for a label. Give the entry's text as a file, with --node-selector and --name")
		case repeated:
			first := &sources[earlier]
			first.nodes = append(first.nodes, key)
			first.scope = s.in("entries %s", some(first.nodes))
		default:
			src.nodes, byText[text] = []string{key}, len(sources)
			sources = append(sources, src)
		}
	}
	if len(data) == 0 {
		s.warn("skipped: it has no data")
	}
	return sources
}

// namesNode tells the keys of the SR-IOV operator's ConfigMap, which has an entry for each node, from file names.
func namesNode(key string) bool {
	return key != "config" && !strings.HasSuffix(key, ".json") && len(validation.IsDNS1123Subdomain(key)) == 0
}

func (src source) pools() ([]pool, error) {
	if err := input.Unmarshal(src.text, new(jsontext.Value)); err != nil {
		return nil, src.fail("%w", err)
	}
	if bytes.Count(src.text, []byte("{"))+bytes.Count(src.text, []byte("null")) > maxObjects {
		return nil, src.fail("has more than %d pools and selectors, and a policy holds %d rules", maxObjects, maxRules)
	}
	keys := keysIn(src.text)
	shared, sriov := hasKey(keys, sharedKey), hasKey(keys, sriovKey)
	switch {
	case shared && sriov:
		return nil, src.fail("has both %q and %q: give each plugin's configuration as a file of its own", sharedKey, sriovKey)
	case shared:
		return src.sharedPools()
	case sriov:
		return src.sriovPools()
	case len(src.nodes) > 0 && startsWithBrace(src.text) && len(keys) == 0:
		return nil, nil
	}
	return nil, src.fail("has neither %q nor %q%s", sharedKey, sriovKey, listKeys(keys))
}

// decode reads the text just as the plugins do, and warns of the keys that this passes over.
func (src source) decode(into any) error {
	if err := input.Unmarshal(src.text, into); err != nil {
		return src.fail("%w", err)
	}
	src.checkKeys(src.text, reflect.TypeOf(into))
	return nil
}
