package input

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
	kubeyaml "sigs.k8s.io/yaml"
)

const (
	maxDepth    = 100
	maxWarnings = 20
	// maxExpanded limits a file with its aliases filled in. Each value counts as its text and valueSize more.
	maxExpanded = 4 * MaxSize
	valueSize   = 100
)

var errTooManyValues = errors.New("the file has too many values")

// textKeys are those of a policy under which every value is text, though it may look like a number.
var textKeys = []string{
	"match", "accelerators", "pkey", "name", "pool", "namespaces", "nodeSelector", "additionalInfo", "labels", "annotations",
}

// converter reads documents as kubectl does, except that in a policy an ID such as 0x15b3 stays as it was typed.
type converter struct {
	// lines is true if the nodes have the file's line numbers.
	lines    bool
	size     int
	warnings []string
}

// place is where a node is. Its path is nil outside a policy.
type place struct {
	path         *field.Path
	depth        int
	policy, text bool
	// opaque is true inside an IPAM configuration, whose keys are not ours.
	opaque bool
}

func (c *converter) convert(document *yaml.Node) (any, error) {
	if err := c.check(document, place{}); err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(document)
	if err != nil {
		return nil, err
	}
	// YAMLToJSONStrict would refuse a key that overrides a merged one, so check looks for duplicates.
	encoded, err := kubeyaml.YAMLToJSON(text)
	if err != nil {
		return nil, explainYAML(nil, err)
	}
	var value any
	err = strictjson.UnmarshalCaseSensitivePreserveInts(encoded, &value)
	return value, err
}

func (c *converter) at(node *yaml.Node) string {
	if !c.lines {
		return ""
	}
	return fmt.Sprintf("line %d: ", node.Line)
}

// check holds a node to the limits, and quotes what must stay text.
func (c *converter) check(node *yaml.Node, p place) error {
	c.size += valueSize + len(node.Value)
	p.depth++
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	switch {
	case c.size > maxExpanded:
		return fmt.Errorf("%s%w, or its aliases expand it to more than %d MiB", c.at(node), errTooManyValues, maxExpanded>>20)
	case p.depth > maxDepth:
		return fmt.Errorf("%svalues are nested more than %d deep", c.at(node), maxDepth)
	case node.Kind == yaml.AliasNode:
		return c.check(node.Alias, p)
	case node.Kind == yaml.MappingNode:
		return c.checkMapping(node, p)
	case node.Kind == yaml.ScalarNode:
		c.quote(node, p)
	}
	for i, item := range node.Content {
		inner := p
		if p.policy {
			inner.path = p.path.Index(i)
		}
		if p.text && item.ShortTag() == "!!null" { // As an entry of softRoCE.match, it would match everything.
			return fmt.Errorf("%s%s is empty", c.at(item), inner.path)
		}
		if err := c.check(item, inner); err != nil {
			return err
		}
	}
	return nil
}

func (c *converter) checkMapping(node *yaml.Node, p place) error {
	for pair := range slices.Chunk(node.Content, 2) {
		p.policy = p.policy || pair[0].Value == "kind" && strings.HasPrefix(pair[1].Value, policyKind)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, inner := pair[0], p
		if p.policy {
			inner.path = p.path.Child(Shorten(key.Value))
			inner.opaque = p.opaque || key.Value == "ipam"
			inner.text = p.text || !inner.opaque && slices.Contains(textKeys, key.Value)
		}
		switch {
		case len(key.Content) > 0:
			return fmt.Errorf("%sa key is a list or an object; if this is a template, render it first", c.at(key))
		case seen[key.Value] && p.policy && p.path == nil:
			return fmt.Errorf("%sduplicate field %q: put a line with --- between objects", c.at(key), inner.path)
		case seen[key.Value] && p.policy && key.Value != "<<":
			return fmt.Errorf("%sduplicate field %q", c.at(key), inner.path)
		}
		seen[key.Value] = true
		// As a number, 1e-999999999 would become 0.
		if p.policy && !inner.opaque && key.Value == "memlock" && pair[1].ShortTag() == "!!float" {
			pair[1].Tag, pair[1].Style = "!!str", yaml.DoubleQuotedStyle
		}
		if err := c.check(key, place{depth: p.depth}); err != nil {
			return err
		}
		if err := c.check(pair[1], inner); err != nil {
			return err
		}
	}
	return nil
}

// oldBoolean matches the booleans of YAML 1.1, which kubectl follows.
var oldBoolean = regexp.MustCompile(`^([yYnN]|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$`)

func (c *converter) quote(node *yaml.Node, p place) {
	tag := node.ShortTag()
	unquoted := tag == "!!int" || tag == "!!float" || tag == "!!bool" || node.Style == 0 && oldBoolean.MatchString(node.Value)
	if p.text && unquoted && len(c.warnings) < maxWarnings {
		c.warnings = append(c.warnings, fmt.Sprintf("%s%s: write %q in quotes, or the API server will refuse the policy",
			c.at(node), p.path, Shorten(node.Value)))
	}
	// Double quotes are also the one style in which the encoder keeps all white space.
	if p.text && unquoted || tag == "!!str" && node.Style != 0 {
		node.Tag = "!!str"
		node.Style = yaml.DoubleQuotedStyle
	}
	if tag == "!!null" { // The encoder writes an empty one as '' inside braces.
		node.Value = "null"
	}
}

// likelyCauses are what copying and editing leave in a file, and the parser has no good words for.
var likelyCauses = []struct {
	pattern *regexp.Regexp
	words   string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^ *(//|/\*)`), "is a comment of a kind that neither YAML nor JSON has"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab"},
	{regexp.MustCompile(`\x{a0}`), "has a no-break space in place of a space"},
}

func explainYAML(text []byte, err error) error {
	message := "invalid YAML: " + Shorten(strings.TrimPrefix(err.Error(), "yaml: "))
	for _, cause := range likelyCauses {
		if at := cause.pattern.FindIndex(text); at != nil {
			return fmt.Errorf("%s (line %d %s)", message, lineOf(text, at[0]), cause.words)
		}
	}
	return errors.New(message)
}
