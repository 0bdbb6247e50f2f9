//go:build integration

package plugin_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	ocispec "github.com/opencontainers/runtime-spec/specs-go"
	resourceapi "k8s.io/api/resource/v1"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

// containerRuntime is the side of NRI that containerd and CRI-O have, from their own library.
type containerRuntime struct {
	*adaptation.Adaptation
	node *node
	// stop is the end of the runtime's process.
	stop func()

	mu   sync.Mutex
	pods []*api.PodSandbox
	// connections counts those that have been synchronized.
	connections int
}

// connectionsOfAPlugin are the main one and the waiters.
const connectionsOfAPlugin = 3

// startRuntime returns once the plugin has connected.
func (n *node) startRuntime(pods ...*api.PodSandbox) *containerRuntime {
	return n.startRuntimeNamed("containerd", pods...)
}

func (n *node) startRuntimeNamed(name string, pods ...*api.PodSandbox) *containerRuntime {
	r := &containerRuntime{node: n, pods: pods}
	synchronize := func(ctx context.Context, tell adaptation.SyncCB) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		_, err := tell(ctx, r.pods, nil)
		r.connections++
		return err
	}
	update := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	none, socket := filepath.Join(n.options.KubeletDir, "none"), n.options.NRISocket+".own"
	var err error
	r.Adaptation, err = adaptation.New(name, "v2.4.0", synchronize, update,
		adaptation.WithSocketPath(socket), adaptation.WithPluginPath(none), adaptation.WithPluginConfigPath(none))
	n.must(err)
	n.must(r.Start())
	hangUp := n.relay(n.options.NRISocket, socket)
	r.stop = sync.OnceFunc(func() {
		hangUp()
		r.Stop()
	})
	n.Cleanup(r.stop)
	testcluster.Eventually(n, func() error {
		if r.connected() <= connectionsOfAPlugin { // The library synchronizes once for the plugins that it starts itself.
			return fmt.Errorf("%d connections", r.connected())
		}
		return nil
	})
	r.BlockPluginSync().Unblock() // The last is listed only now.
	return r
}

// relay passes connections on. The library leaves a plugin's open when it stops, since a runtime then exits.
func (n *node) relay(from, to string) (hangUp func()) {
	listener, err := net.Listen("unix", from)
	n.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	pass := func(to, from net.Conn) {
		context.AfterFunc(ctx, func() { _ = to.Close() })
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for plugin, err := listener.Accept(); err == nil; plugin, err = listener.Accept() {
			runtime, err := net.Dial("unix", to)
			if err != nil {
				_ = plugin.Close()
				continue
			}
			go pass(plugin, runtime)
			go pass(runtime, plugin)
		}
	}()
	return func() {
		_ = listener.Close()
		cancel()
	}
}

func (r *containerRuntime) connected() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.connections
}

// sandbox is that of a claim's first pod. Its network namespace has gone.
func (n *node) sandbox(rc *resourceapi.ResourceClaim) *api.PodSandbox {
	pod := rc.Status.ReservedFor[0]
	return &api.PodSandbox{
		Id: pod.Name + "-1", Uid: string(pod.UID), Namespace: rc.Namespace, Name: pod.Name,
		Linux: &api.LinuxPodSandbox{Namespaces: []*api.LinuxNamespace{{Type: "network", Path: filepath.Join(n.options.KubeletDir, "netns")}}},
	}
}

// container applies the CDI spec of an answer, which a runtime does before it calls NRI.
func (n *node) container(answer *drapb.NodePrepareResourceResponse, env ...string) *api.Container {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(n.options.CDIDir), cdi.WithAutoRefresh(false))
	n.must(err)
	spec := &ocispec.Spec{Process: &ocispec.Process{Env: env}}
	_, err = cache.InjectDevices(spec, answer.GetDevices()[0].GetCdiDeviceIds()...)
	n.must(err)
	return &api.Container{Id: "main", Env: spec.Process.Env, Linux: &api.LinuxContainer{Devices: api.FromOCILinuxDevices(spec.Linux.Devices)}}
}

// create returns what NRI adds to a container, as lines of name=value.
func (r *containerRuntime) create(pod *api.PodSandbox, container *api.Container) (string, error) {
	response, err := r.CreateContainer(r.node.Context(), &api.CreateContainerRequest{Pod: pod, Container: container})
	var added strings.Builder
	for _, variable := range response.GetAdjust().GetEnv() {
		fmt.Fprintf(&added, "%s=%s\n", variable.GetKey(), variable.GetValue())
	}
	for _, limit := range response.GetAdjust().GetRlimits() {
		fmt.Fprintf(&added, "%s=%d\n", limit.GetType(), limit.GetHard())
	}
	for name, value := range response.GetAdjust().GetLinux().GetResources().GetUnified() {
		fmt.Fprintf(&added, "%s=%s\n", name, value)
	}
	return added.String(), err
}

func (r *containerRuntime) expectAdded(pod *api.PodSandbox, container *api.Container, lines ...string) {
	r.node.Helper()
	added, err := r.create(pod, container)
	r.node.must(err)
	for _, line := range lines {
		if !strings.Contains("\n"+added, "\n"+line+"\n") {
			r.node.Errorf("%q is not among:\n%s", line, added)
		}
	}
	if len(lines) == 0 && added != "" {
		r.node.Errorf("the container gets:\n%s", added)
	}
}

func (r *containerRuntime) expectRefused(pod *api.PodSandbox, container *api.Container, want string) {
	r.node.Helper()
	_, err := r.create(pod, container)
	r.node.expectError(fmt.Sprint(err), want)
}

// The nodes take turns, since a runtime drops a plugin that is kept from the CPU.
func TestWithARuntime(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{FeatureGates: slotGates})
	cluster.InstallChart(t)
	for name, test := range map[string]func(*node){
		"variables": containersGetVariablesAndLimits,
		"revoked":   aRevokedClaimTakesNoNewPod,
		"blocked":   aBlockedAttachCostsNoConnection,
		"restart":   aRuntimeRestarts,
		"collected": aMissedStopFreesTheDevice,
		"relist":    checkRelistOnCRIO,
	} {
		t.Run(name, func(t *testing.T) { test(newNode(t, cluster, name, twoNICs())) })
	}
}

func containersGetVariablesAndLimits(n *node) {
	n.policy("rules: [{name: limited, match: {pciAddresses: ['" + nic1 + "']}, memlock: 1Mi, limits: {hcaHandles: 2}}]")
	n.start("a")
	r := n.startRuntime()
	n.pod("plain", nic0, "")
	n.pod("limited", nic1, "")
	plain, limited := n.claim("plain"), n.claim("limited")
	answers := n.prepare(plain, limited)

	r.expectAdded(n.sandbox(plain), &api.Container{Id: "sidecar"})
	r.expectAdded(n.sandbox(plain), n.container(answers[0]), "RDMA_DEVICES=mlx5_0", fmt.Sprint("RLIMIT_MEMLOCK=", uint64(math.MaxUint64)))
	r.expectAdded(n.sandbox(limited), n.container(answers[1]), "RLIMIT_MEMLOCK=1048576", "rdma.max=mlx5_1 hca_handle=2 hca_object=max")

	above := n.container(answers[1])
	above.Rlimits = []*api.POSIXRlimit{{Type: "RLIMIT_MEMLOCK", Hard: 2 << 20}}
	r.expectRefused(n.sandbox(limited), above, "above the RDMAPolicy's 1048576")
	forged := &api.Container{Id: "forged", Env: n.container(answers[0]).GetEnv()}
	r.expectRefused(n.sandbox(limited), forged, "lacks the devices of claim")
}

func aRevokedClaimTakesNoNewPod(n *node) {
	const rule = "rules: [{name: all, access: Dedicated, interface: {mode: None}%s}]"
	n.policy(fmt.Sprintf(rule, ""))
	n.start("a")
	n.pod("first", nic0, "")
	rc := n.claim("first")
	r := n.startRuntime(n.sandbox(rc))
	answer := n.prepare(rc)[0]
	n.policy(fmt.Sprintf(rule, ", namespaces: [other]"))
	late := n.sandbox(rc)
	testcluster.Eventually(n, func() error {
		late.Id, late.Uid = late.Id+"x", late.Uid+"x"
		_, err := r.create(late, n.container(answer))
		if !strings.Contains(fmt.Sprint(err), "does not allow namespace") {
			return fmt.Errorf("a new pod gets: %w", err)
		}
		return nil
	})
	r.expectAdded(n.sandbox(rc), n.container(answer), "RDMA_DEVICES=mlx5_0")
}

func aBlockedAttachCostsNoConnection(n *node) {
	n.policy("rules: [{name: moved, access: Dedicated, match: {pciAddresses: ['" + nic1 + "']}}]")
	n.start("a")
	r := n.startRuntime()
	n.pod("shared", nic0, "")
	n.pod("moved", nic1, "")
	shared, moved := n.claim("shared"), n.claim("moved")
	answer := n.prepare(shared, moved)[0]
	store, err := checkpoint.Open(filepath.Join(n.options.DataDir(), "checkpoint"))
	n.must(err)
	unlock, err := store.Lock(n.Context(), "claim "+string(moved.UID))
	n.must(err)
	before := r.connected()

	n.must(r.RunPodSandbox(n.Context(), &api.RunPodSandboxRequest{Pod: n.sandbox(moved)}))
	n.must(r.StopPodSandbox(n.Context(), &api.StopPodSandboxRequest{Pod: n.sandbox(moved)}))
	r.expectAdded(n.sandbox(shared), n.container(answer), "RDMA_DEVICES=mlx5_0")
	unlock()
	n.must(r.RemovePodSandbox(n.Context(), &api.RemovePodSandboxRequest{Pod: n.sandbox(moved)}))
	n.awaitReady("moved", "NotAttached")
	if r.connected() != before {
		n.Error("the plugin has had to connect again")
	}
}

func aRuntimeRestarts(n *node) {
	n.policy("rules: [{name: moved, access: Dedicated}]")
	n.start("a")
	testcluster.Eventually(n, func() error { return n.probe("a", "/readyz") })
	n.pod("never", nic0, "")
	n.prepare(n.claim("never"))
	n.awaitEvent(n.namespace, "never", "turn NRI on")

	n.startRuntime().stop()
	n.pod("meanwhile", nic1, "")
	n.awaitMetric("a", "dra_rdma_nri_connected 0")
	n.prepare(n.claim("meanwhile"))
	n.awaitEvent(n.namespace, "meanwhile", "which may be restarting")
	n.startRuntime()
	n.awaitMetric("a", "dra_rdma_nri_connected 1")
}

func aMissedStopFreesTheDevice(n *node) {
	n.policy("rules: [{name: all, access: Dedicated, interface: {mode: None}}]")
	n.start("a")
	n.pod("first", nic0, "")
	first := n.claim("first")
	running := n.sandbox(first)
	running.Linux = nil
	r := n.startRuntime(running)
	n.prepare(first)
	n.forceDelete("first")
	n.pod("second", nic0, "")
	second := n.claim("second")
	n.expectError(n.prepare(second)[0].GetError(), "still held by claim")

	r.stop()
	n.startRuntime()
	testcluster.Eventually(n, func() error { return n.hasNodes(n.prepare(second)[0], "mlx5_0") })
}

// CRI-O can leave a sandbox that starts while the plugin connects out of both its list and its events.
func checkRelistOnCRIO(n *node) {
	n.start("a")
	r := n.startRuntimeNamed("cri-o")
	before := r.connected()
	testcluster.Eventually(n, func() error {
		if got := r.connected() - before; got != 1 {
			return fmt.Errorf("got %d later lists of the sandboxes, want 1", got)
		}
		return nil
	})
}
