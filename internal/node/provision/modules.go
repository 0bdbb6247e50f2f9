package provision

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Modules loads those behind a pod's device nodes, which on most hosts the boot rules of rdma-core do. The zero value
// has loaded none.
type Modules struct{ asked bool }

// Load asks once, when the host has got its first device. So it does not fight whoever unloads modules to replace them.
func (m *Modules) Load(ctx context.Context, host *inventory.Host) (changed bool) {
	asked := m.asked
	m.asked = len(host.Devices) > 0
	if asked || !m.asked {
		return false
	}
	missing := map[string]bool{
		"rdma_cm": host.RDMACM == nil,
		"uverbs":  !slices.ContainsFunc(host.Devices, func(d inventory.Device) bool { return d.Verbs != nil }),
		"umad":    !slices.ContainsFunc(host.Devices, func(d inventory.Device) bool { return len(d.UMAD) > 0 }),
	}
	for kind, isMissing := range missing {
		if !isMissing {
			continue
		}
		changed = true
		// Doctor and the devices' reasons tell of a module that is still missing.
		if err := attach.LoadClient(kind); err != nil {
			klog.FromContext(ctx).Info("Cannot load a kernel module", "cause", err)
		}
	}
	return changed
}
