// Package netns runs functions inside network namespaces. It changes only the threads that it starts for that.
package netns

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Host is the path of the process's own namespace.
const Host = "/proc/self/ns/net"

// ErrGone means that a network namespace has ended, or cannot be seen from here.
var ErrGone = errors.New("the pod's network namespace does not exist")

// Open keeps a namespace alive until the file is closed.
func Open(path string) (*os.File, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w at %s", ErrGone, path)
	}
	if err != nil {
		return nil, err
	}
	// A runtime unmounts the file before it deletes it.
	var stat unix.Statfs_t
	err = unix.Fstatfs(int(f.Fd()), &stat)
	if err != nil || stat.Type != unix.NSFS_MAGIC {
		return nil, errors.Join(fmt.Errorf("%w at %s", ErrGone, path), err, f.Close())
	}
	return f, nil
}

// Path leads this process to the namespace of an open file, also after the runtime has removed its own path.
func Path(ns *os.File) string { return fmt.Sprint("/proc/self/fd/", ns.Fd()) }

// Exists tells whether there is still a namespace at a path.
func Exists(path string) bool {
	return !errors.Is(WithFD(path, func(int) error { return nil }), ErrGone)
}

// WithFD calls f with a descriptor of a namespace.
func WithFD(path string, f func(fd int) error) error {
	ns, err := Open(path)
	if err != nil {
		return err
	}
	defer ns.Close()
	return f(int(ns.Fd()))
}

// Do runs f in a network namespace. Netlink sockets and /proc/sys/net follow the calling thread, and so does the
// kernel's idea of where an RDMA device moves from. f must not start goroutines.
func Do(path string, f func() error) error {
	return WithFD(path, func(fd int) error {
		return visit(func() error {
			if err := unix.Setns(fd, unix.CLONE_NEWNET); err != nil {
				return fmt.Errorf("enter %s: %w", path, err)
			}
			return f()
		})
	})
}

// DoIfExists is for undoing: the kernel has emptied a namespace that is gone, or soon will.
func DoIfExists(path string, f func() error) error {
	err := Do(path, f)
	if errors.Is(err, ErrGone) {
		return nil
	}
	return err
}

// Look is Do, with /sys showing that namespace's devices. That sysfs is read-only.
func Look(path string, f func() error) error {
	return Do(path, func() error { return withOwnSysfs(f) })
}

// lookInNew is Look for a namespace that ends when f returns.
func lookInNew(f func() error) error {
	return visit(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		return withOwnSysfs(f)
	})
}

// withOwnSysfs gives the thread mounts of its own, since a sysfs mount shows the namespace of whoever mounted it.
func withOwnSysfs(f func() error) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("unshare mounts: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach mounts: %w", err)
	}
	if err := unix.Mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("mount the namespace's sysfs: %w", err)
	}
	return f()
}

// visit runs f on a thread that may change its network namespace.
func visit(f func() error) error {
	return onOwnThread(func() error {
		home, err := Open("/proc/thread-self/ns/net")
		if err != nil {
			return err
		}
		defer home.Close()
		// Leave at once: the thread's exit comes later, and would keep the namespace alive until then.
		return errors.Join(f(), unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	})
}

// onOwnThread runs f on a thread that ends with it. That must not be the main thread, which Go never ends and which
// /proc/self describes.
func onOwnThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			result <- f()
			return
		}
		defer runtime.UnlockOSThread()
		result <- onOwnThread(f)
	}()
	return <-result
}
