package attach

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// Only a kernel without configfs may start a pod without its traffic class.
func TestClassifyFsopenError(t *testing.T) {
	for errno, want := range map[unix.Errno]bool{unix.ENODEV: true, unix.ENOSYS: true, unix.EPERM: false, unix.EMFILE: false, unix.ENOENT: false} {
		if got := errors.Is(classifyFsopenError(errno), ErrNoCMConfig); got != want {
			t.Errorf("%v counts as no configfs: got %t, want %t", errno, got, want)
		}
	}
}
