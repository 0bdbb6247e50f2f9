package affinity

import (
	"context"
	"fmt"

	"github.com/dra-rdma/dra-driver-rdma/internal/fleet"
)

// maxSelectors bounds the memory for the answers of selectors.
const maxSelectors = 48

// filter is the selectors that a device must all pass. Origin says where they were written.
type filter struct {
	origin    string
	selectors fleet.Selectors
}

func (a *Assessor) filter(origin string, expressions []string, cluster *fleet.Fleet) filter {
	return filter{origin, a.matcher.Selectors(expressions, 2*cluster.Size())}
}

// apply returns an error if a selector fails on a device. The scheduler then gives up on the pod.
func (f filter) apply(ctx context.Context, devices []*fleet.Device) ([]*fleet.Device, error) {
	passed := make([]*fleet.Device, 0, len(devices))
	for _, d := range devices {
		verdict := f.selectors.Match(ctx, d.Traits)
		if verdict.Err != nil {
			return nil, fmt.Errorf("a selector of %s fails: %w", f.origin, verdict.Err)
		}
		if verdict.Match {
			passed = append(passed, d)
		}
	}
	return passed, nil
}
