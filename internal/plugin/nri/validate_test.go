package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
)

func TestValidationIsAskedOnlyOfRuntimesThatKnowIt(t *testing.T) {
	for version, want := range map[string]bool{
		"": false, api.UnknownVersion: false, api.DevelVersion: false, "v0.8.0": false, "v0.9.0": false,
		"v0.10.0": true, "v0.12.3": true, "v0.12.1-0.20260101000000-0123456789ab": true, "v1.0.0": true,
	} {
		events := eventsFor("containerd", "", version)
		if !events.IsSet(api.Event_CREATE_CONTAINER) || events.IsSet(api.Event_VALIDATE_CONTAINER_ADJUSTMENT) != want {
			t.Errorf("with NRI %q the events are %s; want validation: %t", version, events.PrettyString(), want)
		}
	}
}

func TestValidationWhereTheRuntimeNamesNoNRIVersion(t *testing.T) {
	for runtime, want := range map[[2]string]bool{
		{"cri-o", "1.33.4"}: false, {"cri-o", "1.34.0"}: true, {"cri-o", "1.36.2"}: true, {"cri-o", "1.34.1-4.rhaos4.21.git0123456.el9"}: true,
		{"containerd", "2.0.5"}: false, {"containerd", "2.2.1"}: true, {"containerd", "v2.2.1"}: true, {"other", "9.9.9"}: false, {"cri-o", ""}: false,
	} {
		events := eventsFor(runtime[0], runtime[1], api.UnknownVersion)
		if events.IsSet(api.Event_VALIDATE_CONTAINER_ADJUSTMENT) != want {
			t.Errorf("with %s the events are %s; want validation: %t", runtime, events.PrettyString(), want)
		}
	}
}
