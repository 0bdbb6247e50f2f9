package linkstat

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// ErrorCounters count what only a bad cable, transceiver or port causes. Those of congestion, retries and the end-to-end
// checksum are left out, since a tenant or a peer can raise them. The alert RDMALinkErrors has these and that checksum's.
var ErrorCounters = []string{symbolErrors, linkRecoveries, integrityErrors, receiveErrors}

const (
	symbolErrors    = "counters/symbol_error"
	linkRecoveries  = "counters/link_error_recovery"
	integrityErrors = "counters/local_link_integrity_errors"
	receiveErrors   = "counters/port_rcv_errors"
)

// counterBits are the widths in InfiniBand's PortCounters. Such a counter stops at its maximum.
var counterBits = map[string]int{symbolErrors: 16, linkRecoveries: 8, integrityErrors: 4, receiveErrors: 16}

// Source says where a link's counters are.
type Source struct {
	// Device is the name of its RDMA device. It is empty for a soft one, which knows nothing of the cable.
	Device string
	// Netdev is its interface, or empty.
	Netdev string
	// InPod is true if a scan of the host does not tell its rate.
	InPod bool
}

// SourceOf is for a link that is on the host.
func SourceOf(link offer.Link) Source {
	var source Source
	if link.Own != nil && link.Own.Soft == "" && !link.Own.Hidden {
		source.Device = link.Own.Name
	}
	if len(link.Netdevs) == 1 {
		source.Netdev = link.Netdevs[0]
	}
	return source
}

// Read can block for minutes on a NIC whose firmware hangs. It starts no goroutine, as netns.Look demands.
func Read(root string, source Source) history.Sample {
	sample := history.Sample{Errors: map[string]uint64{}}
	if source.Netdev != "" {
		dir := filepath.Join(root, "sys/class/net", source.Netdev)
		sample.CarrierLosses = counter(dir, "carrier_down_count")
		sample.Active = source.Device == "" && text(dir, "carrier") == "1"
	}
	if source.Device == "" {
		return sample
	}
	dir := filepath.Join(root, "sys/class/infiniband", source.Device, "ports")
	ports, _ := os.ReadDir(dir) // A device that has just gone has no counters, which is no fault.
	sample.Failed = len(ports) > 0
	for _, entry := range ports {
		port := filepath.Join(dir, entry.Name())
		if !answers(port) {
			continue
		}
		sample.Failed = false
		for _, name := range ErrorCounters {
			value := counter(port, name)
			if value == nil {
				continue
			}
			key := entry.Name() + "/" + name
			sample.Errors[key] = *value
			if *value == 1<<counterBits[name]-1 {
				sample.Full = append(sample.Full, key)
			}
		}
		if len(ports) == 1 { // Of several, another may still carry the traffic.
			sample.Downs = counter(port, "counters/link_downed")
		}
		active := strings.HasSuffix(text(port, "state"), "ACTIVE")
		sample.Active = sample.Active || active
		if active && source.InPod {
			sample.RateInPod = max(sample.RateInPod, int(leadingNumber(text(port, "rate"))))
		}
	}
	return sample
}

// counter is nil for one that cannot be read or holds no number, such as "N/A (no PMA)".
func counter(dir, name string) *uint64 {
	value, err := strconv.ParseUint(text(dir, name), 10, 64)
	if err != nil {
		return nil
	}
	return &value
}

// answers is false if a port has counters, and the NIC fails to give any. That is all that shows of a dead EFA, whose
// port is always active.
func answers(port string) bool {
	failed := false
	for _, group := range []string{"hw_counters", "counters"} {
		entries, _ := os.ReadDir(filepath.Join(port, group)) // Many drivers lack one group, and a container both.
		for _, entry := range entries {
			if entry.Name() == "lifespan" { // A setting of the kernel's.
				continue
			}
			_, err := os.ReadFile(filepath.Join(port, group, entry.Name()))
			if err == nil {
				return true
			}
			// The standard counters give EINVAL on every port that has no agent for them.
			unsupported := errors.Is(err, errors.ErrUnsupported) || group == "counters" && errors.Is(err, syscall.EINVAL)
			failed = failed || !unsupported && !errors.Is(err, fs.ErrPermission)
		}
	}
	return !failed
}
