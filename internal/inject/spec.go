// Package inject works out what a container gets from its claims: the CDI spec, the environment and the limits.
// It is pure.
package inject

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

const (
	kind = v1alpha1.DriverName + "/claim"
	// markerPrefix starts the variables by which the NRI handler learns a container's claims. Not every runtime
	// tells it the CDI devices.
	markerPrefix = "DRA_RDMA_CLAIM_"
)

// SpecFile is the name of a claim's file in the CDI directory.
func SpecFile(claim types.UID) string {
	return fmt.Sprintf("%s-claim_%s.json", v1alpha1.DriverName, claim)
}

// DeviceID is the CDI device of one request of a claim.
func DeviceID(claim types.UID, request string) string { return kind + "=" + deviceName(claim, request) }

func deviceName(claim types.UID, request string) string {
	return string(claim) + "-" + resourceclaim.BaseRequestRef(request)
}

// Marker is a request that a container names.
type Marker struct {
	Claim   types.UID
	Request string
}

func (m Marker) variable() string {
	return markerPrefix + strings.ToUpper(strings.ReplaceAll(deviceName(m.Claim, m.Request), "-", "_")) + "=" + string(m.Claim) + "/" + m.Request
}

// Markers finds the markers in a container's environment. A pod can forge them: see Use.Genuine.
func Markers(env []string) []Marker {
	var markers []Marker
	for _, variable := range env {
		_, value, _ := strings.Cut(variable, "=")
		claim, request, _ := strings.Cut(value, "/")
		m := Marker{types.UID(claim), request}
		if strings.HasPrefix(variable, markerPrefix) && m.variable() == variable && !slices.Contains(markers, m) {
			markers = append(markers, m)
		}
	}
	return markers
}

// Options are what a spec needs besides its claim. The paths are the host's.
type Options struct {
	// Hook is rdma-hook, and Topology is the policy's topology file, if it has one.
	Hook, Topology string
	// Await is the spec's own path if containers must wait for the attach, and otherwise empty.
	Await string
	// Closed is true if only the claim's present pods may use it.
	Closed bool
	// Plan is as in Use.
	Plan *offer.Plan
	// Variables has those that the spec itself sets, by request. It is nil unless the runtime has no NRI.
	Variables map[string]map[string]string
}

// Spec is a claim's CDI spec, with a device for each request.
func Spec(c *prepared.Claim, options Options) (*cdi.Spec, error) {
	spec := &cdi.Spec{Kind: kind}
	digest := digestAttachment(c)
	for _, use := range ListUses(c, options.Plan) {
		spec.Devices = append(spec.Devices, cdi.Device{Name: deviceName(c.UID, use.Request), ContainerEdits: use.edits(options, digest)})
	}
	var err error
	spec.Version, err = cdi.MinimumRequiredVersion(spec)
	return spec, err
}

// digestAttachment covers all that a container's nodes and variables take from the attach. It is the same before and
// after one that goes as planned, and empty for a claim that attaches nothing.
func digestAttachment(c *prepared.Claim) string {
	var given []any
	for _, w := range c.Wants() {
		nodes := c.Nodes[w.Device.ID]
		given = append(given, nodes.Device, nodes.Verbs, nodes.RDMACM)
		for _, node := range slices.Concat(nodes.UMAD, nodes.ISSM) {
			given = append(given, node)
		}
		for _, l := range c.PodLinks(w.Device.ID) {
			given = append(given, l.Name, l.GIDIndex)
			if len(w.Subnets) > 0 || c.Plan == nil || c.Plan.Deferred {
				given = append(given, l.Addresses)
			}
		}
	}
	if len(given) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(given) // All of it has been stored, so it encodes.
	return fmt.Sprintf("%.8x", sha256.Sum256(encoded))
}

func (u Use) edits(options Options, digest string) cdi.ContainerEdits {
	expect := guard.Expect{
		Claim: u.Claim.String(), Files: map[string]string{}, Await: options.Await, Digest: digest, Closed: options.Closed,
		NeedsNRI: options.Variables == nil && u.NeedsVariables(), RawPackets: u.RawPacketRule(),
	}
	if u.Claim.HostNetwork {
		expect.NetNS = guard.HostNetwork
	}
	if a := u.Claim.Attachment; a != nil && (a.Ready || a.Linking) {
		expect.NetNS = a.Sandbox.NetNS
	}
	if options.Closed {
		for _, pod := range u.Claim.Pods {
			expect.Pods = append(expect.Pods, string(pod.UID))
		}
	}
	nodes := map[string]*cdi.DeviceNode{}
	add := func(mode fs.FileMode, devices ...prepared.CharDevice) {
		for _, d := range devices {
			nodes[d.Name] = deviceNode(d, mode)
		}
	}
	for _, d := range u.devices() {
		add(0o666, d.nodes.Verbs)
		if d.nodes.RDMACM != nil {
			add(0o666, *d.nodes.RDMACM)
		}
		if d.Grant.UMAD {
			add(0o600, d.nodes.UMAD...)
		}
		if d.Grant.ISSM {
			add(0o600, d.nodes.ISSM...)
		}
		maps.Copy(expect.Files, d.nodes.Proof)
		expect.Memlock = lower(expect.Memlock, d.Grant.Memlock)
		if d.Grant.Limits != nil {
			expect.RDMAMax = append(expect.RDMAMax, d.nodes.Device)
		}
	}
	edits := cdi.ContainerEdits{
		Env:   []string{Marker{u.Claim.UID, u.Request}.variable()},
		Hooks: []*cdi.Hook{{HookName: "createRuntime", Path: options.Hook, Args: FormatHookArgs(expect)}},
	}
	variables := options.Variables[u.Request]
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		edits.Env = append(edits.Env, name+"="+variables[name])
	}
	if options.Topology != "" {
		edits.Mounts = []*cdi.Mount{{
			HostPath: options.Topology, ContainerPath: TopologyPath, Type: "bind", Options: []string{"bind", "ro", "nosuid", "nodev", "noexec"},
		}}
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		edits.DeviceNodes = append(edits.DeviceNodes, nodes[name])
	}
	return edits
}

// FormatHookArgs returns the command line with which rdma-hook checks expect.
func FormatHookArgs(expect guard.Expect) []string {
	argument, _ := json.Marshal(expect) // Strings, numbers and booleans: it cannot fail.
	return []string{"rdma-hook", "check", string(argument)}
}

// deviceNode gives the numbers, so that the runtime does not depend on the host's /dev, which is a stale snapshot
// where the node is a container. It names root as the owner, or CDI would hand umad to the container's user.
func deviceNode(d prepared.CharDevice, mode fs.FileMode) *cdi.DeviceNode {
	return &cdi.DeviceNode{
		Path: "/dev/infiniband/" + d.Name, Type: "c", Major: d.Major, Minor: d.Minor,
		FileMode: &mode, Permissions: "rw", UID: new(uint32(0)), GID: new(uint32(0)),
	}
}
