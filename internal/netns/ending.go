package netns

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// In shared netns mode the kernel keeps a copy of each RDMA device in every network namespace. Deleting a device
// removes the copies without holding their namespaces, and the kernel panics if one of those ends in the middle of its
// turn (seen on Linux 7.3: kobject_uevent_env, under disable_device). rxe's 1,024 GIDs make that turn a long one.

// ErrEnding means that a deletion was put off, since it could not be made safe in time.
var ErrEnding = errors.New("the kernel has not finished with the network namespaces that were deleted")

// turn admits one goroutine that ends a namespace of its own.
var turn = make(chan struct{}, 1)

// endingTimeout bounds the wait for the kernel in one turn.
const endingTimeout = 30 * time.Second

// WhileNoneEnds runs f when no namespace is ending, and keeps those of the node's pods alive until it returns.
//
// The context only bounds the wait for a turn. In a long queue each caller gets its turn with little time left. If it
// then gave up, it would only have added a namespace to the kernel's work, and no caller would ever finish.
func WhileNoneEnds(ctx context.Context, f func() error) error {
	if ctx.Err() != nil {
		return ErrEnding
	}
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return ErrEnding
	}
	// A namespace that the runtime has let go of may still be open in this process, for another pod's steps.
	for _, pattern := range []string{"/var/run/netns/*", "/proc/self/fd/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			// O_PATH holds a namespace, and does nothing to any other file.
			ns, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
			if err == nil {
				defer unix.Close(ns)
			}
		}
	}
	if err := awaitEnding(); err != nil {
		return err
	}
	return f()
}

// LookInNew is Look for a new namespace, which has no interface and ends when f returns.
func LookInNew(f func() error) error {
	turn <- struct{}{}
	defer func() { <-turn }()
	return lookInNew(f)
}

// awaitEnding ends a namespace of its own, and waits for that one's loopback interface to go. The kernel ends
// namespaces in order, and takes their RDMA devices before their interfaces.
func awaitEnding() error {
	deadline := time.Now().Add(endingTimeout)
	var interfaces *os.File
	defer func() { _ = interfaces.Close() }() // It was only read, or never opened.
	for pause := 5 * time.Millisecond; time.Now().Before(deadline); pause = min(pause+pause/4, 250*time.Millisecond) {
		if interfaces == nil {
			err := lookInNew(func() (err error) {
				interfaces, err = os.Open("/sys/class/net") // sysfs does not keep a namespace alive.
				return err
			})
			// The kernel refuses a new namespace while a soft device has lost its interface and is yet to be deleted.
			if err != nil && !errors.Is(err, unix.ENODEV) {
				return fmt.Errorf("%w: %w", ErrEnding, err)
			}
		} else if unix.Fstatat(int(interfaces.Fd()), "lo", new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) != nil {
			return nil
		}
		time.Sleep(pause)
	}
	return ErrEnding
}
