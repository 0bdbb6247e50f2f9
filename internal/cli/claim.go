package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/affinity"
)

type claimOptions struct {
	name, namespace, gpuClass, gpuDriver                 string
	railsOnly                                            bool
	gpuSelectors, rdmaSelectors, gpuConfigs, rdmaConfigs []string
	spec                                                 v1alpha1.AffinityClaimTemplateSpec
}

// claimFlagNames rewords the API's messages for someone who wrote flags.
var claimFlagNames = strings.NewReplacer(
	"spec.count", "--gpus", "exactly count rails", "as many rails as --gpus",
	"spec.gpu.deviceClassName", "--gpu-class", "spec.gpu.selectors", "--gpu-selector", "spec.gpu.config", "--gpu-config",
	"spec.rdma.deviceClassName", "--rail-class", "spec.rdma.selectors", "--rdma-selector", "spec.rdma.config", "--rdma-config",
	"spec.rdma.maxDistance", "--max-distance", "spec.rdma.rails", "--rails", ".opaque.parameters", "", ".cel.expression", "",
)

func newClaimCommand(streams genericiooptions.IOStreams) *cobra.Command {
	var o claimOptions
	cmd := &cobra.Command{
		Use:   "claim --gpus N",
		Short: "Print a ResourceClaimTemplate for GPUs, each with its own nearest NICs",
		Long: `Print the ResourceClaimTemplate that the controller would make from an AffinityClaimTemplate.
This needs no cluster, and the template works without the controller.`,
		Example: `  kubectl rdma claim --gpus 2 --name two | kubectl apply -f -
  kubectl rdma claim --gpus 4 --gpu-class gpu.amd.com --max-distance switch --same-numa
  kubectl rdma claim --gpus 8 --rails-only`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.Int32Var(&o.spec.Count, "gpus", 0, "number of GPUs, and of rails")
	flags.StringVar(&o.name, "name", "", "name of the template (default gpus-N, or rails-N)")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "namespace of the template")
	flags.StringVar(&o.gpuClass, "gpu-class", "gpu.nvidia.com", "DeviceClass of the GPUs")
	flags.StringArrayVar(&o.gpuSelectors, "gpu-selector", nil, "CEL `expression` that each GPU must match; can be repeated")
	flags.StringArrayVar(&o.gpuConfigs, "gpu-config", nil, "`parameters` for the GPU driver, as YAML or JSON; can be repeated")
	flags.StringVar(&o.gpuDriver, "gpu-driver", "", "driver that --gpu-config is for (default: the name of the class)")
	flags.BoolVar(&o.railsOnly, "rails-only", false, "leave out the GPUs, for a cluster that has them on a device plugin")
	flags.StringVar(&o.spec.RDMA.DeviceClassName, "rail-class", v1alpha1.ClassRail, "DeviceClass of the rails")
	flags.StringVar(&o.spec.RDMA.MaxDistance, "max-distance", "", "farthest that a NIC may be from its GPU: switch, root, numa or system")
	flags.Int32SliceVar(&o.spec.RDMA.Rails, "rails", nil, "rail `positions` to use, such as 0,1")
	flags.BoolVar(&o.spec.RDMA.SameNUMA, "same-numa", false, "keep all GPUs and NICs on one NUMA node")
	flags.StringArrayVar(&o.rdmaSelectors, "rdma-selector", nil, "CEL `expression` that each rail must match; can be repeated")
	flags.StringArrayVar(&o.rdmaConfigs, "rdma-config", nil, "a `DeviceConfig` for the rails, as YAML or JSON; can be repeated")
	output := addOutputFlag(cmd, "yaml", "json")
	cobra.CheckErr(cmd.MarkFlagRequired("gpus"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("max-distance",
		cobra.FixedCompletions([]string{"switch", "root", "numa", "system"}, cobra.ShellCompDirectiveNoFileComp)))
	for _, name := range []string{"gpu-class", "gpu-selector", "gpu-config", "gpu-driver"} {
		cmd.MarkFlagsMutuallyExclusive("rails-only", name)
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := o.complete(); err != nil {
			return err
		}
		template, err := affinity.Template(o.name, o.namespace, &o.spec)
		if err != nil {
			return errors.New(claimFlagNames.Replace(err.Error()))
		}
		if output.value == "json" {
			return writeJSON(streams.Out, template)
		}
		return writeDocuments(streams.Out, []any{template})
	}
	return cmd
}

func (o *claimOptions) complete() (err error) {
	if o.name != "" && len(validation.IsDNS1123Subdomain(o.name)) > 0 {
		return fmt.Errorf("--name %q is not an object's name: use lower-case letters, digits, hyphens and dots", o.name)
	}
	if o.namespace != "" && len(validation.IsDNS1123Label(o.namespace)) > 0 {
		return fmt.Errorf("--namespace %q is not a namespace's name: use lower-case letters, digits and hyphens", o.namespace)
	}
	noun := "rails"
	if !o.railsOnly {
		noun = "gpus"
		if o.gpuDriver == "" {
			o.gpuDriver = o.gpuClass
		}
		o.spec.GPU = &v1alpha1.GPURequest{DeviceClassName: o.gpuClass, Selectors: claimSelectors(o.gpuSelectors)}
		o.spec.GPU.Config, err = claimConfigs("--gpu-config", o.gpuDriver, o.gpuConfigs)
		if err != nil {
			return err
		}
	}
	if o.name == "" {
		o.name = fmt.Sprintf("%s-%d", noun, o.spec.Count)
	}
	o.spec.RDMA.Selectors = claimSelectors(o.rdmaSelectors)
	o.spec.RDMA.Config, err = claimConfigs("--rdma-config", v1alpha1.DriverName, o.rdmaConfigs)
	return err
}

func claimSelectors(expressions []string) []v1alpha1.Selector {
	var selectors []v1alpha1.Selector
	for _, expression := range expressions {
		selectors = append(selectors, v1alpha1.Selector{CEL: v1alpha1.CELSelector{Expression: expression}})
	}
	return selectors
}

func claimConfigs(flag, driver string, values []string) ([]v1alpha1.ClaimConfig, error) {
	var configs []v1alpha1.ClaimConfig
	for _, value := range values {
		raw, err := yaml.YAMLToJSONStrict([]byte(value))
		if err != nil {
			return nil, fmt.Errorf("%s is neither YAML nor JSON: %w", flag, err)
		}
		configs = append(configs, v1alpha1.ClaimConfig{Opaque: v1alpha1.OpaqueConfig{Driver: driver, Parameters: runtime.RawExtension{Raw: raw}}})
	}
	return configs, nil
}
