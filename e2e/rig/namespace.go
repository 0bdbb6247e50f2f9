//go:build e2e

package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// exampleImage is the image that the files in deployments/examples name.
const exampleImage = "localhost/rdma-workload:lab"

// Namespace holds a spec's pods and claims.
type Namespace string

// NewNamespace makes a namespace. Call it after changing policies or devices,
// so that its pods go before those changes are undone.
func NewNamespace() Namespace {
	GinkgoHelper()
	object := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "e2e-"}}
	Expect(Client.Create(Ctx, object)).To(Succeed())
	ns := Namespace(object.Name)
	DeferCleanup(func() {
		ns.Empty()
		Expect(Client.Delete(Ctx, object)).To(Succeed())
	})
	Eventually(func() error { return ns.Get("default", &corev1.ServiceAccount{}) }).Should(Succeed())
	return ns
}

// Empty deletes the jobs, pods and claims, and waits until they are gone.
func (ns Namespace) Empty() {
	GinkgoHelper()
	Expect(ns).NotTo(BeEmpty(), "the spec has failed before it had a namespace")
	in := client.InNamespace(ns)
	Eventually(func(g Gomega) {
		var pods corev1.PodList
		var claims resourceapi.ResourceClaimList
		g.Expect(Client.DeleteAllOf(Ctx, &batchv1.Job{}, in, client.PropagationPolicy(metav1.DeletePropagationBackground))).To(Succeed())
		g.Expect(Client.List(Ctx, &pods, in)).To(Succeed())
		// Deleting them again at each poll keeps an emulated API server so busy that they cannot stop.
		if slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp == nil }) {
			g.Expect(Client.DeleteAllOf(Ctx, &corev1.Pod{}, in)).To(Succeed())
		}
		g.Expect(pods.Items).To(BeEmpty(), "pods left in %s", ns)
		g.Expect(Client.DeleteAllOf(Ctx, &resourceapi.ResourceClaim{}, in)).To(Succeed())
		g.Expect(Client.List(Ctx, &claims, in)).To(Succeed())
		g.Expect(claims.Items).To(BeEmpty(), "claims left in %s", ns)
	}).Should(Succeed())
}

// Get reads an object of the namespace.
func (ns Namespace) Get(name string, object client.Object) error {
	return Client.Get(Ctx, client.ObjectKey{Namespace: string(ns), Name: name}, object)
}

// Apply creates or updates the objects of a YAML stream in the namespace.
func (ns Namespace) Apply(manifest string) {
	GinkgoHelper()
	apply(string(ns), manifest)
}

// ApplyExample applies a file of deployments/examples, with the workload image in place of its own. Replacements are pairs of
// old and new text.
func (ns Namespace) ApplyExample(name string, replacements ...string) {
	GinkgoHelper()
	manifest, err := os.ReadFile(filepath.Join("..", "deployments", "examples", name))
	Expect(err).NotTo(HaveOccurred())
	ns.Apply(strings.NewReplacer(append(replacements, exampleImage, WorkloadImage)...).Replace(string(manifest)))
}

// Events returns the events of one object, a line each.
func (ns Namespace) Events(name string) string {
	GinkgoHelper()
	var events corev1.EventList
	Expect(Client.List(Ctx, &events, client.InNamespace(ns), client.MatchingFields{"involvedObject.name": name})).To(Succeed())
	var text strings.Builder
	for _, event := range events.Items {
		fmt.Fprintf(&text, "%s: %s\n", event.Reason, event.Message)
	}
	return text.String()
}

// Request describes a claim with one request, named "rdma". The zero value asks
// for any one device of the class dra.rdma.
type Request struct {
	Class string
	Count int
	// Where is a CEL condition in which "rdma" stands for the driver's
	// attributes, such as `rdma.function == "VF"`.
	Where string
	// Config holds fields of a DeviceConfig, such as `"interfaceName": "net1"`.
	Config      string
	AdminAccess bool
}

// On asks for the device of one NIC.
func On(nic NIC) Request {
	name, value := nic.attribute()
	return Request{Where: fmt.Sprintf("rdma.%s == %q", name, value)}
}

// Claim creates a ResourceClaim and returns its name.
func (ns Namespace) Claim(name string, r Request) string {
	GinkgoHelper()
	exactly := &resourceapi.ExactDeviceRequest{DeviceClassName: Driver, Count: int64(r.Count)}
	if r.Class != "" {
		exactly.DeviceClassName = r.Class
	}
	if r.Where != "" {
		expression := fmt.Sprintf("cel.bind(rdma, device.attributes[%q], %s)", Driver, r.Where)
		exactly.Selectors = []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}}
	}
	if r.AdminAccess {
		exactly.AdminAccess = new(true)
		ns.Apply(fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: %s, labels: {%s: 'true'}}", ns, resourceapi.DRAAdminNamespaceLabelKey))
	}
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: string(ns), Name: name}}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "rdma", Exactly: exactly}}
	if r.Config != "" {
		parameters := `{"apiVersion": "dra.rdma/v1alpha1", "kind": "DeviceConfig", ` + r.Config + "}"
		claim.Spec.Devices.Config = []resourceapi.DeviceClaimConfiguration{{DeviceConfiguration: resourceapi.DeviceConfiguration{
			Opaque: &resourceapi.OpaqueDeviceConfiguration{Driver: Driver, Parameters: runtime.RawExtension{Raw: []byte(parameters)}},
		}}}
	}
	Expect(Client.Create(Ctx, claim)).To(Succeed())
	return name
}
