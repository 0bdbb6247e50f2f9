//go:build !linux

package inventory

import (
	"errors"
	"net/netip"
)

var errNotLinux = errors.New("only a Linux host can be scanned live")

// LocalAddresses returns the addresses in the caller's network namespace, by interface name.
func LocalAddresses() (map[string][]netip.Prefix, error) { return nil, errNotLinux }

// LocalOptions returns the options for scanning the host whose network namespace the caller is in.
func LocalOptions() (Options, error) { return Options{}, errNotLinux }
