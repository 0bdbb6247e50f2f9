package provision

import (
	"runtime"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestAChangeWaitsForAPodsChildInterface(t *testing.T) {
	d := newDescribed(t)
	d.want(2, sriov.Keep, 2, "")
	d.card.children = map[string]string{"ib0v1": "net1 in network namespace pod"}
	d.want(0, sriov.Wait, 2, "VF 1 (0000:9d:01.1) has the child interface net1 in network namespace pod")
	d.card.children = nil
	d.want(0, sriov.Keep, 0, "")
}

func TestTheHostsStorageOnThePFHoldsUpAllButAReboot(t *testing.T) {
	d := newDescribed(t)
	d.want(1, sriov.Keep, 1, "")
	d.card.kernelUser = "nvme_rdma"
	d.want(2, sriov.Wait, 1, "the PF is in use: nvme_rdma")
	d.card.reboot("second")
	d.restart()
	d.want(1, sriov.Keep, 1, "")
}

func TestVFsComeOnceThePFIsUp(t *testing.T) {
	d := newDescribed(t)
	d.card.update(func(m *testhost.Machine) { m.Netdev("ib0").Down = true })
	d.want(1, sriov.Refuse, 0, "is set down")
	d.card.update(func(m *testhost.Machine) { m.Netdev("ib0").Down = false })
	d.want(1, sriov.Keep, 1, "")
}

func TestVFsWithoutAnyIdentityAreNotThePlugins(t *testing.T) {
	d := newDescribed(t)
	d.want(2, sriov.Keep, 2, "")
	for _, write := range [][2]string{{numVFs, "0"}, {autoprobe, "0"}, {numVFs, "2"}} {
		must(t, d.card.Write(write[0], write[1]))
	}
	d.want(3, sriov.Refuse, 2, "something else has replaced")
}

func TestAResumeThatFailsSparesVFsInUse(t *testing.T) {
	d := newDescribed(t)
	d.BeforeStep = func(name string) {
		if name == "probe VF 1" {
			runtime.Goexit()
		}
	}
	must(t, d.setPolicy(wanting("ib0", 2)))
	for range 2 {
		_, err := d.syncOnce()
		must(t, err)
		d.pass.Now = d.pass.Now.Add(withdrawTime)
	}
	d.card.fail, d.card.user = "drivers_probe", "NFS"
	d.restart()
	d.want(2, sriov.Refuse, 2, "the VFs stay because VF 0 (0000:9d:01.0) is in use: NFS")
	if d.pass.Withheld[cardAddress] == "" {
		t.Error("the unfinished VFs are offered")
	}
	d.card.user = ""
	d.restart()
	d.want(2, sriov.Refuse, 0, "the change failed")
}

// Another plugin on the node may not have seen the offers go.
func TestAClaimThatComesAfterTheDecisionStopsTheChange(t *testing.T) {
	d := newDescribed(t)
	for _, tc := range []struct{ from, to int }{{0, 2}, {2, 0}} {
		var release func()
		d.BeforeStep = func(string) { release, d.BeforeStep = d.hold(), nil }
		d.want(tc.to, sriov.Wait, tc.from, "claim team/job holds")
		release()
		d.want(tc.to, sriov.Keep, tc.to, "")
	}
}
