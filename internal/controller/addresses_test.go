//go:build integration

package controller_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/controller"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestAddresses(t *testing.T) {
	c := &cluster{Cluster: testcluster.Start(t, testcluster.Options{APIServerOnly: true})}
	c.InstallChart(t)
	// Each has nodes, a policy and a subnet of its own.
	t.Run("a new perNode", func(t *testing.T) { testNewPerNode(t, c) })
	t.Run("exhaustion and a deleted Node", func(t *testing.T) { testExhaustion(t, c) })
	t.Run("conflicts", func(t *testing.T) { testConflicts(t, c) })
	t.Run("forgetNodesAfter", func(t *testing.T) { testForgetting(t, c) })
	t.Run("stopped while it grants", func(t *testing.T) { testStoppedWhileGranting(t, c) })
	t.Run("a late write of the old leader", func(t *testing.T) { testLateWrite(t, c) })
	t.Run("a leader whose term is over", func(t *testing.T) { testTermOver(t, c) })
	t.Run("two leaders", func(t *testing.T) { testTwoLeaders(t, c) })
	t.Run("a write that seems to fail", func(t *testing.T) { testLostAnswer(t, c) })
	t.Run("warnings", func(t *testing.T) { testWarnings(t, c) })
}

func TestWithReleasedCRDs(t *testing.T) {
	c := &cluster{Cluster: testcluster.Start(t, testcluster.Options{APIServerOnly: true, CRDsOf: "a63c70f"})}
	c.InstallChart(t)
	c.startController(t)
	c.CreateNode(t, "a", map[string]string{"policy": "new"})
	c.Apply(t, "", "{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: old}, spec: {priority: -1}}")
	c.awaitPolicy(t, "old", "Applied", "Applied")
	space{c, t, c.CreateNamespace(t)}.template("one", "count: 1", "UpToDate")

	c.UpdateCRDs(t)
	c.awaitBlocks(t, "a")
	c.addressPolicy(t, "new", "cidrs: [10.0.0.0/24]")
	c.ask(t, "a", need("10.0.0.0/24", 16))
	c.awaitBlocks(t, "a", "10.0.0.1-10.0.0.16")

	crd := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal([]byte("{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: rdmanodes.dra.rdma}}"), crd))
	must(t, c.Client.Delete(t.Context(), crd))
	c.awaitPolicy(t, "new", "Addresses", "CRDMissing", "helm show crds")
}

// interceptor stands between a controller and the API server.
type interceptor func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// runController elects no leader, so that several can be at work, as after one has been paused.
func (c *cluster) runController(t testing.TB, forgetAfter time.Duration, intercept interceptor) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	config, done := c.ServiceAccountConfig(t, "dra-driver-rdma-controller"), make(chan error)
	config.QPS = -1
	if intercept != nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(request *http.Request) (*http.Response, error) { return intercept(request, next.RoundTrip) })
		})
	}
	options := controller.Options{Namespace: testcluster.ChartNamespace, Debounce: 50 * time.Millisecond, ForgetNodesAfter: forgetAfter}
	go func() { done <- controller.Run(ctx, config, options) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func isPatchOf(request *http.Request, prefix string) bool {
	return request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/rdmanodes/"+prefix)
}

// addressPolicy selects the nodes that join has added for it.
func (c *cluster) addressPolicy(t testing.TB, name, entry string) {
	c.Apply(t, "", fmt.Sprintf(`{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: %s}, spec: {
  nodeSelector: {matchLabels: {policy: %[1]s}}, rules: [{name: rails, interface: {mode: Macvlan, addresses: [{%s}]}}]}}`, name, entry))
}

// join adds Nodes, and waits for their RDMANodes.
func (c *cluster) join(t testing.TB, policy string, names ...string) {
	t.Helper()
	for _, name := range names {
		c.CreateNode(t, name, map[string]string{"policy": policy})
	}
	for _, name := range names {
		c.awaitRDMANode(t, name, func(*v1alpha1.RDMANode) bool { return true })
	}
}

func (c *cluster) deleteNode(t testing.TB, name string) {
	must(t, c.Client.Delete(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

func need(cidr string, size int32) v1alpha1.AddressNeed {
	return v1alpha1.AddressNeed{CIDR: cidr, StartOffset: 1, Size: size}
}

func (c *cluster) setStatus(t testing.TB, name string, change func(*v1alpha1.RDMANodeStatus)) {
	t.Helper()
	must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var node v1alpha1.RDMANode
		must(t, c.Client.Get(t.Context(), client.ObjectKey{Name: name}, &node))
		change(&node.Status)
		return c.Client.Status().Update(t.Context(), &node)
	}))
}

func (c *cluster) ask(t testing.TB, name string, needs ...v1alpha1.AddressNeed) {
	t.Helper()
	c.setStatus(t, name, func(status *v1alpha1.RDMANodeStatus) { status.Needs = needs })
}

func (c *cluster) awaitRDMANode(t testing.TB, name string, done func(*v1alpha1.RDMANode) bool) *v1alpha1.RDMANode {
	t.Helper()
	var node *v1alpha1.RDMANode
	testcluster.Eventually(t, func() error {
		node = &v1alpha1.RDMANode{}
		err := c.Client.Get(t.Context(), client.ObjectKey{Name: name}, node)
		if err == nil && !done(node) {
			return fmt.Errorf("RDMANode %s has the spec %+v", name, node.Spec)
		}
		return err
	})
	return node
}

func (c *cluster) awaitNoRDMANode(t testing.TB, name string) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		err := c.Client.Get(t.Context(), client.ObjectKey{Name: name}, &v1alpha1.RDMANode{})
		if err == nil {
			return fmt.Errorf("RDMANode %s is still there", name)
		}
		return client.IgnoreNotFound(err)
	})
}

// awaitBlocks takes each as FIRST-LAST, with !ADDRESS for each conflict.
func (c *cluster) awaitBlocks(t testing.TB, name string, want ...string) *v1alpha1.RDMANode {
	t.Helper()
	return c.awaitRDMANode(t, name, func(node *v1alpha1.RDMANode) bool {
		return slices.EqualFunc(node.Spec.Blocks, want, func(b v1alpha1.AddressBlock, want string) bool {
			return strings.Join(append([]string{b.First + "-" + b.Last}, b.Conflicts...), "!") == want
		})
	})
}

// awaitPolicy waits for a condition with a reason, and with some words in its message.
func (c *cluster) awaitPolicy(t testing.TB, name, condition, reason string, words ...string) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		var p v1alpha1.RDMAPolicy
		must(t, c.Client.Get(t.Context(), client.ObjectKey{Name: name}, &p))
		err := hasCondition(&p, p.Status.Conditions, condition, reason)
		if err != nil {
			return err
		}
		message := meta.FindStatusCondition(p.Status.Conditions, condition).Message
		for _, word := range words {
			if !strings.Contains(message, word) {
				return fmt.Errorf("want %q in: %s", word, message)
			}
		}
		return nil
	})
}

// awaitPacked waits until each node has one block, and checks that they are the lowest of a subnet, each once.
func (c *cluster) awaitPacked(t testing.TB, prefix string, size int, names ...string) {
	t.Helper()
	var got, want []string
	for i, name := range names {
		node := c.awaitRDMANode(t, name, func(node *v1alpha1.RDMANode) bool { return len(node.Spec.Blocks) == 1 })
		got = append(got, node.Spec.Blocks[0].First)
		want = append(want, fmt.Sprint(prefix, 1+i*size))
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the blocks of %v start at %v, want %v in any order", names, got, want)
	}
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

func testNewPerNode(t *testing.T, c *cluster) {
	const cidr = "10.1.0.0/24"
	c.runController(t, 0, nil)
	c.addressPolicy(t, "resize", "cidrs: ["+cidr+"], gatewayOffset: 1")
	c.join(t, "resize", "resize-a", "resize-b")
	c.ask(t, "resize-a", need("10.99.0.0/24", 16), need(cidr, 200), need(cidr, 16))
	c.awaitBlocks(t, "resize-a", "10.1.0.2-10.1.0.17")
	c.ask(t, "resize-b", need(cidr, 16))
	c.awaitBlocks(t, "resize-b", "10.1.0.18-10.1.0.33")
	c.awaitPolicy(t, "resize", "Addresses", "Granted", "Nodes: 2. Blocks: 2.")

	c.addressPolicy(t, "resize", "cidrs: ["+cidr+"], gatewayOffset: 1, perNode: 8")
	c.ask(t, "resize-a", need(cidr, 16), need(cidr, 8))
	c.awaitBlocks(t, "resize-a", "10.1.0.2-10.1.0.17", "10.1.0.34-10.1.0.41")
	c.ask(t, "resize-a", need(cidr, 8))
	c.awaitBlocks(t, "resize-a", "10.1.0.34-10.1.0.41")
	c.ask(t, "resize-b", need(cidr, 16), need(cidr, 8))
	c.awaitBlocks(t, "resize-b", "10.1.0.18-10.1.0.33", "10.1.0.2-10.1.0.9")
}

func testExhaustion(t *testing.T, c *cluster) {
	const cidr, block = "10.2.0.0/27", "10.2.0.1-10.2.0.16"
	c.runController(t, 0, nil)
	c.addressPolicy(t, "full", "cidrs: ["+cidr+"]")
	c.join(t, "full", "full-a", "full-b", "full-idle")
	c.ask(t, "full-a", need(cidr, 16))
	holder := c.awaitBlocks(t, "full-a", block)
	c.ask(t, "full-b", need(cidr, 16))
	c.awaitPolicy(t, "full", "Addresses", "Exhausted", cidr, "for full-b.")
	testcluster.Eventually(t, func() error { // The API server picks up a new policy in the background.
		err := c.Client.Delete(t.Context(), holder, client.DryRunAll)
		if !apierrors.IsForbidden(err) {
			return fmt.Errorf("the RDMANode of a live Node can be deleted (%w)", err)
		}
		return nil
	})

	c.deleteNode(t, "full-idle")
	c.awaitNoRDMANode(t, "full-idle")
	c.deleteNode(t, "full-a")
	c.awaitRDMANode(t, "full-a", func(node *v1alpha1.RDMANode) bool { return node.Spec.GoneSince != nil })
	c.awaitPolicy(t, "full", "Addresses", "Exhausted", "Deleted Nodes still have blocks there: full-a.")
	c.join(t, "full", "full-a")
	c.awaitRDMANode(t, "full-a", func(node *v1alpha1.RDMANode) bool { return node.Spec.GoneSince == nil })
	c.awaitBlocks(t, "full-a", block)
	c.awaitBlocks(t, "full-b")

	c.deleteNode(t, "full-a")
	c.awaitRDMANode(t, "full-a", func(node *v1alpha1.RDMANode) bool { return node.Spec.GoneSince != nil })
	must(t, c.Client.Delete(t.Context(), holder))
	c.awaitBlocks(t, "full-b", block)
	c.awaitPolicy(t, "full", "Addresses", "Granted")
}

func testConflicts(t *testing.T, c *cluster) {
	const cidr = "10.3.0.0/24"
	c.runController(t, 0, nil)
	c.addressPolicy(t, "host", "fromHost: true")
	must(t, c.Client.Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "host-other"},
		Spec:       corev1.NodeSpec{PodCIDRs: []string{"10.3.0.16/28"}},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.3.0.33"}}},
	}))
	c.join(t, "host", "host-a", "host-b")
	setAddress := func(name, address string) {
		c.setStatus(t, name, func(status *v1alpha1.RDMANodeStatus) {
			status.Ports = []v1alpha1.NodePort{{ID: "0000:3b:00.0", Addresses: []string{address}, Gateways: []string{"10.3.0.1"}}}
		})
	}
	setAddress("host-a", "10.3.0.2/24")
	c.ask(t, "host-a", need(cidr, 16))
	c.awaitBlocks(t, "host-a", "10.3.0.34-10.3.0.49")
	setAddress("host-b", "10.3.0.40/24")
	c.awaitBlocks(t, "host-a", "10.3.0.34-10.3.0.49!10.3.0.40")
	c.awaitPolicy(t, "host", "Addresses", "Conflict", "10.3.0.40", cidr, "host-a")
	setAddress("host-b", "10.3.0.3/24")
	c.awaitBlocks(t, "host-a", "10.3.0.34-10.3.0.49")
	c.awaitPolicy(t, "host", "Addresses", "Granted")
}

func testForgetting(t *testing.T, c *cluster) {
	const cidr = "10.4.0.0/24"
	c.runController(t, 2*time.Second, nil)
	c.addressPolicy(t, "forget", "cidrs: ["+cidr+"]")
	c.join(t, "forget", "forget-a")
	c.ask(t, "forget-a", need(cidr, 16))
	c.awaitBlocks(t, "forget-a", "10.4.0.1-10.4.0.16")
	c.deleteNode(t, "forget-a")
	c.awaitNoRDMANode(t, "forget-a")
}

func testStoppedWhileGranting(t *testing.T, c *cluster) {
	const cidr = "10.5.0.0/24"
	names := numbered("stop-", 24)
	stop := c.runController(t, 0, nil)
	c.addressPolicy(t, "stop", "cidrs: ["+cidr+"], perNode: 4")
	c.join(t, "stop", names...)
	stop()
	for _, name := range names {
		c.ask(t, name, need(cidr, 4))
	}
	// The first write to each makes it safe from the earlier term. Of the grants, every other one gets through.
	var writes atomic.Int32
	enough := make(chan struct{})
	stop = c.runController(t, 0, func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
		if !isPatchOf(request, "stop-") {
			return send(request)
		}
		count := int(writes.Add(1)) - len(names)
		if count == 12 {
			close(enough)
		}
		if count > 0 && count%2 == 0 {
			<-request.Context().Done()
			return nil, request.Context().Err()
		}
		return send(request)
	})
	<-enough
	stop()
	c.runController(t, 0, nil)
	c.awaitPacked(t, "10.5.0.", 4, names...)
}

// testLateWrite has the old leader's grant to b arrive after the new leader has given that block to a.
func testLateWrite(t *testing.T, c *cluster) {
	const cidr = "10.6.0.0/24"
	var late *http.Request
	var sendLate func(*http.Request) (*http.Response, error)
	held := make(chan struct{})
	stop := c.runController(t, 0, func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
		if !isPatchOf(request, "late-b") {
			return send(request)
		}
		late, sendLate = request.Clone(t.Context()), send
		close(held)
		<-request.Context().Done()
		return nil, request.Context().Err()
	})
	c.addressPolicy(t, "late", "cidrs: ["+cidr+"]")
	c.join(t, "late", "late-a", "late-b")
	c.ask(t, "late-b", need(cidr, 16))
	<-held
	stop()

	// No policy selects b any more, so the new leader has no block to write there.
	unlabel := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"policy": null}}}`))
	must(t, c.Client.Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "late-b"}}, unlabel))
	c.ask(t, "late-a", need(cidr, 16))
	c.runController(t, 0, nil)
	c.awaitBlocks(t, "late-a", "10.6.0.1-10.6.0.16")
	response, err := sendLate(late)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusConflict {
		t.Errorf("the old leader's grant is answered with %s", response.Status)
	}
}

func testTermOver(t *testing.T, c *cluster) {
	const cidr, lease, other = "10.10.0.0/24", "dra-driver-rdma-addresses", "another controller"
	c.runController(t, 0, nil)
	c.addressPolicy(t, "over", "cidrs: ["+cidr+"]")
	c.join(t, "over", "over-a")
	leases := c.Clientset.CoordinationV1().Leases(testcluster.ChartNamespace)
	takeOver := fmt.Appendf(nil, `{"spec": {"holderIdentity": %q}}`, other)
	_, err := leases.Patch(t.Context(), lease, types.MergePatchType, takeOver, metav1.PatchOptions{})
	must(t, err)
	c.ask(t, "over-a", need(cidr, 16))
	c.awaitBlocks(t, "over-a", "10.10.0.1-10.10.0.16")
	now, err := leases.Get(t.Context(), lease, metav1.GetOptions{})
	must(t, err)
	if *now.Spec.HolderIdentity == other {
		t.Error("a block was granted in another controller's term")
	}
}

// testTwoLeaders has both go on for good, and take the term from each other.
func testTwoLeaders(t *testing.T, c *cluster) {
	const cidr = "10.7.0.0/24"
	names := numbered("two-", 16)
	c.runController(t, 0, nil)
	c.runController(t, 0, func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
		if isPatchOf(request, "two-") {
			time.Sleep(50 * time.Millisecond)
		}
		return send(request)
	})
	c.addressPolicy(t, "two", "cidrs: ["+cidr+"], perNode: 4")
	c.join(t, "two", names...)
	for _, name := range slices.Backward(names) {
		c.ask(t, name, need(cidr, 4))
	}
	c.awaitPacked(t, "10.7.0.", 4, names...)
}

// testLostAnswer has the grant to b time out, and apply only after a has got a block.
func testLostAnswer(t *testing.T, c *cluster) {
	const cidr = "10.8.0.0/24"
	lost := make(chan func() (*http.Response, error), 1)
	c.runController(t, 0, func(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
		if !isPatchOf(request, "lost-b") {
			return send(request)
		}
		late := request.Clone(t.Context())
		select {
		case lost <- func() (*http.Response, error) { return send(late) }:
		default:
		}
		return nil, errors.New("no answer")
	})
	c.addressPolicy(t, "lost", "cidrs: ["+cidr+"]")
	c.join(t, "lost", "lost-a", "lost-b")
	c.ask(t, "lost-b", need(cidr, 16))
	c.awaitPolicy(t, "lost", "Addresses", "WriteFailed", "lost-b", "no answer")
	c.ask(t, "lost-a", need(cidr, 16))
	c.awaitRDMANode(t, "lost-a", func(node *v1alpha1.RDMANode) bool { return len(node.Spec.Blocks) > 0 })
	response, err := (<-lost)()
	must(t, err)
	defer response.Body.Close()
	c.awaitPacked(t, "10.8.0.", 16, "lost-a", "lost-b")
	c.awaitPolicy(t, "lost", "Addresses", "Granted")
}

func testWarnings(t *testing.T, c *cluster) {
	c.runController(t, 0, nil)
	apply := func(fields string) {
		c.Apply(t, "", "{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, metadata: {name: warned}, spec: {rules: [{name: a, interface: {"+fields+"}}]}}")
	}
	apply("mode: VLAN, vlans: [110, 111], ipam: {type: whereabouts, range: 10.9.0.0/24}")
	c.awaitPolicy(t, "warned", "UnsafeIPAM", "Whereabouts", "rule a", "interface.addresses")
	c.awaitPolicy(t, "warned", "SplitSubnet", "SeveralVLANs", "110 and 111", "cannot reach each other")
	apply("mode: VLAN, vlans: [110], addresses: [{cidrs: [10.9.0.0/24]}]")
	c.awaitPolicy(t, "warned", "Addresses", "Granted")
	var p v1alpha1.RDMAPolicy
	must(t, c.Client.Get(t.Context(), client.ObjectKey{Name: "warned"}, &p))
	if len(p.Status.Conditions) != 3 {
		t.Errorf("a warning is left: %v", p.Status.Conditions)
	}
}
