package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric/pods"
)

// maxTestTimeout bounds how long the pods of a test that was killed can hold devices.
const maxTestTimeout = 24 * time.Hour

type testCommand struct {
	genericiooptions.IOStreams
	options pods.Options
	cluster *clusterFlags
	output  *outputFormat
}

func newTestCommand(streams genericiooptions.IOStreams) *cobra.Command {
	c := &testCommand{IOStreams: streams}
	cmd := &cobra.Command{
		Use:   "test --image IMAGE [NODE...]",
		Short: "Send traffic over every free rail, and name the node, NIC, cable or fabric at fault",
		Long: `Start an unprivileged pod on each node, claim its free rails (or its NICs, if it has no rails), and run perftest
between them in at most six rounds. What a job uses is left alone. The pods are deleted at the end, also after Ctrl-C.

The exit status is 0 if everything passed, 2 on a fault, and 1 if something was not tested or the test could not run.`,
		Example: `  kubectl rdma test --image registry.example.com/rdma-test:1
  kubectl rdma test --image registry.example.com/rdma-test:1 -l pool=new --min-gbps 350 -o json`,
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.options.Image, "image", "", "an `image` with sh, ibv_devinfo and perftest, best your workload's own")
	flags.StringVarP(&c.options.Selector, "selector", "l", "", "a label `selector` for the nodes; the default is all that offer RDMA")
	flags.StringVar(&c.options.Class, "class", "", "the `name` of a DeviceClass to test in place of the chart's")
	flags.Float64Var(&c.options.MinGbps, "min-gbps", 0, "the `rate` under which a port is slow, as it always is under 80% of its rail's median")
	flags.BoolVar(&c.options.IncludeBusy, "include-busy", false, "also test a NIC that a job uses, if it has a free share or VF; this slows the job")
	flags.DurationVar(&c.options.Timeout, "timeout", 10*time.Minute, "the limit for the whole test; the pods get half of it to start")
	c.output = addOutputFlag(cmd, "table", "json")
	c.cluster = addClusterFlags(cmd)
	for _, name := range []string{"image", "selector", "class", "min-gbps", "timeout"} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		nodes := c.cluster.names(cmd.Context(), (*gather.Client).NodeNames)
		return completions(slices.DeleteFunc(nodes, func(name string) bool { return slices.Contains(args, name) }), typed)
	}
	return cmd
}

func (c *testCommand) validate() error {
	o := c.options
	switch {
	case o.Image == "":
		return errors.New("give --image: any image with sh, ibv_devinfo and perftest will do, and `make test-image` builds one")
	case len(strings.Fields(o.Image)) != 1 || strings.TrimSpace(o.Image) != o.Image:
		return fmt.Errorf("--image %q must have no white space", o.Image)
	case o.MinGbps < 0 || math.IsNaN(o.MinGbps) || math.IsInf(o.MinGbps, 0):
		return fmt.Errorf("--min-gbps must be a rate of 0 or more, and not %v", o.MinGbps)
	case o.Timeout <= 0 || o.Timeout > maxTestTimeout:
		return fmt.Errorf("--timeout must be above 0 and at most 24h, and not %s", o.Timeout)
	case o.Selector != "" && len(o.Nodes) > 0:
		return errors.New("give the names of nodes or --selector, and not both")
	}
	if _, err := labels.Parse(o.Selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

func (c *testCommand) newTest() (*pods.Test, error) {
	// This explains a missing or broken kubeconfig.
	if _, err := c.cluster.client(); err != nil {
		return nil, err
	}
	config, err := c.cluster.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	c.options.Namespace, _, err = c.cluster.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, err
	}
	c.options.Named = c.options.Selector != "" || len(c.options.Nodes) > 0
	c.options.Progress = func(line string) {
		_, _ = fmt.Fprintln(c.ErrOut, printable(line)) // The test matters more.
	}
	return pods.New(config, c.options)
}

func (c *testCommand) run(cmd *cobra.Command, nodes []string) error {
	c.options.Nodes = nodes
	if err := c.validate(); err != nil {
		return err
	}
	test, err := c.newTest()
	if err != nil {
		return err
	}
	// The client would log twice for each exec that an interrupt cuts short. Errors that matter are in the report.
	klog.SetLogger(logr.Discard())
	// Ctrl-C also ends the other programs of a pipeline, and a write to them must not end this one.
	signal.Ignore(syscall.SIGPIPE)
	// Until stop is called, further signals do nothing. So even an impatient user's pods are deleted.
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	result, runErr := test.Run(ctx)
	_ = test.Delete(ctx) // AwaitGone tries again, and reports what is left.
	if runErr != nil {
		return runErr
	}
	writeErr := c.write(result)

	ctx, stopWaiting := untilInterrupted(cmd.Context())
	defer stopWaiting()
	cleanErr := test.AwaitGone(ctx)
	err = errors.Join(writeErr, cleanErr)
	switch {
	case result.Result == fabric.Faulty:
		if err != nil {
			report(c.ErrOut, "error", err.Error())
		}
		return errFindings
	case result.Stopped != "":
		return errors.Join(errors.New("the test stopped early: "+result.Stopped), err)
	case result.Result == fabric.NotTested:
		return errors.Join(errors.New("not everything was tested"), err)
	}
	return err
}

func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // As it is under nohup.
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, signals...)
}

func (c *testCommand) write(result fabric.Report) error {
	if c.output.value == "json" {
		return writeJSON(c.Out, result)
	}
	_, err := io.WriteString(c.Out, formatTest(result))
	return err
}
