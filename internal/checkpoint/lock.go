package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// localLock queues this process's waiters, so that only one of them polls for the other process.
type localLock struct {
	turn  chan struct{}
	users int
}

// Lock takes a named lock, against other goroutines and other processes. The kernel frees it if the process dies.
//
// Each name is one byte of a single file. So there is no lock file per claim, whose removal would race with its use.
func (s *Store) Lock(ctx context.Context, name string) (unlock func(), err error) {
	s.mu.Lock()
	local := s.locks[name]
	if local == nil {
		local = &localLock{turn: make(chan struct{}, 1)}
		s.locks[name] = local
	}
	local.users++
	s.mu.Unlock()
	leave := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		local.users--
		if local.users == 0 {
			delete(s.locks, name)
		}
	}
	select {
	case local.turn <- struct{}{}:
	case <-ctx.Done():
		leave()
		return nil, fmt.Errorf("wait for earlier work on %s: %w", name, context.Cause(ctx))
	}
	file, err := s.lockByte(ctx, name, unix.F_WRLCK)
	unlock = func() {
		_ = file.Close() // Nothing was written, and a nil file is fine.
		<-local.turn
		leave()
	}
	if err != nil {
		unlock()
		return nil, fmt.Errorf("lock %s: %w", name, err)
	}
	return unlock, nil
}

// runningLock is shared among the plugin processes that are running.
const runningLock = "running"

// Join announces this process to the node's other plugins. leave ends that, and calls ifLast unless another is running.
// No other joins before ifLast has returned.
func (s *Store) Join(ctx context.Context) (leave func(ifLast func() error) error, err error) {
	shared, err := s.lockByte(ctx, runningLock, unix.F_RDLCK)
	if err != nil {
		_ = shared.Close() // Nothing was written, and a nil file is fine.
		return nil, fmt.Errorf("lock %s: %w", runningLock, err)
	}
	return func(ifLast func() error) error {
		_ = shared.Close()
		once, cancel := context.WithCancel(context.Background())
		cancel()
		exclusive, err := s.lockByte(once, runningLock, unix.F_WRLCK)
		if err == nil {
			return errors.Join(ifLast(), exclusive.Close())
		}
		_ = exclusive.Close()
		if errors.Is(err, context.Canceled) {
			return nil
		}
		return fmt.Errorf("lock %s: %w", runningLock, err)
	}, nil
}

// lockByte tries at least once, even if ctx has ended. kind is F_RDLCK or F_WRLCK.
func (s *Store) lockByte(ctx context.Context, name string, kind int16) (*os.File, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(s.dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	lock := unix.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 2), Len: 1}
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return file, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return file, context.Cause(ctx)
		}
	}
}
