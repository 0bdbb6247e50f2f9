package status

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/status/metrics"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/version"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// ServeMetrics listens on a TCP address, unless that is empty. It waits for a port that is taken: in an upgrade the old
// plugin has it until the new one is ready.
func (s *Server) ServeMetrics(ctx context.Context, address string) error {
	if address == "" {
		return nil
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.metrics)
	for first := true; ; first = false {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		switch {
		case err == nil:
			klog.FromContext(ctx).Info("Serving metrics", "address", listener.Addr())
			return serveHTTP(ctx, listener, mux)
		case !errors.Is(err, syscall.EADDRINUSE):
			return fmt.Errorf("serve metrics (see --metrics-address): %w", err)
		case first:
			klog.FromContext(ctx).Info("Waiting for the metrics port, which another process has", "address", address)
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Server) readMetrics() (*metrics.Node, error) {
	snapshot := s.sources.Snapshots.Latest()
	if snapshot == nil {
		return nil, nil
	}
	claims, err := s.sources.Claims()
	return &metrics.Node{
		Version: version.String(), NRIConnected: s.sources.NRIConnected(), PolicyValid: snapshot.PolicyProblem == nil,
		Claims: len(claims.Readable), Devices: deviceMetrics(s.sources.Root, snapshot.Plan, claims.Holders(), netns.Look),
	}, err
}

// deviceMetrics reads each device where it is. look runs a function with root showing a pod's network namespace.
func deviceMetrics(root string, plan *offer.Plan, claims []*prepared.Claim, look func(netns string, f func() error) error) []metrics.Device {
	shares, used, holders := shareOut(plan, claims)
	inPod := map[string]metrics.Device{}
	var devices []metrics.Device
	for _, c := range claims {
		if c.Phase(plan.Host().BootID) != prepared.Attached {
			continue
		}
		a := c.Attachment
		for _, attached := range a.Devices {
			if !attached.Isolate && !attached.Recreated {
				continue
			}
			d := metrics.Device{PortsOnly: true, Holder: holderOf(c)}
			d.ID, d.Name = attached.ID, attached.PodName
			read := func() (err error) {
				d.Ports, err = inventory.ReadPorts(root, attached.PodName)
				d.Counters = readCounters(root, d.Device.Device)
				return err
			}
			// Only a device's own namespace has its counters, and that of one made for a pod is the host's unless
			// it is isolated. Reading fails for a pod that is going away, whose series end a moment early.
			if attached.Isolate {
				_ = look(a.Sandbox.NetNS, read)
			} else {
				_ = read()
			}
			if holders[attached.ID] == d.Holder {
				inPod[attached.ID] = d
			} else {
				devices = append(devices, d)
			}
		}
	}
	for _, s := range nodereport.Devices(plan) {
		id := s.ID
		d := metrics.Device{Device: s, Shares: shares[id], SharesUsed: used[id], Holder: holders[id]}
		seen, moved := inPod[id]
		if moved || s.Hidden {
			d.Ports, d.Counters = seen.Ports, seen.Counters
		} else {
			d.Counters = readCounters(root, s.Device)
		}
		if id != "" {
			devices = append(devices, d)
		}
	}
	return devices
}

func readCounters(root string, d inventory.Device) map[int]metrics.Counters {
	counters := map[int]metrics.Counters{}
	for _, port := range d.Ports {
		counters[port.Number] = metrics.ReadCounters(root, d.Name, port.Number)
	}
	return counters
}

// shareOut gives, by device ID, the shares that are offered and held, and who holds each dedicated device.
func shareOut(plan *offer.Plan, claims []*prepared.Claim) (shares, used map[string]int, holders map[string]metrics.Holder) {
	shares, used, holders = map[string]int{}, map[string]int{}, map[string]metrics.Holder{}
	for _, o := range plan.Supply() {
		for _, m := range o.Members {
			shares[m.Device.ID] += max(o.Capacity, 1)
		}
	}
	for _, c := range claims {
		for _, m := range c.Members() {
			used[m.Device.ID]++
			if m.Grant.Dedicated() {
				holders[m.Device.ID] = holderOf(c)
			}
		}
	}
	return shares, used, holders
}

func holderOf(c *prepared.Claim) metrics.Holder {
	holder := metrics.Holder{Namespace: c.Namespace, Claim: c.Name}
	if c.Attachment != nil {
		holder.Pod = c.Attachment.Sandbox.Name
	} else if len(c.Pods) == 1 {
		holder.Pod = c.Pods[0].Name
	}
	return holder
}
