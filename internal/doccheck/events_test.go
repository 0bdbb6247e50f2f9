package doccheck

import (
	"slices"
	"testing"
)

// reporters are the files that name the reason of an event, or the type or reason of a condition.
var reporters = []string{
	"internal/affinity/*.go",
	"internal/claim/*.go",
	"internal/controller/*.go",
	"internal/node/*.go",
	"internal/offer/reach.go",
	"internal/plugin/*.go",
	"internal/plugin/condition/*.go",
}

// notReasons are the other words in those files that have the form of one.
var notReasons = []string{
	"AffinityClaimTemplate", "Device", "Macvlan", "Move", "Pod", "RDMANode", "RDMAPolicy", "RDMAPolicyList", "ResourceClaimTemplate",
}

// kubeletReasons are in the docs, and not in the driver's code.
var kubeletReasons = []string{"FailedPrepareDynamicResources", "unresolvable CDI devices"}

func TestEventsAndConditions(t *testing.T) {
	const path = "docs/events.md"
	inCode := findInSource(t, `"([A-Z]+[a-z][A-Za-z]*)"`, reporters...)
	inDocs := map[string]bool{}
	for _, s := range parsePage(path, read(t, path)).spans {
		if s.column == "" {
			continue
		}
		inDocs[s.text] = true
		if !inCode[s.text] && !slices.Contains(kubeletReasons, s.text) {
			t.Errorf("%s has a row for %s, which the code does not report", path, s.text)
		}
	}
	for name := range inCode {
		if !inDocs[name] && !slices.Contains(notReasons, name) {
			t.Errorf("%s has no row for %s: add one or, if that is no event or condition, add it to notReasons", path, name)
		}
	}
}
