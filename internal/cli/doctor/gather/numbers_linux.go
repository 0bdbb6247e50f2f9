package gather

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

func deviceNumbers(info fs.FileInfo) (major, minor int64) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	return 0, 0
}
