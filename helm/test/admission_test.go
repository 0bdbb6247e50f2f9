//go:build integration

package test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testcluster"
)

var (
	dryCreate = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	dryUpdate = metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}
	dryDelete = metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
)

func TestPluginIsHeldToItsNode(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{APIServerOnly: true})
	c.InstallChart(t)
	c.CreateNode(t, "a", nil)
	plugin := kubernetes.NewForConfigOrDie(c.PluginConfig(t, "a"))

	// The API server picks up a new policy in the background.
	unbound := kubernetes.NewForConfigOrDie(c.ServiceAccountConfig(t, "dra-driver-rdma-plugin"))
	testcluster.Eventually(t, func() error {
		_, err := unbound.ResourceV1().ResourceSlices().Create(t.Context(), slice("dra.rdma", "a", "a"), dryCreate)
		return verdict(err, "bound to a node")
	})

	t.Run("slices", func(t *testing.T) { testSlices(t, c.Clientset, plugin) })
	t.Run("claims", func(t *testing.T) { testClaims(t, c.Clientset, plugin) })
}

func testSlices(t *testing.T, admin, plugin kubernetes.Interface) {
	const refused = "only that node's ResourceSlices"
	for name, tc := range map[string]struct {
		slice *resourceapi.ResourceSlice
		want  string
	}{
		"its own":                {slice("dra.rdma", "a", "a"), ""},
		"a further pool":         {slice("dra.rdma", "a", "a/pf0"), ""},
		"another node's":         {slice("dra.rdma", "b", "b"), refused},
		"its pool on other node": {slice("dra.rdma", "b", "a"), refused},
		"another node's pool":    {slice("dra.rdma", "a", "ab"), refused},
		"another driver's":       {slice("gpu.example.com", "a", "a"), refused},
		"for all nodes":          {slice("dra.rdma", "", "a"), refused},
	} {
		t.Run(name, func(t *testing.T) {
			slices := plugin.ResourceV1().ResourceSlices()
			_, createErr := slices.Create(t.Context(), tc.slice, dryCreate)
			stored, err := admin.ResourceV1().ResourceSlices().Create(t.Context(), tc.slice, metav1.CreateOptions{})
			if err != nil {
				t.Fatal(err)
			}
			stored.Spec.Pool.Generation++
			_, updateErr := slices.Update(t.Context(), stored, dryUpdate)
			deleteErr := slices.Delete(t.Context(), stored.Name, dryDelete)
			for verb, err := range map[string]error{"create": createErr, "update": updateErr, "delete": deleteErr} {
				if err := verdict(err, tc.want); err != nil {
					t.Errorf("%s: %v", verb, err)
				}
			}
		})
	}
}

func testClaims(t *testing.T, admin, plugin kubernetes.Interface) {
	type status = resourceapi.ResourceClaimStatus
	const own, otherNode, otherDriver = 0, 1, 2
	claim, err := allocatedClaim(t.Context(), admin, [][2]string{{"dra.rdma", "a/pf0"}, {"dra.rdma", "b"}, {"gpu.example.com", "a"}})
	if err != nil {
		t.Fatal(err)
	}
	report := func(i int) func(*status) {
		return func(s *status) { s.Devices[i].NetworkData = &resourceapi.NetworkDeviceData{InterfaceName: "net1"} }
	}
	const refused = "forbidden"
	for name, tc := range map[string]struct {
		change func(*status)
		want   string
	}{
		"reports on its device":       {report(own), ""},
		"removes its entry":           {func(s *status) { s.Devices = s.Devices[1:] }, ""},
		"reports for another node":    {report(otherNode), refused},
		"reports for another driver":  {report(otherDriver), refused},
		"removes another node's":      {func(s *status) { s.Devices = append(s.Devices[:1], s.Devices[2]) }, refused},
		"changes the claim's holders": {func(s *status) { s.ReservedFor = nil }, refused},
	} {
		t.Run(name, func(t *testing.T) {
			changed := claim.DeepCopy()
			tc.change(&changed.Status)
			_, err := plugin.ResourceV1().ResourceClaims(claim.Namespace).UpdateStatus(t.Context(), changed, dryUpdate)
			if err := verdict(err, tc.want); err != nil {
				t.Error(err)
			}
		})
	}
}

// verdict returns nil if err holds want, or if there is none and none is wanted.
// Case is ignored, as later API servers refuse some requests themselves.
func verdict(err error, want string) error {
	if want == "" {
		return err
	}
	if err != nil && strings.Contains(strings.ToLower(err.Error()), strings.ToLower(want)) {
		return nil
	}
	return fmt.Errorf("want a refusal with %q, got: %v", want, err) //nolint:errorlint // err may be nil
}

func slice(driver, node, pool string) *resourceapi.ResourceSlice {
	s := &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "slice-"},
		Spec:       resourceapi.ResourceSliceSpec{Driver: driver, Pool: resourceapi.ResourcePool{Name: pool, ResourceSliceCount: 1}},
	}
	if node == "" {
		s.Spec.AllNodes = new(true)
	} else {
		s.Spec.NodeName = &node
	}
	return s
}

// allocatedClaim creates a claim on node "a" with a device, and a status entry,
// for each pair of driver and pool.
func allocatedClaim(ctx context.Context, admin kubernetes.Interface, devices [][2]string) (*resourceapi.ResourceClaim, error) {
	claims := admin.ResourceV1().ResourceClaims("default")
	claim, err := claims.Create(ctx, &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "claim-"},
		Spec: resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{
			{Name: "rdma", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "dra.rdma"}},
		}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	status := &claim.Status
	status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: "pod", UID: "1"}}
	status.Allocation = &resourceapi.AllocationResult{NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}},
	}}}}
	for _, d := range devices {
		status.Allocation.Devices.Results = append(status.Allocation.Devices.Results,
			resourceapi.DeviceRequestAllocationResult{Request: "rdma", Driver: d[0], Pool: d[1], Device: "nic"})
		status.Devices = append(status.Devices, resourceapi.AllocatedDeviceStatus{Driver: d[0], Pool: d[1], Device: "nic"})
	}
	return claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
}
