package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

func (x *index) lacksClass(name string) bool {
	return x.classes[name] == nil && x.Unread[Classes] == ""
}

// meansRDMA guesses by its name what a class that does not exist was meant to be.
func meansRDMA(class string) bool {
	return strings.HasSuffix(class, v1alpha1.DriverName) || rdmaResource.MatchString(class) || oneSlipApart(class, v1alpha1.DriverName)
}

func classesOf(claim *resourceapi.ResourceClaim) []string {
	var classes []string
	for _, r := range claim.Spec.Devices.Requests {
		if r.Exactly != nil {
			classes = append(classes, r.Exactly.DeviceClassName)
		}
		for _, sub := range r.FirstAvailable {
			classes = append(classes, sub.DeviceClassName)
		}
	}
	return sorted(classes)
}

func (e checker) noClass(ctx context.Context, x *index, severity Severity, asker, class string) {
	fix := "Correct the name, or install the chart with deviceClasses.enabled. A claim cannot be edited, so recreate it."
	if !meansRDMA(class) {
		fix = "Correct the name, or install the driver that has this class. A claim cannot be edited, so recreate it."
	}
	e.find(severity, NoClass, fmt.Sprintf("%s names the DeviceClass %s, which does not exist", asker, class), fix,
		"classes for RDMA: "+list(where(slices.Sorted(maps.Keys(x.classes)), func(name string) bool { return x.ours(ctx, name) })))
}

// unusedClaims checks the classes of the claims that no pod has asked for yet.
func (e checker) unusedClaims(ctx context.Context, x *index) {
	used := map[*resourceapi.ResourceClaim]bool{}
	for i := range x.Pods {
		for _, pc := range x.claimsOf(&x.Pods[i]) {
			used[pc.claim] = true
		}
	}
	for i := range x.Claims {
		claim := &x.Claims[i]
		if used[claim] || claim.Status.Allocation != nil {
			continue
		}
		for _, class := range classesOf(claim) {
			if x.lacksClass(class) && meansRDMA(class) {
				e.of("ResourceClaim "+claim.Namespace+"/"+claim.Name).noClass(ctx, x, Warning, "the claim", class)
			}
		}
	}
}
