// Package guard is the last check before a container starts. A CDI spec can go stale while the plugin is down, so
// each spec runs a hook that compares what the spec assumed with what is true. The package only reads, and imports
// nothing large, since the hook runs for every container.
package guard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// StatusSocket is where the plugin answers probes, inside its own container.
const StatusSocket = "/run/rdma-plugin/status.sock"

// HostNetwork is the value of Expect.NetNS for a claim that only pods on the host's network may use. The hook runs
// in the runtime's own namespace.
const HostNetwork = "/proc/self/ns/net"

// NRIAnnotation marks a container that the plugin has set up through NRI.
const NRIAnnotation = "dra.rdma/adjusted"

// Expect is what must hold for a container to start. It travels as JSON in the hook's arguments, so the hook of one
// version reads those of others.
type Expect struct {
	// Claim is namespace/name, for messages.
	Claim string `json:"claim"`
	// Files maps paths in sysfs to their content. They tie each device node's number to its device.
	Files map[string]string `json:"files"`
	// NetNS is the path of the network namespace that the container must be in, if it matters.
	NetNS string `json:"netns,omitempty"`
	// Memlock is the policy's limit, if it has one. Only the running plugin can apply limits.
	Memlock *int64 `json:"memlock,omitempty"`
	// RDMAMax lists the devices that must have an rdma.max entry.
	RDMAMax []string `json:"rdmaMax,omitempty"`
	// Closed is true if the policy admits no new pod to the claim. Only those with the UIDs in Pods may then use it.
	Closed bool     `json:"closed,omitempty"`
	Pods   []string `json:"pods,omitempty"`
	// NeedsNRI is true if the container's variables choose an address, a traffic class or a transport.
	NeedsNRI bool `json:"needsNRI,omitempty"`
	// RawPackets is set if the container must not have CAP_NET_RAW.
	RawPackets *RawPacketRule `json:"rawPackets,omitempty"`
	// WithoutDevices is true for a container that is checked only because it shares the processes of the claim's pod.
	WithoutDevices bool `json:"withoutDevices,omitempty"`
	// Digest covers the device nodes, interfaces and GIDs that a container is given.
	Digest string `json:"digest,omitempty"`
	// Await is the path of the claim's CDI spec, until the claim is attached.
	Await string `json:"await,omitempty"`
}

// CheckFiles compares the files under root with their expected content.
func CheckFiles(root string, files map[string]string) error {
	for _, path := range slices.Sorted(maps.Keys(files)) {
		content, err := os.ReadFile(filepath.Join(root, path))
		if err != nil {
			return err
		}
		now := strings.TrimSpace(string(content))
		if now != files[path] {
			return fmt.Errorf("%s is %q and was %q", path, now, files[path])
		}
	}
	return nil
}

// Container is what a hook learns of the container.
type Container struct {
	NetNS, PodUID string
	// Memlock is the hard limit in its configuration, if there is one, and RDMAMax is that of its cgroup.
	Memlock *uint64
	RDMAMax string
	// Adjusted is true if it has NRIAnnotation.
	Adjusted bool
	// Privileges say whether it could use raw packets.
	Privileges Privileges
}

// ReadContainer describes the container with this process ID and OCI bundle.
func ReadContainer(pid int, bundle string) (Container, error) {
	var config struct {
		Annotations map[string]string
		Process     struct {
			Rlimits []struct {
				Type string
				Hard uint64
			}
			Capabilities map[string][]string
		}
		Linux struct {
			Resources struct {
				Unified map[string]string
				Devices []deviceRule
			}
			Namespaces []struct{ Type string }
		}
	}
	// crun 1.21 loses the bundle's path when it prepares devices for a user namespace. Its child is still in that directory.
	if bundle == "/" {
		bundle = fmt.Sprintf("/proc/%d/cwd", pid)
	}
	data, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	c := Container{NetNS: fmt.Sprintf("/proc/%d/ns/net", pid), RDMAMax: config.Linux.Resources.Unified["rdma.max"]}
	// Neither runtime lets a pod set its own annotation. CRI-O passes on any other, so its own comes first.
	c.PodUID = cmp.Or(config.Annotations["io.kubernetes.pod.uid"], config.Annotations["io.kubernetes.cri.sandbox-uid"])
	c.Adjusted = config.Annotations[NRIAnnotation] != ""
	c.Privileges = Privileges{
		HostNetwork:   SameFile(c.NetNS, HostNetwork),
		Privileged:    slices.ContainsFunc(config.Linux.Resources.Devices, deviceRule.allowsAll),
		UserNamespace: slices.Contains(config.Linux.Namespaces, struct{ Type string }{"user"}),
	}
	// The bounding set counts too: a program in the image can gain any capability of it.
	for _, set := range config.Process.Capabilities {
		c.Privileges.NetRaw = c.Privileges.NetRaw || slices.Contains(set, "CAP_NET_RAW")
	}
	for _, limit := range config.Process.Rlimits {
		if limit.Type == "RLIMIT_MEMLOCK" {
			c.Memlock = &limit.Hard
		}
	}
	return c, err
}

const fix = "the container starts once the node's rdma-plugin pod runs and the runtime has NRI on"

// Check returns an error that says why the container must not start.
func (e Expect) Check(root string, c Container) error {
	if e.Closed && !slices.Contains(e.Pods, c.PodUID) {
		return fmt.Errorf("claim %s admits no new pod: its RDMAPolicy has changed, or it has the rails of another pod's GPUs", e.Claim)
	}
	if err := e.RawPackets.Check(c.PodUID, c.Privileges); err != nil {
		return fmt.Errorf("the container %w", err)
	}
	if err := e.checkAttachment(root, c); err != nil {
		return err
	}
	if e.NeedsNRI && !c.Adjusted {
		return fmt.Errorf("the container lacks the variables of claim %s, since it was created while the plugin was down; %s", e.Claim, fix)
	}
	limited := e.Memlock == nil || c.Memlock != nil && *c.Memlock <= uint64(*e.Memlock)
	for _, name := range e.RDMAMax {
		limited = limited && strings.Contains("\n"+c.RDMAMax, "\n"+name+" ")
	}
	if !limited {
		return fmt.Errorf("the RDMAPolicy's limits for claim %s were not applied; %s", e.Claim, fix)
	}
	return nil
}

func (e Expect) checkAttachment(root string, c Container) error {
	if err := CheckFiles(root, e.Files); err != nil {
		return fmt.Errorf("the devices of claim %s have changed (%w); %s", e.Claim, err, fix)
	}
	if e.NetNS != "" && !SameFile(e.NetNS, c.NetNS) {
		return fmt.Errorf("claim %s is attached to another pod or an earlier sandbox; if no other pod holds it, %s", e.Claim, fix)
	}
	return nil
}

// SameFile compares namespaces by their paths. A recorded inode number would not do: the kernel soon uses it again.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
