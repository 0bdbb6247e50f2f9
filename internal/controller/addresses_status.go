package controller

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/blocks"
)

const (
	addressesCondition = "Addresses"
	// maxNamed is how many nodes, subnets or conflicts a message names.
	maxNamed = 8
)

// addressReport is how granting goes: a problem that concerns all policies, or else a summary of each.
type addressReport struct {
	problem   error
	summaries map[policyVersion]*blocks.Summary
}

type policyVersion struct {
	uid        types.UID
	generation int64
}

func (a *addresses) report(policies []blocks.Policy, summaries map[string]*blocks.Summary) {
	if summaries == nil {
		return
	}
	report := &addressReport{summaries: map[policyVersion]*blocks.Summary{}}
	for _, p := range policies {
		report.summaries[policyVersion{p.UID, p.Generation}] = summaries[p.Name]
	}
	a.publish(report)
}

// reportProblem logs it once for as long as it lasts.
func (a *addresses) reportProblem(ctx context.Context, problem error) {
	last := a.latest.Load()
	if ctx.Err() != nil || last != nil && last.problem != nil && last.problem.Error() == problem.Error() {
		return
	}
	log.FromContext(ctx).Error(problem, "Cannot keep the RDMANodes up to date")
	a.publish(&addressReport{problem: problem})
}

func (a *addresses) publish(report *addressReport) {
	a.latest.Store(report)
	select {
	case a.reported <- event.GenericEvent{Object: &v1alpha1.RDMAPolicy{}}:
	default:
	}
}

// describeAddresses leaves the condition as it is while there is no report on this generation, so that a restart
// writes nothing.
func describeAddresses(p storedPolicy, report *addressReport) {
	wanted := slices.ContainsFunc(p.Spec.Rules, func(r v1alpha1.Rule) bool { return r.Interface != nil && len(r.Interface.Addresses) > 0 })
	if p.problem != nil || !wanted {
		meta.RemoveStatusCondition(&p.Status.Conditions, addressesCondition)
		return
	}
	if report == nil {
		return
	}
	set := func(ok bool, reason, message string) {
		setCondition(&p.Status.Conditions, p, addressesCondition, ok, reason, message)
	}
	summary := report.summaries[policyVersion{p.UID, p.Generation}]
	switch {
	case errors.Is(report.problem, errNoCRD):
		set(false, "CRDMissing", report.problem.Error())
	case report.problem != nil:
		set(false, "WriteFailed", report.problem.Error())
	case summary == nil:
	case len(summary.Shortages) > 0:
		set(false, "Exhausted", strings.TrimSpace(describeShortages(summary.Shortages)+" "+describeConflicts(summary.Conflicts)))
	case len(summary.Conflicts) > 0:
		set(false, "Conflict", describeConflicts(summary.Conflicts))
	default:
		set(true, "Granted", fmt.Sprintf("No node lacks a block that it has asked for. Nodes: %d. Blocks: %d.", summary.Nodes, summary.Blocks))
	}
}

func describeShortages(shortages []*blocks.Shortage) string {
	var lines, gone []string
	for _, s := range shortages {
		lines = append(lines, fmt.Sprintf("%s has no free block of %d from offset %d for %s", s.CIDR, s.Size, s.StartOffset, some(s.Nodes, ", ")))
		gone = append(gone, s.Gone...)
	}
	text := some(lines, "; ") + ". Running pods keep their addresses. Use a larger subnet. " +
		"A lower perNode helps too, but each node then needs a second block until its earlier pods have ended."
	if len(gone) > 0 {
		slices.Sort(gone)
		text += " Deleted Nodes still have blocks there: " + some(slices.Compact(gone), ", ") +
			". Once such a machine is off, free them with kubectl delete rdmanode NAME."
	}
	return text
}

func describeConflicts(conflicts []blocks.Conflict) string {
	if len(conflicts) == 0 {
		return ""
	}
	var lines []string
	for _, c := range conflicts {
		lines = append(lines, fmt.Sprintf("%s in the block %s of %s on %s", some(texts(c.Block.Conflicts), ", "), c.Block, c.Block.CIDR, c.Node))
	}
	return "Hosts or gateways have " + some(lines, "; ") +
		". No new pod gets these, but a running one may have one. Readdress the hosts, or raise startOffset above them."
}

func texts(addresses []netip.Addr) []string {
	var all []string
	for _, address := range addresses {
		all = append(all, address.String())
	}
	return all
}

// some joins the first few.
func some(items []string, separator string) string {
	if len(items) <= maxNamed {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:maxNamed], separator), separator, len(items)-maxNamed)
}
