//go:build kernel

package claim_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

// tos runs a command on a device's file default_roce_tos.
func tos(t *testing.T, device, command string) string {
	return strings.TrimSpace(kernel.Sh(t, fmt.Sprintf(`mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		cd /sys/kernel/config/rdma_cm; mkdir %[1]s; %[2]s %[1]s/ports/1/default_roce_tos; rmdir %[1]s`, device, command)))
}

func expectToS(t *testing.T, device, want, when string) {
	t.Helper()
	if got := tos(t, device, "cat"); got != want {
		t.Errorf("%s, %s has the type of service %s, want %s", when, device, got, want)
	}
}

func TestThePolicysTrafficClassLastsUntilTheLastClaimHasEnded(t *testing.T) {
	makeVFs(t, 1)
	tos(t, "rxe_pf0v0", "echo 40 >")
	w := newWorld(t, "{name: r, access: Shared, trafficClass: 106}")
	w.prepare("a", "pf0v0")
	w.prepare("b", "pf0v0")
	w.restart()
	w.must(w.engine.Unprepare(t.Context(), "a"))
	expectToS(t, "rxe_pf0v0", "106", "while a claim is left")
	w.must(w.engine.Unprepare(t.Context(), "b"))
	expectToS(t, "rxe_pf0v0", "40", "after the last claim")
}

func TestThePolicysTrafficClassOutlastsAMove(t *testing.T) {
	for name, exclusive := range map[string]bool{"isolated": true, "made again": false} {
		t.Run(name, func(t *testing.T) {
			if exclusive {
				kernel.Exclusive(t)
			}
			makeVFs(t, 1)
			tos(t, "rxe_pf0v0", "echo 40 >")
			w := newWorld(t, "{name: r, access: Dedicated, trafficClass: 106}")
			w.start("pod", "pf0v0")
			expectToS(t, w.record("pod").Attachment.Devices[0].PodName, "106", "in the pod")
			w.stop("pod")
			expectToS(t, "rxe_pf0v0", "40", "back on the host")
		})
	}
}
