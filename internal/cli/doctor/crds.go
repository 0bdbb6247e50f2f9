package doctor

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// CRDs is a key of Cluster.Unread.
const CRDs = "customresourcedefinitions"

const updateCRDs = "Helm's upgrade neither adds nor updates a CRD. Run `helm show crds CHART | kubectl apply --server-side --force-conflicts -f -`, " +
	"with the chart that is installed."

// customKinds are by the name of their CRD.
var customKinds = map[string]struct {
	goType reflect.Type
	// severity and effect are those of its absence.
	severity Severity
	effect   string
}{
	"rdmapolicies.dra.rdma":           {reflect.TypeFor[v1alpha1.RDMAPolicy](), Error, "neither the plugin nor the controller can start"},
	"affinityclaimtemplates.dra.rdma": {reflect.TypeFor[v1alpha1.AffinityClaimTemplate](), Error, "the controller cannot start"},
	rdmaNodeCRD:                       {reflect.TypeFor[v1alpha1.RDMANode](), Warning, "no node can get an address block"},
}

const rdmaNodeCRD = "rdmanodes.dra.rdma"

// CRDNames are those of the driver.
func CRDNames() []string { return slices.Sorted(maps.Keys(customKinds)) }

// crds compares the installed schemas with this program's types.
func (e checker) crds(c *Cluster) {
	e.unread(c, CRDs)
	if c.CRDs == nil || len(c.CRDs) == 0 && len(c.Plugins) == 0 { // A driver that is not installed is reported as that.
		return
	}
	for _, name := range CRDNames() {
		kind, in := customKinds[name], e.of("CRD "+name)
		if c.CRDs[name] == nil {
			in.find(kind.severity, CRDMissing, "the CRD is not installed, so "+kind.effect, updateCRDs, "the API server has no "+name)
			continue
		}
		missing := missingFields(kind.goType, schemaOf(c.CRDs[name]), "")
		if len(missing) > 0 {
			in.find(Warning, CRDOutdated, "the CRD is older than this version of kubectl-rdma, so the API server drops or refuses newer fields",
				updateCRDs+" Then apply the objects that have those fields again.", "it lacks "+list(missing))
		}
	}
}

func schemaOf(crd *unstructured.Unstructured) map[string]any {
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, item := range versions {
		version, _ := item.(map[string]any)
		if version["name"] == v1alpha1.GroupVersion.Version {
			schema, _, _ := unstructured.NestedMap(version, "schema", "openAPIV3Schema")
			return schema
		}
	}
	return nil
}

// missingFields names the outermost fields of a type that a schema lacks.
func missingFields(t reflect.Type, schema map[string]any, path string) []string {
	child := func(of map[string]any, key string) map[string]any {
		found, _ := of[key].(map[string]any)
		return found
	}
	switch {
	case t.Kind() == reflect.Pointer:
		return missingFields(t.Elem(), schema, path)
	case t.Kind() == reflect.Slice:
		return missingFields(t.Elem(), child(schema, "items"), path+"[]")
	case t.Kind() != reflect.Struct, reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()), path == ".metadata":
		return nil
	}
	var missing []string
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		own := child(child(schema, "properties"), name)
		switch {
		case name == "":
			missing = append(missing, missingFields(field.Type, schema, path)...)
		case own == nil:
			missing = append(missing, strings.TrimPrefix(path+"."+name, "."))
		default:
			missing = append(missing, missingFields(field.Type, own, path+"."+name)...)
		}
	}
	return missing
}
