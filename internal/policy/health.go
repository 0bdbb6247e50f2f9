package policy

import (
	"time"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const defaultHealthWindow = 30 * time.Minute

// DegradedIsUnhealthy tells whether new claims are kept off a degraded NIC.
func (p *Policy) DegradedIsUnhealthy() bool { return p.health.Degraded == v1alpha1.DegradedUnhealthy }

// HealthWindow is the time over which a link's flaps and errors are judged.
func (p *Policy) HealthWindow() time.Duration {
	if p.health.WindowSeconds == nil {
		return defaultHealthWindow
	}
	return time.Duration(*p.health.WindowSeconds) * time.Second
}

// ExpectedRate is the expectedRateGbps of a device's rule, or 0. It is no part of a Grant, since it gives a claim
// nothing and so must not rename an offer.
func (p *Policy) ExpectedRate(d inventory.Device) int {
	for _, r := range p.rulesFor(d) {
		if r.ExpectedRateGbps != nil {
			return int(*r.ExpectedRateGbps)
		}
	}
	return 0
}
