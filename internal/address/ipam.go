// Package address leases and releases the addresses of pods' interfaces. It keeps the leases from the node's blocks,
// runs CNI IPAM plugins, and keeps a file for each release that must be tried again.
package address

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

const (
	// cniVersion is the newest that every IPAM plugin in use speaks.
	cniVersion = "0.3.1"
	// One network name for all rules makes host-local keep their leases together, so overlapping ranges are safe.
	cniNetwork  = "dra-rdma"
	ipamTimeout = 30 * time.Second
)

// IPAM runs the plugins.
type IPAM struct {
	// Path lists the directories with IPAM plugins, and DataDir is where host-local keeps its leases.
	Path    []string
	DataDir string
	// Store keeps the releases that have been put off.
	Store *checkpoint.Store
}

// Lease names what one interface gets from IPAM. Plugins know it by the sandbox's ID and the interface's name.
type Lease struct {
	Sandbox   prepared.Sandbox `json:"sandbox"`
	Interface string           `json:"interface"`
	// Config is the policy's section ipam.
	Config json.RawMessage `json:"ipam"`
}

// ErrNotRun marks the one error after which there is surely no lease. A plugin may fail after it has recorded one.
var ErrNotRun = errors.New("IPAM was not run")

type call struct {
	plugin string
	config []byte
	args   *invoke.Args
}

func (i *IPAM) call(command string, l Lease) (call, error) {
	var ipam map[string]any
	if err := json.Unmarshal(l.Config, &ipam); err != nil {
		return call{}, err
	}
	kind, _ := ipam["type"].(string)
	if kind == "host-local" && ipam["dataDir"] == nil {
		ipam["dataDir"] = i.DataDir
	}
	path := strings.Join(i.Path, string(os.PathListSeparator))
	plugin, err := invoke.FindInPath(kind, i.Path)
	if err != nil {
		return call{}, fmt.Errorf("IPAM plugin %q is not in %s: install it on the node, or correct the policy's ipam.type", kind, path)
	}
	config, err := json.Marshal(map[string]any{"cniVersion": cniVersion, "name": cniNetwork, "type": cniNetwork, "ipam": ipam})
	args := &invoke.Args{
		Command: command, ContainerID: l.Sandbox.ID, IfName: l.Interface, Path: path,
		PluginArgs: [][2]string{
			{"IgnoreUnknown", "true"}, {"K8S_POD_NAMESPACE", l.Sandbox.Namespace}, {"K8S_POD_NAME", l.Sandbox.Name},
			{"K8S_POD_UID", l.Sandbox.PodUID}, {"K8S_POD_INFRA_CONTAINER_ID", l.Sandbox.ID},
		},
	}
	if netns.Exists(l.Sandbox.NetNS) {
		args.NetNS = l.Sandbox.NetNS
	}
	return call{plugin, config, args}, err
}

// Take asks for a lease.
func (i *IPAM) Take(ctx context.Context, l Lease) ([]prepared.Address, []prepared.Route, error) {
	ctx, cancel := context.WithTimeout(ctx, ipamTimeout)
	defer cancel()
	c, err := i.call("ADD", l)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrNotRun, err)
	}
	raw, err := invoke.ExecPluginWithResult(ctx, c.plugin, c.config, c.args, nil)
	if err != nil {
		return nil, nil, fmt.Errorf("IPAM plugin %s: %w", c.plugin, err)
	}
	result, err := cnitypes.NewResultFromResult(raw)
	if err != nil {
		return nil, nil, fmt.Errorf("IPAM plugin %s: %w", c.plugin, err)
	}
	addresses, routes := fromCNI(result)
	return addresses, routes, nil
}

// Release gives a lease back. It is no error if there is none.
func (i *IPAM) Release(ctx context.Context, l Lease) error {
	ctx, cancel := context.WithTimeout(ctx, ipamTimeout)
	defer cancel()
	c, err := i.call("DEL", l)
	if err != nil {
		return err
	}
	return invoke.ExecPluginWithoutResult(ctx, c.plugin, c.config, c.args, nil)
}

// fromCNI follows CNI's rule that a route without a gateway takes that of an address of its family.
func fromCNI(result *cnitypes.Result) (addresses []prepared.Address, routes []prepared.Route) {
	gateways := map[bool]netip.Addr{}
	for _, ip := range result.IPs {
		prefix := ToPrefix(&ip.Address)
		addresses = append(addresses, prepared.Address{Prefix: prefix})
		if ip.Gateway != nil {
			gateways[prefix.Addr().Is4()] = ToAddr(ip.Gateway)
		}
	}
	for _, r := range result.Routes {
		route := prepared.Route{To: ToPrefix(&r.Dst), Via: ToAddr(r.GW), MTU: r.MTU}
		if !route.Via.IsValid() {
			route.Via = gateways[route.To.Addr().Is4()]
		}
		if !route.Via.IsValid() {
			route.Scope = unix.RT_SCOPE_LINK
		}
		routes = append(routes, route)
	}
	return addresses, routes
}
