//go:build kernel

package node

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// The guest has no SELinux policy, so its kernel stores any label that root sets.
func TestLabelForContainers(t *testing.T) {
	for before, want := range map[string]string{
		"system_u:object_r:container_var_lib_t:s0\x00": "system_u:object_r:container_file_t:s0",
		"system_u:object_r:container_file_t:s0:c1,c2":  "system_u:object_r:container_file_t:s0",
		"unlabeled": "unlabeled",
		"":          "",
	} {
		path := filepath.Join(t.TempDir(), "file")
		err := os.WriteFile(path, nil, 0o600)
		if before != "" {
			err = errors.Join(err, unix.Setxattr(path, selinuxAttribute, []byte(before), 0))
		}
		if err := errors.Join(err, LabelForContainers(path)); err != nil {
			t.Fatal(err)
		}
		buffer := make([]byte, 100)
		size, _ := unix.Getxattr(path, selinuxAttribute, buffer) // It fails for a file without a label.
		if got := string(buffer[:max(size, 0)]); got != want {
			t.Errorf("a file with the label %q has %q, want %q", before, got, want)
		}
	}
}
