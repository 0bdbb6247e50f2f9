//go:build integration

package plugin_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/dra-rdma/dra-driver-rdma/internal/plugin"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// node is a described host under a real control plane. The test plays its kubelet.
type node struct {
	testing.TB
	cluster         *testcluster.Cluster
	name, namespace string
	host            *testhost.Host
	config          *rest.Config
	options         plugin.Options
	*instance
}

// instance is one running plugin.
type instance struct {
	conn *grpc.ClientConn
	stop func()
}

func newNode(t testing.TB, cluster *testcluster.Cluster, name string, machine *testhost.Machine) *node {
	dir, err := os.MkdirTemp("", "k") // A test's own directory is too long for a socket's path.
	n := &node{TB: t, cluster: cluster, name: name, namespace: cluster.CreateNamespace(t), host: testhost.Write(t, machine)}
	n.must(err)
	t.Cleanup(func() { n.must(os.RemoveAll(dir)) })
	n.must(os.Mkdir(filepath.Join(dir, "plugins_registry"), 0o700))
	n.must(os.WriteFile(filepath.Join(dir, "hook"), []byte("never run"), 0o600))
	cluster.CreateNode(t, name, map[string]string{corev1.LabelHostname: name})
	n.config = cluster.PluginConfig(t, name)
	n.config.QPS = -1
	n.options = plugin.Options{
		NodeName: name, HostRoot: n.host.Root, KubeletDir: dir, CDIDir: filepath.Join(dir, "cdi"), NRISocket: filepath.Join(dir, "nri.sock"),
		HookSource: filepath.Join(dir, "hook"), HoldDown: time.Second, PollInterval: time.Second,
	}
	return n
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) dial(socket string) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	n.must(err)
	n.Cleanup(func() { _ = conn.Close() })
	return conn
}

// start runs a plugin and registers it as kubelet does. Later calls go to it.
func (n *node) start(podUID string) *instance {
	n.Helper()
	options := n.options
	options.PodUID, options.StatusSocket = podUID, filepath.Join(options.KubeletDir, podUID+".status")
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- plugin.Run(ctx, n.config, options) }()
	n.instance = &instance{stop: sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			n.Errorf("the plugin ended with: %v", err)
		}
	})}
	n.Cleanup(n.stop)

	var sockets []string
	testcluster.Eventually(n, func() error {
		sockets, _ = filepath.Glob(filepath.Join(options.KubeletDir, "plugins_registry", "*"+podUID+"*"))
		if len(sockets) != 1 && len(ended) == 0 {
			return errors.New("no registration socket")
		}
		return nil
	})
	if len(sockets) != 1 {
		n.FailNow()
	}
	registration := registerapi.NewRegistrationClient(n.dial(sockets[0]))
	info, err := registration.GetInfo(n.Context(), &registerapi.InfoRequest{}, grpc.WaitForReady(true))
	n.must(err)
	_, err = registration.NotifyRegistrationStatus(n.Context(), &registerapi.RegistrationStatus{PluginRegistered: true})
	n.must(err)
	n.conn = n.dial(info.GetEndpoint())
	return n.instance
}

func (n *node) slices() []resourceapi.ResourceSlice {
	list, err := n.cluster.Clientset.ResourceV1().ResourceSlices().List(n.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.name})
	n.must(err)
	return list.Items
}

// await waits until this many of the published devices pass the test, and returns them by name.
func (n *node) await(count int, test func(resourceapi.Device) bool) map[string]resourceapi.Device {
	n.Helper()
	var found map[string]resourceapi.Device
	testcluster.Eventually(n, func() error {
		found = map[string]resourceapi.Device{}
		for _, slice := range n.slices() {
			for _, d := range slice.Spec.Devices {
				if test(d) {
					found[d.Name] = d
				}
			}
		}
		if len(found) != count {
			return fmt.Errorf("%d devices, want %d", len(found), count)
		}
		return nil
	})
	return found
}

func anyDevice(resourceapi.Device) bool { return true }

func (n *node) policy(spec string) {
	n.cluster.Apply(n, "", fmt.Sprintf(`{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: %[1]s},
  spec: {nodeSelector: {matchLabels: {kubernetes.io/hostname: %[1]s}}, %s}}`, n.name, spec))
}

// pod creates a pod and a claim of one name, for the NIC at an address. config holds fields of a DeviceConfig.
func (n *node) pod(name, address, config string) {
	if config != "" {
		config = fmt.Sprintf(`config: [{opaque: {driver: dra.rdma, parameters: {apiVersion: dra.rdma/v1alpha1, kind: DeviceConfig, %s}}}]`, config)
	}
	n.cluster.Apply(n, n.namespace, fmt.Sprintf(`
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %[1]s}, spec: {devices: {requests: [{name: nic, exactly: {
  deviceClassName: dra.rdma, selectors: [{cel: {expression: "device.attributes['dra.rdma'].pciAddress == '%[2]s'"}}]}}], %[3]s}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {nodeSelector: {kubernetes.io/hostname: %[4]s},
  resourceClaims: [{name: c, resourceClaimName: %[1]s}], containers: [{name: main, image: none, resources: {claims: [{name: c}]},
  securityContext: {capabilities: {drop: [NET_RAW]}}}]}}`,
		name, address, config, n.name))
}

// podsInTurn creates each pod once the one before it is bound. While it binds a pod, the scheduler counts that pod's
// consumable capacity twice, so it may refuse the last share to the next and not try again for minutes.
func (n *node) podsInTurn(address string, names ...string) {
	n.Helper()
	for _, name := range names {
		n.pod(name, address, "")
		testcluster.Eventually(n, func() error {
			pod, err := n.cluster.Clientset.CoreV1().Pods(n.namespace).Get(n.Context(), name, metav1.GetOptions{})
			if err == nil && pod.Spec.NodeName == "" {
				err = fmt.Errorf("pod %s is not bound: %v", name, pod.Status.Conditions)
			}
			return err
		})
	}
}

// forceDelete frees a pod's claim in the scheduler's eyes, without kubelet's word.
func (n *node) forceDelete(pod string) {
	n.must(n.cluster.Clientset.CoreV1().Pods(n.namespace).Delete(n.Context(), pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

// claim waits until the scheduler has reserved a claim.
func (n *node) claim(name string) (rc *resourceapi.ResourceClaim) {
	n.Helper()
	testcluster.Eventually(n, func() (err error) {
		rc, err = n.cluster.Clientset.ResourceV1().ResourceClaims(n.namespace).Get(n.Context(), name, metav1.GetOptions{})
		if err == nil && len(rc.Status.ReservedFor) == 0 {
			err = fmt.Errorf("claim %s is not reserved", name)
		}
		return err
	})
	return rc
}

func ref(rc *resourceapi.ResourceClaim) *drapb.Claim {
	return &drapb.Claim{Namespace: rc.Namespace, Name: rc.Name, Uid: string(rc.UID)}
}

// prepare makes one call, and returns each claim's answer in order.
func (n *node) prepare(claims ...*resourceapi.ResourceClaim) []*drapb.NodePrepareResourceResponse {
	n.Helper()
	request := &drapb.NodePrepareResourcesRequest{}
	for _, rc := range claims {
		request.Claims = append(request.Claims, ref(rc))
	}
	response, err := drapb.NewDRAPluginClient(n.conn).NodePrepareResources(n.Context(), request)
	n.must(err)
	var answers []*drapb.NodePrepareResourceResponse
	for _, rc := range claims {
		answers = append(answers, response.GetClaims()[string(rc.UID)])
	}
	return answers
}

func (n *node) unprepare(rc *resourceapi.ResourceClaim) string {
	n.Helper()
	response, err := drapb.NewDRAPluginClient(n.conn).NodeUnprepareResources(n.Context(), &drapb.NodeUnprepareResourcesRequest{Claims: []*drapb.Claim{ref(rc)}})
	n.must(err)
	return response.GetClaims()[string(rc.UID)].GetError()
}

// nodes resolves an answer with the library that runtimes use, and lists the device nodes as "name major:minor".
func (n *node) nodes(answer *drapb.NodePrepareResourceResponse) ([]string, error) {
	if answer.GetError() != "" {
		return nil, errors.New(answer.GetError())
	}
	cache, err := cdi.NewCache(cdi.WithSpecDirs(n.options.CDIDir), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	var nodes []string
	for _, id := range answer.GetDevices()[0].GetCdiDeviceIds() {
		device := cache.GetDevice(id)
		if device == nil {
			return nil, fmt.Errorf("unresolvable CDI device %s (%v)", id, cache.GetErrors())
		}
		for _, node := range device.ContainerEdits.DeviceNodes {
			nodes = append(nodes, fmt.Sprintf("%s %d:%d", filepath.Base(node.Path), node.Major, node.Minor))
		}
	}
	return nodes, nil
}

// nodesOf is what the inventory says that a device's container should get, apart from umad.
func (n *node) nodesOf(ibdev string) []string {
	host := n.host.Scan()
	nodes := []string{fmt.Sprintf("rdma_cm %d:%d", host.RDMACM.Major, host.RDMACM.Minor)}
	for _, d := range host.Devices {
		if d.Name == ibdev {
			nodes = append(nodes, fmt.Sprintf("%s %d:%d", d.Verbs.Name, d.Verbs.Major, d.Verbs.Minor))
		}
	}
	return nodes
}

func (n *node) expectNodes(answer *drapb.NodePrepareResourceResponse, ibdev string) {
	n.Helper()
	n.must(n.hasNodes(answer, ibdev))
}

func (n *node) hasNodes(answer *drapb.NodePrepareResourceResponse, ibdev string) error {
	got, err := n.nodes(answer)
	got = slices.DeleteFunc(got, func(node string) bool { return strings.HasPrefix(node, "umad") }) // TestDefaults covers these.
	if want := n.nodesOf(ibdev); err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("the container would get %v, want %v", got, want)
	}
	return err
}
