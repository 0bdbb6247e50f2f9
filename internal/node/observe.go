package node

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/node/watch"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// observation is the host and its claims at one time.
type observation struct {
	host   *inventory.Host
	claims checkpoint.Claims
	// taken is by device ID.
	taken map[string]history.Taken
	// polled has what the state files held before the scan.
	polled map[string]string
}

func (a *Agent) observe() (observation, error) {
	o := observation{taken: map[string]history.Taken{}, polled: watch.ReadFiles(a.stateFiles(a.Snapshots.Latest()))}
	// A claim that comes or goes during the scan may leave its device half moved in it.
	before, err := a.options.Store.Claims()
	if err != nil {
		return o, err
	}
	o.host, err = a.scan()
	if err != nil {
		return o, err
	}
	o.claims, err = a.options.Store.Claims()
	if err != nil {
		return o, err
	}
	for _, c := range slices.Concat(before.Holders(), o.claims.Holders()) {
		// The store returns the same pointer for as long as a claim has not changed.
		steady := slices.Contains(before.Readable, c) && slices.Contains(o.claims.Readable, c)
		for _, w := range c.Wants() {
			_, done := o.taken[w.Device.ID]
			if done || !w.Isolate && w.Interface.Child() {
				continue
			}
			taken := history.Taken{Device: w.Device}
			if steady {
				taken.State = a.stateInPod(c, w.Device.ID, o.host.BootID)
			}
			o.taken[w.Device.ID] = taken
		}
	}
	return o, nil
}

// stateInPod is the port state of an attached device. It is empty for one that is not attached, or is on its way.
func (a *Agent) stateInPod(c *prepared.Claim, id, bootID string) inventory.PortState {
	late, ok := errors.AsType[attach.PortError](a.claims.Failure(c.UID))
	if ok && late.DeviceID == id {
		return late.State
	}
	d := c.Attachment.Device(id)
	if d == nil || c.Phase(bootID) != prepared.Attached {
		return ""
	}
	state, err := attach.PortState(c.Attachment.Sandbox, d.PodName)
	if err != nil { // The sandbox is going away.
		return ""
	}
	return state
}

// stateFiles are those of the ports whose changes cause no event. It takes nil at the start.
func (a *Agent) stateFiles(s *Snapshot) []string {
	if s == nil {
		return nil
	}
	var files []string
	for _, status := range s.Plan.Devices {
		d := status.Device
		for _, port := range d.Ports {
			// A VF follows its PF, unless it has a fault of its own. There can be too many to read them all.
			if (d.PF == "" || status.Fault != "" && s.pfWorks(d)) && (port.LinkLayer != inventory.Ethernet || !Live(a.options.Root)) {
				files = append(files, filepath.Join(a.options.Root, "sys/class/infiniband", d.Name, "ports", strconv.Itoa(port.Number), "state"))
			}
		}
	}
	return files
}

// interest is what must be watched for a snapshot to stay true.
func (a *Agent) interest(s *Snapshot, seen observation) watch.Interest {
	interest := watch.Interest{AllVeths: s.Policy.SoftRoCE(), Files: map[string]string{}}
	for _, path := range a.stateFiles(s) {
		interest.Files[path] = seen.polled[path] // A file that is new differs, which costs one more refresh and no missed change.
	}
	for _, status := range s.Plan.Devices {
		interest.Veths = append(interest.Veths, status.Device.Netdevs...)
	}
	var checks []func() bool // For ports inside pods whose interface does not show their state.
	for _, c := range seen.claims.Readable {
		if c.Phase(seen.host.BootID) != prepared.Attached {
			continue
		}
		for _, d := range c.Attachment.Devices {
			was := seen.taken[d.ID].State
			if !d.RoCE && was != "" {
				checks = append(checks, func() bool { return a.stateInPod(c, d.ID, seen.host.BootID) != was })
			}
		}
	}
	if len(checks) > 0 {
		interest.Differs = func() bool { return slices.ContainsFunc(checks, func(differs func() bool) bool { return differs() }) }
	}
	return interest
}

// pfWorks is also true if the PF has no device.
func (s *Snapshot) pfWorks(vf inventory.Device) bool {
	pf := s.Plan.Device(vf.PF)
	return pf == nil || pf.Fault == ""
}
