package checkpoint_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// goldenFiles are what each released format's plugin wrote, in the lab or from a value with every field set. Add
// directories to testdata, and never change one. CHECKPOINTS may be the pattern of more such directories.
func goldenFiles(t *testing.T) map[string][]string {
	own, err := filepath.Glob("testdata/*")
	must(t, err)
	more, err := filepath.Glob(os.Getenv("CHECKPOINTS"))
	must(t, err)
	files := map[string][]string{}
	for _, dir := range append(own, more...) {
		for _, pattern := range []string{"*.json", "claims/*.json"} {
			names, err := fs.Glob(os.DirFS(dir), pattern)
			must(t, err)
			// Package claim owns that file's type, and tests it.
			files[dir] = append(files[dir], slices.DeleteFunc(names, func(name string) bool { return name == "traffic-classes.json" })...)
		}
		if len(files[dir]) == 0 {
			t.Fatalf("%s has no checkpoint", dir)
		}
	}
	return files
}

// tree is a value's JSON.
func tree(t *testing.T, value any) (decoded any) {
	encoded, err := json.Marshal(value)
	must(t, errors.Join(err, json.Unmarshal(encoded, &decoded)))
	return decoded
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	for golden, names := range goldenFiles(t) {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(golden)))
		store := open(t, dir)
		for _, name := range names {
			var stored, written any
			must(t, store.Read(name, &stored))
			value := readAndWrite(t, store, name)
			must(t, store.Read(name, &written))
			// Save would also carry over a field that the claim no longer has.
			for _, kept := range []any{tree(t, value), written} {
				lost := missing(stored, kept, "")
				if lost != "" {
					t.Errorf("%s/%s loses %s", golden, name, lost)
				}
			}
		}
	}
}

func readAndWrite(t *testing.T, store *checkpoint.Store, name string) any {
	switch name {
	case "devices.json":
		var facts history.Facts
		must(t, store.Read(name, &facts))
		must(t, store.Write(name, facts))
		return facts
	case "links.json":
		var facts history.LinkFacts
		must(t, store.Read(name, &facts))
		must(t, store.Write(name, facts))
		return facts
	case "blocks.json":
		var blocks []string
		must(t, store.Read(name, &blocks))
		return blocks
	case "policy.json":
		var policy checkpoint.Policy
		must(t, store.Read(name, &policy))
		must(t, (&v1alpha1.RDMAPolicy{Spec: policy.Spec}).Validate())
		must(t, store.Write(name, policy))
		return policy
	}
	c, err := store.Claim(types.UID(strings.TrimSuffix(filepath.Base(name), ".json")))
	must(t, err)
	must(t, store.Save(c))
	return c
}

// missing returns the path of something stored that was not kept. What is kept may have more.
func missing(stored, kept any, path string) string {
	switch stored := stored.(type) {
	case map[string]any:
		kept, _ := kept.(map[string]any)
		for key, value := range stored {
			lost := missing(value, kept[key], path+"."+key)
			if lost != "" {
				return lost
			}
		}
	case []any:
		kept, _ := kept.([]any)
		if len(kept) != len(stored) {
			return path
		}
		for i, value := range stored {
			lost := missing(value, kept[i], path+"[]")
			if lost != "" {
				return lost
			}
		}
	default:
		if stored != kept {
			return path
		}
	}
	return ""
}

func filledClaim() *prepared.Claim {
	var c prepared.Claim
	new(filler).fill(reflect.ValueOf(&c).Elem(), "")
	return &c
}

// A field that is added to an offer, a grant or a device must be added to its stored form too.
func TestEveryFieldOfAClaimIsStored(t *testing.T) {
	store, want := open(t, t.TempDir()), filledClaim()
	must(t, store.Save(want))
	got, err := store.Claim(want.UID)
	must(t, err)
	want.Allocations[0].Offer.Retired = false // It is worked out again at each refresh.
	if !reflect.DeepEqual(want, got) {
		t.Errorf("stored:\n%+v\nread:\n%+v", want, got)
	}
}

func TestEveryStoredFieldIsInAGoldenClaim(t *testing.T) {
	known := map[string]bool{}
	for golden, names := range goldenFiles(t) {
		for _, name := range names {
			var file struct{ Data any }
			content, err := os.ReadFile(filepath.Join(golden, name))
			must(t, errors.Join(err, json.Unmarshal(content, &file)))
			addKeys(file.Data, "", known)
		}
	}
	all := map[string]bool{}
	addKeys(tree(t, filledClaim()), "", all)
	for key := range all {
		if !known[key] {
			t.Errorf("no claim in testdata has %s: add a directory with one", key)
		}
	}
}

func addKeys(value any, path string, keys map[string]bool) {
	keys[path] = true
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			if strings.HasPrefix(key, "key-") { // The filler's, in a map.
				key = "*"
			}
			addKeys(inner, path+"."+key, keys)
		}
	case []any:
		for _, inner := range value {
			addKeys(inner, path, keys)
		}
	}
}

func TestFieldsOfANewerPluginSurviveASave(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	const newer = `{"version": 1, "data": {"uid": "uid", "undo": 9007199254740993,
		"pods": [{"uid": "gone", "gpu": 1}, {"uid": "stays", "gpu": 2}],
		"allocations": [{"offer": {"members": [{"grant": {"vf": {"trust": true}}}]}}],
		"attachment": {"ready": true, "rules": ["a"], "devices": [{"links": [{"name": "rdma0", "tos": 106}]}]}}}`
	file := filepath.Join(dir, "claims/uid.json")
	must(t, os.WriteFile(file, []byte(newer), 0o600))
	c, err := store.Claim("uid")
	must(t, err)
	kept := func() map[string]bool {
		must(t, store.Save(c))
		content, err := os.ReadFile(file)
		must(t, err)
		found := map[string]bool{}
		for _, field := range []string{`"undo":9007199254740993`, `"gpu":1`, `"gpu":2`, `"trust":true`, `"rules":["a"]`, `"tos":106`, `"ready"`} {
			if strings.Contains(string(content), field) {
				found[field] = true
			}
		}
		return found
	}
	c.Pods, c.Attachment.Ready = c.Pods[1:], false
	want := map[string]bool{`"undo":9007199254740993`: true, `"gpu":2`: true, `"trust":true`: true, `"rules":["a"]`: true, `"tos":106`: true}
	if diff := cmp.Diff(want, kept()); diff != "" {
		t.Error(diff)
	}
	c.Attachment = nil
	delete(want, `"rules":["a"]`)
	delete(want, `"tos":106`)
	if diff := cmp.Diff(want, kept()); diff != "" {
		t.Errorf("after the detach:\n%s", diff)
	}
}
