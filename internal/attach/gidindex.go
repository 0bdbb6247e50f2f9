package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	// gidUpdateTimeout bounds one wait for the kernel to update a GID table.
	gidUpdateTimeout = 3 * time.Second
	// gidReleaseTimeout outlasts rdma_cm's time-wait state, in which a closed connection still holds its GID's entry.
	gidReleaseTimeout = 15 * time.Second
)

// placeAddresses adds addresses to link, which is down, at the reserved GID entries. The thread must be in the pod's
// namespace, with its sysfs. parent is the host's interface, which also stands for the tables of all legs of a bond.
func (j job) placeAddresses(ctx context.Context, link netlink.Link, parent string, addresses []prepared.Address, reserved *prepared.GIDReservation) error {
	addresses = slices.SortedStableFunc(slices.Values(addresses), func(a, b prepared.Address) int {
		return cmp.Compare(rankAddress(a.Prefix.Addr()), rankAddress(b.Prefix.Addr()))
	})
	// The kernel's own link-local address would arrive later, and take the lowest free entry.
	if err := setSysctls(link.Attrs().Name, map[string]string{"ipv6/addr_gen_mode": "1"}); err != nil {
		return err
	}
	if hasIPv6(link) {
		addresses = append(addresses, j.newLinkLocalAddress(link, reserved.Index))
	}
	if len(addresses) == 0 {
		return nil
	}
	port := &gidPort{ctx: ctx, link: link, device: j.device.PodName, reserved: reserved, addresses: addresses}
	placement := gidtable.Placement{Size: reserved.TableSize, Versions: reserved.Versions, Index: reserved.Index, Entries: reserved.Entries}
	for _, a := range addresses {
		placement.Addresses = append(placement.Addresses, a.Prefix.Addr())
	}
	var taken *gidtable.TakenError
	err := poll(ctx, gidReleaseTimeout, nil, func() (bool, error) {
		unlock, err := j.Lock(ctx, "GID table of "+parent)
		if err != nil {
			return false, err
		}
		defer unlock()
		err = gidtable.Place(port, placement)
		if taken, _ = errors.AsType[*gidtable.TakenError](err); taken == nil {
			return true, err
		}
		// The pod's own address is there while the kernel deletes an earlier sandbox.
		return taken.Owner.IsValid() && !slices.Contains(placement.Addresses, taken.Owner), nil
	})
	if err == nil && taken != nil {
		return &ConflictError{DeviceID: j.device.ID, Port: reserved.Port, HiddenGIDEntries: taken.Hidden, cause: taken}
	}
	return err
}

// rankAddress orders addresses as inventory.Port.BestGID orders their GIDs.
func rankAddress(a netip.Addr) int {
	switch {
	case a.IsLinkLocalUnicast():
		return 2
	case a.Is6():
		return 1
	}
	return 0
}

func hasIPv6(link netlink.Link) bool {
	disabled, err := os.ReadFile(sysctlPath(link.Attrs().Name, "ipv6/disable_ipv6"))
	return err == nil && strings.TrimSpace(string(disabled)) == "0"
}

// newLinkLocalAddress derives the address from the MAC address, which RoCE v1 reads back from a link-local GID.
func (j job) newLinkLocalAddress(link netlink.Link, gidIndex int) prepared.Address {
	var mac [6]byte
	copy(mac[:], link.Attrs().HardwareAddr)
	bytes := [16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
	if j.mode() == v1alpha1.InterfaceIPvlan { // All children have the parent's MAC address.
		bytes[11], bytes[12] = 0x80|byte(gidIndex>>8), byte(gidIndex)
	}
	return prepared.Address{Prefix: netip.PrefixFrom(netip.AddrFrom16(bytes), 64)}
}

// gidPort implements gidtable.Port on the thread's namespace.
type gidPort struct {
	ctx       context.Context
	link      netlink.Link
	device    string
	reserved  *prepared.GIDReservation
	addresses []prepared.Address
}

// lookUp returns the pod's address ip with its prefix and options, or else a filler.
func (p *gidPort) lookUp(ip netip.Addr) prepared.Address {
	i := slices.IndexFunc(p.addresses, func(a prepared.Address) bool { return a.Prefix.Addr() == ip })
	if i < 0 {
		return prepared.Address{Prefix: netip.PrefixFrom(ip, ip.BitLen())}
	}
	return p.addresses[i]
}

func (p *gidPort) AddAddress(ip netip.Addr) error {
	return addAddresses(p.link, []prepared.Address{p.lookUp(ip)})
}

func (p *gidPort) RemoveAddress(ip netip.Addr) error {
	a := p.lookUp(ip)
	if err := netlink.AddrDel(p.link, &netlink.Addr{IPNet: address.ToIPNet(a.Prefix), Peer: address.ToIPNet(a.Peer)}); err != nil {
		return fmt.Errorf("remove address %s from %s: %w", a.Prefix, p.link.Attrs().Name, err)
	}
	return nil
}

// ReadEntry reads an entry's RoCE version only where Place needs it: for fillers and for the pod's own addresses.
func (p *gidPort) ReadEntry(index int) gidtable.Entry {
	ip := inventory.ReadGIDAddress("/", p.device, p.reserved.Port, index)
	own := gidtable.IsFiller(ip) || slices.ContainsFunc(p.addresses, func(a prepared.Address) bool { return a.Prefix.Addr() == ip })
	if !own || p.reserved.Versions == 1 {
		return gidtable.Entry{Address: ip, Newest: own}
	}
	gid, _ := inventory.ReadRoCEGID("/", p.device, p.reserved.Port, index)
	return gidtable.Entry{Address: gid.Address, Newest: gid.RoCEVersion == 2}
}

func (p *gidPort) WaitUntil(condition func() bool) (met bool, err error) {
	err = poll(p.ctx, gidUpdateTimeout, nil, func() (bool, error) {
		met = condition()
		return met, nil
	})
	return met || err == nil && condition(), err
}
