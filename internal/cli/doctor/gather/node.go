package gather

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
)

// Report asks one node's plugin for its devices and, if withSource is true, for the scan behind them.
func (c *Client) Report(ctx context.Context, node string, withSource bool) (*nodereport.Node, error) {
	_, err := c.api.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	instead := fmt.Sprintf("`kubectl rdma status %s` shows what its ResourceSlices tell", node)
	options := metav1.ListOptions{LabelSelector: doctor.PluginLabels, FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	plugins, err := list[corev1.Pod](ctx, c.api.CoreV1().Pods("").List, options, isPlugin)
	if err != nil {
		return nil, fmt.Errorf("find the plugin of node %s: %w; %s", node, err, instead)
	}
	plugin, found := readyPlugins(plugins, nil)[node]
	if !found {
		return nil, fmt.Errorf("no plugin is ready on node %s; `kubectl rdma doctor node %[1]s` says why", node)
	}
	query := url.Values{}
	if withSource {
		query.Set(nodereport.SourceParameter, "true")
	}
	report, err := c.report(ctx, plugin, query)
	if err != nil {
		return nil, fmt.Errorf("ask the plugin of node %s: %w; %s", node, err, instead)
	}
	return report, nil
}

// peerCount is how many other nodes one is compared with. Each costs an exec.
const peerCount = 8

// addPeers asks the plugins of the nodes that are most like the one in cluster. It does without any that it cannot ask.
func (c *Client) addPeers(ctx context.Context, cluster *doctor.Cluster) {
	if len(cluster.Nodes) != 1 || len(cluster.Reports) == 0 {
		return
	}
	nodes, nodesErr := list(ctx, c.api.CoreV1().Nodes().List, metav1.ListOptions{}, func(n *corev1.Node) bool {
		n.Status = corev1.NodeStatus{}
		return true
	})
	plugins, pluginsErr := list(ctx, c.api.CoreV1().Pods("").List, metav1.ListOptions{LabelSelector: doctor.PluginLabels}, isPlugin)
	if err := cmp.Or(nodesErr, pluginsErr); err != nil {
		cluster.Unread[doctor.Peers] = err.Error()
		return
	}
	ready := readyPlugins(plugins, nil)
	nodes = slices.DeleteFunc(nodes, func(n corev1.Node) bool { return ready[n.Name].Name == "" })
	peers := mostAlike(cluster.Nodes[0], nodes)
	if len(peers) == 0 {
		return
	}
	others := &doctor.Cluster{Plugins: plugins, Reports: map[string]*nodereport.Node{}, NoReport: map[string]string{}}
	c.addReports(ctx, others, peers, "")
	cluster.Peers = others.Reports
}

// mostAlike names the other nodes that have the most labels in common with one.
func mostAlike(node corev1.Node, others []corev1.Node) []string {
	shared := map[string]int{}
	var names []string
	for _, other := range others {
		if other.Name == node.Name {
			continue
		}
		names = append(names, other.Name)
		for key, value := range node.Labels {
			if theirs, has := other.Labels[key]; has && theirs == value {
				shared[other.Name]++
			}
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(shared[b], shared[a]), cmp.Compare(a, b)) })
	return names[:min(len(names), peerCount)]
}
