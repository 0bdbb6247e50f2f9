package claim

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// Result is the outcome of Prepare for one claim. Claim may be nil if Err is not.
type Result struct {
	Claim *prepared.Claim
	Err   error
}

// Prepare admits claims, or finds them admitted, and brings them as far as they can come without a sandbox. Kubelet
// passes all of a pod's new claims together, and they are planned together. The results are in the order of claims.
func (e *Engine) Prepare(ctx context.Context, claims ...*resourceapi.ResourceClaim) []Result {
	start := time.Now()
	byUID := map[types.UID]*Result{}
	for _, rc := range claims {
		byUID[rc.UID] = &Result{}
	}
	for _, uid := range slices.Sorted(maps.Keys(byUID)) {
		stored, unlock, err := e.lockClaim(ctx, uid)
		if err == nil {
			defer unlock()
		}
		*byUID[uid] = Result{stored, err}
	}
	var admitted []*Result
	for _, rc := range claims {
		r := byUID[rc.UID]
		if r.Err == nil && !slices.Contains(admitted, r) {
			r.Claim, r.Err = e.admitOnce(ctx, r.Claim, rc)
			if r.Err == nil {
				r.Err = cmp.Or(e.writeDeviceInfo(r.Claim), e.checkAttachmentAndMode(ctx, r.Claim))
			}
			if r.Err == nil {
				admitted = append(admitted, r)
			}
		}
	}
	for _, group := range groupByPod(admitted) {
		e.preparePod(ctx, group.pod, group.results)
	}
	var results []Result
	for _, rc := range claims {
		results = append(results, *byUID[rc.UID])
		e.time("prepare", start, &byUID[rc.UID].Err)
	}
	return results
}

type podGroup struct {
	// pod is the zero value for claims that are reserved for no pod.
	pod     prepared.Pod
	results []*Result
}

// groupByPod finds the pod that each claim is being prepared for. Kubelet does not name it, and a claim can be
// reserved for several, so it is the one with the most claims among results.
func groupByPod(results []*Result) []podGroup {
	counts := map[prepared.Pod]int{}
	for _, r := range results {
		for _, pod := range r.Claim.Pods {
			counts[pod]++
		}
	}
	var groups []podGroup
	for _, r := range results {
		var pod prepared.Pod
		if len(r.Claim.Pods) > 0 {
			pod = slices.MaxFunc(r.Claim.Pods, func(a, b prepared.Pod) int { return cmp.Compare(counts[a], counts[b]) })
		}
		i := slices.IndexFunc(groups, func(g podGroup) bool { return g.pod == pod })
		if i < 0 {
			i, groups = len(groups), append(groups, podGroup{pod: pod})
		}
		groups[i].results = append(groups[i].results, r)
	}
	return groups
}

// preparePod plans the claims of one pod, and writes their CDI specs.
func (e *Engine) preparePod(ctx context.Context, pod prepared.Pod, results []*Result) {
	var all, waiting []*prepared.Claim
	for _, r := range results {
		all = append(all, r.Claim)
		if e.Phase(r.Claim) == prepared.Waiting && pod.UID != "" {
			waiting = append(waiting, r.Claim)
		}
	}
	var err error
	if slices.ContainsFunc(waiting, func(c *prepared.Claim) bool { return !c.Plan.IsFor(string(pod.UID), e.BootID) }) {
		err = e.planPod(ctx, string(pod.UID), waiting, nil)
	}
	// The plugin tries again much sooner than kubelet would.
	if isTransient(err) {
		err = nil
	} else if err == nil && !slices.ContainsFunc(all, e.inUse) {
		err = e.checkVariables(ctx, pod, all)
	}
	for _, r := range results {
		switch {
		case err != nil:
			r.Err = err
		case e.Phase(r.Claim) == prepared.Waiting: // The start of its sandbox is what attaches it.
			r.Err = e.syncSpec(ctx, r.Claim, false)
		default:
			r.Err = e.advanceClaim(ctx, r.Claim, false)
		}
	}
}

// isTransient reports whether err ends without intervention, as when the last pod's devices are on their way back.
func isTransient(err error) bool {
	return slices.ContainsFunc(transientErrors, func(transient error) bool { return errors.Is(err, transient) })
}
