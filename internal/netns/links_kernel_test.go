//go:build kernel

package netns

import (
	"errors"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

func TestLookupsAskAboutNoVF(t *testing.T) {
	kernel.Change(t, "lab-vfs pf0 2", "lab-vfs pf0 0")
	theirs, err := netlink.LinkByName("pf0") //nolint:forbidigo // It shows that there are VFs to ask about.
	if err != nil || len(theirs.Attrs().Vfs) != 2 {
		t.Fatalf("the library finds %v, %v", theirs, err)
	}
	all, listErr := Links()
	byName, nameErr := LinkByName("pf0")
	byIndex, indexErr := LinkByIndex(theirs.Attrs().Index)
	if err := errors.Join(listErr, nameErr, indexErr); err != nil {
		t.Fatal(err)
	}
	listed := all[slices.IndexFunc(all, func(l netlink.Link) bool { return l.Attrs().Name == "pf0" })]
	for _, link := range []netlink.Link{listed, byName, byIndex} {
		if a := link.Attrs(); len(a.Vfs) > 0 || a.Name != "pf0" || a.ParentDev != theirs.Attrs().ParentDev {
			t.Errorf("got %+v", a)
		}
	}
	if _, err := LinkByName("nonesuch"); !errors.Is(err, unix.ENODEV) {
		t.Errorf("a missing interface gives %v", err)
	}
}
