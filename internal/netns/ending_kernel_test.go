//go:build kernel

package netns

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

// The host's end of a veth shows whether the namespace of its other end is still there.
func TestNoNamespaceEndsDuringADeletion(t *testing.T) {
	exists := func(name string) bool {
		_, err := os.Lstat("/sys/class/net/" + name)
		return err == nil
	}
	for _, name := range []string{"ending", "mounted", "open"} {
		kernel.Namespace(t, name)
		kernel.Sh(t, "ip link add "+name+" type veth peer name eth0 netns "+name)
	}
	open, err := os.Open("/var/run/netns/open")
	if err != nil {
		t.Fatal(err)
	}
	kernel.DeleteNamespace(t, "open")
	kernel.DeleteNamespace(t, "ending")

	err = WhileNoneEnds(t.Context(), func() error {
		if exists("ending") {
			t.Error("a namespace that was deleted before is still ending")
		}
		kernel.DeleteNamespace(t, "mounted")
		err := errors.Join(open.Close(), awaitEnding())
		for _, name := range []string{"mounted", "open"} {
			if !exists(name) {
				t.Errorf("the namespace %q has ended", name)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := awaitEnding(); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"mounted", "open"} {
		if exists(name) {
			t.Errorf("the namespace %q is still held", name)
		}
	}
}

// A mass deletion can keep the kernel busy for longer than any caller waits.
func TestADeletionThatCannotBeMadeSafeIsPutOff(t *testing.T) {
	expectPutOff := func(ctx context.Context, when string) {
		err := WhileNoneEnds(ctx, func() error { return errors.New("it ran unguarded") })
		if !errors.Is(err, ErrEnding) {
			t.Errorf("%s: %v", when, err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	turn <- struct{}{}
	expectPutOff(ctx, "while another has the turn")
	<-turn
	for range 20 { // The turn is free, and select picks at random.
		expectPutOff(ctx, "with no time left")
	}

	const limit = "/proc/sys/user/max_net_namespaces"
	defer kernel.Sh(t, "echo >"+limit+" "+kernel.Sh(t, "cat "+limit))
	kernel.Sh(t, "echo 0 >"+limit)
	expectPutOff(t.Context(), "when the kernel cannot be watched")
}

// In a long queue, each caller gets its turn just before its time is up.
func TestADeletionThatHasItsTurnIsFinished(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for len(turn) == 0 && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	ran := false
	err := WhileNoneEnds(ctx, func() error {
		<-ctx.Done()
		ran = true
		return nil
	})
	if err != nil || !ran {
		t.Fatalf("it ran: %t, error: %v", ran, err)
	}
}
