package bench

import "testing"

func TestRow(t *testing.T) {
	for want, f := range map[string]Figure{
		"| a | 3 | 2 s (1 to 90) |  |  | at most 2 s: met |": {Values: []float64{90, 1, 2}, AtMost: new(2.0)},
		"| a | 2 | 3 s (2 to 4) | b: 2 s | 1.5x (1 to 2) | at most 1.05x: **undecided** |": {
			Values: []float64{4, 2}, Against: "b", Baseline: []float64{2}, AtMost: new(1.05),
		},
		// By the order statistics, the median of 9 samples is between the second and the eighth.
		"| a | 9 | 5 s (1 to 900) | b: 2 s | 2.5x (1 to 4) | at most 4x: met |": {
			Values: []float64{1, 2, 3, 4, 5, 6, 7, 8, 900}, Against: "b", Baseline: []float64{2}, AtMost: new(4.0),
		},
		"| a | 1 | 0.00123 s | b: 12300 s | 0.0000001x | at least 0.5x: **missed** |": {
			Values: []float64{0.001234}, Against: "b", Baseline: []float64{12340}, AtLeast: new(0.5),
		},
	} {
		f.Name, f.Unit = "a", "s"
		if f.row() != want {
			t.Errorf("got  %s\nwant %s", f.row(), want)
		}
	}
}
