package node

import (
	"fmt"
	"path/filepath"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Live is false for the root of a described host, which has no kernel behind it.
func Live(root string) bool { return filepath.Clean(root) == "/" }

// ScanDevices reads the devices with these IDs as they are now, and waits for no other scan.
func ScanDevices(root string, ids ...string) (*inventory.Host, error) {
	options, err := scanOptions(root)
	if err != nil {
		return nil, err
	}
	return inventory.ScanDevices(root, options, ids...)
}

func (a *Agent) scan() (*inventory.Host, error) {
	options, err := scanOptions(a.options.Root)
	if err != nil {
		return nil, err
	}
	return a.scanner.Scan(options)
}

func scanOptions(root string) (inventory.Options, error) {
	if !Live(root) {
		return inventory.Options{}, nil
	}
	options, err := inventory.LocalOptions()
	if err != nil {
		return options, fmt.Errorf("list the host's addresses and routes: %w", err)
	}
	return options, nil
}
