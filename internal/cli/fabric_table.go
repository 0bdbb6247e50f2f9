package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
)

// placesShown is how many ports, or trials, the text names for one fault or reason. The JSON has all.
const placesShown = 4

func formatTest(r fabric.Report) string {
	var out strings.Builder
	out.WriteString(formatTestTable(r.Ports) + "\n")
	line := func(format string, args ...any) { out.WriteString(printable(fmt.Sprintf(format, args...)) + "\n") }
	for _, f := range r.Faults {
		line("FAULT  %s  %s", faultSubject(f), f.Message)
		for _, e := range f.Evidence[:min(len(f.Evidence), placesShown)] {
			line("       %s %s to %s %s: %s", e.From.Node, e.From.Device, e.To.Node, e.To.Device, cmp.Or(e.Error, fabric.FormatGbps(e.Gbps)+" Gb/s"))
		}
	}
	var reasons []string
	skipped := map[string][]fabric.Place{}
	counts := map[fabric.Result]int{}
	for _, p := range r.Ports {
		counts[p.Result]++
		if p.Result != fabric.NotTested {
			continue
		}
		if skipped[p.Reason] == nil {
			reasons = append(reasons, p.Reason)
		}
		skipped[p.Reason] = append(skipped[p.Reason], p.Place)
	}
	for _, reason := range reasons {
		line("NOT TESTED  %s: %s", formatPlaces(skipped[reason]), reason)
	}
	line("Ports: %d passed, %d at fault, %d not tested. Rounds: %d.", counts[fabric.Passed], counts[fabric.Faulty], counts[fabric.NotTested], r.Rounds)
	if counts[fabric.Passed] > 0 {
		line("Rates are in Gb/s. A pass proves a port with a few peers, and not every pair of nodes, nor GPUDirect.")
	}
	return out.String()
}

func faultSubject(f fabric.Fault) string {
	switch {
	case f.Kind == fabric.Node:
		return f.Ports[0].Node
	case f.Kind == fabric.Fabric:
		return f.Ring
	case len(f.Ports) == 1:
		return strings.Join([]string{f.Ports[0].Node, f.Ports[0].Name, f.Ports[0].Device}, "  ")
	}
	return formatPlaces(f.Ports)
}

func formatPlaces(places []fabric.Place) string {
	var names []string
	for _, p := range places[:min(len(places), placesShown)] {
		names = append(names, strings.TrimSpace(p.Node+" "+p.Name+" "+cmp.Or(p.Device, p.PCIAddress)))
	}
	text := strings.Join(names, ", ")
	if len(places) > placesShown {
		text += fmt.Sprintf(" and %d more", len(places)-placesShown)
	}
	return text
}

// formatTestTable has a row for each node. A rail of several NICs has their results in one cell.
func formatTestTable(ports []fabric.PortResult) string {
	var nodes, columns []string
	cells := map[[2]string][]string{}
	for _, p := range ports {
		nodes = append(nodes, p.Node)
		if p.Name != "" && !slices.Contains(columns, p.Name) {
			columns = append(columns, p.Name)
		}
		key := [2]string{p.Node, p.Name}
		cell := formatPortResult(p)
		if p.SameAs != "" {
			cell += " (as " + p.SameAs + ")"
		}
		cells[key] = append(cells[key], cell)
	}
	// Of two names with one word, the shorter has the lower number.
	slices.SortFunc(columns, func(a, b string) int {
		return cmp.Or(strings.Compare(strings.Fields(a)[0], strings.Fields(b)[0]), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	})
	rows := [][]string{{"NODE"}}
	for _, column := range columns {
		rows[0] = append(rows[0], strings.ToUpper(column))
	}
	for _, node := range slices.Compact(nodes) {
		row := []string{node}
		for _, column := range columns {
			row = append(row, strings.Join(cells[[2]string{node, column}], ","))
		}
		rows = append(rows, row)
	}
	return formatTable(rows)
}

func formatPortResult(p fabric.PortResult) string {
	switch {
	case p.Result == fabric.Passed:
		return fabric.FormatGbps(p.Gbps)
	case p.Result == fabric.NotTested:
		return "not tested"
	case p.Gbps > 0:
		return "FAULT (" + fabric.FormatGbps(p.Gbps) + ")"
	}
	return "FAULT"
}
