//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/migrate"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

const (
	oldSRIOVResource = "intel.com/rdma_vf"
	oldSRIOVConfig   = `{"resourceList": [{"resourceName": "rdma_vf", "additionalInfo": {"*": {"rack": "r1"}},
		"selectors": {"vendors": ["8086"], "pfNames": ["pf0#0-1"], "isRdma": true}}]}`
	deviceInfoDir = "/var/run/k8s.cni.cncf.io/devinfo/dp"
)

// askOld creates a pod that gets one unit of a migrated resource.
type askOld func(ns rig.Namespace, name string, node rig.Node, class *resourceapi.DeviceClass, options ...rig.PodOption) rig.Pod

func askByClaim(ns rig.Namespace, name string, node rig.Node, class *resourceapi.DeviceClass, options ...rig.PodOption) rig.Pod {
	return ns.ClaimPod(name, node, rig.Request{Class: class.Name}, options...)
}

func askByLimit(ns rig.Namespace, name string, node rig.Node, class *resourceapi.DeviceClass, options ...rig.PodOption) rig.Pod {
	return ns.CreatePod(name, node, append(options, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceName(*class.Spec.ExtendedResourceName): resource.MustParse("1")}
	})...)
}

var _ = Describe("After migrate, a pod that asks", func() {
	Context("through a claim", func() { migratedSpecs(askByClaim) })

	Context("through the old resources.limits", Label("extended-resources"), func() {
		BeforeEach(func() {
			probe := &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
			probe.Spec.ExtendedResourceName = new("example.com/probe")
			Expect(rig.Client.Create(rig.Ctx, probe, client.DryRunAll)).To(Succeed())
			if probe.Spec.ExtendedResourceName == nil {
				Skip("the cluster lacks DRAExtendedResource: use KUBE_VERSION=1.38")
			}
		})
		migratedSpecs(askByLimit)
	})
})

func migratedSpecs(ask askOld) {
	It("gets every device of a shared pool, and passes traffic on each", Label("traffic", "pci"), func() {
		a, b := rig.Nodes[0], rig.Nodes[1]
		nics, peerNICs := a.NICs(), b.NICs()
		Expect([][]rig.NIC{nics, peerNICs}).To(HaveEach(HaveLen(2)))
		names, err := json.Marshal(sets.List(sets.New(nics[0].Netdev, nics[1].Netdev, peerNICs[0].Netdev, peerNICs[1].Netdev)))
		Expect(err).NotTo(HaveOccurred())
		rig.RestoreOffers()
		class := applyMigrated(fmt.Sprintf(`{"configList": [{"resourceName": "hca", "rdmaHcaMax": 3, "selectors": {"ifNames": %s}}]}`, names))
		awaitOnly(a, "rdma/hca", 3)
		awaitOnly(b, "rdma/hca", 3)
		ns := rig.NewNamespace()

		server, peer := ask(ns, "server", a, class), ask(ns, "client", b, class)
		rig.AwaitRunning(server, peer)
		Expect(server.Devices()).To(ConsistOf(nics[0].Device, nics[1].Device))
		Expect(peer.Devices()).To(ConsistOf(peerNICs[0].Device, peerNICs[1].Device))
		for i := range nics {
			Expect(rig.PingPong(server.EndpointOn(nics[i].Device), peer.EndpointOn(peerNICs[i].Device))).To(Succeed())
		}
	})

	It("gets one VF of an SR-IOV pool, with the old variables and device-info file", Label("sriov"), func() {
		node := rig.Nodes[0]
		rig.RestoreOffers()
		node.MakeVFs("pf0", 3, true)
		class := applyMigrated(oldSRIOVConfig)
		awaitOnly(node, oldSRIOVResource, 2)
		ns := rig.NewNamespace()

		pod := ask(ns, "vf", node, class)
		rig.AwaitRunning(pod)
		address := pod.Run("echo $PCIDEVICE_INTEL_COM_RDMA_VF")
		var vf rig.NIC
		Expect(node.NICs()).To(ContainElement(HaveField("PCIAddress", address), &vf), "with no CNI plugin to move it, the VF stays on the host")
		Expect(vf.Netdev).To(BeElementOf("pf0v0", "pf0v1"))
		Expect(pod.Devices()).To(ConsistOf(vf.Device))

		var info map[string]map[string]map[string]string
		Expect(json.Unmarshal([]byte(pod.Run(`echo "$PCIDEVICE_INTEL_COM_RDMA_VF_INFO"`)), &info)).To(Succeed())
		Expect(info).To(HaveLen(1))
		Expect(info[address]["generic"]).To(HaveKeyWithValue("deviceID", address))
		Expect(info[address]["extra"]).To(HaveKeyWithValue("rack", "r1"))
		Expect(info[address]["rdma"]).To(HaveKeyWithValue("rdma_dev", vf.Device))
		Expect(pod.CharDevices()).To(ContainElement(strings.TrimPrefix(info[address]["rdma"]["uverbs"], "/dev/infiniband/")))

		file := fmt.Sprintf("%s/intel.com-rdma_vf-%s-device.json", deviceInfoDir, address)
		By("reading the device-info file, which needs the chart's deviceInfo.enabled")
		Expect(node.Run("cat " + file)).To(MatchJSON(fmt.Sprintf(
			`{"type": "pci", "version": "1.1.0", "pci": {"pci-address": %q, "rdma-device": %q}}`, address, vf.Device)))
		pod.Delete()
		Eventually(func() string { return node.Run("ls " + deviceInfoDir) }).Should(BeEmpty())
	})

	It("has its VF moved by a CNI plugin, and capacity outlasts a restart", Label("sriov", "traffic", "restart"), func() {
		nodes := rig.Nodes[:2]
		rig.RestoreOffers()
		rig.Each(nodes, func(n rig.Node) {
			n.MakeVFs("pf0", 3, true)
			installMultusStandIn(n)
		})
		class := applyMigrated(oldSRIOVConfig)
		awaitOnly(nodes[0], oldSRIOVResource, 2)
		awaitOnly(nodes[1], oldSRIOVResource, 2)
		before := nodes[0].Offers()
		ns := rig.NewNamespace()

		server, peer := ask(ns, "server", nodes[0], class, withMultusNetwork), ask(ns, "client", nodes[1], class, withMultusNetwork)
		address := delegateToHostDevice(server, oldSRIOVResource, "10.60.0.1/24")
		delegateToHostDevice(peer, oldSRIOVResource, "10.60.0.2/24")
		rig.AwaitRunning(server, peer)
		Expect(server.Run("echo $PCIDEVICE_INTEL_COM_RDMA_VF")).To(Equal(address))
		Expect(server.Run("cat /sys/class/net/net1/device/uevent")).To(ContainSubstring("PCI_SLOT_NAME=" + address))
		Expect(rig.RPing(server.Endpoint(), peer.Endpoint())).To(Succeed())

		By("replacing the plugin while the VF is inside the pod")
		nodes[0].ReplacePlugin()
		Consistently(nodes[0].Offers).Should(BeComparableTo(before))
		Expect(rig.RPing(server.Endpoint(), peer.Endpoint())).To(Succeed())

		By("using the whole pool once the VF is back")
		ns.Empty()
		first, second := ask(ns, "first", nodes[0], class), ask(ns, "second", nodes[0], class)
		rig.AwaitRunning(first, second)
		Expect(append(first.Devices(), second.Devices()...)).To(ConsistOf("rxe_pf0v0", "rxe_pf0v1"))
	})
}

// applyMigrated applies the conversion of a configuration with one pool, and returns the pool's class.
func applyMigrated(config string) *resourceapi.DeviceClass {
	GinkgoHelper()
	result, err := migrate.Convert([]migrate.File{{Name: "config.json", Data: []byte(config)}}, migrate.Options{})
	Expect(err).NotTo(HaveOccurred())
	Expect(result.Warnings).To(BeEmpty())
	for _, object := range []any{result.Policies[0], result.Classes[0]} {
		manifest, err := yaml.Marshal(object)
		Expect(err).NotTo(HaveOccurred())
		rig.Apply(string(manifest))
	}
	return result.Classes[0]
}

// awaitOnly waits until a node offers so many healthy units of a resource, and nothing else.
func awaitOnly(node rig.Node, resourceName string, units int) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		offers := node.Offers()
		g.Expect(offers.Where(offer.MultusResourceName, resourceName).Where("healthy", true).Shares()).To(Equal(units))
		g.Expect(offers.Shares()).To(Equal(units))
	}).Should(Succeed())
}
