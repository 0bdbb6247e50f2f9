// The race detector empties every sync.Pool, which would count as allocations here.

//go:build !race

package migrate

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// wideSelector means 121 rules.
func wideSelector(rdma bool) string {
	var names, roots []string
	for i := range 11 {
		names = append(names, fmt.Sprintf(`"e%d#0-%d"`, i, i+1))
		roots = append(roots, fmt.Sprintf(`"0000:%02d:00.0#0-%d"`, i, i+1))
	}
	return fmt.Sprintf(`{"isRdma":%t,"pfNames":[%s],"rootDevices":[%s]}`, rdma, strings.Join(names, ","), strings.Join(roots, ","))
}

func poolOf(name, selector string, times int) string {
	return fmt.Sprintf(`{"resourceName":%q,"selectors":[%s%s]}`, name, strings.Repeat(selector+",", times-1), selector)
}

func poolList(pools ...string) string { return `{"resourceList":[` + strings.Join(pools, ",") + `]}` }

func TestSmallFilesThatMeanMuchAreRefusedCheaply(t *testing.T) {
	var pools []string
	nodes := map[string]string{}
	for i := range 8000 {
		pools = append(pools, poolOf(fmt.Sprint("p", i), wideSelector(true), 1))
		nodes[fmt.Sprint("n", i)] = poolList(pools[i])
	}
	for name, c := range map[string]struct{ text, want string }{
		"selectors":       {poolList(poolOf("a", wideSelector(true), 9000)), "more than the 128 rules"},
		"pools":           {poolList(pools...), "more than the 128 rules"},
		"without RDMA":    {poolList(poolOf("a", wideSelector(false), 9000), pools[0]), "more than the 128 rules"},
		"nodes":           {configMap(nodes), "too many rules together"},
		"empty selectors": {poolList(poolOf("a", "{}", 1_300_000)), "pools and selectors"},
		"additionalInfo":  {poolList(`{"additionalInfo":{"*":{"a":"` + strings.Repeat("x", 1<<20) + `"}},` + pools[0][1:]), "which no cluster stores"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		result, err := Convert(files(c.text), Options{})
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.want) || len(fmt.Sprint(err, result.Warnings)) > 8<<10 {
			t.Errorf("%s gives %d warnings and error %.300v, want %q", name, len(result.Warnings), err, c.want)
		}
		// This counts garbage too, so the peak is lower.
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 384 {
			t.Errorf("%s allocates %d MiB", name, allocated)
		}
	}
}

func TestRulesThatAreLeftOutDoNotCount(t *testing.T) {
	result := convert(t, Options{}, poolList(poolOf("a", wideSelector(true), 1), poolOf("b", wideSelector(false), 5)))
	if got := len(result.Policies[0].Spec.Rules); got != 122 {
		t.Errorf("got %d rules, want 121 and the closing one", got)
	}
}
