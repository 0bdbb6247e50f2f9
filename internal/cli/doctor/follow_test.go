package doctor_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// twoGPUs is a cluster whose one node has two GPUs with a dedicated NIC each, and a pod that asks for a type of offer.
func twoGPUs(t *testing.T, rails v1alpha1.Rails, kind string) (*doctor.Cluster, *offer.Plan) {
	m := testhost.Switched(2)
	m.Exclusive = true
	compiled, err := policy.Compile(&v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rails: &rails}})
	if err != nil {
		t.Fatal(err)
	}
	plan := offer.Build(offer.Input{Node: "a", Host: testhost.Scan(t, m), Policy: compiled})
	named := metav1.ObjectMeta{Namespace: "team", Name: "pod"}
	class := resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}}
	class.Spec.Selectors = []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{
		Expression: fmt.Sprintf(`device.attributes["dra.rdma"].type == %q`, kind),
	}}}
	claim := resourceapi.ResourceClaim{ObjectMeta: named}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "r", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "class", Count: 1}}}
	pod := corev1.Pod{ObjectMeta: named, Spec: corev1.PodSpec{ResourceClaims: []corev1.PodResourceClaim{{Name: "c", ResourceClaimName: new("pod")}}}}
	return &doctor.Cluster{
		Nodes: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}, Slices: plan.Slices(), Classes: []resourceapi.DeviceClass{class},
		Claims: []resourceapi.ResourceClaim{claim}, Pods: []corev1.Pod{pod}, Reports: map[string]*nodereport.Node{"a": nodereport.Summarize(plan, nil)},
	}, plan
}

func TestAClassThatDoesNotFitTheRailsMode(t *testing.T) {
	for _, c := range []struct {
		mode       v1alpha1.RailsMode
		kind, want string
	}{
		{v1alpha1.RailsAuto, v1alpha1.TypeFollow, "rails-mode|type = rail"},
		{v1alpha1.RailsFollowGPUs, v1alpha1.TypeRail, "rails-mode|type = follow"},
		{v1alpha1.RailsFollowGPUs, v1alpha1.TypeSingle, "all-on-rails|type = follow"},
	} {
		cluster, _ := twoGPUs(t, v1alpha1.Rails{Mode: c.mode}, c.kind)
		expect(t, doctor.Pod(t.Context(), cluster, &cluster.Pods[0], ""), c.want)
	}
}

func TestStatusNamesTheNICThatATicketHasBecome(t *testing.T) {
	cluster, plan := twoGPUs(t, v1alpha1.Rails{Mode: v1alpha1.RailsFollowGPUs}, v1alpha1.TypeFollow)
	ticket := plan.Offers[0]
	cluster.Claims[0].Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Request: "r", Driver: v1alpha1.DriverName, Pool: plan.Pool(ticket), Device: ticket.Name()}},
	}}
	cluster.Reports["a"].Claims = []nodereport.Claim{{
		Namespace: "team", Name: "pod", Pods: []string{"pod"}, Devices: []nodereport.ClaimDevice{{ID: "0000:1c:00.0", GPUs: []string{"0000:1b:00.0"}}},
	}}
	summary := func() (text string) {
		for _, d := range doctor.StatusOf(cluster, nil).Nodes[0].Devices {
			text += fmt.Sprintf("%s %d %v; ", d.Name, d.Shares, d.Holders)
		}
		return text
	}
	if got, want := summary(), "mlx5_0 1 []; mlx5_1 1 [{team pod [pod]}]; "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	cluster.Reports = nil
	if got, want := summary(), ticket.Base+" 2 [{team pod []}]; "; got != want {
		t.Errorf("without the plugin's report: got %s, want %s", got, want)
	}
}
