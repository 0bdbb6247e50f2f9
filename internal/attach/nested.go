package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// A node of kind, k3d or Talos in Docker is a container: it shares the kernel with other nodes, and its network
// namespace is not the initial one.

// nodeNamespace is the number of such a node's namespace, and 0 on any other node.
var nodeNamespace = func() uint64 {
	var stat unix.Stat_t
	// Every namespace has the first of these settings, and only the initial one has the second.
	if unix.Access("/proc/sys/net/core/somaxconn", unix.F_OK) != nil || unix.Access("/proc/sys/net/core/netdev_budget", unix.F_OK) == nil ||
		unix.Stat("/proc/self/ns/net", &stat) != nil {
		return 0
	}
	return stat.Ino
}()

// SoftName is inventory.SoftName, made unique among the nodes of one kernel. They all have an eth0.
func SoftName(id string) string { return inventory.SoftName(id, uint32(nodeNamespace)) }

// FullSoftName is the same for inventory.FullSoftName.
func FullSoftName(id string) string { return inventory.FullSoftName(id, uint32(nodeNamespace)) }

// planPin keeps the pod's namespace alive until Detach has emptied it. If it ended first, the kernel would destroy a
// virtual interface, and hand hardware to the initial namespace, where the node cannot reach it.
func (at *Attacher) planPin(a *prepared.Attachment) {
	if nodeNamespace != 0 && slices.ContainsFunc(a.Devices, func(d prepared.Device) bool { return d.Isolate || d.Interface.Mode == v1alpha1.InterfaceMove }) {
		a.Pin = filepath.Join(at.PinDir, shortHash(a.Sandbox.ID, a.Devices[0].ID))
	}
}

func pin(a *prepared.Attachment) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(a.Pin), 0o700), os.WriteFile(a.Pin, nil, 0o600)); err != nil {
		return err
	}
	return netns.WithFD(a.Sandbox.NetNS, func(fd int) error {
		return unix.Mount(fmt.Sprint("/proc/self/fd/", fd), a.Pin, "", unix.MS_BIND, "")
	})
}

func unpin(a *prepared.Attachment) error {
	if a.Pin == "" {
		return nil
	}
	err := unix.Unmount(a.Pin, unix.MNT_DETACH)
	if err == nil || errors.Is(err, unix.EINVAL) { // The latter if nothing is mounted.
		err = os.Remove(a.Pin)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("release the pod's network namespace at %s: %w", a.Pin, err)
	}
	return nil
}

var errFellOut = errors.New("it left with the pod's network namespace, since this node is a container: bring it back from the machine " +
	"that runs the node, and set the chart's nodesAreContainers")
