package address

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/plugins/plugins/ipam/host-local/backend/disk"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// Addresses from the node's blocks are leased to a claim, before its pod has a sandbox. The leases are in host-local's
// own store, so neither they nor those of a rule's host-local plugin can repeat an address.

// ErrBlockExhausted means that every address of a block is leased. Those of a pod that is ending are soon free.
var ErrBlockExhausted = errors.New("no address is free")

// Pool is a NIC's subnet, with the node's block of it.
type Pool struct {
	Subnet policy.Subnet
	Block  subnet.Block
}

// LeaseFromBlock leases an address of pool to the claim with UID claim. It takes the next free one after the last
// lease, so that neighbours' caches have time to forget an address before another pod has it.
func (i *IPAM) LeaseFromBlock(claim types.UID, pool Pool) (leased netip.Prefix, err error) {
	err = i.withLeases(func(store *disk.Store) error {
		rangeID := pool.Block.First.String()
		last, _ := store.LastReservedIP(rangeID) // There is none at first.
		start := ToAddr(last).Next()
		if !pool.Block.Contains(start) {
			start = pool.Block.First
		}
		for candidate := start; ; {
			if candidate != pool.Subnet.Gateway && !slices.Contains(pool.Block.Conflicts, candidate) {
				reserved, err := store.Reserve(string(claim), blockLeaseInterface, candidate.AsSlice(), rangeID)
				if reserved || err != nil {
					leased = netip.PrefixFrom(candidate, pool.Subnet.CIDR.Bits())
					return err
				}
			}
			if candidate = candidate.Next(); !pool.Block.Contains(candidate) {
				candidate = pool.Block.First
			}
			if candidate == start {
				return fmt.Errorf("%w in the node's block %s: wait for a pod to end, or raise perNode in the RDMAPolicy", ErrBlockExhausted, pool.Block)
			}
		}
	})
	return leased, err
}

// blockLeaseInterface stands in a lease for the interface's name, since all of a claim's leases end together.
const blockLeaseInterface = "claim"

// ReleaseBlockLeases releases all addresses that LeaseFromBlock has given the claim with UID claim.
func (i *IPAM) ReleaseBlockLeases(claim types.UID) error {
	if _, err := os.Stat(filepath.Join(i.DataDir, cniNetwork)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return i.withLeases(func(store *disk.Store) error {
		_, err := store.ReleaseByKey(string(claim) + disk.LineBreak + blockLeaseInterface)
		return err
	})
}

func (i *IPAM) withLeases(f func(*disk.Store) error) error {
	store, err := disk.New(cniNetwork, i.DataDir)
	if err != nil {
		return fmt.Errorf("open the address leases: %w", err)
	}
	defer store.Close()
	if err := store.Lock(); err != nil {
		return fmt.Errorf("lock the address leases: %w", err)
	}
	return errors.Join(f(store), store.Unlock())
}

// Routes has a default route, which goes only into the interface's own table. So a reply leaves where its request came in.
func (p Pool) Routes() []prepared.Route {
	gateway := p.Subnet.Gateway
	if !gateway.IsValid() {
		return nil
	}
	routes := []prepared.Route{{To: netip.PrefixFrom(gateway, 0).Masked(), Via: gateway}}
	for _, to := range p.Subnet.Routes {
		if route := (prepared.Route{To: to, Via: gateway}); !slices.Contains(routes, route) {
			routes = append(routes, route)
		}
	}
	return routes
}
