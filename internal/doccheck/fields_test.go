package doccheck

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// foreignNames are the fields of other software that the docs name.
var foreignNames = []string{
	// The kernel's.
	"rdma.max",
	// The attributes that Kubernetes defines.
	"numaNode", "pcieRoot",
	// NVIDIA's network operator and the SR-IOV operator.
	"deployCR", "externallyManaged", "ofedDriver", "rdmaSharedDevicePlugin", "sriovDevicePlugin",
}

// jsonSources lists, for each page that describes some JSON, the code that defines its keys.
var jsonSources = map[string][]string{
	"docs/checkpoint.md":  {"internal/prepared/*.go", "internal/sriov/*.go"},
	"docs/cli.md":         {"internal/cli/*.go", "internal/cli/doctor/*.go"},
	"docs/fabric-test.md": {"internal/cli/fabric/*.go"},
	"docs/migration.md":   {"internal/cli/migrate/*.go"},
}

var (
	// fieldPattern matches a path such as rails.mode, with a value after it as YAML or --set would have it.
	fieldPattern = regexp.MustCompile(`^\.?([a-z][a-zA-Z0-9]*(?:\[\])?(?:\.[a-z][a-zA-Z0-9]*(?:\[\])?)*)(?:(?:: |=)(.+))?$`)
	// namePattern matches what only looks like one: files, names in a domain, and numbered names such as uverbsN.
	namePattern = regexp.MustCompile(`\.(go|json|md|mod|tar|yaml|yml|io|com|rdma)$|[a-z]N$`)
)

func TestFields(t *testing.T) {
	all := readSchemas(t)
	attributes := findInSource(t, `Attribute\w+ += "(\w+)"`, "api/v1alpha1/attributes.go")
	keys := map[string]map[string]bool{}
	for path, sources := range jsonSources {
		keys[path] = findInSource(t, `json:"(\w+)`, sources...)
	}
	keys["docs/programs.md"] = findInSource(t, `"(\w+)"`, "internal/plugin/kubelet/metadata.go")
	check := func(p page) []error {
		var problems []error
		for _, s := range p.spans {
			path, value, isField := s.field()
			if !isField || slices.Contains(foreignNames, path) || isKey(keys[p.path], path) {
				continue
			}
			isAttribute := attributes[path] && s.column != "Field"
			if isAttribute && (value == nil || fitsAnywhere(all.own(), nest(path, nil)) != nil) {
				continue
			}
			places := all.every()
			if s.column == "Field" {
				// Such a table is the reference of one of the driver's own kinds.
				places = all.own()
			}
			err := fitsAnywhere(places, nest(path, value))
			if err != nil {
				problems = append(problems, fmt.Errorf("`%s`: %w", s.text, err))
			}
		}
		return problems
	}
	checkPages(t, check, map[string]string{
		"Set `rdmaMax`.":                        "unknown field rdmaMax",
		"Set `rails.podsPerNode`.":              "unknown field podsPerNode",
		"Set `access: Exclusive`.":              "Exclusive is none of",
		"Set `rails: {mode: Off}`.":             "mode: ",
		"Set `plugin.metricsPort`.":             "unknown field metricsPort",
		"Set `nodesAreContainers=maybe`.":       "maybe is no boolean",
		"| Field |\n|---|\n| `slots` |":         "unknown field slots",
		"| Field |\n|---|\n| `restartPolicy` |": "unknown field restartPolicy",
	})
}

// field reads a span as a field. A word in lower case could be anything, so it counts only with a value or in a table
// of fields or keys.
func (s span) field() (path string, value any, isField bool) {
	match := fieldPattern.FindStringSubmatch(s.text)
	if match == nil || namePattern.MatchString(match[1]) {
		return "", nil, false
	}
	path = match[1]
	err := yaml.Unmarshal([]byte(match[2]), &value)
	if err != nil {
		value = match[2]
	}
	isWord := path == strings.ToLower(path) && !strings.Contains(path, ".")
	isListed := strings.HasPrefix(s.column, "Field") || s.column == "Key"
	return path, value, !isWord || isListed || match[2] != ""
}

func isKey(keys map[string]bool, path string) bool {
	for name := range strings.SplitSeq(path, ".") {
		if !keys[strings.TrimSuffix(name, "[]")] {
			return false
		}
	}
	return true
}
