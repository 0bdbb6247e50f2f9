//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// gpuDriver names the driver of the lab's stand-in GPUs, which are QEMU's "edu" devices, and their DeviceClass.
const gpuDriver = "gpu.example.com"

// installGPUDriver runs ./gpudriver on the nodes and publishes their stand-in GPUs. Each is named after its PCI
// address. They are listed in falling order, so that only a constraint pairs them with the right rail.
func installGPUDriver(nodes []rig.Node) {
	GinkgoHelper()
	program := filepath.Join(GinkgoT().TempDir(), "gpudriver")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./gpudriver")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux"), GinkgoWriter
	Expect(build.Run()).To(Succeed())

	const dir = "/var/tmp/gpudriver"
	DeferCleanup(rig.Each, nodes, func(node rig.Node) { node.Run("cd " + dir + "; [ ! -f pid ] || kill $(cat pid); rm -r " + dir) })
	rig.Each(nodes, func(node rig.Node) {
		send := exec.Command("bash", "-c", os.Getenv("E2E_NODE_COMMAND")+` "$1" "$2" <"$3"`,
			"bash", string(node), "mkdir -p "+dir+" && cat >"+dir+"/run && chmod +x "+dir+"/run", program)
		send.Stderr = GinkgoWriter
		Expect(send.Run()).To(Succeed())
		node.Run(fmt.Sprintf(`cd %s; setsid sh -c 'echo $$ >pid; exec ./run %s /var/lib/kubelet' </dev/null >log 2>&1 &`, dir, gpuDriver))
		Eventually(func() string { return node.Run("cat " + dir + "/log") }).Should(ContainSubstring("registered: true"))
	})

	manifest := fmt.Sprintf(`
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: %[1]s}
spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}]}`, gpuDriver)
	for _, node := range nodes {
		manifest += fmt.Sprintf(`
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: %[1]s-gpus}
spec:
  driver: %[2]s
  nodeName: %[1]s
  pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}
  devices:`, node, gpuDriver)
		addresses := strings.Fields(node.Run("cd /sys/bus/pci/devices; grep -lx PCI_ID=1234:11E8 */uevent | cut -d/ -f1"))
		Expect(addresses).To(HaveLen(2), "stand-in GPUs on %s", node)
		for _, address := range slices.Backward(addresses) {
			manifest += fmt.Sprintf("\n  - {name: %s, attributes: {resource.kubernetes.io/pciBusID: {string: %q}}}",
				strings.NewReplacer(":", "-", ".", "-").Replace(address), address)
		}
	}
	rig.Apply(manifest)
}
