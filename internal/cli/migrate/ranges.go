package migrate

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
)

const (
	// maxIndex is the highest number that vfRange takes, and maxRangeText is its length at most.
	maxIndex     = 999_999_999
	maxRangeText = 1024
	// maxParents is how many PFs one Match can name.
	maxParents = 64
)

// span is a range of VF indexes or SF numbers, both ends included.
type span struct{ low, high int }

// indexes are spans in order, which neither touch nor overlap.
type indexes []span

var allIndexes = indexes{{0, maxIndex}}

// String gives the form of vfRange.
func (x indexes) String() string {
	if slices.Equal(x, allIndexes) {
		return ""
	}
	pieces := make([]string, len(x))
	for i, s := range x {
		pieces[i] = strconv.Itoa(s.low)
		if s.high > s.low {
			pieces[i] += "-" + strconv.Itoa(s.high)
		}
	}
	return strings.Join(pieces, ",")
}

func (x indexes) intersect(y indexes) indexes {
	var both indexes
	for len(x) > 0 && len(y) > 0 {
		if s := (span{max(x[0].low, y[0].low), min(x[0].high, y[0].high)}); s.low <= s.high {
			both = append(both, s)
		}
		if x[0].high < y[0].high {
			x = x[1:]
		} else {
			y = y[1:]
		}
	}
	return both
}

// parseIndexes reads what follows the # of an entry. The plugin gives up at the first malformed piece, so the pieces
// before that one count. The mistake, if any, is the first.
func parseIndexes(text string) (x indexes, mistake string) {
	if strings.Contains(text, "#") {
		return nil, "it has more than one #"
	}
	var spans []span
	for piece := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(piece, "-")
		if !isRange {
			to = from
		}
		low, lowErr := strconv.Atoi(from)
		high, highErr := strconv.Atoi(to)
		if lowErr != nil || highErr != nil || strings.Contains(to, "-") {
			mistake = cmp.Or(mistake, fmt.Sprintf("the plugin stopped at %q, which is not a number or a range such as 2-5, "+
				"without spaces", input.Shorten(piece)))
			break
		}
		high = min(high, maxIndex)
		if low > high {
			mistake = cmp.Or(mistake, fmt.Sprintf("the range %q is empty", input.Shorten(piece)))
			continue
		}
		spans = append(spans, span{low, high})
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.low, b.low) })
	for _, s := range spans {
		if n := len(x) - 1; n >= 0 && s.low <= x[n].high+1 {
			x[n].high = max(x[n].high, s.high)
		} else {
			x = append(x, s)
		}
	}
	return x, mistake
}

// parentGroup has the PFs of which the same VFs are selected. Without parents, it stands for any.
type parentGroup[T ~string] struct {
	parents []T
	indexes indexes
}

// parentGroups reads entries such as ens1f0#0,2-5, and groups them by their range.
func parentGroups[T ~string](f *filter, key string, entries []string, convert conversion[T]) []parentGroup[T] {
	if len(entries) == 0 {
		return []parentGroup[T]{{indexes: allIndexes}}
	}
	var groups []parentGroup[T]
	byRange := map[string]int{}
	first := map[string]string{}
	for _, entry := range entries {
		name, ranges, limited := strings.Cut(entry, "#")
		parent, mistake := convert(name)
		if earlier, seen := first[strings.ToLower(name)]; seen && mistake == "" {
			mistake = fmt.Sprintf("the plugin looks only at the first entry for a PF, which is %q; join ranges with a comma",
				input.Shorten(earlier))
		}
		if mistake != "" {
			f.never(key, entry, mistake)
			continue
		}
		first[strings.ToLower(name)] = entry
		selected := allIndexes
		if limited {
			selected, mistake = parseIndexes(ranges)
		}
		text := selected.String()
		switch {
		case len(selected) == 0:
			f.never(key, entry, mistake)
			continue
		case len(text) > maxRangeText:
			f.warn("%s: %q cannot be migrated, and is left out: its ranges have more than %d characters", key, input.Shorten(entry), maxRangeText)
			continue
		case mistake != "":
			f.warn("%s: %q is migrated as the range %q: %s", key, input.Shorten(entry), input.Shorten(text), mistake)
		}
		i, found := byRange[text]
		if !found || len(groups[i].parents) == maxParents {
			i, groups = len(groups), append(groups, parentGroup[T]{indexes: selected})
			byRange[text] = i
		}
		groups[i].parents = append(groups[i].parents, parent)
	}
	return groups
}
