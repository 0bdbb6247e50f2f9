//go:build kernel

package claim_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

// background runs a program on the host until the test ends or calls the result. It returns when ready succeeds.
func background(t *testing.T, program, ready string) (stop func()) {
	pid := strings.TrimSpace(kernel.Sh(t, fmt.Sprintf(`until grep -q ACTIVE /sys/class/infiniband/rxe_pf0v0/ports/1/state &&
			grep -qs ffff:0a1e:0005 /sys/class/infiniband/rxe_pf0v0/ports/1/gids/?; do sleep 0.2; done
		%s >/dev/null 2>&1 &
		until %s; do kill -0 $!; sleep 0.1; done; echo $!`, program, ready)))
	stop = sync.OnceFunc(func() {
		kernel.Sh(t, fmt.Sprintf("kill %[1]s; while grep -qs 'State:.[RSD]' /proc/%[1]s/status; do sleep 0.1; done", pid))
	})
	t.Cleanup(stop)
	return stop
}

func TestADeviceThatAProgramUsesIsNotMoved(t *testing.T) {
	const listening = "rdma resource show cm_id | grep -q LISTEN"
	for name, tc := range map[string]struct {
		exclusive            bool
		rule                 string
		program, ready, want string
	}{
		"a listener, isolated": {true, "interface: {mode: None}", "rping -s -a 10.30.0.5", listening, "through rdma_cm, at 10.30.0.5:7174"},
		"a listener, moved":    {false, "access: Dedicated", "rping -s -a 10.30.0.5", listening, "through rdma_cm, at 10.30.0.5:7174"},
		"a queue pair":         {false, "access: Dedicated", "ibv_rc_pingpong -d rxe_pf0v0 -g 1", "ss -ltn | grep -q 18515", "has queue pairs"},
		"a wildcard listener":  {false, "access: Dedicated", "rping -s -a 0.0.0.0", listening, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.exclusive {
				kernel.Exclusive(t)
			}
			makeVFs(t, 1)
			w := newWorld(t, "{name: r, "+tc.rule+"}")
			stop := background(t, tc.program, tc.ready)
			if tc.want != "" {
				err := w.engine.Prepare(t.Context(), w.allocate("pod", "pf0v0"))[0].Err
				expectIn(t, fmt.Sprint(err), "a program on the host", tc.want)
				kernel.Sh(t, tc.ready)
				stop()
			}
			w.start("pod", "pf0v0")
			w.stop("pod")
		})
	}
}

func TestRDMACMKeepsItsTrafficClass(t *testing.T) {
	// in runs a script in a device's first port in configfs.
	in := func(t *testing.T, device, script string) string {
		return kernel.Sh(t, fmt.Sprintf(`mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
			cd /sys/kernel/config/rdma_cm; mkdir %[1]s; (cd %[1]s/ports/1; %s); rmdir %[1]s`, device, script))
	}
	for name, tc := range map[string]struct {
		exclusive, podGoes bool
		rule               string
	}{
		"isolated":                  {exclusive: true, rule: "interface: {mode: None}"},
		"isolated, ending unseen":   {exclusive: true, podGoes: true, rule: "interface: {mode: None}"},
		"made again on a moved VF":  {rule: "access: Dedicated"},
		"made on a child interface": {rule: "interface: {mode: Macvlan, " + hostLocal("10.40.0.0/24") + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.exclusive {
				kernel.Exclusive(t)
			}
			makeVFs(t, 1)
			in(t, "rxe_pf0v0", "echo 106 >default_roce_tos")
			w := newWorld(t, "{name: r, "+tc.rule+"}")
			w.start("pod", "pf0v0")
			expectIn(t, in(t, w.record("pod").Attachment.Devices[0].PodName, "cat default_roce_tos"), "106")
			if tc.podGoes {
				w.engine.Close()
				w.deleteSandbox("pod")
				w.must(w.engine.Unprepare(t.Context(), "pod"))
			} else {
				w.stop("pod")
			}
			expectIn(t, in(t, "rxe_pf0v0", "cat default_roce_tos"), "106")
		})
	}
}

// When a namespace ends with no plugin to see it, the interface lands on the host under the pod's name. udev then gives
// it its old name as an alternative one.
func TestAnInterfaceGetsItsNameBackFromUdev(t *testing.T) {
	kernel.Change(t, "lab-vfs pf0 1 rxe udev", "lab-vfs pf0 0")
	const name = "udevadm settle; ls /sys/class/net/pf0/device/virtfn0/net"
	before := strings.TrimSpace(kernel.Sh(t, name))
	w := newWorld(t, "{name: r, interface: {mode: Move, "+hostLocal("10.40.0.0/24")+"}}")
	w.start("pod", before)
	w.engine.Close()
	w.deleteSandbox("pod")
	expectIn(t, kernel.Sh(t, "until [ -e /sys/class/net/rdma0 ]; do sleep 0.1; done; sleep 1; udevadm settle; ip link show rdma0"), "altname "+before)
	w.must(w.engine.Unprepare(t.Context(), "pod"))
	if after := strings.TrimSpace(kernel.Sh(t, name)); after != before {
		t.Errorf("%s has come back as %s", before, after)
	}
}
