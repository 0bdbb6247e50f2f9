//go:build e2e

package rig

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
)

// Pod names a pod, and the container in which commands run: the first if empty.
type Pod struct {
	Namespace       Namespace
	Name, Container string
}

// A PodOption changes a pod before it is created.
type PodOption func(*corev1.Pod)

// WithClaim gives the first container an existing ResourceClaim.
func WithClaim(name string) PodOption {
	return withClaim(corev1.PodResourceClaim{Name: name, ResourceClaimName: &name})
}

// WithTemplate gives the first container a claim from a ResourceClaimTemplate.
func WithTemplate(name string) PodOption {
	return withClaim(corev1.PodResourceClaim{Name: name, ResourceClaimTemplateName: &name})
}

func withClaim(claim corev1.PodResourceClaim) PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, claim)
		resources := &pod.Spec.Containers[0].Resources
		resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: claim.Name})
	}
}

// WithSidecar adds a container that names no claim.
func WithSidecar(name string) PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Containers = append(pod.Spec.Containers, Container(name)) }
}

// Container is an idle container that is not root and has no capabilities.
func Container(name string) corev1.Container {
	return corev1.Container{
		Name:            name,
		Image:           WorkloadImage,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{"sh", "-c", "trap exit TERM; sleep infinity & wait"},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                new(int64(1000)),
			RunAsGroup:               new(int64(1000)),
			RunAsNonRoot:             new(true),
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// CreatePod creates a pod with the Container "main" for a node, or for any if
// node is empty. It does not wait, so that several pods can start together.
func (ns Namespace) CreatePod(name string, node Node, options ...PodOption) Pod {
	GinkgoHelper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: string(ns), Name: name},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{Container("main")},
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(2)),
		},
	}
	if node != "" {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: string(node)}
	}
	for _, option := range options {
		option(pod)
	}
	Expect(Client.Create(Ctx, pod)).To(Succeed())
	return ns.Pod(name)
}

// ClaimPod is CreatePod with a new claim that has the pod's name.
func (ns Namespace) ClaimPod(name string, node Node, r Request, options ...PodOption) Pod {
	GinkgoHelper()
	return ns.CreatePod(name, node, append(options, WithClaim(ns.Claim(name, r)))...)
}

// Pod names a pod that was created in some other way.
func (ns Namespace) Pod(name string) Pod { return Pod{Namespace: ns, Name: name} }

// In is the same pod, with commands run in another container.
func (p Pod) In(container string) Pod {
	p.Container = container
	return p
}

// Object reads the pod.
func (p Pod) Object() *corev1.Pod {
	GinkgoHelper()
	var pod corev1.Pod
	Expect(p.Namespace.Get(p.Name, &pod)).To(Succeed())
	return &pod
}

// Phase suits Consistently(pod.Phase).
func (p Pod) Phase() corev1.PodPhase { return p.Object().Status.Phase }

// Node is where the pod was scheduled, if it was.
func (p Pod) Node() Node { return Node(p.Object().Spec.NodeName) }

// Events suits Eventually(pod.Events).
func (p Pod) Events() string { return p.Namespace.Events(p.Name) }

// Claim reads the pod's first claim.
func (p Pod) Claim() *resourceapi.ResourceClaim {
	GinkgoHelper()
	pod := p.Object()
	name := pod.Spec.ResourceClaims[0].ResourceClaimName
	if name == nil {
		name = pod.Status.ResourceClaimStatuses[0].ResourceClaimName
	}
	var claim resourceapi.ResourceClaim
	Expect(p.Namespace.Get(*name, &claim)).To(Succeed())
	return &claim
}

// Delete removes the pod, and waits until it is gone.
func (p Pod) Delete() {
	GinkgoHelper()
	Delete(p.Object())
}

// AwaitRunning waits until all the containers of the pods are running.
func AwaitRunning(pods ...Pod) {
	GinkgoHelper()
	for _, p := range pods {
		Eventually(func() []corev1.ContainerStatus { return p.Object().Status.ContainerStatuses }).
			Should(And(Not(BeEmpty()), HaveEach(HaveField("State.Running", Not(BeNil())))),
				func() string { return fmt.Sprintf("pod %s is not running:\n%s", p.Name, p.Events()) })
	}
}

// Try runs a shell script in the container, and returns its trimmed output.
// An error holds both its output and its standard error.
func (p Pod) Try(script string) (string, error) {
	container := p.Container
	if container == "" {
		var pod corev1.Pod
		if err := p.Namespace.Get(p.Name, &pod); err != nil {
			return "", err
		}
		container = pod.Spec.Containers[0].Name
	}
	request := Clientset.CoreV1().RESTClient().Post().Namespace(string(p.Namespace)).Resource("pods").Name(p.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: container, Command: []string{"sh", "-ec", script}, Stdout: true, Stderr: true}, scheme.ParameterCodec)
	executor, err := remotecommand.NewSPDYExecutor(Config, "POST", request.URL())
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(Ctx, Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	if err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
		err = fmt.Errorf("in pod %s, %q: %w\n%s%s", p.Name, script, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

// Run is Try for a script that must succeed.
func (p Pod) Run(script string) string {
	GinkgoHelper()
	out, err := p.Try(script)
	Expect(err).NotTo(HaveOccurred())
	return out
}

// Devices returns the names that ibv_devices lists in the container.
func (p Pod) Devices() []string {
	GinkgoHelper()
	// Each device has a line with its name and GUID, after two lines of headings.
	lines := strings.Split(p.Run("ibv_devices"), "\n")
	devices := []string{}
	for _, line := range lines[min(2, len(lines)):] {
		devices = append(devices, strings.Fields(line)[0])
	}
	return devices
}

// CharDevices returns the names under the container's /dev/infiniband.
func (p Pod) CharDevices() []string {
	GinkgoHelper()
	return strings.Fields(p.Run("[ ! -d /dev/infiniband ] || ls /dev/infiniband"))
}
