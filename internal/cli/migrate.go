package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/input"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/migrate"
)

type migrateCommand struct {
	genericiooptions.IOStreams
	migrate.Options
	selector string
	output   *outputFormat
}

func newMigrateCommand(streams genericiooptions.IOStreams) *cobra.Command {
	c := &migrateCommand{IOStreams: streams}
	cmd := &cobra.Command{
		Use:   "migrate FILE...",
		Short: "Convert a device plugin's configuration to an RDMAPolicy and DeviceClasses",
		Long: `Convert the configuration of k8s-rdma-shared-dev-plugin or sriov-network-device-plugin to an RDMAPolicy and one
DeviceClass for each RDMA pool, under the old resource names. It needs no cluster.

FILE is the plugin's JSON, a ConfigMap that holds it, NVIDIA's network operator's NicClusterPolicy, NicNodePolicy or
Helm values, or - for standard input. A node follows only one policy, so if both plugins run on it, give both files at
once. What is left out or changes is reported on standard error.`,
		Example: `  kubectl -n kube-system get configmap rdma-devices -o yaml | kubectl rdma migrate -
  kubectl get nicclusterpolicy -o yaml | kubectl rdma migrate -
  kubectl rdma migrate shared.json sriov.json --resource-prefix nvidia.com --node-selector rdma=dra`,
		RunE: func(_ *cobra.Command, paths []string) error { return c.run(paths) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.ResourcePrefix, "resource-prefix", "", "the SR-IOV plugin's own --resource-prefix (its default is intel.com)")
	flags.StringVarP(&c.selector, "node-selector", "l", "", "limit the policy to nodes with these labels, such as rdma=dra")
	flags.StringVar(&c.Name, "name", migrate.DefaultName, "name of the policy")
	flags.Int32Var(&c.Priority, "priority", 0, "priority of the policy")
	c.output = addOutputFlag(cmd, "yaml", "json")
	return cmd
}

func (c *migrateCommand) run(paths []string) error {
	if len(paths) == 0 {
		if printers.IsTerminal(c.In) {
			return errors.New("name the device plugin's configuration file, or - for standard input")
		}
		paths = []string{input.Stdin}
	}
	// A node's name of up to 63 characters may be added to it.
	if len(validation.IsDNS1123Subdomain(c.Name)) > 0 || len(c.Name) > 128 {
		return fmt.Errorf("--name %q must be at most 128 lower-case letters, digits, hyphens and dots", c.Name)
	}
	if c.ResourcePrefix != "" && len(validation.IsDNS1123Subdomain(c.ResourcePrefix)) > 0 {
		return fmt.Errorf("--resource-prefix %q must be a domain name in lower case, such as nvidia.com", c.ResourcePrefix)
	}
	var err error
	c.NodeSelector, err = parseNodeSelector(c.selector)
	if err != nil {
		return fmt.Errorf("--node-selector: %w", err)
	}
	files := make([]migrate.File, len(paths))
	for i, path := range paths {
		files[i].Name = input.Name(path)
		files[i].Data, err = input.Read(path, c.In)
		if err != nil {
			return err
		}
	}
	result, err := migrate.Convert(files, c.Options)
	for _, warning := range result.Warnings {
		report(c.ErrOut, "warning", warning)
	}
	if err != nil {
		return err
	}
	for _, note := range result.Notes {
		report(c.ErrOut, "note", note)
	}
	var objects []any
	for _, p := range result.Policies {
		objects = append(objects, p)
	}
	for _, class := range result.Classes {
		objects = append(objects, class)
	}
	if c.output.value == "json" {
		return writeList(c.Out, objects)
	}
	return writeDocuments(c.Out, objects)
}

// parseNodeSelector takes what kubectl's --selector does. metav1.ParseToLabelSelector would refuse key!=value.
func parseNodeSelector(text string) (*metav1.LabelSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil || len(requirements) == 0 {
		return nil, err
	}
	operators := map[selection.Operator]metav1.LabelSelectorOperator{
		selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn,
		selection.In: metav1.LabelSelectorOpIn, selection.NotEquals: metav1.LabelSelectorOpNotIn,
		selection.NotIn: metav1.LabelSelectorOpNotIn, selection.Exists: metav1.LabelSelectorOpExists,
		selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
	}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{}}
	for _, r := range requirements {
		operator, values := operators[r.Operator()], r.ValuesUnsorted()
		_, taken := selector.MatchLabels[r.Key()]
		switch {
		case operator == "":
			return nil, fmt.Errorf("a policy cannot select by %q: use =, !=, in or notin", r.String())
		case operator == metav1.LabelSelectorOpIn && len(values) == 1 && !taken:
			selector.MatchLabels[r.Key()] = values[0]
		default:
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
		}
	}
	return selector, nil
}
