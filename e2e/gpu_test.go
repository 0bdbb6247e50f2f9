//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("GPU affinity", Label("gpu", "traffic"), Ordered, func() {
	var (
		nodes []rig.Node
		ns    rig.Namespace
	)
	BeforeAll(func() {
		nodes = rig.Nodes[:2]
		rig.Policy("stand-in-gpus", `rails: {accelerators: [{vendor: "1234", deviceID: "11e8"}]}`)
		installGPUDriver(nodes)
		ns = rig.NewNamespace()
	})

	// applyExample puts the stand-ins in place of NVIDIA's class, and the workload image in place of the application.
	applyExample := func(name string) {
		manifest, err := os.ReadFile(path.Join("..", "deployments", "examples", name))
		Expect(err).NotTo(HaveOccurred())
		ns.Apply(strings.NewReplacer("gpu.nvidia.com", gpuDriver, "localhost/rdma-workload:lab", rig.WorkloadImage).Replace(string(manifest)))
	}
	podsOf := func(app string, count int) (pods []rig.Pod) {
		var list corev1.PodList
		Eventually(func() ([]corev1.Pod, error) {
			err := rig.Client.List(rig.Ctx, &list, client.InNamespace(ns), client.MatchingLabels{"app": app})
			return list.Items, err
		}).Should(HaveLen(count))
		for _, pod := range list.Items {
			pods = append(pods, ns.Pod(pod.Name))
		}
		return pods
	}

	It("gives pods on two nodes the NIC on their GPU's switch, and passes traffic over it", func() {
		ns.Apply("apiVersion: dra.rdma/v1alpha1\nkind: AffinityClaimTemplate\nmetadata: {name: one}\n" +
			"spec: {count: 1, gpu: {deviceClassName: " + gpuDriver + "}, rdma: {maxDistance: switch}}")
		Eventually(func() (v1alpha1.AffinityClaimTemplateStatus, error) {
			var template v1alpha1.AffinityClaimTemplate
			err := ns.Get("one", &template)
			return template.Status, err
		}).Should(And(HaveField("Nodes", BeEquivalentTo(2)), HaveField("Distance", "switch")))

		var pods []rig.Pod
		for i := range 4 {
			pods = append(pods, ns.CreatePod(fmt.Sprint("pod-", i), nodes[i%2], rig.WithTemplate("one")))
		}
		rig.AwaitRunning(pods...)
		bySwitch := map[string][]rig.Endpoint{}
		for _, pod := range pods {
			end, gpuSwitch := pod.Endpoint(), switchOfGPU(pod, "gpu-0")
			Expect(switchOfNIC(pod.Node(), end.Device)).To(Equal(gpuSwitch), "the switch of the NIC in %s", pod.Name)
			bySwitch[gpuSwitch] = append(bySwitch[gpuSwitch], end)
		}
		Expect(bySwitch).To(And(HaveLen(2), HaveEach(HaveLen(2))))
		for _, ends := range bySwitch {
			Expect(rig.PingPong(ends[0], ends[1])).To(Succeed())
		}
		ns.Empty()
	})

	It("owes that to the constraint", func() {
		var generated resourceapi.ResourceClaimTemplate
		Expect(ns.Get("one", &generated)).To(Succeed())
		loose := &resourceapi.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: string(ns), Name: "loose"}, Spec: generated.Spec}
		loose.Spec.Spec.Devices.Constraints = nil
		Expect(rig.Client.Create(rig.Ctx, loose)).To(Succeed())
		pod := ns.CreatePod("loose", nodes[0], rig.WithTemplate("loose"))
		rig.AwaitRunning(pod)
		Expect(switchOfNIC(pod.Node(), pod.Devices()[0])).NotTo(Equal(switchOfGPU(pod, "gpu-0")))
		ns.Empty()
	})

	It("runs the training example, with the devices in rail order", func() {
		applyExample("gpu-training.yaml")
		pods := podsOf("training", 2)
		Eventually(pods[0].Phase).Should(Equal(corev1.PodSucceeded))
		Eventually(pods[1].Phase).Should(Equal(corev1.PodSucceeded))
		for _, pod := range pods {
			nics := pod.Node().NICs()
			Expect(rig.Clientset.CoreV1().Pods(string(ns)).GetLogs(pod.Name, &corev1.PodLogOptions{}).DoRaw(rig.Ctx)).
				To(ContainSubstring("RDMA_DEVICES=%s,%s\n", nics[0].Device, nics[1].Device))
		}
	})

	It("runs the inference example", func() {
		applyExample("gpu-inference.yaml")
		DeferCleanup(func() {
			// Or it would replace the pods that the namespace's clean-up deletes.
			Expect(rig.Clientset.AppsV1().Deployments(string(ns)).Delete(rig.Ctx, "inference", metav1.DeleteOptions{})).To(Succeed())
		})
		for _, pod := range podsOf("inference", 2) {
			rig.AwaitRunning(pod)
			Expect(switchOfNIC(pod.Node(), pod.Devices()[0])).To(Equal(switchOfGPU(pod, "gpu-0")))
		}
	})
})

// switchAbove asks a node's kernel for the upstream port of the switch that a device under /sys hangs on.
func switchAbove(node rig.Node, device string) string {
	GinkgoHelper()
	// It follows /sys/devices, the host bridge and the root port.
	upstream := node.Run("readlink -f /sys/" + device + " | cut -d/ -f6")
	Expect(upstream).To(MatchRegexp(`^[0-9a-f]{4}:`))
	return upstream
}

func switchOfNIC(node rig.Node, ibdev string) string {
	GinkgoHelper()
	return switchAbove(node, "class/net/$(cat /sys/class/infiniband/"+ibdev+"/parent)")
}

func switchOfGPU(pod rig.Pod, request string) string {
	GinkgoHelper()
	var device string
	for _, result := range pod.Claim().Status.Allocation.Devices.Results {
		if result.Request == request {
			device = result.Device
		}
	}
	Expect(device).NotTo(BeEmpty(), "pod %s has no %s", pod.Name, request)
	return switchAbove(pod.Node(), "bus/pci/devices/"+strings.ReplaceAll(device, "-", "?"))
}
