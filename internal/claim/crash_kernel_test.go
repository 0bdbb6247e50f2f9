//go:build kernel

package claim_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// victim is the order for a process that reconciles one claim, and is killed before a step.
type victim struct {
	Dir     string
	Sandbox prepared.Sandbox
	// Claim is the UID of the claim, if it is not that of the pod.
	Claim   string
	Stopped bool
	// Step counts from 0.
	Step int
}

func TestMain(m *testing.M) {
	if order := os.Getenv("VICTIM"); order != "" {
		if err := beVictim(order); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func beVictim(order string) error {
	var v victim
	if err := json.Unmarshal([]byte(order), &v); err != nil {
		return err
	}
	// An attach needs no more of the node than its netns mode.
	mode, err := netlink.RdmaSystemGetNetnsMode()
	if err != nil {
		return err
	}
	snapshots := node.NewFeed()
	snapshots.Set(node.Snapshot{Plan: offer.Build(offer.Input{Host: &inventory.Host{Exclusive: mode == "exclusive"}})})
	engine, err := newEngine(v.Dir, snapshots)
	if err != nil {
		return err
	}
	engine.Sandboxes.Started(v.Sandbox)
	if v.Stopped {
		engine.Sandboxes.Stopped(v.Sandbox.ID)
	}
	var mu sync.Mutex
	engine.Attacher.BeforeStep = func(name string) {
		mu.Lock()
		defer mu.Unlock()
		v.Step--
		if v.Step < 0 {
			fmt.Print(name)
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	return engine.Reconcile(context.Background(), types.UID(cmp.Or(v.Claim, v.Sandbox.PodUID)))
}

// kill returns the step before which the victim died, or "" if it had finished by then.
func (w *world) kill(v victim) string {
	w.Helper()
	order, err := json.Marshal(v)
	w.must(err)
	cmd := exec.CommandContext(w.Context(), "/proc/self/exe")
	cmd.Env = append(os.Environ(), "VICTIM="+string(order))
	out, err := cmd.Output()
	if exit := new(exec.ExitError); err != nil && (!errors.As(err, &exit) || exit.Exited()) {
		w.Fatalf("the victim failed: %v: %s", err, out)
	}
	return string(out)
}

// withoutRXE1 saves time: in shared mode, each new namespace gets a copy of every device's sysfs.
func withoutRXE1(t *testing.T) {
	kernel.Change(t, "rdma link delete rxe1", "rdma link add rxe1 type rxe netdev data1")
}

func TestKilledAtEveryStep(t *testing.T) {
	for _, tc := range []struct {
		name, netdev, rule string
		exclusive          bool
		// steps are those of attach and of detach.
		steps [2]int
	}{
		{"isolated VF", "pf0v0", "interface: {mode: Move, " + hostLocal("10.40.0.0/24") + "}", true, [2]int{7, 6}},
		{"dedicated VF with its own addresses", "pf0v0", "access: Dedicated", false, [2]int{6, 6}},
		{"VLAN", "data0", "interface: {mode: VLAN, vlans: [7], " + hostLocal("10.40.0.0/24") + "}", false, [2]int{5, 4}},
		{"macvlan", "data0", "interface: {mode: Macvlan, " + hostLocal("fd40::/64") + "}", false, [2]int{5, 4}},
	} {
		// The first has the steps of all the others, but for those of a child interface.
		if testing.Short() && tc.name != "isolated VF" && tc.name != "VLAN" {
			continue
		}
		t.Run(tc.name, func(t *testing.T) {
			if tc.exclusive {
				kernel.Exclusive(t)
			}
			withoutRXE1(t)
			if tc.netdev == "pf0v0" {
				makeVFs(t, 1)
			}
			before := kernel.State(t)
			w := newWorld(t, "{name: r, "+tc.rule+"}")
			for phase, detaching := range []bool{false, true} {
				var steps []string
				for step := 0; ; step++ {
					died := w.killAndRecover(tc.netdev, detaching, step, false)
					w.expectClean(before, fmt.Sprintf("after a kill before %q", died))
					if died == "" {
						break
					}
					w.killAndRecover(tc.netdev, detaching, step, true)
					w.expectClean(before, fmt.Sprintf("after a kill before %q, with the pod gone meanwhile", died))
					steps = append(steps, died)
				}
				t.Logf("killed before: %s", strings.Join(steps, ", "))
				if len(steps) != tc.steps[phase] {
					t.Errorf("%d steps were reached, want %d", len(steps), tc.steps[phase])
				}
			}
		})
	}
}

// killAndRecover takes one pod through its life. If podGoes, its namespace is deleted while no plugin runs.
func (w *world) killAndRecover(netdev string, detaching bool, step int, podGoes bool) string {
	w.Helper()
	const name = "pod"
	if detaching {
		w.start(name, netdev)
	} else {
		w.prepare(name, netdev)
		w.newSandbox(name)
	}
	early := w.hook(name)
	w.engine.Close() // The victim stands for the one plugin of the node.
	died := w.kill(victim{Dir: w.dir, Sandbox: w.running[name], Stopped: detaching, Step: step})
	if died != "" && w.hook(name) != nil && w.hook(name).Await == "" {
		w.Fatalf("a container could start after a kill before %q", died)
	}
	if podGoes {
		w.deleteSandbox(name)
		w.restart()
		w.must(w.engine.Unprepare(w.Context(), name))
		return died
	}
	w.restart()
	if !detaching {
		early = cmp.Or(early, w.hook(name))
		w.must(w.reconcile(name))
		w.checkSpec(name)
		w.checkHookPasses(name, early)
	}
	w.stop(name)
	return died
}

var errCrash = errors.New("crash")

// crashing runs f with an engine that stops dead before a step, as if killed, and then starts a new engine.
func (w *world) crashing(step int, f func() error) {
	w.engine.Attacher.BeforeStep = func(string) {
		step--
		if step < 0 {
			panic(errCrash)
		}
	}
	defer func() {
		if r := recover(); r != nil && r != any(errCrash) {
			panic(r)
		}
		w.restart()
	}()
	w.must(f())
}

func TestRandomEvents(t *testing.T) {
	ipam := hostLocal("10.40.0.0/24")
	policies := []string{
		"",
		"{name: vf, match: {functions: [VF]}, interface: {mode: Move, " + ipam + "}}",
		"{name: all, access: Dedicated, interface: {mode: Macvlan, " + ipam + "}}",
		"{name: pf, match: {netdevs: [data0]}, access: Dedicated, umad: false}",
	}
	t.Run("shared mode", func(t *testing.T) {
		randomEvents(t, 1, 300, append(policies,
			"{name: pf, match: {netdevs: [data*]}, interface: {mode: VLAN, vlans: [7, 8], "+ipam+"}}",
			"{name: pf, match: {netdevs: [data*]}, shares: 2, interface: {mode: IPvlan, "+ipam+"}}"))
	})
	t.Run("exclusive mode", func(t *testing.T) {
		kernel.Exclusive(t)
		randomEvents(t, 2, 250, policies)
	})
}

func randomEvents(t *testing.T, seed uint64, events int, policies []string) {
	if testing.Short() {
		events = 140
	}
	withoutRXE1(t)
	makeVFs(t, 2)
	before := kernel.State(t)
	w := newWorld(t, policies[1])
	random := rand.New(rand.NewPCG(seed, 0))
	tally := map[string]int{}
	var trace []string
	defer func() {
		if t.Failed() {
			t.Logf("%d events, the last of them: %q", len(trace), trace[max(len(trace)-20, 0):])
		}
	}()
	for range events {
		name := fmt.Sprintf("pod%d", random.IntN(4))
		what := w.randomEvent(random, name, policies)
		tally[what]++
		trace = append(trace, name+" "+what)
		w.checkHolders()
		for _, c := range w.records() { // Whenever a container could start, it would get the right devices.
			if a := c.Attachment; w.hook(c.Name) != nil && w.hook(c.Name).Await == "" && a != nil && a.Sandbox == w.running[c.Name] {
				w.checkSpec(c.Name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(w.claims)) {
		if _, runs := w.running[name]; runs {
			w.deleteSandbox(name)
		}
		w.must(w.engine.Unprepare(t.Context(), types.UID(name)))
	}
	w.expectClean(before, "at the end")
	t.Log(tally)
	if len(tally) < 12 {
		t.Errorf("only %d kinds of event happened", len(tally))
	}
}

func (w *world) randomEvent(random *rand.Rand, name string, policies []string) string {
	sandbox, runs := w.running[name]
	reconcile := func() error { return w.reconcile(name) }
	roll := random.IntN(100)
	switch {
	case roll < 6:
		w.setPolicy(policies[random.IntN(len(policies))])
		return "policy"
	case roll < 12:
		w.restart()
		for _, c := range w.records() {
			w.must(w.reconcile(c.Name))
		}
		return "restart"
	case w.claims[name] == nil:
		return w.randomClaim(random, name)
	case !runs && roll < 55:
		w.engine.Sandboxes.Started(w.newSandbox(name))
		w.must(reconcile())
		w.checkSpec(name)
		return "start"
	case !runs && roll < 75:
		w.engine.Sandboxes.Started(w.newSandbox(name))
		w.crashing(random.IntN(6), reconcile)
		return "crash in start"
	case !runs && roll < 82:
		w.crashing(random.IntN(6), func() error { return w.engine.Unprepare(w.Context(), types.UID(name)) })
		if _, err := w.engine.Store.Claim(types.UID(name)); err != nil {
			delete(w.claims, name)
		}
		return "crash in unprepare"
	case !runs:
		w.must(w.engine.Unprepare(w.Context(), types.UID(name)))
		delete(w.claims, name)
		return "unprepare"
	case roll < 45:
		w.stop(name)
		return "delete"
	case roll < 65:
		w.engine.Sandboxes.Stopped(sandbox.ID)
		w.crashing(random.IntN(6), reconcile)
		w.deleteSandbox(name)
		w.restart()
		return "crash in stop"
	case roll < 80:
		w.deleteSandbox(name)
		w.newSandbox(name)
		w.restart()
		w.must(reconcile())
		w.checkSpec(name)
		return "sandbox replaced unseen"
	default:
		w.deleteSandbox(name)
		w.restart()
		return "sandbox gone unseen"
	}
}

// randomClaim takes any offer, held or not, as a scheduler does after a force delete.
func (w *world) randomClaim(random *rand.Rand, name string) string {
	w.refresh()
	rc := w.claimFor(name, w.plan.Offers[random.IntN(len(w.plan.Offers))])
	err := w.engine.Prepare(w.Context(), rc)[0].Err
	if err == nil {
		return "prepare"
	}
	if !strings.Contains(err.Error(), "still held") && !strings.Contains(err.Error(), "no longer offers") {
		w.Fatal(err)
	}
	delete(w.claims, name)
	return "refused"
}

func (w *world) checkHolders() {
	w.Helper()
	holders, dedicated, addresses := map[string]int{}, map[string]bool{}, map[string]string{}
	for _, c := range w.records() {
		for _, o := range c.Held() {
			id := o.Members[0].Device.ID
			holders[id]++
			dedicated[id] = dedicated[id] || o.Dedicated()
			if dedicated[id] && holders[id] > 1 {
				w.Fatalf("%s has two holders", id)
			}
		}
		if w.engine.Phase(c) != prepared.Attached {
			continue
		}
		for _, address := range c.Attachment.Devices[0].Links[0].Addresses {
			if other := addresses[address.String()]; other != "" {
				w.Fatalf("%s and %s both have %s", c.Name, other, address)
			}
			addresses[address.String()] = c.Name
		}
	}
}
