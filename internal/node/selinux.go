package node

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

const selinuxAttribute = "security.selinux"

// LabelForContainers gives the file at path the SELinux type that all containers may read. Runtimes relabel the mounts
// of a pod's spec, but not those of CDI. It does nothing on a host whose files have no label.
func LabelForContainers(path string) error {
	buffer := make([]byte, 4096)
	size, err := unix.Getxattr(path, selinuxAttribute, buffer)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the SELinux label of %s: %w", path, err)
	}
	// A label is user:role:type:level. A kernel that has loaded no policy gives a single word.
	current := strings.TrimRight(string(buffer[:size]), "\x00")
	fields := strings.SplitN(current, ":", 4)
	if len(fields) < 4 {
		return nil
	}
	label := fields[0] + ":" + fields[1] + ":container_file_t:s0"
	if label == current {
		return nil
	}
	// EINVAL means that the host's policy has no such type, so it is not the policy that hides the file.
	if err := unix.Setxattr(path, selinuxAttribute, []byte(label), 0); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("set the SELinux label of %s to %s: %w", path, label, err)
	}
	return nil
}
