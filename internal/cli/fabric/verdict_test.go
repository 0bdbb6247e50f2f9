package fabric

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const lineRate = 400

// damage leaves a fraction of the rate in each direction.
type damage struct{ send, receive float64 }

var (
	dead     = damage{0, 0}
	halved   = damage{0.5, 0.5}
	mute     = damage{0, 1}
	slowToRx = damage{1, 0.4}
)

// world is a made-up cluster. The port of node n on rail r has the index n*rails+r.
type world struct {
	nodes, rails int
	minGbps      float64
	cables, nics map[int]damage
	// brokenNodes and deadRails are sets.
	brokenNodes, deadRails map[int]bool
	// cutOff has the ports under a leaf switch that has lost its uplinks, and lost those whose pod has died.
	cutOff, lost map[int]bool
	noLoopback   bool
	// hiccups damage single trials, by their number from 0.
	hiccups map[int]float64
}

func (w world) ports() []Port {
	var ports []Port
	for node := range w.nodes {
		for rail := range w.rails {
			place := Place{Node: fmt.Sprintf("n%04d", node), Name: railName(rail), Rail: &rail}
			ports = append(ports, Port{Place: place, Ring: Ring{Name: place.Name}})
		}
	}
	return ports
}

func (w world) index(p Place) int {
	var node int
	_, _ = fmt.Sscanf(p.Node, "n%d", &node)
	return node*w.rails + *p.Rail
}

func (w world) try(pair Pair, noise float64) Trial {
	if w.lost[pair.From] || w.lost[pair.To] {
		return Trial{Pair: pair, Detail: "the pod is gone"}
	}
	fraction := 1.0
	parts := []map[int]damage{w.nics, w.cables}
	if pair.loopback() {
		parts = parts[:1]
	}
	for _, part := range parts {
		if d, damaged := part[pair.From]; damaged {
			fraction = min(fraction, d.send)
		}
		if d, damaged := part[pair.To]; damaged {
			fraction = min(fraction, d.receive)
		}
	}
	switch {
	case w.brokenNodes[pair.From/w.rails] || w.brokenNodes[pair.To/w.rails]:
		fraction = 0
	case pair.loopback() && w.noLoopback:
		fraction = 0
	case !pair.loopback() && (w.deadRails[pair.From%w.rails] || w.cutOff[pair.From] != w.cutOff[pair.To]):
		fraction = 0
	}
	return Trial{Pair: pair, Gbps: lineRate * fraction * (1 - noise), Failed: fraction == 0}
}

// run also holds the rounds to their rules.
func (w world) run(t *testing.T, random *rand.Rand) Report {
	t.Helper()
	ports := w.ports()
	var trials []Trial
	for round := 0; ; round++ {
		pairs := Round(round, ports, trials, w.minGbps)
		if len(pairs) == 0 {
			report := Judge(ports, trials, w.minGbps, "")
			report.Rounds = round
			return report
		}
		if round == 6 {
			t.Fatal("there is a seventh round")
		}
		used := map[int]bool{}
		for _, pair := range pairs {
			if used[pair.From] || used[pair.To] || pair.From%w.rails != pair.To%w.rails {
				t.Fatalf("round %d has %v, which uses a port twice or crosses rails", round, pair)
			}
			used[pair.From], used[pair.To] = true, true
			noise := 0.0
			if random != nil {
				noise = random.Float64() / 10
			}
			trial := w.try(pair, noise)
			if fraction, hit := w.hiccups[len(trials)]; hit {
				trial.Gbps, trial.Failed = trial.Gbps*fraction, fraction == 0
			}
			trials = append(trials, trial)
		}
	}
}

func set(members ...int) map[int]bool {
	s := map[int]bool{}
	for _, m := range members {
		s[m] = true
	}
	return s
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		world
		want      []string
		notTested int
	}{
		"a cable": {world: world{nodes: 8, rails: 2, cables: map[int]damage{7: dead}},
			want: []string{"cable n0003/1: cable or switch port: 3 of 3 peers fail, loopback passes"}},
		"a cable of three nodes": {world: world{nodes: 3, rails: 1, cables: map[int]damage{0: dead}},
			want: []string{"cable n0000/0: cable or switch port: 2 of 2 peers fail, loopback passes"}},
		"half rate, though most trials are slow": {world: world{nodes: 3, rails: 1, cables: map[int]damage{1: halved}},
			want: []string{"cable n0001/0: cable or switch port: 2 of 2 peers are under 320 Gb/s, loopback passes"}},
		"one direction": {world: world{nodes: 3, rails: 1, cables: map[int]damage{2: mute}},
			want: []string{"cable n0002/0: cable or switch port: 2 of 2 peers fail when it sends, loopback passes"}},
		"a NIC": {world: world{nodes: 6, rails: 1, nics: map[int]damage{4: dead}},
			want: []string{"nic n0004/0: NIC: 4 of 4 peers fail, loopback fails"}},
		"a slow NIC": {world: world{nodes: 4, rails: 1, nics: map[int]damage{0: halved}},
			want: []string{"nic n0000/0: NIC or its PCIe link: 3 of 3 peers are under 320 Gb/s, loopback is slow"}},
		"NICs that have no loopback": {world: world{nodes: 4, rails: 1, cables: map[int]damage{0: dead}, noLoopback: true},
			want: []string{"unclear n0000/0: NIC, cable or switch port: 3 of 3 peers fail, and no loopback tells which"}},
		"a node": {world: world{nodes: 4, rails: 2, brokenNodes: set(2)},
			want: []string{"node n0002/0 n0002/1: node: none of its 2 tested ports passes"}},
		"a rail": {world: world{nodes: 3, rails: 2, deadRails: set(1)},
			want: []string{"fabric n0000/1 n0001/1 n0002/1: fabric, or what all its ports have in common: traffic fails between all 3 nodes"}},
		"a leaf's uplinks": {world: world{nodes: 4, rails: 1, cutOff: set(0, 1)},
			want: []string{"fabric n0000/0 n0001/0 n0002/0 n0003/0: fabric, or a fault that comes and goes: traffic fails between ports that pass with other peers"}},
		"two nodes": {world: world{nodes: 2, rails: 2, cables: map[int]damage{3: dead}},
			want: []string{"unclear n0000/1 n0001/1: traffic fails between them, and two nodes cannot tell which end is at fault: test with a third"}},
		"two nodes, and a loopback that tells": {world: world{nodes: 2, rails: 1, nics: map[int]damage{1: dead}}, notTested: 1,
			want: []string{"nic n0001/0: NIC: 1 of 1 peers fail, loopback fails"}},
		"two nodes have no median": {world: world{nodes: 2, rails: 1, cables: map[int]damage{0: slowToRx}}},
		"two nodes under the least rate": {world: world{nodes: 2, rails: 1, cables: map[int]damage{0: slowToRx}, minGbps: 300},
			want: []string{"unclear n0000/0 n0001/0: traffic is under 300 Gb/s between them, and two nodes cannot tell which end is at fault: test with a third"}},
		"a pod that dies": {world: world{nodes: 6, rails: 1, lost: set(3)}, notTested: 1},
		"one node":        {world: world{nodes: 1, rails: 1}, notTested: 1},
	} {
		t.Run(name, func(t *testing.T) {
			report := c.run(t, nil)
			var got []string
			for _, f := range report.Faults {
				words := []string{string(f.Kind)}
				for _, p := range f.Ports {
					words = append(words, fmt.Sprintf("%s/%d", p.Node, *p.Rail))
				}
				got = append(got, strings.Join(words, " ")+": "+f.Message)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("faults (-want +got):\n%s", diff)
			}
			want := Passed
			if len(c.want) > 0 {
				want = Faulty
			} else if c.notTested > 0 {
				want = NotTested
			}
			notTested := slices.DeleteFunc(report.Ports, func(p PortResult) bool { return p.Result != NotTested })
			if report.Result != want || len(notTested) != c.notTested {
				t.Errorf("the result is %s, and these were not tested: %+v", report.Result, notTested)
			}
		})
	}
}

func TestSoundFabricTakesFewRounds(t *testing.T) {
	for nodes, want := range map[int]int{2: 2, 3: 3, 4: 3, 5: 4, 1000: 3, 1001: 4} {
		report := world{nodes: nodes, rails: 2}.run(t, rand.New(rand.NewPCG(1, 1)))
		if report.Result != Passed || report.Rounds != want {
			t.Errorf("%d nodes: %s after %d rounds, want %d", nodes, report.Result, report.Rounds, want)
		}
	}
}

func TestOneBadTrialIsNoFault(t *testing.T) {
	for nodes := 3; nodes <= 9; nodes++ {
		for trial := range nodes + nodes/2 {
			for _, fraction := range []float64{0, 0.7} {
				report := world{nodes: nodes, rails: 1, hiccups: map[int]float64{trial: fraction}}.run(t, nil)
				if report.Result != Passed {
					t.Errorf("%d nodes, trial %d at %v: %s, %+v", nodes, trial, fraction, report.Result, report.Faults)
				}
			}
		}
	}
}

func TestABadPathCountsOnlyIfItStaysBad(t *testing.T) {
	w := world{nodes: 4, rails: 1}
	trials := []Trial{w.try(Pair{0, 1}, 0), w.try(Pair{1, 2}, 0), w.try(Pair{2, 3}, 0), w.try(Pair{3, 0}, 0), w.try(Pair{0, 2}, 0.5)}
	for want, repeat := range map[Result]Trial{Passed: w.try(Pair{0, 2}, 0), Faulty: w.try(Pair{0, 2}, 0.5), NotTested: {Pair: Pair{0, 2}}} {
		report := Judge(w.ports(), append(slices.Clone(trials), repeat), 0, "")
		if report.Result != want {
			t.Errorf("after %+v: %+v", repeat, report)
		}
	}
}

func TestStoppedTestHasNotPassed(t *testing.T) {
	w := world{nodes: 4, rails: 1}
	var trials []Trial
	for round, want := range []Result{NotTested, Passed} {
		for _, pair := range Round(round, w.ports(), trials, 0) {
			trials = append(trials, w.try(pair, 0))
		}
		report := Judge(w.ports(), trials, 0, "it was interrupted")
		if report.Result != NotTested || report.Ports[0].Result != want {
			t.Errorf("after round %d the test is %s and a port %s", round, report.Result, report.Ports[0].Result)
		}
	}
}

func TestRailsOnOneWireSendOnce(t *testing.T) {
	w := world{nodes: 2, rails: 2}
	ports := w.ports()
	for i := range ports {
		ports[i].Wire = "efa_0/1"
	}
	if diff := cmp.Diff([]Pair{{0, 2}}, Round(0, ports, nil, 0)); diff != "" {
		t.Error(diff)
	}
	report := Judge(ports, []Trial{w.try(Pair{0, 2}, 0), w.try(Pair{2, 0}, 0)}, 0, "")
	if report.Result != Passed || report.Ports[3].Name != "rail 1" || report.Ports[3].SameAs != "rail 0" || report.Ports[2].SameAs != "" {
		t.Errorf("%+v", report)
	}
}

func randomWorld(random *rand.Rand, nodes, faults int) world {
	w := world{nodes: nodes, rails: 4, cables: map[int]damage{}, nics: map[int]damage{}, brokenNodes: set(), deadRails: set(), cutOff: set(), lost: set()}
	for range faults {
		port := random.IntN(nodes * w.rails)
		d := []damage{dead, halved, mute, slowToRx}[random.IntN(4)]
		switch random.IntN(10) {
		case 0:
			w.brokenNodes[port/w.rails] = true
		case 1, 2, 3:
			w.nics[port] = d
		default:
			w.cables[port] = d
		}
	}
	return w
}

// cause is the part that the port's own trouble lies in, if it has any.
func (w world) cause(port int) Kind {
	_, nic := w.nics[port]
	_, cable := w.cables[port]
	switch {
	case w.brokenNodes[port/w.rails]:
		return Node
	case nic:
		return NIC
	case cable:
		return Cable
	}
	return ""
}

// check holds a report to the truth, and counts the damaged ports for which it has not named the very part.
func (w world) check(t *testing.T, report Report) (damaged, vague int) {
	t.Helper()
	named := map[int]Kind{}
	fabrics := set()
	for _, f := range report.Faults {
		for _, p := range f.Ports {
			port := w.index(p)
			cause := w.cause(port)
			_, cable := w.cables[port]
			switch f.Kind {
			case Fabric:
				fabrics[*p.Rail] = true
				continue
			case Node: // By definition, most of its ports are damaged.
				if cause == "" && !w.deadRails[*p.Rail] && 2*w.damagedPorts(port/w.rails) <= w.rails {
					t.Errorf("the sound node %s is blamed: %s", p.Node, f.Message)
				}
			case NIC:
				if cause != NIC && cause != Node {
					t.Errorf("the sound NIC of %s %s is blamed: %s", p.Node, p.Name, f.Message)
				}
			case Cable:
				if !cable {
					t.Errorf("the sound cable of %s %s is blamed: %s", p.Node, p.Name, f.Message)
				}
			}
			named[port] = f.Kind
		}
	}
	broken := set()
	for port, p := range report.Ports {
		broken[*p.Rail] = broken[*p.Rail] || w.deadRails[*p.Rail] || w.cutOff[port]
		cause := w.cause(port)
		if p.Result == Passed && (cause != "" || w.lost[port] || w.deadRails[*p.Rail]) {
			t.Errorf("%s %s has passed", p.Node, p.Name)
		}
		if cause != "" {
			damaged++
		}
		if cause != "" && named[port] != cause {
			vague++
		}
	}
	for rail, want := range broken {
		if fabrics[rail] != want {
			t.Errorf("the fabric of rail %d: blamed is %t, broken is %t", rail, fabrics[rail], want)
		}
	}
	return damaged, vague
}

func (w world) damagedPorts(node int) (count int) {
	for rail := range w.rails {
		if w.cause(node*w.rails+rail) != "" {
			count++
		}
	}
	return count
}

func TestThousandNodes(t *testing.T) {
	for _, c := range []struct {
		name   string
		faults int
		// switches adds a dead rail, a leaf without uplinks, and pods that die.
		switches bool
		// vague is the share of damaged ports for which "cannot tell" will do.
		vague float64
	}{{"few faults", 10, false, 0}, {"many faults", 300, false, 0.05}, {"switches too", 100, true, 0.5}} {
		t.Run(c.name, func(t *testing.T) {
			var damaged, vague int
			for seed := range 6 {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				w := randomWorld(random, 1000+seed%2, c.faults)
				if c.switches {
					w.deadRails[seed%4] = true
					leaf := 32 * random.IntN(30)
					for i := range 32 {
						w.cutOff[(leaf+i)*w.rails+(seed+1)%4] = true
						w.lost[random.IntN(w.nodes*w.rails)] = true
					}
				}
				d, v := w.check(t, w.run(t, random))
				damaged, vague = damaged+d, vague+v
				if t.Failed() {
					t.Fatal("seed", seed)
				}
			}
			t.Logf("%d of %d damaged ports have no exact verdict", vague, damaged)
			if float64(vague) > c.vague*float64(damaged) {
				t.Fail()
			}
		})
	}
}

// Small rings are where peers run out.
func TestEverySingleFaultOfSmallClusters(t *testing.T) {
	for nodes := 3; nodes <= 9; nodes++ {
		for port := range nodes {
			for _, d := range []damage{dead, halved, mute, slowToRx} {
				for _, w := range []world{{cables: map[int]damage{port: d}}, {nics: map[int]damage{port: d}}} {
					w.nodes, w.rails = nodes, 1
					report := w.run(t, nil)
					_, vague := w.check(t, report)
					passed := slices.DeleteFunc(report.Ports, func(p PortResult) bool { return p.Result != Passed })
					if vague > 0 || len(report.Faults) != 1 || len(passed) != nodes-1 {
						t.Errorf("%+v: %d pass, and the faults are %+v", w, len(passed), report.Faults)
					}
				}
			}
		}
	}
}

// A sound port at the edge of such a leaf can fail with every peer that it gets.
func TestDeadCablesUnderALeafWithoutUplinks(t *testing.T) {
	leaf := set(0, 1, 2, 3, 4, 5, 6, 7)
	for nodes := 20; nodes <= 21; nodes++ {
		for first := range leaf {
			for second := range first {
				w := world{nodes: nodes, rails: 1, cutOff: leaf, cables: map[int]damage{first: dead, second: dead}}
				w.check(t, w.run(t, nil))
			}
		}
	}
}
