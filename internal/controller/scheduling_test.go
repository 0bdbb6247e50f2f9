//go:build integration

package controller_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost/testslices"
)

// nicsOfGPU gives the devices that belong with GPU i on each machine. It follows from how testhost builds them, and
// not from the code under test.
var nicsOfGPU = map[string]func(i int) string{
	"p5":        func(i int) string { return fmt.Sprintf("efa_%d efa_%d efa_%d efa_%d", 4*i, 4*i+1, 4*i+2, 4*i+3) },
	"p4d":       func(i int) string { return fmt.Sprintf("efa_%d", i/2) },
	"gb200":     func(i int) string { return fmt.Sprintf("mlx5_%d mlx5_%d", 2*i, 2*i+1) },
	"dell-h100": func(i int) string { return fmt.Sprintf("mlx5_%d", i) },
	"azure":     func(i int) string { return fmt.Sprintf("mlx5_%d", i) },
	"mi300x":    func(i int) string { return fmt.Sprintf("mlx5_%d", i) },
}

// plans has what the plugin of each node would prepare.
type plans map[string]*offer.Plan

// gpus checks each pair of a claim, and returns the numbers of its GPUs.
func (p plans) gpus(t *testing.T, claim *resourceapi.ResourceClaim) (node string, gpus []int) {
	t.Helper()
	devices := map[string]string{}
	for _, result := range claim.Status.Allocation.Devices.Results {
		devices[result.Request] = result.Device
		node, _, _ = strings.Cut(result.Pool, "/")
	}
	for i := range len(devices) / 2 {
		var gpu int
		_, err := fmt.Sscanf(devices[fmt.Sprint("gpu-", i)], "gpu-%d", &gpu)
		must(t, err)
		rail, _ := p[node].Find(devices[fmt.Sprint("rail-", i)])
		var nics []string
		for _, m := range rail.Members {
			nics = append(nics, m.Device.Name)
		}
		if got, want := strings.Join(nics, " "), nicsOfGPU[node](gpu); got != want {
			t.Fatalf("GPU %d of %s came with %s, want %s", gpu, node, got, want)
		}
		gpus = append(gpus, gpu)
	}
	return node, gpus
}

func TestScheduling(t *testing.T) {
	s, nodes := start(t).newSpace(t), plans{}
	for name, m := range testhost.GPUMachines() {
		host := testhost.Scan(t, m)
		nodes[name] = offer.Build(offer.Input{Node: name, Host: host})
		s.addNode(t, name, testslices.Of(name, host, nil))
	}
	for _, count := range []int{1, 2, 4, 8} {
		s.template(fmt.Sprint("gpus-", count), fmt.Sprintf("count: %d, gpu: {GPUS}", count), "UpToDate")
	}
	s.Apply(t, s.name, plainTemplate)

	t.Run("one template fits unlike machines", func(t *testing.T) {
		s := space{s.cluster, t, s.name}
		for node, plan := range nodes {
			for _, count := range []int{2, len(plan.GPUs)} {
				pod := s.createPod(fmt.Sprint("gpus-", count), node)
				claim := s.awaitClaim(pod)
				if _, gpus := nodes.gpus(t, claim); len(gpus) != count || !slices.IsSorted(gpus) {
					t.Errorf("asked %s for %d GPUs, and got %v", node, count, gpus)
				}
				s.release(pod, claim)
			}
		}
	})
	t.Run("options narrow the choice", func(t *testing.T) { testOptions(t, space{s.cluster, t, s.name}, nodes) })
	t.Run("churn strands no GPU", func(t *testing.T) { testChurn(t, space{s.cluster, t, s.name}, nodes) })
}

func testOptions(t *testing.T, s space, nodes plans) {
	s.template("near", "count: 1, gpu: {GPUS}, rdma: {maxDistance: switch}", "UpToDate")
	far := s.createPod("near", "azure")
	s.awaitRefusal(far)
	s.deletePod(far)

	// Once rails 0 and 2 are taken, the first three free ones span both NUMA nodes.
	for _, c := range []struct{ name, spec, want string }{
		{"chosen", "count: 2, gpu: {GPUS}, rdma: {rails: [2, 0]}", "[0 2]"},
		{"together", "count: 3, gpu: {GPUS}, rdma: {sameNUMA: true}", "[4 5 6]"},
	} {
		s.template(c.name, c.spec, "UpToDate")
		pod := s.createPod(c.name, "dell-h100")
		claim := s.awaitClaim(pod)
		defer s.release(pod, claim)
		if _, gpus := nodes.gpus(t, claim); fmt.Sprint(gpus) != c.want {
			t.Errorf("%s: got GPUs %v, want %s", c.spec, gpus, c.want)
		}
	}
}

// testChurn sends a pod to a node whenever that has enough free GPUs, so one without its rail would leave it waiting.
func testChurn(t *testing.T, s space, nodes plans) {
	random, names := rand.New(rand.NewPCG(1, 2)), slices.Sorted(maps.Keys(nodes))
	type running struct {
		pod   string
		claim *resourceapi.ResourceClaim
	}
	pods, free := map[string][]running{}, map[string]int{}
	for name, plan := range nodes {
		free[name] = len(plan.GPUs)
	}
	place := func(node string, count int) {
		template := "plain"
		if count > 0 {
			template = fmt.Sprint("gpus-", count)
		}
		pod := s.createPod(template, node)
		claim := s.awaitClaim(pod)
		_, gpus := nodes.gpus(t, claim)
		free[node] -= len(gpus)
		pods[node] = append(pods[node], running{pod, claim})
	}
	for range 200 {
		node, count := names[random.IntN(len(names))], []int{0, 1, 2, 4}[random.IntN(4)]
		// Azure has one VF for each GPU. Rails have them all, so none is left for a plain claim.
		if count == 0 && node == "azure" {
			count = 1
		}
		if here := pods[node]; len(here) > 0 && (count > free[node] || random.IntN(3) == 0) {
			i := random.IntN(len(here))
			s.release(here[i].pod, here[i].claim)
			_, gpus := nodes.gpus(t, here[i].claim)
			free[node] += len(gpus)
			pods[node] = slices.Delete(here, i, i+1)
		} else {
			place(node, count)
		}
	}
	for _, node := range names {
		for free[node] > 0 {
			place(node, 1)
		}
	}
	s.awaitRefusal(s.createPod("gpus-1", ""))
}
