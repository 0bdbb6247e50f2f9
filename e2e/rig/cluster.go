//go:build e2e

package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// Driver is the name of the driver under test.
const Driver = "dra.rdma"

// Patience bounds every wait. It is long because nodes may be emulated, and E2E_PATIENCE sets another.
var Patience = 3 * time.Minute

// These are set by Connect.
var (
	// Client knows the built-in kinds and the driver's.
	Client    client.Client
	Clientset kubernetes.Interface
	Config    *rest.Config
	// Nodes are the workers, by name. There are at least two.
	Nodes []Node
	// WorkloadImage has the RDMA test tools.
	WorkloadImage string

	nodeCommand string
)

// Ctx is the context of API calls. Each has the client's timeout.
var Ctx = context.Background()

// Connect reads the environment and waits for the plugin on every worker.
func Connect() {
	GinkgoHelper()
	var err error
	if text := os.Getenv("E2E_PATIENCE"); text != "" {
		Patience, err = time.ParseDuration(text)
		Expect(err).NotTo(HaveOccurred(), "E2E_PATIENCE must be a duration, such as 10m")
	}
	SetDefaultEventuallyTimeout(Patience)
	SetDefaultEventuallyPollingInterval(500 * time.Millisecond)
	SetDefaultConsistentlyDuration(5 * time.Second)
	SetDefaultConsistentlyPollingInterval(500 * time.Millisecond)
	ctrllog.SetLogger(GinkgoLogr)

	nodeCommand, WorkloadImage = setting("E2E_NODE_COMMAND"), setting("E2E_WORKLOAD_IMAGE")
	Config, err = clientcmd.BuildConfigFromFlags("", setting("KUBECONFIG"))
	Expect(err).NotTo(HaveOccurred())
	Config.QPS, Config.Timeout = -1, time.Minute
	Clientset = kubernetes.NewForConfigOrDie(Config)
	Expect(v1alpha1.AddToScheme(scheme.Scheme)).To(Succeed())
	Client, err = client.New(Config, client.Options{})
	Expect(err).NotTo(HaveOccurred())

	var nodes corev1.NodeList
	Expect(Client.List(Ctx, &nodes)).To(Succeed())
	for _, node := range nodes.Items {
		if _, ok := node.Labels["node-role.kubernetes.io/control-plane"]; !ok {
			Nodes = append(Nodes, Node(node.Name))
		}
	}
	Expect(len(Nodes)).To(BeNumerically(">=", 2), "the specs need two worker nodes")
	for _, node := range Nodes {
		node.AwaitPlugin()
		// A controller that has just become ready has yet to be elected, and to create these.
		Eventually(func() error { return Client.Get(Ctx, client.ObjectKey{Name: string(node)}, &v1alpha1.RDMANode{}) }).Should(Succeed())
	}
}

func setting(name string) string {
	GinkgoHelper()
	value := os.Getenv(name)
	Expect(value).NotTo(BeEmpty(), `%s is not set: use "make e2e", or see docs/lab.md`, name)
	return value
}

// Apply creates or updates the cluster-wide objects of a YAML stream, such as
// an RDMAPolicy. Nodes follow a little later, so wait on their Offers.
func Apply(manifest string) []*unstructured.Unstructured {
	GinkgoHelper()
	objects := apply("", manifest)
	DeferCleanup(func() {
		for _, object := range slices.Backward(objects) {
			Delete(object)
		}
	})
	return objects
}

// Policy applies an RDMAPolicy with the given spec, in YAML. After removing it,
// it waits for the nodes to offer what they did before.
// Name the nodes that it selects if another's may still be taking effect.
func Policy(name, spec string, nodes ...Node) {
	GinkgoHelper()
	RestoreOffers(nodes...)
	Apply(fmt.Sprintf("apiVersion: dra.rdma/v1alpha1\nkind: RDMAPolicy\nmetadata: {name: %q}\nspec:\n  %s",
		name, strings.ReplaceAll(spec, "\n", "\n  ")))
}

func apply(namespace, manifest string) []*unstructured.Unstructured {
	GinkgoHelper()
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifest), 4096)
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		Expect(err).NotTo(HaveOccurred(), "reading:\n%s", manifest)
		if len(object.Object) == 0 {
			continue
		}
		if object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		Expect(Client.Apply(Ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("e2e"), client.ForceOwnership)).To(Succeed())
		objects = append(objects, object)
	}
}

// Delete removes an object, if it is there, and waits until it is gone.
func Delete(object client.Object) {
	GinkgoHelper()
	Expect(client.IgnoreNotFound(Client.Delete(Ctx, object))).To(Succeed())
	Eventually(func() error {
		return Client.Get(Ctx, client.ObjectKeyFromObject(object), object)
	}).Should(MatchError(apierrors.IsNotFound, "is not found"), "%s is still there", object.GetName())
}

// Explain prints what helps to explain a failure.
func Explain() {
	var events corev1.EventList
	if Client.List(Ctx, &events, client.MatchingFields{"type": corev1.EventTypeWarning}) == nil {
		for _, e := range events.Items {
			if e.LastTimestamp.After(CurrentSpecReport().StartTime) || e.EventTime.After(CurrentSpecReport().StartTime) {
				GinkgoWriter.Printf("event on %s/%s: %s: %s\n", e.Namespace, e.InvolvedObject.Name, e.Reason, e.Message)
			}
		}
	}
	for _, node := range Nodes {
		pods, _ := node.pluginPods()
		for _, pod := range pods {
			log, err := Clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{TailLines: new(int64(30))}).DoRaw(Ctx)
			GinkgoWriter.Printf("log of %s on %s (error: %v):\n%s\n", pod.Name, node, err, log)
		}
	}
}

// Each runs f for all the nodes at once, and waits for them.
func Each(nodes []Node, f func(Node)) {
	GinkgoHelper()
	done := make(chan bool)
	for _, node := range nodes {
		go func() {
			ok := false
			defer func() { done <- ok }()
			defer GinkgoRecover()
			f(node)
			ok = true
		}()
	}
	failed := false
	for range nodes {
		failed = !<-done || failed
	}
	Expect(failed).To(BeFalse(), "a step failed on a node")
}
