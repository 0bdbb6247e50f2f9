package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"time"

	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/node/provision"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const factsFile = "devices.json"

// refresh makes a snapshot. It returns the time by which it must run again, or zero.
func (a *Agent) refresh(ctx context.Context) (time.Time, error) {
	node := a.cluster.node()
	if node == nil || !a.own.known() {
		return time.Time{}, nil
	}
	s := Snapshot{Node: node, Addresses: addressesOf(node), Leader: a.leader.Load()}
	a.applyPolicy(ctx, &s)
	features, err := a.features.get(ctx, a.options.Client, node)
	if err != nil {
		return time.Time{}, err
	}
	seen, problems, err := a.provide(ctx, &s)
	if err != nil {
		return time.Time{}, err
	}
	in := offer.Input{
		Node: node.Name, NodeAddresses: s.Addresses, Policy: s.Policy, Features: features, Record: a.blocks.read(a.own.get()),
	}
	in.Withheld = sriov.Withheld(s.VFs)
	in.HostGIDsHidden, err = a.gids.hostGIDsHidden(seen.host)
	problems = append(problems, err)
	var again time.Time
	s.Plan, again = a.plan(in, seen)
	if s.Plan.RailsError != nil {
		problems = append(problems, fmt.Errorf("no rails are offered: the topology in RDMAPolicy %s: %w", s.Policy.Name, s.Plan.RailsError))
	}
	problems = append(problems, s.Plan.Following.Problem)
	problems = append(problems, s.Plan.SubnetProblems...)
	s.TopologyFile, err = a.writeTopology(ctx, s.Plan.Topology())
	problems = append(problems, err)

	logChanges(ctx, a.Snapshots.Latest(), s.Plan)
	blocksErr := a.announce(ctx, s, seen)
	// A disk that fails must not keep health and slices from following the host.
	policyErr, factsErr := a.policies.save(ctx), errors.Join(a.saveFacts(ctx, s.Leader), a.links.save(ctx, s.Leader))
	a.report(ctx, append(problems, policyErr, factsErr, blocksErr))
	return again, errors.Join(policyErr, factsErr, blocksErr)
}

// announce makes a snapshot the latest. The leader lists its blocks on disk before that, and writes the RDMANode after.
func (a *Agent) announce(ctx context.Context, s Snapshot, seen observation) (err error) {
	a.blocks.noteLosses(s.Plan.LostAddresses, time.Now())
	var status v1alpha1.RDMANodeStatus
	if s.Leader {
		status, err = a.blocks.settle(s.Plan)
	}
	a.Snapshots.Set(s)
	a.reportLinks(&s)
	a.watcher.Follow(a.interest(&s, seen))
	if err != nil || !s.Leader {
		return err
	}
	return a.blocks.publish(ctx, status)
}

func (a *Agent) applyPolicy(ctx context.Context, s *Snapshot) {
	changed := a.policies.update(ctx, a.cluster.allPolicies(), s.Node.Labels)
	s.Policy, s.PolicyProblem = a.policies.inForce, a.policies.problem
	switch {
	case !changed:
	case s.PolicyProblem == nil:
		klog.FromContext(ctx).Info("Policy in force", "name", s.Policy.Name)
	default:
		klog.FromContext(ctx).Error(s.PolicyProblem, a.policies.consequence())
		a.Warn("InvalidRDMAPolicy", fmt.Errorf("%w. %s", s.PolicyProblem, a.policies.consequence()))
	}
}

// provide observes the host, with the devices that the policy asks for.
func (a *Agent) provide(ctx context.Context, s *Snapshot) (seen observation, problems []error, err error) {
	seen, vfProblem, err := a.observeWithVFs(ctx, s)
	if err != nil {
		return seen, nil, err
	}
	provides := s.Leader && Live(a.options.Root)
	var changed bool
	if provides {
		changed, problems = provision.SoftRoCE(ctx, s.Policy, seen.host, seen.claims)
	}
	if changed {
		seen, err = a.observe()
	}
	if provides && err == nil {
		changed = a.modules.Load(ctx, seen.host)
	}
	if changed && err == nil {
		seen, err = a.observe()
	}
	for _, u := range seen.claims.Unreadable {
		problems = append(problems, u.Err)
	}
	return seen, append(problems, vfProblem), err
}

// plan adds what is known from earlier scans. It also returns the time at which that runs out, or zero.
func (a *Agent) plan(in offer.Input, seen observation) (*offer.Plan, time.Time) {
	now := time.Now()
	var settled, quiet, recovered time.Time
	in.Host, settled = a.history.Complete(seen.host, seen.taken, now)
	in.Held = seen.claims.Held()
	in.BestRates, in.Subnets = a.history.Facts.BestRates, a.history.Facts.Subnets
	in.PodStates = map[string]inventory.PortState{}
	for id, taken := range seen.taken {
		in.PodStates[id] = taken.State
	}
	in.Links, quiet = a.links.measure(in, seen, a.Snapshots.Latest(), now)
	plan := offer.Build(in)
	in.Recovering, recovered = a.holdDown.Update(plan.Devices, now)
	if len(in.Recovering) > 0 {
		plan = offer.Build(in)
	}
	return plan, history.Earliest(settled, quiet, recovered)
}

// writeTopology returns the file's path, if there is one to mount. It never removes the file, which a CDI spec may
// still name. A running container keeps the one that it has.
func (a *Agent) writeTopology(ctx context.Context, topology []byte) (string, error) {
	if topology == nil {
		return "", nil
	}
	path := a.options.TopologyFile
	written, _ := os.ReadFile(path) // One that cannot be read is written again.
	var err error
	if !bytes.Equal(written, topology) {
		var unlock func()
		unlock, err = a.options.Store.Lock(ctx, "topology")
		if err == nil {
			defer unlock()
			err = WriteFile(path, topology, 0o644)
		}
	}
	if err == nil {
		err = LabelForContainers(path)
	}
	if err != nil {
		return "", fmt.Errorf("pods do not get the policy's topology file: %w", err)
	}
	return path, nil
}

// report tells operators of each problem once, for as long as it lasts. It skips nil.
func (a *Agent) report(ctx context.Context, problems []error) {
	reported := map[string]bool{}
	for _, problem := range problems {
		if problem == nil || ctx.Err() != nil {
			continue
		}
		if !a.reported[problem.Error()] {
			klog.FromContext(ctx).Error(problem, "Problem on the node")
			a.Warn("RDMAProblem", problem)
		}
		reported[problem.Error()] = true
	}
	a.reported = reported
}

// logChanges takes nil for previous at the start.
func logChanges(ctx context.Context, previous *Snapshot, plan *offer.Plan) {
	for _, s := range plan.Devices {
		var was *offer.Status
		if previous != nil {
			was = previous.Plan.Device(s.Device.ID)
		}
		if s.Device.ID != "" && (was == nil || was.Offered != s.Offered || was.Reason != s.Reason || was.Fault != s.Fault) {
			klog.FromContext(ctx).Info("Device", "device", offer.Describe(s.Device), "offered", s.Offered, "reason", s.Reason, "fault", s.Fault)
		}
	}
}

func (a *Agent) loadFacts(ctx context.Context) {
	err := a.options.Store.Read(factsFile, &a.history.Facts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Going on without the devices' last facts")
		a.history.Facts = history.Facts{}
	}
}

func (a *Agent) saveFacts(ctx context.Context, leader bool) error {
	if !leader || a.savedFacts != nil && reflect.DeepEqual(*a.savedFacts, a.history.Facts) {
		return nil
	}
	if err := saveOptional(ctx, a.options.Store, factsFile, a.history.Facts); err != nil {
		return fmt.Errorf("the devices' facts are not saved: %w", err)
	}
	a.savedFacts = new(a.history.Facts)
	return nil
}

// saveOptional is for files that the plugin can do without, so that after a rollback it runs beside a newer one's.
func saveOptional(ctx context.Context, store *checkpoint.Store, name string, value any) error {
	err := store.Write(name, value)
	if errors.Is(err, checkpoint.ErrNewer) {
		klog.FromContext(ctx).Error(err, "Not saving")
		return nil
	}
	return err
}
