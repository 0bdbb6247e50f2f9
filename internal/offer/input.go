package offer

import (
	"net/netip"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Input is all that decides a node's offers. Only Node and Host are required; the rest defaults to an idle node
// without a policy on Kubernetes 1.34.
type Input struct {
	Node     string
	Host     *inventory.Host
	Policy   *policy.Policy
	Features Features
	// HostGIDsHidden is true if a RoCE GID serves only the network namespace of its interface.
	HostGIDsHidden bool
	// NodeAddresses are those of the Node object.
	NodeAddresses []netip.Addr
	// Held has an entry for each allocation of each prepared claim.
	Held []Offer
	// BestRates gives, by device ID, the highest rate seen while the port was up.
	BestRates map[string]int
	// Subnets gives the subnet of each address that the host has, or had before its interface moved into a pod.
	Subnets map[netip.Addr]string
	// PodStates gives, by device ID, the state of a port that a pod has set up. A VF is then no longer idle.
	PodStates map[string]inventory.PortState
	// Withheld says, by the address of a PF whose VFs are about to change, why it and they are not offered.
	Withheld map[string]string
	// Recovering keeps devices, by ID, in a fault that may be over, so that a flapping link causes few writes.
	Recovering map[string]Fault
	// Links has what has been measured of each link, by its ID.
	Links map[string]Measured
	// Record is nil for a preview, in which the node gets every block that it needs.
	Record *Record
}

// Record is what the node's RDMANode says.
type Record struct {
	// Blocks are those that the node may use.
	Blocks map[subnet.Need]subnet.Block
	Ports  []v1alpha1.NodePort
	// Forget has the IDs of the NICs whose lost addresses are not expected back.
	Forget []string
	// Unavailable says why the node can get no block at all, if that is so.
	Unavailable string
}

// Fault is a port state other than Active, and what it means.
type Fault struct {
	State inventory.PortState
	Cause string
}

// Features are the optional parts of the ResourceSlice API that the cluster has.
type Features struct {
	ConsumableCapacity bool
	Taints             bool
}
