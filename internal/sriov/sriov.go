// Package sriov decides what becomes of each PF's VFs: whose they are, and whether they are created, replaced, removed
// or left alone. It is pure. The plugin acts on its decisions, and kubectl-rdma previews them.
package sriov

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
)

// PF is all that matters about one physical function. Plugins send it to kubectl-rdma, so fields are only ever added.
type PF struct {
	Address string
	// Netdev is its interface, through which its VFs are configured. It is empty if the host has none.
	Netdev     string
	InfiniBand bool
	// Seed is its permanent MAC or its port GUID, in hexadecimal.
	Seed string
	// Total is the most VFs that it can have. It is 0 without SR-IOV.
	Total     int
	Switchdev bool
	// Down is true if its interface is set down.
	Down bool
	// Bond is the bond that it is a leg of, if a NIC's own RoCE device is on that.
	Bond string
	// Use says what in the host's kernel has connections on it, as for a VF.
	Use string
	// Uplink says how the host depends on it, if it does.
	Uplink string
	// VFs are by index.
	VFs []VF
	// Asked is true once the PF has been asked for its VFs' identities, so that no more of them can be learnt.
	Asked bool
	// Outdated is true if the plugin has begun a change since the host was scanned, so that the rest does not add up.
	Outdated bool
	// Claims hold the PF or its VFs, also VFs that a reboot has taken.
	Claims []Claim

	// Want is the policy's count, or 0 if no entry matches.
	Want   int
	Record Record
	// Failures has, by count, why the kernel has not given the PF that many VFs.
	Failures map[int]string
}

// VF is a virtual function.
type VF struct {
	Address string
	Driver  string
	// Identity is its MAC or node GUID in hexadecimal, or empty if that cannot be seen.
	Identity string
	// Use says what, besides a claim, would lose it. It reads like "has the address 10.0.0.1".
	Use string
}

// Claim is a prepared claim's hold on one function.
type Claim struct {
	Name string
	// Address is the function's.
	Address   string
	Dedicated bool
}

// Node is what all PFs of a node have in common.
type Node struct {
	BootID string
	// Policy changes whenever the policy in force does.
	Policy string
	// PolicyUnknown is true while no valid policy has been seen. VFs then stay as they are.
	PolicyUnknown bool
}

// Record is what the plugin stores about a PF. The zero value stands for none.
type Record struct {
	State  State  `json:"state"`
	BootID string `json:"bootID"`
	// Count is the number of VFs that the state speaks of.
	Count int `json:"count,omitempty"`
	// Seed is what their identities were made from.
	Seed string `json:"seed,omitempty"`
	// Policy is the Node.Policy under which they were last seen.
	Policy string `json:"policy,omitempty"`
	// Autoprobe is what sriov_drivers_autoprobe held before. It is set in state Creating.
	Autoprobe string `json:"autoprobe,omitempty"`
}

// State says how far the plugin has come with a PF's VFs.
type State string

// The values of State.
const (
	// Creating and Removing are stored before the first change to the kernel.
	Creating State = "Creating"
	Removing State = "Removing"
	Created  State = "Created"
	// Missing VFs were lost to a reboot or to an unfinished change, and are due at once.
	Missing State = "Missing"
	// Reset VFs were removed or replaced by something else.
	Reset State = "Reset"
	// Removed is kept until the next boot. mlx5 gives new InfiniBand VFs the GUIDs of the last ones, so without it
	// those that someone else makes would pass for the plugin's.
	Removed State = "Removed"
)

// Changing tells whether a change has begun in this boot, and not ended.
func (r Record) Changing(bootID string) bool {
	return r.BootID == bootID && (r.State == Creating || r.State == Removing)
}

// Identity is the MAC of a PF's VF or, on InfiniBand, its GUID. Fabrics are configured with these, so the way in which
// they are made must never change.
func Identity(seed string, index int, infiniBand bool) net.HardwareAddr {
	const multicast, local = 1, 2
	sum := sha256.Sum256(fmt.Appendf(nil, "dra.rdma/vf/%s/%d", seed, index))
	sum[0] = sum[0]&^multicast | local
	if infiniBand {
		return sum[:8]
	}
	return sum[:6]
}

// compareIdentities counts the VFs that have the identity which a seed gives, and those that have another. A claim's VF
// may have another for a while, since CNI plugins set one for the pod.
func (pf PF) compareIdentities(seed string) (same, other int) {
	for index, vf := range pf.VFs {
		switch {
		case vf.Identity == hex.EncodeToString(Identity(seed, index, pf.InfiniBand)):
			same++
		case vf.Identity != "" && !pf.claimed(vf.Address):
			other++
		}
	}
	return same, other
}

func (pf PF) claimed(address string) bool {
	for _, c := range pf.Claims {
		if c.Address == address {
			return true
		}
	}
	return false
}

// review brings the record up to date with the PF, and tells whether the VFs that it has are the plugin's.
func review(pf PF, n Node) (r Record, ours bool) {
	r = pf.Record
	have := len(pf.VFs)
	same, other := pf.compareIdentities(r.Seed)
	// VFs are only ever replaced all together, so one identity vouches for those that cannot be seen.
	unproven := pf.Asked && same == 0 && r.State != Creating
	intact := have == r.Count && other == 0 && !unproven
	removed := Record{State: Removed, BootID: n.BootID}
	missing := Record{State: Missing, BootID: n.BootID, Count: r.Count}
	switch {
	case r.State == "":
		return adopt(pf, n)
	case r.BootID != n.BootID && r.Count == 0:
		return Record{}, false
	case r.BootID != n.BootID, r.State == Missing, r.State == Creating && !intact, r.State == Removing && have == 0:
		if have > 0 {
			return removed, false
		}
		return missing, false
	case r.State == Removed:
		return r, false
	case r.State != Reset && have == r.Count:
		return Record{State: Created, BootID: n.BootID, Count: have, Seed: r.Seed, Policy: n.Policy}, intact
	case r.Policy != n.Policy:
		return removed, false
	}
	r.State = Reset
	return r, false
}

// adopt knows the plugin's VFs without a record, by their identities alone.
func adopt(pf PF, n Node) (Record, bool) {
	same, other := pf.compareIdentities(pf.Seed)
	if same == 0 || other > 0 {
		return Record{}, false
	}
	return Record{State: Created, BootID: n.BootID, Count: len(pf.VFs), Seed: pf.Seed, Policy: n.Policy}, true
}
