//go:build integration

package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// ChartNamespace is where InstallChart puts the release.
	ChartNamespace = "dra-driver-rdma"

	patience = 2 * time.Minute
)

// Eventually repeats check until it returns nil, and fails the test with its
// last error if that takes minutes.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatalf("gave up waiting: %v", last)
	}
}

// CreateNode adds a Ready node with room for many pods.
func (c *Cluster) CreateNode(t testing.TB, name string, labels map[string]string) *corev1.Node {
	t.Helper()
	room := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("256"),
		corev1.ResourceMemory: resource.MustParse("2Ti"),
		corev1.ResourcePods:   resource.MustParse("250"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity:    room,
			Allocatable: room,
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	maps.Copy(node.Labels, labels)
	must(t, "creating node "+name, c.Client.Create(t.Context(), node))
	// Admission taints every new node as not ready.
	node.Spec.Taints = nil
	must(t, "untainting node "+name, c.Client.Update(t.Context(), node))
	return node
}

// CreateNamespace adds a namespace with a fresh name, and returns the name.
func (c *Cluster) CreateNamespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	must(t, "creating a namespace", c.Client.Create(t.Context(), namespace))
	return namespace.Name
}

// Apply creates or updates the objects of a YAML stream. Those that need a
// namespace and name none go into the given one.
func (c *Cluster) Apply(t testing.TB, namespace, manifest string) {
	t.Helper()
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifest), 4096)
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, "reading a manifest", err)
		if len(object.Object) == 0 {
			continue
		}
		items := []unstructured.Unstructured{*object}
		if object.IsList() {
			list, err := object.ToList()
			must(t, "reading a list", err)
			items = list.Items
		}
		for _, item := range items {
			if item.GetNamespace() == "" {
				item.SetNamespace(namespace)
			}
			must(t, fmt.Sprintf("applying %s %s", item.GetKind(), item.GetName()), c.Client.Apply(t.Context(),
				client.ApplyConfigurationFromUnstructured(&item), client.FieldOwner("test"), client.ForceOwnership))
		}
	}
}

// RenderChart returns what "helm template" prints with the given flags, such as
// "--set", "a=b". An error holds Helm's message.
func RenderChart(t testing.TB, flags ...string) (string, error) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(Tool(t, "helm"), append([]string{
		"template", "dra-driver-rdma", chartDir(), "--namespace", ChartNamespace, "--kube-version", "1.34.0",
	}, flags...)...)
	cmd.Stderr = &stderr
	manifest, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(manifest), nil
}

// InstallChart applies the chart's objects: RBAC, DeviceClasses and admission
// policies take effect, and its workloads never run.
func (c *Cluster) InstallChart(t testing.TB, flags ...string) {
	t.Helper()
	manifest, err := RenderChart(t, flags...)
	must(t, "rendering the chart", err)
	c.Apply(t, "", "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+ChartNamespace+"}")
	c.Apply(t, ChartNamespace, manifest)
}

// PluginConfig has the identity of the installed chart's plugin on a node: a
// real token of its service account, bound to a pod there.
func (c *Cluster) PluginConfig(t testing.TB, node string) *rest.Config {
	t.Helper()
	const account = "dra-driver-rdma-plugin"
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "plugin-", Namespace: ChartNamespace},
		Spec: corev1.PodSpec{
			NodeName:           node,
			ServiceAccountName: account,
			Containers:         []corev1.Container{{Name: "plugin", Image: "none"}},
		},
	}
	must(t, "creating the plugin's pod", c.Client.Create(t.Context(), pod))
	return c.tokenConfig(t, account, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID})
}

// ServiceAccountConfig has the identity of one of the installed chart's service accounts.
func (c *Cluster) ServiceAccountConfig(t testing.TB, name string) *rest.Config {
	t.Helper()
	return c.tokenConfig(t, name, nil)
}

func (c *Cluster) tokenConfig(t testing.TB, account string, bound *authenticationv1.BoundObjectReference) *rest.Config {
	t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
	reply, err := c.Clientset.CoreV1().ServiceAccounts(ChartNamespace).CreateToken(t.Context(), account, request, metav1.CreateOptions{})
	must(t, "getting a token for "+account, err)
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = reply.Status.Token
	return config
}
