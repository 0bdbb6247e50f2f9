package guard

import (
	"fmt"
	"slices"
)

// RawPacketRule keeps CAP_NET_RAW from a device through which it would reach the traffic of the host and of other pods.
type RawPacketRule struct {
	// Device and Origin name the device and its RDMAPolicy rule, for messages.
	Device string `json:"device"`
	Origin string `json:"origin"`
	// Isolated is true if the device is in the pod's network namespace. The pod's own user namespace owns that, so recent
	// kernels accept its capabilities.
	Isolated bool `json:"isolated,omitempty"`
	// ExemptPods are the UIDs of the pods that had the device before the rule applied.
	ExemptPods []string `json:"exemptPods,omitempty"`
}

// Privileges are those of one container.
type Privileges struct {
	// NetRaw is true if any of its processes can get CAP_NET_RAW.
	NetRaw                                 bool
	Privileged, HostNetwork, UserNamespace bool
}

// Check returns an error, which lacks its subject, if a container with privileges p in the pod with UID podUID must
// not start. A nil rule allows all. So does any rule for a container that can read the host's traffic anyway.
func (r *RawPacketRule) Check(podUID string, p Privileges) error {
	if r == nil || !p.NetRaw || p.Privileged || p.HostNetwork || p.UserNamespace && !r.Isolated || slices.Contains(r.ExemptPods, podUID) {
		return nil
	}
	return fmt.Errorf("can get the capability NET_RAW, with which it could read the traffic of the host and of other pods on %s: "+
		"set its securityContext.capabilities.drop to [NET_RAW], or have an administrator set allowRawPackets: true in %s", r.Device, r.Origin)
}

// deviceRule is an entry of the device cgroup in an OCI configuration.
type deviceRule struct {
	Allow bool
	Type  string
}

// allowsAll is true for the entry that runtimes give only to privileged containers.
func (r deviceRule) allowsAll() bool { return r.Allow && (r.Type == "" || r.Type == "a") }
