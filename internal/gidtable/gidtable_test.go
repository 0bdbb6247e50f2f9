package gidtable_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
)

var podAddress = netip.MustParseAddr("10.0.1.1")

func TestChoose(t *testing.T) {
	table := func(size, versions int, shared bool, taken ...int) gidtable.Table {
		return gidtable.Table{
			Size: size, Versions: versions, Shared: shared, AddressCount: 1, IsTaken: func(i int) bool { return slices.Contains(taken, i) },
		}
	}
	for name, tc := range map[string]struct {
		tables []gidtable.Table
		// want is 0 for ErrNoCommonIndex.
		want int
	}{
		"a moved mlx5 VF has its usual index": {tables: []gidtable.Table{table(255, 2, false)}, want: 3},
		"a shared table keeps its headroom":   {tables: []gidtable.Table{table(255, 2, true, 2, 3)}, want: 13},
		"a neighbour on one of two":           {tables: []gidtable.Table{table(64, 1, true, 1), table(64, 1, true, 1, 6, 7)}, want: 8},
		"a VF beside a shared NIC":            {tables: []gidtable.Table{table(255, 2, false), table(255, 2, true, 2, 3)}, want: 13},
		"one version beside two":              {tables: []gidtable.Table{table(64, 1, true, 1), table(255, 2, false)}, want: 7},
		"a small table has less headroom":     {tables: []gidtable.Table{table(32, 1, true, 1)}, want: 4},
		"free entries that do not coincide":   {tables: []gidtable.Table{table(4, 1, false, 1, 3), table(4, 1, false, 2)}},
		"pairs shifted on one NIC":            {tables: []gidtable.Table{table(64, 2, false, 3), table(64, 2, false)}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := gidtable.Choose(tc.tables)
			if got.Index != tc.want || errors.Is(err, gidtable.ErrNoCommonIndex) != (tc.want == 0) {
				t.Errorf("got index %d and error %v, want index %d", got.Index, err, tc.want)
			}
		})
	}
}

func choose(t *testing.T, tables ...gidtable.Table) gidtable.Reservation {
	t.Helper()
	reservation, err := gidtable.Choose(tables)
	if err != nil {
		t.Fatal(err)
	}
	return reservation
}

func TestPlaceAfterNewHostAddresses(t *testing.T) {
	for count := range gidtable.MaxHeadroom + 2 {
		table := newModelTable(255, 2, false)
		reservation := choose(t, table.describe(nil))
		for i := range count {
			table.add("host", netip.AddrFrom4([4]byte{10, 9, 0, byte(i)}))
		}
		_, keepErr := gidtable.Keep([]gidtable.Table{table.describe(nil)}, reservation.Index)
		taken, err := modelPort{table: table, pod: "pod"}.place(reservation.Index, reservation.Entries[0], podAddress)
		if count <= gidtable.MaxHeadroom && (err != nil || keepErr != nil || table.read("pod", reservation.Index).Address != podAddress) {
			t.Errorf("after %d addresses: Place gives %v and Keep %v, want the pod's address at index %d", count, err, keepErr, reservation.Index)
		}
		if count > gidtable.MaxHeadroom && (taken == nil || !taken.Owner.IsValid() || keepErr == nil || table.listAddresses("pod") != nil) {
			t.Errorf("after %d addresses: Place gives %v, Keep gives %v and the pod has %v, want two refusals and no address",
				count, err, keepErr, table.listAddresses("pod"))
		}
	}
}

func TestPlaceReportsHiddenEntries(t *testing.T) {
	for name, hide := range map[string]func(*modelTable){
		"one entry of a removed address, which shifts the pairs": func(table *modelTable) {
			table.add("ended", netip.MustParseAddr("10.0.2.2"))
			table.entries[5].pinned = true
			table.remove(func(e modelEntry) bool { return e.owner == "ended" })
		},
		"other namespaces' entries": func(table *modelTable) {
			table.hidesOthers = true
			for i := range 5 {
				table.add("multus", netip.AddrFrom4([4]byte{10, 8, 0, byte(i)}))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			table := newModelTable(255, 2, false)
			hide(table)
			port := modelPort{table: table, pod: "pod"}
			first := choose(t, table.describe(nil))
			taken, err := port.place(first.Index, first.Entries[0], podAddress)
			if taken == nil || table.listAddresses("pod") != nil {
				t.Fatalf("got %v and the addresses %v, want a TakenError and none", err, table.listAddresses("pod"))
			}
			second := choose(t, table.describe(taken.Hidden))
			if _, err := port.place(second.Index, second.Entries[0], podAddress); err != nil || table.read("pod", second.Index) != (gidtable.Entry{podAddress, true}) {
				t.Errorf("the second plan gives %v and %v at index %d", err, table.read("pod", second.Index), second.Index)
			}
		})
	}
}

func TestPlaceLeavesNothingAfterAnError(t *testing.T) {
	errRefused := errors.New("refused")
	for name, tc := range map[string]struct {
		interfere func(*modelTable) error
		want      func(*gidtable.TakenError, error) bool
	}{
		"a neighbour ends just before the address is added": {
			interfere: func(table *modelTable) error {
				table.remove(func(e modelEntry) bool { return e.owner == "neighbour" })
				return nil
			},
			want: func(taken *gidtable.TakenError, _ error) bool { return taken != nil && !taken.Owner.IsValid() },
		},
		"the kernel refuses the address": {
			interfere: func(*modelTable) error { return errRefused },
			want:      func(_ *gidtable.TakenError, err error) bool { return errors.Is(err, errRefused) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			table := newModelTable(64, 2, false)
			table.add("neighbour", netip.MustParseAddr("10.0.2.2"))
			reservation := choose(t, table.describe(nil))
			port := modelPort{table: table, pod: "pod", beforeAdd: func(address netip.Addr) error {
				if address != podAddress {
					return nil
				}
				return tc.interfere(table)
			}}
			if taken, err := port.place(reservation.Index, reservation.Entries[0], podAddress); !tc.want(taken, err) || table.listAddresses("pod") != nil {
				t.Errorf("got %v, and the pod has %v", err, table.listAddresses("pod"))
			}
		})
	}
}

type modelPod struct {
	rails       []int
	reservation gidtable.Reservation
	address     netip.Addr
	attached    bool
}

// Pods of one rail or of all are planned, attached and deleted in any order, up to the shares that 255 entries allow.
func TestRandomPodsGetOneIndexOnAllRails(t *testing.T) {
	const railCount, shares = 4, 40
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		var tables []*modelTable
		for range railCount {
			tables = append(tables, newModelTable(255, 2, seed%2 == 1))
		}
		pods := map[string]*modelPod{}
		for event := range 600 {
			name := fmt.Sprint("pod", random.IntN(3*shares))
			switch pod := pods[name]; {
			case pod == nil:
				planRandomPod(t, random, tables, pods, name, shares)
			case !pod.attached:
				for i, rail := range pod.rails {
					if _, err := (modelPort{table: tables[rail], pod: name}).place(pod.reservation.Index, pod.reservation.Entries[i], pod.address); err != nil {
						t.Fatalf("seed %d, event %d: %s on rail %d: %v", seed, event, name, rail, err)
					}
				}
				pod.attached = true
			case random.IntN(3) == 0:
				for _, rail := range pod.rails {
					tables[rail].remove(func(e modelEntry) bool { return e.owner == name })
				}
				delete(pods, name)
			}
		}
		for name, pod := range pods {
			for _, rail := range pod.rails {
				got, addresses := tables[rail].read(name, pod.reservation.Index), tables[rail].listAddresses(name)
				if pod.attached && (got != gidtable.Entry{Address: pod.address, Newest: true} || len(addresses) != 2) {
					t.Errorf("seed %d: %s has %v at its index on rail %d and the addresses %v, want %s and a link-local one", seed, name, got, rail, addresses, pod.address)
				}
			}
		}
	}
}

func planRandomPod(t *testing.T, random *rand.Rand, tables []*modelTable, pods map[string]*modelPod, name string, shares int) {
	pod := &modelPod{rails: []int{random.IntN(len(tables))}, address: netip.AddrFrom4([4]byte{10, 1, byte(random.IntN(256)), byte(len(pods))})}
	if random.IntN(3) == 0 {
		pod.rails = []int{0, 1, 2, 3}
	}
	var described []gidtable.Table
	for _, rail := range pod.rails {
		var reserved []int
		neighbourCount := 0
		for other := range maps.Values(pods) {
			if i := slices.Index(other.rails, rail); i >= 0 {
				reserved, neighbourCount = append(reserved, other.reservation.Entries[i]...), neighbourCount+1
			}
		}
		if neighbourCount == shares {
			return
		}
		described = append(described, tables[rail].describe(reserved))
	}
	pod.reservation = choose(t, described...)
	pods[name] = pod
}
