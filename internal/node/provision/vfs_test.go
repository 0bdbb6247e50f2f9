package provision

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// described is a plugin on a card.
type described struct {
	*testing.T
	*plugin
	card *card
	dir  string
}

func newDescribed(t *testing.T) *described {
	d := &described{T: t, card: newCard(t), dir: t.TempDir()}
	d.restart()
	return d
}

func (d *described) restart() {
	var err error
	d.plugin, err = newPlugin(d.card.Root, d.dir, d.card)
	must(d.T, err)
}

func (d *described) want(count int, action sriov.Action, current int, reason string) {
	d.Helper()
	expect(d.T, d.apply(d.T, wanting("ib0", count)), action, current, reason)
	if len(d.card.vfs) != current {
		d.Fatalf("the PF has %d VFs, want %d", len(d.card.vfs), current)
	}
}

// expectWorking asserts that the node offers this many healthy VFs, each with its own GUID.
func (d *described) expectWorking(count int) {
	d.Helper()
	plan := offer.Build(offer.Input{Host: d.card.Scan()})
	if len(plan.Devices) != count+1 || d.card.autoprobe != "1" {
		d.Fatalf("%d devices and autoprobe %s, want the PF, %d VFs and 1", len(plan.Devices), d.card.autoprobe, count)
	}
	for i, s := range plan.Devices[1:] {
		guid := hex.EncodeToString(sriov.Identity(cardGUID, i, true))
		if !s.Offered || s.Fault != "" || strings.ReplaceAll(s.Device.NodeGUID, ":", "") != guid || d.card.settings[i].portGUID != guid {
			d.Errorf("VF %d: offered %t, fault %q, node GUID %s, %+v; want %s", i, s.Offered, s.Fault, s.Device.NodeGUID, d.card.settings[i], guid)
		}
	}
}

// hold prepares a claim for the last device that is offered.
func (d *described) hold() (release func()) {
	offers := offer.Build(offer.Input{Host: d.card.Scan()}).Offers
	c := &prepared.Claim{UID: "uid", Namespace: "team", Name: "job", Allocations: []prepared.Allocation{{Offer: offers[len(offers)-1]}}}
	must(d.T, d.Store.Save(c))
	return func() { must(d.T, d.Store.Delete(c.UID)) }
}

func TestInfiniBandVFsGetGUIDsBeforeTheirDriver(t *testing.T) {
	d := newDescribed(t)
	for _, count := range []int{2, 3, 0, 1} {
		d.want(count, sriov.Keep, count, "")
		d.expectWorking(count)
	}
}

func TestVFsByHandThatInheritTheGUIDsAreNotThePlugins(t *testing.T) {
	d := newDescribed(t)
	d.want(2, sriov.Keep, 2, "")
	d.want(0, sriov.Keep, 0, "")
	must(t, d.card.Write(numVFs, "2"))
	d.expectWorking(2)
	d.restart()
	d.want(1, sriov.Refuse, 2, "someone else made")
	d.apply(t, wanting("ib0", 0))
	d.expectWorking(2)
}

func TestOffersAreWithdrawnBeforeAChange(t *testing.T) {
	d := newDescribed(t)
	must(t, d.setPolicy(wanting("ib0", 1)))
	pass := func(changed bool, when string) {
		t.Helper()
		out, err := d.syncOnce()
		if err != nil || out.Changed != changed || d.pass.Withheld[cardAddress] == "" {
			t.Fatalf("%s: %+v, %v", when, out, err)
		}
	}
	pass(false, "at first")
	pass(false, "before the scheduler can know")
	d.pass.Now, d.pass.Withheld = d.pass.Now.Add(withdrawTime), nil
	pass(false, "while the offers are still published")
	d.pass.Leader = false
	pass(false, "in the plugin that does not lead")
	d.pass.Leader = true
	pass(true, "when all is ready")

	d.pass.Policy = &policy.Policy{}
	pass(false, "when the policy has been deleted")
	d.pass.Now = d.pass.Now.Add(withdrawTime)
	pass(false, "while the plugin may be about to be uninstalled")
	d.pass.Now = d.pass.Now.Add(orphanTime)
	pass(true, "when it has not been")
}

func TestAChangeWaitsForUsers(t *testing.T) {
	d := newDescribed(t)
	release := d.hold()
	d.want(2, sriov.Wait, 0, "claim team/job holds the PF")
	release()
	d.want(2, sriov.Keep, 2, "")
	release = d.hold()
	d.want(3, sriov.Wait, 2, "claim team/job holds VF 1")
	must(t, os.WriteFile(filepath.Join(d.dir, "claims/uid.json"), []byte("{"), 0o600))
	d.want(3, sriov.Wait, 2, "checkpoint cannot be read")
	release()
	d.card.update(func(m *testhost.Machine) { m.Hold("mlx5_1") })
	d.want(3, sriov.Wait, 2, "VF 0 (0000:9d:01.0) is in another network namespace")
	d.card.update(func(m *testhost.Machine) {
		m.Release("mlx5_1")
		d.card.vfs[1].Driver, d.card.vfs[1].Netdevs, d.card.vfs[1].Devices = "mlx5_vfio_pci", nil, nil
		delete(m.Files, d.card.vfs[1].Dir()+"/infiniband/mlx5_2/node_guid")
	})
	d.want(0, sriov.Wait, 2, "VF 1 (0000:9d:01.1) is bound to mlx5_vfio_pci")
	d.card.update(func(*testhost.Machine) { d.card.vfs[1].Driver = "" })
	d.want(2, sriov.Refuse, 2, "no driver has taken VF 1")
	d.card.user = "NFS"
	d.want(3, sriov.Wait, 2, "VF 0 (0000:9d:01.0) is in use: NFS")
	d.card.user = ""
	d.want(3, sriov.Keep, 3, "")
}

func TestVFsComeBackInTheFirstPassAfterAReboot(t *testing.T) {
	d := newDescribed(t)
	d.want(3, sriov.Keep, 3, "")
	release := d.hold()
	d.want(1, sriov.Wait, 3, "holds VF 2")
	d.card.reboot("second")
	d.restart()
	must(t, d.setPolicy(wanting("ib0", 1)))
	_, err := d.syncOnce()
	must(t, err)
	d.expectWorking(3)
	d.want(1, sriov.Wait, 3, "holds VF 2")
	release()
	d.want(1, sriov.Keep, 1, "")
}

func TestVFsAreKnownWithoutTheirRecord(t *testing.T) {
	d := newDescribed(t)
	d.want(2, sriov.Keep, 2, "")
	record := filepath.Join(d.dir, "vfs", cardAddress+".json")
	must(t, os.WriteFile(record, []byte("{"), 0o600))
	_, err := d.syncOnce()
	if err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("got %v for a damaged record", err)
	}
	d.want(2, sriov.Keep, 2, "")
	must(t, os.Remove(record))
	d.want(1, sriov.Keep, 1, "")
}

func TestAFailedChangeLeavesThePFAsItWas(t *testing.T) {
	d := newDescribed(t)
	for _, fail := range []string{autoprobe, numVFs, "node GUID", "port GUID", "link state", "drivers_probe"} {
		d.card.fail = fail
		d.restart()
		d.want(1, sriov.Refuse, 0, "the change failed")
		d.expectWorking(0)
	}
	d.card.fail, d.card.room = "", 2
	d.want(2, sriov.Keep, 2, "")
	d.card.writes = 0
	d.want(3, sriov.Refuse, 2, "set sriov_numvfs to 3: cannot allocate memory")
	d.want(3, sriov.Refuse, 2, "cannot allocate memory")
	d.expectWorking(2)
	if d.card.writes != 2*maxTries {
		t.Errorf("the count changed %d times, want twice in each of %d tries", d.card.writes, maxTries)
	}
}

// The kernel test does the same to a real process, on Ethernet.
func TestInfiniBandStoppedAtEveryStep(t *testing.T) {
	d := newDescribed(t)
	stops := 0
	for stopped := true; stopped; stops++ {
		d.want(1, sriov.Keep, 1, "")
		clear(d.card.settings)
		left := stops
		d.BeforeStep = func(string) {
			left--
			if left < 0 {
				runtime.Goexit()
			}
		}
		must(t, d.setPolicy(wanting("ib0", 2)))
		for range 2 {
			_, err := d.syncOnce()
			must(t, err)
			d.pass.Now = d.pass.Now.Add(withdrawTime)
		}
		stopped = left < 0
		d.restart()
		d.want(2, sriov.Keep, 2, "")
		d.expectWorking(2)
	}
	if stops != 13 {
		t.Errorf("stopped before %d steps, want 12", stops-1)
	}
}
