package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
	"github.com/dra-rdma/dra-driver-rdma/internal/version"
)

// clusterFlags are kubectl's own, for the commands that read a cluster.
type clusterFlags struct{ *genericclioptions.ConfigFlags }

func addClusterFlags(cmd *cobra.Command) *clusterFlags {
	f := &clusterFlags{genericclioptions.NewConfigFlags(true)}
	f.AddFlags(cmd.Flags())
	cobra.CheckErr(errors.Join(
		cmd.RegisterFlagCompletionFunc("context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			config, _ := f.ToRawKubeConfigLoader().RawConfig() // Without one there is nothing to offer.
			return completions(slices.Sorted(maps.Keys(config.Contexts)), typed)
		}),
		cmd.RegisterFlagCompletionFunc("namespace", func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completions(f.names(cmd.Context(), (*gather.Client).NamespaceNames), typed)
		})))
	return f
}

// configured is true for any sign that the user has a cluster in mind, a broken one too. A pod's service account
// is none: nearly every pod has one.
func (f *clusterFlags) configured() bool {
	config, err := f.ToRawKubeConfigLoader().RawConfig()
	return err != nil || len(config.Clusters) > 0 || *f.APIServer+*f.KubeConfig+*f.Context+*f.Namespace+os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != ""
}

func (f *clusterFlags) client() (*gather.Client, error) {
	// kubectl would go on to try localhost:8080, and its refusal explains nothing.
	if raw, err := f.ToRawKubeConfigLoader().RawConfig(); err == nil && len(raw.Clusters) == 0 && *f.APIServer+os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or --kubeconfig; `doctor host` and `inspect` work without one")
	}
	config, err := f.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	namespace, _, err := f.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.UserAgent = "kubectl-rdma/" + version.String()
	return gather.NewClient(config, namespace)
}

// names is for completion, which must neither hang nor print an error.
func (f *clusterFlags) names(ctx context.Context, list func(*gather.Client, context.Context) ([]string, error)) []string {
	client, err := f.client()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	names, _ := list(client, ctx)
	return names
}

func completions(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) }), cobra.ShellCompDirectiveNoFileComp
}
