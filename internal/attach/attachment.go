// Package attach gives devices and interfaces to a pod's network namespace, and takes them back. It changes the kernel.
//
// NewAttachment reads the host and returns an Attachment that holds all that is needed to undo the work. The caller
// stores it before it calls Create, Configure and Finish. Detach takes it back from any point that they had reached.
package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Attacher works on the host whose network namespace the process is in.
type Attacher struct {
	IPAM *address.IPAM
	// Lock takes a named lock that other plugin processes respect too.
	Lock func(ctx context.Context, name string) (unlock func(), err error)
	// PinDir takes the pins of attachments.
	PinDir string
	// BeforeStep, if set, is told the name of each step before it runs. Calls for different devices can overlap.
	BeforeStep func(name string)
	// GaveUp, if set, is told what Report is.
	GaveUp func(error)
}

const (
	// linkTimeout allows for link training, which takes tens of seconds on the fastest NICs.
	linkTimeout = time.Minute
	// returnTimeout bounds a wait for the kernel to hand back what a deleted namespace held, or for a deletion's
	// turn. One such wait ends before kubelet gives up on Unprepare.
	returnTimeout = 30 * time.Second
)

// step is one change to the kernel. A step of Detach does nothing if there is nothing to undo.
type step struct {
	name string
	run  func(context.Context) error
}

// job is the work on one device.
type job struct {
	*Attacher
	sandbox prepared.Sandbox
	// netns is the path by which this process reaches the sandbox's namespace.
	netns  string
	device *prepared.Device
	// ended tells that one of the attachment's jobs has waited for the kernel to finish with the namespace.
	ended *bool
}

func (at *Attacher) jobs(a *prepared.Attachment, namespace string) []job {
	jobs := make([]job, len(a.Devices))
	ended := new(bool)
	for i := range a.Devices {
		jobs[i] = job{at, a.Sandbox, namespace, &a.Devices[i], ended}
	}
	return jobs
}

// Create gives the pod its devices and interfaces, after which its device nodes are final. After an error, call Detach.
func (at *Attacher) Create(ctx context.Context, a *prepared.Attachment) error {
	jobs := at.jobs(a, a.Sandbox.NetNS)
	if a.Pin != "" {
		err := jobs[0].run(ctx, []step{{"pin namespace", func(context.Context) error { return pin(a) }}})
		if err != nil {
			return err
		}
	}
	// The lock of the device numbers serializes these, and queueing them all at once would put other pods behind the last.
	if slices.ContainsFunc(a.Devices, func(d prepared.Device) bool { return d.Isolate || d.Recreated }) {
		for _, j := range jobs {
			if err := j.run(ctx, j.createSteps()); err != nil {
				return err
			}
		}
		return nil
	}
	return runConcurrently(ctx, jobs, job.createSteps)
}

// Configure addresses the interfaces as plan says, and records their addresses and GIDs in a. After an error, call Detach.
func (at *Attacher) Configure(ctx context.Context, a *prepared.Attachment, plan *prepared.Plan) error {
	return runConcurrently(ctx, at.jobs(a, a.Sandbox.NetNS), func(j job) []step { return j.configureSteps(plan.LinksOf(j.device.ID)) })
}

// Finish does the rest, which can take as long as a link needs to train, and may be called again. After an error, call Detach.
func (at *Attacher) Finish(ctx context.Context, a *prepared.Attachment) error {
	return runConcurrently(ctx, at.jobs(a, a.Sandbox.NetNS), func(j job) []step { return append(j.socketSteps(), j.portSteps()...) })
}

// runConcurrently returns the first error, once all jobs have ended.
func runConcurrently(ctx context.Context, jobs []job, steps func(job) []step) error {
	if len(jobs) == 1 {
		return jobs[0].run(ctx, steps(jobs[0]))
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, j := range jobs {
		group.Go(func() error { return j.run(ctx, steps(j)) })
	}
	return group.Wait()
}

// Detach returns the host to how NewAttachment found it. A device that fails does not keep the others from coming back.
// namespace is the sandbox's path, or another to the same namespace.
func (at *Attacher) Detach(ctx context.Context, a *prepared.Attachment, namespace string) error {
	if a.Pin != "" && netns.Exists(a.Pin) {
		namespace = a.Pin
	}
	return at.undo(ctx, a, namespace, job.detachSteps)
}

// AfterReboot is Detach for an attachment of an earlier boot. The reboot has undone everything but its address
// leases, and its names and indexes may now be others'.
func (at *Attacher) AfterReboot(ctx context.Context, a *prepared.Attachment) error {
	return at.undo(ctx, a, "", func(job) []step { return nil })
}

func (at *Attacher) undo(ctx context.Context, a *prepared.Attachment, namespace string, steps func(job) []step) error {
	var errs []error
	for _, j := range at.jobs(a, namespace) {
		errs = append(errs, j.run(ctx, append(steps(j), j.eachLink("release addresses", j.releaseAddresses)...)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return unpin(a)
}

func (j job) run(ctx context.Context, steps []step) error {
	numbers := numbersLock{at: j.Attacher}
	defer numbers.release()
	for _, s := range steps {
		if s.run == nil {
			if err := numbers.apply(ctx, s); err != nil {
				return err
			}
			continue
		}
		if j.BeforeStep != nil {
			j.BeforeStep(s.name)
		}
		klog.FromContext(ctx).V(3).Info("Step", "device", j.device.ID, "step", s.name)
		start := time.Now()
		if err := s.run(ctx); err != nil {
			return fmt.Errorf("%s: %s: %w", j.device.Describe(), s.name, err)
		}
		klog.FromContext(ctx).V(3).Info("Step done", "step", s.name, "took", time.Since(start))
	}
	return nil
}

func (j job) giveUp(ctx context.Context, err error) {
	j.Report(ctx, fmt.Errorf("%s, back from pod %s/%s: %w", j.device.Describe(), j.sandbox.Namespace, j.sandbox.Name, err))
}

// Report tells of something that could not be undone, and that will not be tried again.
func (at *Attacher) Report(ctx context.Context, err error) {
	klog.FromContext(ctx).Error(err, "Giving up")
	if at.GaveUp != nil {
		at.GaveUp(err)
	}
}

func (j job) createSteps() []step {
	if j.device.Soft != "" {
		return j.attachSoft()
	}
	return j.attachHardware()
}

func (j job) configureSteps(planned []prepared.PlannedLink) []step {
	configure := func(ctx context.Context, l *prepared.Link) error {
		return j.configure(ctx, l, planned[slices.IndexFunc(planned, func(p prepared.PlannedLink) bool { return p.Name == l.Name })])
	}
	return slices.Concat(j.eachLink("address interface", configure), j.setCMSteps(), j.gidSteps())
}

func (j job) detachSteps() []step {
	if j.device.Soft != "" {
		return append(j.detachSoft(), j.restoreCMSteps()...)
	}
	return append(j.detachHardware(), j.restoreCMSteps()...)
}

func (j job) gidSteps() []step {
	if j.mode() == v1alpha1.InterfaceExternal && j.device.RoCE {
		return []step{{"find the pod's GIDs", j.findExternal}}
	}
	return j.eachLink("wait for GID", j.awaitGID)
}

func (j job) portSteps() []step { return j.eachLink("wait for port", j.awaitPort) }

// eachLink makes a step for each interface that the pod gets.
func (j job) eachLink(name string, run func(context.Context, *prepared.Link) error) []step {
	var steps []step
	for i := range j.device.Links {
		l := &j.device.Links[i]
		if l.Name != "" {
			steps = append(steps, step{name, func(ctx context.Context) error { return run(ctx, l) }})
		}
	}
	return steps
}

func (j job) mode() v1alpha1.InterfaceMode { return j.device.Interface.Mode }

// poll calls done until it returns true or an error. It returns late if the time runs out first.
func poll(ctx context.Context, timeout time.Duration, late error, done func() (bool, error)) error {
	deadline := time.After(timeout)
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 250*time.Millisecond) {
		ok, err := done()
		if ok || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-deadline:
			return late
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
