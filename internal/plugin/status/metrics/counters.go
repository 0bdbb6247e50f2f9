package metrics

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// Counters are a port's, by their file under its sysfs directory. Each driver has a different set.
type Counters map[string]uint64

// source is one driver's way to count something: the sum of files, times a unit.
type source struct {
	unit  float64
	files []string
}

func standard(unit float64, name string) source { return source{unit, []string{"counters/" + name}} }

func vendor(names ...string) source {
	s := source{unit: 1}
	for _, name := range names {
		s.files = append(s.files, "hw_counters/"+name)
	}
	return s
}

// The first source that a port has counts: InfiniBand's standard one, whose data is in words of four bytes; then those
// of EFA and bnxt_re, of rxe, and of irdma.
var (
	transmitBytes   = []source{standard(4, "port_xmit_data"), vendor("tx_bytes"), vendor("sent_bytes"), vendor("ip4OutOctets", "ip6OutOctets")}
	receiveBytes    = []source{standard(4, "port_rcv_data"), vendor("rx_bytes"), vendor("rcvd_bytes"), vendor("ip4InOctets", "ip6InOctets")}
	transmitPackets = []source{standard(1, "port_xmit_packets"), vendor("tx_pkts"), vendor("sent_pkts"), vendor("ip4OutPkts", "ip6OutPkts")}
	receivePackets  = []source{standard(1, "port_rcv_packets"), vendor("rx_pkts"), vendor("rcvd_pkts"), vendor("ip4InPkts", "ip6InPkts")}
)

// These lists bound the label "counter", whatever a driver puts into sysfs.
var (
	linkErrors = []string{
		"counters/symbol_error", "counters/link_error_recovery", "counters/link_downed", "counters/local_link_integrity_errors",
		"counters/excessive_buffer_overrun_errors", "counters/port_rcv_errors", "counters/port_rcv_remote_physical_errors",
		"counters/port_rcv_constraint_errors", "counters/port_xmit_constraint_errors", "counters/port_xmit_discards",
		"hw_counters/rx_icrc_encapsulated", "hw_counters/rx_drops",
	}
	transportErrors = vendor(
		"out_of_buffer", "out_of_sequence", "packet_seq_err", "duplicate_request", "implied_nak_seq_err", "local_ack_timeout_err",
		"rnr_nak_retry_err", "req_cqe_error", "resp_cqe_error", "req_remote_access_errors", "resp_remote_access_errors",
		"roce_adp_retrans", "req_transport_retries_exceeded",
		"out_of_seq_request", "rcvd_seq_err", "rcvd_rnr_err", "retry_exceeded_err", "retry_rnr_exceeded_err", "completer_retry_err", "send_err",
		"retrans_pkts", "retrans_timeout_events", "rdma_read_wr_err", "rdma_write_wr_err",
		"to_retransmits", "seq_err_naks_rcvd", "max_retry_exceeded", "RetransSegs",
	).files
	congestion = append(vendor(
		"np_cnp_sent", "np_ecn_marked_roce_packets", "rp_cnp_handled", "rp_cnp_ignored", "cnpSent", "cnpHandled",
	).files, "counters/port_xmit_wait")

	wanted = wantedFiles()
)

func wantedFiles() map[string]bool {
	files := map[string]bool{}
	for _, s := range slices.Concat(transmitBytes, receiveBytes, transmitPackets, receivePackets,
		[]source{{files: linkErrors}, {files: transportErrors}, {files: congestion}}) {
		for _, file := range s.files {
			files[file] = true
		}
	}
	return files
}

// ReadCounters reads a port of a device that the sysfs under root shows. It leaves out a counter that cannot be read
// or holds no number, such as "N/A (no PMA)" on a VF. It starts no goroutine, as attach.Look demands.
func ReadCounters(root, ibdev string, port int) Counters {
	dir := filepath.Join(root, "sys/class/infiniband", ibdev, "ports", strconv.Itoa(port))
	counters, inSysfs := Counters{}, false
	for _, group := range []string{"counters/", "hw_counters/"} {
		entries, _ := os.ReadDir(filepath.Join(dir, group))
		inSysfs = inSysfs || len(entries) > 0
		for _, entry := range entries {
			if file := group + entry.Name(); wanted[file] { // Each read may be a command to the firmware.
				content, _ := os.ReadFile(filepath.Join(dir, file))
				if value, err := strconv.ParseUint(strings.TrimSpace(string(content)), 10, 64); err == nil {
					counters[file] = value
				}
			}
		}
	}
	if !inSysfs && filepath.Clean(root) == "/" {
		return askKernel(ibdev, port)
	}
	return counters
}

// askKernel serves a node that is a container. In shared netns mode, sysfs has counters only in the initial network
// namespace. Netlink gives hw_counters in every namespace, but never InfiniBand's standard ones.
func askKernel(ibdev string, port int) Counters {
	device, err := netlink.RdmaLinkByName(ibdev)
	if err != nil {
		return nil
	}
	reply, err := netlink.RdmaPortStatisticList(device, uint32(port))
	if err != nil {
		return nil
	}
	counters := Counters{}
	for name, value := range reply.Statistics {
		if file := "hw_counters/" + name; wanted[file] {
			counters[file] = value
		}
	}
	return counters
}

func (c Counters) total(sources []source) (sum float64, found bool) {
	for _, s := range sources {
		for _, file := range s.files {
			if value, ok := c[file]; ok {
				sum, found = sum+s.unit*float64(value), true
			}
		}
		if found {
			break
		}
	}
	return sum, found
}
