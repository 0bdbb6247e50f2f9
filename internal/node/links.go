package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/linkstat"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	linksFile = "links.json"
	// samplesPerWindow makes it one a minute for the default window.
	samplesPerWindow = 30
)

// linkMonitor finds degraded links. Refreshes tell it their states, and a goroutine of its own reads their counters,
// since that can hang.
type linkMonitor struct {
	root         string
	store        *checkpoint.Store
	pollInterval time.Duration
	// rescheduled is raised when the time between samples has changed.
	rescheduled Signal

	mu       sync.Mutex
	history  history.Links
	reads    map[string]func() history.Sample
	interval time.Duration

	// The rest belongs to the goroutine that refreshes.
	pcie     map[string]offer.Degradation
	pcieRead time.Time
	saved    history.LinkFacts
	// reported has the Kind of each link's trouble, as the Node's events have told it.
	reported map[string]string
}

func newLinkMonitor(options Options) *linkMonitor {
	return &linkMonitor{root: options.Root, store: options.Store, pollInterval: options.PollInterval, rescheduled: NewSignal()}
}

// measure also returns the time by which it must be called again, or zero. previous is nil at the start.
func (m *linkMonitor) measure(in offer.Input, seen observation, previous *Snapshot, now time.Time) (map[string]offer.Measured, time.Time) {
	links, window := offer.Links(in.Host), in.Policy.HealthWindow()
	interval := min(m.pollInterval, time.Minute, window/samplesPerWindow)
	m.readPCIe(links, interval, now)

	scanned := map[string]inventory.PortState{}
	for _, link := range offer.Links(seen.host) {
		scanned[link.ID] = link.State
	}
	sightings := map[string]history.Sighting{}
	reads := map[string]func() history.Sample{}
	for _, link := range links {
		sighting := history.Sighting{State: scanned[link.ID], Place: fmt.Sprint(link.PCI.VFs, " VFs")}
		taken, isTaken := seen.taken[link.ID]
		attachment := attachmentOf(seen.claims, link.ID)
		switch {
		case !isTaken:
			reads[link.ID] = m.readOnHost(link, previous == nil || isDedicated(previous.Plan.Device(link.ID)))
		case taken.State == "" || attachment == nil:
			sighting.State = ""
		default:
			sighting = history.Sighting{State: taken.State, Place: attachment.Sandbox.ID}
			reads[link.ID] = m.readInPod(attachment.Sandbox, *attachment.Device(link.ID))
		}
		sightings[link.ID] = sighting
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.interval != interval {
		m.rescheduled.Raise()
	}
	m.reads, m.interval, m.history.Window = reads, interval, window
	m.history.See(in.Host.BootID, sightings, now)
	measured, again := m.history.Measured()
	for id, link := range measured {
		link.Degradations = append(link.Degradations, m.pcie[id])
		measured[id] = link
	}
	return measured, again
}

func attachmentOf(claims checkpoint.Claims, id string) *prepared.Attachment {
	for _, c := range claims.Readable {
		if c.Attachment.Device(id) != nil {
			return c.Attachment
		}
	}
	return nil
}

// readPCIe spares the refreshes that follow each other closely, as they do while pods start.
func (m *linkMonitor) readPCIe(links []offer.Link, interval time.Duration, now time.Time) {
	if now.Sub(m.pcieRead) >= interval/2 {
		m.pcie, m.pcieRead = map[string]offer.Degradation{}, now
	}
	for _, link := range links {
		if _, known := m.pcie[link.ID]; !known {
			m.pcie[link.ID] = linkstat.PCIe(m.root, link)
		}
	}
}

func isDedicated(s *offer.Status) bool {
	return s != nil && slices.ContainsFunc(s.Grants, policy.Grant.Dedicated)
}

func (m *linkMonitor) readOnHost(link offer.Link, movable bool) func() history.Sample {
	source := linkstat.SourceOf(link)
	return func() history.Sample {
		sample := linkstat.Read(m.root, source)
		// A whole claim can pass during a slow scan. It is saved before its first step, and removed after its last.
		if movable {
			sample.MayHaveMoved = m.store.ClaimsChanged()
		}
		return sample
	}
}

func (m *linkMonitor) readInPod(sandbox prepared.Sandbox, d prepared.Device) func() history.Sample {
	if d.Soft != "" {
		return func() history.Sample { return history.Sample{} }
	}
	source := linkstat.Source{Device: d.PodName, InPod: true}
	if !d.Isolate {
		return func() history.Sample { return linkstat.Read(m.root, source) }
	}
	return func() (sample history.Sample) {
		// Only a device's own namespace has its counters. If that is going away, nothing is known.
		_ = netns.Look(sandbox.NetNS, func() error {
			sample = linkstat.Read(m.root, source)
			return nil
		})
		return sample
	}
}

// run samples until the context ends, and calls changed when a sample has changed a verdict.
func (m *linkMonitor) run(ctx context.Context, changed func()) error {
	var sampler linkstat.Sampler
	var next <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-m.rescheduled:
		case <-next:
		}
		m.mu.Lock()
		reads := m.reads
		next = time.After(m.interval)
		m.mu.Unlock()
		limited, cancel := context.WithTimeout(ctx, linkstat.Timeout)
		samples := sampler.Sample(limited, reads)
		cancel()
		if ctx.Err() == nil && m.record(samples) {
			changed()
		}
	}
}

func (m *linkMonitor) record(samples map[string]history.Sample) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, _ := m.history.Measured()
	for id, sample := range samples {
		m.history.Record(id, sample, time.Now())
	}
	after, _ := m.history.Measured()
	return !reflect.DeepEqual(before, after)
}

func (m *linkMonitor) load(ctx context.Context) {
	var facts history.LinkFacts
	err := m.store.Read(linksFile, &facts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Going on without the links' history")
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history.Restore(facts)
}

func (m *linkMonitor) save(ctx context.Context, leader bool) error {
	m.mu.Lock()
	facts := m.history.Facts()
	m.mu.Unlock()
	if !leader || reflect.DeepEqual(facts, m.saved) {
		return nil
	}
	err := saveOptional(ctx, m.store, linksFile, facts)
	if err != nil {
		return fmt.Errorf("the links' history is not saved: %w", err)
	}
	m.saved = facts
	return nil
}

// reportLinks gives the Node an event for each link whose trouble begins, changes or ends.
func (a *Agent) reportLinks(s *Snapshot) {
	if !s.Leader {
		return
	}
	troubled := map[string]string{}
	for _, t := range s.Plan.Troubles() {
		troubled[t.Link] = t.Kind
		was, known := a.links.reported[t.Link]
		switch {
		case known && was == t.Kind:
		case t.Kind == "":
			a.options.Events.Event(s.Node, corev1.EventTypeWarning, "RDMALinkDown", t.Message)
		default:
			a.options.Events.Event(s.Node, corev1.EventTypeWarning, "RDMALinkDegraded", t.Message)
		}
	}
	for _, link := range s.Plan.Links() {
		_, was := a.links.reported[link.ID]
		_, is := troubled[link.ID]
		// Its trouble also ends when it is no longer offered.
		works := slices.ContainsFunc(link.Devices, func(id string) bool {
			d := s.Plan.Device(id)
			return d.Fault == "" && d.Degraded.Kind == ""
		})
		if was && !is && works {
			a.options.Events.Event(s.Node, corev1.EventTypeNormal, "RDMALinkRecovered", link.Describe()+" is up, and not degraded")
		}
	}
	a.links.reported = troubled
}
