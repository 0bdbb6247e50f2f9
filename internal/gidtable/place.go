package gidtable

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
)

// fillerPrefix is in the loopback range, so a filler is nobody's real address, changes no route and needs no IPv6.
var fillerPrefix = netip.MustParsePrefix("127.128.0.0/9")

// IsFiller reports whether address is one of the temporary addresses of Place.
func IsFiller(address netip.Addr) bool { return fillerPrefix.Contains(address) }

// Entry is one entry of a GID table. The zero value is an entry that is free or not visible.
type Entry struct {
	Address netip.Addr
	// Newest is true if the entry has the port's newest RoCE version. It matters only for the interface's own entries.
	Newest bool
}

// Port is a pod's interface and the GID table that its addresses go to. The table follows changes asynchronously, in
// their order.
type Port interface {
	AddAddress(netip.Addr) error
	RemoveAddress(netip.Addr) error
	ReadEntry(index int) Entry
	// WaitUntil polls condition for a short time, and reports whether it became true.
	WaitUntil(condition func() bool) (bool, error)
}

// Placement says where the addresses of one interface go.
type Placement struct {
	// Size and Versions are as in Table.
	Size, Versions int
	// Index and Entries are from the Reservation.
	Index   int
	Entries []int
	// Addresses[0] gets Index. The others get the rest of Entries, or else the lowest free entries.
	Addresses []netip.Addr
}

// TakenError means that an address could not be given its reserved index.
type TakenError struct {
	Index int
	// Owner is the address at Index. It is invalid if the entry looks free, in which case it may soon be free: the
	// kernel keeps the entry of a removed address for as long as a queue pair uses it.
	Owner netip.Addr
	// Hidden lists the entries that look free but that the kernel does not give out.
	Hidden []int
}

func (e *TakenError) Error() string {
	if e.Owner.IsValid() {
		return fmt.Sprintf("GID index %d is taken by %s", e.Index, e.Owner)
	}
	return fmt.Sprintf("GID index %d is unavailable: the table is full, or a queue pair still uses the GID of a removed address", e.Index)
}

// Place adds the addresses of p to port. It fills all free entries up to the highest reserved one, replaces the fillers
// in reserved entries with the addresses, and removes the other fillers. After an error it has added no address.
// No two calls may overlap on one table.
func Place(port Port, p Placement) (err error) {
	// A random start tells these fillers from those that an interrupted call has left in another pod.
	start := rand.Uint32N(1 << 22)
	placer := &placer{Port: port, Placement: p, nextFiller: netip.AddrFrom4([4]byte{127, 128 | byte(start>>16), byte(start >> 8), byte(start)})}
	defer func() {
		for _, address := range placer.added {
			if err != nil || IsFiller(address) && !slices.Contains(p.Addresses, address) {
				err = errors.Join(err, port.RemoveAddress(address))
			}
		}
	}()
	return placer.place()
}

type placer struct {
	Port
	Placement
	nextFiller netip.Addr
	// added has the fillers and addresses that are on the interface.
	added []netip.Addr
}

func (p *placer) place() error {
	last := slices.Max(p.Entries)
	entries, err := p.fillUpTo(last)
	if err != nil {
		return err
	}
	if !p.isOwnFiller(entries[p.Index]) {
		return p.newTakenError(p.Index, entries[:last+1])
	}
	targets := []int{p.Index}
	for _, index := range p.Entries {
		if index != p.Index && p.isOwnFiller(entries[index]) {
			targets = append(targets, index)
		}
	}
	for i, address := range p.Addresses {
		if i < len(targets) {
			err = p.replace(entries[targets[i]].Address, address, targets[i])
		} else {
			err = p.add(address)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isOwnFiller reports whether entry is the newest-version entry of a filler of this call.
func (p *placer) isOwnFiller(entry Entry) bool {
	return entry.Newest && IsFiller(entry.Address) && slices.Contains(p.added, entry.Address)
}

func (p *placer) add(address netip.Addr) error {
	err := p.AddAddress(address)
	if err == nil {
		p.added = append(p.added, address)
	}
	return err
}

// fillUpTo adds fillers until no entry up to last is free, and returns the table at least as far as last.
func (p *placer) fillUpTo(last int) ([]Entry, error) {
	entries := p.readEntries(last + 1)
	for {
		freeCount := 0
		for _, entry := range entries[p.Versions : last+1] {
			if !entry.Address.IsValid() {
				freeCount++
			}
		}
		for range max(freeCount/p.Versions, 1) {
			p.nextFiller = p.nextFiller.Next()
			if err := p.add(p.nextFiller); err != nil {
				return nil, err
			}
		}
		// Entries that are taken but look free push the fillers beyond last, so each poll reads further.
		count, full := last+1, false
		visible, err := p.WaitUntil(func() bool {
			entries = p.readEntries(count)
			count = min(2*count, p.Size)
			full = slices.ContainsFunc(entries[last:], p.isOwnFiller)
			return full || slices.Contains(entries, Entry{p.nextFiller, true})
		})
		if err != nil || full || !visible {
			return entries, err
		}
	}
}

func (p *placer) readEntries(count int) []Entry {
	entries := make([]Entry, count)
	for index := range entries {
		entries[index] = p.ReadEntry(index)
	}
	return entries
}

// replace puts address where filler is. It waits for the removal first, since the kernel also adds all of an
// interface's addresses whenever another child of the same parent appears.
func (p *placer) replace(filler, address netip.Addr, index int) error {
	if err := p.RemoveAddress(filler); err != nil {
		return err
	}
	p.added = slices.DeleteFunc(p.added, func(a netip.Addr) bool { return a == filler })
	done, err := p.WaitUntil(func() bool { return p.ReadEntry(index).Address != filler })
	if done {
		err = p.add(address)
	}
	if done && err == nil {
		done, err = p.WaitUntil(func() bool { return p.ReadEntry(index) == Entry{address, true} })
	}
	if err == nil && !done { // A lower entry has become free meanwhile.
		return &TakenError{Index: index}
	}
	return err
}

func (p *placer) newTakenError(index int, entries []Entry) *TakenError {
	taken := &TakenError{Index: index}
	if owner := entries[index].Address; !IsFiller(owner) {
		taken.Owner = owner
	}
	for i := p.Versions; i < len(entries); i++ {
		if address := entries[i].Address; !address.IsValid() || IsFiller(address) && !slices.Contains(p.added, address) {
			taken.Hidden = append(taken.Hidden, i)
		}
	}
	return taken
}
