//go:build kernel

package claim_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var vlanRule = "{name: r, interface: {mode: VLAN, vlans: [7, 8, 9, 10, 11], " + hostLocal("10.40.0.0/24") + "}}"

// checkGIDIndex asks the kernel for the pod's address at its one index, on every device of claims.
func (w *world) checkGIDIndex(claims ...string) {
	w.Helper()
	index := 0
	for _, name := range claims {
		a := w.record(name).Attachment
		for _, d := range a.Devices {
			l := d.Links[0]
			if index == 0 {
				index = *l.GIDIndex
			}
			if gid, _ := inventory.ReadRoCEGID("/", d.PodName, 1, index); gid.Address != l.Addresses[0].Addr() || *l.GIDIndex != index {
				w.Fatalf("claim %s is told index %d on %s, where index %d has %s, want %s", name, *l.GIDIndex, d.PodName, index, gid.Address, l.Addresses[0])
			}
		}
		if addresses := kernel.Sh(w, "ip -o -n "+a.Sandbox.ID+" address"); strings.Contains(addresses, " 127.1") || strings.Contains(addresses, " 127.2") {
			w.Fatalf("the pod of claim %s has a temporary address:\n%s", name, addresses)
		}
	}
}

// preparePod gives a pod a claim on each group of interfaces, and returns the claims' names.
func (w *world) preparePod(pod string, groups ...[]string) (names []string) {
	w.Helper()
	var claims []*resourceapi.ResourceClaim
	for i, netdevs := range groups {
		rc := w.allocate(fmt.Sprint(pod, "-", i), netdevs...)
		rc.Status.ReservedFor[0].Name, rc.Status.ReservedFor[0].UID = pod, types.UID(pod)
		claims, names = append(claims, rc), append(names, rc.Name)
	}
	for _, result := range w.engine.Prepare(w.Context(), claims...) {
		w.must(result.Err)
	}
	return names
}

// reconcileAtOnce reconciles claims concurrently, as the workers do.
func (w *world) reconcileAtOnce(claims []string) {
	w.Helper()
	errs := make([]error, len(claims))
	var all sync.WaitGroup
	for i, name := range claims {
		all.Go(func() { errs[i] = w.reconcile(name) })
	}
	all.Wait()
	for _, err := range errs {
		w.must(err)
	}
}

type randomPod struct {
	claims []string
	// hooks are those of containers that were created right after Prepare.
	hooks    []*guard.Expect
	attached bool
}

func TestRandomPodsHaveOneGIDIndex(t *testing.T) {
	eventCount := 60
	if testing.Short() {
		eventCount = 24
	}
	before := kernel.State(t)
	w := newWorld(t, vlanRule)
	random := rand.New(rand.NewPCG(7, 0))
	pods, tally := map[string]*randomPod{}, map[string]int{}
	for range eventCount {
		tally[w.randomPodEvent(random, pods, fmt.Sprint("pod", random.IntN(4)))]++
		for _, pod := range pods {
			if pod.attached {
				w.checkGIDIndex(pod.claims...)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		w.endPod(pods, name)
	}
	w.expectClean(before, "at the end")
	for _, device := range []string{"rxe0", "rxe1"} {
		ports, err := inventory.ReadPorts("/", device)
		if err != nil || len(ports[0].GIDs) != 2 {
			t.Errorf("%s has the GIDs %+v (error %v), want only the host's two", device, ports, err)
		}
	}
	if t.Log(tally); len(tally) < 4 {
		t.Errorf("only these kinds of event happened: %v", tally)
	}
}

func (w *world) randomPodEvent(random *rand.Rand, pods map[string]*randomPod, name string) string {
	pod := pods[name]
	switch {
	case pod == nil:
		shapes := [][][]string{{{"data0"}}, {{"data1"}}, {{"data0", "data1"}}, {{"data0"}, {"data1"}}}
		pod = &randomPod{claims: w.preparePod(name, shapes[random.IntN(len(shapes))]...)}
		for _, claim := range pod.claims {
			pod.hooks = append(pod.hooks, w.hook(claim))
		}
		pods[name] = pod
		return "prepare"
	case pod.attached && random.IntN(3) > 0:
		w.endPod(pods, name)
		return "end"
	}
	event := "start"
	if pod.attached {
		event = "replace the sandbox"
		w.engine.Sandboxes.Stopped(w.running[name].ID)
		w.reconcileAtOnce(pod.claims)
		w.deleteSandbox(name)
	}
	sandbox := w.newSandbox(name)
	if random.IntN(2) == 0 {
		event += " with a kill"
		w.kill(victim{Dir: w.dir, Sandbox: sandbox, Claim: pod.claims[0], Step: random.IntN(5)})
	}
	w.restart()
	w.reconcileAtOnce(pod.claims)
	for i, claim := range pod.claims {
		if pod.hooks[i] == nil {
			w.Fatalf("claim %s got no CDI spec in Prepare", claim)
		}
		w.checkHookPasses(claim, pod.hooks[i])
	}
	pod.attached = true
	return event
}

func (w *world) endPod(pods map[string]*randomPod, name string) {
	if _, runs := w.running[name]; runs {
		w.engine.Sandboxes.Stopped(w.running[name].ID)
		w.reconcileAtOnce(pods[name].claims)
		w.deleteSandbox(name)
	}
	for _, claim := range pods[name].claims {
		w.must(w.engine.Unprepare(w.Context(), types.UID(claim)))
		delete(w.claims, claim)
	}
	delete(pods, name)
}

func TestAttachAfterNewHostAddresses(t *testing.T) {
	for _, count := range []int{gidtable.MaxHeadroom, gidtable.MaxHeadroom + 1} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			w := newWorld(t, vlanRule)
			w.prepare("pod", "data0", "data1")
			early := w.hook("pod")
			kernel.Change(t, fmt.Sprintf(`for i in $(seq %d); do ip address add 10.12.0.$i/32 dev data1; done
				until grep -qs ffff:0a0c:000%[1]d /sys/class/infiniband/rxe1/ports/1/gids/?; do sleep 0.1; done`, count),
				"ip address flush dev data1 to 10.12.0.0/24")
			w.engine.Sandboxes.Started(w.newSandbox("pod"))
			w.must(w.reconcile("pod"))
			defer w.stop("pod")
			w.checkGIDIndex("pod")
			if got, want := w.hook("pod").Digest == early.Digest, count <= gidtable.MaxHeadroom; got != want {
				t.Errorf("a container from before the attach may start: got %t, want %t", got, want)
			}
		})
	}
}

// Fillers that a killed plugin has left in one pod must not give another a wrong index.
func TestAttachRemovesTheFillersOfAKilledPlugin(t *testing.T) {
	w := newWorld(t, vlanRule)
	w.prepare("killed", "data0")
	sandbox := w.newSandbox("killed")
	if step := w.kill(victim{Dir: w.dir, Sandbox: sandbox, Step: 1}); step != "address interface" {
		t.Fatalf("the plugin was killed before %q", step)
	}
	kernel.Sh(t, "for i in 1 2 3; do ip -n "+sandbox.ID+" address add 127.130.0.$i/32 dev rdma0; done")
	w.start("next", "data0")
	defer w.stop("next")
	w.restart()
	w.must(w.reconcile("killed"))
	defer w.stop("killed")
	w.checkGIDIndex("killed")
	w.checkGIDIndex("next")
}

func TestAttachKeepsThePodNetworkFirst(t *testing.T) {
	for name, tc := range map[string]struct{ rule, netdev string }{
		"a child":           {rule: vlanRule, netdev: "data0"},
		"a moved interface": {netdev: "pf0v0"},
	} {
		t.Run(name, func(t *testing.T) {
			makeVFs(t, 1)
			readHostIndex := func() string { return kernel.Sh(t, "cat /sys/class/net/"+tc.netdev+"/ifindex") }
			before := readHostIndex()
			w := newWorld(t, tc.rule)
			w.prepare("pod", tc.netdev)
			sandbox := w.newSandbox("pod")
			// As Cilium does, on a host that has had many pods.
			kernel.Sh(t, "ip link add eth9 index 70000 type dummy; ip link set eth9 netns "+sandbox.ID+"; ip -n "+sandbox.ID+" address add 10.244.0.9/32 dev eth9")
			w.engine.Sandboxes.Started(sandbox)
			w.must(w.reconcile("pod"))
			if got := kernel.Sh(t, "ip -4 -br -n "+sandbox.ID+" address"); !strings.HasPrefix(got, "eth9") || !strings.Contains(got, "rdma0") {
				t.Errorf("want eth9 before rdma0, got:\n%s", got)
			}
			w.stop("pod")
			if after := readHostIndex(); after != before {
				t.Errorf("%s has the index %s on the host, want %s", tc.netdev, after, before)
			}
		})
	}
}

func TestAttachAvoidsTheNameOfACNIInterface(t *testing.T) {
	w := newWorld(t, vlanRule)
	w.prepare("pod", "data0")
	sandbox := w.newSandbox("pod")
	kernel.Sh(t, "ip -n "+sandbox.ID+" link add rdma0 type dummy")
	w.engine.Sandboxes.Started(sandbox)
	w.must(w.reconcile("pod"))
	defer w.stop("pod")
	if got := w.record("pod").Attachment.Devices[0].Links[0].Name; got != "rdma1" {
		t.Errorf("got the name %s, want rdma1", got)
	}
}

func TestRepairLeavesTheOtherDevicesAlone(t *testing.T) {
	const function = "$(basename $(readlink /sys/class/net/pf0/device/virtfn0))"
	const create = "ip link set pf0v0 up; rdma link add rxe_pf0v0 type rxe netdev pf0v0"
	for name, tc := range map[string]struct{ remove, restore string }{
		"the function is unbound": {
			remove: "echo " + function + " >/sys/bus/pci/drivers/igbvf/unbind; while [ -e /sys/class/infiniband/rxe_pf0v0 ]; do sleep 0.1; done",
			restore: "echo " + function + " >/sys/bus/pci/drivers/igbvf/bind; udevadm settle; " +
				"ip link set $(ls /sys/class/net/pf0/device/virtfn0/net) name pf0v0; " + create,
		},
		"the GID table is rebuilt": {remove: "rdma link delete rxe_pf0v0", restore: create},
	} {
		t.Run(name, func(t *testing.T) {
			makeVFs(t, 1)
			w := newWorld(t, "{name: r, access: Shared, interface: {mode: VLAN, vlans: [7], "+hostLocal("10.40.0.0/24")+"}}")
			pod, peer := w.start("pod", "data0", "pf0v0"), w.start("peer", "data1")
			defer w.stop("peer")
			defer w.stop("pod")
			// A new interface would have lost this alias.
			kernel.Sh(t, pod+"ip link set rdma0 alias untouched")
			address, digest := w.address("pod", 0), w.hook("pod").Digest

			kernel.Sh(t, tc.remove)
			w.refresh()
			if err := w.reconcile("pod"); err == nil || w.spec("pod") != nil {
				t.Errorf("while the device is away: got %v and the spec %v, want an error and no spec", err, w.spec("pod"))
			}
			rping(t, pod, peer, address)

			kernel.Sh(t, tc.restore)
			w.refresh()
			w.must(w.reconcile("pod"))
			w.checkGIDIndex("pod")
			expectIn(t, kernel.Sh(t, pod+"ip link show rdma0; "+pod+"ip address show rdma0"), "untouched", address)
			rping(t, pod, peer, address)
			if w.hook("pod").Digest != digest {
				t.Error("the pod has other device nodes, names or GID indexes than before")
			}
		})
	}
}

func TestAttachTwoClaimsOnOneNIC(t *testing.T) {
	w := newWorld(t, vlanRule)
	pods := map[string]*randomPod{"pod": {claims: w.preparePod("pod", []string{"data0"}, []string{"data0"})}}
	w.engine.Sandboxes.Started(w.newSandbox("pod"))
	w.reconcileAtOnce(pods["pod"].claims)
	defer w.endPod(pods, "pod")
	for _, claim := range pods["pod"].claims {
		w.checkGIDIndex(claim)
	}
}
