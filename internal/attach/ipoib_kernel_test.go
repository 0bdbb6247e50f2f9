//go:build kernel

package attach

import (
	"context"
	"errors"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

// In a long queue a claim gets one turn before its time is up, and nothing records that turn.
func TestOneTurnServesAllOfAPodsIPoIBChildren(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	children := 0
	at := &Attacher{BeforeStep: func(name string) {
		if name == "delete interface" {
			children++
		}
		if children > 1 {
			cancel()
		}
	}}
	a := &prepared.Attachment{}
	for _, name := range []string{"rdma0", "rdma1", "rdma2"} {
		a.Devices = append(a.Devices, prepared.Device{
			Interface: prepared.Interface{Mode: v1alpha1.InterfaceIPoIB},
			Links:     []prepared.Link{{Name: name}},
		})
	}
	err := at.Detach(ctx, a, "/var/run/netns/gone")
	if err != nil || children != 3 {
		t.Fatalf("looked for %d children of 3: %v", children, err)
	}
}

func TestASweepPassesOverWhatAnotherHasDeleted(t *testing.T) {
	listed := func(name string) netlink.Link {
		link, err := netns.LinkByName(name)
		if err != nil {
			t.Fatal(err)
		}
		return link
	}
	before := kernel.State(t)
	kernel.Sh(t, "ip link add child0 type dummy; ip link add child1 type dummy")
	links := []netlink.Link{listed("child0"), listed("child1")}
	kernel.Sh(t, "ip link delete child0")
	if err := deleteLinks(links); err != nil {
		t.Error(err)
	}
	kernel.ExpectState(t, before, "after the sweep")

	if err := deleteLinks([]netlink.Link{listed("lo")}); !errors.Is(err, unix.EOPNOTSUPP) {
		t.Errorf("a refusal was not reported: %v", err)
	}
}
