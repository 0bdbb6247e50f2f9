//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

const (
	// gpuResource has NVIDIA's name, so that the example runs as it is.
	gpuResource     = "nvidia.com/gpu"
	devicePluginDir = "/var/tmp/deviceplugin"
	followGPUs      = `rails: {mode: FollowGPUs, accelerators: [{vendor: "1234", deviceID: "11e8"}]}`
)

var ticket = rig.Request{Class: v1alpha1.ClassFollow}

// standInGPUs lists a node's, in rail order.
func standInGPUs(node rig.Node) []string {
	GinkgoHelper()
	addresses := strings.Fields(node.Run("cd /sys/bus/pci/devices; grep -lx PCI_ID=1234:11E8 */uevent | cut -d/ -f1"))
	Expect(addresses).To(HaveLen(2), "stand-in GPUs on %s", node)
	return addresses
}

// installDevicePlugin runs ./deviceplugin on the nodes. It hands out the last GPU first, so a pod that is given the
// first free rail has the wrong one.
func installDevicePlugin(nodes ...rig.Node) {
	GinkgoHelper()
	program := filepath.Join(GinkgoT().TempDir(), "deviceplugin")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./deviceplugin")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux"), GinkgoWriter
	Expect(build.Run()).To(Succeed())

	DeferCleanup(rig.Each, nodes, func(node rig.Node) {
		// After a reboot, the number may be another process's.
		node.Run("cd " + devicePluginDir + `; [ "$(readlink /proc/$(cat pid)/exe)" != $PWD/run ] || kill $(cat pid); rm -r $PWD`)
		Eventually(allocatableGPUs).WithArguments(node).Should(BeZero())
	})
	rig.Each(nodes, func(node rig.Node) {
		send := exec.Command("bash", "-c", os.Getenv("E2E_NODE_COMMAND")+` "$1" "$2" <"$3"`,
			"bash", string(node), "mkdir -p "+devicePluginDir+" && cd "+devicePluginDir+" && cat >run && chmod +x run", program)
		send.Stderr = GinkgoWriter
		Expect(send.Run()).To(Succeed())
		gpus := standInGPUs(node)
		slices.Reverse(gpus)
		startDevicePlugin(node, gpus)
	})
}

func startDevicePlugin(node rig.Node, gpus []string) {
	GinkgoHelper()
	node.Run(fmt.Sprintf(`cd %s; setsid sh -c 'echo $$ >pid; exec ./run %s %s' </dev/null >log 2>&1 &`,
		devicePluginDir, gpuResource, strings.Join(gpus, " ")))
	Eventually(devicePluginLog).WithArguments(node).Should(ContainSubstring("registered"))
	Eventually(allocatableGPUs).WithArguments(node).Should(Equal(len(gpus)))
}

func devicePluginLog(node rig.Node) string { return node.Run("cat " + devicePluginDir + "/log") }

func allocatableGPUs(node rig.Node) (int, error) {
	var object corev1.Node
	err := rig.Client.Get(rig.Ctx, client.ObjectKey{Name: string(node)}, &object)
	return int(object.Status.Allocatable.Name(gpuResource, resource.DecimalSI).Value()), err
}

func withGPUs(count int64) rig.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{gpuResource: *resource.NewQuantity(count, resource.DecimalSI)}
	}
}

// awaitTickets waits until a node has a healthy ticket with this access for each GPU.
func awaitTickets(node rig.Node, access string) {
	GinkgoHelper()
	Eventually(func() rig.Offers {
		return node.Offers().Where("type", "follow").Where("access", access).Where("healthy", true).Where("gpu", "")
	}).Should(HaveLen(2))
}

// touch has kubelet try a pod again at once. By itself it does that about once a minute.
func touch(pod rig.Pod) {
	GinkgoHelper()
	object := pod.Object()
	patch := fmt.Sprintf(`{"metadata": {"annotations": {"touched": %q}}}`, object.ResourceVersion)
	Expect(rig.Client.Patch(rig.Ctx, object, client.RawPatch(types.MergePatchType, []byte(patch)))).To(Succeed())
}

// switches has the PCIe switch of each GPU, RDMA device and MAC address of each node, as its kernel tells them.
type switches map[rig.Node]map[string]string

// readSwitches must come before any pod takes an interface.
func readSwitches(nodes ...rig.Node) switches {
	GinkgoHelper()
	all := switches{}
	for _, node := range nodes {
		all[node] = map[string]string{}
		out := node.Run(`say() { echo $1 $(readlink -f $2 | cut -d/ -f6); }
			for d in /sys/class/net/*/device; do say $(cat ${d%/*}/address) $d; done
			for d in /sys/class/infiniband/*; do say ${d##*/} /sys/class/net/$(cat $d/parent); done
			for gpu in ` + strings.Join(standInGPUs(node), " ") + `; do say $gpu /sys/bus/pci/devices/$gpu; done`)
		for line := range strings.Lines(out) {
			name, upstream, _ := strings.Cut(strings.TrimSpace(line), " ")
			all[node][name] = upstream
		}
	}
	return all
}

// equipment is what a container has. Its NICs are MAC addresses where it has interfaces, and else RDMA devices.
type equipment struct{ gpus, nics []string }

// expectOwnRails asks a pod what it has, and holds each of its NICs to the switch of the GPU in the same position.
func (s switches) expectOwnRails(pod rig.Pod) equipment {
	GinkgoHelper()
	lines := strings.Split(pod.Run(`echo $GPUS; echo $RDMA_DEVICES; echo $(ls /dev/infiniband | grep -c uverbs)
		echo $(cat /sys/class/net/rdma*/address 2>/dev/null) end`), "\n")
	has := equipment{strings.Split(lines[0], ","), strings.Split(lines[1], ",")}
	Expect(lines[2]).To(Equal(fmt.Sprint(len(has.gpus))), "verbs nodes in %s", pod.Name)
	macs := strings.Fields(strings.TrimSuffix(lines[3], "end"))
	if len(macs) > 0 {
		has.nics = macs
	}
	known := s[pod.Node()]
	above := func(names []string) (upstream []string) {
		for _, name := range names {
			upstream = append(upstream, known[name])
		}
		return upstream
	}
	Expect(above(has.gpus)).To(HaveEach(MatchRegexp(`^[0-9a-f]{4}:`)))
	Expect(above(has.nics)).To(Equal(above(has.gpus)), "the switches of the NICs %v of %s, whose GPUs are %v", has.nics, pod.Name, has.gpus)
	return has
}

// heldDevices gives the PCI addresses of the devices for which kubectl rdma status names each pod.
func heldDevices(node rig.Node) map[string][]string {
	GinkgoHelper()
	var status struct {
		Nodes []struct {
			Devices []struct {
				PCIAddress string
				Holders    []struct{ Pods []string }
			}
		}
	}
	Expect(json.Unmarshal(runProgram("kubectl-rdma", "status", string(node), "-o", "json"), &status)).To(Succeed())
	held := map[string][]string{}
	for _, d := range status.Nodes[0].Devices {
		for _, holder := range d.Holders {
			pods := strings.Join(holder.Pods, ",")
			held[pods] = append(held[pods], d.PCIAddress)
		}
	}
	return held
}

// claimData suits Eventually. It is what the status of a pod's claim says of its devices.
func claimData(pod rig.Pod) string {
	devices := pod.Claim().Status.Devices
	if len(devices) != 1 || devices[0].Data == nil {
		return ""
	}
	return string(devices[0].Data.Raw)
}
