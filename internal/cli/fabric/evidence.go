package fabric

import "slices"

const (
	// slowFraction of its ring's median is the least rate that a port should have.
	slowFraction = 0.8
	// quorum is how many ports it takes to have a median, or to blame the fabric.
	quorum = 3
)

// A role is one direction of a port. The two can break apart, so each needs its own proof.
type role int

const (
	sending role = iota
	receiving
)

var roles = []role{sending, receiving}

func (r role) opposite() role { return 1 - r }

// pair has the port in this role, and the peer in the other.
func (r role) pair(port, peer int) Pair {
	if r == sending {
		return Pair{port, peer}
	}
	return Pair{peer, port}
}

func (p Pair) peerOf(port int) int { return p.From + p.To - port }

// ring is what the trials so far show of the ports that should reach each other.
type ring struct {
	// members are in the order of the ports, which is that of their nodes' names.
	members []int
	// records are by port, and all rings share them.
	records []*record
	// minGbps is the rate under which a trial is slow.
	minGbps float64
}

// record has one port's trials.
type record struct {
	trials   [2][]Trial
	best     [2]float64
	loopback *Trial
}

// rings leaves out ports that are skipped, and those that only repeat another's wire.
func rings(ports []Port, trials []Trial, minGbps float64) []*ring {
	var all []*ring
	byKey := map[Ring]*ring{}
	records := make([]*record, len(ports))
	for i, first := range firstOnWire(ports) {
		if ports[i].Skip != "" || first != i {
			continue
		}
		key := ports[i].Ring
		if byKey[key] == nil {
			byKey[key] = &ring{records: records}
			all = append(all, byKey[key])
		}
		byKey[key].members = append(byKey[key].members, i)
		records[i] = &record{}
	}
	for _, t := range trials {
		if t.loopback() {
			records[t.From].loopback = &t
			continue
		}
		records[t.From].add(sending, t)
		records[t.To].add(receiving, t)
	}
	for _, r := range all {
		// One slow port slows its neighbours' trials too, so each port counts with its best.
		rates := r.rates(func(rec *record) float64 { return max(rec.best[sending], rec.best[receiving]) })
		r.minGbps = minGbps
		if len(rates) >= quorum {
			r.minGbps = max(minGbps, slowFraction*median(rates))
		}
	}
	return all
}

// firstOnWire gives for each port the one that is tested for it, which mostly is itself.
func firstOnWire(ports []Port) []int {
	firsts := make([]int, len(ports))
	seen := map[[2]string]int{}
	for i, p := range ports {
		firsts[i] = i
		if p.Wire == "" || p.Skip != "" {
			continue
		}
		key := [2]string{p.Node, p.Wire}
		first, repeated := seen[key]
		if repeated {
			firsts[i] = first
		}
		seen[key] = firsts[i]
	}
	return firsts
}

func (rec *record) add(r role, t Trial) {
	rec.trials[r] = append(rec.trials[r], t)
	rec.best[r] = max(rec.best[r], t.Gbps)
}

func (rec *record) all() []Trial { return slices.Concat(rec.trials[sending], rec.trials[receiving]) }

// rates collects those that are not zero.
func (r *ring) rates(of func(*record) float64) []float64 {
	var rates []float64
	for _, port := range r.members {
		rate := of(r.records[port])
		if rate > 0 {
			rates = append(rates, rate)
		}
	}
	return rates
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (r *ring) good(gbps float64) bool { return gbps > 0 && gbps >= r.minGbps }

func (r *ring) bad(t Trial) bool { return t.Failed || t.Gbps > 0 && t.Gbps < r.minGbps }

// proven tells whether the port has once done well in a role.
func (r *ring) proven(port int, as role) bool { return r.good(r.records[port].best[as]) }

func (r *ring) passed(port int) bool { return r.proven(port, sending) && r.proven(port, receiving) }

// against lists the bad trials that the port could have caused: those in a role that it has not proven.
func (r *ring) against(port int) []Trial {
	var trials []Trial
	for _, as := range roles {
		for _, t := range r.records[port].trials[as] {
			if r.bad(t) && !r.proven(port, as) {
				trials = append(trials, t)
			}
		}
	}
	return trials
}

// witnesses counts the peers that did badly with the port, and well in the same role with another.
func (r *ring) witnesses(port int) int {
	peers := map[int]bool{}
	for _, t := range r.against(port) {
		if r.proven(t.From, sending) || r.proven(t.To, receiving) {
			peers[t.peerOf(port)] = true
		}
	}
	return len(peers)
}

// convicted needs two witnesses, since with one the path between the two could be at fault.
func (r *ring) convicted(port int) bool { return r.witnesses(port) >= 2 }

// badPaths lists the bad trials whose ends have each done well with another peer, and never with each other. One trial
// can be bad by chance, so a path is doubtful until a second confirms it.
func (r *ring) badPaths() (confirmed, doubtful []Trial) {
	for _, port := range r.members {
		sent := r.records[port].trials[sending]
		for _, t := range sent {
			if !r.bad(t) || !r.proven(t.From, sending) || !r.proven(t.To, receiving) {
				continue
			}
			results := slices.DeleteFunc(slices.Clone(sent), func(other Trial) bool { return other.Pair != t.Pair || other.void() })
			switch {
			case slices.ContainsFunc(results, func(other Trial) bool { return r.good(other.Gbps) }):
			case len(results) > 1:
				confirmed = append(confirmed, t)
			default:
				doubtful = append(doubtful, t)
			}
		}
	}
	return confirmed, doubtful
}

// void is true for a trial that says nothing about the fabric.
func (t Trial) void() bool { return !t.Failed && t.Gbps == 0 }
