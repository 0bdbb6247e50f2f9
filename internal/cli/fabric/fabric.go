// Package fabric makes the decisions of "kubectl rdma test": what to claim on each node, which ports meet in each
// round, what they run, and who is at fault. It touches nothing. Package pods carries the decisions out.
package fabric

import "net/netip"

// Place names a port to the user.
type Place struct {
	Node string `json:"node"`
	// Name is like "rail 3" or "nic 0". It is empty if the entry stands for the whole node.
	Name       string `json:"name,omitempty"`
	Rail       *int   `json:"rail,omitempty"`
	PCIAddress string `json:"pciAddress,omitempty"`
	// Device is the name in the test's pod, so it is known only once that runs.
	Device string `json:"ibdev,omitempty"`
	// PortNumber is the port of the device, from 1.
	PortNumber int `json:"port,omitempty"`
}

// Port is one port of a NIC, or what is known of an offer that the test did not get.
type Port struct {
	Place
	Endpoint
	Ring Ring
	// Wire is the same for ports of a node that are one physical port, as when two GPUs share a NIC. Only the first of
	// them sends, and the others get its result.
	Wire string
	// Skip says why the port takes no part.
	Skip string
}

// Ring is the same for ports that should reach each other. A node has at most one port in a ring.
type Ring struct {
	// Name is like "rail 3", "nic 0" or "subnet 10.1.0.0/16".
	Name string
	// Network keeps apart what can never meet: link layers, InfiniBand partitions and IP families.
	Network string
	// Nth counts the node's ports that agree in the rest.
	Nth int
}

// Transport decides which program runs, and how.
type Transport string

// The transports.
const (
	InfiniBand Transport = "InfiniBand"
	RoCE       Transport = "RoCE"
	IWARP      Transport = "iWARP"
	EFA        Transport = "EFA"
)

// Endpoint is what perftest must be told about a port.
type Endpoint struct {
	Transport           Transport
	GIDIndex, PKeyIndex int
	// Address is the one that RoCE and iWARP send from.
	Address netip.Addr
	// PodIP is where the two ends meet.
	PodIP netip.Addr
}

// Pair is a sender and a receiver, as indexes of ports. In a loopback they are the same.
type Pair struct{ From, To int }

func (p Pair) loopback() bool { return p.From == p.To }

// Trial is the result of one pair's traffic. With no rate and no failure it says nothing about the fabric.
type Trial struct {
	Pair
	Gbps float64
	// Failed is true if the two ends met, and their data did not get through.
	Failed bool
	// Detail says why there is no rate.
	Detail string
}
