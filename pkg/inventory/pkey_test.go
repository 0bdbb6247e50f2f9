package inventory

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func writeKey(t *testing.T, port string, index int, key string) {
	t.Helper()
	if err := os.MkdirAll(port+"/pkeys", 0o750); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(port, "pkeys", strconv.Itoa(index)), []byte("0x"+key+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func newPort(t *testing.T) string {
	port := t.TempDir()
	for index, key := range []string{"7fff", "0000", "0000", "8000", "8004", "0000"} {
		writeKey(t, port, index, key)
	}
	return port
}

func TestRestOfAPartitionTableIsReadOnlyWhenDue(t *testing.T) {
	dir, now := newPort(t), time.Now()
	var tables partitionTables
	expect := func(when string, state PortState, want string) {
		t.Helper()
		tables.startScan(now)
		if got := strings.Join(tables.keys(dir, Port{PKey: "7fff", State: state}), " "); got != want {
			t.Errorf("%s: got %s, want %s", when, got, want)
		}
	}
	expect("at first", Init, "7fff 8004")
	writeKey(t, dir, 4, "8014")
	expect("with no sign of a change", Init, "7fff 8004")
	expect("in a new state", Active, "7fff 8014")
	writeKey(t, dir, 1, "8001")
	writeKey(t, dir, 5, "0005")
	expect("with a new head", Active, "7fff 8001 8014 0005")
	writeKey(t, dir, 4, "0000")
	now = now.Add(tableLifetime)
	expect("when it is old", Active, "7fff 8001 0005")
}

func TestOldPartitionTablesTakeTurns(t *testing.T) {
	var ports []string
	for range 2*tablesPerScan + 1 {
		ports = append(ports, newPort(t))
	}
	var tables partitionTables
	now := time.Now()
	current := func() (count int) {
		now = now.Add(tableLifetime)
		tables.startScan(now)
		for _, port := range ports {
			if len(tables.keys(port, Port{PKey: "7fff"})) == 3 {
				count++
			}
		}
		return count
	}
	current()
	for _, port := range ports {
		writeKey(t, port, 5, "8005")
	}
	for scan, want := range []int{tablesPerScan, 2 * tablesPerScan, len(ports)} {
		if got := current(); got != want {
			t.Errorf("scan %d has %d current tables, want %d", scan+1, got, want)
		}
	}
}
