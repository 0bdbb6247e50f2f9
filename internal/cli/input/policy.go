package input

import (
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
)

const policyKind = "RDMAPolicy"

// Policies returns the policies in a YAML or JSON file, all of them valid, and skips objects of other kinds. An unknown
// or repeated field is an error, as is an empty list. A number in place of text, such as the ID 0x15b3, is taken as it was typed, with a
// warning that the API server will not take it.
func Policies(data []byte) (policies []*v1alpha1.RDMAPolicy, warnings []string, err error) {
	text, err := Text(data)
	if err != nil {
		return nil, nil, err
	}
	objects, warnings, err := Objects(text)
	if err != nil {
		return nil, nil, err
	}
	seen := map[string]bool{}
	for i, object := range objects {
		wanted, err := isPolicy(object)
		if err != nil {
			return nil, nil, fmt.Errorf("object %d: %w", i+1, err)
		}
		if !wanted {
			continue
		}
		p, err := decodePolicy(object)
		if err != nil {
			return nil, nil, err
		}
		if seen[p.Name] {
			return nil, nil, fmt.Errorf("RDMAPolicy %q is defined twice: rename one", p.Name)
		}
		seen[p.Name] = true
		policies = append(policies, p)
	}
	if len(policies) == 0 {
		found := ""
		if len(objects) > 0 {
			found = fmt.Sprintf("; its first has kind %q", Shorten(objects[0].GetKind()))
		}
		return nil, nil, fmt.Errorf("has no object with apiVersion: %s and kind: %s%s", v1alpha1.GroupVersion, policyKind, found)
	}
	return policies, warnings, nil
}

// isPolicy tells a policy from an object of another kind, and refuses one that was only meant to be a policy.
func isPolicy(object *unstructured.Unstructured) (bool, error) {
	kind, version := object.GetKind(), object.GetAPIVersion()
	group, _, _ := strings.Cut(version, "/")
	switch {
	case kind == "":
		return false, fmt.Errorf(`it has no "kind": a policy starts with apiVersion: %s and kind: %s`, v1alpha1.GroupVersion, policyKind)
	case kind == policyKind && version != v1alpha1.GroupVersion.String():
		return false, fmt.Errorf("the apiVersion of an RDMAPolicy must be %s, not %q", v1alpha1.GroupVersion, Shorten(version))
	case kind == policyKind:
		return true, nil
	case group == v1alpha1.DriverName && kind != "AffinityClaimTemplate" && kind != "DeviceConfig" && !strings.HasSuffix(kind, "List"):
		return false, fmt.Errorf("%s has no kind %q: a policy has kind: %s", group, Shorten(kind), policyKind)
	}
	return false, nil
}

func decodePolicy(object *unstructured.Unstructured) (*v1alpha1.RDMAPolicy, error) {
	if err := checkOutsideSpec(object); err != nil {
		return nil, fmt.Errorf("RDMAPolicy %q: %w", Shorten(object.GetName()), err)
	}
	p, err := policy.Decode(object)
	// policy.Decode uses the API server's decoder, which returns the error types of v1.
	if typeErr, ok := errors.AsType[*jsonv1.UnmarshalTypeError](err); ok {
		subject := Shorten(cmp.Or(typeErr.Field, "the value"))
		return nil, fmt.Errorf("RDMAPolicy %q: %s", Shorten(p.Name), formatTypeError(subject, typeErr.Type, typeErr.Value))
	}
	if err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Subdomain(p.Name)) > 0 {
		return nil, fmt.Errorf("metadata.name is %q, but must be lower-case letters, digits, hyphens and dots", Shorten(p.Name))
	}
	if paths := policy.EmptyLists(object); len(paths) > 0 {
		return nil, fmt.Errorf("RDMAPolicy %q: empty or null: %s: %s", p.Name, strings.Join(paths, ", "), policy.EmptyListFix)
	}
	if _, err := policy.Compile(p); err != nil {
		return nil, err
	}
	return p, nil
}

// checkOutsideSpec finds what the API server would have refused, and policy.Decode therefore passes over.
func checkOutsideSpec(object *unstructured.Unstructured) error {
	for _, key := range slices.Sorted(maps.Keys(object.Object)) {
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec", "status"}, key) {
			return fmt.Errorf("unknown field %q: settings go under spec", Shorten(key))
		}
	}
	metadata, err := json.Marshal(object.Object["metadata"], json.Deterministic(true))
	if err != nil {
		return err
	}
	err = json.Unmarshal(metadata, &metav1.ObjectMeta{}, json.RejectUnknownMembers(true))
	// policy.Decode reports a wrong type.
	if unknown, ok := errors.AsType[*json.SemanticError](err); ok && errors.Is(err, json.ErrUnknownName) {
		path, _ := formatPath(metadata[:unknown.ByteOffset], unknown.JSONPointer)
		return fmt.Errorf("metadata: unknown field %q", Shorten(path))
	}
	return nil
}
