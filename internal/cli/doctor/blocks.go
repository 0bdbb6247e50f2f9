package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/blocks"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

// RDMANodes is a key of Cluster.Unread.
const RDMANodes = "rdmanodes"

const checkController = "Check that the chart has controller.enabled, and see the log of the Deployment dra-driver-rdma-controller."

// NodeAddresses is what a node has of interface.addresses.
type NodeAddresses struct {
	Node   string                  `json:"node"`
	Blocks []v1alpha1.AddressBlock `json:"blocks"`
	// Waiting are the needs without a block, and Reason is that of the policy's condition Addresses, if it is false.
	Waiting []v1alpha1.AddressNeed `json:"waiting,omitempty"`
	Reason  string                 `json:"reason,omitempty"`
	// Addresses and Used are as the plugin last reported them.
	Addresses int32        `json:"addresses"`
	Used      int32        `json:"used"`
	GoneSince *metav1.Time `json:"goneSince,omitempty"`
}

// addressing is the policies and RDMANodes, arranged for look-up.
type addressing struct {
	*index
	// all has the invalid policies too.
	all, valid []*v1alpha1.RDMAPolicy
	records    map[string]*blocks.Record
}

func newAddressing(x *index) addressing {
	a := addressing{index: x, records: map[string]*blocks.Record{}}
	for i := range x.Policies {
		p, err := policy.Decode(&x.Policies[i])
		a.all = append(a.all, p)
		if err == nil && p.ValidateStored() == nil {
			a.valid = append(a.valid, p)
		}
	}
	for i := range x.RDMANodes {
		a.records[x.RDMANodes[i].Name] = blocks.NewRecord(&x.RDMANodes[i])
	}
	return a
}

// policyOf is nil if the node has none, or if that cannot be told.
func (a addressing) policyOf(node string) *v1alpha1.RDMAPolicy {
	if a.nodes[node] == nil {
		return nil
	}
	return policy.Select(a.all, a.nodes[node].Labels)
}

// obstacle is the condition Addresses of a node's policy, if that says why a need waits.
func (a addressing) obstacle(node string) metav1.Condition {
	p := a.policyOf(node)
	if p == nil {
		return metav1.Condition{}
	}
	condition := meta.FindStatusCondition(p.Status.Conditions, "Addresses")
	if condition == nil || condition.Status != metav1.ConditionFalse || condition.Reason == "Conflict" {
		return metav1.Condition{}
	}
	return *condition
}

// addressesOf describes the named nodes, or all, that have or want a block. All includes deleted Nodes.
func addressesOf(x *index, only []string) []NodeAddresses {
	a := newAddressing(x)
	var all []NodeAddresses
	for _, node := range x.RDMANodes {
		if len(node.Spec.Blocks)+len(node.Status.Needs) == 0 || len(only) > 0 && !slices.Contains(only, node.Name) {
			continue
		}
		n := NodeAddresses{Node: node.Name, Blocks: append([]v1alpha1.AddressBlock{}, node.Spec.Blocks...), GoneSince: node.Spec.GoneSince}
		if node.Status.Usage != nil {
			n.Addresses, n.Used = node.Status.Usage.Addresses, node.Status.Usage.Used
		}
		for _, need := range a.records[node.Name].Waiting() {
			n.Waiting = append(n.Waiting, need.API())
		}
		if len(n.Waiting) > 0 {
			n.Reason = a.obstacle(node.Name).Reason
		}
		all = append(all, n)
	}
	slices.SortFunc(all, func(a, b NodeAddresses) int { return cmp.Compare(a.Node, b.Node) })
	return all
}

// addressing examines where addresses come from. If only is not empty, it looks at that node's.
func (e checker) addressing(x *index, only string) {
	a := newAddressing(x)
	split := policy.SplitSubnets(a.valid)
	for _, p := range a.valid {
		if only == "" || p == a.policyOf(only) {
			e.of("RDMAPolicy "+p.Name).policyWarnings(p, split[p.Name])
		}
	}
	if slices.ContainsFunc(a.valid, hasAddresses) {
		e.unread(x.Cluster, RDMANodes)
	}
	e.waitingNodes(a)
	e.blockConflicts(a)
	var gone []string
	for _, name := range slices.Sorted(maps.Keys(a.records)) {
		if r := a.records[name]; !r.GoneSince.IsZero() && len(r.Blocks) > 0 {
			gone = append(gone, name+" since "+r.GoneSince.Format(time.DateOnly))
		}
	}
	if len(gone) > 0 {
		e.Notes = append(e.Notes, Note{"cluster", "deleted Nodes keep their address blocks, as their pods may still run: " + list(gone) +
			". Once such a machine is off, run `kubectl delete rdmanode NAME`, or set the chart's controller.forgetNodesAfter"})
	}
}

func hasAddresses(p *v1alpha1.RDMAPolicy) bool {
	return slices.ContainsFunc(p.Spec.Rules, func(rule v1alpha1.Rule) bool { return len(subnet.Sources(rule)) > 0 })
}

func (e checker) policyWarnings(p *v1alpha1.RDMAPolicy, splitSubnets []string) {
	if warning := policy.Whereabouts(p); warning != "" {
		e.find(Warning, UnsafeIPAM, "the policy's IPAM plugin will give the addresses of running pods to others", policy.WhereaboutsFix, warning)
	}
	if len(splitSubnets) > 0 {
		e.find(Warning, SplitSubnet, "pods of one subnet may be on different VLANs, and then cannot reach each other", policy.SplitSubnetFix, splitSubnets...)
	}
}

// waitingNodes gives one finding for all nodes that wait for the same reason.
func (e checker) waitingNodes(a addressing) {
	type cause struct{ reason, message string }
	waiting := map[cause][]string{}
	for _, name := range slices.Sorted(maps.Keys(a.records)) {
		r := a.records[name]
		needs := r.Waiting()
		if len(needs) == 0 || !r.GoneSince.IsZero() {
			continue
		}
		obstacle := a.obstacle(name)
		why := cause{obstacle.Reason, obstacle.Message}
		waiting[why] = append(waiting[why], name+" has no block of "+list(names(needs, func(n subnet.Need) string { return n.CIDR.String() })))
	}
	for _, name := range slices.Sorted(maps.Keys(a.plugins)) {
		if a.records[name] != nil || a.Unread[RDMANodes] != "" {
			continue
		}
		if p := a.policyOf(name); p != nil && hasAddresses(p) {
			obstacle := a.obstacle(name)
			why := cause{obstacle.Reason, obstacle.Message}
			waiting[why] = append(waiting[why], name+" has no RDMANode")
		}
	}
	for _, why := range slices.SortedFunc(maps.Keys(waiting), func(a, b cause) int { return cmp.Compare(a.message, b.message) }) {
		evidence := append([]string{why.message}, waiting[why]...)
		nodes := plural(len(waiting[why]), "node")
		switch why.reason {
		case "Exhausted":
			e.find(Error, AddressesExhausted, "a subnet has no free address block for "+nodes+", so the NICs in it are not offered there",
				"Use a larger subnet, lower perNode, or delete the RDMANodes of machines that are gone.", evidence...)
		case "CRDMissing":
			e.find(Error, NoAddressBlock, "without the CRD for RDMANode there is no address block for "+nodes+", so NICs are not offered there", updateCRDs, evidence...)
		default:
			e.find(Error, NoAddressBlock, "the controller has given no address block to "+nodes+", so NICs are not offered there",
				checkController+" It grants only what a node's policy calls for, and nothing while that is invalid.", evidence...)
		}
	}
}

func (e checker) blockConflicts(a addressing) {
	type held struct {
		node string
		subnet.Block
	}
	var all []held
	var conflicts, overlaps []string
	for _, name := range slices.Sorted(maps.Keys(a.records)) {
		for _, block := range a.records[name].Blocks {
			all = append(all, held{name, block})
			if len(block.Conflicts) > 0 {
				conflicts = append(conflicts, fmt.Sprintf("%s in the block %s of %s", strings.Trim(fmt.Sprint(block.Conflicts), "[]"), block, name))
			}
		}
	}
	if len(conflicts) > 0 {
		e.find(Warning, BlockConflict, "a host or a gateway has an address in a node's block; no new pod gets it, but a running one may have it",
			"Readdress the host, or raise startOffset above all hosts and routers. Then recreate any pod that has the address.", conflicts...)
	}
	slices.SortStableFunc(all, func(a, b held) int { return a.First.Compare(b.First) })
	var highest held
	for _, next := range all {
		if highest.Last.IsValid() && !highest.Last.Less(next.First) {
			overlaps = append(overlaps, fmt.Sprintf("%s of %s overlaps %s of %s", next.Block, next.node, highest.Block, highest.node))
		}
		if highest.Last.Less(next.Last) {
			highest = next
		}
	}
	if len(overlaps) > 0 {
		e.find(Error, BlockConflict, "address blocks overlap, as after an edit or a restore of RDMANodes, so two pods can get one address",
			"Drain one node of each pair, and remove the block from its RDMANode with `kubectl edit`. It then gets a free one.", overlaps...)
	}
}
