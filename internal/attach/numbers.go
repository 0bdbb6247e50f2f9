package attach

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// A device that moves to another namespace, or is created again, frees its uverbs and umad numbers and then takes the
// lowest free ones. So it keeps them if no lower number is free, and if no other device changes meanwhile.

// LockNumbers waits until no device of any pod is between freeing and taking its numbers.
func (at *Attacher) LockNumbers(ctx context.Context) (unlock func(), err error) {
	return at.Lock(ctx, "device numbers")
}

// These markers enclose the steps that free or take device numbers.
var lockMarker, unlockMarker = step{name: "lock numbers"}, step{name: "unlock numbers"}

func withNumbersLocked(steps ...step) []step {
	return slices.Concat([]step{lockMarker}, steps, []step{unlockMarker})
}

// numbersLock is the state of that lock in one run of steps.
type numbersLock struct {
	at     *Attacher
	unlock func()
}

func (l *numbersLock) apply(ctx context.Context, marker step) (err error) {
	l.release()
	if marker.name == lockMarker.name {
		l.unlock, err = l.at.LockNumbers(ctx)
	}
	return err
}

func (l *numbersLock) release() {
	if l.unlock != nil {
		l.unlock()
		l.unlock = nil
	}
}

// KeepsNumbers reports whether the device with these nodes would have the same ones after a move. root holds the
// host's sys. Call it under LockNumbers.
func KeepsNumbers(root string, nodes prepared.Nodes) bool {
	if nodeNamespace != 0 { // Other nodes share the kernel, but not the lock.
		return false
	}
	keeps := hasNoGapBelow(root, "infiniband_verbs", "uverbs", nodes.Verbs.Name)
	for _, umad := range nodes.UMAD { // A port's issm node has the number of its umad node.
		keeps = keeps && hasNoGapBelow(root, "infiniband_mad", "umad", umad.Name)
	}
	return keeps
}

// hasNoGapBelow relies on these classes listing the nodes of devices in all network namespaces.
func hasNoGapBelow(root, class, prefix, name string) bool {
	number, err := strconv.Atoi(strings.TrimPrefix(name, prefix))
	for lower := 0; err == nil && lower < number; lower++ {
		_, err = os.Lstat(filepath.Join(root, "sys/class", class, prefix+strconv.Itoa(lower)))
	}
	return err == nil
}
