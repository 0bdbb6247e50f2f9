//go:build kernel

package claim_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// world is an engine on the real kernel. The test plays kubelet, the runtime and the API server.
type world struct {
	*testing.T
	dir     string
	engine  *claim.Engine
	policy  *policy.Policy
	plan    *offer.Plan
	feed    *node.Feed
	history history.History
	claims  map[string]*resourceapi.ResourceClaim
	running map[string]prepared.Sandbox
	serial  int

	nodeAddresses []netip.Addr
}

func newWorld(t *testing.T, rules string) *world {
	w := &world{T: t, dir: t.TempDir(), feed: node.NewFeed(), claims: map[string]*resourceapi.ResourceClaim{}, running: map[string]prepared.Sandbox{}}
	w.restart()
	t.Cleanup(func() { w.engine.Close() })
	w.setPolicy(rules)
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func newEngine(dir string, snapshots *node.Feed) (*claim.Engine, error) {
	store, err := checkpoint.Open(filepath.Join(dir, "checkpoint"))
	bootID, bootErr := inventory.ReadBootID("/")
	ipam := &address.IPAM{Path: []string{"/opt/cni/bin"}, DataDir: filepath.Join(dir, "ipam"), Store: store}
	return &claim.Engine{
		Store: store, Snapshots: snapshots, Attacher: &attach.Attacher{IPAM: ipam, Lock: store.Lock},
		Root: "/", BootID: bootID, CDIDir: filepath.Join(dir, "cdi"), Hook: "/rdma-hook",
	}, errors.Join(err, bootErr)
}

func scan() (*inventory.Host, error) {
	options, err := inventory.LocalOptions()
	if err != nil {
		return nil, err
	}
	return inventory.Scan("/", options)
}

// restart replaces the engine with one that knows only what is on disk and what the runtime lists.
func (w *world) restart() {
	if w.engine != nil {
		w.engine.Close()
	}
	var err error
	w.engine, err = newEngine(w.dir, w.feed)
	w.must(err)
	// With NET_ADMIN, a pod may have an interface that has no address yet.
	security := &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}}}
	w.engine.GetPod = func(context.Context, string, string) (*corev1.Pod, error) {
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{SecurityContext: security}}}}, nil
	}
	w.engine.GetClaim = func(_ context.Context, _, name string) (*resourceapi.ResourceClaim, error) {
		if rc := w.claims[name]; rc != nil {
			return rc, nil
		}
		return nil, apierrors.NewNotFound(resourceapi.Resource("resourceclaims"), name)
	}
	for _, s := range w.running {
		w.engine.Sandboxes.Started(s)
	}
}

func (w *world) setPolicy(rules string) {
	w.Helper()
	var source v1alpha1.RDMAPolicy
	w.must(yaml.UnmarshalStrict([]byte("metadata: {name: test}\nspec:\n rules: ["+rules+"]"), &source))
	var err error
	w.policy, err = policy.Compile(&source)
	w.must(err)
	w.refresh()
}

func (w *world) records() []*prepared.Claim {
	claims, err := w.engine.Store.Claims()
	if err != nil || len(claims.Unreadable) > 0 {
		w.Fatal(err, claims.Unreadable)
	}
	return claims.Readable
}

func (w *world) refresh() {
	host, err := scan()
	w.must(err)
	taken := map[string]history.Taken{}
	for _, c := range w.records() {
		for _, want := range c.Wants() {
			if want.Isolate || !want.Interface.Child() {
				taken[want.Device.ID] = history.Taken{Device: want.Device}
			}
		}
	}
	host, _ = w.history.Complete(host, taken, time.Now())
	w.plan = offer.Build(offer.Input{Node: "node", Host: host, Policy: w.policy, Held: prepared.Held(w.records())})
	w.feed.Set(node.Snapshot{Plan: w.plan, Addresses: w.nodeAddresses})
}

// allocate makes a claim, for the pod of the same name, with the first offer on each interface that no claim holds.
func (w *world) allocate(name string, netdevs ...string) *resourceapi.ResourceClaim {
	w.Helper()
	w.refresh()
	var offers []offer.Offer
	for _, netdev := range netdevs {
		i := slices.IndexFunc(w.plan.Offers, func(o offer.Offer) bool {
			taken := slices.ContainsFunc(prepared.Held(w.records()), func(held offer.Offer) bool { return held.Name() == o.Name() })
			return !taken && slices.Contains(o.Members[0].Device.Netdevs, netdev)
		})
		if i < 0 {
			w.Fatalf("no free offer on %s: %+v", netdev, w.plan.Devices)
		}
		offers = append(offers, w.plan.Offers[i])
	}
	return w.claimFor(name, offers...)
}

func (w *world) claimFor(name string, offers ...offer.Offer) *resourceapi.ResourceClaim {
	rc := &resourceapi.ResourceClaim{}
	rc.Namespace, rc.Name, rc.UID = "default", name, types.UID(name)
	rc.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: types.UID(name)}}
	rc.Status.Allocation = &resourceapi.AllocationResult{}
	for _, o := range offers {
		rc.Status.Allocation.Devices.Results = append(rc.Status.Allocation.Devices.Results,
			resourceapi.DeviceRequestAllocationResult{Request: "nic", Driver: v1alpha1.DriverName, Pool: w.plan.Pool(o), Device: o.Name()})
	}
	w.claims[name] = rc
	return rc
}

func (w *world) prepare(name string, netdevs ...string) {
	w.Helper()
	w.must(w.engine.Prepare(w.Context(), w.allocate(name, netdevs...))[0].Err)
}

// newSandbox makes a pod's namespace without telling the engine.
func (w *world) newSandbox(pod string) prepared.Sandbox {
	w.serial++
	id := fmt.Sprintf("%s-%d", pod, w.serial)
	w.running[pod] = prepared.Sandbox{ID: id, PodUID: pod, Namespace: "default", Name: pod, NetNS: kernel.Namespace(w, id)}
	return w.running[pod]
}

func (w *world) deleteSandbox(pod string) {
	kernel.DeleteNamespace(w, w.running[pod].ID)
	delete(w.running, pod)
}

func (w *world) reconcile(name string) error { return w.engine.Reconcile(w.Context(), types.UID(name)) }

// start takes a new pod as far as its containers, and returns the prefix that runs a command in it.
func (w *world) start(name string, netdevs ...string) string {
	w.Helper()
	w.prepare(name, netdevs...)
	early := w.hook(name)
	w.engine.Sandboxes.Started(w.newSandbox(name))
	w.must(w.reconcile(name))
	w.checkSpec(name)
	w.checkHookPasses(name, early)
	return "ip netns exec " + w.running[name].ID + " "
}

func (w *world) stop(name string) {
	w.Helper()
	w.engine.Sandboxes.Stopped(w.running[name].ID)
	w.must(w.reconcile(name))
	w.deleteSandbox(name)
	w.must(w.engine.Unprepare(w.Context(), types.UID(name)))
	delete(w.claims, name)
}

func (w *world) record(name string) *prepared.Claim {
	w.Helper()
	c, err := w.engine.Store.Claim(types.UID(name))
	w.must(err)
	return c
}

func (w *world) spec(name string) *cdi.Spec {
	data, err := os.ReadFile(filepath.Join(w.engine.CDIDir, inject.SpecFile(types.UID(name))))
	if os.IsNotExist(err) {
		return nil
	}
	var spec cdi.Spec
	w.must(err)
	w.must(json.Unmarshal(data, &spec))
	return &spec
}

// hook is what the claim's CDI spec has the hook check, or nil if there is no spec.
func (w *world) hook(name string) *guard.Expect {
	expects := guard.ReadSpec(filepath.Join(w.engine.CDIDir, inject.SpecFile(types.UID(name))))
	if len(expects) == 0 {
		return nil
	}
	return &expects[0]
}

// checkHookPasses runs the hook of a container that was created with the spec early, unless that is nil.
func (w *world) checkHookPasses(name string, early *guard.Expect) {
	w.Helper()
	if early != nil {
		container := guard.Container{NetNS: w.running[w.record(name).Attachment.Sandbox.Name].NetNS, Adjusted: true}
		w.must(errors.Join(early.Check("/", container), early.Wait("/", container, 0)))
	}
}

// checkSpec asks the kernel whose uverbs numbers the spec has, and holds that against the pod's interfaces.
func (w *world) checkSpec(name string) {
	w.Helper()
	spec, c := w.spec(name), w.record(name)
	if spec == nil {
		w.Fatalf("claim %s has no CDI spec", name)
	}
	var got, want []string
	for _, node := range spec.Devices[0].ContainerEdits.DeviceNodes {
		if strings.Contains(node.Path, "uverbs") {
			ibdev, err := os.ReadFile(fmt.Sprintf("/sys/dev/char/%d:%d/ibdev", node.Major, node.Minor))
			w.must(err)
			got = append(got, strings.TrimSpace(string(ibdev)))
		}
	}
	for _, a := range c.Allocations {
		d := c.Attachment.Device(a.Offer.Members[0].Device.ID)
		if d == nil || !d.Recreated {
			want = append(want, a.Offer.Members[0].Device.Name)
			continue
		}
		want = append(want, d.PodName)
		w.must(netns.Look(w.running[name].NetNS, func() error {
			parent, err := os.ReadFile("/sys/class/infiniband/" + d.PodName + "/parent")
			mac, _ := os.ReadFile("/sys/class/net/" + strings.TrimSpace(string(parent)) + "/address")
			if err == nil && !d.Interface.Child() && strings.TrimSpace(string(mac)) != d.Links[0].Host.MAC {
				err = fmt.Errorf("%s is on an interface with address %q, not on the claim's %s", d.PodName, mac, d.Links[0].Host.MAC)
			}
			return err
		}))
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		w.Fatalf("the spec of %s has the nodes of %v, want %v", name, got, want)
	}
}

// expectClean looks for anything left in the kernel or on disk.
func (w *world) expectClean(before, when string) {
	w.Helper()
	kernel.ExpectState(w, before, when)
	w.must(filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "lock" && !strings.HasPrefix(entry.Name(), "last_reserved_ip") {
			err = fmt.Errorf("%s is left, %s", path, when)
		}
		return err
	}))
}

// makeVFs gives pf0 VFs with rxe devices. The first has settings that must survive.
func makeVFs(t *testing.T, count int) {
	kernel.Change(t, fmt.Sprintf(`ip link set pf0 mtu 4000; lab-vfs pf0 %d rxe
		ip link set pf0v0 mtu 2000 up
		echo 1 >/proc/sys/net/ipv4/conf/pf0v0/rp_filter
		ip address add 10.30.0.5/24 dev pf0v0
		ip address add 10.33.0.5/24 broadcast + label pf0v0:b dev pf0v0
		ip address add fd30::5/64 dev pf0v0 nodad
		ip route add 10.31.0.0/16 via 10.30.0.254 metric 7
		ip route add 10.32.0.0/16 via 10.30.0.253 table 42
		ip route add fd31::/64 via fd30::fe`, count), "lab-vfs pf0 0; ip link set pf0 mtu 1500")
}

func hostLocal(subnet string) string {
	return fmt.Sprintf(`ipam: {type: host-local, ranges: [[{subnet: %q}]]}`, subnet)
}
