//go:build integration

package migrate

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

func TestSchedulerServesTheOldResources(t *testing.T) {
	for _, consumable := range []bool{false, true} {
		t.Run(fmt.Sprint("consumable=", consumable), func(t *testing.T) {
			cluster := testcluster.Start(t, testcluster.Options{
				FeatureGates: fmt.Sprint("DRAExtendedResource=true,DRAConsumableCapacity=", consumable)})
			result := convert(t, Options{}, sharedJSON, sriovJSON)
			cluster.CreateNode(t, "node", nil)
			objects := []client.Object{result.Policies[0].DeepCopy(), result.Classes[0], result.Classes[1]}
			for _, slice := range plan(t, result.Policies[0], mixedHost(t), offer.Features{ConsumableCapacity: consumable}).Slices() {
				objects = append(objects, &slice)
			}
			for _, object := range objects {
				if err := cluster.Client.Create(t.Context(), object); err != nil {
					t.Fatal(err)
				}
			}
			namespace := cluster.CreateNamespace(t)
			keepClaims(t, cluster, namespace)
			// There are five shares of the bundle, and two VFs.
			for i, c := range []struct {
				resource string
				count    int
				fits     bool
			}{
				{"rdma/hca", 1, true}, {"rdma/hca", 3, true}, {"rdma/hca", 2, false},
				{"intel.com/vf", 3, false}, {"intel.com/vf", 2, true},
			} {
				name := fmt.Sprint("pod-", i)
				cluster.Apply(t, namespace, fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, "+
					"spec: {containers: [{name: a, image: a, resources: {limits: {%s: %d}}}]}}", name, c.resource, c.count))
				got := allocated(t, cluster, client.ObjectKey{Namespace: namespace, Name: name})
				if c.fits && got != c.count || !c.fits && got != 0 {
					t.Errorf("pod %d asks for %d of %s, and gets %d", i, c.count, c.resource, got)
				}
			}
		})
	}
}

// keepClaims has the API server refuse to delete claims. The scheduler of 1.34 can see a pod's binding before the status
// update that preceded it. It then tries the pod again, and deletes the claim that it has just made.
func keepClaims(t *testing.T, cluster *testcluster.Cluster, namespace string) {
	cluster.Apply(t, namespace, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keep-claims}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims], operations: [DELETE]}]
  validations: [{expression: "false", reason: Forbidden}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: keep-claims}
spec: {policyName: keep-claims, validationActions: [Deny]}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: probe}, spec: {}}`)
	probe := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "probe"}}
	testcluster.Eventually(t, func() error {
		if err := cluster.Client.Delete(t.Context(), probe, client.DryRunAll); !apierrors.IsForbidden(err) {
			return errors.Join(errors.New("claims can still be deleted"), err)
		}
		return nil
	})
}

// allocated waits for the scheduler's verdict on a pod, and returns how many units it got.
func allocated(t *testing.T, cluster *testcluster.Cluster, key client.ObjectKey) (units int) {
	testcluster.Eventually(t, func() error {
		var pod corev1.Pod
		if err := cluster.Client.Get(t.Context(), key, &pod); err != nil {
			return err
		}
		if status := pod.Status.ExtendedResourceClaimStatus; status != nil && pod.Spec.NodeName != "" {
			var claim resourceapi.ResourceClaim
			if err := cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: key.Namespace, Name: status.ResourceClaimName}, &claim); err != nil {
				return err
			}
			units = len(claim.Status.Allocation.Devices.Results)
			return nil
		}
		for _, c := range pod.Status.Conditions {
			if c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, "cannot allocate all claims") {
				return nil
			}
		}
		return fmt.Errorf("no verdict on pod %s: %v", key.Name, pod.Status.Conditions)
	})
	return units
}
