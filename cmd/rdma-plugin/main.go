// Command rdma-plugin is the driver's kubelet plugin. It runs on every node.
package main

import (
	"context"
	"errors"
	goflag "flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin"
	"github.com/dra-rdma/dra-driver-rdma/internal/version"
)

func main() {
	err := run()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rdma-plugin:", err)
		os.Exit(1)
	}
}

func run() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var o plugin.Options
	pflag.StringVar(&o.NodeName, "node-name", os.Getenv("NODE_NAME"), "name of this node (default $NODE_NAME)")
	pflag.StringVar(&o.PodUID, "pod-uid", os.Getenv("POD_UID"), "UID of this pod, which lets it overlap with another in an upgrade (default $POD_UID)")
	pflag.StringVar(&o.HostRoot, "host-root", "/", "directory with the host's sys and proc; with any but /, the plugin can attach nothing")
	pflag.StringVar(&o.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "kubelet's root directory, at the same path as on the host")
	pflag.StringVar(&o.CDIDir, "cdi-dir", "/var/run/cdi", "directory from which the container runtime reads CDI specs")
	pflag.StringVar(&o.NRISocket, "nri-socket", "/var/run/nri/nri.sock", "the container runtime's NRI socket")
	cniPath := pflag.String("cni-path", "/usr/libexec/cni:/opt/cni/bin", "directories with CNI IPAM plugins")
	pflag.StringVar(&o.DeviceInfoDir, "device-info-dir", "", "directory for the device-info files that Multus reads, usually /var/run/k8s.cni.cncf.io/devinfo/dp")
	pflag.StringVar(&o.HookSource, "hook", filepath.Join(filepath.Dir(self), "rdma-hook"), "the rdma-hook program")
	pflag.StringVar(&o.HookDir, "hook-dir", "", "where to install rdma-hook, at the same path as on the host (default: under --kubelet-dir)")
	pflag.StringVar(&o.StatusSocket, "status-socket", guard.StatusSocket, "Unix socket for probes and kubectl-rdma; empty turns it off")
	pflag.StringVar(&o.MetricsAddress, "metrics-address", "", "address for Prometheus metrics, such as :9474; empty turns them off")
	pflag.DurationVar(&o.HoldDown, "health-hold-down", 30*time.Second, "how long a port must be active again before it counts as healthy")
	pflag.DurationVar(&o.PollInterval, "poll-interval", time.Minute, "time between scans of the host when the kernel reports no event")
	nodeCondition := pflag.Bool("node-condition", true, "keep the Node's condition RDMADegraded, which needs the right to patch nodes/status")
	raiseMemlock := pflag.Bool("raise-memlock", true, "give containers with a claim an unlimited memlock through NRI, unless their rule sets one")
	kubeconfig := pflag.String("kubeconfig", "", "path of a kubeconfig, for use outside a pod")
	showVersion := pflag.Bool("version", false, "print the version")
	logFlags := goflag.NewFlagSet("klog", goflag.ContinueOnError)
	klog.InitFlags(logFlags)
	pflag.CommandLine.AddGoFlag(logFlags.Lookup("v"))
	pflag.Parse()

	switch {
	case *showVersion:
		_, err := fmt.Println("rdma-plugin", version.String())
		return err
	case pflag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see --help", pflag.Arg(0))
	case o.NodeName == "":
		return errors.New("set --node-name or NODE_NAME")
	case o.PollInterval < time.Second:
		return errors.New("--poll-interval must be at least 1s")
	}
	o.CNIPath = filepath.SplitList(*cniPath)
	o.NoNodeCondition, o.LeaveMemlock = !*nodeCondition, !*raiseMemlock
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: *kubeconfig}, nil).ClientConfig()
	if err != nil {
		return fmt.Errorf("find the API server (outside a pod, set --kubeconfig): %w", err)
	}
	// Kubelet may prepare a claim for each of its 110 pods at once, and each costs a request or two.
	config.QPS, config.Burst, config.UserAgent = 100, 400, "rdma-plugin/"+version.String()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	klog.InfoS("Starting", "version", version.String(), "node", o.NodeName)
	return plugin.Run(ctx, config, o)
}
