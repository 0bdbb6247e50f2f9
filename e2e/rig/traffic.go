//go:build e2e

package rig

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// Endpoint is one end of an RDMA connection.
type Endpoint struct {
	Pod
	Device   string
	GIDIndex string
	// Address is the IP address in the GID.
	Address string
	// Own tells whether that address is on an interface of the pod, as rdma_cm needs.
	Own bool
}

var gidLine = regexp.MustCompile(`GID\[ *(\d+)\]:\s+(\S+), RoCE v2`)

// Endpoint is EndpointOn for the container's only device.
func (p Pod) Endpoint() Endpoint {
	GinkgoHelper()
	return p.EndpointOn("")
}

// EndpointOn picks a routable GID of a device: the pod's own, or else the first.
func (p Pod) EndpointOn(device string) Endpoint {
	GinkgoHelper()
	script := "ip -o address; ibv_devinfo -v"
	if device != "" {
		script += " -d " + device
	}
	out := p.Run(script)
	names := grep(out, "hca_id:")
	Expect(names).To(HaveLen(1), "devices in pod %s", p.Name)

	var found []Endpoint
	for _, match := range gidLine.FindAllStringSubmatch(out, -1) {
		if address := netip.MustParseAddr(match[2]).Unmap(); !address.IsLinkLocalUnicast() {
			own := strings.Contains(out, " "+address.String()+"/")
			found = append(found, Endpoint{p, strings.Fields(names[0])[1], match[1], address.String(), own})
		}
	}
	Expect(found).NotTo(BeEmpty(), "pod %s has no routable GID:\n%s", p.Name, out)
	return found[max(0, slices.IndexFunc(found, func(e Endpoint) bool { return e.Own }))]
}

// PingPong runs ibv_rc_pingpong, which uses verbs alone and meets over the pod
// network. Like the other tools, it returns nil if both ends moved their data.
func PingPong(server, client Endpoint, flags ...string) error {
	port := nextPort()
	command := func(e Endpoint) string {
		return fmt.Sprintf("ibv_rc_pingpong -d %s -g %s -p %d -n 50 -e -c %s", e.Device, e.GIDIndex, port, strings.Join(flags, " "))
	}
	return exchange(side{server.Pod, command(server), " iters in "}, tcpListener(port), side{client.Pod, command(client) + " " + server.IP(), " iters in "})
}

// RPing runs rping, which connects through rdma_cm between the two addresses, and checks the first 50 pings.
// A client that ends by itself can hang: it destroys its ID, and so the event that its other thread is about to read.
// This one prints each ping that it has validated, and ends by SIGPIPE. The server exits with 0 only on the disconnect.
func RPing(server, client Endpoint) error {
	const last = "rdma-ping-49:"
	port := nextPort()
	command := fmt.Sprintf("rping -a %s -p %d -v -V", server.Address, port)
	piped := fmt.Sprintf("%s -c -I %s 2>&1 | sed /%s/q", command, client.Address, last)
	return exchange(side{server.Pod, command + " -s", last}, cmListener(port), side{client.Pod, piped, last})
}

// WriteBW runs ib_write_bw. With the flag "-R" it connects through rdma_cm.
func WriteBW(server, client Endpoint, flags ...string) error {
	port := nextPort()
	command := func(e Endpoint) string {
		return fmt.Sprintf("ib_write_bw -d %s -x %s -p %d -F -n 50 -s 4096 %s", e.Device, e.GIDIndex, port, strings.Join(flags, " "))
	}
	listening, target := tcpListener(port), " "+server.IP()
	if slices.Contains(flags, "-R") {
		listening, target = cmListener(port), slowClient(client.Pod)+server.Address
		if netip.MustParseAddr(server.Address).Is6() {
			flags = append(flags, "--ipv6", "--ipv6-addr")
		}
	}
	return exchange(side{server.Pod, command(server), "BW average"}, listening, side{client.Pod, command(client) + target, "BW average"})
}

// slowClient returns a flag for perftest with -R, whose ends connect a second time. The client does not wait for the
// server to listen again, and crashes if it is early. It reads its payload file at that point, so a long one puts the
// server well ahead.
func slowClient(client Pod) string {
	client.Run("printf 0x12345678, >/dev/shm/payload; truncate -s 256M /dev/shm/payload")
	return " --payload_file_path=/dev/shm/payload "
}

var ports atomic.Int32

func nextPort() int { return 18000 + int(ports.Add(1)) }

func tcpListener(port int) string { return fmt.Sprintf("ss -Hltn | grep -q ':%d '", port) }

func cmListener(port int) string {
	return fmt.Sprintf("rdma resource show cm_id | grep -q 'LISTEN.*:%d'", port)
}

// side is one end of a test program, and what it prints if it has moved its data.
type side struct {
	pod           Pod
	command, want string
}

// corrupt matches what ibv_rc_pingpong and rping print when data has changed on its way.
var corrupt = regexp.MustCompile(`invalid data|data mismatch`)

func (s side) run() error {
	out, err := s.pod.Try("timeout 60 " + s.command + " 2>&1")
	if err == nil && (!strings.Contains(out, s.want) || corrupt.MatchString(out)) {
		return fmt.Errorf("in pod %s, %q did not move its data:\n%s", s.pod.Name, s.command, out)
	}
	return err
}

func awaitListener(pod Pod, listening string) error {
	_, err := pod.Try(fmt.Sprintf(`for i in $(seq 100); do %s && exit; sleep 0.3; done; echo nothing listens; exit 1`, listening))
	return err
}

// exchange starts the server, then the client once the server listens.
func exchange(server side, listening string, client side) error {
	served := make(chan error, 1)
	go func() { served <- server.run() }()
	err := awaitListener(server.pod, listening)
	if err == nil {
		err = client.run()
	}
	return errors.Join(err, <-served)
}
