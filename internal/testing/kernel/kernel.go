//go:build kernel

// Package kernel has what tests on a real kernel share. They run as root in a lab guest (make test-kernel), and
// change its interfaces and RDMA devices.
package kernel

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Try runs a shell script that stops at its first error.
func Try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Sh is Try for a script that must succeed.
func Sh(t testing.TB, script string) string {
	t.Helper()
	out, err := Try(script)
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, out)
	}
	return out
}

// Change runs a script now, and another when the test ends.
func Change(t testing.TB, script, undo string) {
	t.Helper()
	t.Cleanup(func() { Sh(t, undo) })
	Sh(t, script)
}

// Namespace creates a network namespace that lasts until the test ends or deletes it, and returns its path.
func Namespace(t testing.TB, name string) string {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		t.Fatal(err)
	}
	// The kernel refuses a new namespace while it is still deleting a soft device that died with an earlier one.
	created, err := netns.NewNamed(name)
	for deadline := time.Now().Add(time.Minute); errors.Is(err, unix.ENODEV) && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
		created, err = netns.NewNamed(name)
	}
	if err := errors.Join(err, netns.Set(home), home.Close(), created.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { DeleteNamespace(t, name) })
	return "/var/run/netns/" + name
}

// DeleteNamespace does nothing if the namespace is gone already.
func DeleteNamespace(t testing.TB, name string) {
	t.Helper()
	if err := netns.DeleteNamed(name); err != nil && !errors.Is(err, unix.ENOENT) {
		t.Fatal(err)
	}
}

// Exclusive puts the kernel in exclusive netns mode for the test. Call it before Namespace.
func Exclusive(t testing.TB) {
	t.Helper()
	set := func(mode string) {
		// The kernel refuses while any other namespace exists, and it frees deleted ones in the background.
		err := error(unix.EBUSY)
		for deadline := time.Now().Add(time.Minute); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			err = netlink.RdmaSystemSetNetnsMode(mode)
		}
		if err != nil {
			t.Fatalf("set netns mode %s (has a namespace leaked?): %v", mode, err)
		}
	}
	set("exclusive")
	t.Cleanup(func() { set("shared") })
}

// incidental is what may differ after a correct round trip: indexes, carrier and link-local IPv6.
var incidental = regexp.MustCompile(`(?m)^\d+: |NO-CARRIER,|,LOWER_UP| (qdisc|state) \S+| (nodad|tentative|linkdown)|` +
	`\\ +valid_lft.*|.*(fe80:|table local).*`)

// State describes the host's interfaces, addresses, routes and RDMA devices, as iproute2 and the kernel show them.
func State(t testing.TB) string {
	t.Helper()
	cmd := exec.CommandContext(context.Background(), "ip", "-oneline", "-batch", "-")
	cmd.Stdin = strings.NewReader("link\naddress\nroute show table all\nrule\n")
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for line := range strings.Lines(string(out)) {
		line = strings.TrimSpace(incidental.ReplaceAllString(line, ""))
		if line != "" {
			lines = append(lines, line)
		}
	}
	for _, pattern := range []string{
		"/proc/sys/net/ipv4/conf/*/arp_ignore", "/proc/sys/net/ipv4/conf/*/rp_filter",
		"/sys/class/infiniband/*/parent", "/sys/class/infiniband_verbs/*/ibdev",
	} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			content, _ := os.ReadFile(path)
			if strings.HasSuffix(path, "ibdev") { // Hidden devices count too, under any number.
				path = "uverbs"
			}
			lines = append(lines, path+" "+strings.TrimSpace(string(content)))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// ExpectState fails the test unless the host is as it was.
func ExpectState(t testing.TB, before, when string) {
	t.Helper()
	// The kernel empties a deleted namespace in the background.
	diff := cmp.Diff(before, State(t))
	for deadline := time.Now().Add(15 * time.Second); diff != "" && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		diff = cmp.Diff(before, State(t))
	}
	if diff != "" {
		t.Fatalf("the host is not as it was, %s (-before +after):\n%s", when, diff)
	}
}
