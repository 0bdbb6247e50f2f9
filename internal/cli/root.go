// Package cli is the kubectl-rdma command: flags, files and printing. The decisions are made in other packages.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/dra-rdma/dra-driver-rdma/internal/version"
)

// completerName is the program that kubectl asks for a plugin's completions. A link of that name is enough.
const completerName = "kubectl_complete-rdma"

// Main runs the command line of this process, and returns its exit status.
func Main() int {
	args := os.Args[1:]
	if strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == completerName {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	root := newRootCommand(streams)
	root.SetArgs(args)
	if err := root.ExecuteContext(context.Background()); errors.Is(err, errFindings) {
		return findingsStatus
	} else if err != nil {
		report(streams.ErrOut, "error", err.Error())
		return 1
	}
	return 0
}

func newRootCommand(streams genericiooptions.IOStreams) *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-rdma",
		Short:         "Preview, request and troubleshoot the RDMA devices of the dra.rdma driver",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rdma"},
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	root.AddCommand(newInspectCommand(streams))
	root.AddCommand(newClaimCommand(streams))
	root.AddCommand(newMigrateCommand(streams))
	root.AddCommand(newStatusCommand(streams))
	root.AddCommand(newDoctorCommand(streams))
	root.AddCommand(newTestCommand(streams))
	return root
}
