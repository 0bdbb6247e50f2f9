// Command rdma-controller turns AffinityClaimTemplates into ResourceClaimTemplates, gives nodes their address blocks,
// and reports on templates and RDMAPolicies.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/dra-rdma/dra-driver-rdma/internal/controller"
	"github.com/dra-rdma/dra-driver-rdma/internal/version"
)

func main() {
	err := run()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rdma-controller:", err)
		os.Exit(1)
	}
}

func run() error {
	var opts controller.Options
	flag.BoolVar(&opts.LeaderElection, "leader-elect", true, "work only while holding a Lease, so that several replicas can run")
	flag.StringVar(&opts.Namespace, "namespace", "", "namespace of the Leases (default: the pod's own, or \"default\" outside a pod)")
	flag.StringVar(&opts.HealthAddress, "health-address", ":8081", "where to serve /healthz and /readyz; off if empty")
	flag.StringVar(&opts.MetricsAddress, "metrics-address", "", "where to serve Prometheus metrics; off if empty")
	flag.DurationVar(&opts.Debounce, "debounce", 2*time.Second, "how long to gather changes to nodes and devices before updating status")
	flag.DurationVar(&opts.ForgetNodesAfter, "forget-nodes-after", 0, "how long a deleted Node keeps its address blocks; for ever if 0")
	showVersion := flag.Bool("version", false, "print the version and exit")
	logging := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logging)
	flag.Var(logging.Lookup("v").Value, "v", "log `level`")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see --help", flag.Arg(0))
	}
	if opts.ForgetNodesAfter < 0 {
		return fmt.Errorf("--forget-nodes-after is %s: give a time such as 1h, or 0 for never", opts.ForgetNodesAfter)
	}
	if *showVersion {
		fmt.Println("rdma-controller", version.String())
		return nil
	}
	log.SetLogger(klog.Background())
	cfg, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("find the cluster (outside a pod, give --kubeconfig): %w", err)
	}
	if _, inPod := os.LookupEnv("KUBERNETES_SERVICE_HOST"); !inPod && opts.Namespace == "" {
		opts.Namespace = "default"
	}
	klog.InfoS("Starting", "version", version.String())
	return controller.Run(signals.SetupSignalHandler(), cfg, opts)
}
