package gidtable_test

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
)

// modelTable follows the kernel's GID cache for a real NIC, which Soft-RoCE cannot show: two entries for each address,
// entries that outlive their address, and NVIDIA's modules, which hide other namespaces' entries.
type modelTable struct {
	entries     []modelEntry
	versions    int
	hidesOthers bool
	// pending has the changes that the kernel's work queue has yet to apply.
	pending []func()
}

type modelEntry struct {
	address netip.Addr
	// owner is a pod, or "host".
	owner  string
	newest bool
	// pinned is true while a queue pair uses the entry, and removed once its address has gone.
	pinned, removed bool
}

func newModelTable(size, versions int, hidesOthers bool) *modelTable {
	table := &modelTable{entries: make([]modelEntry, size), versions: versions, hidesOthers: hidesOthers}
	table.add("host", netip.MustParseAddr("fe80::1"))
	table.add("host", netip.MustParseAddr("10.0.0.1"))
	return table
}

func (m *modelTable) add(owner string, address netip.Addr) {
	for version := range m.versions {
		if i := slices.Index(m.entries, modelEntry{}); i >= 0 {
			m.entries[i] = modelEntry{address: address, owner: owner, newest: version == m.versions-1}
		}
	}
}

func (m *modelTable) remove(match func(modelEntry) bool) {
	for i, entry := range m.entries {
		if match(entry) && entry.pinned {
			m.entries[i].removed = true
		} else if match(entry) {
			m.entries[i] = modelEntry{}
		}
	}
}

func (m *modelTable) applyOne() bool {
	if len(m.pending) == 0 {
		return false
	}
	m.pending[0]()
	m.pending = m.pending[1:]
	return true
}

func (m *modelTable) applyAll() {
	for m.applyOne() {
	}
}

// read returns the entry at index as sysfs shows it to viewer.
func (m *modelTable) read(viewer string, index int) gidtable.Entry {
	entry := m.entries[index]
	if entry.removed || m.hidesOthers && entry.owner != viewer {
		return gidtable.Entry{}
	}
	return gidtable.Entry{Address: entry.address, Newest: entry.newest}
}

// describe returns the table as the plugin sees it from the host.
func (m *modelTable) describe(reserved []int) gidtable.Table {
	return gidtable.Table{
		Size: len(m.entries), Versions: m.versions, Shared: true, AddressCount: 2,
		IsTaken: func(index int) bool {
			return slices.Contains(reserved, index) || m.read("host", index).Address.IsValid()
		},
	}
}

func (m *modelTable) listAddresses(owner string) (addresses []netip.Addr) {
	for _, entry := range m.entries {
		if entry.owner == owner && entry.newest && !entry.removed {
			addresses = append(addresses, entry.address)
		}
	}
	return addresses
}

// modelPort is one pod's interface on a modelTable.
type modelPort struct {
	table *modelTable
	pod   string
	// beforeAdd, if set, runs before each address is added. Its error is that of AddAddress.
	beforeAdd func(netip.Addr) error
}

func (p modelPort) AddAddress(address netip.Addr) error {
	if p.beforeAdd != nil {
		if err := p.beforeAdd(address); err != nil {
			return err
		}
	}
	p.table.pending = append(p.table.pending, func() { p.table.add(p.pod, address) })
	return nil
}

func (p modelPort) RemoveAddress(address netip.Addr) error {
	p.table.pending = append(p.table.pending, func() {
		p.table.remove(func(e modelEntry) bool { return e.owner == p.pod && e.address == address })
	})
	return nil
}

func (p modelPort) ReadEntry(index int) gidtable.Entry { return p.table.read(p.pod, index) }

// WaitUntil applies one change between any two polls, so that condition sees every intermediate state.
func (p modelPort) WaitUntil(condition func() bool) (bool, error) {
	for idlePolls := 0; idlePolls < 12; {
		if condition() {
			return true, nil
		}
		if !p.table.applyOne() {
			idlePolls++
		}
	}
	return false, nil
}

func (p modelPort) place(index int, entries []int, address netip.Addr) (*gidtable.TakenError, error) {
	err := gidtable.Place(p, gidtable.Placement{
		Size: len(p.table.entries), Versions: p.table.versions, Index: index, Entries: entries,
		Addresses: []netip.Addr{address, netip.MustParseAddr("fe80::2")},
	})
	p.table.applyAll()
	taken, _ := errors.AsType[*gidtable.TakenError](err)
	return taken, err
}
