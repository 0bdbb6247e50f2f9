package nri

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

const memlock = "RLIMIT_MEMLOCK"

// handlers are those of the main connection. One is called only if Configure lists its event. When two plugins overlap,
// both hear of everything, so each handler adds only what is missing.
type handlers struct {
	connection
	adapter *Adapter

	mu     sync.Mutex
	closed bool
}

// close keeps a Synchronize that comes too late from making a connection that has ended look alive.
func (h *handlers) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
}

func sandboxOf(pod *api.PodSandbox) prepared.Sandbox {
	s := prepared.Sandbox{ID: pod.GetId(), PodUID: pod.GetUid(), Namespace: pod.GetNamespace(), Name: pod.GetName()}
	for _, ns := range pod.GetLinux().GetNamespaces() {
		// CRI-O gives a path for the host's namespace too.
		if ns.GetType() == "network" && !guard.SameFile(ns.GetPath(), guard.HostNetwork) {
			s.NetNS = ns.GetPath()
		}
	}
	return s
}

// Synchronize replaces the events that were missed.
func (h *handlers) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, errEnded
	}
	sandboxes := make([]prepared.Sandbox, 0, len(pods))
	for _, pod := range pods {
		sandboxes = append(sandboxes, sandboxOf(pod))
	}
	h.adapter.Workers.Synchronize(sandboxes)
	h.adapter.Containers.synchronize(pods, containers)
	h.adapter.state.Store(&state{})
	h.setSynchronized()
	klog.Background().Info("Connected to NRI", "sandboxes", len(pods))
	return nil, nil
}

// RunPodSandbox only queues the attach. The hook keeps the pod's containers from starting before that has finished.
func (h *handlers) RunPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	h.adapter.Workers.SandboxStarted(sandboxOf(pod))
	return nil
}

func (h *handlers) StopPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	h.adapter.Workers.SandboxStopped(sandboxOf(pod))
	return nil
}

func (h *handlers) RemovePodSandbox(_ context.Context, pod *api.PodSandbox) error {
	h.adapter.Workers.SandboxRemoved(pod.GetId())
	return nil
}

// PostStartContainer sees the container as it runs, with the changes of every NRI plugin.
func (h *handlers) PostStartContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) error {
	h.adapter.Containers.replace(pod.GetUid(), container.GetId(), summarize(container))
	return nil
}

func (h *handlers) RemoveContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) error {
	h.adapter.Containers.remove(pod.GetUid(), container.GetId())
	return nil
}

// CreateContainer sets what CDI cannot: variables merged over all claims, memlock and rdma.max.
func (h *handlers) CreateContainer(_ context.Context, pod *api.PodSandbox, container *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	sandbox := sandboxOf(pod)
	uses, err := h.adapter.Workers.Uses(sandbox, container.GetEnv(), func(node prepared.CharDevice) bool {
		return slices.ContainsFunc(container.GetLinux().GetDevices(), func(d *api.LinuxDevice) bool {
			return d.GetMajor() == node.Major && d.GetMinor() == node.Minor
		})
	})
	var adjustment *api.ContainerAdjustment
	if err == nil && len(uses) > 0 {
		adjustment, err = h.adjustForClaims(sandbox, container, uses)
	}
	if err == nil && sharesProcesses(container) {
		adjustment, err = h.addRawPacketHook(sandbox, adjustment)
	}
	return adjustment, nil, err
}

// sharesProcesses reports whether container joins a PID namespace, as an ephemeral container with a target does.
func sharesProcesses(container *api.Container) bool {
	return slices.ContainsFunc(container.GetLinux().GetNamespaces(), func(ns *api.LinuxNamespace) bool { return ns.GetType() == "pid" && ns.GetPath() != "" })
}

// addRawPacketHook extends adjustment, which may be nil, if the pod has a device that rules out NET_RAW.
func (h *handlers) addRawPacketHook(sandbox prepared.Sandbox, adjustment *api.ContainerAdjustment) (*api.ContainerAdjustment, error) {
	if sandbox.NetNS == "" {
		return adjustment, nil
	}
	path, args, err := h.adapter.Workers.FindRawPacketHook(sandbox.PodUID)
	if args != nil {
		adjustment = cmp.Or(adjustment, &api.ContainerAdjustment{})
		adjustment.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{{Path: path, Args: args}}})
	}
	return adjustment, err
}

func (h *handlers) adjustForClaims(sandbox prepared.Sandbox, container *api.Container, uses []inject.Use) (*api.ContainerAdjustment, error) {
	target := inject.Target{Env: container.GetEnv(), HostNetwork: sandbox.NetNS == ""}
	for _, mount := range container.GetMounts() {
		target.Mounts = append(target.Mounts, mount.GetDestination())
	}
	return adjust(container, inject.Container(uses, target), h.adapter.LeaveMemlock)
}

func adjust(container *api.Container, setup inject.Setup, leaveMemlock bool) (*api.ContainerAdjustment, error) {
	if setup.Err != nil {
		return nil, fmt.Errorf("%s: cannot choose the container's GIDs: %w", v1alpha1.DriverName, setup.Err)
	}
	adjustment := &api.ContainerAdjustment{}
	if container.GetAnnotations()[guard.NRIAnnotation] == "" {
		adjustment.AddAnnotation(guard.NRIAnnotation, "true")
	}
	for name, value := range setup.Env {
		adjustment.AddEnv(name, value)
	}
	limit := uint64(math.MaxUint64)
	if setup.Memlock != nil {
		limit = uint64(*setup.Memlock)
	}
	// NRI can only append a limit, not replace one. Older runtimes do not report their own, and crun refuses a second.
	set := memlockOf(container)
	if set == nil && (setup.Memlock != nil || !leaveMemlock) {
		adjustment.AddRlimit(memlock, limit, limit)
	} else if set != nil && *set > limit {
		return nil, fmt.Errorf("the runtime or another NRI plugin sets memlock to %d, above the RDMAPolicy's %d: remove one of the two", *set, limit)
	}
	rdmaMax := strings.Join(setup.RDMAMax, "\n")
	if rdmaMax != "" && rdmaMax != container.GetLinux().GetResources().GetUnified()["rdma.max"] {
		adjustment.AddLinuxUnified("rdma.max", rdmaMax)
	}
	return adjustment, nil
}

// memlockOf is the container's hard limit, or nil if it inherits the runtime's.
func memlockOf(container *api.Container) *uint64 {
	for _, limit := range slices.Backward(container.GetRlimits()) {
		if limit.GetType() == memlock {
			return new(limit.GetHard())
		}
	}
	return nil
}
