package claim

import (
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"sigs.k8s.io/json"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// configFor merges the DeviceConfigs of one request: those of its class first, so that the claim's win.
func configFor(configs []resourceapi.DeviceAllocationConfiguration, request string) (prepared.Config, error) {
	var merged prepared.Config
	for _, source := range []resourceapi.AllocationConfigSource{resourceapi.AllocationConfigSourceClass, resourceapi.AllocationConfigSourceClaim} {
		for _, c := range configs {
			applies := len(c.Requests) == 0 || slices.Contains(c.Requests, request) || slices.Contains(c.Requests, resourceclaim.BaseRequestRef(request))
			if c.Source != source || !applies || c.Opaque == nil || c.Opaque.Driver != v1alpha1.DriverName {
				continue
			}
			config, err := decodeConfig(c.Opaque.Parameters.Raw)
			if err != nil {
				where := "its DeviceClass"
				if source == resourceapi.AllocationConfigSourceClaim {
					where = "the claim"
				}
				return merged, fmt.Errorf("invalid DeviceConfig for request %s, in %s: %w", request, where, err)
			}
			if config.InterfaceName != "" {
				merged.InterfaceName = config.InterfaceName
			}
			if config.AttachInterface != nil {
				merged.NoInterface = !*config.AttachInterface
			}
			if config.Environment != nil {
				merged.NoEnvironment = !*config.Environment
			}
		}
	}
	return merged, nil
}

func decodeConfig(raw []byte) (*v1alpha1.DeviceConfig, error) {
	var config v1alpha1.DeviceConfig
	strict, err := json.UnmarshalStrict(raw, &config)
	if err != nil {
		return nil, err
	}
	if len(strict) > 0 {
		return nil, fmt.Errorf("%w; it has interfaceName, attachInterface and environment, and all else belongs in an RDMAPolicy", errors.Join(strict...))
	}
	return &config, config.Validate()
}
