package fabric

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func without(m *testhost.Machine, address string) *testhost.Machine {
	m.Remove(address)
	return m
}

func chosen(t *testing.T, choice Choice, machines ...*testhost.Machine) []Target {
	t.Helper()
	targets, err := Choose(t.Context(), *clusterOf(t, machines...), choice)
	if err != nil {
		t.Fatal(err)
	}
	return targets
}

func TestALostNICIsNotTested(t *testing.T) {
	const borrows = "it borrows another rail's NIC, where other nodes have one for it" + lostNIC
	dell, p5 := testhost.DellH100(), testhost.P5()
	noFirst, noSixth := without(testhost.DellH100(), "0000:14:00.0"), without(testhost.DellH100(), "0000:3c:00.0")
	for name, c := range map[string]struct {
		machines []*testhost.Machine
		want     []string
	}{
		"a later rail borrows":    {[]*testhost.Machine{dell, dell, noSixth}, []string{"c rail 5: " + borrows}},
		"an earlier rail borrows": {[]*testhost.Machine{noFirst, dell, dell}, []string{"a rail 0: " + borrows}},
		"no node is whole": {[]*testhost.Machine{noFirst, noSixth},
			[]string{"a rail 0: " + borrows, "a rail 5: " + noPeer, "b rail 0: " + noPeer, "b rail 5: " + borrows}},
		"a wide rail": {[]*testhost.Machine{p5, p5, without(testhost.P5(), "0000:54:00.0")},
			[]string{"c rail 1: it has 3 of the 4 NICs that it has on other nodes" + lostNIC}},
	} {
		var got []string
		for _, target := range chosen(t, Choice{}, c.machines...) {
			if target.Skip != "" {
				got = append(got, target.Node+" "+target.Name+": "+target.Skip)
			}
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// On these machines several NICs are equally near to a GPU, so the loss of one moves others.
func TestALostNICPutsNoOtherInAWrongRing(t *testing.T) {
	for lost, c := range map[string]struct {
		model func() *testhost.Machine
		class string
	}{
		"0000:10:1b.0": {testhost.P4d, railClass},
		"0101:00:00.0": {testhost.Azure, railClass},
		"0000:01:00.0": {testhost.GB200, railClass},
		"0000:14:00.0": {func() *testhost.Machine { return testhost.Switched(4) }, singleClass},
	} {
		whole := c.model()
		rings, skipped := map[string]string{}, 0
		for _, target := range chosen(t, Choice{Class: c.class}, whole, whole, without(c.model(), lost)) {
			nic := target.offer.nic()
			switch {
			case target.Node != "c" && target.Skip == "":
				rings[nic] = target.Ring.Name
			case target.Node == "c" && target.Skip != "":
				skipped++
			case target.Node != "c" || nic != "" && target.Ring.Name != rings[nic]:
				t.Errorf("without %s, %s %s is in %s: %s", lost, target.Node, target.Name, target.Ring.Name, target.Skip)
			}
		}
		if skipped == 0 {
			t.Errorf("a node without %s can pass", lost)
		}
	}
}

func TestASharedNICIsInTheRingOfItsNearestGPU(t *testing.T) {
	short := without(testhost.Switched(4), testhost.Address(0x14))
	clusterOf(t, short, short).expect(t, Choice{},
		"a rail 0 in rail 1", "a rail 1", "a rail 2", "a rail 3", "b rail 0 in rail 1", "b rail 1", "b rail 2", "b rail 3")
}

func TestAShortNodeWithOtherAddresses(t *testing.T) {
	c := clusterOf(t, withoutGPUs(), withoutGPUs(), without(withoutGPUs(), testhost.Address(0x14)))
	c.each("c", "single", func(_ string, o offer) { o.set(v1alpha1.AttributePCIAddress, "abcd:00:02.0") })
	c.expect(t, Choice{}, "a nic 0", "a nic 1", "b nic 0", "b nic 1", "c nic 0: its node has fewer NICs", "c: it offers 1 of the 2 NICs")
}

func TestOneLargerNodeMakesNoOtherShort(t *testing.T) {
	small, narrow := without(withoutGPUs(), testhost.Address(0x1c)), without(testhost.P5(), "0000:54:00.0")
	for _, machines := range [][]*testhost.Machine{{small, small, withoutGPUs()}, {narrow, narrow, testhost.P5()}} {
		for _, target := range chosen(t, Choice{}, machines...) {
			if target.Node != "c" && target.Skip != "" {
				t.Errorf("%s %s: %s", target.Node, target.Name, target.Skip)
			}
		}
	}
}

func TestAnotherModelIsNotShort(t *testing.T) {
	small := without(withoutGPUs(), testhost.Address(0x1c))
	small.Function(testhost.Address(0x14)).ID = "15b3:101d"
	got := fmt.Sprint(chosen(t, Choice{}, withoutGPUs(), withoutGPUs(), small))
	if strings.Contains(got, "other nodes") {
		t.Error(got)
	}
}
