//go:build !linux

package gather

import "io/fs"

// deviceNumbers knows none: a copy of a Linux host is all that can be examined here.
func deviceNumbers(fs.FileInfo) (major, minor int64) { return 0, 0 }
