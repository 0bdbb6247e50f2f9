// Package gather reads what doctor examines, from a cluster or from the machine that it runs on. It changes nothing.
package gather

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

const (
	parallel = 16
	// reportTimeout keeps one dead node from holding up the run.
	reportTimeout = 30 * time.Second
	// maxReport is several times the report of a node with a thousand VFs and pods.
	maxReport = 64 << 20
)

// Client reads a cluster. What the user may not read is left out, and the result says so.
type Client struct {
	config *rest.Config
	api    kubernetes.Interface
	// namespace is where to look when the user may not look everywhere.
	namespace string
}

// NewClient returns a client whose fallback is namespace.
func NewClient(config *rest.Config, namespace string) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 50, 100
	api, err := kubernetes.NewForConfig(config)
	return &Client{config, api, namespace}, err
}

// Survey reads all nodes and pods.
func (c *Client) Survey(ctx context.Context) (*doctor.Cluster, error) {
	cluster, err := c.read(ctx, "", true)
	if err != nil {
		return nil, err
	}
	c.addWarnings(ctx, cluster)
	c.addReports(ctx, cluster, nil, nodereport.ClaimedPods)
	return cluster, nil
}

// Node reads one node and its pods.
func (c *Client) Node(ctx context.Context, name string) (*doctor.Cluster, error) {
	if _, err := c.api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	cluster, err := c.read(ctx, name, true)
	if err != nil {
		return nil, err
	}
	c.addWarnings(ctx, cluster)
	c.addReports(ctx, cluster, nil, nodereport.ClaimedPods)
	c.addPeers(ctx, cluster)
	return cluster, nil
}

// Pod reads a pod of the client's namespace, which is then the only entry of Pods, and what bears on it.
func (c *Client) Pod(ctx context.Context, name string) (*doctor.Cluster, error) {
	pod, err := c.api.CoreV1().Pods(c.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("in namespace %s: %w", c.namespace, err)
	}
	cluster, err := c.read(ctx, pod.Spec.NodeName, false)
	if err != nil {
		return nil, err
	}
	cluster.Pods = []corev1.Pod{*pod}
	if pod.Spec.NodeName != "" {
		c.addWarnings(ctx, cluster)
		c.addReports(ctx, cluster, nil, string(pod.UID))
	}
	return cluster, nil
}

// Status reads the named nodes, or all, without their pods.
func (c *Client) Status(ctx context.Context, nodes []string) (*doctor.Cluster, error) {
	var only string
	if len(nodes) == 1 {
		only = nodes[0]
	}
	cluster, err := c.read(ctx, only, false)
	if err != nil {
		return nil, err
	}
	for _, name := range nodes {
		if cluster.Unread[doctor.Nodes] == "" && !slices.ContainsFunc(cluster.Nodes, func(n corev1.Node) bool { return n.Name == name }) {
			return nil, apierrors.NewNotFound(corev1.Resource("nodes"), name)
		}
	}
	c.addReports(ctx, cluster, nodes, "")
	return cluster, c.addAddresses(ctx, cluster, only)
}

// NodeNames is for shell completion, like PodNames and NamespaceNames.
func (c *Client) NodeNames(ctx context.Context) ([]string, error) { return c.names(ctx, "nodes", "") }

// PodNames lists those of the client's namespace.
func (c *Client) PodNames(ctx context.Context) ([]string, error) {
	return c.names(ctx, "pods", c.namespace)
}

// NamespaceNames lists all.
func (c *Client) NamespaceNames(ctx context.Context) ([]string, error) {
	return c.names(ctx, "namespaces", "")
}

func (c *Client) names(ctx context.Context, resource, namespace string) ([]string, error) {
	client, err := metadata.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	objects, err := list[metav1.PartialObjectMetadata](ctx, client.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace).List,
		metav1.ListOptions{}, nil)
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.Name
	}
	return names, err
}

// list reads in pages and keeps only what passes keep, if that is not nil, so that a large cluster fits in memory.
func list[T any, L runtime.Object](ctx context.Context, call func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions, keep func(*T) bool) ([]T, error) {
	var items []T
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return call(ctx, o) })
	err := pages.EachListItem(ctx, options, func(object runtime.Object) error {
		if item := any(object).(*T); keep == nil || keep(item) {
			any(item).(metav1.Object).SetManagedFields(nil)
			items = append(items, *item)
		}
		return nil
	})
	return items, err
}

// read lists the objects of one node, or of all if node is empty.
func (c *Client) read(ctx context.Context, node string, withPods bool) (*doctor.Cluster, error) {
	cluster := &doctor.Cluster{
		Warnings: map[types.UID]map[string]string{}, Reports: map[string]*nodereport.Node{}, NoReport: map[string]string{}, Unread: map[string]string{},
		Now: time.Now(),
	}
	var named, onNode metav1.ListOptions
	if node != "" {
		named.FieldSelector = fields.OneTermEqualSelector("metadata.name", node).String()
		onNode.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", node).String()
	}
	core, dra := c.api.CoreV1(), c.api.ResourceV1()
	// Each lists in a namespace, or in all. Only those of namespaced kinds are asked twice.
	lists := map[string]func(namespace string) (err error){
		doctor.Nodes: func(string) (err error) {
			cluster.Nodes, err = list(ctx, core.Nodes().List, named, func(n *corev1.Node) bool { n.Status.Images = nil; return true })
			return err
		},
		doctor.Classes: func(string) (err error) {
			cluster.Classes, err = list[resourceapi.DeviceClass](ctx, dra.DeviceClasses().List, metav1.ListOptions{}, nil)
			return err
		},
		doctor.Slices: func(string) (err error) {
			cluster.Slices, err = list[resourceapi.ResourceSlice](ctx, dra.ResourceSlices().List, onNode, nil)
			return err
		},
		doctor.Claims: func(namespace string) (err error) {
			cluster.Claims, err = list[resourceapi.ResourceClaim](ctx, dra.ResourceClaims(namespace).List, metav1.ListOptions{}, nil)
			return err
		},
		doctor.Plugins: func(string) (err error) {
			cluster.Plugins, err = list(ctx, core.Pods("").List, metav1.ListOptions{LabelSelector: doctor.PluginLabels, FieldSelector: onNode.FieldSelector}, isPlugin)
			return err
		},
	}
	if withPods {
		lists[doctor.CRDs] = func(string) (err error) {
			cluster.CRDs, err = c.crds(ctx)
			return err
		}
		lists[doctor.RDMANodes] = func(string) (err error) {
			cluster.RDMANodes, err = c.rdmaNodes(ctx, node)
			return err
		}
		lists[doctor.Policies] = func(string) (err error) {
			cluster.Policies, err = c.policies(ctx)
			return err
		}
		lists[doctor.Pods] = func(namespace string) (err error) {
			cluster.Pods, err = list(ctx, core.Pods(namespace).List, onNode, func(p *corev1.Pod) bool {
				return len(p.Spec.ResourceClaims) > 0 || p.Status.ExtendedResourceClaimStatus != nil || p.Spec.NodeName == ""
			})
			return err
		}
	}
	var mu sync.Mutex
	var group errgroup.Group
	// Claims are read after pods, or a pod that has just been scheduled would seem to have no allocation.
	podsRead := make(chan struct{})
	for kind, listIn := range lists {
		group.Go(func() error {
			if kind == doctor.Pods {
				defer close(podsRead)
			}
			if kind == doctor.Claims && withPods {
				<-podsRead
			}
			err := listIn("")
			switch {
			case apierrors.IsNotFound(err):
				return fmt.Errorf("the cluster does not serve %s, which needs Kubernetes 1.34 or later", resourceapi.SchemeGroupVersion)
			case !apierrors.IsForbidden(err):
				return err
			}
			why := "forbidden"
			if (kind == doctor.Claims || kind == doctor.Pods) && listIn(c.namespace) == nil {
				why = "forbidden outside namespace " + c.namespace
			}
			mu.Lock()
			defer mu.Unlock()
			cluster.Unread[kind] = why
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("read the cluster: %w", err)
	}
	if withPods && cluster.Unread[doctor.Slices] != "" && cluster.Unread[doctor.Plugins] != "" && len(cluster.Pods) == 0 {
		return nil, errors.New("you may list neither ResourceSlices nor the plugin's pods, so there is nothing to check: name a pod, or ask for those rights")
	}
	return cluster, nil
}

// policies returns none where the CRD is not installed.
func (c *Client) policies(ctx context.Context) ([]unstructured.Unstructured, error) {
	client, err := dynamic.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	all, err := list[unstructured.Unstructured](ctx, client.Resource(v1alpha1.GroupVersion.WithResource(doctor.Policies)).List, metav1.ListOptions{}, nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return all, err
}

// isPlugin keeps out a tenant's pod that has the same labels, since tenants are rarely allowed the host's network.
func isPlugin(pod *corev1.Pod) bool {
	return pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// addWarnings does without events that cannot be read: they only add to what the plugin reports.
func (c *Client) addWarnings(ctx context.Context, cluster *doctor.Cluster) {
	stuck := map[types.UID]bool{}
	namespaces := map[string]bool{}
	for _, pod := range cluster.Pods {
		if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
			stuck[pod.UID], namespaces[pod.Namespace] = true, true
		}
	}
	for namespace := range namespaces {
		events, _ := list(ctx, c.api.CoreV1().Events(namespace).List, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.kind=Pod"},
			func(e *corev1.Event) bool { return stuck[e.InvolvedObject.UID] })
		slices.SortFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
		for _, e := range events {
			if cluster.Warnings[e.InvolvedObject.UID] == nil {
				cluster.Warnings[e.InvolvedObject.UID] = map[string]string{}
			}
			cluster.Warnings[e.InvolvedObject.UID][e.Reason] = e.Message
		}
	}
}

// readyPlugins chooses a pod on each of the nodes, or on all. Of two that overlap in an upgrade, either will do.
func readyPlugins(plugins []corev1.Pod, nodes []string) map[string]corev1.Pod {
	chosen := map[string]corev1.Pod{}
	for _, pod := range plugins {
		node := pod.Spec.NodeName
		if other, has := chosen[node]; doctor.IsReady(pod) && (!has || other.DeletionTimestamp != nil) && (len(nodes) == 0 || slices.Contains(nodes, node)) {
			chosen[node] = pod
		}
	}
	return chosen
}

// addReports asks the plugins of the nodes, or of all.
func (c *Client) addReports(ctx context.Context, cluster *doctor.Cluster, nodes []string, pods string) {
	chosen := readyPlugins(cluster.Plugins, nodes)
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallel)
	for node, pod := range chosen {
		group.Go(func() error {
			report, err := c.report(ctx, pod, url.Values{nodereport.PodParameter: {pods}})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				cluster.NoReport[node] = err.Error()
			} else {
				cluster.Reports[node] = report
			}
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

func (c *Client) report(ctx context.Context, plugin corev1.Pod, query url.Values) (*nodereport.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.config.Timeout, reportTimeout))
	defer cancel()
	page := nodereport.Path + "?" + query.Encode()
	target := c.api.CoreV1().RESTClient().Post().Namespace(plugin.Namespace).Resource("pods").Name(plugin.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: "plugin", Command: []string{"/usr/bin/rdma-hook", "get", page}, Stdout: true, Stderr: true,
		}, scheme.ParameterCodec).URL()
	// As kubectl does: some proxies pass only one of the two protocols.
	websocket, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, target.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, target)
	if err != nil {
		return nil, err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return nil, err
	}
	var stdout, stderr boundedBuffer
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr})
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("you may not create pods/exec in namespace %s", plugin.Namespace)
	case err != nil && stderr.text() != "":
		return nil, errors.New(strings.TrimPrefix(stderr.text(), v1alpha1.DriverName+": "))
	case err != nil:
		return nil, err
	}
	report := &nodereport.Node{}
	if err := json.Unmarshal([]byte(stdout.text()), report); err != nil {
		return nil, fmt.Errorf("pod %s/%s has sent something else: %w", plugin.Namespace, plugin.Name, err)
	}
	return report, nil
}

// boundedBuffer has a lock, since a stream that has timed out may still write.
type boundedBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data.Len()+len(p) > maxReport {
		return 0, errors.New("the report is too large")
	}
	return b.data.Write(p)
}

func (b *boundedBuffer) text() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.TrimSpace(b.data.String())
}
