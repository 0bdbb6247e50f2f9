//go:build e2e

package rig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// These run other people's programs as a user would, with no device, GID or variable chosen for them.

// Payload is the least that each of them sends from its client, in bytes.
const Payload = messages * messageSize

const messages, messageSize = 20, 65536

// UCX runs ucx_perftest. Like Open MPI, it succeeds over TCP too, so ask the counters.
func UCX(server, client Pod) error {
	port := nextPort()
	command := fmt.Sprintf("ucx_perftest -p %d", port)
	connect := fmt.Sprintf("%s -t tag_bw -s %d -n %d -w 1 %s", command, messageSize, messages, server.IP())
	return exchange(side{server, command, "Accepted"}, tcpListener(port), side{client, connect, "Final:"})
}

// UCXBetween is UCX with only one device at each end, and so no way to fall back to TCP.
func UCXBetween(server, client Endpoint) error {
	port := nextPort()
	command := func(e Endpoint) string {
		return fmt.Sprintf("env UCX_NET_DEVICES=%s:1 ucx_perftest -p %d", e.Device, port)
	}
	connect := fmt.Sprintf("%s -t tag_bw -s %d -n %d -w 1 %s", command(client), messageSize, messages, server.IP())
	return exchange(side{server.Pod, command(server), "Accepted"}, tcpListener(port), side{client.Pod, connect, "Final:"})
}

// Libfabric runs fi_pingpong on connected endpoints, which use rdma_cm.
func Libfabric(server, client Pod) error {
	port := nextPort()
	command := fmt.Sprintf("fi_pingpong -p verbs -e msg -S %d -I %d", messageSize, messages)
	return exchange(side{server, fmt.Sprintf("%s -B %d", command, port), "MB/sec"}, tcpListener(port),
		side{client, fmt.Sprintf("%s -P %d %s", command, port, server.IP()), "MB/sec"})
}

// Perftest runs ib_write_bw, on the device and GID that it picks by itself.
func Perftest(server, client Pod) error {
	port := nextPort()
	command := fmt.Sprintf("ib_write_bw -p %d -F -n %d -s %d", port, messages, messageSize)
	return exchange(side{server, command, "BW average"}, tcpListener(port), side{client, command + " " + server.IP(), "BW average"})
}

// PerftestCM runs ib_write_bw -R, to the address of the server's rdma0.
func PerftestCM(server, client Pod) error {
	address := server.Run(`ip -4 -br address show rdma0 | sed -E 's|.* ([0-9.]+)/.*|\1|'`)
	port := nextPort()
	command := fmt.Sprintf("ib_write_bw -R -p %d -F -n %d -s %d", port, messages, messageSize)
	return exchange(side{server, command, "BW average"}, cmListener(port), side{client, command + slowClient(client) + address, "BW average"})
}

// OpenMPI runs NetPIPE with a rank in each pod, the server's through sshd. Debian's configuration rules UCX out, so
// the job allows both it and TCP, and leaves the choice to Open MPI.
func OpenMPI(server, client Pod) error {
	port := nextPort()
	key := fmt.Sprintf("/tmp/key%d", port)
	public := client.Run(fmt.Sprintf("ssh-keygen -q -t ed25519 -N '' -f %[1]s; cat %[1]s.pub", key))
	server.Run(fmt.Sprintf(`ssh-keygen -q -t ed25519 -N '' -f %[1]s; echo '%[2]s' >%[1]s.pub
		/usr/sbin/sshd -f /dev/null -p %[3]d -h %[1]s -o PidFile=none -o StrictModes=no -o AuthorizedKeysFile=%[1]s.pub \
			-o "SetEnv=$(env | grep -E '^(RDMA|UCX|OMPI)_' | xargs)" </dev/null >/dev/null 2>&1`, key, public, port))
	err := awaitListener(server, tcpListener(port))
	if err != nil {
		return err
	}
	// Over TCP, mpirun's daemons would try the rails' subnets too.
	return side{client, fmt.Sprintf(`mpirun --mca pml ucx,ob1 --prtemca prte_if_include eth0 `+
		`--mca plm_rsh_agent 'ssh -p %d -i %s -o StrictHostKeyChecking=no' --host localhost,%s NPopenmpi -l %d -u %[4]d -p 0 -n %d -o /tmp/result`,
		port, key, server.IP(), messageSize, messages), "Mbps"}.run()
}

// IP is the pod's address on the pod network.
func (p Pod) IP() string { return p.Object().Status.PodIP }

// SentOverRDMA is what the container's devices have sent, in bytes.
func (p Pod) SentOverRDMA() int {
	GinkgoHelper()
	return sentBytes(p.Run(`for d in $(echo $RDMA_DEVICES | tr , ' '); do rdma statistic show link $d/1; done`))
}

// SentOverRDMA is what all the node's devices have sent, in bytes.
func (n Node) SentOverRDMA() int {
	GinkgoHelper()
	return sentBytes(n.Run("rdma statistic show"))
}

// sentBytes adds up rxe's counters. An older kernel counts only packets, which have at most 4 KiB.
func sentBytes(statistics string) int {
	GinkgoHelper()
	counter, unit := "sent_bytes", 1
	if !strings.Contains(statistics, counter) {
		counter, unit = "sent_pkts", 4096
	}
	return unit * sum(regexp.MustCompile(counter+` (\d+)`), statistics)
}

// SentFromOwnAddress is what has left through the pod's own RDMA interfaces, in bytes.
func (p Pod) SentFromOwnAddress() int {
	GinkgoHelper()
	return sum(regexp.MustCompile(`(\d+)`), p.Run("cat /sys/class/net/rdma*/statistics/tx_bytes"))
}

func sum(number *regexp.Regexp, text string) int {
	GinkgoHelper()
	matches := number.FindAllStringSubmatch(text, -1)
	Expect(matches).NotTo(BeEmpty(), "no counter in %q", text)
	total := 0
	for _, match := range matches {
		n, err := strconv.Atoi(match[1])
		Expect(err).NotTo(HaveOccurred())
		total += n
	}
	return total
}
