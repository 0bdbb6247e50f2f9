package claim

import (
	"bytes"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestWhatPrepareAllows(t *testing.T) {
	reserved := v1alpha1.Rule{Access: v1alpha1.AccessDedicated, Namespaces: []string{"other"}}
	for name, tc := range map[string]struct {
		exclusive, admin bool
		rule             v1alpha1.Rule
		pod, refusal     string
		spec             bool
	}{
		"shared gets its spec at once":      {rule: shared, pod: "pod", spec: true},
		"dedicated gets its spec at once":   {rule: dedicated, pod: "pod", spec: true},
		"external waits for its sandbox":    {rule: v1alpha1.Rule{Interface: &v1alpha1.Interface{Mode: v1alpha1.InterfaceExternal}}, pod: "pod"},
		"hostNetwork attaches nothing":      {rule: dedicated, pod: "host", spec: true},
		"hostNetwork cannot isolate":        {exclusive: true, rule: dedicated, pod: "host", refusal: "is isolated"},
		"exclusive mode shares with hosts":  {exclusive: true, rule: shared, pod: "host", spec: true},
		"exclusive mode shares with no pod": {exclusive: true, rule: shared, pod: "pod", refusal: "only hostNetwork pods"},
		"another namespace":                 {rule: reserved, pod: "pod", refusal: "does not allow namespace team"},
		"adminAccess attaches nothing":      {exclusive: true, admin: true, rule: reserved, pod: "pod", spec: true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDescribed(t, tc.exclusive, tc.rule)
			rc := d.allocate("claim", nic0, tc.pod)
			rc.Status.Allocation.Devices.Results[0].AdminAccess = &tc.admin
			err := d.try(rc)
			if tc.refusal == "" {
				d.must(err)
			} else {
				d.expectError(err, tc.refusal)
			}
			_, unrecorded := os.Stat(d.file("claim"))
			if (d.hook("claim") != nil) != tc.spec || (unrecorded == nil) != (err == nil) {
				t.Errorf("the spec is %v, and the record %v", d.hook("claim"), unrecorded)
			}
		})
	}
}

func TestPrepareRefusesWhatTheHostHasBegunToUse(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	rc := d.allocate("claim", nic0, "pod")
	d.host.Update(func(m *testhost.Machine) { m.DefaultRoute = "ens1" })
	d.expectError(d.try(rc), "now carries the host's default route")
}

func TestAClaimAllocatedAgainWaitsForItsOldPod(t *testing.T) {
	d := newDescribed(t, false, unmoved)
	d.prepare("claim", nic0)
	old := sandboxOf("claim")
	d.Sandboxes.Started(old)
	again := d.allocate("claim", nic1, "next")
	d.expectError(d.try(again), "deleted by force")
	d.expectError(d.try(d.allocate("other", nic0, "other")), "still held by claim team/claim")
	d.Sandboxes.Stopped(old.ID)
	d.must(d.try(again))
	d.prepare("other", nic0)
}

func TestTheNetworkOfAClaimsNextPodIsChecked(t *testing.T) {
	d := newDescribed(t, true, shared)
	rc := d.prepare("host", nic0)
	d.expectError(d.try(d.reserveFor(rc, "pod")), "only hostNetwork pods")
}

func TestNoShareIsGivenTwice(t *testing.T) {
	d := newDescribed(t, false, v1alpha1.Rule{Shares: new(int32(2))})
	d.prepare("a", nic0)
	d.prepare("b", nic0)
	d.expectError(d.try(d.allocate("c", nic0, "c")), "the last share")
}

func TestARebootIntoTheOtherNetnsMode(t *testing.T) {
	for name, tc := range map[string]struct {
		wasExclusive bool
		rule         v1alpha1.Rule
		pod          string
		works        bool
	}{
		"shared":      {rule: shared, pod: "pod"},
		"moved":       {rule: dedicated, pod: "pod"},
		"isolated":    {wasExclusive: true, rule: dedicated, pod: "pod"},
		"hostNetwork": {rule: shared, pod: "host", works: true},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDescribed(t, tc.wasExclusive, tc.rule)
			rc := d.prepare(tc.pod, nic0)
			d.change(func(m *testhost.Machine) { m.Exclusive, m.BootID = !tc.wasExclusive, "second" })
			for _, err := range []error{d.reconcile(tc.pod), d.try(rc)} {
				if tc.works {
					d.must(err)
				} else {
					d.expectError(err, "netns mode has changed")
				}
			}
			if (d.hook(tc.pod) != nil) != tc.works {
				t.Errorf("the spec is %v", d.hook(tc.pod))
			}
		})
	}
}

func TestAnUnreadableClaimKeepsItsDevice(t *testing.T) {
	newer := func(content []byte) []byte {
		return bytes.Replace(content, []byte(`"version":1`), []byte(`"version":2`), 1)
	}
	truncated := func(content []byte) []byte { return content[:40] }
	for name, tc := range map[string]struct {
		damage func([]byte) []byte
		// noSpec leaves nothing that tells which device the claim has.
		noSpec bool
	}{"newer": {newer, false}, "damaged": {truncated, false}, "damaged, without a spec": {truncated, true}} {
		t.Run(name, func(t *testing.T) {
			d := newDescribed(t, false, unmoved)
			d.prepare("holder", nic0)
			second := d.allocate("second", nic0, "second")
			content, err := os.ReadFile(d.file("holder"))
			d.must(err)
			d.must(os.WriteFile(d.file("holder"), tc.damage(content), 0o600))
			if tc.noSpec {
				d.must(d.removeSpec("holder"))
			}
			d.setRule(unmoved)
			d.expectError(d.try(second), "held by")
			if err := d.try(d.allocate("elsewhere", nic1, "elsewhere")); (err != nil) != tc.noSpec {
				t.Errorf("the other device: %v", err)
			}
			d.must(os.Remove(d.file("holder")))
			d.must(d.try(second))
		})
	}
}

func TestOnlyAnAbandonedClaimIsCollected(t *testing.T) {
	d := newDescribed(t, false, shared)
	all := []string{"abandoned", "running", "starting"}
	for _, name := range all {
		d.prepare(name, nic0)
	}
	d.claims.Delete("abandoned")
	d.claims.Delete("running") // Its pod was deleted by force.
	d.must(d.Collect(t.Context(), "abandoned"))
	if d.hook("abandoned") == nil {
		t.Error("a claim was collected before the runtime had listed its pods")
	}
	d.Sandboxes.Synchronize([]prepared.Sandbox{{ID: "1", PodUID: "running"}})
	for _, name := range all {
		d.must(d.Collect(t.Context(), types.UID(name)))
		_, err := d.Store.Claim(types.UID(name))
		if (err == nil) == (name == "abandoned") || (d.hook(name) != nil) != (err == nil) {
			t.Errorf("claim %s: %v, spec %v", name, err, d.hook(name))
		}
	}
}

// Names and indexes from before a reboot may now be those of other devices.
func TestNoKernelStepIsUndoneAfterAReboot(t *testing.T) {
	d := newDescribed(t, false, dedicated)
	d.prepare("pod", nic0)
	c, err := d.Store.Claim("pod")
	d.must(err)
	c.Attachment = &prepared.Attachment{Sandbox: sandboxOf("pod"), BootID: "an earlier boot", Ready: true, Devices: []prepared.Device{{
		ID: nic0, Interface: prepared.Interface{Mode: v1alpha1.InterfaceMove}, Links: []prepared.Link{{Name: "rdma0"}},
	}}}
	d.must(d.Store.Save(c))
	d.Attacher.BeforeStep = func(name string) {
		if name != "release addresses" {
			t.Fatalf("it runs the step %q", name)
		}
	}
	d.must(d.reconcile("pod"))
	c, err = d.Store.Claim("pod")
	if err != nil || d.Phase(c) != prepared.Waiting {
		t.Errorf("the claim is %+v, %v", c, err)
	}
}
