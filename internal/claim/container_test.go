package claim

import (
	"slices"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestAMarkerAloneGetsAContainerNothing(t *testing.T) {
	d := newDescribed(t, false, shared)
	d.prepare("pod", nic0)
	uses := func(namespace string, hasDevice bool) (int, error) {
		found, err := d.Uses(prepared.Sandbox{Namespace: namespace}, []string{"DRA_RDMA_CLAIM_POD_NIC=pod/nic"}, func(prepared.CharDevice) bool { return hasDevice })
		return len(found), err
	}
	if n, err := uses("team", true); n != 1 || err != nil {
		t.Errorf("the real holder: %d, %v", n, err)
	}
	if n, err := uses("team", false); n != 0 || err == nil {
		t.Errorf("without the device: %d, %v", n, err)
	}
	if n, _ := uses("other", true); n != 0 {
		t.Error("a pod of another namespace uses the claim")
	}
}

func TestAHostNetworkClaimServesNoOtherPod(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	d.prepare("host", nic0)
	d.expectError(d.create(sandboxOf("pod"), "host"), "prepared for a hostNetwork pod")
}

func TestUsesNeedsThePlanOrAttachmentOfItsOwnSandbox(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	d.prepare("pod", nic0)
	sandbox := sandboxOf("pod")
	d.must(d.create(sandbox, "pod"))
	d.expectError(d.create(sandboxOf("other"), "pod"), "not attached to this sandbox yet")

	c, err := d.Store.Claim("pod")
	d.must(err)
	nodes := c.Nodes
	record := func(a prepared.Attachment, nodes map[string]prepared.Nodes) {
		a.Sandbox = sandbox
		c.Attachment, c.Nodes = &a, nodes
		d.must(d.Store.Save(c))
	}
	record(prepared.Attachment{BootID: d.BootID}, nodes) // On the way in.
	d.must(d.create(sandbox, "pod"))
	record(prepared.Attachment{BootID: d.BootID}, nil) // On the way out.
	d.expectError(d.create(sandbox, "pod"), "not attached to this sandbox yet")
	record(prepared.Attachment{BootID: "an earlier boot", Ready: true}, nodes)
	d.expectError(d.create(sandbox, "pod"), "not attached to this sandbox yet")
	record(prepared.Attachment{BootID: d.BootID, Ready: true, Devices: []prepared.Device{{Lost: true}}}, nodes)
	d.expectError(d.create(sandbox, "pod"), "has vanished")
	record(prepared.Attachment{BootID: d.BootID, Ready: true}, nodes)
	d.must(d.create(sandbox, "pod"))
	d.expectError(d.create(sandboxOf("other"), "pod"), "serves one pod at a time")
	sandbox.ID = "its next"
	d.expectError(d.create(sandbox, "pod"), "not attached to this sandbox yet")
}

// After a reload, another NIC can have both the name and the number.
func TestAContainerNeverGetsAnotherNIC(t *testing.T) {
	d := newDescribed(t, false, shared)
	d.prepare("pod", nic0)
	d.host.Update(func(m *testhost.Machine) { m.Remove(nic0); m.Remove(nic1) })
	d.host.Update(func(m *testhost.Machine) { m.Add(testhost.RoCE(nic1, testhost.Place{}, "mlx5_0", "ens2", 400)) })
	d.expectError(d.hook("pod").Check(d.Root, guard.Container{}), "have changed")
	d.expectError(d.create(sandboxOf("pod"), "pod"), "have just changed")
	d.expectError(d.reconcile("pod"), "gone from the host")
}

// After a reload, the kernel numbers SFs' devices in the order in which they come back.
func TestAContainerNeverGetsAnotherSF(t *testing.T) {
	external := v1alpha1.Rule{Access: v1alpha1.AccessDedicated, Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceExternal}}
	for name, onPF := range map[string]bool{"nodes on the SF": false, "nodes on the PF": true} {
		t.Run(name, func(t *testing.T) {
			d := describe(t, testhost.Subfunctions(onPF), external)
			id := d.host.Scan().Devices[1].ID
			d.prepare("pod", id)
			c, err := d.Store.Claim("pod")
			d.must(err)
			before, err := d.locate(c)
			d.must(err)

			d.host.Update(func(m *testhost.Machine) {
				sfs := m.Function(nic0).SFs
				sfs[0].Number, sfs[1].Number = sfs[1].Number, sfs[0].Number
				sfs[0].Netdev, sfs[1].Netdev = sfs[1].Netdev, sfs[0].Netdev
				*sfs[0].Device.Ports[0], *sfs[1].Device.Ports[0] = *sfs[1].Device.Ports[0], *sfs[0].Device.Ports[0]
			})
			if guard.CheckFiles(d.Root, before[id].Proof) == nil {
				t.Error("the old spec still passes the hook")
			}
			after, err := d.locate(c)
			d.must(err)
			wants, err := d.currentWants(c.Wants())
			d.must(err)
			if got := []string{before[id].Device, after[id].Device, wants[0].Device.Name}; !slices.Equal(got, []string{"mlx5_1", "mlx5_2", "mlx5_2"}) {
				t.Errorf("the spec had, the spec has and the attach takes %v", got)
			}
		})
	}
}

func TestNoNewPodJoinsAClaimThatThePolicyNoLongerGrants(t *testing.T) {
	elsewhere, limited := unmoved, unmoved
	elsewhere.Namespaces = []string{"other"}
	limited.UMAD = new(false)
	limited.Limits = &v1alpha1.Limits{HCAHandles: new(int32(2))}
	for want, rule := range map[string]v1alpha1.Rule{
		"does not allow namespace team": elsewhere, "no longer grants": {Access: v1alpha1.AccessNone}, "as claim team/first has it": limited,
	} {
		t.Run(want, func(t *testing.T) {
			d := newDescribed(t, false, unmoved)
			rc := d.prepare("first", nic0)
			d.Sandboxes.Synchronize([]prepared.Sandbox{sandboxOf("first"), sandboxOf("missed")})
			d.must(d.create(sandboxOf("early"), "first"))
			d.must(d.reconcile("first"))
			d.setRule(rule)
			d.expectError(d.create(sandboxOf("late"), "first"), want)
			d.expectError(d.try(d.reserveFor(rc, "late")), want)
			d.reserveFor(rc, "first", "missed", "early", "late")
			d.must(d.reconcile("first"))
			// The hook holds too.
			d.expectError(d.hook("first").Check(d.Root, guard.Container{PodUID: "late"}), "admits no new pod")
			for _, pod := range []string{"first", "missed", "early"} {
				d.must(d.create(sandboxOf(pod), "first"))
				d.must(d.hook("first").Check(d.Root, guard.Container{PodUID: pod, Adjusted: true}))
			}
			d.setRule(unmoved)
			d.must(d.create(sandboxOf("late"), "first"))
		})
	}
}

func TestNoNewPodIsAttachedToAClaimThatThePolicyNoLongerGrants(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	rc := d.prepare("first", nic0)
	d.setRule(v1alpha1.Rule{Access: v1alpha1.AccessDedicated, Namespaces: []string{"other"}})
	d.reserveFor(rc, "late")
	d.Sandboxes.Started(sandboxOf("late"))
	d.expectError(d.reconcile("first"), "does not allow namespace team")
}

func TestAPodThatHasGoneIsNoError(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	d.prepare("pod", nic0)
	sandbox := sandboxOf("pod")
	sandbox.NetNS = t.TempDir() + "/deleted"
	d.Sandboxes.Started(sandbox)
	d.must(d.reconcile("pod"))
	if d.Sandboxes.Running("pod") != nil {
		t.Error("its sandbox still counts as running")
	}
}

func TestFinalizeAttachDoesNotRestoreARemovedSandbox(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	d.prepare("pod", nic0)
	c, err := d.Store.Claim("pod")
	d.must(err)
	d.Sandboxes.Started(sandboxOf("pod"))
	d.Sandboxes.Removed(sandboxOf("pod").ID)
	d.must(d.finalizeAttach(d.Context(), c, sandboxOf("pod"), errGone))
	if len(d.Sandboxes.known) > 0 {
		t.Errorf("got %d known sandboxes, want none", len(d.Sandboxes.known))
	}
}

func TestASoftDeviceUnderAPodsVLANIsKnownByItsInterface(t *testing.T) {
	d := describe(t, testhost.SoftRoCE(), shared)
	device := d.host.Scan().Devices[0]
	d.host.Update(func(m *testhost.Machine) { m.Soft = []*testhost.Device{testhost.RXE("rxe0", "eth0", "10.0.0.9")} })
	_, err := d.locateDevice(device, &prepared.Device{PodName: "rxe0"}, nil)
	d.expectError(err, "gone from the host")
}
