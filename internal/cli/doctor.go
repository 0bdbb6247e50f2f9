package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
)

// errFindings ends a run of doctor that has worked, and has printed what it found.
var errFindings = errors.New("doctor has findings")

const findingsStatus = 2

type doctorCommand struct {
	genericiooptions.IOStreams
	cluster         *clusterFlags
	root, container string
	// local gives the flags for the policy the meaning that they have in inspect.
	local  inspectCommand
	output *outputFormat
}

func newDoctorCommand(streams genericiooptions.IOStreams) *cobra.Command {
	c := &doctorCommand{IOStreams: streams, local: inspectCommand{IOStreams: streams}}
	cmd := &cobra.Command{
		Use:   "doctor [cluster | node NAME | pod NAME | host | container]",
		Short: "Name the cause of an RDMA failure, with its evidence and its fix",
		Long: `Examine the cluster, a node or a pod. Nothing runs in a workload: the node's plugin reports what its containers have.

"host" and "container" need no cluster, and examine where this program runs. Without a kubeconfig or with --root, the
one of them that fits is the default.

The exit status is 0 without a finding, 2 with any, and 1 if doctor could not run.`,
		Example: `  kubectl rdma doctor
  kubectl rdma doctor pod trainer-0 -n team-a
  kubectl rdma doctor node worker-1 -o json
  kubectl-rdma doctor host --root /host`,
		ValidArgsFunction: c.complete,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.container, "container", "c", "", "for a pod, the `name` of the container that is meant to use RDMA")
	flags.StringVar(&c.root, "root", "/", "without a cluster, the `directory` that holds sys, proc and dev")
	flags.StringVar(&c.local.policyPath, "policy", "", "for a host, a `file` with the RDMAPolicy that is to apply to it")
	flags.StringVar(&c.local.topologyPath, "topology", "", "without a cluster, an NCCL topology `file` that overrides the PCI tree")
	c.output = addOutputFlag(cmd, "text", "json")
	c.cluster = addClusterFlags(cmd)
	cobra.CheckErr(errors.Join(cmd.MarkFlagDirname("root"), cmd.MarkFlagFilename("topology", "xml"), cmd.MarkFlagFilename("policy", "yaml", "yml", "json"),
		cmd.RegisterFlagCompletionFunc("container", cobra.NoFileCompletions)))
	return cmd
}

var subjectAliases = map[string]string{"nodes": "node", "no": "node", "pods": "pod", "po": "pod"}

// parseSubject takes KIND NAME or KIND/NAME, as kubectl does.
func parseSubject(args []string) (kind, name string, err error) {
	if len(args) == 0 {
		return "", "", nil
	}
	words := append(strings.SplitN(args[0], "/", 2), args[1:]...)
	kind = words[0]
	if subjectAliases[kind] != "" {
		kind = subjectAliases[kind]
	}
	named := kind == "node" || kind == "pod"
	switch {
	case !named && !slices.Contains([]string{"cluster", "host", "container"}, kind):
		return "", "", fmt.Errorf("cannot examine %q: give cluster, node NAME, pod NAME, host or container", args[0])
	case named && (len(words) != 2 || words[1] == ""):
		return "", "", fmt.Errorf("give the name of one %s, as in: kubectl rdma doctor %s NAME", kind, kind)
	case named:
		return kind, words[1], nil
	case len(words) > 1:
		return "", "", fmt.Errorf("%q takes no name, and %q is one", kind, words[1])
	}
	return kind, "", nil
}

func (c *doctorCommand) run(cmd *cobra.Command, args []string) error {
	kind, name, err := parseSubject(args)
	if err != nil {
		return err
	}
	localFlag := slices.ContainsFunc([]string{"root", "policy", "topology"}, cmd.Flags().Changed)
	if kind == "" && (localFlag || !c.cluster.configured()) {
		kind = "host"
		if gather.InContainer(c.root) {
			kind = "container"
		}
		if !localFlag {
			report(c.ErrOut, "note", "there is no kubeconfig, so this examines the "+kind+" that it runs in")
		}
	}
	var diagnosis *doctor.Diagnosis
	local := kind == "host" || kind == "container"
	switch {
	case c.container != "" && kind != "pod":
		return errors.New("--container goes with a pod, as in: kubectl rdma doctor pod NAME --container main")
	case local:
		diagnosis, err = c.examineHere(kind)
	case localFlag:
		return fmt.Errorf("--root, --policy and --topology go with host or container, and not with a %s", kind)
	default:
		diagnosis, err = c.examineCluster(cmd.Context(), kind, name)
	}
	if err != nil {
		return err
	}
	if c.output.value == "json" {
		err = writeJSON(c.Out, diagnosis)
	} else {
		_, err = io.WriteString(c.Out, formatDiagnosis(diagnosis))
	}
	if err == nil && len(diagnosis.Findings) > 0 {
		return errFindings
	}
	return err
}

func (c *doctorCommand) examineHere(kind string) (*doctor.Diagnosis, error) {
	chosen, err := c.local.loadPolicy()
	if err == nil && c.local.topologyPath != "" {
		chosen.Hint, err = c.local.loadTopology()
	}
	if err != nil {
		return nil, err
	}
	local, err := gather.Local(c.root, chosen)
	switch {
	case err != nil:
		return nil, err
	case local.Node.RailsProblem != "":
		return nil, fmt.Errorf("the NCCL topology: %s", local.Node.RailsProblem)
	case kind == "host":
		return doctor.Host(local), nil
	}
	return doctor.Container(local), nil
}

func (c *doctorCommand) examineCluster(ctx context.Context, kind, name string) (*doctor.Diagnosis, error) {
	client, err := c.cluster.client()
	if err != nil {
		return nil, err
	}
	switch kind {
	case "node":
		cluster, err := client.Node(ctx, name)
		if err != nil {
			return nil, err
		}
		return doctor.Node(ctx, cluster, name), nil
	case "pod":
		cluster, err := client.Pod(ctx, name)
		if err != nil {
			return nil, err
		}
		pod := &cluster.Pods[0]
		if c.container != "" && !slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers),
			func(container corev1.Container) bool { return container.Name == c.container }) {
			return nil, fmt.Errorf("pod %s has no container %q", name, c.container)
		}
		return doctor.Pod(ctx, cluster, pod, c.container), nil
	}
	cluster, err := client.Survey(ctx)
	if err != nil {
		return nil, err
	}
	return doctor.Survey(ctx, cluster), nil
}

func (c *doctorCommand) complete(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var prefix string
	if kind, _, slash := strings.Cut(typed, "/"); len(args) == 0 && slash {
		args, prefix = []string{kind}, kind+"/"
	}
	var words []string
	switch {
	case len(args) == 0:
		words = []string{"cluster", "node", "pod", "host", "container"}
	case len(args) > 1:
	case args[0] == "node" || subjectAliases[args[0]] == "node":
		words = c.cluster.names(cmd.Context(), (*gather.Client).NodeNames)
	case args[0] == "pod" || subjectAliases[args[0]] == "pod":
		words = c.cluster.names(cmd.Context(), (*gather.Client).PodNames)
	}
	for i := range words {
		words[i] = prefix + words[i]
	}
	return completions(words, typed)
}

func formatDiagnosis(d *doctor.Diagnosis) string {
	var out strings.Builder
	for _, f := range d.Findings {
		fmt.Fprintf(&out, "%s %s [%s]\n  Cause:    %s\n", strings.ToUpper(string(f.Severity)), printable(f.Subject), f.Check, printable(f.Cause))
		label := "Evidence:"
		for _, line := range f.Evidence {
			fmt.Fprintf(&out, "  %-9s %s\n", label, printable(line))
			label = ""
		}
		fmt.Fprintf(&out, "  Fix:      %s\n\n", printable(f.Fix))
	}
	for _, n := range d.Notes {
		fmt.Fprintf(&out, "note: %s: %s\n", printable(n.Subject), printable(strings.TrimSpace(n.Text)))
	}
	out.WriteString(formatSkipped(d.Skipped))
	n := len(d.Findings)
	switch {
	case n == 1:
		out.WriteString("1 finding.\n")
	case n > 1:
		fmt.Fprintf(&out, "%d findings.\n", n)
	case len(d.Skipped) > 0:
		out.WriteString("No findings, but not everything could be checked.\n")
	default:
		out.WriteString("No findings.\n")
	}
	return out.String()
}

// formatSkipped says each reason once, since a missing right is the same for every node.
func formatSkipped(skipped []doctor.Note) string {
	var reasons []string
	subjects := map[string][]string{}
	for _, n := range skipped {
		subjects[n.Text] = append(subjects[n.Text], n.Subject)
		if len(subjects[n.Text]) == 1 {
			reasons = append(reasons, n.Text)
		}
	}
	var out strings.Builder
	for _, reason := range reasons {
		subject := subjects[reason][0]
		if more := len(subjects[reason]) - 1; more > 0 {
			subject += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintf(&out, "skipped: %s: %s\n", printable(subject), printable(reason))
	}
	return out.String()
}
