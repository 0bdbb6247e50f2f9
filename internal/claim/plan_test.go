package claim

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/gidtable"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

var vlanRule = v1alpha1.Rule{Interface: &v1alpha1.Interface{
	Mode: v1alpha1.InterfaceVLAN, VLANs: []int32{7, 8, 9}, IPAM: &runtime.RawExtension{Raw: []byte(`{"type": "static"}`)},
}}

// prepareTogether prepares claims in one call, as kubelet does for one pod. It returns the first error.
func (d *described) prepareTogether(claims ...*resourceapi.ResourceClaim) error {
	for _, result := range d.Prepare(d.Context(), claims...) {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}

// plannedLink is the first planned interface of a claim.
func (d *described) plannedLink(name string) prepared.PlannedLink {
	d.Helper()
	c, err := d.Store.Claim(types.UID(name))
	d.must(err)
	return c.Plan.LinksOf(c.Members()[0].Device.ID)[0]
}

// containerEnv is what NRI gives a container of pod that has claims.
func (d *described) containerEnv(pod string, claims ...string) map[string]string {
	d.Helper()
	var markers []string
	for _, claim := range claims {
		markers = append(markers, "DRA_RDMA_CLAIM_"+strings.ToUpper(claim)+"_NIC="+claim+"/nic")
	}
	uses, err := d.Uses(sandboxOf(pod), markers, func(prepared.CharDevice) bool { return true })
	d.must(err)
	setup := inject.Container(uses, inject.Target{})
	d.must(setup.Err)
	return setup.Env
}

func (d *described) addHostAddresses(device string, count int) {
	d.change(func(m *testhost.Machine) {
		for range count {
			address := fmt.Sprint("10.9.0.", len(m.Device(device).Ports[0].GIDs))
			m.Device(device).AddGID(address, "other") // One entry for each RoCE version.
			m.Device(device).AddGID(address, "other")
		}
	})
}

func TestPreparePlansAllClaimsOfAPodTogether(t *testing.T) {
	d := newDescribed(t, false, vlanRule)
	d.change(func(m *testhost.Machine) { m.Device("mlx5_1").Ports[0].Slots = 32 })
	d.prepare("neighbour", nic1)
	d.must(d.prepareTogether(d.allocate("a", nic0, "pod"), d.allocate("b", nic1, "pod")))
	a, b, neighbour := d.plannedLink("a"), d.plannedLink("b"), d.plannedLink("neighbour")
	if a.GIDs.Index != b.GIDs.Index || slices.ContainsFunc(b.GIDs.Entries, func(i int) bool { return slices.Contains(neighbour.GIDs.Entries, i) }) {
		t.Errorf("the pod has the GIDs %+v and %+v beside %+v, want one index and no shared entry", a.GIDs, b.GIDs, neighbour.GIDs)
	}
	if got, want := fmt.Sprint(a.Name, a.VLAN, b.Name, b.VLAN), fmt.Sprint("rdma0", 7, "rdma1", 8); got != want {
		t.Errorf("names and VLANs: got %s, want %s", got, want)
	}
	if a.Index < 1<<30 || b.Index <= a.Index || a.Index&b.Index&0xff != 0xff {
		t.Errorf("got the interface indexes %#x and %#x, want high ones in order that end in 0xff", a.Index, b.Index)
	}
	if hook := d.hook("a"); hook == nil || hook.Await == "" || !hook.NeedsNRI || d.Waits.Has("a", SpecDeferred) {
		t.Errorf("got the hook %+v, want a spec from Prepare whose hook waits and needs NRI", hook)
	}
	env := d.containerEnv("pod", "a", "b")
	if got, want := env["NCCL_IB_GID_INDEX"]+" "+env["NCCL_SOCKET_IFNAME"], fmt.Sprint(a.GIDs.Index, " ^=lo,rdma0,rdma1"); got != want {
		t.Errorf("before the attach a container gets %q, want %q", got, want)
	}
}

func TestReconcileKeepsAPlanUntilItsIndexIsTaken(t *testing.T) {
	d := newDescribed(t, false, vlanRule)
	d.change(func(m *testhost.Machine) {
		m.Device("mlx5_0").Ports[0].Slots, m.Device("mlx5_1").Ports[0].Slots = 128, 128
	})
	d.must(d.prepareTogether(d.allocate("a", nic0, "pod"), d.allocate("b", nic1, "pod")))
	index, digest := d.plannedLink("a").GIDs.Index, d.hook("a").Digest

	d.addHostAddresses("mlx5_1", gidtable.MaxHeadroom)
	d.must(d.reconcile("a"))
	if d.hook("a").Digest != digest {
		t.Errorf("within the headroom the index went from %d to %d", index, d.plannedLink("a").GIDs.Index)
	}

	d.addHostAddresses("mlx5_1", 1)
	d.must(d.reconcile("a"))
	if a, b := d.plannedLink("a"), d.plannedLink("b"); a.GIDs.Index == index || a.GIDs.Index != b.GIDs.Index || a.Name != "rdma0" || d.hook("a").Digest == digest {
		t.Errorf("after index %d was taken the pod has %s at %+v and %+v, want the same names, another common index and another digest",
			index, a.Name, a.GIDs, b.GIDs)
	}
}

func TestPrepareFailsWithoutAFreeVLAN(t *testing.T) {
	rule := *vlanRule.DeepCopy()
	rule.Interface.VLANs = []int32{7}
	d := newDescribed(t, false, rule)
	d.prepare("first", nic0)
	rc := d.allocate("second", nic1, "second")
	c, err := d.Store.Claim("first")
	d.must(err)
	c.Plan.Links[nic1] = c.Plan.Links[nic0]
	d.must(d.Store.Save(c))
	d.expectError(d.try(rc), "every VLAN of the policy is in use on ens2")
}

func TestPrepareRefusesOwnAndHostAddressesInOneContainer(t *testing.T) {
	both := []corev1.ResourceClaim{{Name: "own"}, {Name: "bare"}}
	for name, tc := range map[string]struct {
		containers []corev1.Container
		config     string
		refused    bool
	}{
		"one container": {containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Claims: both}}}, refused: true},
		"two containers": {containers: []corev1.Container{
			{Resources: corev1.ResourceRequirements{Claims: both[:1]}}, {Resources: corev1.ResourceRequirements{Claims: both[1:]}},
		}},
		"the pod's own index": {containers: []corev1.Container{
			{Resources: corev1.ResourceRequirements{Claims: both}, Env: []corev1.EnvVar{{Name: "NCCL_IB_GID_INDEX", Value: "3"}}},
		}},
		"variables turned off": {containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Claims: both}}}, config: `, "environment": false`},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDescribed(t, false, vlanRule)
			d.setContainers("pod", tc.containers...)
			bare := d.allocate("bare", nic1, "pod")
			bare.Status.Allocation.Devices.Config = deviceConfig(`"attachInterface": false` + tc.config)
			err := d.prepareTogether(d.allocate("own", nic0, "pod"), bare)
			if !tc.refused {
				d.must(err)
				return
			}
			d.expectError(err, "container main: NCCL takes one GID index")
			d.expectError(err, "environment: false")
		})
	}
}

func deviceConfig(fields string) []resourceapi.DeviceAllocationConfiguration {
	config := resourceapi.DeviceAllocationConfiguration{Source: resourceapi.AllocationConfigSourceClaim}
	config.Opaque = &resourceapi.OpaqueDeviceConfiguration{Driver: v1alpha1.DriverName}
	config.Opaque.Parameters.Raw = []byte(`{"apiVersion": "dra.rdma/v1alpha1", "kind": "DeviceConfig", ` + fields + `}`)
	return []resourceapi.DeviceAllocationConfiguration{config}
}

func TestPrepareWritesAnIsolatedDevicesSpecOnlyIfItKeepsItsNumbers(t *testing.T) {
	d := newDescribed(t, true, dedicated)
	d.prepare("pod", nic1)
	if hook := d.hook("pod"); hook == nil || hook.Await == "" || len(hook.Files) > 0 {
		t.Errorf("got the hook %+v, want one that waits, and checks no file that the move takes away", hook)
	}
	d.change(func(m *testhost.Machine) { m.Remove(nic0) })
	d.must(d.reconcile("pod"))
	if d.hook("pod") != nil || !d.Waits.Has("pod", SpecDeferred) {
		t.Errorf("with a free lower number got the hook %+v, want the spec deferred", d.hook("pod"))
	}
	d.expectError(d.create(sandboxOf("pod"), "pod"), "not attached to this sandbox yet")
	d.must(d.Unprepare(d.Context(), "pod"))
	if d.Waits.Has("pod", SpecDeferred) || d.Waits.Has("pod", SpecMissing) {
		t.Error("a released claim is still waited for")
	}
}

func TestSpecFollowsTheStateOfNRI(t *testing.T) {
	rule := shared
	rule.TrafficClass = new(int32(106))
	d := newDescribed(t, false, rule)
	claims := corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "pod"}}}
	d.setContainers("pod", corev1.Container{Resources: claims, Env: []corev1.EnvVar{{Name: "NCCL_IB_TC", Value: "41"}}})
	d.prepare("pod", nic0)
	d.expectError(d.hook("pod").Check(d.Root, guard.Container{Memlock: new(uint64(1))}), "lacks the variables")
	d.must(d.hook("pod").Check(d.Root, guard.Container{Adjusted: true}))

	d.Sandboxes.Disconnected(NRILost)
	d.must(d.reconcile("pod"))
	if d.hook("pod") != nil {
		t.Error("the spec stays after NRI is lost")
	}

	d.Sandboxes.Disconnected(NRIAbsent)
	d.must(d.reconcile("pod"))
	d.must(d.WithdrawSpecs())
	d.must(d.hook("pod").Check(d.Root, guard.Container{}))
	const want = "NVSHMEM_IB_TRAFFIC_CLASS=106 RDMA_TRAFFIC_CLASS=106 UCX_IB_ROCE_REACHABILITY_MODE=all UCX_IB_TRAFFIC_CLASS=106"
	if got := strings.Join(d.specEnv("pod")[1:], " "); got != want {
		t.Errorf("without NRI the spec sets\n got %s\nwant %s", got, want)
	}

	d.setContainers("unlike", corev1.Container{Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "unlike"}}}},
		corev1.Container{Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "unlike"}}}, Env: []corev1.EnvVar{{Name: "NCCL_IB_TC"}}})
	d.expectError(d.try(d.allocate("unlike", nic1, "unlike")), "need different variables")

	d.Sandboxes.Synchronize([]prepared.Sandbox{sandboxOf("pod")})
	d.must(d.reconcile("pod"))
	if got := d.specEnv("pod"); len(got) != 1 {
		t.Errorf("with NRI the spec sets %v, want only its marker", got)
	}
	d.must(d.WithdrawSpecs())
	if d.hook("pod") != nil {
		t.Error("a spec that needs NRI is not withdrawn")
	}
}

func TestPreparePlansTwoInterfacesInOneGIDTable(t *testing.T) {
	d := newDescribed(t, false, vlanRule)
	d.change(func(m *testhost.Machine) {
		m.Device("mlx5_0").Ports[0].Slots, m.Device("mlx5_1").Ports[0].Slots = 32, 32
	})
	d.must(d.prepareTogether(d.allocate("a", nic0, "pod"), d.allocate("b", nic0, "pod"), d.allocate("c", nic1, "pod")))
	a, b, c := d.plannedLink("a").GIDs, d.plannedLink("b").GIDs, d.plannedLink("c").GIDs
	if a.Index != c.Index || slices.ContainsFunc(b.Entries, func(i int) bool { return slices.Contains(a.Entries, i) }) {
		t.Errorf("got %+v and %+v on one NIC and %+v on the other, want separate entries on the first and one index on both", a, b, c)
	}
	for _, claims := range [][]string{{"a", "b", "c"}, {"c", "b", "a"}} {
		if got, want := d.containerEnv("pod", claims...)["NCCL_IB_GID_INDEX"], fmt.Sprint(a.Index); got != want {
			t.Errorf("with the claims %v got index %s, want %s", claims, got, want)
		}
	}
	if got, want := d.containerEnv("pod", "b")["NCCL_IB_GID_INDEX"], fmt.Sprint(b.Index); got != want {
		t.Errorf("with the second claim alone got index %s, want %s", got, want)
	}
}

func TestReconcileKeepsTheIndexForTheNextPod(t *testing.T) {
	d := newDescribed(t, false, vlanRule)
	d.change(func(m *testhost.Machine) {
		m.Device("mlx5_0").Ports[0].Slots, m.Device("mlx5_1").Ports[0].Slots = 32, 32
	})
	d.prepare("neighbour", nic1)
	d.must(d.prepareTogether(d.allocate("a", nic0, "first"), d.allocate("b", nic1, "first")))
	want := d.plannedLink("a").GIDs.Index
	for _, name := range []string{"a", "b"} {
		c, err := d.Store.Claim(types.UID(name))
		d.must(err)
		c.Pods = []prepared.Pod{{UID: "next", Name: "next"}}
		d.must(d.Store.Save(c))
		d.must(d.reconcile(name))
		// The first may be attached before the second is free, and its index is then final.
		if got := d.plannedLink(name).GIDs.Index; got != want {
			t.Errorf("claim %s got index %d, want %d", name, got, want)
		}
	}
	if got := d.containerEnv("next", "a", "b")["NCCL_IB_GID_INDEX"]; got != fmt.Sprint(want) {
		t.Errorf("got index %s, want %d", got, want)
	}
}
