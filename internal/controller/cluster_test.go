//go:build integration

package controller_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/controller"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
)

// cluster has the chart, the class of the stand-in GPUs, and the controller under the chart's service account.
type cluster struct {
	*testcluster.Cluster
	stopController func()
}

func start(t testing.TB) *cluster {
	c := &cluster{Cluster: testcluster.Start(t, testcluster.Options{})}
	c.InstallChart(t)
	must(t, c.Client.Create(t.Context(), testslices.GPUClass()))
	c.startController(t)
	return c
}

func (c *cluster) startController(t testing.TB) {
	ctx, cancel := context.WithCancel(context.Background())
	config, done := c.ServiceAccountConfig(t, "dra-driver-rdma-controller"), make(chan error)
	config.QPS = -1
	go func() {
		done <- controller.Run(ctx, config, controller.Options{LeaderElection: true, Namespace: testcluster.ChartNamespace, Debounce: 50 * time.Millisecond})
	}()
	c.stopController = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(c.stopController)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *cluster) addNode(t testing.TB, name string, slices []resourceapi.ResourceSlice) {
	t.Helper()
	c.CreateNode(t, name, nil)
	for _, slice := range slices {
		must(t, c.Client.Create(t.Context(), &slice))
	}
}

// space is a namespace in which pods can be created.
type space struct {
	*cluster
	t    testing.TB
	name string
}

func (c *cluster) newSpace(t testing.TB) space {
	s := space{c, t, c.CreateNamespace(t)}
	testcluster.Eventually(t, func() error { return s.get("default", &corev1.ServiceAccount{}) })
	return s
}

func (s space) get(name string, object client.Object) error {
	return s.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.name, Name: name}, object)
}

func templateYAML(name, spec string) string {
	return fmt.Sprintf("apiVersion: dra.rdma/v1alpha1\nkind: AffinityClaimTemplate\nmetadata: {name: %s}\nspec: {%s}",
		name, strings.ReplaceAll(spec, "GPUS", "deviceClassName: "+testslices.GPUDriver))
}

// template applies an AffinityClaimTemplate, and waits for its Ready condition to have this reason.
func (s space) template(name, spec, reason string) *v1alpha1.AffinityClaimTemplate {
	s.t.Helper()
	s.Apply(s.t, s.name, templateYAML(name, spec))
	return s.await(name, "Ready", reason)
}

func (s space) await(name, condition, reason string) *v1alpha1.AffinityClaimTemplate {
	s.t.Helper()
	var template *v1alpha1.AffinityClaimTemplate
	testcluster.Eventually(s.t, func() error {
		template = &v1alpha1.AffinityClaimTemplate{}
		must(s.t, s.get(name, template))
		return hasCondition(template, template.Status.Conditions, condition, reason)
	})
	return template
}

func hasCondition(of client.Object, conditions []metav1.Condition, kind, reason string) error {
	if c := meta.FindStatusCondition(conditions, kind); c == nil || c.Reason != reason || c.ObservedGeneration != of.GetGeneration() {
		return fmt.Errorf("%s has %s %+v, want the reason %s", of.GetName(), kind, c, reason)
	}
	return nil
}

// createPod makes a pod with a claim from a template, for one node or, if that is empty, for any.
func (s space) createPod(template, node string) string {
	s.t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.name, GenerateName: template + "-"},
		Spec: corev1.PodSpec{
			Containers:     []corev1.Container{{Name: "main", Image: "none"}},
			ResourceClaims: []corev1.PodResourceClaim{{Name: "devices", ResourceClaimTemplateName: &template}},
		},
	}
	if node != "" {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	}
	must(s.t, s.Client.Create(s.t.Context(), pod))
	return pod.Name
}

// awaitClaim waits until a pod is bound.
func (s space) awaitClaim(name string) *resourceapi.ResourceClaim {
	s.t.Helper()
	var pod corev1.Pod
	testcluster.Eventually(s.t, func() error {
		must(s.t, s.get(name, &pod))
		if pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s is not bound: %v", name, pod.Status.Conditions)
		}
		return nil
	})
	var claim resourceapi.ResourceClaim
	must(s.t, s.get(*pod.Status.ResourceClaimStatuses[0].ResourceClaimName, &claim))
	return &claim
}

// awaitRefusal waits until the scheduler has tried a pod's claim and found no room.
func (s space) awaitRefusal(name string) {
	s.t.Helper()
	testcluster.Eventually(s.t, func() error {
		var pod corev1.Pod
		must(s.t, s.get(name, &pod))
		if pod.Spec.NodeName != "" {
			s.t.Fatalf("pod %s was bound to %s", name, pod.Spec.NodeName)
		}
		if text := fmt.Sprint(pod.Status.Conditions); !strings.Contains(text, "cannot allocate all claims") {
			return fmt.Errorf("pod %s has not been refused: %s", name, text)
		}
		return nil
	})
}

func (s space) deletePod(name string) {
	s.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: name}}
	must(s.t, s.Client.Delete(s.t.Context(), pod, client.GracePeriodSeconds(0)))
}

// release deletes a pod, and waits until its devices are free.
func (s space) release(pod string, claim *resourceapi.ResourceClaim) {
	s.t.Helper()
	s.deletePod(pod)
	testcluster.Eventually(s.t, func() error {
		var now resourceapi.ResourceClaim
		if err := s.get(claim.Name, &now); err != nil || now.Status.Allocation == nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("claim %s is still allocated", claim.Name)
	})
}
