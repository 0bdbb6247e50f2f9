package claim

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// NRIState is the state of the plugin's connection to the container runtime.
type NRIState int

const (
	// NRIConnecting lasts until the first try to connect has had an outcome.
	NRIConnecting NRIState = iota
	// NRIConnected means that no event is being missed.
	NRIConnected
	// NRILost means that the connection has ended, while the runtime probably still has NRI, as in its restart.
	NRILost
	// NRIAbsent means that the runtime has NRI off.
	NRIAbsent
)

// Sandboxes is what the container runtime has told this process of its pods. The zero value knows none.
type Sandboxes struct {
	mu    sync.Mutex
	known []*sandbox // Oldest first.
	state NRIState
	// added, unless nil, is closed when the next sandbox becomes known.
	added chan struct{}
}

type sandbox struct {
	prepared.Sandbox
	// running ends when the sandbox stops.
	running context.Context
	stop    context.CancelFunc
	// seen is true if this process has ever seen its network namespace.
	seen bool
	// listed is true if it was there at a Synchronize, and so may have containers that this process never heard of.
	listed bool
	// joined are the claims that it has used without being among their pods, and failed those that could not be attached to it.
	joined, failed []types.UID
}

func (s *Sandboxes) find(id string) *sandbox {
	i := slices.IndexFunc(s.known, func(k *sandbox) bool { return k.ID == id })
	if i < 0 {
		return nil
	}
	return s.known[i]
}

func (s *Sandboxes) add(started prepared.Sandbox) *sandbox {
	k := s.find(started.ID)
	if k == nil {
		k = &sandbox{Sandbox: started, seen: netns.Exists(started.NetNS)}
		k.running, k.stop = context.WithCancel(context.Background())
		s.known = append(s.known, k)
		if s.added != nil {
			close(s.added)
			s.added = nil
		}
	}
	return k
}

// Started adds a sandbox, and reports whether it was unknown.
func (s *Sandboxes) Started(started prepared.Sandbox) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	unknown := s.find(started.ID) == nil
	s.add(started)
	return unknown
}

// stopIfKnown is Stopped for a caller that may come after Removed.
func (s *Sandboxes) stopIfKnown(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.find(id); k != nil {
		k.stop()
	}
}

// Stopped marks a sandbox, which may have been unknown.
func (s *Sandboxes) Stopped(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(prepared.Sandbox{ID: id}).stop()
}

// Removed forgets a sandbox. Its namespace is gone by then.
func (s *Sandboxes) Removed(id string) {
	s.Stopped(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = slices.DeleteFunc(s.known, func(k *sandbox) bool { return k.ID == id })
}

// Synchronize takes the runtime's whole list, which has stopped sandboxes too.
func (s *Sandboxes) Synchronize(all []prepared.Sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = slices.DeleteFunc(s.known, func(k *sandbox) bool {
		gone := !slices.ContainsFunc(all, func(listed prepared.Sandbox) bool { return listed.ID == k.ID })
		if gone {
			k.stop()
		}
		return gone
	})
	for _, listed := range all {
		k := s.add(listed)
		k.listed = true
		if listed.NetNS != "" && !netns.Exists(listed.NetNS) {
			k.stop()
		}
	}
	s.state = NRIConnected
}

// Disconnected notes that events are being missed, and reports whether state is new.
func (s *Sandboxes) Disconnected(state NRIState) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.state != state
	s.state = state
	return changed
}

// NRIState returns the present state. The list of sandboxes is complete only in NRIConnected.
func (s *Sandboxes) NRIState() NRIState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// Synchronized tells whether the list is complete.
func (s *Sandboxes) Synchronized() bool { return s.NRIState() == NRIConnected }

// Running returns the running sandbox of a pod, or nil.
func (s *Sandboxes) Running(podUID string) *prepared.Sandbox {
	return s.first(func(k prepared.Sandbox) bool { return k.PodUID == podUID })
}

func (s *Sandboxes) knowsPod(uid string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.known, func(k *sandbox) bool { return k.PodUID == uid })
}

// mayHaveMissed tells whether a pod may have got a container without this process being asked.
func (s *Sandboxes) mayHaveMissed(podUID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state != NRIConnected || slices.ContainsFunc(s.known, func(k *sandbox) bool { return k.PodUID == podUID && k.listed })
}

func (s *Sandboxes) hasStopped(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.find(id)
	return k != nil && k.running.Err() != nil
}

// hasEnded tells a sandbox that is gone, though no event may have said so, from one whose namespace is out of sight.
func (s *Sandboxes) hasEnded(started prepared.Sandbox) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.find(started.ID)
	switch {
	case k == nil || k.running.Err() != nil:
		return true
	case k.seen:
		return !netns.Exists(started.NetNS)
	}
	_, dirErr := os.Stat(filepath.Dir(started.NetNS))
	_, fileErr := os.Stat(started.NetNS)
	return dirErr == nil && errors.Is(fileErr, fs.ErrNotExist)
}

// first returns the oldest running sandbox that matches, or nil.
func (s *Sandboxes) first(match func(prepared.Sandbox) bool) *prepared.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.known {
		if k.running.Err() == nil && match(k.Sandbox) {
			return new(k.Sandbox)
		}
	}
	return nil
}

// join notes that a sandbox's pod has been let into a claim that does not list it.
func (s *Sandboxes) join(started prepared.Sandbox, claim types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.add(started)
	if !slices.Contains(k.joined, claim) {
		k.joined = append(k.joined, claim)
	}
}

func (s *Sandboxes) joined(claim types.UID) []prepared.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []prepared.Sandbox
	for _, k := range s.known {
		if slices.Contains(k.joined, claim) {
			all = append(all, k.Sandbox)
		}
	}
	return all
}

func (s *Sandboxes) setAttachFailed(id string, claim types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.find(id); k != nil && !slices.Contains(k.failed, claim) {
		k.failed = append(k.failed, claim)
	}
}

// hasAttachFailed reports whether the claim with UID claim has ever failed to attach to a sandbox that still runs.
func (s *Sandboxes) hasAttachFailed(claim types.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.known, func(k *sandbox) bool { return k.running.Err() == nil && slices.Contains(k.failed, claim) })
}

// untilStart returns a context that ends when a running sandbox matches.
func (s *Sandboxes) untilStart(parent context.Context, match func(prepared.Sandbox) bool) (context.Context, func()) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		for ctx.Err() == nil {
			s.mu.Lock()
			if s.added == nil {
				s.added = make(chan struct{})
			}
			added := s.added
			s.mu.Unlock()
			if s.first(match) != nil {
				return
			}
			select {
			case <-added:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}

// whileRunning returns a context that ends when the sandbox stops.
func (s *Sandboxes) whileRunning(parent context.Context, id string) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	stopped := func() { cancel(errors.New("the pod's sandbox has stopped")) }
	s.mu.Lock()
	defer s.mu.Unlock()
	k := s.find(id)
	if k == nil {
		stopped()
		return ctx, stopped
	}
	unwatch := context.AfterFunc(k.running, stopped)
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}
