package blocks_test

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/blocks"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/subnet"
)

func init() {
	// The command line can still override these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500"} {
		err := flag.Set(name, value)
		if err != nil {
			panic(err)
		}
	}
}

var (
	nodeNames = []string{"a", "b", "c", "d"}
	// The subnets are small and overlap, so that nodes compete.
	subnets = []string{"10.0.0.0/27", "10.0.0.0/28", "10.0.0.16/28", "fd00::/123"}
)

// world is an API server with plugins and controllers around it. Controllers keep to the Allocator's three rules, and
// are otherwise as unlucky as can be: none ever stops by itself, caches lag, and writes are lost, late or repeated.
type world struct {
	now      time.Time
	revision int
	// history has every version of each RDMANode, with nil for its absence. inputs is that of Nodes and policies.
	history map[string][]*blocks.Record
	inputs  []inputs
	// term is the controller that began one last.
	term        *replica
	replicas    []*replica
	forgetAfter time.Duration
	inFlight    []blocks.Change
	// pods has the block in which each need of a node's running pods has given them addresses.
	pods map[string]map[subnet.Need]subnet.Block
}

type inputs struct {
	nodes    map[string]blocks.Node
	policies map[string]blocks.Policy
}

type replica struct {
	allocator *blocks.Allocator
	// seen and seenInputs are its places in the histories.
	seen       map[string]int
	seenInputs int
}

func (w *world) current(name string) *blocks.Record { return w.history[name][len(w.history[name])-1] }

func (w *world) latest() inputs { return w.inputs[len(w.inputs)-1] }

func (w *world) store(name string, r *blocks.Record) {
	if r != nil {
		w.revision++
		r.Name, r.Version = name, strconv.Itoa(w.revision)
	}
	w.history[name] = append(w.history[name], r)
}

func (w *world) changeInputs(change func(inputs)) {
	next := inputs{maps.Clone(w.latest().nodes), maps.Clone(w.latest().policies)}
	change(next)
	w.inputs = append(w.inputs, next)
}

func drawPolicy(t *rapid.T, name string) blocks.Policy {
	entry := v1alpha1.Addresses{
		StartOffset: new(rapid.SampledFrom([]int64{1, 1, 6}).Draw(t, "startOffset")),
		PerNode:     new(rapid.SampledFrom([]int32{1, 3, 4, 7}).Draw(t, "perNode")),
	}
	entry.CIDRs = rapid.SampledFrom([][]string{subnets[:1], subnets[:1], subnets[1:3], subnets[3:], nil}).Draw(t, "cidrs")
	entry.FromHost = entry.CIDRs == nil
	gateway := rapid.SampledFrom([]int64{0, 1, 5, -2}).Draw(t, "gatewayOffset")
	if gateway != 0 {
		entry.GatewayOffset = &gateway
	}
	p := policyOf(name, entry)
	if name != "all" {
		p.Spec.Priority = 1
		p.Spec.NodeSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"policy": name}}
	}
	p.Valid = p.Validate() == nil
	return p
}

// wanted is what a node's plugin needs for its policy.
func (w *world) wanted(name string) []subnet.Need {
	node, exists := w.latest().nodes[name]
	var all []*v1alpha1.RDMAPolicy
	for _, p := range w.latest().policies {
		all = append(all, p.RDMAPolicy)
	}
	winner := policy.Select(all, node.Labels)
	if !exists || winner == nil || !w.latest().policies[winner.Name].Valid {
		return nil
	}
	source := subnet.Sources(winner.Spec.Rules[0])[0]
	var needs []subnet.Need
	for _, cidr := range source.CIDRs {
		needs = append(needs, source.Need(cidr))
	}
	if source.FromHost() {
		for _, own := range w.current(name).Addresses {
			needs = append(needs, source.Need(own.Masked()))
		}
	}
	return needs
}

// report is the plugin's write. Pods then start on every need that has a block.
func (w *world) report(name string) {
	_, exists := w.latest().nodes[name]
	if !exists || w.current(name) == nil {
		return
	}
	next := *w.current(name)
	next.Needs = w.wanted(name)
	for _, need := range w.current(name).Needs {
		_, used := w.pods[name][need]
		if used && !slices.Contains(next.Needs, need) {
			next.Needs = append(next.Needs, need)
		}
	}
	if !slices.Equal(next.Needs, w.current(name).Needs) {
		w.store(name, &next)
	}
	for _, need := range w.wanted(name) {
		block, served := need.In(next.Blocks)
		if served {
			w.pods[name][need] = block
		}
	}
}

func (w *world) beginTerm() *replica {
	w.term = &replica{allocator: &blocks.Allocator{ForgetAfter: w.forgetAfter}, seen: map[string]int{}}
	w.catchUp(w.term)
	return w.term
}

func (w *world) catchUp(r *replica) {
	r.seenInputs = len(w.inputs) - 1
	for name, versions := range w.history {
		r.seen[name] = len(versions) - 1
	}
}

func (w *world) plan(r *replica) []blocks.Change {
	c := blocks.Cluster{Now: w.now}
	for _, name := range nodeNames {
		node, exists := w.inputs[r.seenInputs].nodes[name]
		if exists {
			c.Nodes = append(c.Nodes, node)
		}
		if record := w.history[name][r.seen[name]]; record != nil {
			c.Records = append(c.Records, record)
		}
	}
	c.Policies = slices.Collect(maps.Values(w.inputs[r.seenInputs].policies))
	changes := r.allocator.Plan(c).Changes
	if r != w.term {
		return nil
	}
	return changes
}

func (w *world) deliver(change blocks.Change) {
	current := w.current(change.Name)
	switch {
	case change.Verb == blocks.Create && current == nil:
		w.store(change.Name, &blocks.Record{})
	case current == nil || current.Version != change.Version:
	case change.Verb == blocks.Update:
		next := *current
		next.Blocks, next.GoneSince = change.Blocks, change.GoneSince
		w.store(change.Name, &next)
	case len(current.Blocks) == 0 || !current.GoneSince.IsZero():
		// Forgetting a node takes the administrator's word that its pods have ended.
		clear(w.pods[change.Name])
		w.store(change.Name, nil)
	}
}

func (w *world) check(t *rapid.T) {
	holders := map[netip.Addr]string{}
	for _, name := range nodeNames {
		var held []subnet.Block
		if w.current(name) != nil {
			held = w.current(name).Blocks
		}
		for _, block := range held {
			for addr := block.First; !block.Last.Less(addr); addr = addr.Next() {
				if holders[addr] != "" {
					t.Fatalf("%s and %s both have %s", holders[addr], name, addr)
				}
				holders[addr] = name
			}
		}
		for need, used := range w.pods[name] {
			block, _ := need.In(held)
			if block.First != used.First || block.Last != used.Last {
				t.Fatalf("pods on %s have addresses of %s, but %v is now served by %s", name, used, need, block)
			}
		}
	}
}

// settle ends all pods and all bad luck, and checks what is left.
func (w *world) settle(t *rapid.T) {
	for round := 0; ; round++ {
		before := w.revision
		for _, name := range nodeNames {
			clear(w.pods[name])
			w.report(name)
		}
		w.catchUp(w.term)
		changes := w.plan(w.term)
		for _, change := range slices.Concat(changes, w.inFlight) {
			w.deliver(change)
			w.check(t)
		}
		w.inFlight = nil
		if len(changes) == 0 && w.revision == before {
			break
		}
		if round == 20 {
			t.Fatalf("the writes do not end: %v", changes)
		}
	}
	for _, name := range nodeNames {
		r := w.current(name)
		_, exists := w.latest().nodes[name]
		switch {
		case r == nil && !exists:
			continue
		case r == nil, exists != r.GoneSince.IsZero(), !exists && len(r.Blocks) == 0:
			t.Fatalf("%s (exists: %t) has the RDMANode %+v", name, exists, r)
		}
		for _, block := range r.Blocks {
			serves := func(need subnet.Need) bool {
				found, _ := need.In(r.Blocks)
				return found.First == block.First
			}
			if !slices.ContainsFunc(r.Needs, serves) {
				t.Fatalf("%s is leaked on %s", block, name)
			}
		}
		for _, need := range r.Waiting() {
			if exists && w.hasRoom(need) {
				t.Fatalf("%s waits for %v, though there is room", name, need)
			}
		}
	}
}

// hasRoom tries each address.
func (w *world) hasRoom(need subnet.Need) bool {
	run := 0
	for addr := subnet.At(need.CIDR, need.StartOffset); addr.IsValid() && !subnet.LastHost(need.CIDR).Less(addr); addr = addr.Next() {
		run++
		if w.taken(addr) {
			run = 0
		}
		if run == need.Size {
			return true
		}
	}
	return false
}

func (w *world) taken(addr netip.Addr) bool {
	for _, p := range w.latest().policies {
		source := subnet.Sources(p.Spec.Rules[0])[0]
		cidrs := source.CIDRs
		if source.FromHost() {
			cidrs = []netip.Prefix{netip.MustParsePrefix(subnets[0])}
		}
		if slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return source.Gateway(cidr) == addr }) {
			return true
		}
	}
	return slices.ContainsFunc(nodeNames, func(name string) bool {
		r := w.current(name)
		return r != nil && (slices.ContainsFunc(r.Blocks, func(b subnet.Block) bool { return b.Contains(addr) }) ||
			slices.ContainsFunc(r.Addresses, func(own netip.Prefix) bool { return own.Addr() == addr }))
	})
}

func newWorld(t *rapid.T) *world {
	w := &world{
		now: time.Unix(1e9, 0), history: map[string][]*blocks.Record{}, pods: map[string]map[subnet.Need]subnet.Block{},
		inputs:      []inputs{{map[string]blocks.Node{}, map[string]blocks.Policy{"all": drawPolicy(t, "all")}}},
		forgetAfter: rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "forgetAfter"),
	}
	for _, name := range nodeNames {
		w.latest().nodes[name] = blocks.Node{Name: name}
		w.store(name, &blocks.Record{})
		w.pods[name] = map[subnet.Need]subnet.Block{}
	}
	w.replicas = append(w.replicas, w.beginTerm())
	return w
}

// step is one event. Those of plugins and controllers are the most frequent.
func (w *world) step(t *rapid.T) {
	name := rapid.SampledFrom(nodeNames).Draw(t, "node")
	r := w.replicas[len(w.replicas)-1-rapid.IntRange(0, min(1, len(w.replicas)-1)).Draw(t, "terms ago")]
	event := rapid.SampledFrom([]string{
		"report", "plan", "deliver", "cache", "report", "plan", "deliver", "cache", "catch up", "term",
		"policy", "label", "delete Node", "pods end", "host address", "lose", "time",
	}).Draw(t, "event")
	switch event {
	case "report":
		w.report(name)
	case "plan":
		w.inFlight = append(w.inFlight, w.plan(r)...)
	case "deliver", "lose":
		if len(w.inFlight) == 0 {
			return
		}
		i := rapid.IntRange(0, len(w.inFlight)-1).Draw(t, "write")
		if event == "deliver" {
			w.deliver(w.inFlight[i])
		}
		w.inFlight = slices.Delete(w.inFlight, i, i+1)
	case "cache":
		r.seen[name] = rapid.IntRange(r.seen[name], len(w.history[name])-1).Draw(t, "version")
	case "catch up":
		w.catchUp(r)
	case "term":
		w.replicas = append(w.replicas, w.beginTerm())
	case "policy":
		p := drawPolicy(t, rapid.SampledFrom([]string{"all", "x", "y"}).Draw(t, "policy"))
		w.changeInputs(func(in inputs) { in.policies[p.Name] = p })
	case "label":
		labels := map[string]string{"policy": rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "policy")}
		w.changeInputs(func(in inputs) { in.nodes[name] = blocks.Node{Name: name, Labels: labels} })
	case "delete Node":
		w.changeInputs(func(in inputs) { delete(in.nodes, name) })
	case "pods end":
		clear(w.pods[name])
	case "host address":
		if w.current(name) != nil {
			next := *w.current(name)
			next.Addresses = []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.0.0.%d/27", rapid.IntRange(1, 30).Draw(t, "host")))}
			w.store(name, &next)
		}
	case "time":
		w.now = w.now.Add(40 * time.Minute)
	}
}

func TestNoAddressIsHeldTwiceOrLeaked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range rapid.IntRange(1, 8).Draw(t, "length") * 40 {
			w.step(t)
			w.check(t)
		}
		w.settle(t)
	})
}
