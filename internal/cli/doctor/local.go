package doctor

import (
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

// Local is what can be seen without a cluster.
type Local struct {
	// Node has the devices as the default policy would offer them.
	Node *nodereport.Node
	View *nodereport.View
	// Self is the process that looks. Its Nodes count only if HasDev is true: a copy of a host may have no dev.
	Self   nodereport.Container
	HasDev bool
	// Privileged is true if it has CAP_SYS_RAWIO, which a container rarely gets in any other way.
	Privileged, IPCLock bool
	// CDIOff and NRIOff hold the evidence that the host's container runtime has that feature off, if it has.
	CDIOff, NRIOff string
	// Unread says what could not be looked at.
	Unread []string
}

const (
	cdiFix = "Set `enable_cdi = true` in the CRI section of containerd's config.toml, and restart containerd. " +
		"It needs containerd 1.7, and is on by default from 2.0."
	nriFix = "For containerd, set `disable = false` under [plugins.\"io.containerd.nri.v1.nri\"]; for CRI-O, `enable_nri = true`. " +
		"Then restart the runtime. If its socket is elsewhere, set the chart's nriSocket."
	nriCause = "NRI is off in the container runtime: pods that need an interface or a dedicated device do not start, " +
		"and others get only the variables that choose an address, a traffic class or a transport"
)

// Host examines a machine from outside its containers.
func Host(l Local) *Diagnosis {
	e := newChecker("host", true)
	e.hardware(l.Node)
	w := workload{Container: l.Self, view: l.View, node: l.Node, privileged: true, onHost: true}
	w.HostDev = !l.HasDev
	e.workload(w)
	if limit := l.Self.Memlock; limit != nil && *limit <= lowMemlock && !l.IPCLock && len(l.Node.Devices) > 0 {
		e.note("this shell may lock only %s of memory (ulimit -l); containers with a claim get their own limit", size(*limit))
	}
	if l.CDIOff != "" {
		e.find(Error, CDIOff, "CDI is off in the container runtime, so containers start without the devices of their claims", cdiFix, l.CDIOff)
	}
	if l.NRIOff != "" {
		e.find(Warning, NRIOff, nriCause, nriFix, l.NRIOff)
	}
	for _, text := range l.Unread {
		e.skip("%s", text)
	}
	return e.result()
}

// Container examines a container from the inside.
func Container(l Local) *Diagnosis {
	e := newChecker("container", true)
	// From here the host's interfaces are out of sight, so its scan cannot tell whose a GID is.
	node := *l.Node
	node.Devices = where(node.Devices, func(nodereport.Device) bool { return true })
	for i := range node.Devices {
		node.Devices[i].Hidden = true
	}
	e.workload(workload{Container: l.Self, view: l.View, node: &node, privileged: l.Privileged && len(l.Self.Requests) == 0, ipcLock: l.IPCLock})
	return e.result()
}
