package checkpoint

import (
	"bytes"
	"encoding/json"
	"slices"
)

// keepUnknown adds to fresh the fields of stored that T does not know. Each stays for as long as the object that it
// is in. A stored text that is no T has none.
func keepUnknown[T any](stored, fresh []byte) ([]byte, error) {
	var value T
	if json.Unmarshal(stored, &value) != nil {
		return fresh, nil //nolint:nilerr // A missing or damaged file is replaced whole.
	}
	known, err := json.Marshal(&value)
	if err != nil || bytes.Equal(known, stored) {
		return fresh, err
	}
	var trees [3]any
	for i, text := range [][]byte{stored, known, fresh} {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(&trees[i]); err != nil {
			return nil, err
		}
	}
	carry(trees[0], trees[1], trees[2])
	return json.Marshal(trees[2])
}

// carry copies into fresh what stored has and known lacks.
func carry(stored, known, fresh any) {
	switch stored := stored.(type) {
	case map[string]any:
		known, _ := known.(map[string]any)
		fresh, isObject := fresh.(map[string]any)
		for key, value := range stored {
			_, isKnown := known[key]
			_, isSet := fresh[key]
			if isKnown {
				carry(value, known[key], fresh[key])
			} else if isObject && !isSet {
				fresh[key] = value
			}
		}
	case []any:
		known, _ := known.([]any)
		fresh, _ := fresh.([]any)
		for i := range min(len(stored), len(known)) {
			carry(stored[i], known[i], counterpart(stored[i], i, fresh))
		}
	}
}

// counterpart finds a list's entry again: a pod by its UID, and any other by its position, which never changes.
func counterpart(entry any, position int, list []any) any {
	uid := func(entry any) string {
		object, _ := entry.(map[string]any)
		text, _ := object["uid"].(string)
		return text
	}
	if uid(entry) != "" {
		position = slices.IndexFunc(list, func(other any) bool { return uid(other) == uid(entry) })
	}
	if position < 0 || position >= len(list) {
		return nil
	}
	return list[position]
}
