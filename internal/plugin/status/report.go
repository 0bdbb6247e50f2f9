package status

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/version"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func (s *Server) serveReport(w http.ResponseWriter, r *http.Request) {
	snapshot := s.sources.Snapshots.Latest()
	if snapshot == nil {
		probe(s.sources.Ready).ServeHTTP(w, r)
		return
	}
	report, err := s.report(snapshot, r.URL.Query().Get(nodereport.PodParameter))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if r.URL.Query().Has(nodereport.SourceParameter) {
		in := snapshot.Plan.Input()
		report.Source = &nodereport.Source{Host: in.Host, Labels: snapshot.Node.Labels, Addresses: in.NodeAddresses, BestRates: in.BestRates, Links: in.Links}
		report.Source.PFs = snapshot.PFs(s.sources.Root, s.sources.VFRecords)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report) // It fails only if the reader has gone.
}

func (s *Server) report(snapshot *node.Snapshot, pods string) (*nodereport.Node, error) {
	claims, err := s.sources.Claims()
	if err != nil {
		return nil, err
	}
	n := nodereport.FromPlan(s.sources.Root, snapshot.Plan, snapshot.Policy.Hint)
	n.Version = version.String()
	n.SetVFs(snapshot.VFs)
	// The firmware of a cloud's VMs names no type, and some distributions give every node the same label.
	n.Machine = strings.TrimSpace(n.Machine + " " + snapshot.Node.Labels[corev1.LabelInstanceTypeStable])
	n.PolicyProblem, n.NRIProblem = text(snapshot.PolicyProblem), text(s.sources.NRIProblem())
	if node.Live(s.sources.Root) {
		n.RuntimeMemlock = runtimeMemlock()
	}
	for _, c := range claims.Readable {
		n.Claims = append(n.Claims, reportClaim(c, c.Phase(snapshot.Plan.Host().BootID), s.sources.Failure(c.UID)))
	}
	for _, uid := range s.podUIDs(pods, claims.Readable) {
		n.Pods = append(n.Pods, s.reportPod(uid))
	}
	return n, nil
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// runtimeMemlock is the limit that the runtime hands down. The plugin has no claim, so it has that one.
func runtimeMemlock() *uint64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return nil
	}
	return &limit.Max
}

// podUIDs resolves the request's parameter.
func (s *Server) podUIDs(parameter string, claims []*prepared.Claim) []string {
	if parameter == "" {
		return nil
	}
	if parameter != nodereport.ClaimedPods {
		return []string{parameter}
	}
	uids := s.sources.ClaimedPods()
	for _, c := range claims {
		for _, pod := range c.Pods {
			uids = append(uids, string(pod.UID))
		}
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}

func reportClaim(c *prepared.Claim, phase prepared.Phase, failure error) nodereport.Claim {
	out := nodereport.Claim{UID: string(c.UID), Namespace: c.Namespace, Name: c.Name, Waiting: !phase.Usable(), Failure: text(failure)}
	for _, pod := range c.Pods {
		out.Pods = append(out.Pods, pod.Name)
	}
	for _, a := range c.Allocations {
		for _, m := range a.Offer.Members {
			out.Devices = append(out.Devices, nodereport.ClaimDevice{
				Request: resourceclaim.BaseRequestRef(a.Request), ID: m.Device.ID, Name: cmp.Or(c.Nodes[m.Device.ID].Device, m.Device.Name),
				Optional: a.Offer.Type == v1alpha1.TypeBundle, NoInterface: a.Config.NoInterface || a.Admin, Memlock: m.Grant.Memlock,
				GPUs: a.Offer.GPUsOf(m), Admin: a.Admin,
			})
		}
	}
	return out
}

func (s *Server) reportPod(uid string) nodereport.Pod {
	pod := nodereport.Pod{UID: uid, Containers: s.sources.Containers(uid)}
	sandbox := s.sources.Sandbox(uid)
	if sandbox == nil {
		return pod
	}
	live := node.Live(s.sources.Root)
	read := func() (err error) {
		var addresses map[string][]netip.Prefix
		if live {
			addresses, err = inventory.LocalAddresses()
		}
		if err != nil {
			return err
		}
		pod.View, err = nodereport.ReadView(s.sources.Root, addresses, func(d nodereport.Visible) bool {
			return slices.ContainsFunc(pod.Containers, func(c nodereport.Container) bool { return c.Has(d.Verbs) })
		})
		return err
	}
	if sandbox.NetNS == "" || !live {
		pod.ViewProblem = text(read())
	} else {
		pod.ViewProblem = text(netns.Look(sandbox.NetNS, read))
	}
	return pod
}
