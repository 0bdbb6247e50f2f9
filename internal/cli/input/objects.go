package input

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	strictjson "sigs.k8s.io/json"
)

var (
	jsonStart = regexp.MustCompile(`\A\s*(/[/*].*\s*)*(\[\s*)?\{\s*["}/]`) // With comments, so as to refuse them as JSON's.
	separator = regexp.MustCompile(`(?m)^---`)
)

// Objects parses the result of Text as a stream of JSON values or YAML documents. It replaces lists and Kubernetes
// Lists with their items, and leaves out empty documents. The warnings are about policies.
func Objects(text []byte) (objects []*unstructured.Unstructured, warnings []string, err error) {
	c := &converter{lines: !jsonStart.Match(text) || separator.Match(text)}
	next := jsonDocuments(text)
	if c.lines {
		next = yamlDocuments(text)
	}
	for {
		var document yaml.Node
		err := next(&document)
		if errors.Is(err, io.EOF) {
			return objects, c.warnings, nil
		}
		if err != nil {
			return nil, nil, err
		}
		value, err := c.convert(&document)
		if err != nil {
			return nil, nil, err
		}
		objects, err = flatten(objects, value)
		if err != nil {
			return nil, nil, err
		}
	}
}

func yamlDocuments(text []byte) func(*yaml.Node) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	return func(document *yaml.Node) error {
		err := decoder.Decode(document)
		if err != nil && !errors.Is(err, io.EOF) {
			return explainYAML(text, err)
		}
		return err
	}
}

// jsonDocuments does not use the YAML parser, which refuses some of JSON's escapes.
func jsonDocuments(text []byte) func(*yaml.Node) error {
	// The decoder rejects duplicate names. As in kubectl, an unpaired surrogate such as \ud800 becomes U+FFFD.
	decoder := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowInvalidUTF8(true))
	return func(document *yaml.Node) error {
		raw, err := decoder.ReadValue()
		if err != nil {
			return locateError(text, err) // It returns io.EOF unchanged.
		}
		var value any
		// encoding/json/v2 would round an integer to a float64.
		if err := strictjson.UnmarshalCaseSensitivePreserveInts(raw, &value); err != nil {
			return err
		}
		if countValues(value) > maxExpanded/valueSize { // Encoding takes a KiB for each.
			return errTooManyValues
		}
		return document.Encode(value)
	}
}

func countValues(value any) int {
	count := 1
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			count += countValues(item)
		}
	case map[string]any:
		for _, item := range value {
			count += 1 + countValues(item)
		}
	}
	return count
}

func flatten(objects []*unstructured.Unstructured, value any) ([]*unstructured.Unstructured, error) {
	switch value := value.(type) {
	case nil:
		return objects, nil
	case []any:
		for _, item := range value {
			var err error
			objects, err = flatten(objects, item)
			if err != nil {
				return nil, err
			}
		}
		return objects, nil
	case map[string]any:
		object := &unstructured.Unstructured{Object: value}
		itemKind, isList := strings.CutSuffix(object.GetKind(), "List")
		items, hasItems := value["items"].([]any)
		if !isList || !hasItems {
			return append(objects, object), nil
		}
		// The API server sends the items of a list such as ConfigMapList without their kind.
		for _, item := range items {
			fields, ok := item.(map[string]any)
			if ok && itemKind != "" && fields["kind"] == nil && fields["apiVersion"] == nil {
				fields["kind"] = itemKind
				fields["apiVersion"] = value["apiVersion"]
			}
		}
		return flatten(objects, items)
	default:
		return nil, fmt.Errorf("expected an object in YAML or JSON, but found %q", Shorten(fmt.Sprint(value)))
	}
}
