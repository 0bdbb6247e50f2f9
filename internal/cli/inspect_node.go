package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
)

func newInspectNodeCommand(streams genericiooptions.IOStreams) *cobra.Command {
	c := &inspectCommand{IOStreams: streams}
	cmd := &cobra.Command{
		Use:   "node NAME",
		Short: "Show a cluster node's RDMA devices, rails and distances, as its plugin has them",
		Long: `Ask a node's plugin for its RDMA devices: which of them it offers and why not, and which NICs go with which GPU.
With --policy, show what it would offer under the policies in a file. Nothing is changed.

It needs the right to exec into the plugin's pod.`,
		Example: `  kubectl rdma inspect node worker-1
  kubectl rdma inspect node worker-1 --policy policy.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give the name of one node, as in: kubectl rdma inspect node NAME")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&c.policyPath, "policy", "", "YAML or JSON `file` with RDMAPolicies to try in place of the cluster's, or - for standard input")
	cobra.CheckErr(cmd.MarkFlagFilename("policy", "yaml", "yml", "json"))
	c.output = addOutputFlag(cmd, "table", "json")
	cluster := addClusterFlags(cmd)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return completions(nil, typed)
		}
		return completions(cluster.names(cmd.Context(), (*gather.Client).NodeNames), typed)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := cluster.client()
		if err != nil {
			return err
		}
		node, err := client.Report(cmd.Context(), args[0], c.policyPath != "")
		if err != nil {
			return err
		}
		return c.showNode(args[0], node)
	}
	return cmd
}

// showNode prints a plugin's report, or what would become of its node under --policy.
func (c *inspectCommand) showNode(name string, node *nodereport.Node) error {
	source := "node " + name
	if c.policyPath != "" {
		if node.Source == nil || node.Source.Host == nil {
			return fmt.Errorf("the plugin on %s (version %s) is too old for --policy: upgrade the driver, or run "+
				"`kubectl-rdma inspect --policy FILE` on the node", name, node.Version)
		}
		var err error
		node, err = c.preview(name, node.Source)
		if err != nil {
			return err
		}
		source += ", if it were idle and had this policy"
	}
	if node.PolicyProblem != "" {
		report(c.ErrOut, "warning", "the policy that selects the node is not in force: "+node.PolicyProblem)
	}
	if node.RailsProblem != "" {
		report(c.ErrOut, "warning", "no rails are offered, since the topology in RDMAPolicy "+node.Policy+" does not fit: "+node.RailsProblem)
	}
	if len(node.GPUs) > 0 && node.GPUs[0].Model == "" {
		report(c.ErrOut, "warning", fmt.Sprintf("the plugin on %s (version %s) is too old to tell distances, or which rails it does not offer: "+
			"upgrade the driver", name, node.Version))
	}
	result := newInspection(node)
	result.Node, result.source = name, source
	return c.print(result)
}

func (c *inspectCommand) preview(name string, source *nodereport.Source) (*nodereport.Node, error) {
	c.nodeLabels, c.labelsKnown = labels.Set(source.Labels).String(), true
	chosen, err := c.loadPolicy()
	if err != nil {
		return nil, err
	}
	vfs := survey.Preview(source.PFs, source.Host, chosen)
	plan := offer.Build(offer.Input{
		Node: name, Host: source.Host, Policy: chosen, NodeAddresses: source.Addresses, BestRates: source.BestRates, Links: source.Links,
		Withheld: sriov.Withheld(vfs),
	})
	summary := nodereport.Summarize(plan, chosen.Hint)
	summary.SetVFs(vfs)
	return summary, nil
}
