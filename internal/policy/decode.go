package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	strictjson "sigs.k8s.io/json"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// maxProblems bounds the errors, and the warnings, about one policy.
const maxProblems = 20

// memlockPattern is the CRD's. An earlier CRD admitted quantities that take hours to parse, such as 1e-999999999, and
// those may still be stored.
var memlockPattern = regexp.MustCompile(`^[-+]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$`)

// Decode converts a policy as the API server has it, and leaves validation to Compile. An unknown field in the spec
// is an error, since it may be meant to restrict access.
//
// The policy is never nil. Beside an error it has its metadata and status, and of its spec only the priority and the
// nodeSelector as far as they can be read: enough for Select, but it must not be compiled.
func Decode(object *unstructured.Unstructured) (*v1alpha1.RDMAPolicy, error) {
	p := &v1alpha1.RDMAPolicy{TypeMeta: metav1.TypeMeta{APIVersion: object.GetAPIVersion(), Kind: object.GetKind()}}
	// The API server has checked these two, and a newer one may add fields to them.
	_, metadataErr := recode(object.Object["metadata"], &p.ObjectMeta)
	_, statusErr := recode(object.Object["status"], &p.Status)

	err := cmp.Or(metadataErr, statusErr, decodeSpec(object.Object["spec"], &p.Spec))
	if err == nil {
		keepNulls(object.Object["spec"], &p.Spec)
		return p, nil
	}
	spec, _ := object.Object["spec"].(map[string]any)
	p.Spec = v1alpha1.RDMAPolicySpec{}
	_, _ = recode(spec["priority"], &p.Spec.Priority) // What cannot be read stays unset, and err has reported it.
	_, _ = recode(spec["nodeSelector"], &p.Spec.NodeSelector)
	return p, fmt.Errorf("RDMAPolicy %q: %w", shorten(p.Name), err)
}

func decodeSpec(spec any, into *v1alpha1.RDMAPolicySpec) error {
	for i, rule := range listAt(spec, "rules") {
		memlock := valueAt(rule, "memlock")
		if memlock != nil && !memlockPattern.MatchString(fmt.Sprint(memlock)) {
			return fmt.Errorf("spec.rules[%d].memlock: cannot read %q: write a number of bytes, such as 64Mi or 4Gi",
				i, shorten(fmt.Sprint(memlock)))
		}
	}
	unknown, err := recode(spec, into)
	if err != nil {
		return fmt.Errorf("spec: %w", err)
	}
	var fields []string
	for _, problem := range unknown[:min(len(unknown), maxProblems)] {
		if field, ok := problem.(strictjson.FieldError); ok { //nolint:errorlint // The decoder does not wrap them.
			fields = append(fields, fmt.Sprintf("unknown field %q", shorten("spec."+field.FieldPath())))
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("%s: correct the spelling, or upgrade the driver", strings.Join(fields, ", "))
	}
	return nil
}

// recode goes through JSON, since the converter for unstructured objects lets a number overflow its field.
func recode(from, into any) (unknown []error, err error) {
	encoded, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	return strictjson.UnmarshalStrict(encoded, into, strictjson.DisallowUnknownFields)
}

func valueAt(object any, key string) any {
	fields, _ := object.(map[string]any)
	return fields[key]
}

func listAt(object any, key string) []any {
	items, _ := valueAt(object, key).([]any)
	return items
}

func shorten(text string) string {
	const limit = 100
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
