package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	// withdrawTime lets the scheduler learn that offers have gone.
	withdrawTime = 2 * time.Second
	// orphanTime is the wait once no policy selects the node. Helm deletes the chart's policies together with the
	// plugin, which must end before it takes that for an order to remove the VFs.
	orphanTime = 20 * time.Second
	retryTime  = 10 * time.Second
	maxTries   = 3
)

// VFs gives PFs the VFs that the policy asks for. It is for one goroutine.
type VFs struct {
	// Root holds the host's sys.
	Root  string
	Store *checkpoint.Store
	// Kernel is nil for a described host, on which nothing is changed.
	Kernel Kernel
	// BeforeStep, if set, is called before each change to the kernel or a record. PFs are changed side by side.
	BeforeStep func(name string)

	// withheld has the time since which each PF's offers have been held back.
	withheld map[string]time.Time
	// failures are those under one policy.
	failures map[attempt]failure
	policy   string
}

type attempt struct {
	pf    string
	count int
}

type failure struct {
	text  string
	tries int
	last  time.Time
}

// Pass is one look at a node.
type Pass struct {
	// Input needs no Root, Held or Records.
	survey.Input
	Claims checkpoint.Claims
	// Leader is false for a process that only has to know what to withhold.
	Leader bool
	// Withheld has the PFs whose offers the node has already withdrawn.
	Withheld map[string]string
	Now      time.Time
}

// Outcome is what a pass has led to.
type Outcome struct {
	Decisions []sriov.Decision
	// Changed is true if the host and the decisions are out of date. Done has the changes that succeeded.
	Changed bool
	Done    []sriov.Decision
	// Again is how soon another pass is due, or 0.
	Again time.Duration
}

// Sync decides on each PF, and makes the changes that are due. A change is due once its PF's offers have been withdrawn
// for a while. The outcome is good even beside an error, which is about a record.
func (v *VFs) Sync(ctx context.Context, pass Pass) (Outcome, error) {
	var problem error
	pass.Root = v.Root
	pass.Records, problem = v.Store.VFRecords()
	if v.failures == nil || v.policy != pass.Policy.Digest {
		v.failures, v.withheld, v.policy = map[attempt]failure{}, map[string]time.Time{}, pass.Policy.Digest
	}
	changes := v.decide(pass)
	out := Outcome{Decisions: decisionsOf(changes)}
	if !pass.Leader || v.Kernel == nil {
		return out, problem
	}
	v.noteWithheld(sriov.Withheld(out.Decisions), pass.Now)
	var due []change
	for _, c := range changes {
		problem = errors.Join(problem, v.keepRecord(c))
		if !c.decision.Changes() {
			continue
		}
		wait := v.wait(c.decision, pass)
		if wait > 0 {
			out.dueIn(wait)
		} else if ctx.Err() == nil {
			due = append(due, c)
		}
	}
	out.Changed, out.Done = len(due) > 0, v.runAll(ctx, due, pass.Now)
	for _, f := range v.failures {
		if f.tries < maxTries {
			out.dueIn(f.last.Add(retryTime).Sub(pass.Now))
		}
	}
	return out, problem
}

func (o *Outcome) dueIn(wait time.Duration) {
	if wait > 0 && (o.Again == 0 || wait < o.Again) {
		o.Again = wait
	}
}

func decisionsOf(changes []change) []sriov.Decision {
	var decisions []sriov.Decision
	for _, c := range changes {
		decisions = append(decisions, c.decision)
	}
	return decisions
}

func (v *VFs) decide(pass Pass) []change {
	for _, c := range pass.Claims.Holders() {
		for _, held := range c.Held() {
			for _, m := range held.Members {
				pass.Held = append(pass.Held, survey.Held{Claim: c.String(), Device: m.Device, Dedicated: m.Grant.Dedicated()})
			}
		}
	}
	children := sync.OnceValues(func() (map[string]string, error) { return v.Kernel.Children() })
	var changes []change
	for _, pf := range survey.PFs(pass.Input) {
		pf.Failures = v.failuresOf(pf.Address, pass.Now)
		for _, u := range pass.Claims.Unreadable {
			if u.Holds == nil { // Its file says nothing, so it may hold any device.
				pf.Claims = append(pf.Claims, sriov.Claim{Name: string(u.UID) + ", whose checkpoint cannot be read, possibly", Address: pf.Address})
			}
		}
		decision := sriov.Decide(pf, pass.Node())
		if v.Kernel != nil && decision.Changes() {
			if decision.Action != sriov.Resume { // Its VFs may be yet to get their identities.
				v.Kernel.Ask(&pf)
			}
			v.findUsers(&pf, pass)
			findChildren(&pf, pass.Host, children)
			decision = sriov.Decide(pf, pass.Node())
		}
		changes = append(changes, change{v, pf, decision, pass.Node(), pass.Host, pass.Claims})
	}
	return changes
}

// findUsers adds the programs and kernel modules that use the RDMA devices of a PF's VFs, and the kernel's connections
// on its own.
func (v *VFs) findUsers(pf *sriov.PF, pass Pass) {
	for _, d := range pass.Host.Devices {
		index := indexOfVF(pf, d.PCI.Address)
		switch {
		case index >= 0:
			pf.VFs[index].Use = cmp.Or(describeUse(v.Kernel.DeviceUser(d)), pf.VFs[index].Use)
		case d.PCI.Address == pf.Address:
			pf.Use = cmp.Or(describeUse(v.Kernel.KernelUser(d)), pf.Use)
		}
	}
}

// findChildren adds the interfaces that CNI plugins have stacked on a PF's VFs.
func findChildren(pf *sriov.PF, host *inventory.Host, list func() (map[string]string, error)) {
	for _, n := range host.Netdevs {
		index := indexOfVF(pf, n.PCI.Address)
		if index < 0 || pf.VFs[index].Use != "" {
			continue
		}
		children, err := list()
		switch {
		case err != nil:
			pf.VFs[index].Use = describeUse("", err)
		case children[n.Name] != "":
			pf.VFs[index].Use = "has the child interface " + children[n.Name]
		}
	}
}

func indexOfVF(pf *sriov.PF, address string) int {
	return slices.IndexFunc(pf.VFs, func(vf sriov.VF) bool { return vf.Address == address })
}

func describeUse(user string, err error) string {
	switch {
	case err != nil:
		return "may be in use: " + err.Error()
	case user != "":
		return "is in use: " + user
	}
	return ""
}

// failuresOf leaves out those that are to be tried again now.
func (v *VFs) failuresOf(pf string, now time.Time) map[int]string {
	texts := map[int]string{}
	for a, f := range v.failures {
		if a.pf == pf && (f.tries >= maxTries || now.Sub(f.last) < retryTime) {
			texts[a.count] = f.text
		}
	}
	return texts
}

func (v *VFs) keepRecord(c change) error {
	if c.decision.Action == sriov.Resume || c.decision.Record == c.pf.Record {
		return nil
	}
	err := v.Store.SaveVFRecord(c.pf.Address, c.decision.Record)
	if err != nil {
		return fmt.Errorf("the record of the VFs of %s is not saved: %w", c.decision.Name(), err)
	}
	return nil
}

func (v *VFs) noteWithheld(withheld map[string]string, now time.Time) {
	maps.DeleteFunc(v.withheld, func(pf string, _ time.Time) bool { return withheld[pf] == "" })
	for pf := range withheld {
		if v.withheld[pf].IsZero() {
			v.withheld[pf] = now
		}
	}
}

// wait is how long a change still has to.
func (v *VFs) wait(d sriov.Decision, pass Pass) time.Duration {
	delay := withdrawTime
	if pass.Policy.Name == "" {
		delay = orphanTime
	}
	switch {
	case d.Urgent:
		return 0
	case pass.Withheld[d.PF] == "":
		return delay
	}
	return v.withheld[d.PF].Add(delay).Sub(pass.Now)
}

// runAll returns the decisions that it has carried out. A VF's probe can take a second, so PFs do not queue.
func (v *VFs) runAll(ctx context.Context, changes []change, now time.Time) []sriov.Decision {
	started := time.Now()
	results := make([]error, len(changes))
	var running sync.WaitGroup
	for i, c := range changes {
		klog.FromContext(ctx).Info("Changing VFs", "pf", c.decision.Name(), "action", c.decision.Action, "from", c.decision.Current, "to", c.decision.Target)
		running.Go(func() { results[i] = c.run(ctx) })
	}
	running.Wait()
	var done []sriov.Decision
	for i, c := range changes {
		key := attempt{c.pf.Address, c.decision.Target}
		if errors.Is(results[i], errClaimed) { // The next pass waits for that claim.
			continue
		}
		if results[i] != nil {
			text := strings.ReplaceAll(results[i].Error(), "\n", "; then ")
			v.failures[key] = failure{text, v.failures[key].tries + 1, now.Add(time.Since(started))}
			continue
		}
		if c.decision.Action != sriov.Resume || c.decision.Record.State == sriov.Created {
			delete(v.failures, key)
			done = append(done, c.decision)
		}
	}
	return done
}
