package policy

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// A template that renders an empty value leaves an empty list or a null where a restriction was meant. These functions
// take raw objects, since a decoded one cannot tell a null from a field that was left out.

// EmptyListFix says what to do about a result of EmptyLists.
const EmptyListFix = "fill it in, or leave it out if all are meant; to offer a device to nobody, set access: None"

// EmptyLists returns the paths of the first namespaces and match fields in object that are empty or null.
func EmptyLists(object *unstructured.Unstructured) []string {
	var paths []string
	add := func(parent string, keys []string) {
		for _, key := range keys[:min(len(keys), maxProblems-len(paths))] {
			paths = append(paths, parent+"."+shorten(key))
		}
	}
	spec := object.Object["spec"]
	for i, rule := range listAt(spec, "rules") {
		add(fmt.Sprintf("spec.rules[%d]", i), findEmptyInRule(rule))
	}
	for i, match := range listAt(valueAt(spec, "softRoCE"), "match") {
		add(fmt.Sprintf("spec.softRoCE.match[%d]", i), findEmptyFields(match))
	}
	for i, entry := range listAt(spec, "virtualFunctions") {
		add(fmt.Sprintf("spec.virtualFunctions[%d].match", i), findEmptyFields(valueAt(entry, "match")))
	}
	return paths
}

// findEmptyInRule returns paths relative to rule.
func findEmptyInRule(rule any) []string {
	paths := slices.DeleteFunc(findEmptyFields(rule), func(key string) bool { return key != "namespaces" && key != "match" })
	for _, key := range findEmptyFields(valueAt(rule, "match")) {
		paths = append(paths, "match."+key)
	}
	return paths
}

// findEmptyFields returns the sorted keys of object whose value is null, an empty list or an empty string.
func findEmptyFields(object any) []string {
	fields, _ := object.(map[string]any)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(key string) bool {
		items, isList := fields[key].([]any)
		return isList && len(items) > 0 || !isList && fields[key] != nil && fields[key] != ""
	})
}

// keepNulls gives decoded an empty list in each rule and softRoCE entry that has lost a null of raw in decoding.
func keepNulls(raw any, decoded *v1alpha1.RDMAPolicySpec) {
	for i, rule := range listAt(raw, "rules") {
		if len(findEmptyInRule(rule)) > 0 && !decoded.Rules[i].HasEmptyList() {
			decoded.Rules[i].Namespaces = []string{}
		}
	}
	for i, match := range listAt(valueAt(raw, "softRoCE"), "match") {
		if len(findEmptyFields(match)) > 0 && !decoded.SoftRoCE.Match[i].HasEmptyList() {
			decoded.SoftRoCE.Match[i].Netdevs = []string{}
		}
	}
}
