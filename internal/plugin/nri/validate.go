package nri

import (
	"context"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/util/version"
)

// Configure asks for validation only where the runtime knows it. An older one would refuse the whole plugin.
func (h *handlers) Configure(_ context.Context, _, runtime, runtimeVersion string) (api.EventMask, error) {
	return eventsFor(runtime, runtimeVersion, h.stub.RuntimeNRIVersion()), nil
}

// eventsFor takes the version that the runtime reports for its NRI library.
func eventsFor(runtime, runtimeVersion, reported string) api.EventMask {
	var events api.EventMask
	events.Set(api.Event_RUN_POD_SANDBOX, api.Event_STOP_POD_SANDBOX, api.Event_REMOVE_POD_SANDBOX,
		api.Event_CREATE_CONTAINER, api.Event_POST_START_CONTAINER, api.Event_REMOVE_CONTAINER)
	if slices.Contains([]string{"", api.UnknownVersion, api.DevelVersion}, reported) {
		// Before 0.12, NRI sends no version. The stub infers it only from a runtime's that starts with v, as CRI-O's does not.
		reported, _ = api.InferVersionFromRuntime(runtime, "v"+strings.TrimPrefix(runtimeVersion, "v"))
	}
	nri, err := version.ParseGeneric(reported)
	if err == nil && nri.AtLeast(version.MajorMinor(0, 10)) {
		events.Set(api.Event_VALIDATE_CONTAINER_ADJUSTMENT)
	}
	return events
}

// ValidateContainerAdjustment accepts every container: all that matters is whether the call gets through. A runtime
// that gives up on CreateContainer drops the plugin and carries on without the variables. It then cannot reach its
// validator, so it creates no container, and kubelet tries again whatever the restart policy. That serves NRI
// 0.10 to 0.12.3. Later ones skip a validator that they have dropped, and have the failure policy instead.
func (*handlers) ValidateContainerAdjustment(context.Context, *api.ValidateContainerAdjustmentRequest) error {
	return nil
}
