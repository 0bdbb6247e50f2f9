package fabric

import "slices"

// MaxRounds bounds a test, however many nodes it has.
const MaxRounds = 6

// enoughWitnesses ends a suspect's trials.
const enoughWitnesses = 3

// Round gives the pairs of a round, from 0, after the trials of the earlier ones. No port is in two pairs. The test
// is over when there are none. The ports must be in the order of their nodes' names.
func Round(number int, ports []Port, trials []Trial, minGbps float64) []Pair {
	var pairs []Pair
	for _, r := range rings(ports, trials, minGbps) {
		pairs = append(pairs, r.round(number)...)
	}
	return pairs
}

func (r *ring) round(number int) []Pair {
	n := len(r.members)
	neighbourRounds := 2 + n%2
	switch {
	case n < 2 || number >= MaxRounds:
		return nil
	case number < neighbourRounds:
		return r.neighbours(number)
	case number == neighbourRounds && n > 3:
		return r.opposites()
	case slices.ContainsFunc(r.members, func(port int) bool { return r.records[port].loopback != nil }):
		return nil
	}
	last := number == MaxRounds-1
	pairs := r.retests(last)
	pairs = append(pairs, r.repeats(pairs, last)...)
	if last || len(pairs) == 0 {
		pairs = append(pairs, r.loopbacks(pairs)...)
	}
	return pairs
}

// neighbours has every other port send to the next. An odd ring needs a third round to close.
func (r *ring) neighbours(number int) []Pair {
	n := len(r.members)
	if number == 2 {
		return []Pair{{r.members[n-1], r.members[0]}}
	}
	var pairs []Pair
	for i := number; i < n-n%2; i += 2 {
		pairs = append(pairs, Pair{r.members[i], r.members[(i+1)%n]})
	}
	return pairs
}

// opposites pairs nodes whose names are far apart, and so likely under different leaf switches.
func (r *ring) opposites() []Pair {
	half := len(r.members) / 2
	pairs := make([]Pair, half)
	for i := range pairs {
		pairs[i] = Pair{r.members[i], r.members[i+half]}
	}
	return pairs
}

// retests gives a new peer to each port with a role to prove, and first to those about which least is known. In the
// last round a convicted port is left for its loopback.
func (r *ring) retests(last bool) []Pair {
	limit := enoughWitnesses
	if last {
		limit = 2
	}

	taken, convicted := make([]bool, len(r.records)), make([]bool, len(r.records))
	for _, port := range r.members {
		convicted[port] = r.convicted(port)
	}
	var pairs []Pair
	for witnesses := range limit {
		for position, port := range r.members {
			if taken[port] || r.passed(port) || r.witnesses(port) != witnesses {
				continue
			}
			as := r.roleToProve(port)
			peer, found := r.bestPeer(position, as, func(peer int) bool { return taken[peer] || convicted[peer] })
			if found {
				taken[port], taken[peer] = true, true
				pairs = append(pairs, as.pair(port, peer))
			}
		}
	}
	return pairs
}

// repeats gives a second trial to each doubtful path whose ends are idle. In the last round a suspect is left for its
// loopback.
func (r *ring) repeats(others []Pair, last bool) []Pair {
	taken := portsIn(others)
	busy := func(port int) bool { return taken[port] || last && len(r.against(port)) > 0 }
	var pairs []Pair
	_, doubtful := r.badPaths()
	for _, t := range doubtful {
		if !busy(t.From) && !busy(t.To) {
			taken[t.From], taken[t.To] = true, true
			pairs = append(pairs, t.Pair)
		}
	}
	return pairs
}

func portsIn(pairs []Pair) map[int]bool {
	ports := map[int]bool{}
	for _, pair := range pairs {
		ports[pair.From], ports[pair.To] = true, true
	}
	return ports
}

func (r *ring) roleToProve(port int) role {
	trials := r.records[port].trials
	if r.proven(port, sending) || !r.proven(port, receiving) && len(trials[receiving]) < len(trials[sending]) {
		return receiving
	}
	return sending
}

// bestPeer prefers one that is proven in the role that it will have, then one that the port has already reached the
// other way, then the nearest by name. The last two keep the spine out of the trial.
func (r *ring) bestPeer(position int, as role, unavailable func(int) bool) (best int, found bool) {
	port, n := r.members[position], len(r.members)
	var tried, reached []int
	for _, t := range r.records[port].trials[as] {
		tried = append(tried, t.peerOf(port))
	}
	for _, t := range r.records[port].trials[as.opposite()] {
		if r.good(t.Gbps) {
			reached = append(reached, t.peerOf(port))
		} else {
			tried = append(tried, t.peerOf(port))
		}
	}
	// The candidates are those in reached, and then the others at a growing distance on either side.
	for step := range len(reached) + n - 1 {
		beyond := step - len(reached)
		var peer int
		switch {
		case beyond < 0:
			peer = reached[step]
		case beyond%2 == 0:
			peer = r.members[(position+1+beyond/2)%n]
		default:
			peer = r.members[(position+n-1-beyond/2)%n]
		}
		switch {
		case unavailable(peer) || slices.Contains(tried, peer):
		case r.proven(peer, as.opposite()):
			return peer, true
		case !found:
			best, found = peer, true
		}
	}
	return best, found
}

// loopbacks has every idle port send to itself, if any is suspect. The sound ones show what a loopback should give.
func (r *ring) loopbacks(others []Pair) []Pair {
	if !slices.ContainsFunc(r.members, func(port int) bool { return len(r.against(port)) > 0 }) {
		return nil
	}
	taken := portsIn(others)
	var pairs []Pair
	for _, port := range r.members {
		if !taken[port] {
			pairs = append(pairs, Pair{port, port})
		}
	}
	return pairs
}
