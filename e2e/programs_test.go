//go:build e2e

package e2e

import (
	"bytes"
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

func runKubectl(args ...string) string {
	GinkgoHelper()
	return string(runProgram("kubectl", args...))
}

func helm(args ...string) []byte {
	GinkgoHelper()
	return runProgram("helm", append(args, "--namespace", "dra-driver-rdma")...)
}

func runProgram(name string, args ...string) []byte {
	GinkgoHelper()
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	Expect(err).NotTo(HaveOccurred(), "%s said: %s", name, &stderr)
	return out
}

// awaitRollout waits until each node has one plugin, which is that of the chart's present revision.
func awaitRollout() {
	GinkgoHelper()
	runKubectl("rollout", "status", "daemonset,deployment", "--namespace", "dra-driver-rdma", "--timeout", "10m")
	for _, node := range rig.Nodes {
		node.AwaitPlugin()
	}
}
