// Package bench sums up a benchmark's samples beside those of its baseline, as one row of the table that
// "make bench" prints. A missed target is reported, and fails nothing.
package bench

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

// Figure is something measured several times.
type Figure struct {
	Name, Unit string
	Values     []float64
	// Against names the baseline, if there is one.
	Against  string
	Baseline []float64
	// AtMost or AtLeast is the target: for the interval of the medians' ratio or, without a baseline, for the median.
	AtMost, AtLeast *float64
}

// Report logs the figure, and adds it to the file that BENCH_REPORT names.
func (f Figure) Report(t testing.TB) {
	t.Helper()
	if len(f.Values) == 0 || f.Against != "" && len(f.Baseline) == 0 {
		t.Fatalf("%s has no samples", f.Name)
	}
	t.Log(f.row())
	path := os.Getenv("BENCH_REPORT")
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err == nil {
		_, err = fmt.Fprintln(file, f.row())
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func (f Figure) row() string {
	var baseline, ratio, target string
	low, high, unit := median(f.Values), median(f.Values), " "+f.Unit
	if f.Against != "" {
		low, high = f.interval()
		unit = "x"
		baseline = f.Against + ": " + spread(f.Baseline, f.Unit)
		ratio = short(median(f.Values)/median(f.Baseline)) + unit + between(low, high)
	}
	switch {
	case f.AtMost != nil:
		target = fmt.Sprintf("at most %s%s: %s", short(*f.AtMost), unit, verdict(low <= *f.AtMost, high <= *f.AtMost))
	case f.AtLeast != nil:
		target = fmt.Sprintf("at least %s%s: %s", short(*f.AtLeast), unit, verdict(low >= *f.AtLeast, high >= *f.AtLeast))
	}
	return fmt.Sprintf("| %s | %d | %s | %s | %s | %s |", f.Name, len(f.Values), spread(f.Values, f.Unit), baseline, ratio, target)
}

// verdict takes whether each end of an interval meets the target.
func verdict(low, high bool) string {
	switch {
	case low != high:
		return "**undecided**"
	case low:
		return "met"
	}
	return "**missed**"
}

// interval is the 95% interval of the ratio of the medians, by a percentile bootstrap with a fixed seed.
func (f Figure) interval() (low, high float64) {
	const draws = 4000
	random := rand.New(rand.NewPCG(1, 2))
	resample := func(values []float64) float64 {
		drawn := make([]float64, len(values))
		for i := range drawn {
			drawn[i] = values[random.IntN(len(values))]
		}
		return median(drawn)
	}
	ratios := make([]float64, draws)
	for i := range ratios {
		ratios[i] = resample(f.Values) / resample(f.Baseline)
	}
	slices.Sort(ratios)
	return ratios[draws/40], ratios[draws-1-draws/40]
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64, unit string) string {
	return short(median(values)) + " " + unit + between(slices.Min(values), slices.Max(values))
}

func between(low, high float64) string {
	if short(low) == short(high) {
		return ""
	}
	return " (" + short(low) + " to " + short(high) + ")"
}

// short keeps three significant digits, and never uses an exponent.
func short(value float64) string {
	if value != 0 && !math.IsInf(value, 0) {
		value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64) // It reads its own output.
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}
