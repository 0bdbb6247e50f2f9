//go:build kernel

package attach

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Each node is a network namespace, in which this test runs again. Both have a veth named fabric, and one has a VF.
func TestNodesThatAreContainers(t *testing.T) {
	if netdevs := os.Getenv("NODE_NETDEVS"); netdevs != "" {
		for _, netdev := range strings.Fields(netdevs) {
			lendToAPodThatEnds(t, netdev)
		}
		return
	}
	if nodeNamespace != 0 {
		t.Fatal("the initial namespace is taken for a container's")
	}
	kernel.Change(t, "lab-vfs pf0 1", "lab-vfs pf0 0")
	for _, node := range []struct{ name, netdevs string }{{"a", "fabric"}, {"b", "fabric pf0v0"}} {
		kernel.Namespace(t, node.name)
		kernel.Change(t, fmt.Sprintf("ip link add %[1]s-peer up type veth peer name fabric netns %[1]s", node.name), "ip link delete "+node.name+"-peer")
		if node.name == "b" {
			kernel.Sh(t, "ip link set pf0v0 netns b")
		}
		kernel.Sh(t, fmt.Sprintf("NODE_NETDEVS='%s' ip netns exec %s %s -test.run='^%s$'", node.netdevs, node.name, os.Args[0], t.Name()))
	}
}

func lendToAPodThatEnds(t *testing.T, netdev string) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(netdev, ": ", err)
		}
	}
	kernel.Sh(t, fmt.Sprintf("ip address add 10.30.%d.1/24 dev %s; ip link set %[2]s up", len(netdev), netdev))
	kernel.Sh(t, fmt.Sprintf("rdma link add %s type rxe netdev %s", SoftName("net-"+netdev+"-rxe"), netdev))
	host, err := inventory.Scan("/", inventory.Options{})
	must(err)
	want := prepared.Want{Interface: prepared.Interface{Mode: v1alpha1.InterfaceMove}}
	for _, d := range host.Devices {
		if d.Name == SoftName("net-"+netdev+"-rxe") {
			want.Device = d
		} else if d.Name != SoftName("net-fabric-rxe") {
			t.Errorf("the node takes %s for its own", d.Name)
		}
	}
	before := kernel.State(t)

	at := &Attacher{Lock: lockNothing, PinDir: t.TempDir(), GaveUp: must}
	a, err := at.NewAttachment(prepared.Sandbox{ID: "pod", NetNS: kernel.Namespace(t, "pod")}, "boot", []prepared.Want{want}, planOneLink(want))
	must(err)
	must(at.Create(t.Context(), a))
	must(at.Configure(t.Context(), a, planOneLink(want)))
	kernel.DeleteNamespace(t, "pod")
	time.Sleep(2 * time.Second) // Without its pin, the namespace would be empty by now.
	must(at.Detach(t.Context(), a, a.Sandbox.NetNS))
	kernel.ExpectState(t, before, "after "+netdev+" was in a pod that ended first")
	if pins, _ := filepath.Glob(at.PinDir + "/*"); len(pins) > 0 {
		t.Errorf("%v is left", pins)
	}
}
