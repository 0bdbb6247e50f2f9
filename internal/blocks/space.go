package blocks

import (
	"net/netip"
	"slices"
	"sort"

	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// maxConflicts is how many the CRD takes for one block.
const maxConflicts = 256

// span is a run of addresses, with both its ends.
type span struct{ first, last netip.Addr }

// space is the addresses that are not free, in both families.
type space struct {
	// taken is sorted, and no two of its spans overlap or touch. Blocks are granted side by side, so it stays short.
	taken []span
	// hosts is the sorted addresses of hosts and gateways.
	hosts []netip.Addr
	// searched is the address below which a need has no room, or the zero value if it has none at all.
	searched map[subnet.Need]netip.Addr
}

func newSpace(spans []span, hosts []netip.Addr) *space {
	slices.SortFunc(hosts, netip.Addr.Compare)
	s := &space{hosts: slices.Compact(hosts), searched: map[subnet.Need]netip.Addr{}}
	for _, host := range s.hosts {
		spans = append(spans, span{host, host})
	}
	slices.SortFunc(spans, func(a, b span) int { return a.first.Compare(b.first) })
	for _, next := range spans {
		if !next.first.IsValid() {
			continue
		}
		end := len(s.taken) - 1
		switch {
		case end < 0 || s.taken[end].last.Less(next.first) && s.taken[end].last.Next() != next.first:
			s.taken = append(s.taken, next)
		case s.taken[end].last.Less(next.last):
			s.taken[end].last = next.last
		}
	}
	return s
}

// take returns the lowest free block that serves a need, which is then no longer free.
func (s *space) take(need subnet.Need) (subnet.Block, bool) {
	first, known := s.searched[need]
	if !known {
		first = subnet.At(need.CIDR, need.StartOffset)
	}
	end := subnet.LastHost(need.CIDR)
	i := sort.Search(len(s.taken), func(i int) bool { return !s.taken[i].last.Less(first) })
	for ; need.CIDR.Contains(first); i++ {
		last := subnet.Add(first, int64(need.Size)-1)
		if !last.IsValid() || end.Less(last) {
			break
		}
		if i == len(s.taken) || last.Less(s.taken[i].first) {
			s.insert(i, span{first, last})
			s.searched[need] = last.Next()
			return subnet.Block{CIDR: need.CIDR, First: first, Last: last}, true
		}
		first = s.taken[i].last.Next()
	}
	s.searched[need] = netip.Addr{}
	return subnet.Block{}, false
}

// insert puts a free span before the taken one at i.
func (s *space) insert(i int, added span) {
	from, to := i, i
	if i > 0 && s.taken[i-1].last.Next() == added.first {
		from--
		added.first = s.taken[from].first
	}
	if i < len(s.taken) && added.last.Next() == s.taken[i].first {
		to++
		added.last = s.taken[i].last
	}
	s.taken = slices.Replace(s.taken, from, to, added)
}

func (s *space) conflicts(block subnet.Block) []netip.Addr {
	from, _ := slices.BinarySearchFunc(s.hosts, block.First, netip.Addr.Compare)
	var found []netip.Addr
	for _, host := range s.hosts[from:] {
		if block.Last.Less(host) || len(found) == maxConflicts {
			break
		}
		found = append(found, host)
	}
	return found
}
