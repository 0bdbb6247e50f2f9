package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// addressGrace is how long a NIC that is up may lack its host address before it loses its subnet.
const addressGrace = 2 * time.Minute

// blockKeeper asks for address blocks in the RDMANode's status, and gives them up there. The controller may pass a block
// on as soon as its need is gone, so no pod may draw on it from before that write is sent.
type blockKeeper struct {
	store *checkpoint.Store
	write func(context.Context, *v1alpha1.RDMANode) error

	// object is the latest that was read, or nil. needs are its own.
	object *v1alpha1.RDMANode
	needs  []subnet.Need
	// dropped are needs that a write on top of this version leaves out. It may have been stored even if it failed.
	dropped []subnet.Need
	// outdated is true if the API server is known to have a later version.
	outdated bool
	// lostSince has when each NIC was first seen without its host address, and forget those whose grace is over.
	lostSince map[string]time.Time
	forget    []string
}

// read takes the object, or nil and why there is none. It returns what offers may be made from.
func (k *blockKeeper) read(object *v1alpha1.RDMANode, whyNone string) *offer.Record {
	if object == nil || k.object == nil || object.ResourceVersion != k.object.ResourceVersion {
		k.dropped, k.outdated = nil, false
	}
	k.object, k.needs = object, nil
	if object == nil {
		return &offer.Record{Unavailable: whyNone}
	}
	for _, entry := range object.Status.Needs {
		need, err := subnet.ParseNeed(entry)
		if err == nil {
			k.needs = append(k.needs, need)
		}
	}
	return &offer.Record{Blocks: k.blocksFor(k.needs), Ports: object.Status.Ports, Forget: k.forget}
}

func (k *blockKeeper) noteLosses(ports []string, now time.Time) {
	since := map[string]time.Time{}
	k.forget = nil
	for _, id := range ports {
		since[id] = cmp.Or(k.lostSince[id], now)
		if now.Sub(since[id]) >= addressGrace {
			k.forget = append(k.forget, id)
		}
	}
	k.lostSince = since
}

func (k *blockKeeper) granted() []subnet.Block {
	var granted []subnet.Block
	for _, entry := range k.object.Spec.Blocks {
		block, err := subnet.ParseBlock(entry)
		if err == nil {
			granted = append(granted, block)
		}
	}
	return granted
}

// blocksFor gives the blocks of those needs for which the object shows both need and grant.
func (k *blockKeeper) blocksFor(needs []subnet.Need) map[subnet.Need]subnet.Block {
	granted := k.granted()
	blocks := map[subnet.Need]subnet.Block{}
	for _, need := range needs {
		block, found := need.In(granted)
		if found && slices.Contains(k.needs, need) && !slices.Contains(k.dropped, need) {
			blocks[need] = block
		}
	}
	return blocks
}

// settle lists on disk the blocks that pods may draw on, and returns the status to write. Only the leader calls it.
func (k *blockKeeper) settle(plan *offer.Plan) (v1alpha1.RDMANodeStatus, error) {
	status := v1alpha1.RDMANodeStatus{Ports: plan.Ports}
	if k.object == nil {
		return status, k.save(nil)
	}
	needs := plan.Needs()
	if err := k.save(k.blocksFor(needs)); err != nil {
		return status, err
	}
	// A claim that was stored since the plan was made may have found its block on the earlier list.
	claims, err := k.store.Claims()
	if err != nil {
		return status, err
	}
	needs = append(needs, offer.NeedsOf(claims.Held())...)
	if slices.ContainsFunc(claims.Unreadable, func(u checkpoint.Unreadable) bool { return u.Holds == nil }) {
		needs = append(needs, k.needs...)
	}
	// One that was dropped comes back only with the next version, which shows whether its block is still there.
	needs = slices.DeleteFunc(offer.SortNeeds(needs), func(n subnet.Need) bool { return slices.Contains(k.dropped, n) })
	for _, need := range needs {
		status.Needs = append(status.Needs, need.API())
	}
	blocks := k.blocksFor(needs)
	leased := podAddresses(claims)
	status.Usage = usage(needs, blocks, leased)
	status.Ports = withStrays(status.Ports, leased, k.granted())
	return status, nil
}

func (k *blockKeeper) save(blocks map[subnet.Need]subnet.Block) error {
	if err := k.store.SaveBlocks(slices.Collect(maps.Values(blocks))); err != nil {
		return fmt.Errorf("the list of address blocks is not saved: %w", err)
	}
	return nil
}

// publish writes a status from settle, if it is new.
func (k *blockKeeper) publish(ctx context.Context, status v1alpha1.RDMANodeStatus) error {
	if k.object == nil || k.outdated || equality.Semantic.DeepEqual(k.object.Status, status) {
		return nil
	}
	for _, need := range k.needs {
		if !slices.Contains(status.Needs, need.API()) && !slices.Contains(k.dropped, need) {
			k.dropped = append(k.dropped, need)
		}
	}
	update := k.object.DeepCopy()
	update.Status = status
	err := k.write(ctx, update)
	k.outdated = err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err)
	if !k.outdated {
		return fmt.Errorf("write the status of RDMANode %s: %w", update.Name, err)
	}
	return nil
}

// lease is an address that a pod has from a block.
type lease struct {
	port    string
	address netip.Addr
}

func podAddresses(claims checkpoint.Claims) []lease {
	var leases []lease
	for _, c := range claims.Readable {
		for _, w := range c.Wants() {
			if len(w.Subnets) == 0 {
				continue
			}
			for _, l := range c.PodLinks(w.Device.ID) {
				for _, prefix := range l.Addresses {
					leases = append(leases, lease{offer.PortID(w.Device), prefix.Addr()})
				}
			}
		}
	}
	return leases
}

// withStrays lists as the host's own each address that a pod has outside the node's blocks, as after the RDMANode was
// deleted under it. So no new block gets it, and in one that has it, it is a conflict.
func withStrays(ports []v1alpha1.NodePort, leases []lease, blocks []subnet.Block) []v1alpha1.NodePort {
	ports = slices.Clone(ports)
	for _, l := range leases {
		i := slices.IndexFunc(ports, func(p v1alpha1.NodePort) bool { return p.ID == l.port })
		inBlock := slices.ContainsFunc(blocks, func(b subnet.Block) bool { return b.Contains(l.address) })
		if i >= 0 && !inBlock && len(ports[i].Addresses) < offer.MaxPortEntries {
			ports[i].Addresses = append(slices.Clip(ports[i].Addresses), netip.PrefixFrom(l.address, l.address.BitLen()).String())
		}
	}
	return ports
}

// usage is nil for a node that needs no block.
func usage(needs []subnet.Need, blocks map[subnet.Need]subnet.Block, leases []lease) *v1alpha1.AddressUsage {
	if len(needs) == 0 {
		return nil
	}
	u := &v1alpha1.AddressUsage{Waiting: int32(len(needs) - len(blocks))}
	counted := map[netip.Addr]bool{}
	for need, block := range blocks {
		if counted[block.First] { // One block can serve needs that differ only in their offset.
			continue
		}
		counted[block.First] = true
		u.Blocks++
		u.Addresses += int32(need.Size - len(block.Conflicts))
		for _, l := range leases {
			if block.Contains(l.address) {
				u.Used++
			}
		}
	}
	return u
}
