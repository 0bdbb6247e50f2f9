// Package version tells which build of the project is running.
package version

import "runtime/debug"

// Version is set by the linker in release builds.
var Version string

// String returns the linked version or, after `go install`, the module's.
func String() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
