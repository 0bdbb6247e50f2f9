package testhost

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Host is a machine that has been written to disk.
type Host struct {
	// Root holds sys, proc and dev. Device nodes are empty files.
	Root string

	t       testing.TB
	machine *Machine
	written tree
	numbers numbers
}

// Write writes a machine into a directory that lasts as long as the test.
func Write(t testing.TB, m *Machine) *Host {
	t.Helper()
	h := &Host{Root: t.TempDir(), t: t, machine: m, numbers: numbers{}}
	h.Update(func(*Machine) {})
	return h
}

// Scan is the inventory of a machine.
func Scan(t testing.TB, m *Machine) *inventory.Host {
	t.Helper()
	return Write(t, m).Scan()
}

// Scan is the inventory of the host as it is now.
func (h *Host) Scan() *inventory.Host {
	h.t.Helper()
	found, err := inventory.Scan(h.Root, inventory.Options{})
	if err != nil {
		h.t.Fatal(err)
	}
	return found
}

// Update changes the machine, and then the files that differ. As in the kernel, a device keeps its uverbs and umad
// numbers while it exists, and a new one gets the lowest that are free. A scan that runs meanwhile sees no half-written
// file, and no class entry before its directory is complete.
func (h *Host) Update(change func(m *Machine)) {
	h.t.Helper()
	change(h.machine)
	next := render(h.machine, h.numbers)
	// Backwards, so that class entries go before what they link to, and files before their directory.
	for _, path := range slices.Backward(h.written.paths()) {
		if _, keep := next[path]; !keep {
			h.check(os.RemoveAll(filepath.Join(h.Root, path)))
		}
	}
	for _, path := range next.paths() {
		if old, existed := h.written[path]; !existed {
			h.check(next[path].create(filepath.Join(h.Root, path)))
		} else if old != next[path] {
			staged := filepath.Join(h.Root, ".staged")
			h.check(next[path].create(staged))
			h.check(os.Rename(staged, filepath.Join(h.Root, path)))
		}
	}
	h.written = next
}

func (h *Host) check(err error) {
	if err != nil {
		h.t.Helper()
		h.t.Fatalf("write the test host: %v", err)
	}
}

// tree has files, links and directories by their path under the root.
type tree map[string]entry

type entry struct {
	dir           bool
	content, link string
}

func (e entry) create(path string) error {
	switch {
	case e.dir:
		return os.MkdirAll(path, 0o750)
	case e.link != "":
		return os.Symlink(e.link, path)
	}
	return os.WriteFile(path, []byte(e.content), 0o600)
}

// paths puts a directory before its content, and the entries of sys/class last.
func (t tree) paths() []string {
	var first, last []string
	for _, path := range slices.Sorted(maps.Keys(t)) {
		if strings.HasPrefix(path, "sys/class/") {
			last = append(last, path)
		} else {
			first = append(first, path)
		}
	}
	return append(first, last...)
}

func (t tree) mkdir(path string) {
	for ; path != "." && !t[path].dir; path = filepath.Dir(path) {
		t[path] = entry{dir: true}
	}
}

// set writes attributes, given as names and values in turn.
func (t tree) set(dir string, pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		path := filepath.Join(dir, pair[0])
		t.mkdir(filepath.Dir(path))
		t[path] = entry{content: pair[1] + "\n"}
	}
}

func (t tree) link(path, target string) {
	t.mkdir(filepath.Dir(path))
	t.mkdir(target)
	t[path] = entry{link: strings.Repeat("../", strings.Count(path, "/")-1) + strings.TrimPrefix(target, "sys/")}
}

// numbers are the devices that hold each number of a kind of node.
type numbers map[string][]any

func (n numbers) take(kind string, owner any) int {
	for _, holder := range []any{owner, nil} {
		if i := slices.Index(n[kind], holder); i >= 0 {
			n[kind][i] = owner
			return i
		}
	}
	n[kind] = append(n[kind], owner)
	return len(n[kind]) - 1
}

func (n numbers) keepOnly(devices []*Device) {
	present := map[any]bool{}
	for _, d := range devices {
		present[d] = true
		for _, p := range d.Ports {
			present[p] = true
		}
	}
	for _, holders := range n {
		for i, holder := range holders {
			if !present[holder] {
				holders[i] = nil
			}
		}
	}
}
