package inventory

import (
	"maps"
	"slices"
	"strconv"
	"time"
)

const (
	// A scan reads this many whole partition tables again, the oldest first, if they have reached tableLifetime.
	tablesPerScan = 16
	tableLifetime = time.Minute
)

// partitionTable is what was last read of one port.
type partitionTable struct {
	// head has the entries before the first empty one after index 0, and keys has all that are in use.
	head, keys []string
	state      PortState
	read       time.Time
}

// partitionTables spares a scan most of each P_Key table. One has 128 entries, each of which is a firmware command to
// read, and no event tells of a change. A subnet manager fills the first free entry, so the head of a table shows
// nearly every change, and is read each time. The rest is read when the head or the port's state changes, and in turn.
type partitionTables struct {
	// last and next are by the port's directory. What a scan does not ask for is forgotten.
	last, next map[string]partitionTable
	now        time.Time
}

// startScan must come before each scan.
func (t *partitionTables) startScan(now time.Time) {
	t.last, t.next, t.now = t.next, map[string]partitionTable{}, now
	oldest := slices.SortedFunc(maps.Keys(t.last), func(a, b string) int { return t.last[a].read.Compare(t.last[b].read) })
	for _, port := range oldest[:min(len(oldest), tablesPerScan)] {
		if now.Sub(t.last[port].read) >= tableLifetime {
			delete(t.last, port)
		}
	}
}

// keys returns the entries in use of the port with this directory.
func (t *partitionTables) keys(dir string, port Port) []string {
	head := []string{port.PKey}
	for {
		key := hexID(dir, "pkeys/"+strconv.Itoa(len(head)))
		if !isPartition(key) {
			break
		}
		head = append(head, key)
	}
	table, known := t.last[dir]
	if !known || table.state != port.State || !slices.Equal(table.head, head) {
		table = partitionTable{head: head, keys: readPartitions(dir, head), state: port.State, read: t.now}
	}
	t.next[dir] = table
	return slices.Clone(table.keys)
}

// readPartitions reads on from the empty entry that ends the head.
func readPartitions(port string, head []string) []string {
	var keys []string
	for _, key := range head {
		if isPartition(key) {
			keys = append(keys, key)
		}
	}
	for _, index := range slotsIn(port + "/pkeys") {
		if index <= len(head) {
			continue
		}
		if key := hexID(port, "pkeys/"+strconv.Itoa(index)); isPartition(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// isPartition is false for an empty entry, which is zero but for the membership bit.
func isPartition(key string) bool {
	value, err := strconv.ParseUint(key, 16, 16)
	return err == nil && value&0x7fff != 0
}
