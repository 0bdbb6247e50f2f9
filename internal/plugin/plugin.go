// Package plugin is the node agent's wiring. It builds the parts, hands each what it uses, and runs them. Besides that
// it only installs the hook.
package plugin

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/condition"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/kubelet"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/nri"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/publish"
	"github.com/dra-rdma/dra-driver-rdma/internal/plugin/status"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Options are the flags of rdma-plugin, which describe them.
type Options struct {
	NodeName, PodUID string
	HostRoot         string
	KubeletDir       string
	CDIDir           string
	NRISocket        string
	CNIPath          []string
	DeviceInfoDir    string
	HookSource       string
	HookDir          string
	StatusSocket     string
	MetricsAddress   string
	HoldDown         time.Duration
	PollInterval     time.Duration
	NoNodeCondition  bool
	LeaveMemlock     bool

	// PodRoot has no flag. For a described host, it is the HostRoot that a pod would see.
	PodRoot string
}

// DataDir is the plugin's own directory under the kubelet's.
func (o Options) DataDir() string { return filepath.Join(o.KubeletDir, "plugins", v1alpha1.DriverName) }

// apiTimeout bounds each request about a claim or a pod, some of which are made under a claim's lock.
const apiTimeout = 10 * time.Second

// Run serves the node until the context ends. It leaves devices and slices as they are, for its successor. If none is
// running yet, it withdraws the CDI specs that need a plugin.
func Run(parent context.Context, config *rest.Config, o Options) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	parts, engine, err := assemble(ctx, config, o)
	if err != nil {
		return err
	}
	defer engine.Close()
	leave, err := engine.Store.Join(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range parts {
		group.Go(func() error { return run(ctx) })
	}
	err = group.Wait()
	if parent.Err() != nil {
		err = nil
	}
	return errors.Join(err, leave(engine.WithdrawSpecs))
}

// part works until its context ends, or fails the whole plugin.
type part func(context.Context) error

func assemble(ctx context.Context, config *rest.Config, o Options) ([]part, *claim.Engine, error) {
	base, err := nodeOptions(ctx, config, o)
	if err != nil {
		return nil, nil, err
	}
	client, store := base.Client, base.Store
	agent, err := node.New(base)
	if err != nil {
		return nil, nil, err
	}
	engine := newEngine(o, client, store, agent)
	engine.BootID, err = inventory.ReadBootID(o.HostRoot)
	if err != nil {
		return nil, nil, err
	}
	engine.Hook, err = installHook(ctx, o, store)
	if err != nil {
		return nil, nil, err
	}
	updateStatus := func(ctx context.Context, rc *resourceapi.ResourceClaim) error {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		_, err := client.ResourceV1().ResourceClaims(rc.Namespace).UpdateStatus(ctx, rc, metav1.UpdateOptions{})
		return err
	}
	workers := claim.NewWorkers(engine, claim.NewReporter(engine, updateStatus, base.Events), claim.WorkerOptions{
		Resync: min(o.PollInterval, time.Minute), Refresh: agent.Refresh, RefreshIfMissed: agent.RefreshIfMissed,
	})

	publisher := &publish.Publisher{Client: client, Snapshots: agent.Snapshots, ProbeFeatures: agent.ProbeFeatures}
	nriAdapter := &nri.Adapter{
		Socket: o.NRISocket, Snapshots: agent.Snapshots, Workers: workers, Waits: &engine.Waits,
		LeaveMemlock: o.LeaveMemlock || node.Live(o.HostRoot) && hasUnlimitedMemlock(),
	}
	kubeletAdapter := kubelet.New(kubelet.Options{
		NodeName: o.NodeName, PodUID: o.PodUID, Dir: o.KubeletDir, DataDir: o.DataDir(), CDIDir: o.CDIDir,
		Client: client, Snapshots: agent.Snapshots, Workers: workers, Waits: &engine.Waits, Claims: store.Claims,
	})
	server := status.New(status.Sources{
		Root: o.HostRoot, Snapshots: agent.Snapshots, Claims: store.Claims, VFRecords: store.VFRecords,
		Failure: workers.Failure, Sandbox: engine.Sandboxes.Running,
		NRIConnected: nriAdapter.Connected, NRIProblem: nriAdapter.Problem,
		Containers: nriAdapter.Containers.Of, ClaimedPods: nriAdapter.Containers.ClaimedPods,
		Alive: []func() error{agent.Alive},
		Ready: []func() error{agent.Ready, kubeletAdapter.Ready, nriAdapter.Ready},
	})
	engine.BeforeSpec, engine.Timed = kubeletAdapter.UpdateMetadata, server.Observe

	parts := []part{
		func(ctx context.Context) error { return agent.Run(ctx, workers) },
		workers.Run,
		publisher.Run,
		kubeletAdapter.Run,
		nriAdapter.Run,
		func(ctx context.Context) error { return server.Serve(ctx, o.StatusSocket) },
		func(ctx context.Context) error { return server.ServeMetrics(ctx, o.MetricsAddress) },
	}
	if !o.NoNodeCondition {
		parts = append(parts, (&condition.Writer{Nodes: client.CoreV1().Nodes(), Snapshots: agent.Snapshots}).Run)
	}
	return parts, engine, nil
}

// hasUnlimitedMemlock tells what the runtime gives a container by itself, since the plugin's own has no claim.
func hasUnlimitedMemlock() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur == unix.RLIM_INFINITY
}

// nodeOptions opens the API server and the checkpoints.
func nodeOptions(ctx context.Context, config *rest.Config, o Options) (node.Options, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return node.Options{}, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	if err != nil {
		return node.Options{}, err
	}
	store, err := checkpoint.Open(filepath.Join(o.DataDir(), "checkpoint"))
	if err != nil {
		return node.Options{}, err
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return node.Options{
		Name: o.NodeName, Root: o.HostRoot, PodRoot: o.PodRoot, TopologyFile: filepath.Join(o.DataDir(), "nccl-topology.xml"),
		HoldDown: o.HoldDown, PollInterval: o.PollInterval,
		Client: client, Dynamic: dynamicClient, Store: store,
		Events: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: v1alpha1.DriverName, Host: o.NodeName}),
	}, nil
}

func newEngine(o Options, client kubernetes.Interface, store *checkpoint.Store, agent *node.Agent) *claim.Engine {
	return &claim.Engine{
		Store: store, Snapshots: agent.Snapshots, Warn: agent.Warn,
		Attacher: &attach.Attacher{
			IPAM:   &address.IPAM{Path: o.CNIPath, DataDir: filepath.Join(o.DataDir(), "ipam"), Store: store},
			Lock:   store.Lock,
			PinDir: filepath.Join(o.DataDir(), "netns"),
			GaveUp: func(err error) { agent.Warn("RDMANotRestored", err) },
		},
		Root: o.HostRoot, CDIDir: o.CDIDir, DeviceInfoDir: o.DeviceInfoDir,
		ListPodDevices: kubelet.PodResources{Dir: o.KubeletDir}.List,
		GetClaim: func(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error) {
			ctx, cancel := context.WithTimeout(ctx, apiTimeout)
			defer cancel()
			return client.ResourceV1().ResourceClaims(namespace).Get(ctx, name, metav1.GetOptions{})
		},
		GetPod: func(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
			ctx, cancel := context.WithTimeout(ctx, apiTimeout)
			defer cancel()
			return client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		},
	}
}
