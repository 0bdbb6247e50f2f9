package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
)

// holdersShown is how many holders of a device the table names, unless it is wide.
const holdersShown = 3

func newStatusCommand(streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NODE...]",
		Short: "Show the nodes, their RDMA devices, their health and who holds them",
		Example: `  kubectl rdma status
  kubectl rdma status worker-1 -o json`,
	}
	output, flags := addOutputFlag(cmd, "table", "wide", "json"), addClusterFlags(cmd)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		nodes := flags.names(cmd.Context(), (*gather.Client).NodeNames)
		return completions(slices.DeleteFunc(nodes, func(name string) bool { return slices.Contains(args, name) }), typed)
	}
	cmd.RunE = func(cmd *cobra.Command, nodes []string) error {
		client, err := flags.client()
		if err != nil {
			return err
		}
		cluster, err := client.Status(cmd.Context(), nodes)
		if err != nil {
			return err
		}
		status := doctor.StatusOf(cluster, nodes)
		if output.value == "json" {
			return writeJSON(streams.Out, status)
		}
		_, _ = io.WriteString(streams.ErrOut, formatSkipped(status.Skipped)) // The table matters more.
		_, err = io.WriteString(streams.Out, formatStatus(status, output.value == "wide"))
		return err
	}
	return cmd
}

func formatStatus(status doctor.Status, wide bool) string {
	nodes := [][]string{{"NODE", "PLUGIN", "VERSION", "NETNS", "NRI", "POLICY", "OFFERED", "HEALTHY"}}
	devices := [][]string{{"NODE", "DEVICE", "INTERFACE", "PCI", "LINK", "STATE", "ACCESS", "USED", "HELD BY"}}
	var remarks strings.Builder
	for _, n := range status.Nodes {
		offered, healthy := 0, 0
		for _, d := range n.Devices {
			link, used := string(d.LinkLayer), ""
			label, interfaces := d.Name, strings.Join(d.Netdevs, ",")
			state := string(d.PortState)
			if d.Recovering {
				state = "Recovering"
			}
			if interfaces != "" {
				label += " (" + interfaces + ")"
			}
			if d.RateGbps > 0 {
				link += fmt.Sprintf(" %dG", d.RateGbps)
			}
			if d.Offered {
				offered, used = offered+1, formatUses(d.Uses)
			}
			switch {
			case !d.Offered:
				fmt.Fprintln(&remarks, printable(fmt.Sprintf("%s: %s is not offered: %s", n.Name, label, d.Reason)))
			case !d.Healthy:
				fmt.Fprintln(&remarks, printable(fmt.Sprintf("%s: %s is unhealthy: %s", n.Name, label, d.Fault)))
			default:
				healthy++
			}
			if d.Offered && d.Healthy && d.Degraded != "" {
				fmt.Fprintln(&remarks, printable(fmt.Sprintf("%s: %s is degraded: %s", n.Name, label, cmp.Or(d.DegradedCause, d.Degraded))))
			}
			devices = append(devices, []string{n.Name, d.Name, interfaces, d.PCIAddress, link, state, d.Access, used, formatHolders(d.Holders, wide)})
		}
		nri := ""
		if n.NRI != nil {
			nri = map[bool]string{true: "on", false: "off"}[*n.NRI]
		}
		nodes = append(nodes, []string{n.Name, n.Plugin, n.Version, n.NetNSMode, nri, n.Policy, strconv.Itoa(offered), strconv.Itoa(healthy)})
	}
	for _, note := range status.Notes {
		fmt.Fprintln(&remarks, printable(note.Subject+": "+note.Text))
	}
	text := formatTable(nodes)
	if len(devices) > 1 {
		text += "\n" + formatTable(devices)
	}
	if remarks.Len() > 0 {
		text += "\n" + remarks.String()
	}
	return text + formatAddresses(status.Addresses, wide)
}

// formatUses labels the shares that a claim of the general classes cannot get.
func formatUses(uses []doctor.Use) string {
	var all []string
	for _, u := range uses {
		var label string
		if u.Type != v1alpha1.TypeSingle {
			label = u.Type + ":"
		}
		if u.Pool != "" {
			label += "pool=" + u.Pool + ":"
		}
		all = append(all, fmt.Sprintf("%s%d/%d", label, u.Used, u.Shares))
	}
	return strings.Join(all, ",")
}

func formatHolders(holders []doctor.Holder, wide bool) string {
	var all []string
	for _, h := range holders {
		for _, pod := range h.Pods {
			all = append(all, h.Namespace+"/"+pod)
		}
		if len(h.Pods) == 0 {
			all = append(all, h.Namespace+"/"+h.Claim+" (claim)")
		}
	}
	all = slices.Compact(all)
	if !wide && len(all) > holdersShown {
		all = append(all[:holdersShown], fmt.Sprintf("+%d", len(all)-holdersShown))
	}
	return strings.Join(all, ",")
}
