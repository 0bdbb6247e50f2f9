package claim

import (
	"os"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// namespaceHolds keeps the network namespace of each attached sandbox open until the claim has taken its devices out.
// So the runtime need not wait for that, and the kernel never has to hand them back by itself. Opening it at the
// sandbox's stop would be too late, since CRI-O removes it first. The zero value has none.
type namespaceHolds struct {
	mu      sync.Mutex
	byClaim map[types.UID]hold
}

type hold struct {
	sandboxID string
	namespace *os.File
}

// add does nothing for a namespace that has gone already.
func (h *namespaceHolds) add(uid types.UID, sandbox prepared.Sandbox) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byClaim[uid].sandboxID == sandbox.ID {
		return
	}
	h.closeLocked(uid)
	namespace, err := netns.Open(sandbox.NetNS)
	if err != nil {
		return
	}
	if h.byClaim == nil {
		h.byClaim = map[types.UID]hold{}
	}
	h.byClaim[uid] = hold{sandbox.ID, namespace}
}

// path leads to the sandbox's namespace for as long as the caller has the claim's lock.
func (h *namespaceHolds) path(uid types.UID, sandbox prepared.Sandbox) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	kept := h.byClaim[uid]
	if kept.namespace == nil || kept.sandboxID != sandbox.ID {
		return sandbox.NetNS
	}
	return netns.Path(kept.namespace)
}

func (h *namespaceHolds) drop(uid types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeLocked(uid)
}

func (h *namespaceHolds) dropAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid := range h.byClaim {
		h.closeLocked(uid)
	}
}

func (h *namespaceHolds) closeLocked(uid types.UID) {
	_ = h.byClaim[uid].namespace.Close() // It was only held, and nil is fine.
	delete(h.byClaim, uid)
}
