//go:build kernel

package claim_test

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/kernel"
)

func (w *world) address(name string, device int) string {
	return w.record(name).Attachment.Devices[device].Links[0].Addresses[0].Addr().String()
}

func expectIn(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

// rping connects through rdma_cm, which needs the pod's own interface and GID.
// The client ends by SIGPIPE, since its own teardown can hang.
func rping(t *testing.T, server, client, address string) {
	t.Helper()
	out := kernel.Sh(t, fmt.Sprintf(`timeout 30 %srping -s -a %s &
		until %srdma resource show cm_id | grep -q LISTEN; do kill -0 $!; done
		timeout 30 %srping -c -a %[2]s -v | sed /rdma-ping-1:/q
		wait $!`, server, address, server, client))
	expectIn(t, out, "rdma-ping-1:")
}

// pingpong uses verbs alone, on the GID index that the pod is told.
func (w *world) pingpong(server, client string) {
	w.Helper()
	command := func(name string) string {
		d := w.record(name).Attachment.Devices[0]
		return fmt.Sprintf("timeout 30 ip netns exec %s ibv_rc_pingpong -n 5 -d %s -g %d", w.running[name].ID, d.PodName, *d.Links[0].GIDIndex)
	}
	out := kernel.Sh(w, fmt.Sprintf(`%s &
		until ip netns exec %s ss -ltn | grep -q 18515; do kill -0 $!; done
		%s %s; wait`, command(server), w.running[server].ID, command(client), w.address(server, 0)))
	expectIn(w.T, out, "5 iters")
}

func TestPodInterfaces(t *testing.T) {
	for _, tc := range []struct {
		name, iface    string
		server, client string
		rdmaCM         bool
	}{
		{"VLAN", "mode: VLAN, vlans: [7], " + hostLocal("10.40.0.0/24"), "data0", "data1", true},
		{"VLAN with IPv6", "mode: VLAN, vlans: [7], " + hostLocal("fd40::/64"), "data0", "data1", true},
		{"macvlan", "mode: Macvlan, mtu: 1400, " + hostLocal("10.40.0.0/24"), "data0", "data1", false},
		{"ipvlan", "mode: IPvlan, " + hostLocal("10.40.0.0/24"), "data0", "data1", false},
		{"moved VFs", "mode: Move, " + hostLocal("10.40.0.0/24"), "pf0v1", "pf0v2", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			makeVFs(t, 3)
			before := kernel.State(t)
			w := newWorld(t, "{name: r, interface: {"+tc.iface+"}}")
			server, client := w.start("server", tc.server), w.start("client", tc.client)
			w.pingpong("server", "client")
			if tc.rdmaCM {
				rping(t, server, client, w.address("server", 0))
			}
			w.stop("server")
			w.stop("client")
			w.expectClean(before, "after the pods")
		})
	}
}

func TestInterfaceOverABond(t *testing.T) {
	kernel.Change(t, `ip link add bond7 type bond mode active-backup miimon 100
		ip link set pf1 down; ip link set pf1 master bond7; ip link set bond7 up
		rdma link add rxe_bond type rxe netdev bond7
		udevadm settle # It changes the address of bond0, which the module has just made.`, "ip link del bond7; ip link set pf1 up")
	before := kernel.State(t)
	w := newWorld(t, "{name: r, interface: {mode: VLAN, vlans: [7], "+hostLocal("10.40.0.0/24")+"}}")
	server, client := w.start("server", "bond7"), w.start("client", "data0")
	rping(t, server, client, w.address("server", 0))
	w.stop("server")
	w.stop("client")
	w.expectClean(before, "after the pods")
}

func TestRailsInOneSubnetCarryTheirOwnTraffic(t *testing.T) {
	w := newWorld(t, "{name: r, interface: {mode: Macvlan, "+hostLocal("10.40.0.0/24")+"}}")
	pod := w.start("pod", "data0", "data1")
	defer w.stop("pod")
	kernel.Namespace(t, "peer")
	kernel.Sh(t, `ip link add p netns peer link pf1 type macvlan; ip -n peer address add 10.40.0.200/24 dev p; ip -n peer link set p up`)
	for i, d := range w.record("pod").Attachment.Devices {
		address := w.address("pod", i)
		expectIn(t, kernel.Sh(t, pod+"ip route get 10.40.0.200 from "+address), "dev "+d.Links[0].Name)
		// The peer must learn this rail's hardware address, and not that of whichever rail answers first.
		kernel.Sh(t, `ip -n peer neighbour flush all; ip netns exec peer bash -c 'echo >/dev/udp/`+address+`/9'; sleep 1`)
		expectIn(t, kernel.Sh(t, "ip -n peer neighbour show "+address), d.Links[0].MAC)
	}
}

func TestAddressesAndRoutesTravel(t *testing.T) {
	makeVFs(t, 1)
	w := newWorld(t, "")
	pod := w.start("pod", "pf0v0")
	defer w.stop("pod")
	expectIn(t, kernel.Sh(t, pod+"ip address show rdma0"), "mtu 2000", "10.30.0.5/24", "fd30::5/64")
	expectIn(t, kernel.Sh(t, pod+"ip route get 10.31.0.1; "+pod+"ip route get fd31::1; "+pod+"ip route get 10.32.0.1 from 10.30.0.5"),
		"via 10.30.0.254", "via fd30::fe", "via 10.30.0.253")
}

func TestIsolatedPodsAfterRenumbering(t *testing.T) {
	kernel.Exclusive(t)
	makeVFs(t, 3)
	kernel.Sh(t, "rdma link delete rxe_pf0v0") // Leaves a hole below the other numbers.
	w := newWorld(t, "{name: r, interface: {mode: Move, "+hostLocal("10.40.0.0/24")+"}}")
	server := w.start("server", "pf0v2")
	defer w.stop("server")
	w.start("client", "pf0v1")
	defer w.stop("client")

	c := w.record("server")
	device := c.Allocations[0].Offer.Members[0].Device
	if c.Nodes[device.ID].Verbs == prepared.CharDevice(*device.Verbs) {
		t.Errorf("the move did not renumber %s, so this test shows nothing", device.Verbs.Name)
	}
	if links := kernel.Sh(t, server+"rdma link"); strings.Count(links, "link ") != 1 || !strings.Contains(links, "netdev rdma0") {
		t.Errorf("the pod sees:\n%s", links)
	}
	w.checkSpec("server")
	w.pingpong("server", "client")
}

func TestWhatTheHostUsesIsNotMoved(t *testing.T) {
	for name, tc := range map[string]struct{ do, undo, want string }{
		"default route": {"ip route add default via 10.30.0.254 metric 999", "true", "default route"},
		"next hop":      {"ip route add 10.50.0.0/16 nexthop via 10.30.0.254 nexthop via 10.10.0.254", "true", "next hop"},
		"upper":         {"ip link add v9 link pf0v0 type vlan id 9", "true", "beneath another"},
		"node address":  {"true", "true", "node's address 10.30.0.5"},
		"NVMe-oF": {`modprobe -a nvmet-rdma nvme-rdma; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
			cd /sys/kernel/config/nvmet; mkdir subsystems/s ports/1; echo 1 >subsystems/s/attr_allow_any_host; cd ports/1
			echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 10.30.0.5 >addr_traddr; echo 4420 >addr_trsvcid
			until grep -q ACTIVE /sys/class/infiniband/rxe_pf0v0/ports/1/state; do sleep 0.2; done
			ln -s ../../subsystems/s subsystems/s; ip link set lo up
			echo transport=rdma,traddr=10.30.0.5,trsvcid=4420,nqn=s,nr_io_queues=1 >/dev/nvme-fabrics`,
			`for c in /sys/class/nvme/*; do echo 1 >$c/delete_controller; done
			cd /sys/kernel/config/nvmet; rm ports/1/subsystems/s; rmdir ports/1 subsystems/s`, "kernel has connections"},
	} {
		t.Run(name, func(t *testing.T) {
			makeVFs(t, 1)
			w := newWorld(t, "")
			w.prepare("pod", "pf0v0")
			// The host starts to use the device only after the claim has it.
			kernel.Change(t, tc.do, tc.undo)
			if name == "node address" {
				w.nodeAddresses = []netip.Addr{netip.MustParseAddr("10.30.0.5")}
				w.refresh()
			}
			before := kernel.State(t)
			w.engine.Sandboxes.Started(w.newSandbox("pod"))
			if err := w.reconcile("pod"); err == nil || !strings.Contains(err.Error(), tc.want) || w.spec("pod") != nil {
				t.Errorf("got %v, want no spec and an error about %q", err, tc.want)
			}
			kernel.ExpectState(t, before, "after the refusal")
			w.stop("pod")
		})
	}
}

func TestFailedAttachIsUndone(t *testing.T) {
	for name, tc := range map[string]struct{ iface, want string }{
		"no such IPAM plugin": {"mode: Move, ipam: {type: nonesuch}", `IPAM plugin "nonesuch" is not in`},
		"bad IPAM config":     {"mode: Move, ipam: {type: host-local}", "no IP ranges"},
		"MTU too large":       {"mode: Move, mtu: 60000, " + hostLocal("10.40.0.0/24"), "MTU"},
	} {
		t.Run(name, func(t *testing.T) {
			makeVFs(t, 1)
			before := kernel.State(t)
			w := newWorld(t, "{name: r, interface: {"+tc.iface+"}}")
			w.prepare("pod", "pf0v0")
			w.engine.Sandboxes.Started(w.newSandbox("pod"))
			if err := w.reconcile("pod"); err == nil || !strings.Contains(err.Error(), tc.want) || w.spec("pod") != nil {
				t.Errorf("got %v, want no spec and an error about %q", err, tc.want)
			}
			kernel.ExpectState(t, before, "after the failure")
			w.stop("pod")
			// A plugin that fails ADD may have recorded a lease all the same, so its DEL is tried for a day.
			gaveUp := w.engine.Attacher.IPAM.RetryReleases(t.Context(), time.Now().Add(48*time.Hour))
			if (gaveUp != nil) != (name == "bad IPAM config") {
				t.Errorf("releases that were put off: %v", gaveUp)
			}
			w.expectClean(before, "after the pod")
		})
	}
}

func TestASettingThatCannotComeBackHoldsNothingUp(t *testing.T) {
	makeVFs(t, 1)
	w := newWorld(t, "")
	var reported []error
	w.engine.Attacher.GaveUp = func(err error) { reported = append(reported, err) }
	w.start("pod", "pf0v0")
	kernel.Change(t, "ip link add pf0v0 type dummy", "ip link del pf0v0")
	w.stop("pod")
	expectIn(t, fmt.Sprint(reported), "restore pf0v0: rename it from")
	expectIn(t, kernel.Sh(t, "ip -o address; ip route; rdma link"), "10.30.0.5/24", "10.31.0.0/16", "rxe_pf0v0")
}

func TestExternalMode(t *testing.T) {
	makeVFs(t, 2)
	before := kernel.State(t)
	w := newWorld(t, "{name: r, interface: {mode: External}}")
	w.prepare("pod", "pf0v1")
	sandbox := w.newSandbox("pod")
	cni := func(command string) string {
		return fmt.Sprintf(`echo '{"cniVersion":"1.0.0","name":"n","type":"host-device","device":"pf0v1"}' |
			CNI_COMMAND=%s CNI_CONTAINERID=c CNI_NETNS=%s CNI_IFNAME=net1 CNI_PATH=/opt/cni/bin /opt/cni/bin/host-device`, command, sandbox.NetNS)
	}
	up := kernel.Sh(t, "ip link show pf0v1 up")
	kernel.Sh(t, cni("ADD"))
	w.engine.Sandboxes.Started(sandbox)
	w.must(w.reconcile("pod"))
	expectIn(t, kernel.Sh(t, "ip netns exec "+sandbox.ID+" rdma link"), "netdev net1")
	if w.spec("pod") == nil {
		t.Error("no spec")
	}
	kernel.Sh(t, cni("DEL"))
	if up != "" {
		kernel.Sh(t, "ip link set pf0v1 up")
	}
	w.stop("pod")
	w.expectClean(before, "after the pod")
}

func TestExternalModeFindsThePodsOwnGID(t *testing.T) {
	kernel.Namespace(t, "neighbour")
	cni := "ip link add net1 netns %[1]s link data0 type vlan id %[2]d; ip -n %[1]s address add 10.45.0.%[2]d/24 dev net1; ip -n %[1]s link set net1 up"
	kernel.Sh(t, fmt.Sprintf(cni, "neighbour", 7))
	w := newWorld(t, "{name: r, interface: {mode: External}}")
	w.prepare("pod", "data0")
	sandbox := w.newSandbox("pod")
	kernel.Sh(t, fmt.Sprintf(cni, sandbox.ID, 8)+"; until grep -qs ffff:0a2d:0008 /sys/class/infiniband/rxe0/ports/1/gids/?; do sleep 0.1; done")
	w.engine.Sandboxes.Started(sandbox)
	w.must(w.reconcile("pod"))
	defer w.stop("pod")
	links := w.record("pod").Attachment.Devices[0].External
	if len(links) != 1 || links[0].Name != "net1" {
		t.Fatalf("the pod's interfaces are %+v", links)
	}
	expectIn(t, kernel.Sh(t, fmt.Sprint("cat /sys/class/infiniband/rxe0/ports/1/gids/", *links[0].GIDIndex)), "ffff:0a2d:0008")
}

// The plugin takes a host GID that is missing here for the sign of a vendor's modules.
func TestANewNamespaceSeesTheHostsGIDs(t *testing.T) {
	var interfaces []os.DirEntry
	var gid []byte
	err := netns.LookInNew(func() (err error) {
		interfaces, _ = os.ReadDir("/sys/class/net")
		gid, err = os.ReadFile("/sys/class/infiniband/rxe0/ports/1/gids/1")
		return err
	})
	if err != nil || strings.Contains(fmt.Sprint(interfaces), "data0") {
		t.Fatalf("the namespace has %v: %v", interfaces, err)
	}
	expectIn(t, string(gid), "ffff:0a0a:0001")
}

func TestAVanishedInterfaceIsMadeAgain(t *testing.T) {
	w := newWorld(t, "{name: r, interface: {mode: Macvlan, "+hostLocal("10.40.0.0/24")+"}}")
	pod := w.start("pod", "data0")
	defer w.stop("pod")
	kernel.Sh(t, "rdma link delete "+w.record("pod").Attachment.Devices[0].PodName+"; "+pod+"ip link delete rdma0")
	w.must(w.reconcile("pod"))
	expectIn(t, kernel.Sh(t, pod+"ip address show rdma0"), w.address("pod", 0))
	w.checkSpec("pod")
}

// CRI-O deletes the namespace before it tells of the stop, and containerd right after.
func TestAStoppedSandboxIsKeptUntilItsDevicesAreOut(t *testing.T) {
	makeVFs(t, 1)
	before := kernel.State(t)
	w := newWorld(t, "")
	w.start("pod", "pf0v0")
	w.deleteSandbox("pod")
	w.must(netns.WhileNoneEnds(t.Context(), func() error { return nil }))
	if strings.Contains(kernel.Sh(t, "ip link"), "rdma0") {
		t.Error("the namespace has ended, and the kernel has handed the interface back under the pod's name")
	}
	w.must(w.engine.Unprepare(t.Context(), "pod"))
	w.expectClean(before, "after the pod")
}
