package fabric

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// The chart's classes, which serve unless the user names one.
const (
	railClass   = "rail." + v1alpha1.DriverName
	singleClass = v1alpha1.DriverName
)

// Cluster is what Choose looks at.
type Cluster struct {
	// Nodes are those that the user has chosen.
	Nodes   []corev1.Node
	Classes []resourceapi.DeviceClass
	Slices  []resourceapi.ResourceSlice
	Claims  []resourceapi.ResourceClaim
}

// Choice is what the user wants tested.
type Choice struct {
	// Class is a DeviceClass. Without one, a node's rails are tested, or its NICs if it has no rail.
	Class string
	// Named is true if the user has picked the nodes, so that one without RDMA is worth a report.
	Named bool
	// IncludeBusy also tests a NIC that a job uses, if it has a share or a VF to spare.
	IncludeBusy bool
}

// Target is one rail or NIC of a node, and the request that claims it unless it has a Skip.
type Target struct {
	Port
	Class, Selector string
	// LacksHostAddress is true for RoCE whose interface has no routable address on the host.
	LacksHostAddress bool

	offer offer
}

// Choose lists the targets, in the order of the nodes' names.
func Choose(ctx context.Context, cluster Cluster, choice Choice) ([]Target, error) {
	wanted := []string{railClass, singleClass}
	if choice.Class != "" {
		wanted = []string{choice.Class}
	}
	classes, err := findClasses(cluster.Classes, wanted)
	if err != nil {
		return nil, err
	}
	offers := offersByNode(cluster)
	nodes := slices.SortedFunc(slices.Values(cluster.Nodes), func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	byNode := map[string][]Target{}
	for _, node := range nodes {
		targets := chooseOnNode(ctx, node.Name, offers[node.Name], classes, choice)
		if len(targets) > 0 {
			byNode[node.Name] = targets
		}
	}
	if len(byNode) < 2 {
		return nil, fmt.Errorf("the test needs two nodes that offer a device of class %s, and %d of the %d chosen do: see `kubectl rdma status`",
			strings.Join(wanted, " or "), len(byNode), len(nodes))
	}
	ringsBySubnet(byNode)
	markShortfalls(byNode)
	addMissingRails(byNode)

	var all []Target
	for _, node := range nodes {
		targets := byNode[node.Name]
		switch {
		case len(targets) > 0 && !ready(&node):
			skipAll(targets, "the node is not Ready")
		case len(targets) == 0 && len(offers[node.Name]) > 0 && (choice.Named || choice.Class == ""):
			targets = wholeNode(node.Name, "none of its offers is in class "+strings.Join(wanted, " or ")+": name another with --class")
		case len(targets) == 0 && choice.Named:
			targets = wholeNode(node.Name, "it offers no RDMA device: see `kubectl rdma doctor node`")
		}
		all = append(all, targets...)
	}
	skipLoneTargets(all)
	return all, ctx.Err()
}

func wholeNode(node, reason string) []Target {
	return []Target{{Port: Port{Place: Place{Node: node}, Skip: reason}}}
}

func skipAll(targets []Target, reason string) {
	for i := range targets {
		targets[i].Skip = reason
	}
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func chooseOnNode(ctx context.Context, node string, offers []offer, classes []class, choice Choice) []Target {
	byType := map[string][]offer{}
	var held []offer
	for _, o := range offers {
		if len(o.holders) > 0 {
			held = append(held, o)
		}
		o.class = classOf(ctx, classes, o)
		if o.class != "" || o.kind() == v1alpha1.TypeFollow && choice.Class == "" {
			byType[o.kind()] = append(byType[o.kind()], o)
		}
	}
	var targets []Target
	for _, kind := range []string{v1alpha1.TypeRail, v1alpha1.TypeSingle, v1alpha1.TypeBundle} {
		if len(targets) > 0 {
			break
		}
		for position, group := range groupByNIC(byType[kind]) {
			targets = append(targets, newTarget(node, position, group, held, choice.IncludeBusy))
		}
	}
	skipUnclaimable(targets)
	// A shared NIC of a FollowGPUs node is also offered by itself. A dedicated one is only behind the tickets.
	tickets := byType[v1alpha1.TypeFollow]
	if len(tickets) > 0 && (len(targets) == 0 || tickets[0].text(v1alpha1.AttributeAccess) != string(v1alpha1.AccessShared)) {
		targets = append(targets, Target{Port: Port{
			Place: Place{Node: node, Name: "rails"}, Skip: "in mode FollowGPUs only a pod with GPUs gets the dedicated rails",
		}})
	}
	return targets
}

// groupByNIC puts together the offers that lead to one port: the slots of a NIC, or the VFs of a PF.
func groupByNIC(offers []offer) [][]offer {
	hasVFs := map[string]bool{}
	for _, o := range offers {
		if o.pf() != "" {
			hasVFs[o.pf()] = true
		}
	}
	groups := map[string][]offer{}
	for _, o := range offers {
		key := o.base()
		if o.kind() == v1alpha1.TypeSingle && hasVFs[o.nic()] {
			key = o.nic()
		}
		groups[key] = append(groups[key], o)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b []offer) int {
		return cmp.Or(cmp.Compare(a[0].rail(), b[0].rail()), strings.Compare(a[0].nic(), b[0].nic()), strings.Compare(a[0].Name, b[0].Name))
	})
}

func newTarget(node string, position int, group, held []offer, includeBusy bool) Target {
	o := group[max(slices.IndexFunc(group, func(o offer) bool { return o.obstacle() == "" }), 0)]
	t := Target{Class: o.class, Selector: o.selector(), offer: o}
	t.Place = Place{Node: node, Name: fmt.Sprint("nic ", position), PCIAddress: o.text(v1alpha1.AttributePCIAddress)}
	switch o.kind() {
	case v1alpha1.TypeRail:
		t.Name, t.Rail = railName(o.rail()), new(o.rail())
	case v1alpha1.TypeBundle:
		t.Name = fmt.Sprint("bundle ", position)
	}
	t.Ring = Ring{Name: t.Name, Network: o.text(v1alpha1.AttributeLinkLayer)}
	if o.infiniBand() {
		t.Ring.Network += " " + o.text(v1alpha1.AttributeFabric)
	}
	t.LacksHostAddress = o.number(v1alpha1.AttributeRoCEVersion) > 0 && o.text(v1alpha1.AttributeGID) != string(inventory.Routable)
	t.Skip = o.obstacle()
	user := slices.IndexFunc(held, o.mayShareNIC)
	if t.Skip == "" && user >= 0 && !includeBusy {
		t.Skip = "busy: " + held[user].holder() + " uses its NIC; --include-busy tests it all the same"
	}
	return t
}

func railName(index int) string { return fmt.Sprint("rail ", index) }

// skipUnclaimable leaves out what one claim cannot ask for.
func skipUnclaimable(targets []Target) {
	claimed := map[string]string{}
	for i := range targets {
		t := &targets[i]
		switch {
		case t.Skip != "":
		case claimed[t.Selector] != "":
			t.Skip = "no attribute tells it from " + claimed[t.Selector]
		case len(claimed) == resourceapi.DeviceRequestsMaxSize:
			t.Skip = fmt.Sprintf("a claim holds at most %d offers: test the others with a --class of their own", len(claimed))
		default:
			claimed[t.Selector] = t.Name
		}
	}
}

const subnetRing = "subnet "

// ringsBySubnet matches NICs by their subnet where most nodes are in it, so that a node with a NIC more or less is
// still paired rightly. Smaller subnets belong to a routed fabric, in which the position decides.
func ringsBySubnet(byNode map[string][]Target) {
	subnetOf := func(t Target) string {
		if t.offer.kind() != v1alpha1.TypeSingle || t.offer.infiniBand() {
			return ""
		}
		return t.offer.text(v1alpha1.AttributeFabric)
	}
	nodesIn := map[string]int{}
	for _, targets := range byNode {
		subnets := map[string]bool{}
		for _, t := range targets {
			subnets[subnetOf(t)] = true
		}
		for subnet := range subnets {
			nodesIn[subnet]++
		}
	}
	for _, targets := range byNode {
		others := map[string]int{}
		for i, t := range targets {
			subnet := subnetOf(t)
			switch {
			case t.offer.kind() != v1alpha1.TypeSingle:
			case subnet != "" && 2*nodesIn[subnet] > len(byNode):
				targets[i].Ring.Name = subnetRing + subnet
			default:
				targets[i].Ring.Name = fmt.Sprint("nic ", others[t.Ring.Network])
				others[t.Ring.Network]++
			}
		}
	}
}

// addMissingRails reports a rail that a node lacks, if a node with as many GPUs has it.
func addMissingRails(byNode map[string][]Target) {
	railCount := func(targets []Target) int { return targets[0].offer.number(v1alpha1.AttributeRailCount) }
	seen := map[[2]int]bool{}
	for _, targets := range byNode {
		for _, t := range targets {
			seen[[2]int{railCount(targets), t.offer.rail()}] = true
		}
	}
	for node, targets := range byNode {
		count := railCount(targets)
		for rail := range count {
			has := slices.ContainsFunc(targets, func(t Target) bool { return t.Rail != nil && *t.Rail == rail })
			if has || !seen[[2]int{count, rail}] {
				continue
			}
			missing := Port{Place: Place{Node: node, Name: railName(rail), Rail: &rail}, Skip: "other nodes offer this rail, and this one does not"}
			byNode[node] = append(byNode[node], Target{Port: missing})
		}
	}
}

const noPeer = "no other node has a free port that it should reach"

// skipLoneTargets keeps the test from claiming what it could not use.
func skipLoneTargets(targets []Target) {
	nodes := map[Ring]map[string]bool{}
	for _, t := range targets {
		if nodes[t.Ring] == nil {
			nodes[t.Ring] = map[string]bool{}
		}
		if t.Skip == "" {
			nodes[t.Ring][t.Node] = true
		}
	}
	for i, t := range targets {
		if t.Skip == "" && len(nodes[t.Ring]) < 2 {
			targets[i].Skip = noPeer
		}
	}
}
