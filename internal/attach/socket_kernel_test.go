//go:build kernel

package attach

import (
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

// The socket must outlive any other rxe device of the pod, and leave no device behind.
func TestOpenSocket(t *testing.T) {
	for name, hasOtherDevice := range map[string]bool{"alone": false, "beside-device": true} {
		t.Run(name, func(t *testing.T) {
			before := kernel.State(t)
			path := kernel.Namespace(t, name)
			runInPod := func(command string) string { return kernel.Sh(t, "ip netns exec "+name+" sh -ec '"+command+"'") }
			if hasOtherDevice {
				runInPod("ip link add other type dummy; rdma link add other type rxe netdev other")
			}
			j := job{
				Attacher: &Attacher{Lock: lockNothing}, sandbox: prepared.Sandbox{ID: name}, netns: path,
				device: &prepared.Device{
					ID: "nic", HostName: "rxe0", Soft: "rxe", Interface: prepared.Interface{Mode: v1alpha1.InterfaceVLAN},
					Links: []prepared.Link{{Name: "rdma0"}},
				},
			}
			for range 2 { // Finish may be called again.
				if err := j.run(t.Context(), j.socketSteps()); err != nil {
					t.Fatal(err)
				}
			}
			if hasOtherDevice {
				runInPod("rdma link delete other")
			}
			if sockets := runInPod("ss -Huln"); !strings.Contains(sockets, "0.0.0.0:4791") {
				t.Errorf("the pod has no socket on port 4791:\n%s", sockets)
			}
			if err := j.closeSocket(t.Context()); err != nil {
				t.Fatal(err)
			}
			kernel.ExpectState(t, before, "after closeSocket")
		})
	}
}
