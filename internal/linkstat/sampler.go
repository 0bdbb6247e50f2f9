package linkstat

import (
	"context"
	"sync"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/history"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Timeout is far beyond what a working NIC takes to give its counters.
const Timeout = 10 * time.Second

// Sampler reads many links at once, so that one that hangs holds up no other. Its zero value is ready.
type Sampler struct {
	// pending has the IDs of the reads that have not returned. Nothing can interrupt one.
	pending sync.Map
}

// Sample runs a read for each link. One that has not returned when the context ends has failed, and so has one whose
// earlier read still hangs.
func (s *Sampler) Sample(ctx context.Context, reads map[string]func() history.Sample) map[string]history.Sample {
	type result struct {
		id     string
		sample history.Sample
	}
	results := make(chan result, len(reads))
	samples := map[string]history.Sample{}
	started := 0
	for id, read := range reads {
		samples[id] = history.Sample{Failed: true}
		_, hangs := s.pending.LoadOrStore(id, true)
		if hangs {
			continue
		}
		started++
		go func() {
			begun := time.Now()
			sample := read()
			sample.Begun = begun
			s.pending.Delete(id)
			results <- result{id, sample}
		}()
	}
	for range started {
		select {
		case r := <-results:
			samples[r.id] = r.sample
		case <-ctx.Done():
			return samples
		}
	}
	return samples
}

// Survey measures what needs no history, for a command that looks at a host once.
func Survey(root string, host *inventory.Host) map[string]offer.Measured {
	if root == "" {
		root = "/"
	}
	links := offer.Links(host)
	reads := map[string]func() history.Sample{}
	for _, link := range links {
		reads[link.ID] = func() history.Sample {
			sample := Read(root, SourceOf(link))
			for tries := 1; sample.Failed && tries < history.FailedReads; tries++ {
				sample = Read(root, SourceOf(link))
			}
			return sample
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	samples := new(Sampler).Sample(ctx, reads)
	measured := map[string]offer.Measured{}
	for _, link := range links {
		found := []offer.Degradation{PCIe(root, link)}
		if samples[link.ID].Failed {
			found = append(found, history.Unresponsive)
		}
		measured[link.ID] = offer.Measured{Degradations: found}
	}
	return measured
}
