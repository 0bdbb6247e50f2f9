package fabric

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Report is the outcome of a test, and its JSON form.
type Report struct {
	Result Result `json:"result"`
	Rounds int    `json:"rounds"`
	// Stopped says why the test ended before its last round.
	Stopped string       `json:"stopped,omitempty"`
	Ports   []PortResult `json:"ports"`
	Faults  []Fault      `json:"faults"`
}

// Result is that of a port, or of the whole test.
type Result string

// The results. The whole test has passed only if every port has.
const (
	Passed    Result = "passed"
	Faulty    Result = "fault"
	NotTested Result = "not-tested"
)

// PortResult is one cell of the table.
type PortResult struct {
	Place
	Result Result `json:"result"`
	// Gbps is the lesser of the port's best rates as a sender and as a receiver, if it has both.
	Gbps float64 `json:"gbps,omitempty"`
	// SameAs names the node's rail that was tested for this one, since both use one physical port. If this one has
	// another VF of that port, the VF has sent nothing.
	SameAs string `json:"sameAs,omitempty"`
	// Reason says why it was not tested.
	Reason string `json:"reason,omitempty"`
}

// Kind is the part that is at fault.
type Kind string

// The kinds. Unclear means that the trials fit more than one cause.
const (
	Node    Kind = "node"
	NIC     Kind = "nic"
	Cable   Kind = "cable"
	Fabric  Kind = "fabric"
	Unclear Kind = "unclear"
)

// Fault names what is broken or slow.
type Fault struct {
	Kind Kind `json:"kind"`
	// Ring is empty for a node.
	Ring    string `json:"ring,omitempty"`
	Message string `json:"message"`
	// Ports are those at fault or under suspicion. For the fabric, they are the ends of the bad trials.
	Ports []Place `json:"ports"`
	// Evidence has the bad trials.
	Evidence []Evidence `json:"evidence"`
}

// Evidence is a trial that failed or was slow.
type Evidence struct {
	From  Place   `json:"from"`
	To    Place   `json:"to"`
	Gbps  float64 `json:"gbps,omitempty"`
	Error string  `json:"error,omitempty"`
}

// finding is a fault in the making.
type finding struct {
	kind    Kind
	message string
	ports   []int
	trials  []Trial
}

type judge struct {
	ports  []Port
	ringOf map[int]*ring
	// blamed has the ports that the trials single out.
	blamed map[int]finding
	// inDoubt has the ends of a bad trial that nothing has explained, confirmed or cleared.
	inDoubt map[int]bool
	stopped bool
}

// Judge gives each port its result, and names the faults. stopped is empty if all rounds have run.
func Judge(ports []Port, trials []Trial, minGbps float64, stopped string) Report {
	j := &judge{ports: ports, ringOf: map[int]*ring{}, blamed: map[int]finding{}, inDoubt: map[int]bool{}, stopped: stopped != ""}
	all := rings(ports, trials, minGbps)
	for _, r := range all {
		j.blamePorts(r)
	}
	var ofRings []finding
	for _, r := range all {
		ofRings = append(ofRings, j.blameRing(r)...)
	}
	findings := append(j.blameNodes(), ofRings...)

	report := Report{Result: Passed, Stopped: stopped, Faults: []Fault{}}
	named := map[int]bool{}
	for _, f := range findings {
		report.Faults = append(report.Faults, j.fault(f))
		for _, port := range f.ports {
			named[port] = true
		}
	}
	for i, first := range firstOnWire(ports) {
		result := j.result(first, named[first])
		result.Place = ports[i].Place
		if first != i {
			result.SameAs = ports[first].Name
		}
		report.Ports = append(report.Ports, result)
		if result.Result != Passed || stopped != "" {
			report.Result = NotTested
		}
	}
	if len(findings) > 0 {
		report.Result = Faulty
	}
	return report
}

// blamePorts tells a port's NIC from its cable by the loopback, which never leaves the NIC.
func (j *judge) blamePorts(r *ring) {
	loopbacks := r.rates(func(rec *record) float64 {
		if rec.loopback == nil {
			return 0
		}
		return rec.loopback.Gbps
	})
	usual := 0.0
	if len(loopbacks) > 0 {
		usual = median(loopbacks)
	}
	paths := slices.Concat(r.badPaths())
	for _, port := range r.members {
		j.ringOf[port] = r
		f := finding{kind: Unclear, ports: []int{port}, trials: r.against(port)}
		if len(f.trials) == 0 {
			continue
		}
		loopback := cmp.Or(r.records[port].loopback, &Trial{})
		peers := r.describePeers(port)
		switch {
		case loopback.Failed && usual > 0:
			f.kind, f.message = NIC, "NIC: "+peers+", loopback fails"
			f.trials = append(f.trials, *loopback)
		case loopback.Gbps > 0 && loopback.Gbps < min(r.minGbps, slowFraction*usual):
			f.kind, f.message = NIC, "NIC or its PCIe link: "+peers+", loopback is slow"
			f.trials = append(f.trials, *loopback)
		case !r.convicted(port):
			continue
		case loopback.Gbps == 0:
			f.message = "NIC, cable or switch port: " + peers + ", and no loopback tells which"
		case anyFailed(paths) || len(paths) > 0 && !anyFailed(f.trials):
			f.message = "cable, switch port or fabric: " + peers + ", but so do some pairs of good ports"
		default:
			f.kind, f.message = Cable, "cable or switch port: "+peers+", loopback passes"
		}
		j.blamed[port] = f
	}
}

// blameRing accounts for the bad trials that no single port explains.
func (j *judge) blameRing(r *ring) []finding {
	var findings []finding
	paths, doubtful := r.badPaths()
	// Where suspects have used up the rounds, several bad paths confirm each other.
	if len(paths) == 0 && len(doubtful) >= quorum && !j.stopped {
		paths = doubtful
	}
	if len(paths) == 0 {
		for _, t := range doubtful {
			j.inDoubt[t.From], j.inDoubt[t.To] = true, true
		}
	} else {
		f := finding{kind: Fabric, trials: paths}
		for _, t := range paths {
			f.ports = append(f.ports, t.From, t.To)
		}
		f.message = fmt.Sprintf("fabric, or a fault that comes and goes: %s between ports that pass with other peers", r.describeTraffic(paths))
		findings = append(findings, f)
	}

	open := finding{kind: Unclear}
	anyGood := false
	for _, port := range r.members {
		anyGood = anyGood || r.proven(port, sending)
		for _, t := range r.against(port) {
			if !j.explains(t.From, sending) && !j.explains(t.To, receiving) {
				open.ports, open.trials = append(open.ports, port), append(open.trials, t)
			}
		}
	}
	open.ports = slices.Compact(open.ports)
	traffic := r.describeTraffic(open.trials)
	switch {
	case len(open.ports) == 0:
		return findings
	case len(r.members) == 2:
		open.message = traffic + " between them, and two nodes cannot tell which end is at fault: test with a third"
	case !anyGood && len(open.ports) >= quorum:
		open.kind, open.message = Fabric, fmt.Sprintf("fabric, or what all its ports have in common: %s between all %d nodes", traffic, len(open.ports))
	default:
		open.message = traffic + ", and there were too few good peers to tell which end is at fault"
	}
	return append(findings, open)
}

// explains tells whether a port is the known cause of its bad trials in a role.
func (j *judge) explains(port int, as role) bool {
	_, blamed := j.blamed[port]
	return blamed && !j.ringOf[port].proven(port, as)
}

// blameNodes puts one fault in the place of several where all the ports of a node do badly.
func (j *judge) blameNodes() []finding {
	byNode := map[string][]int{}
	for _, port := range slices.Sorted(maps.Keys(j.ringOf)) {
		r := j.ringOf[port]
		if r.passed(port) || len(r.against(port)) > 0 {
			byNode[j.ports[port].Node] = append(byNode[j.ports[port].Node], port)
		}
	}
	var findings []finding
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		ports := byNode[node]
		var own []finding
		whole := finding{kind: Node, ports: ports}
		for _, port := range ports {
			f, blamed := j.blamed[port]
			if blamed {
				own, whole.trials = append(own, f), append(whole.trials, f.trials...)
			}
		}
		anyPassed := slices.ContainsFunc(ports, func(port int) bool { return j.ringOf[port].passed(port) })
		switch {
		case anyPassed || len(ports) < 2:
		case 2*len(own) > len(ports):
			whole.message = fmt.Sprintf("node: none of its %d tested ports passes", len(ports))
			own = []finding{whole}
		default: // Its other ports may only have had bad peers.
			for i := range own {
				own[i].kind = Unclear
				own[i].message += "; or the node, since none of its ports passes"
			}
		}
		findings = append(findings, own...)
	}
	return findings
}

func (j *judge) result(port int, named bool) PortResult {
	r := j.ringOf[port]
	if r == nil {
		return PortResult{Result: NotTested, Reason: j.ports[port].Skip}
	}
	rec := r.records[port]
	result := PortResult{Result: NotTested, Gbps: min(rec.best[sending], rec.best[receiving])}
	trials := rec.all()
	void := slices.IndexFunc(trials, Trial.void)
	switch {
	case r.passed(port) && j.inDoubt[port]:
		result.Reason = "one of its trials was bad, and could not be repeated: test again"
	case r.passed(port):
		result.Result = Passed
	case named:
		result.Result = Faulty
	case len(r.members) < 2:
		result.Reason = noPeer
	case len(r.against(port)) > 0:
		result.Reason = "its peers were at fault"
	case void >= 0:
		result.Reason = trials[void].Detail
	default:
		result.Reason = "the test stopped early"
	}
	return result
}

func (j *judge) fault(f finding) Fault {
	fault := Fault{Kind: f.kind, Message: f.message}
	if f.kind != Node {
		fault.Ring = j.ports[f.ports[0]].Ring.Name
	}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(f.ports))) {
		fault.Ports = append(fault.Ports, j.ports[port].Place)
	}
	listed := map[Pair]bool{}
	for _, t := range f.trials {
		if !listed[t.Pair] {
			fault.Evidence = append(fault.Evidence, Evidence{j.ports[t.From].Place, j.ports[t.To].Place, t.Gbps, t.Detail})
		}
		listed[t.Pair] = true
	}
	return fault
}

func anyFailed(trials []Trial) bool {
	return slices.ContainsFunc(trials, func(t Trial) bool { return t.Failed })
}

// describePeers counts the peers that the port has had in the roles that it has not proven, so all did badly.
func (r *ring) describePeers(port int) string {
	against := r.against(port)
	peers := map[int]bool{}
	for _, t := range against {
		peers[t.peerOf(port)] = true
	}
	verb := "fail"
	if !anyFailed(against) {
		verb = "are under " + FormatGbps(r.minGbps) + " Gb/s"
	}
	switch {
	case r.proven(port, sending):
		verb += " when it receives"
	case r.proven(port, receiving):
		verb += " when it sends"
	}
	return fmt.Sprintf("%[1]d of %[1]d peers %s", len(peers), verb)
}

func (r *ring) describeTraffic(trials []Trial) string {
	if anyFailed(trials) {
		return "traffic fails"
	}
	return "traffic is under " + FormatGbps(r.minGbps) + " Gb/s"
}

// FormatGbps keeps three digits, or all before the point.
func FormatGbps(gbps float64) string {
	if gbps >= 100 {
		return strconv.FormatFloat(gbps, 'f', 0, 64)
	}
	return strconv.FormatFloat(gbps, 'g', 3, 64)
}
