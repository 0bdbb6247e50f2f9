package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
	"github.com/dra-rdma/dra-driver-rdma/internal/linkstat"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

// placeholderNode is the node's name in slices when nothing gives the real one.
const placeholderNode = "node"

type inspectCommand struct {
	genericiooptions.IOStreams
	root, policyPath, topologyPath, node string
	// nodeLabels counts only if labelsKnown is true: a node may have no labels.
	nodeLabels  string
	labelsKnown bool
	output      *outputFormat
}

func newInspectCommand(streams genericiooptions.IOStreams) *cobra.Command {
	c := &inspectCommand{IOStreams: streams}
	cmd := &cobra.Command{
		Use:   "inspect",
		Short: "Show a host's RDMA devices, and what the driver would offer",
		Long: `Show the RDMA devices of this host, or of a directory that holds a host's sys and proc: which of them the driver
would offer and why not, and which NICs go with which GPU. It needs no cluster, and changes nothing.

For a node of the cluster, run "kubectl rdma inspect node NAME".`,
		Example: `  kubectl rdma inspect
  kubectl rdma inspect --policy policy.yaml --node-labels gpu=h100
  kubectl rdma inspect --root /host --node worker-1 -o slices`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("inspect takes no %q: for a node of the cluster, run: kubectl rdma inspect node NAME", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.labelsKnown = cmd.Flags().Changed("node-labels")
			return c.run()
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&c.root, "root", "/", "`directory` that holds the host's sys and proc")
	flags.StringVar(&c.policyPath, "policy", "", "YAML or JSON `file` with RDMAPolicies to preview, or - for standard input")
	flags.StringVar(&c.topologyPath, "topology", "", "NCCL topology `file` that overrides the PCI tree, and the policy's topology")
	flags.StringVar(&c.node, "node", "", "`name` to give this host in slices and for nodeSelectors on "+corev1.LabelHostname+"; it reads no cluster")
	flags.StringVar(&c.nodeLabels, "node-labels", "", "the node's `labels` for nodeSelectors, such as gpu=h100,zone=a")
	c.output = addOutputFlag(cmd, "table", "json", "slices")
	cobra.CheckErr(errors.Join(cmd.MarkFlagDirname("root"), cmd.MarkFlagFilename("topology", "xml"),
		cmd.MarkFlagFilename("policy", "yaml", "yml", "json")))
	cmd.AddCommand(newInspectNodeCommand(streams))
	return cmd
}

func (c *inspectCommand) run() error {
	if c.node != "" && len(validation.IsDNS1123Subdomain(c.node)) > 0 {
		return fmt.Errorf("--node %q is not a node's name, which has lower-case letters, digits, hyphens and dots", c.node)
	}
	if c.policyPath == input.Stdin && c.topologyPath == input.Stdin {
		return errors.New("only one of --policy and --topology can be standard input")
	}
	chosen, err := c.loadPolicy()
	if err != nil {
		return err
	}
	hintSource := "spec.rails.topology of RDMAPolicy " + chosen.Name
	if c.topologyPath != "" {
		hintSource = input.Name(c.topologyPath)
		chosen.Hint, err = c.loadTopology()
		if err != nil {
			return err
		}
	}
	host, err := c.scan()
	if err != nil {
		return err
	}
	vfs := survey.PreviewAt(c.root, host, chosen)
	plan := offer.Build(offer.Input{
		Node: c.nodeName(), Host: host, Policy: chosen, Links: linkstat.Survey(c.root, host), Withheld: sriov.Withheld(vfs),
	})
	switch {
	case plan.RailsError != nil:
		return fmt.Errorf("%s: %w", hintSource, plan.RailsError)
	case chosen.Hint != nil && chosen.NoRails:
		report(c.ErrOut, "warning", hintSource+" gives no rails, because the policy has rails.mode: None")
	case chosen.Hint != nil && len(plan.GPUs) == 0:
		return fmt.Errorf("%s: the topology is for another machine: this host has no GPU", hintSource)
	}
	summary := nodereport.Summarize(plan, chosen.Hint)
	summary.SetVFs(vfs)
	result := newInspection(summary)
	if c.live() {
		c.markAsLocal(result)
	}
	if c.output.value == "slices" {
		return writeList(c.Out, plan.Slices())
	}
	return c.print(result)
}

func (c *inspectCommand) print(result *inspection) error {
	if c.output.value == "json" {
		return writeJSON(c.Out, result)
	}
	_, err := io.WriteString(c.Out, result.text())
	return err
}

// markAsLocal keeps this machine from passing for a node of the cluster.
func (c *inspectCommand) markAsLocal(result *inspection) {
	hostname, _ := os.Hostname() // An empty name is no node's.
	if c.node == "" || strings.EqualFold(c.node, hostname) {
		result.elsewhere = "This is the machine that the command runs on. For a node of the cluster, run: kubectl rdma inspect node NAME\n"
		return
	}
	result.source = fmt.Sprintf("this machine (%s), under the name %s", hostname, c.node)
	report(c.ErrOut, "warning", fmt.Sprintf("--node reads no cluster: these are the devices of %s. "+
		"For those of the cluster's node, run: kubectl rdma inspect node %s", result.source, c.node))
}

func (c *inspectCommand) live() bool { return c.root == "" || filepath.Clean(c.root) == "/" }

func (c *inspectCommand) scan() (*inventory.Host, error) {
	var options inventory.Options
	if c.live() {
		var err error
		options, err = inventory.LocalOptions()
		if err != nil {
			return nil, fmt.Errorf("read this host's addresses and routes: %w; --root takes a copy of a host's sys and proc", err)
		}
	}
	return inventory.Scan(c.root, options)
}

func (c *inspectCommand) nodeName() string {
	if c.node == "" && c.live() {
		name, _ := os.Hostname() // An empty name is not valid.
		name = strings.ToLower(name)
		if len(validation.IsDNS1123Subdomain(name)) == 0 {
			return name
		}
	}
	return cmp.Or(c.node, placeholderNode)
}

func (c *inspectCommand) loadTopology() (*topology.Hint, error) {
	data, err := input.Read(c.topologyPath, c.In)
	if err != nil {
		return nil, fmt.Errorf("--topology: %w", err)
	}
	hint, err := topology.ParseNCCL(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", input.Name(c.topologyPath), err)
	}
	return hint, nil
}

func (c *inspectCommand) loadPolicy() (*policy.Policy, error) {
	known, err := labels.ConvertSelectorToLabelsMap(c.nodeLabels)
	if err != nil {
		return nil, fmt.Errorf("--node-labels must be like gpu=h100,zone=a: %w", err)
	}
	if c.node != "" && !known.Has(corev1.LabelHostname) {
		known[corev1.LabelHostname] = c.node
	}
	if c.policyPath == "" {
		return policy.Compile(nil)
	}
	data, err := input.Read(c.policyPath, c.In)
	if err != nil {
		return nil, fmt.Errorf("--policy: %w", err)
	}
	name := input.Name(c.policyPath)
	policies, warnings, err := input.Policies(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, warning := range warnings {
		report(c.ErrOut, "warning", name+": "+warning)
	}
	return policy.Compile(c.choose(policies, known))
}

// choose picks the node's policy. Unless all its labels are known, it assumes that the others satisfy any selector.
func (c *inspectCommand) choose(policies []*v1alpha1.RDMAPolicy, known labels.Set) *v1alpha1.RDMAPolicy {
	assumed := map[*v1alpha1.RDMAPolicy]bool{}
	if !c.labelsKnown {
		for _, p := range policies {
			assumed[p] = dropUnknownLabels(p.Spec.NodeSelector, known)
		}
	}
	chosen := policy.Select(policies, known)
	switch {
	case chosen == nil:
		report(c.ErrOut, "warning", fmt.Sprintf("no policy selects a node with the labels %q, so the defaults apply", known))
	case assumed[chosen]:
		report(c.ErrOut, "note", fmt.Sprintf("assuming that the nodeSelector of RDMAPolicy %s selects this node; "+
			"give --node and --node-labels to check", chosen.Name))
	case len(policies) > 1:
		report(c.ErrOut, "note", fmt.Sprintf("of the %d policies, only %s applies", len(policies), chosen.Name))
	}
	return chosen
}

// dropUnknownLabels removes a selector's conditions on labels that are not known, and tells whether it had any.
func dropUnknownLabels(selector *metav1.LabelSelector, known labels.Set) bool {
	if selector == nil {
		return false
	}
	before := len(selector.MatchLabels) + len(selector.MatchExpressions)
	for key := range selector.MatchLabels {
		if !known.Has(key) {
			delete(selector.MatchLabels, key)
		}
	}
	selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions,
		func(r metav1.LabelSelectorRequirement) bool { return !known.Has(r.Key) })
	return len(selector.MatchLabels)+len(selector.MatchExpressions) < before
}
