// Package metrics defines the plugin's Prometheus metrics. Devices are read at each scrape, so a series ends with
// its device or pod, and nothing is kept in between. It reads sysfs, and never writes.
package metrics

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Node is the state of a node at one scrape.
type Node struct {
	Version      string
	NRIConnected bool
	PolicyValid  bool
	Claims       int
	Devices      []Device
}

// Device is an RDMA device of the host, or one made for a pod.
type Device struct {
	nodereport.Device
	// PortsOnly is true for a soft device that serves one pod's share of another device.
	PortsOnly bool
	// Shares is how many allocations it can serve, and SharesUsed how many it does.
	Shares, SharesUsed int
	// Holder is empty unless all the device's traffic is one claim's.
	Holder Holder
	// Counters are by port number.
	Counters map[int]Counters
}

// Holder is a claim and, if only one uses it, its pod.
type Holder struct{ Namespace, Pod, Claim string }

const prefix = "dra_rdma_"

// definition is one metric. docs/metrics.md is checked against these.
type definition struct {
	name, help string
	kind       prometheus.ValueType
	labels     []string
	desc       *prometheus.Desc
}

var definitions []*definition

func define(kind prometheus.ValueType, name, help string, labels ...[]string) *definition {
	d := &definition{name: prefix + name, help: help, kind: kind, labels: slices.Concat(labels...)}
	d.desc = prometheus.NewDesc(d.name, help, d.labels, nil)
	definitions = append(definitions, d)
	return d
}

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

var (
	ofDevice  = []string{"device", "device_id"}
	ofHolder  = []string{"namespace", "pod", "claim"}
	ofPort    = slices.Concat(ofDevice, ofHolder, []string{"port"})
	ofCounter = []string{"counter"}

	buildInfo    = define(gauge, "build_info", "Always 1.", []string{"version"})
	nriConnected = define(gauge, "nri_connected", "1 while the plugin is connected to the container runtime's NRI.")
	policyValid  = define(gauge, "policy_valid", "0 while the RDMAPolicy that selects the node is invalid, and an earlier one is in force.")
	claims       = define(gauge, "prepared_claims", "ResourceClaims that are prepared on the node.")

	deviceInfo = define(gauge, "device_info", "Always 1.", ofDevice, []string{"pci_address", "function", "driver", "firmware"})
	offered    = define(gauge, "device_offered", "1 if any offer includes the device.", ofDevice)
	healthy    = define(gauge, "device_healthy", "1 if the device has an active port, and has had it for the hold-down time.", ofDevice, ofHolder)
	degraded   = define(gauge, "device_degraded", "1 if the device's link is degraded, for the reason that the attribute gives.", ofDevice, ofHolder, []string{"reason"})
	shares     = define(gauge, "device_shares", "Allocations that the device can serve at once.", ofDevice)
	sharesUsed = define(gauge, "device_shares_used", "Allocations of the device in prepared claims.", ofDevice)

	portState = define(gauge, "port_state", "1 for the port's state, and 0 for the others: Down, Init, Armed and Active.", ofPort, []string{"state"})
	portSpeed = define(gauge, "port_speed_bytes_per_second", "The link's speed. Absent while it is down.", ofPort)
	gidSlots  = define(gauge, "port_gid_slots", "Size of the port's GID table.", ofPort)
	gidsUsed  = define(gauge, "port_gid_slots_used", "GIDs in the port's table, those of pods included.", ofPort)

	traffic = map[*definition][]source{
		define(counter, "port_transmit_bytes_total", "Bytes sent.", ofPort):        transmitBytes,
		define(counter, "port_receive_bytes_total", "Bytes received.", ofPort):     receiveBytes,
		define(counter, "port_transmit_packets_total", "Packets sent.", ofPort):    transmitPackets,
		define(counter, "port_receive_packets_total", "Packets received.", ofPort): receivePackets,
	}
	events = map[*definition][]string{
		define(counter, "port_link_errors_total", "Errors and drops of the link, by the kernel's counter.", ofPort, ofCounter):             linkErrors,
		define(counter, "port_transport_errors_total", "Retries and failures of queue pairs, by the driver's counter.", ofPort, ofCounter): transportErrors,
		define(counter, "port_congestion_total", "Congestion marks, notifications and waits, by the driver's counter.", ofPort, ofCounter): congestion,
	}
)

// Collector has all of the plugin's own metrics.
type Collector struct {
	read     func() (*Node, error)
	duration *prometheus.HistogramVec
	failures *prometheus.CounterVec
}

// NewCollector returns a collector that calls read at each scrape. That returns nil while the plugin is starting.
func NewCollector(read func() (*Node, error)) *Collector {
	c := &Collector{
		read: read,
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "operation_duration_seconds", Help: "Time taken by prepare, unprepare, attach and detach, whether or not they succeed.",
			// Prepare takes milliseconds, and an attach may wait a minute for its link.
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}, []string{"operation"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "operation_errors_total", Help: "Attempts to prepare, unprepare, attach or detach that failed.",
		}, []string{"operation"}),
	}
	// A series that begins at 1 shows no increase, so the first failure would raise no alert.
	for _, operation := range []string{"prepare", "unprepare", "attach", "detach"} {
		c.duration.WithLabelValues(operation)
		c.failures.WithLabelValues(operation)
	}
	return c
}

// Observe records one operation on a claim.
func (c *Collector) Observe(operation string, took time.Duration, err error) {
	c.duration.WithLabelValues(operation).Observe(took.Seconds())
	if err != nil {
		c.failures.WithLabelValues(operation).Inc()
	}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	c.duration.Describe(out)
	c.failures.Describe(out)
	for _, d := range definitions {
		out <- d.desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.duration.Collect(out)
	c.failures.Collect(out)
	node, err := c.read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(claims.desc, err)
	}
	if node == nil {
		return
	}
	s := sink(out)
	s.put(buildInfo, 1, node.Version)
	s.put(nriConnected, truth(node.NRIConnected))
	s.put(policyValid, truth(node.PolicyValid))
	s.put(claims, float64(node.Claims))
	for _, d := range node.Devices {
		s.device(d)
	}
}

type sink chan<- prometheus.Metric

func (s sink) put(d *definition, value float64, labels ...string) {
	valid := make([]string, len(labels))
	for i, label := range labels {
		valid[i] = strings.ToValidUTF8(label, "?") // The kernel allows any bytes in a name.
	}
	s <- prometheus.MustNewConstMetric(d.desc, d.kind, value, valid...)
}

func (s sink) device(d Device) {
	labels := []string{d.Name, d.ID, d.Holder.Namespace, d.Holder.Pod, d.Holder.Claim}
	if !d.PortsOnly {
		driver := d.PCI.Driver
		if d.Soft != "" {
			driver = d.Soft
		}
		s.put(deviceInfo, 1, d.Name, d.ID, d.PCI.Address, string(d.Function), driver, d.Firmware)
		s.put(offered, truth(d.Offered()), d.Name, d.ID)
		s.put(healthy, truth(d.Fault == ""), labels...)
		s.put(degraded, truth(d.Degraded != ""), append(labels, d.Degraded)...)
		s.put(shares, float64(d.Shares), d.Name, d.ID)
		s.put(sharesUsed, float64(d.SharesUsed), d.Name, d.ID)
	}
	for _, port := range d.Ports {
		s.port(port, d.Counters[port.Number], slices.Clip(append(labels, strconv.Itoa(port.Number))))
	}
}

func (s sink) port(port inventory.Port, counters Counters, labels []string) {
	for _, state := range []inventory.PortState{inventory.Down, inventory.Init, inventory.Armed, inventory.Active} {
		s.put(portState, truth(port.State == state), append(labels, string(state))...)
	}
	if port.State != inventory.Down && port.RateGbps > 0 {
		s.put(portSpeed, float64(port.RateGbps)*1e9/8, labels...)
	}
	s.put(gidSlots, float64(port.GIDTableSize), labels...)
	s.put(gidsUsed, float64(len(port.GIDs)), labels...)
	for d, sources := range traffic {
		if value, found := counters.total(sources); found {
			s.put(d, value, labels...)
		}
	}
	for d, files := range events {
		for _, file := range files {
			if value, found := counters[file]; found {
				s.put(d, float64(value), append(labels, path.Base(file))...)
			}
		}
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
