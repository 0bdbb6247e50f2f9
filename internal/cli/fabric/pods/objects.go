package pods

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

const (
	// runLabel is on every object of a test. Its value tells tests apart.
	runLabel      = v1alpha1.DriverName + "/test"
	containerName = "test"
	claimName     = "rdma"
	nobody        = 65532

	parallelWrites = 16
	writeTimeout   = 30 * time.Second
)

func (t *Test) labelled() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: runLabel + "=" + t.id}
}

// pod meets the Pod Security level "restricted". New nodes are often tainted or cordoned until they have been tested.
func (t *Test) pod(w *worker) *corev1.Pod {
	seconds := int64((t.Timeout + time.Minute).Seconds())
	onNode := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{w.node}}
	return &corev1.Pod{
		// A service mesh's proxy would accept the sender's connection before the receiver listens.
		ObjectMeta: metav1.ObjectMeta{Name: w.name, Labels: map[string]string{runLabel: t.id, "sidecar.istio.io/inject": "false"}},
		Spec: corev1.PodSpec{
			Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{onNode}}},
			}}},
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			RestartPolicy:                 corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:         &seconds,
			TerminationGracePeriodSeconds: new(int64(2)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			ResourceClaims:                []corev1.PodResourceClaim{{Name: claimName, ResourceClaimName: &w.name}},
			Containers: []corev1.Container{{
				Name:      containerName,
				Image:     t.Image,
				Command:   []string{"sh", "-c", fmt.Sprintf("trap exit TERM; sleep %d & wait", seconds)},
				Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: claimName}}},
				SecurityContext: &corev1.SecurityContext{
					RunAsUser:                new(int64(nobody)),
					RunAsGroup:               new(int64(nobody)),
					RunAsNonRoot:             new(true),
					AllowPrivilegeEscalation: new(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

func requestName(index int) string { return fmt.Sprint("port-", index) }

// claim belongs to the pod, so it cannot outlast it.
func (t *Test) claim(w *worker, pod *corev1.Pod) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{
		Name: w.name, Labels: map[string]string{runLabel: t.id},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
	}}
	var withoutAddress []string
	for i, c := range w.claimed {
		if c.LacksHostAddress {
			withoutAddress = append(withoutAddress, requestName(i))
		}
		claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, resourceapi.DeviceRequest{
			Name: requestName(i),
			Exactly: &resourceapi.ExactDeviceRequest{
				DeviceClassName: c.Class, Selectors: []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: c.Selector}}},
			},
		})
	}
	// The plugin would refuse the whole pod for one port that cannot send, unless the pod chooses that port's GID itself.
	// Where no port has an address, the policy gives them, and the pod needs its variables.
	if len(withoutAddress) > 0 && len(withoutAddress) < len(w.claimed) {
		config := resourceapi.DeviceClaimConfiguration{Requests: withoutAddress}
		config.Opaque = &resourceapi.OpaqueDeviceConfiguration{Driver: v1alpha1.DriverName}
		config.Opaque.Parameters.Raw = fmt.Appendf(nil, `{"apiVersion": %q, "kind": "DeviceConfig", "environment": false}`, v1alpha1.GroupVersion)
		claim.Spec.Devices.Config = []resourceapi.DeviceClaimConfiguration{config}
	}
	return claim
}

// create lets a request finish after an interrupt. One that was abandoned could take effect after the clean-up.
func (t *Test) create(ctx context.Context, workers []*worker) {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, w := range workers {
		if ctx.Err() != nil {
			break
		}
		t.created = true
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
			defer cancel()
			pod, err := t.api.CoreV1().Pods(t.Namespace).Create(ctx, t.pod(w), metav1.CreateOptions{})
			if err == nil {
				_, err = t.api.ResourceV1().ResourceClaims(t.Namespace).Create(ctx, t.claim(w, pod), metav1.CreateOptions{})
			}
			if err != nil {
				w.giveUp("its pod was refused: " + err.Error())
			}
			return nil
		})
	}
	_ = group.Wait() // Each worker has its own error.
}

// deleteUnscheduled is for pods that the test has given up. A pod's deadline starts only on its node, so if the command
// were killed, such a pod would wait for good, and take the devices when they come free.
func (t *Test) deleteUnscheduled(ctx context.Context, which fields.Set) {
	unscheduled := fields.Set{"spec.nodeName": ""}
	maps.Copy(unscheduled, which)
	options := t.labelled()
	options.FieldSelector = unscheduled.String()
	_ = t.api.CoreV1().Pods(t.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, options) // Delete tries again.
}

// Delete asks for the test's pods and claims to go, even if ctx has ended.
func (t *Test) Delete(ctx context.Context) error {
	if !t.created {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 4*writeTimeout)
	defer cancel()
	return t.leftBehind(errors.Join(
		t.api.CoreV1().Pods(t.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, t.labelled()),
		t.api.ResourceV1().ResourceClaims(t.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, t.labelled())))
}

// AwaitGone returns when the devices are free again. It repeats a Delete that has missed something.
func (t *Test) AwaitGone(ctx context.Context) error {
	if !t.created {
		return nil
	}
	t.Progress("Deleting the pods")
	last := errors.New("no time was left to look")
	err := wait.PollUntilContextTimeout(ctx, pollInterval, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		state, err := t.look(ctx)
		if err != nil {
			if ctx.Err() == nil {
				last = err
			}
			return false, nil
		}
		if state.anyUndeleted() {
			_ = t.Delete(ctx) // The next look shows whether it has worked.
		}
		last = fmt.Errorf("%d pods and %d claims are still there", len(state.pods), len(state.claims))
		return len(state.pods)+len(state.claims) == 0, nil
	})
	if err != nil {
		return t.leftBehind(last)
	}
	return nil
}

func (t *Test) leftBehind(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("clean up: %w\nto finish, run: kubectl delete pods,resourceclaims --namespace %s --selector %s", err, t.Namespace, t.labelled().LabelSelector)
}
