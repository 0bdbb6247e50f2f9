//go:build e2e

package rig

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

// NCCLPayload is the number of bytes that nccltest sends from each device in one round.
const NCCLPayload = 4 * 65536

// loadNCCLImage builds the workload image with e2e/nccltest, loads it on the nodes, and returns its name.
var loadNCCLImage = sync.OnceValues(func() (string, error) {
	command := os.Getenv("E2E_NCCL_COMMAND")
	if command == "" {
		return "", errors.New(`E2E_NCCL_COMMAND is not set: use "make e2e", or see docs/lab.md`)
	}
	var stderr bytes.Buffer
	cmd := exec.Command("bash", "-c", command)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("running %q: %w\n%s", command, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
})

// WithNCCL gives the first container the image that RunNCCL needs. Its first use builds and loads that image.
func WithNCCL(pod *corev1.Pod) {
	GinkgoHelper()
	image, err := loadNCCLImage()
	Expect(err).NotTo(HaveOccurred())
	pod.Spec.Containers[0].Image = image
}

// NCCLReport is what NCCL chose in one pod, according to its log.
type NCCLReport struct {
	// BootstrapInterface carries NCCL's out-of-band TCP connections.
	BootstrapInterface string
	// SourceAddresses has the IP address in the source GID of each device's queue pairs, in the order of RDMA_DEVICES.
	SourceAddresses []string
}

// NCCLResult has the reports of both ends.
type NCCLResult struct{ Server, Client NCCLReport }

// RunNCCL passes data in both directions through NCCL's verbs transport, between each device of server and the device
// of client at the same position in RDMA_DEVICES. It sets no variable but those for NCCL's log. The pods need WithNCCL.
// If a transfer fails or its data is wrong, the error has NCCL's log.
func RunNCCL(server, client Pod) (NCCLResult, error) {
	return startNCCL(server, client, "")()
}

// RunNCCLDuring is RunNCCL with transfers before, during and after action, all on the same queue pairs.
func RunNCCLDuring(server, client Pod, action func()) (NCCLResult, error) {
	const repeatFile = "/dev/shm/nccltest-repeat"
	wait := startNCCL(server, client, "-r "+repeatFile)
	_, err := client.Try(fmt.Sprintf("for i in $(seq 200); do [ -e %s ] && exit; sleep 0.3; done; echo no round has finished; exit 1", repeatFile))
	if err == nil {
		action()
		_, err = client.Try("rm " + repeatFile)
	}
	result, runErr := wait()
	return result, errors.Join(err, runErr)
}

// startNCCL starts nccltest in both pods, and returns a function that waits for both to exit.
func startNCCL(server, client Pod, clientFlags string) (wait func() (NCCLResult, error)) {
	var (
		group                sync.WaitGroup
		result               NCCLResult
		serverErr, clientErr error
	)
	port, serverIP := nextPort(), server.IP()
	group.Go(func() { result.Server, serverErr = runNCCLTest(server, fmt.Sprintf("-p %d", port)) })
	group.Go(func() {
		if clientErr = awaitListener(server, tcpListener(port)); clientErr == nil {
			result.Client, clientErr = runNCCLTest(client, fmt.Sprintf("-p %d -c %s %s", port, serverIP, clientFlags))
		}
	})
	return func() (NCCLResult, error) {
		group.Wait()
		return result, errors.Join(serverErr, clientErr)
	}
}

func runNCCLTest(pod Pod, flags string) (NCCLReport, error) {
	log, err := pod.Try("NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET,ENV /opt/nccl/nccltest " + flags + " $(echo $RDMA_DEVICES | tr , ' ') 2>&1")
	if err != nil {
		return NCCLReport{}, err
	}
	report, err := parseNCCLLog(log)
	if err != nil {
		return NCCLReport{}, fmt.Errorf("in pod %s: %w:\n%s", pod.Name, err, log)
	}
	GinkgoWriter.Printf("NCCL in pod %s: %+v\n", pod.Name, report)
	return report, nil
}

var (
	ncclBootstrapLine = regexp.MustCompile(`NET/IB : Using.*; OOB ([^:\s]+):`)
	ncclGIDLine       = regexp.MustCompile(`qp_num \d+ mtu \d+ GID \d+ \(([0-9A-F]{1,16})/([0-9A-F]{1,16})\)`)
)

func parseNCCLLog(log string) (NCCLReport, error) {
	if !strings.Contains(log, "nccltest: verified") {
		return NCCLReport{}, errors.New("nccltest verified no data")
	}
	bootstrap := ncclBootstrapLine.FindStringSubmatch(log)
	if bootstrap == nil {
		return NCCLReport{}, errors.New("NCCL logged no bootstrap interface")
	}
	report := NCCLReport{BootstrapInterface: bootstrap[1]}
	for index, section := range strings.Split(log, "nccltest: connecting ")[1:] {
		gids := ncclGIDLine.FindAllStringSubmatch(section, -1)
		if len(gids) != 1 {
			return NCCLReport{}, fmt.Errorf("NCCL logged %d source GIDs for device %d, expected 1", len(gids), index)
		}
		report.SourceAddresses = append(report.SourceAddresses, decodeGID(gids[0][1], gids[0][2]).String())
	}
	return report, nil
}

// decodeGID returns the IP address in a GID. NCCL logs each half of it as a little-endian integer in hexadecimal.
func decodeGID(subnetPrefix, interfaceID string) netip.Addr {
	var gid []byte
	for _, half := range []string{subnetPrefix, interfaceID} {
		value, _ := strconv.ParseUint(half, 16, 64) // ncclGIDLine matches only valid numbers.
		gid = binary.LittleEndian.AppendUint64(gid, value)
	}
	return netip.AddrFrom16([16]byte(gid)).Unmap()
}
