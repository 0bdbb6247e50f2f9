// Package gidtable gives a pod's addresses one index in the GID tables of all its RoCE ports. NCCL, NVSHMEM, Mooncake
// and libfabric take a single index for all devices.
//
// The kernel adds an address to the lowest free entries, one for each RoCE version, and never moves an entry. Choose
// selects an index that is free on every port. Place steers an address to it with temporary filler addresses. The
// package reaches the kernel only through the interface Port.
package gidtable

import (
	"errors"
	"slices"
)

// MaxHeadroom is the headroom of all but small tables.
const MaxHeadroom = 4

// Headroom is the number of addresses for which Choose leaves the lowest free entries of a shared table. An address
// that the host adds between Choose and Place takes those, and not the chosen index. It is at most a sixteenth of the
// table, whose size and versions are as in Table.
func Headroom(size, versions int) int { return min(MaxHeadroom, size/versions/16) }

// ErrNoCommonIndex means that no index is free in all of the tables.
var ErrNoCommonIndex = errors.New("no GID index is free on all of the pod's RoCE devices")

// Table is the state of one port's GID table, and what one pod interface needs of it.
type Table struct {
	// Size is the number of entries.
	Size int
	// Versions is the number of RoCE versions, and so of entries for each address.
	Versions int
	// IsTaken reports whether the entry at index is in use or reserved.
	IsTaken func(index int) bool
	// Shared is true if the host or other pods can add addresses to the table.
	Shared bool
	// AddressCount is the number of addresses to reserve entries for. The first gets the common index.
	AddressCount int
}

// Reservation is the result of Choose.
type Reservation struct {
	// Index is the entry with the newest RoCE version of each interface's first address.
	Index int
	// Entries has, for each table, all entries of the interface's addresses in ascending order.
	Entries [][]int
}

// Choose reserves the lowest common index above the headroom of every table.
func Choose(tables []Table) (Reservation, error) {
	cursors := newCursors(tables)
	for position := tables[0].headroom(); ; position++ {
		group := cursors[0].getEntryGroup(position)
		if group == nil {
			return Reservation{}, ErrNoCommonIndex
		}
		index := group[len(group)-1]
		if slices.ContainsFunc(cursors, func(c *cursor) bool { return c.findPosition(index) < c.headroom() }) {
			continue
		}
		return reserve(cursors, index)
	}
}

// Keep reserves index, which containers may already have been given. It may lie within the headroom by now.
func Keep(tables []Table, index int) (Reservation, error) {
	return reserve(newCursors(tables), index)
}

func reserve(cursors []*cursor, index int) (Reservation, error) {
	reservation := Reservation{Index: index}
	for _, c := range cursors {
		primary := c.findPosition(index)
		if primary < 0 {
			return Reservation{}, ErrNoCommonIndex
		}
		entries := slices.Clone(c.getEntryGroup(primary))
		for position := c.headroom(); len(entries) < c.AddressCount*c.Versions; position++ {
			group := c.getEntryGroup(position)
			if group == nil {
				return Reservation{}, ErrNoCommonIndex
			}
			if position != primary {
				entries = append(entries, group...)
			}
		}
		slices.Sort(entries)
		reservation.Entries = append(reservation.Entries, entries)
	}
	return reservation, nil
}

func (t Table) headroom() int {
	if t.Shared {
		return Headroom(t.Size, t.Versions)
	}
	return 0
}

// cursor reads a table only as far as needed, since each entry is a sysfs file and a table can have 1,024.
type cursor struct {
	Table
	// free has the free entries below next.
	free []int
	next int
}

func newCursors(tables []Table) []*cursor {
	var cursors []*cursor
	for _, t := range tables {
		// The first entries are set aside for the port's default GIDs.
		cursors = append(cursors, &cursor{Table: t, next: t.Versions})
	}
	return cursors
}

// getEntryGroup returns the entries that the kernel would give the address after position others, or nil if the table is full by then.
func (c *cursor) getEntryGroup(position int) []int {
	end := (position + 1) * c.Versions
	for ; len(c.free) < end && c.next < c.Size; c.next++ {
		if !c.IsTaken(c.next) {
			c.free = append(c.free, c.next)
		}
	}
	if len(c.free) < end {
		return nil
	}
	return c.free[end-c.Versions : end]
}

// findPosition returns the position of the group that ends at index, or -1.
func (c *cursor) findPosition(index int) int {
	for position := 0; ; position++ {
		group := c.getEntryGroup(position)
		if group == nil || group[len(group)-1] > index {
			return -1
		}
		if group[len(group)-1] == index {
			return position
		}
	}
}
