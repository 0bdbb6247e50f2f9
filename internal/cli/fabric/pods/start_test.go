package pods

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/fabric"
)

func TestObserve(t *testing.T) {
	const (
		running = `{podIPs: [{ip: "fd00::1"}, {ip: 10.0.0.1}], containerStatuses: [{name: test, state: {running: {}}}]}`
		device  = `{allocation: {devices: {results: [{request: port-0, pool: p, device: d}]}}, devices: [{pool: p, device: d,
			data: {devices: [{name: mlx5_0}]}, conditions: [{type: Ready, status: "STATUS"}]}]}`
	)
	waiting := func(reason string) string {
		return "{containerStatuses: [{name: test, state: {waiting: {reason: " + reason + "}}}]}"
	}
	for name, c := range map[string]struct {
		pod, claim, refusal string
		// atOnce and later are the start of the worker's failure, or its address.
		atOnce, later string
	}{
		"running":          {pod: running, claim: strings.Replace(device, "STATUS", "True", 1), atOnce: "10.0.0.1 mlx5_0", later: "10.0.0.1 mlx5_0"},
		"status is behind": {pod: running, claim: strings.Replace(device, "STATUS", "False", 1)},
		"a slow pull":      {pod: waiting("ContainerCreating")},
		"a slow attach":    {pod: waiting("CreateContainerError")},
		"a failed pull":    {pod: waiting("ImagePullBackOff"), later: "the image cannot be pulled"},
		"a refused claim":  {pod: waiting("ContainerCreating"), refusal: "claim ns/rdma-test-1 may not", later: "its claim was refused: claim ns/POD may"},
		"a job was first":  {pod: "{conditions: [{reason: Unschedulable}]}", later: "its pod cannot be scheduled"},
		"no shell":         {pod: "{containerStatuses: [{name: test, state: {terminated: {}}}]}", atOnce: "its container ended", later: "its container ended"},
		"evicted":          {pod: "{phase: Failed, reason: Evicted}", atOnce: "its pod failed: Evicted", later: "its pod failed"},
	} {
		t.Run(name, func(t *testing.T) {
			var pod corev1.Pod
			var claim resourceapi.ResourceClaim
			for text, into := range map[string]any{c.pod: &pod.Status, c.claim: &claim.Status} {
				if err := yaml.Unmarshal([]byte(text), into); err != nil {
					t.Fatal(err)
				}
			}
			w := &worker{name: "rdma-test-1", claimed: make([]fabric.Claimed, 1)}
			for i, want := range []string{c.atOnce, c.later} {
				w.observe(&pod, &claim, c.refusal, time.Unix(1, 0).Add(time.Duration(i)*stuckLimit))
				got := w.failure
				if w.ip.IsValid() {
					got = w.ip.String() + " " + w.claimed[0].Devices[0].Name
				}
				if !strings.HasPrefix(got, want) || w.pending() != (want == "") {
					t.Errorf("look %d gives %q, want %q", i, got, want)
				}
			}
		})
	}
}
