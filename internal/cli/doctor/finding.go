// Package doctor names the causes of RDMA failures. Its checks are pure functions over what package gather has read.
//
// A healthy set-up yields no finding. So what is normal in most places, such as a pod without a claim, is a finding
// only on the node or pod that the user asks about by name, and what may merely help is a note.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Severity says how sure a finding is to hurt.
type Severity string

const (
	// Error is for what fails now.
	Error Severity = "error"
	// Warning is for what fails with some programs, or is slow.
	Warning Severity = "warning"
)

// Check names a kind of finding. Scripts may rely on these, and docs/troubleshooting.md lists them all.
type Check string

// The values of Check.
const (
	NoClaim          Check = "no-claim"
	ClaimNotNamed    Check = "claim-not-named"
	NoDevices        Check = "no-devices"
	StaleDev         Check = "stale-dev"
	DeviceGone       Check = "device-gone"
	NoInterface      Check = "no-interface"
	NoRDMACM         Check = "no-rdma-cm"
	NoVerbs          Check = "no-verbs"
	VerbsABI         Check = "verbs-abi"
	NoRoutableGID    Check = "no-routable-gid"
	HostGIDHidden    Check = "host-gid-hidden"
	ForeignGID       Check = "foreign-gid"
	WrongGID         Check = "wrong-gid"
	WrongDevice      Check = "wrong-device"
	DEVX             Check = "devx"
	LongName         Check = "long-name"
	LowMemlock       Check = "low-memlock"
	CDIOff           Check = "cdi-off"
	NRIOff           Check = "nri-off"
	NoPlugin         Check = "no-plugin"
	NothingOffered   Check = "nothing-offered"
	BadPolicy        Check = "bad-policy"
	EmptyList        Check = "empty-list"
	OldDevicePlugin  Check = "old-device-plugin"
	NotPrepared      Check = "not-prepared"
	HookRefused      Check = "hook-refused"
	DuplicateMemlock Check = "duplicate-memlock"
	ClaimMissing     Check = "claim-missing"
	NotScheduled     Check = "scheduler-bypassed"
	NoClass          Check = "no-class"
	NoHealthyDevice  Check = "no-healthy-device"
	AllTaken         Check = "all-taken"
	TooFewDevices    Check = "too-few-devices"
	NoMatch          Check = "no-match"
	BadSelector      Check = "bad-selector"
	NotIsolated      Check = "not-isolated"
	AllOnRails       Check = "all-on-rails"
	RailsMode        Check = "rails-mode"
	PortDown         Check = "port-down"
	PortInit         Check = "port-init"
	VirtualFunctions Check = "virtual-functions"
	ZeroGUID         Check = "zero-guid"
	GPUAcrossSockets Check = "gpu-across-sockets"
	SlowLink         Check = "slow-link"
	Degraded         Check = "degraded"
	DuplicateAddress Check = "duplicate-address"
	UnusedRule       Check = "unused-rule"
	UnusedPolicy     Check = "unused-policy"
	MTUMismatch      Check = "mtu-mismatch"
	FirmwareMismatch Check = "firmware-mismatch"
	MissingRails     Check = "missing-rails"

	NoAddressBlock     Check = "no-address-block"
	AddressesExhausted Check = "addresses-exhausted"
	BlockConflict      Check = "block-conflict"
	SplitSubnet        Check = "split-subnet"
	UnsafeIPAM         Check = "unsafe-ipam"
	CRDMissing         Check = "crd-missing"
	CRDOutdated        Check = "crd-outdated"
)

// Finding is one thing that is wrong.
type Finding struct {
	Check    Check    `json:"check"`
	Severity Severity `json:"severity"`
	Subject  string   `json:"subject"`
	Cause    string   `json:"cause"`
	Evidence []string `json:"evidence"`
	Fix      string   `json:"mend"` // Scripts rely on this key.
}

// Note is worth knowing, but nothing is known to be wrong.
type Note struct {
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// Diagnosis is the result of a run. Skipped says what could not be looked at.
type Diagnosis struct {
	Findings []Finding `json:"findings"`
	Notes    []Note    `json:"notes"`
	Skipped  []Note    `json:"skipped"`
}

// checker collects results about one subject.
type checker struct {
	*Diagnosis
	subject string
	// asked is true for the subject that the user has named.
	asked bool
}

func newChecker(subject string, asked bool) checker {
	return checker{&Diagnosis{[]Finding{}, []Note{}, []Note{}}, subject, asked}
}

func (e checker) of(subject string) checker {
	e.subject = subject
	return e
}

func (e checker) find(severity Severity, check Check, cause, fix string, evidence ...string) {
	f := Finding{check, severity, e.subject, cause, atMost(8, slices.DeleteFunc(slices.Clone(evidence), func(s string) bool { return s == "" })), fix}
	if !slices.ContainsFunc(e.Findings, func(g Finding) bool {
		return g.Subject == f.Subject && g.Cause == f.Cause && slices.Equal(g.Evidence, f.Evidence)
	}) {
		e.Findings = append(e.Findings, f)
	}
}

// note is silent in a survey, where each of a thousand pods would have its say.
func (e checker) note(format string, args ...any) {
	if n := (Note{e.subject, fmt.Sprintf(format, args...)}); e.asked && !slices.Contains(e.Notes, n) {
		e.Notes = append(e.Notes, n)
	}
}

func (e checker) skip(format string, args ...any) {
	if n := (Note{e.subject, fmt.Sprintf(format, args...)}); !slices.Contains(e.Skipped, n) {
		e.Skipped = append(e.Skipped, n)
	}
}

// result puts errors first.
func (e checker) result() *Diagnosis {
	slices.SortStableFunc(e.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return e.Diagnosis
}

func atMost(limit int, items []string) []string {
	if len(items) <= limit {
		return items
	}
	return append(items[:limit-1:limit-1], fmt.Sprintf("and %d more", len(items)-limit+1))
}

func list(items []string) string { return cmp.Or(strings.Join(atMost(10, items), ", "), "none") }

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func sorted(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

func names[T any](items []T, name func(T) string) []string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = name(item)
	}
	return out
}

func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
