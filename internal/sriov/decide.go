package sriov

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Action is what is to happen to a PF's VFs.
type Action string

// The values of Action. Scripts may rely on them.
const (
	Keep   Action = "keep"
	Create Action = "create"
	// Replace removes all VFs and creates others, since the kernel changes a count only from or to 0.
	Replace Action = "replace"
	Remove  Action = "remove"
	// Resume finishes a creation that was cut short, or undoes what is left of it.
	Resume Action = "resume"
	// Wait is for a change that would take a function from its user.
	Wait   Action = "wait"
	Refuse Action = "refuse"
)

// Status is what operators are told about a PF. Scripts rely on its JSON keys.
type Status struct {
	PF     string `json:"pf"`
	Netdev string `json:"netdev,omitempty"`
	// Current is the number of VFs that the PF has, and Wanted the number that the policy asks for.
	Current int    `json:"current"`
	Wanted  int    `json:"wanted"`
	Action  Action `json:"action"`
	// Reason and Fix are set if the PF is not as the policy asks, and will not become so by itself or has to wait.
	Reason string `json:"reason,omitempty"`
	Fix    string `json:"fix,omitempty"`
}

// Name is the PF's, for an operator.
func (s Status) Name() string {
	if s.Netdev == "" {
		return s.PF
	}
	return s.Netdev + " (" + s.PF + ")"
}

// Problem is a sentence without its full stop, or empty if there is no Reason.
func (s Status) Problem() string {
	switch {
	case s.Reason == "":
		return ""
	case s.Action == Wait:
		return fmt.Sprintf("PF %s waits to go from %d to %d VFs: %s", s.Name(), s.Current, s.Wanted, s.Reason)
	}
	return fmt.Sprintf("PF %s has %s, and the policy asks for %d: %s", s.Name(), Count(s.Current), s.Wanted, s.Reason)
}

// Count puts a number of VFs into words.
func Count(n int) string {
	if n == 1 {
		return "1 VF"
	}
	return fmt.Sprintf("%d VFs", n)
}

// Decision is a Status, and what the plugin needs to act on it.
type Decision struct {
	Status
	// Target is the number of VFs that the action leads to. It differs from Wanted when VFs come back as they were.
	Target int
	// Urgent is true if pods may be waiting for these VFs, so that the action comes before any offer.
	Urgent bool
	// Spare says why a Resume that fails must not remove the VFs, if it must not.
	Spare string
	// Record is to be stored: at once or, for Resume, afterwards.
	Record Record
}

// Changes tells whether the action is one on the kernel.
func (d Decision) Changes() bool {
	return slices.Contains([]Action{Create, Replace, Remove, Resume}, d.Action)
}

// Withheld says, by PF, why neither it nor its VFs may go to a new claim.
func Withheld(decisions []Decision) map[string]string {
	reasons := map[string]string{}
	for _, d := range decisions {
		if d.Changes() || d.Action == Wait || d.Record.State == Creating {
			reasons[d.PF] = fmt.Sprintf("is withheld until PF %s has gone from %d to %d VFs", d.Name(), d.Current, d.Target)
		}
	}
	return reasons
}

// Statuses leaves out the PFs with which the policy has nothing to do.
func Statuses(decisions []Decision) []Status {
	var statuses []Status
	for _, d := range decisions {
		if d.Wanted > 0 || d.Action != Keep {
			statuses = append(statuses, d.Status)
		}
	}
	return statuses
}

// Decide says what to do about a PF.
func Decide(pf PF, n Node) Decision {
	if n.PolicyUnknown {
		n.Policy = pf.Record.Policy
	}
	record, ours := review(pf, n)
	have := len(pf.VFs)
	d := Decision{Status: Status{PF: pf.Address, Netdev: pf.Netdev, Current: have, Wanted: pf.Want, Action: Keep}, Target: have, Record: record}
	if n.PolicyUnknown && (ours || record.State == Missing) {
		d.Wanted = record.Count
	}
	switch {
	case pf.Outdated:
		d.Action, d.Reason, d.Fix = Wait, "the plugin is changing its VFs just now", "Ask again in a moment."
		return d
	case pf.Record.State == Creating && pf.Record.BootID == n.BootID:
		return d.resume(pf)
	case d.Wanted == 0 && pf.Netdev == "": // An entry may match it again once its driver has given it an interface.
		return d
	case ours && d.Wanted == have:
		return d.refuse(unbound(pf))
	case ours, record.State == Missing:
		return d.change(pf)
	case d.Wanted == 0:
		if record.Count > 0 && !n.PolicyUnknown { // Or a reboot would have them count as missing.
			d.Record = Record{State: Removed, BootID: n.BootID}
		}
		return d
	case record.State == Reset || record.State == Created:
		return d.refuse(interfered(pf))
	case have > 0:
		return d.refuse(foreign(pf))
	}
	return d.change(pf)
}

// refuse keeps the first reason that it is given. It does nothing for the zero obstacle.
func (d Decision) refuse(o obstacle) Decision {
	if o.reason != "" && d.Action != Refuse {
		d.Action, d.Reason, d.Fix = Refuse, o.reason, o.fix
	}
	return d
}

func (d Decision) resume(pf PF) Decision {
	d.Target = pf.Record.Count
	if failure := pf.Failures[d.Target]; failure != "" {
		d.Record = pf.Record
		return d.refuse(failed(failure))
	}
	d.Action, d.Urgent = Resume, true
	// Any time may have passed since the VFs were made.
	d.Spare = cmp.Or(summary(usersOf(pf, false)), offLimits(pf, d.Target).reason)
	return d
}

// change is for a PF that has no VFs, or the plugin's own in another number than the policy's.
func (d Decision) change(pf PF) Decision {
	target := d.Wanted
	missing := d.Record.State == Missing
	if target != d.Current {
		d = d.refuse(obstacleTo(pf, target))
	}
	// What a reboot has taken comes back as it was, if it could not have been changed without the reboot.
	holdsVF := slices.ContainsFunc(pf.Claims, func(c Claim) bool { return c.Address != pf.Address })
	switch {
	case missing && (d.Action == Refuse || holdsVF):
		target = d.Record.Count
		if o := obstacleTo(pf, target); o.reason != "" {
			return d.refuse(o)
		}
	case d.Action == Refuse:
		return d
	case target == d.Current:
		d.Record = Record{State: Removed, BootID: d.Record.BootID}
		return d
	}
	d.Target, d.Urgent = target, missing
	users := usersOf(pf, missing)
	switch {
	case len(users) > 0:
		d.Action, d.Reason = Wait, summary(users)
		d.Fix = "End those pods or that use, or put the policy back as it was. Nothing is evicted, and until then no new claim gets the PF or its VFs."
	case d.Current == 0:
		d.Action = Create
	case target == 0:
		d.Action = Remove
	default:
		d.Action = Replace
	}
	return d
}

// usersOf lists who would be cut off by a change. Those who used the PF while it had VFs before do not count, or a
// reboot would leave them in the way of every pod that has a VF.
func usersOf(pf PF, missing bool) []string {
	var users []string
	for _, c := range pf.Claims {
		index := slices.IndexFunc(pf.VFs, func(vf VF) bool { return vf.Address == c.Address })
		switch {
		case index >= 0:
			users = append(users, fmt.Sprintf("claim %s holds VF %d", c.Name, index))
		case c.Address == pf.Address && (c.Dedicated || !missing):
			users = append(users, fmt.Sprintf("claim %s holds the PF", c.Name))
		}
	}
	if pf.Use != "" && !missing {
		users = append(users, "the PF "+pf.Use)
	}
	for index, vf := range pf.VFs {
		if vf.Use != "" && !pf.claimed(vf.Address) {
			users = append(users, fmt.Sprintf("VF %d (%s) %s", index, vf.Address, vf.Use))
		}
	}
	slices.Sort(users)
	return slices.Compact(users)
}

func summary(items []string) string {
	const most = 4
	if len(items) <= most {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
}
