package inventory

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// readAttribute reads a sysfs attribute in three system calls. Package os would need seven, since it registers each
// file with the poller, and a scan reads thousands.
func readAttribute(dir, name string) (string, error) {
	path := dir + "/" + name
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	for errors.Is(err, syscall.EINTR) {
		fd, err = syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	}
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer syscall.Close(fd)
	var buf [512]byte
	n, err := syscall.Read(fd, buf[:])
	for errors.Is(err, syscall.EINTR) {
		n, err = syscall.Read(fd, buf[:])
	}
	if err != nil {
		return "", &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return strings.TrimSpace(string(buf[:n])), nil
}

// text reads an optional attribute. Many give EINVAL or EOPNOTSUPP where they do not apply, so any error means "".
func text(dir, name string) string {
	value, _ := readAttribute(dir, name)
	return value
}

// number reads an optional decimal attribute.
func number(dir, name string, otherwise int) int {
	n, err := strconv.Atoi(text(dir, name))
	if err != nil {
		return otherwise
	}
	return n
}

// leadingNumber parses the start of a value such as "2.5 Gb/sec (1X SDR)". It gives 0 for "Unknown".
func leadingNumber(value string) float64 {
	first, _, _ := strings.Cut(value, " ")
	if n, err := strconv.ParseFloat(first, 64); err == nil && n > 0 && n < 1e9 {
		return n
	}
	return 0
}

func readNames(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	slices.SortFunc(names, compareNames)
	return names, err
}

// list gives the entries of an optional directory, in natural order.
func list(dir string) []string {
	names, _ := readNames(dir)
	return names
}

// compareNames puts mlx5_2 before mlx5_10, and PCI domain 10000 after ffff.
func compareNames(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// follow gives the target of a link, or "" if there is none. Sysfs links are relative and never lead through other
// links, so one system call is enough, provided that dir is itself free of links.
func follow(dir, name string) string {
	target, err := os.Readlink(dir + "/" + name)
	if err != nil {
		return ""
	}
	if filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(dir, target)
}

// linkName gives the last element of a link's target.
func linkName(dir, name string) string {
	if target := follow(dir, name); target != "" {
		return filepath.Base(target)
	}
	return ""
}

// locate finds an entry of a directory under /sys/class: where it really is, and the device that it belongs to.
func locate(class, name string) (dir, parent string) {
	dir = follow(class, name)
	if dir != "" && filepath.Base(filepath.Dir(dir)) == filepath.Base(class) {
		return dir, filepath.Dir(filepath.Dir(dir))
	}
	// A copy of sysfs may have a directory in place of the link.
	dir = cmp.Or(dir, class+"/"+name)
	return dir, follow(dir, "device")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
