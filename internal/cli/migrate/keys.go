package migrate

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

// member is a key of a JSON object, as it was typed.
type member struct {
	key   string
	value jsontext.Value
}

// members returns those of a JSON object in order, with repeats, up to the first syntax error.
func members(object []byte) []member {
	decoder := jsontext.NewDecoder(bytes.NewReader(object), input.V1Options)
	token, err := decoder.ReadToken()
	if err != nil || token.Kind() != jsontext.KindBeginObject {
		return nil
	}
	var all []member
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() != jsontext.KindString {
			break
		}
		key := token.String() // The next read invalidates token and value.
		value, err := decoder.ReadValue()
		if err != nil {
			break
		}
		all = append(all, member{key, value.Clone()})
	}
	return all
}

// checkKeys warns of the keys that the plugins ignore or override when they decode value into type t. RejectUnknownMembers
// cannot replace it, since decoding must continue after such a key.
func (s scope) checkKeys(value []byte, t reflect.Type) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return
	}
	var items []jsontext.Value
	if json.Unmarshal(value, &items, input.V1Options) == nil {
		for i, item := range items {
			scope{s.migration, fmt.Sprintf("%s[%d]", s.where, i)}.checkKeys(item, t)
		}
		return
	}
	keys, seen := keysOf(t), map[string]bool{}
	for _, m := range members(value) {
		if len(s.Warnings) > maxWarnings {
			return
		}
		name := ""
		for key := range keys {
			if strings.EqualFold(key, m.key) {
				name = key
			}
		}
		if name == "" {
			s.warn("key %q is ignored, as it was by the plugin; %s", input.Shorten(m.key), suggest(m.key, keys))
			continue
		}
		if seen[name] {
			s.warn("key %q is repeated, and overrides the earlier one as it did in the plugin", m.key)
		}
		seen[name] = true
		s.in("%s", name).checkKeys(m.value, keys[name])
	}
}

// keysOf maps the JSON keys of a struct, those of embedded structs included, to their types.
func keysOf(t reflect.Type) map[string]reflect.Type {
	keys := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && name == "":
			maps.Copy(keys, keysOf(field.Type))
		case field.IsExported() && name != "-":
			keys[cmp.Or(name, field.Name)] = field.Type
		}
	}
	return keys
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "", "\u00a0", "")

// suggest says which key an unknown one may have been meant as, or else lists them all.
func suggest(unknown string, keys map[string]reflect.Type) string {
	names := slices.Sorted(maps.Keys(keys))
	typed := separators.Replace(strings.ToLower(input.Shorten(unknown)))
	best, fewest := "", min(3, len(typed)/2)
	for _, name := range names {
		if n := edits(typed, strings.ToLower(name)); n < fewest {
			best, fewest = name, n
		}
	}
	if best != "" {
		return `did you mean "` + best + `"?`
	}
	return "the keys here are " + strings.Join(names, ", ")
}

// edits is the Levenshtein distance.
func edits(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
