//go:build kernel

package attach

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// A real NIC's RDMA device and interface move separately and both survive. So does this pair: rxe1, whose own
// interface stays behind, and an igb VF. The plan is told that they are one piece of hardware.
func TestHardwarePathOnARealKernel(t *testing.T) {
	kernel.Exclusive(t)
	// An rxe device that has moved loses its management queue pair, and with it rdma_cm, which other tests need.
	kernel.Change(t, "true", "rdma link delete rxe1; rdma link add rxe1 type rxe netdev data1")
	kernel.Change(t, `lab-vfs pf0 1; ip link set pf0v0 up; ip address add 10.30.0.5/24 dev pf0v0
		ip route add 10.31.0.0/16 via 10.30.0.254`, "lab-vfs pf0 0")
	before := kernel.State(t)
	want := prepared.Want{
		Device:  inventory.Device{ID: "nic", Name: "rxe1", Netdevs: []string{"pf0v0"}},
		Isolate: true, Interface: prepared.Interface{Mode: v1alpha1.InterfaceMove},
	}
	want.Device.PCI.Address = strings.TrimSpace(kernel.Sh(t, "basename $(readlink /sys/class/net/pf0v0/device)"))
	plan := planOneLink(want)

	for stop, finished := 0, false; !finished; stop++ {
		for _, podGoes := range []bool{false, true} {
			id := fmt.Sprintf("pod-%d-%t", stop, podGoes)
			at := &Attacher{Lock: lockNothing}
			a, err := at.NewAttachment(prepared.Sandbox{ID: id, NetNS: kernel.Namespace(t, id)}, "boot", []prepared.Want{want}, plan)
			if err != nil {
				t.Fatal(err)
			}
			var last string
			finished, last = interrupt(t, at, stop, func() error {
				if err := errors.Join(at.Create(t.Context(), a), at.Configure(t.Context(), a, plan), at.Finish(t.Context(), a)); err != nil {
					return err
				}
				seen := kernel.Sh(t, fmt.Sprintf("ip netns exec %s sh -c 'rdma link; ip address show rdma0'", id))
				if !strings.Contains(seen, "rxe1/1") || !strings.Contains(seen, "10.30.0.5/24") || strings.Contains(kernel.Sh(t, "rdma link"), "rxe1") {
					return fmt.Errorf("the pod has:\n%s", seen)
				}
				kernel.Sh(t, "ip netns exec "+id+" rdma dev set rxe1 name renamed") // As udev does on its return.
				return at.Detach(t.Context(), a, a.Sandbox.NetNS)
			})
			if podGoes {
				kernel.DeleteNamespace(t, id)
			}
			if err := (&Attacher{Lock: lockNothing}).Detach(t.Context(), a, a.Sandbox.NetNS); err != nil {
				t.Fatalf("after a stop before %q: %v", last, err)
			}
			kernel.ExpectState(t, before, fmt.Sprintf("after a stop before %q (pod gone: %t)", last, podGoes))
		}
		if finished && stop < 8 {
			t.Errorf("there were only %d steps", stop)
		}
	}
}

// udev chooses a new interface's name in one rule, and applies it in a later one. The test's rule delays it in between.
func TestDetachRestoresTheNameWhenUdevIsSlow(t *testing.T) {
	kernel.Change(t, "lab-vfs pf0 1", "lab-vfs pf0 0")
	const rule = "/run/udev/rules.d/77-delay.rules"
	kernel.Change(t, `mkdir -p /run/udev/rules.d
		echo 'SUBSYSTEM=="net", ACTION=="add", PROGRAM="/bin/sleep 3"' >`+rule+`; udevadm control --reload`,
		"rm "+rule+"; udevadm control --reload")
	before := kernel.State(t)
	want := prepared.Want{
		Device:    inventory.Device{ID: "nic", Name: "rxe1", Netdevs: []string{"pf0v0"}},
		Interface: prepared.Interface{Mode: v1alpha1.InterfaceMove},
	}
	want.Device.PCI.Address = strings.TrimSpace(kernel.Sh(t, "basename $(readlink /sys/class/net/pf0v0/device)"))

	for _, deleteNamespace := range []bool{false, true} {
		id := fmt.Sprint("pod-", deleteNamespace)
		at := &Attacher{Lock: lockNothing}
		a, err := at.NewAttachment(prepared.Sandbox{ID: id, NetNS: kernel.Namespace(t, id)}, "boot", []prepared.Want{want}, planOneLink(want))
		if err != nil {
			t.Fatal(err)
		}
		if err := at.Create(t.Context(), a); err != nil {
			t.Fatal(err)
		}
		if deleteNamespace {
			kernel.DeleteNamespace(t, id)
		}
		if err := at.Detach(t.Context(), a, a.Sandbox.NetNS); err != nil {
			t.Fatal(err)
		}
		kernel.Sh(t, "udevadm settle")
		kernel.ExpectState(t, before, fmt.Sprintf("after Detach (namespace deleted: %t)", deleteNamespace))
	}
}

func lockNothing(context.Context, string) (func(), error) { return func() {}, nil }

func planOneLink(want prepared.Want) *prepared.Plan {
	return &prepared.Plan{Links: map[string][]prepared.PlannedLink{want.Device.ID: {{Name: "rdma0", Index: 1<<30 | 0xff}}}}
}

// interrupt stops f dead before one of its steps.
func interrupt(t *testing.T, at *Attacher, step int, f func() error) (finished bool, last string) {
	stop := errors.New("stop")
	at.BeforeStep = func(name string) {
		last, step = name, step-1
		if step < 0 {
			panic(stop)
		}
	}
	defer func() {
		if r := recover(); r != nil && r != any(stop) {
			panic(r)
		}
	}()
	if err := f(); err != nil {
		t.Fatal(err)
	}
	return true, last
}
