package claim

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/tools/record"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// withWorkers runs a test on a clock of its own, which stands still while any goroutine can run.
func withWorkers(t *testing.T, test func(*described, *Workers)) {
	synctest.Test(t, func(t *testing.T) {
		d := newDescribed(t, false, shared)
		reporter := NewReporter(d.Engine, func(context.Context, *resourceapi.ResourceClaim) error { return nil }, &record.FakeRecorder{})
		w := NewWorkers(d.Engine, reporter, WorkerOptions{Resync: time.Minute, Refresh: func() {}, RefreshIfMissed: func(*node.Snapshot) {}})
		w.setNRIKnown()
		var running sync.WaitGroup
		running.Go(func() { _ = w.Run(t.Context()) })
		t.Cleanup(running.Wait)
		synctest.Wait()
		test(d, w)
	})
}

// block keeps a claim's reconcile from running, as a slow link does.
func (d *described) block(name string) (unblock func()) {
	unblock, err := d.Store.Lock(d.Context(), "claim "+name)
	d.must(err)
	return unblock
}

func TestClaimsAreResyncedEachMinute(t *testing.T) {
	withWorkers(t, func(d *described, w *Workers) {
		w.Synchronize(nil)
		synctest.Wait()
		d.prepare("damaged", nic0)
		d.prepare("abandoned", nic0)
		d.must(d.removeSpec("damaged"))
		d.claims.Delete("abandoned")
		time.Sleep(time.Minute)
		synctest.Wait()
		if d.hook("damaged") == nil || d.hook("abandoned") != nil {
			t.Errorf("the deleted spec is %v, and the abandoned one %v", d.hook("damaged"), d.hook("abandoned"))
		}
	})
}

func TestASlowClaimHoldsUpNoOther(t *testing.T) {
	withWorkers(t, func(d *described, w *Workers) {
		d.prepare("a-slow", nic0)
		d.prepare("other", nic0)
		d.claims.Delete("a-slow")
		defer d.block("a-slow")()
		for range 2 {
			d.must(d.removeSpec("other"))
			w.Synchronize(nil)
			synctest.Wait()
			if d.hook("other") == nil {
				t.Error("the other claim was not reconciled")
			}
		}
	})
}

// timeStart is how long the start waiter holds up a pod's sandbox, of 10 s at most.
func (d *described) timeStart(pod string) time.Duration {
	start := time.Now()
	ctx, cancel := context.WithTimeout(d.Context(), 10*time.Second)
	defer cancel()
	d.Waits.WaitForPod(ctx, pod, SpecDeferred)
	return time.Since(start)
}

func TestWaitForPodWaitsOnlyForADeferredSpec(t *testing.T) {
	withWorkers(t, func(d *described, w *Workers) {
		d.setRule(dedicated)
		d.prepare("planned", nic0)
		d.setRule(v1alpha1.Rule{Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceExternal}})
		d.prepare("deferred", nic1)
		got := []time.Duration{d.timeStart("planned"), d.timeStart("unclaimed"), d.timeStart("deferred")}
		time.AfterFunc(time.Second, func() { d.must(w.Unprepare(d.Context(), "deferred", "team", "deferred")) })
		if got, want := append(got, d.timeStart("deferred")), []time.Duration{0, 0, 10 * time.Second, time.Second}; !slices.Equal(got, want) {
			t.Errorf("the runtime waited %v, want %v", got, want)
		}
	})
}

// startWithoutNamespace starts a sandbox to which nothing can be attached, and counts the tries from then on.
func (d *described) startWithoutNamespace(start func(prepared.Sandbox)) (attachCount int) {
	d.Timed = func(operation string, _ time.Duration, _ error) {
		if operation == "attach" {
			attachCount++
		}
	}
	sandbox := sandboxOf("pod")
	sandbox.NetNS = d.dir + "/deleted"
	start(sandbox)
	synctest.Wait()
	return attachCount
}

func TestAStalledAPIServerDelaysNoAttach(t *testing.T) {
	for name, neighbours := range map[string][]prepared.Sandbox{"while collecting": nil, "while looking for consumers": {sandboxOf("other")}} {
		t.Run(name, func(t *testing.T) {
			withWorkers(t, func(d *described, w *Workers) {
				d.setRule(dedicated)
				synctest.Wait()
				d.prepare("pod", nic0)
				d.GetClaim = func(ctx context.Context, _, _ string) (*resourceapi.ResourceClaim, error) {
					select {
					case <-ctx.Done():
					case <-d.Context().Done():
					}
					return nil, context.Canceled
				}
				w.Synchronize(neighbours)
				synctest.Wait()
				if got := d.startWithoutNamespace(w.SandboxStarted); got != 1 {
					t.Errorf("got %d attaches, want 1", got)
				}
			})
		})
	}
}

func TestAContainerRevealsAMissedSandbox(t *testing.T) {
	withWorkers(t, func(d *described, w *Workers) {
		d.setRule(dedicated)
		synctest.Wait()
		d.prepare("pod", nic0)
		got := d.startWithoutNamespace(func(sandbox prepared.Sandbox) {
			_, err := w.Uses(sandbox, []string{"DRA_RDMA_CLAIM_POD_NIC=pod/nic"}, func(prepared.CharDevice) bool { return true })
			d.must(err)
		})
		if got != 1 {
			t.Errorf("got %d attaches, want 1", got)
		}
	})
}

func TestDisconnectedWithdrawsTheSpecOfABusyClaim(t *testing.T) {
	withWorkers(t, func(d *described, w *Workers) {
		d.prepare("pod", nic0)
		defer d.block("pod")()
		w.Disconnected(NRILost, "it was dropped")
		if d.hook("pod") != nil {
			t.Error("the spec stays while the claim's lock is held")
		}
	})
}

func TestOneFailedListingStopsNothing(t *testing.T) {
	withWorkers(t, func(d *described, w *Workers) {
		d.prepare("pod", nic0)
		d.must(d.removeSpec("pod"))
		dir := filepath.Dir(d.file("pod"))
		d.must(errors.Join(os.Rename(dir, dir+".away"), os.WriteFile(dir, nil, 0o600)))
		w.Synchronize(nil)
		synctest.Wait()
		d.must(errors.Join(os.Remove(dir), os.Rename(dir+".away", dir)))
		time.Sleep(time.Minute)
		synctest.Wait()
		if d.hook("pod") == nil {
			t.Error("the claim was never reconciled again")
		}
	})
}
