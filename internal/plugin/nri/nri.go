// Package nri hears of sandboxes and containers from the container runtime. It touches only the runtime's NRI socket.
//
// The runtime drops a plugin that takes too long to answer, 2 s by default, and goes on without it. So the connection
// that matters answers from memory and never waits. Two others wait, in the few cases that need it, and their loss does
// no harm.
package nri

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
)

const (
	// index places the plugin among the runtime's others.
	index = 50
	// setupTimeout ends a connection that is never synchronized. The stub hangs if the runtime drops it between
	// registering and configuring.
	setupTimeout = 30 * time.Second
	// restartTime is how long a runtime that had NRI may be without its socket before we doubt that it still has.
	restartTime = 2 * time.Minute
)

// Adapter keeps the connections to one runtime.
type Adapter struct {
	Socket    string
	Snapshots *node.Feed
	Workers   *claim.Workers
	Waits     *claim.Waits
	// LeaveMemlock is true if a container gets no memlock limit through NRI unless its rule has one.
	LeaveMemlock bool
	// Containers is for others to read.
	Containers Containers

	// state is nil until the first try to connect has had an outcome.
	state atomic.Pointer[state]
}

type state struct {
	// problem is why there is no connection, or nil.
	problem error
}

// Run connects again and again, since the stub does not. A runtime without NRI is no error: claims that attach nothing
// still work.
func (a *Adapter) Run(ctx context.Context) error {
	if _, err := a.Snapshots.Await(ctx); err != nil {
		return err
	}
	var lastSeen time.Time // When the runtime last had NRI.
	var logged string
	for wait := 100 * time.Millisecond; ; wait = min(2*wait, 2*time.Second) {
		err := a.serve(ctx)
		// A plugin that is stopping leaves the CDI specs, since the next may be serving already.
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if a.Connected() {
			wait, logged = 50*time.Millisecond, ""
		}
		if errors.Is(err, errEnded) {
			lastSeen = time.Now()
		}
		a.state.Store(&state{problem: err})
		a.Workers.Disconnected(a.classify(time.Since(lastSeen)))
		if err.Error() != logged {
			logged = err.Error()
			klog.FromContext(ctx).Info("No connection to NRI; until there is one, pods get no interface or dedicated device, and only essential variables", "cause", logged)
		}
		sleep(ctx, wait)
	}
}

// classify takes the time since the runtime last had NRI. advice is for a pod's owner.
func (a *Adapter) classify(sinceSeen time.Duration) (state claim.NRIState, advice string) {
	if sinceSeen < restartTime {
		return claim.NRILost, "the plugin is connecting to the container runtime again, which may be restarting; the pod starts when it has"
	}
	return claim.NRIAbsent, fmt.Sprintf("the plugin is not connected to %s: turn NRI on in the container runtime", a.Socket)
}

// Connected tells whether the runtime's events arrive.
func (a *Adapter) Connected() bool {
	s := a.state.Load()
	return s != nil && s.problem == nil
}

// Problem is why the last connection failed or ended. It is nil while there is one, and during the first try.
func (a *Adapter) Problem() error {
	s := a.state.Load()
	if s == nil {
		return nil
	}
	return s.problem
}

// Ready waits for the outcome of the first try, since readiness lets an upgrade stop the old plugin.
func (a *Adapter) Ready() error {
	if a.state.Load() == nil {
		return errors.New("connecting to NRI")
	}
	return nil
}

// serve runs the main connection until it ends, and the waiters for as long as it is synchronized.
func (a *Adapter) serve(parent context.Context) error {
	ctx, cancel := context.WithCancel(parent)
	var waiters sync.WaitGroup
	defer waiters.Wait()
	defer cancel()
	h := &handlers{adapter: a, connection: newConnection()}
	for _, kind := range waiterKinds {
		waiters.Go(func() {
			select {
			case <-h.synchronized:
				a.runWaiter(ctx, kind)
			case <-ctx.Done():
			}
		})
	}
	// From NRI 0.12.4, a request that the plugin does not answer in time then fails. The runtime still drops the plugin:
	// one that hangs would otherwise fail the requests of every pod, those of its own replacement too.
	err := h.run(ctx, a.Socket, v1alpha1.DriverName, index, h, stub.WithFailurePolicy(&api.FailurePolicy{FailRequest: true}))
	h.close()
	return err
}

var errEnded = errors.New("the connection to the runtime has ended")

// connection is one NRI plugin, as the runtime sees it.
type connection struct {
	// stub is set before any handler is called.
	stub stub.Stub
	// synchronized is closed by setSynchronized, which the handler Synchronize calls.
	synchronized    chan struct{}
	setSynchronized func()
}

func newConnection() connection {
	synchronized := make(chan struct{})
	return connection{synchronized: synchronized, setSynchronized: sync.OnceFunc(func() { close(synchronized) })}
}

// run never returns nil.
func (c *connection) run(ctx context.Context, socket, name string, index int, handlers any, options ...stub.Option) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.stub, err = stub.New(handlers, append(options, stub.WithConnection(conn), stub.WithPluginName(name),
		stub.WithPluginIdx(strconv.Itoa(index)), stub.WithOnClose(cancel), stub.WithLogger(logger{}))...)
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- c.stub.Run(ctx) }()
	synchronized, timeout := c.synchronized, time.After(setupTimeout)
	for {
		select {
		case <-synchronized:
			synchronized, timeout = nil, nil
		case <-timeout:
			return fmt.Errorf("%w: it was not set up within %s", errEnded, setupTimeout)
		case err := <-ended:
			return fmt.Errorf("%w: %w", errEnded, err)
		case <-ctx.Done():
			return errEnded
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// logger sends the stub's lines to klog. It is talkative, and Run reports what matters.
type logger struct{}

func (logger) Debugf(_ context.Context, format string, args ...any) { klog.V(6).Infof(format, args...) }
func (logger) Infof(_ context.Context, format string, args ...any)  { klog.V(4).Infof(format, args...) }
func (logger) Warnf(_ context.Context, format string, args ...any)  { klog.Warningf(format, args...) }
func (logger) Errorf(_ context.Context, format string, args ...any) { klog.Errorf(format, args...) }
