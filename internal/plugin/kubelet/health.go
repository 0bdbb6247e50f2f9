package kubelet

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/dra-rdma/dra-driver-rdma/internal/claim"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// healthResend is well within the 30 s after which kubelet forgets a device's health.
const healthResend = 20 * time.Second

// WatchHealthStatus reports only what claims hold, and only what is news, since kubelet writes each report to disk.
func (a *Adapter) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	if _, err := a.options.Snapshots.Await(ctx); err != nil {
		return err
	}
	var sent *kubeletplugin.DeviceHealthReport
	var resend <-chan time.Time
	for {
		snapshot, waitsChanged := a.options.Snapshots.Latest(), a.options.Waits.Changed()
		claims, err := a.options.Claims()
		if err != nil {
			return err
		}
		report := health(snapshot.Plan, claims.Holders(), a.options.Waits)
		if !reflect.DeepEqual(sent, &report) {
			select {
			case reports <- report:
				sent, resend = &report, time.After(healthResend)
			case <-ctx.Done():
			}
		}
		select {
		case <-snapshot.Replaced():
		case <-a.claimsChanged:
		case <-waitsChanged:
		case <-resend:
			sent = nil
		case <-ctx.Done():
			return nil
		}
	}
}

// health gives a healthy device a message while a claim on it has no CDI spec. When a message changes, kubelet syncs the
// device's pods at once, and so does not wait out its back-off after a container that could not be created.
func health(plan *offer.Plan, claims []*prepared.Claim, waits *claim.Waits) kubeletplugin.DeviceHealthReport {
	waiting := map[string]int{}
	for _, c := range claims {
		for _, a := range c.Allocations {
			if waits.Has(c.UID, claim.SpecMissing) {
				waiting[a.Offer.Name()]++
			}
		}
	}
	var report kubeletplugin.DeviceHealthReport
	listed := map[string]bool{}
	for _, c := range claims {
		for _, a := range c.Allocations {
			name := a.Offer.Name()
			if listed[name] {
				continue
			}
			listed[name] = true
			device := kubeletplugin.DeviceHealth{PoolName: a.Pool, DeviceName: name, Health: kubeletplugin.HealthStatusHealthy, Message: plan.Fault(a.Offer)}
			if device.Message != "" {
				device.Health = kubeletplugin.HealthStatusUnhealthy
			} else if waiting[name] > 0 {
				device.Message = fmt.Sprintf("claims that are being set up: %d", waiting[name])
			}
			report.Devices = append(report.Devices, device)
		}
	}
	return report
}
