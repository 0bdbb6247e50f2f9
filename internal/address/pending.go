package address

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
)

const (
	pendingDir = "releases"
	// pendingFor is how long a release is tried again. A configuration that can never work must not be run for ever.
	pendingFor = 24 * time.Hour
)

type pending struct {
	Lease
	Since time.Time `json:"since"`
}

// ReleaseLater records a lease that may exist and could not be released, so that its pod can end meanwhile.
func (i *IPAM) ReleaseLater(ctx context.Context, l Lease) error {
	unlock, err := i.Store.Lock(ctx, pendingDir)
	if err != nil {
		return err
	}
	defer unlock()
	name := fmt.Sprintf("%x.json", sha256.Sum256([]byte(l.Sandbox.ID+"\x00"+l.Interface)))
	return i.Store.Write(path.Join(pendingDir, name), pending{l, time.Now()})
}

// RetryReleases tries each of those once. It returns an error for each that it gives up on.
func (i *IPAM) RetryReleases(ctx context.Context, now time.Time) error {
	names, err := i.Store.List(pendingDir)
	errs := []error{err}
	for _, name := range names {
		errs = append(errs, i.retry(ctx, name, now))
	}
	return errors.Join(errs...)
}

func (i *IPAM) retry(ctx context.Context, name string, now time.Time) error {
	var p pending
	err := i.Store.Read(name, &p)
	if errors.Is(err, checkpoint.ErrDamaged) {
		return errors.Join(fmt.Errorf("IPAM may still have an address: %w", err), i.Store.Remove(name))
	}
	// Another plugin has dealt with it, or a newer one will.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, checkpoint.ErrNewer) {
		return nil
	}
	if err != nil {
		return err
	}
	// A sandbox that still runs may have taken a lease under the same key since.
	if netns.Exists(p.Sandbox.NetNS) {
		return nil
	}
	err = i.Release(ctx, p.Lease)
	if err != nil && (now.Sub(p.Since) < pendingFor || ctx.Err() != nil) {
		return nil //nolint:nilerr // It is tried again.
	}
	if err != nil {
		err = fmt.Errorf("IPAM may still have an address for %s of pod %s/%s, and has refused to release it for %s: %w",
			p.Interface, p.Sandbox.Namespace, p.Sandbox.Name, pendingFor, err)
	}
	return errors.Join(err, i.Store.Remove(name))
}
