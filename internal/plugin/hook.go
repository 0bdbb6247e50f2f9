package plugin

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
)

// installHook copies rdma-hook to the host, where the container runtime runs it, and returns its path there.
func installHook(ctx context.Context, o Options, store *checkpoint.Store) (string, error) {
	program, err := os.ReadFile(o.HookSource)
	if err != nil {
		return "", fmt.Errorf("read the CDI hook (set --hook to the path of rdma-hook): %w", err)
	}
	unlock, err := store.Lock(ctx, "hook")
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(cmp.Or(o.HookDir, o.DataDir()), "rdma-hook")
	installed, _ := os.ReadFile(path) // One that cannot be read is written again.
	if !bytes.Equal(installed, program) {
		if err := node.WriteFile(path, program, 0o755); err != nil {
			return "", err
		}
	}
	if err := unix.Access(path, unix.X_OK); err != nil {
		return "", fmt.Errorf("the container runtime could not run %s (%w): if its file system is mounted noexec, "+
			"set the chart's hookDir (--hook-dir) to a host directory that is not", path, err)
	}
	return path, nil
}
