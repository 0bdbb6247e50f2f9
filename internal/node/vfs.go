package node

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/node/provision"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
)

const vfEvent = "RDMAVirtualFunctions"

// vfKeeper is the Agent's state about VFs.
type vfKeeper struct {
	provision.VFs
	// next asks for the refresh in which a change is due.
	next *time.Timer
	// reported has the last message about each PF that has a problem.
	reported map[string]string
}

func (a *Agent) newVFKeeper() vfKeeper {
	k := vfKeeper{VFs: provision.VFs{Root: a.options.Root, Store: a.options.Store}, next: time.AfterFunc(time.Hour, a.Refresh)}
	k.next.Stop()
	if Live(a.options.Root) {
		k.Kernel = provision.Linux{}
	}
	// Hundreds of VFs take minutes, and a refresh that gets from one step to the next is not stuck.
	k.BeforeStep = func(string) { a.refreshing.Store(new(time.Now())) }
	return k
}

// observeWithVFs observes the host after the changes to its VFs that are due, and notes in the snapshot what is left.
func (a *Agent) observeWithVFs(ctx context.Context, s *Snapshot) (seen observation, problem, err error) {
	// The longest run is to clear up after a crash, fail to create, and bring back the VFs from before.
	const maxChanges = 3
	pass := provision.Pass{Input: survey.Input{Policy: s.Policy, NodeAddresses: s.Addresses}}
	if latest := a.Snapshots.Latest(); latest != nil {
		pass.Withheld = sriov.Withheld(latest.VFs)
	}
	outcome := provision.Outcome{Changed: true}
	for changes := 0; outcome.Changed; changes++ {
		seen, err = a.observe()
		if err != nil {
			return seen, nil, err
		}
		pass.Host, pass.Claims, pass.Now = seen.host, seen.claims, time.Now()
		pass.Leader = s.Leader && changes < maxChanges
		outcome, problem = a.vfs.Sync(ctx, pass)
		for _, d := range outcome.Done {
			a.options.Events.Eventf(s.Node, corev1.EventTypeNormal, vfEvent, "PF %s now has %s", d.Name(), sriov.Count(d.Target))
		}
	}
	s.VFs = outcome.Decisions
	if outcome.Again > 0 {
		a.vfs.next.Reset(outcome.Again)
	}
	if s.Leader {
		a.reportVFs(ctx, s.VFs)
	}
	return seen, problem, nil
}

// reportVFs tells operators of each refusal and wait once, for as long as it lasts.
func (a *Agent) reportVFs(ctx context.Context, decisions []sriov.Decision) {
	reported := map[string]string{}
	for _, d := range decisions {
		if d.Reason == "" {
			continue
		}
		problem := fmt.Errorf("%s. %s", d.Problem(), d.Fix)
		reported[d.PF] = problem.Error()
		if a.vfs.reported[d.PF] != reported[d.PF] {
			klog.FromContext(ctx).Error(problem, "VFs are not as the policy asks")
			a.Warn(vfEvent, problem)
		}
	}
	a.vfs.reported = reported
}

// PFs reads every physical NIC of the snapshot's host, so that kubectl-rdma can try another policy on them.
func (s *Snapshot) PFs(root string, readRecords func() (map[string]sriov.Record, error)) []sriov.PF {
	records := map[string]sriov.Record{}
	for _, d := range s.VFs {
		records[d.PF] = d.Record
	}
	pfs := survey.All(survey.Input{Root: root, Host: s.Plan.Host(), NodeAddresses: s.Addresses, Records: records})
	// A change stores its record first, so reading these last shows any that has upset the survey.
	stored, _ := readRecords() // The refresh reports one that cannot be read.
	for i, pf := range pfs {
		record, found := stored[pf.Address]
		pfs[i].Outdated = found && record != pf.Record
	}
	return pfs
}
