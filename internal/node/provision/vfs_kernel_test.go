//go:build kernel

package provision

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

const pf0 = "/sys/class/net/pf0/device/"

// victim is the order for a process that follows a policy, and is killed before a step.
type victim struct {
	Dir, Spec string
	// Step counts from 0.
	Step int
}

func TestMain(m *testing.M) {
	order := os.Getenv("VICTIM")
	if order == "" {
		os.Exit(m.Run())
	}
	if err := beVictim(order); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func beVictim(order string) error {
	var v victim
	if err := json.Unmarshal([]byte(order), &v); err != nil {
		return err
	}
	p, err := newPlugin("/", v.Dir, Linux{})
	if err == nil {
		err = p.setPolicy(v.Spec)
	}
	if err != nil {
		return err
	}
	p.BeforeStep = func(name string) {
		v.Step--
		if v.Step < 0 {
			fmt.Print(name)
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	_, err = p.settle()
	return err
}

// kill returns the step before which the victim died, or "" if it had finished by then.
func kill(t *testing.T, v victim) string {
	t.Helper()
	order, err := json.Marshal(v)
	must(t, err)
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Env = append(os.Environ(), "VICTIM="+string(order))
	out, err := cmd.Output()
	if exit := new(exec.ExitError); err != nil && (!errors.As(err, &exit) || exit.Exited()) {
		t.Fatalf("the victim failed: %v: %s", err, out)
	}
	return string(out)
}

// stateDir leaves pf0 as the guest has it at boot when the test ends.
func stateDir(t *testing.T) string {
	kernel.Sh(t, "ip link set pf0 up")
	t.Cleanup(func() { kernel.Sh(t, "echo 0 >"+pf0+numVFs+"; echo 1 >"+pf0+autoprobe) })
	return t.TempDir()
}

func start(t *testing.T, dir string) *plugin {
	t.Helper()
	p, err := newPlugin("/", dir, Linux{})
	must(t, err)
	return p
}

func attribute(path string) string {
	content, _ := os.ReadFile(path)
	return strings.TrimSpace(string(content))
}

// vfNetdev waits for udev to name the interface.
func vfNetdev(t *testing.T, index int) string {
	t.Helper()
	return strings.TrimSpace(kernel.Sh(t, fmt.Sprintf("udevadm settle; ls %svirtfn%d/net", pf0, index)))
}

// expectWholeSet looks at what the VFs' own driver has: a MAC that was set too late would not be there.
func expectWholeSet(t *testing.T, count int, probing, when string) {
	t.Helper()
	want := []string{fmt.Sprint(count), probing}
	got := []string{attribute(pf0 + numVFs), attribute(pf0 + autoprobe)}
	seed := strings.ReplaceAll(attribute("/sys/class/net/pf0/address"), ":", "")
	if count > 0 {
		kernel.Sh(t, "udevadm settle")
	}
	for i := range count {
		want = append(want, sriov.Identity(seed, i, false).String())
		files, _ := filepath.Glob(fmt.Sprintf("%svirtfn%d/net/*/address", pf0, i))
		for _, file := range files {
			got = append(got, attribute(file))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s, the count, autoprobe and the MACs are %q, want %q", when, got, want)
	}
}

func TestVFsKilledAtEveryStep(t *testing.T) {
	for _, tc := range []struct {
		name, autoprobe string
		// from is the count before the victim, to the one that it goes for, and then the one in force at the restart.
		from, to, then int
		steps          int
	}{
		{"replace", "1", 2, 1, 1, 11},
		{"remove", "1", 1, 0, 0, 4},
		{"create with autoprobe off", "0", 0, 2, 2, 10},
		{"create, and no longer wanted", "1", 0, 1, 0, 8},
	} {
		if testing.Short() && tc.name != "replace" { // It has the steps of all the others.
			continue
		}
		t.Run(tc.name, func(t *testing.T) {
			dir := stateDir(t)
			kernel.Sh(t, "echo "+tc.autoprobe+" >"+pf0+autoprobe)
			var steps []string
			for {
				start(t, dir).apply(t, wanting("pf0", tc.from))
				if tc.from > 0 {
					kernel.Sh(t, "rdma link add rxe_vf type rxe netdev "+vfNetdev(t, 0))
				}
				died := kill(t, victim{dir, wanting("pf0", tc.to), len(steps)})
				expect(t, start(t, dir).apply(t, wanting("pf0", tc.then)), sriov.Keep, tc.then, "")
				expectWholeSet(t, tc.then, tc.autoprobe, fmt.Sprintf("after a kill before %q", died))
				if died == "" {
					break
				}
				steps = append(steps, died)
			}
			if len(steps) != tc.steps {
				t.Errorf("killed before %d steps, want %d: %q", len(steps), tc.steps, steps)
			}
		})
	}
}

func TestVFsInUseAreWaitedFor(t *testing.T) {
	p := start(t, stateDir(t))
	kernel.Namespace(t, "pod")
	expect(t, p.apply(t, wanting("pf0", 2)), sriov.Keep, 2, "")
	vf := vfNetdev(t, 1)
	for _, tc := range []struct{ use, undo, reason string }{
		{"ip link set $vf netns pod", "ip -n pod link set $vf netns 1", "is in another network namespace"},
		{"ip address add 10.50.0.1/24 dev $vf", "ip address flush dev $vf", "has the address 10.50.0.1"},
		{"ip link add br9 type bridge; ip link set $vf master br9", "ip link delete br9", "is a port of br9"},
		{"ip link add mv9 link $vf type macvlan", "ip link delete mv9", "has the interface mv9 on top"},
		{"ip link add mv8 link $vf netns pod type macvlan", "ip -n pod link delete mv8", "has the child interface mv8 in network namespace pod"},
		{
			`ip link set $vf up; rdma link add rxe_vf type rxe netdev $vf
			ibv_asyncwatch -d rxe_vf >/dev/null 2>&1 & echo $! >/tmp/watcher
			for i in $(seq 100); do ls -l /proc/$!/fd | grep -q infinibandevent && break; sleep 0.1; done`,
			"kill $(cat /tmp/watcher); for i in $(seq 100); do rdma resource show rxe_vf | grep -q 'ctx 0' && break; sleep 0.1; done",
			"a program has it open",
		},
	} {
		t.Run(tc.reason, func(t *testing.T) {
			kernel.Change(t, "vf="+vf+"\n"+tc.use, "vf="+vf+"\n"+tc.undo)
			expect(t, p.apply(t, wanting("pf0", 3)), sriov.Wait, 2, tc.reason)
			expect(t, p.apply(t, wanting("pf0", 0)), sriov.Wait, 2, "VF 1 (")
		})
	}
	expect(t, p.apply(t, wanting("pf0", 8)), sriov.Refuse, 2, "at most 7")
	expectWholeSet(t, 2, "1", "after the refusal")
	expect(t, p.apply(t, wanting("pf0", 7)), sriov.Keep, 7, "")
	expectWholeSet(t, 7, "1", "once the VFs are idle")
}

func TestVFsOfOthersAreLeftAlone(t *testing.T) {
	p := start(t, stateDir(t))
	leftAlone := func(count int, reason string) {
		t.Helper()
		const state = "udevadm settle; ip link show pf0 | grep ' vf '; cat " + pf0 + "virtfn*/net/*/ifindex"
		before := kernel.Sh(t, state)
		expect(t, p.apply(t, wanting("pf0", 3)), sriov.Refuse, count, reason)
		p.apply(t, wanting("pf0", 0))
		if after := kernel.Sh(t, state); after != before {
			t.Fatalf("the VFs have changed from\n%s\nto\n%s", before, after)
		}
	}
	kernel.Sh(t, "lab-vfs pf0 2")
	leftAlone(2, "someone else made")

	kernel.Sh(t, "echo 0 >"+pf0+numVFs)
	expect(t, p.apply(t, wanting("pf0", 1)), sriov.Keep, 1, "")
	kernel.Sh(t, "echo 0 >"+pf0+numVFs)
	expect(t, p.apply(t, wanting("pf0", 1)), sriov.Refuse, 0, "something else has removed")
	expect(t, p.apply(t, wanting("pf0", 2)), sriov.Keep, 2, "")

	// The VF is down and keeps its old MAC, so only the PF tells of this one.
	kernel.Sh(t, "ip link set pf0 vf 1 mac 02:00:00:00:00:99")
	leftAlone(2, "changed a MAC")
}
