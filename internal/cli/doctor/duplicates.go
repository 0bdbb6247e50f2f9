package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// addressUser is a pod's interface, or a host's.
type addressUser struct {
	node string
	// claim is nil for a host.
	claim *resourceapi.ResourceClaim
	// segment is the VLAN or the partition. It is empty for an interface that is in neither, and for a host's.
	segment string
	// stacked is true for a host's interface that is on top of the NIC's, and so may be in any segment.
	stacked bool
	text    string
}

// clashes is false for two hosts: doctor cannot tell whether they are cabled to each other.
func (a addressUser) clashes(b addressUser) bool {
	return a.claim != b.claim && (a.segment == b.segment || a.stacked || b.stacked)
}

// factsOf reads what the plugin has written about a claim's device.
func factsOf(s resourceapi.AllocatedDeviceStatus) []inject.Facts {
	var data struct {
		Devices []inject.Facts `json:"devices"`
	}
	if s.Driver != v1alpha1.DriverName || s.Data == nil || json.Unmarshal(s.Data.Raw, &data) != nil {
		return nil
	}
	return data.Devices
}

func segmentOf(i inject.Interface) string {
	if i.VLAN != 0 {
		return fmt.Sprintf(" in VLAN %d", i.VLAN)
	}
	return prefixed(" in partition ", i.PKey)
}

func consumerOf(claim *resourceapi.ResourceClaim) string {
	if reserved := claim.Status.ReservedFor; len(reserved) == 1 && reserved[0].Resource == "pods" {
		return "pod " + claim.Namespace + "/" + reserved[0].Name
	}
	return "claim " + claim.Namespace + "/" + claim.Name
}

// podAddresses goes by the claims' status, which tells of all nodes at once and needs no right to exec.
func (x *index) podAddresses() map[netip.Addr][]addressUser {
	users := map[netip.Addr][]addressUser{}
	for i := range x.Claims {
		claim := &x.Claims[i]
		for _, s := range claim.Status.Devices {
			node, _, _ := strings.Cut(s.Pool, "/")
			for _, device := range factsOf(s) {
				for _, link := range device.Interfaces {
					user := addressUser{node: node, claim: claim, segment: segmentOf(link)}
					user.text = fmt.Sprintf("%s has it on %s%s, of %s on node %s", consumerOf(claim), link.Name, user.segment, device.Name, node)
					for _, text := range link.Addresses {
						prefix, err := netip.ParsePrefix(text)
						if err == nil && !prefix.Addr().IsLinkLocalUnicast() {
							users[prefix.Addr()] = append(users[prefix.Addr()], user)
						}
					}
				}
			}
		}
	}
	return users
}

// addHostAddresses adds those that a pod has too. A device that a pod has taken has lent it the host's.
func addHostAddresses(users map[netip.Addr][]addressUser, node string, report *nodereport.Node) {
	held := map[string]bool{}
	for _, claim := range report.Claims {
		for _, d := range claim.Devices {
			held[d.ID] = true
		}
	}
	for _, d := range report.Devices {
		lent := held[d.ID] && d.Access != string(v1alpha1.AccessShared)
		if lent || d.Hidden || d.NetdevsHidden {
			continue
		}
		for _, port := range d.Ports {
			for _, gid := range port.GIDs {
				if !gid.Foreign && offer.HasAddress(gid) && len(users[gid.Address]) > 0 {
					users[gid.Address] = append(users[gid.Address], addressUser{node: node, stacked: gid.Stacked,
						text: fmt.Sprintf("node %s has it on %s, of %s", node, cmp.Or(gid.Netdev, "its interface"), d.Name)})
				}
			}
		}
	}
}

// duplicateAddresses reports each address that a pod shares with another pod or with a host, if one of them matters.
func (e checker) duplicateAddresses(x *index, matters func(addressUser) bool) {
	users := x.podAddresses()
	for node, report := range x.allReports() {
		addHostAddresses(users, node, report)
	}
	for _, address := range slices.SortedFunc(maps.Keys(users), netip.Addr.Compare) {
		all := users[address]
		clashing := where(all, func(a addressUser) bool { return slices.ContainsFunc(all, a.clashes) })
		if !slices.ContainsFunc(clashing, matters) {
			continue
		}
		e.of("address "+address.String()).find(Error, DuplicateAddress, "the address is in use more than once, so connections to it hang or reach the wrong pod",
			"Give the policy's rule `interface.addresses`, with a startOffset above the hosts' addresses. With `ipam`, use a plugin that knows the whole cluster, "+
				"or a range of its own for each node. Then recreate the pods.",
			sorted(names(clashing, func(u addressUser) string { return u.text }))...)
	}
}
