package claim

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

const nic0, nic1 = "0000:3b:00.0", "0000:5e:00.0"

var (
	shared    = v1alpha1.Rule{Access: v1alpha1.AccessShared}
	dedicated = v1alpha1.Rule{Access: v1alpha1.AccessDedicated}
	// unmoved is a dedicated device that stays on the host, and so needs no kernel.
	unmoved = v1alpha1.Rule{Access: v1alpha1.AccessDedicated, Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceNone}}
)

// described is an engine on a described host. A pod's name is its UID, and one that starts with "host" is on the
// host's network. So is a claim's name its UID.
type described struct {
	*testing.T
	*Engine
	host *testhost.Host
	dir  string
	rule v1alpha1.Rule
	// claims has the API server's, by name.
	claims sync.Map
	// containers has those of each pod, by its name. A container names a claim by the claim's own name.
	containers sync.Map
	// editPod, if set, changes each pod that the API server returns.
	editPod func(*corev1.Pod)
}

// newDescribed has two NICs.
func newDescribed(t *testing.T, exclusive bool, rule v1alpha1.Rule) *described {
	m := testhost.Server()
	m.Exclusive = exclusive
	m.Add(testhost.RoCE(nic0, testhost.Place{}, "mlx5_0", "ens1", 400, "10.0.0.1"))
	m.Add(testhost.RoCE(nic1, testhost.Place{}, "mlx5_1", "ens2", 400, "10.0.1.1"))
	return describe(t, m, rule)
}

func describe(t *testing.T, m *testhost.Machine, rule v1alpha1.Rule) *described {
	d := &described{T: t, host: testhost.Write(t, m), dir: t.TempDir()}
	store, err := checkpoint.Open(d.dir)
	d.must(err)
	d.Engine = &Engine{
		Store: store, Snapshots: node.NewFeed(), Attacher: &attach.Attacher{IPAM: &address.IPAM{Store: store, DataDir: t.TempDir()}, Lock: store.Lock},
		Root: d.host.Root, BootID: d.host.Scan().BootID, CDIDir: t.TempDir(), Hook: "/hook",
		GetPod: func(_ context.Context, _, name string) (*corev1.Pod, error) {
			pod := &corev1.Pod{Spec: corev1.PodSpec{HostNetwork: strings.HasPrefix(name, "host")}}
			pod.Name, pod.UID = name, types.UID(name)
			if containers, found := d.containers.Load(name); found {
				pod.Spec.Containers = containers.([]corev1.Container)
			}
			for _, container := range pod.Spec.Containers {
				for _, used := range container.Resources.Claims {
					pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: used.Name, ResourceClaimName: &used.Name})
				}
			}
			if d.editPod != nil {
				d.editPod(pod)
			}
			return pod, nil
		},
		GetClaim: func(_ context.Context, _, name string) (*resourceapi.ResourceClaim, error) {
			rc, found := d.claims.Load(name)
			if !found {
				return nil, apierrors.NewNotFound(resourceapi.Resource("resourceclaims"), name)
			}
			return rc.(*resourceapi.ResourceClaim).DeepCopy(), nil
		},
	}
	t.Cleanup(d.Close)
	d.setRule(rule)
	return d
}

func (d *described) setContainers(pod string, containers ...corev1.Container) {
	for i := range containers {
		containers[i].SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"NET_RAW"}}}
	}
	d.containers.Store(pod, containers)
}

func (d *described) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *described) expectError(err error, want string) {
	d.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		d.Errorf("got %v, want an error with %q", err, want)
	}
}

// setRule makes a new snapshot, with a policy of this one rule.
func (d *described) setRule(rule v1alpha1.Rule) {
	d.rule, rule.Name = rule, "rule"
	compiled, err := policy.Compile(&v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{rule}}})
	claims, listErr := d.Store.Claims()
	d.must(errors.Join(err, listErr))
	plan := offer.Build(offer.Input{Node: "node", Host: d.host.Scan(), Policy: compiled, Held: claims.Held()})
	d.Snapshots.Set(node.Snapshot{Node: &corev1.Node{}, Plan: plan})
}

// change changes the host, and makes a new snapshot.
func (d *described) change(f func(*testhost.Machine)) {
	d.host.Update(f)
	d.setRule(d.rule)
}

// allocate gives a claim the first offer of a device, whether or not another has it, and reserves it for a pod.
func (d *described) allocate(name, deviceID, pod string) *resourceapi.ResourceClaim {
	d.Helper()
	rc := &resourceapi.ResourceClaim{}
	rc.Namespace, rc.Name, rc.UID = "team", name, types.UID(name)
	rc.Status.Allocation = &resourceapi.AllocationResult{}
	plan := d.Snapshots.Latest().Plan
	for _, o := range plan.Offers {
		if o.Members[0].Device.ID == deviceID {
			rc.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{
				{Request: "nic", Driver: v1alpha1.DriverName, Pool: plan.Pool(o), Device: o.Name()},
			}
			return d.reserveFor(rc, pod)
		}
	}
	d.Fatalf("%s is not offered", deviceID)
	return nil
}

func (d *described) reserveFor(rc *resourceapi.ResourceClaim, pods ...string) *resourceapi.ResourceClaim {
	rc = rc.DeepCopy()
	rc.Status.ReservedFor = nil
	for _, pod := range pods {
		rc.Status.ReservedFor = append(rc.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod, UID: types.UID(pod)})
	}
	d.claims.Store(rc.Name, rc)
	return rc
}

func (d *described) try(rc *resourceapi.ResourceClaim) error {
	return d.Prepare(d.Context(), rc)[0].Err
}

// prepare makes and prepares a claim for the pod of the same name.
func (d *described) prepare(name, deviceID string) *resourceapi.ResourceClaim {
	d.Helper()
	rc := d.allocate(name, deviceID, name)
	d.must(d.try(rc))
	return rc
}

func (d *described) reconcile(name string) error { return d.Reconcile(d.Context(), types.UID(name)) }

func (d *described) file(name string) string { return filepath.Join(d.dir, "claims", name+".json") }

// hook is what the claim's CDI spec has the hook check, or nil if there is no spec.
func (d *described) hook(name string) *guard.Expect {
	expects := guard.ReadSpec(d.specPath(types.UID(name)))
	if len(expects) == 0 {
		return nil
	}
	return &expects[0]
}

// specEnv has the variables that the claim's CDI spec sets.
func (d *described) specEnv(name string) []string {
	var spec cdi.Spec
	data, err := os.ReadFile(d.specPath(types.UID(name)))
	d.must(errors.Join(err, json.Unmarshal(data, &spec)))
	return spec.Devices[0].ContainerEdits.Env
}

func sandboxOf(pod string) prepared.Sandbox {
	return prepared.Sandbox{ID: pod + "-1", PodUID: pod, Namespace: "team", Name: pod, NetNS: "/proc/self/ns/net"}
}

// create plays the runtime, which creates a container with a claim's devices.
func (d *described) create(sandbox prepared.Sandbox, claim string) error {
	marker := "DRA_RDMA_CLAIM_" + strings.ToUpper(claim) + "_NIC=" + claim + "/nic"
	uses, err := d.Uses(sandbox, []string{marker}, func(prepared.CharDevice) bool { return true })
	if err == nil && len(uses) != 1 {
		d.Errorf("the container uses %d claims", len(uses))
	}
	return err
}
