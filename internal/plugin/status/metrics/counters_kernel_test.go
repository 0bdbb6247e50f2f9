//go:build kernel

package metrics

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

func TestANodeThatIsAContainerHasTheDriversCounters(t *testing.T) {
	kernel.Change(t, "ip link add counted up type veth peer name counted-peer", "ip link delete counted")
	kernel.Sh(t, "ip link set counted-peer up; ip address add 10.31.0.1/24 dev counted")
	kernel.Change(t, "rdma link add rxe_counted type rxe netdev counted", "rdma link delete rxe_counted")
	const pingPong = "ibv_rc_pingpong -d rxe_counted -g 1 -n 20"
	kernel.Sh(t, fmt.Sprintf("%s & until ss -Hltn | grep -q :18515; do sleep 0.1; done; %[1]s 10.31.0.1; wait $!", pingPong))

	onHost := ReadCounters("/", "rxe_counted", 1)
	if packets, _ := onHost.total(transmitPackets); packets < 40 {
		t.Fatalf("the host counts %v packets of 40 messages", packets)
	}
	driversOwn := maps.Clone(onHost)
	maps.DeleteFunc(driversOwn, func(file string, _ uint64) bool { return !strings.HasPrefix(file, "hw_counters/") })
	err := netns.Look(kernel.Namespace(t, "node"), func() error {
		onNode := ReadCounters("/", "rxe_counted", 1)
		if diff := cmp.Diff(driversOwn, onNode); diff != "" {
			t.Errorf("-host +node:\n%s", diff)
		}
		want, _ := onHost.total(transmitPackets)
		if got, _ := onNode.total(transmitPackets); got != want {
			t.Errorf("the node counts %v packets, and the host %v", got, want)
		}
		for what, counters := range map[string]Counters{
			"a device that is gone":         ReadCounters("/", "rxe_gone", 1),
			"a port that it lacks":          ReadCounters("/", "rxe_counted", 2),
			"a namesake under another root": ReadCounters(os.TempDir(), "rxe_counted", 1),
		} {
			if len(counters) > 0 {
				t.Errorf("%s has %v", what, counters)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
