package node

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var (
	podSubnet = policy.Subnet{CIDR: netip.MustParsePrefix("10.0.0.0/16"), StartOffset: 1, Size: 4}
	podOffer  = offer.Offer{Base: "a", Members: []offer.Member{{Grant: policy.Grant{Subnets: []policy.Subnet{podSubnet}}}}}
	podBlock  = subnet.Block{CIDR: podSubnet.CIDR, First: netip.MustParseAddr("10.0.0.1"), Last: netip.MustParseAddr("10.0.0.4")}
)

// blocksTest is a node whose RDMANode has a need and its block. Its writes fail with failure.
type blocksTest struct {
	*testing.T
	blockKeeper
	stored  v1alpha1.RDMANode
	writes  []v1alpha1.RDMANodeStatus
	failure error
}

func newBlocksTest(t *testing.T) *blocksTest {
	store, err := checkpoint.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	k := &blocksTest{T: t}
	k.blockKeeper = blockKeeper{store: store, write: func(_ context.Context, object *v1alpha1.RDMANode) error {
		k.writes = append(k.writes, object.Status)
		return k.failure
	}}
	k.stored.ResourceVersion = "1"
	k.stored.Spec.Blocks = []v1alpha1.AddressBlock{podBlock.API()}
	k.stored.Status = v1alpha1.RDMANodeStatus{Needs: []v1alpha1.AddressNeed{podSubnet.Need().API()}, Usage: &v1alpha1.AddressUsage{Blocks: 1, Addresses: 4}}
	return k
}

// refresh makes a plan that needs the blocks of held, and tells whether a pod could then draw on the block.
func (k *blocksTest) refresh(held ...offer.Offer) (usable bool) {
	plan := offer.Build(offer.Input{Host: &inventory.Host{}, Held: held, Record: k.read(k.stored.DeepCopy(), "")})
	status, err := k.settle(plan)
	if err != nil {
		k.Fatal(err)
	}
	if err := k.publish(k.Context(), status); err != nil && k.failure == nil {
		k.Fatal(err)
	}
	listed, err := k.store.HasBlock(podBlock)
	if err != nil {
		k.Fatal(err)
	}
	return listed
}

func TestABlockIsUsedOnlyBesideItsNeed(t *testing.T) {
	k := newBlocksTest(t)
	if !k.refresh(podOffer) || len(k.writes) != 0 {
		t.Errorf("a node that has what it needs cannot use it, or writes %+v", k.writes)
	}
	// The controller may be about to remove this one.
	k.stored.ResourceVersion, k.stored.Status.Needs = "2", nil
	for range 2 {
		if k.refresh(podOffer) {
			t.Error("a block is used while its need is not listed")
		}
	}
	if len(k.writes) != 1 || len(k.writes[0].Needs) != 1 || k.writes[0].Usage.Waiting != 1 {
		t.Errorf("want one write that asks for the block, got %+v", k.writes)
	}
}

func TestABlockThatMayHaveBeenGivenUpIsNotUsed(t *testing.T) {
	k := newBlocksTest(t)
	k.failure = errors.New("timeout")
	if k.refresh() || k.refresh(podOffer) {
		t.Error("the block is used, although the write that timed out may have freed it")
	}
	if len(k.writes) != 2 || len(k.writes[1].Needs) != 0 {
		t.Errorf("want the write repeated, got %+v", k.writes)
	}
	k.stored.ResourceVersion = "2"
	if !k.refresh(podOffer) {
		t.Error("the block is not used, although a later version shows it with its need")
	}
}

func TestAClaimThatThePlanMissedKeepsItsBlock(t *testing.T) {
	k := newBlocksTest(t)
	if err := k.store.Save(&prepared.Claim{UID: "late", Allocations: []prepared.Allocation{{Offer: podOffer}}}); err != nil {
		t.Fatal(err)
	}
	k.refresh()
	if len(k.writes) != 0 {
		t.Errorf("the need is given up: %+v", k.writes)
	}
}

func TestAPodsAddressOutsideTheBlocksIsMadeKnown(t *testing.T) {
	ports := []v1alpha1.NodePort{{ID: "nic", Addresses: []string{"10.0.9.1/16"}}}
	leases := []lease{{"nic", podBlock.First}, {"nic", podBlock.Last.Next()}}
	got := withStrays(ports, leases, []subnet.Block{podBlock})[0].Addresses
	if !slices.Equal(got, []string{"10.0.9.1/16", "10.0.0.5/32"}) || len(ports[0].Addresses) != 1 {
		t.Errorf("the port's addresses are %v, and the plan's %v", got, ports[0].Addresses)
	}
}

func TestALostHostAddressIsForgottenAfterItsGrace(t *testing.T) {
	var k blockKeeper
	start := time.Now()
	k.noteLosses([]string{"a", "back"}, start)
	k.noteLosses([]string{"a", "b"}, start.Add(addressGrace/2))
	k.noteLosses([]string{"a", "b", "back"}, start.Add(addressGrace))
	if !slices.Equal(k.forget, []string{"a"}) {
		t.Errorf("forgotten: %v", k.forget)
	}
}
