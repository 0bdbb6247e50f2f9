package v1alpha1

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// What a ResourceClaim can hold.
const (
	claimListLimit = 32
	claimTextLimit = 10 << 10
)

// Validate returns an error that names up to 20 bad fields. It does not compile selectors.
func (s *AffinityClaimTemplateSpec) Validate() error {
	var found problems
	spec := field.NewPath("spec")
	found.number(spec.Child("count"), s.Count, 1, claimListLimit)
	configs := 0
	if gpu, path := s.GPU, spec.Child("gpu"); gpu != nil {
		if s.Count > claimListLimit/2 && s.Count <= claimListLimit {
			found.add(field.Invalid(spec.Child("count"), s.Count,
				"is at most 16 with GPUs: a claim holds 32 devices, and each GPU comes with a rail"))
		}
		found.className(path.Child("deviceClassName"), gpu.DeviceClassName)
		found.selectors(path.Child("selectors"), gpu.Selectors, claimListLimit)
		found.claimConfigs(path.Child("config"), gpu.Config, claimListLimit)
		configs = min(len(gpu.Config), claimListLimit)
	}
	rdma, path := s.RDMA, spec.Child("rdma")
	if rdma.DeviceClassName != "" {
		found.className(path.Child("deviceClassName"), rdma.DeviceClassName)
	}
	if rdma.MaxDistance != "" {
		oneOf(&found, path.Child("maxDistance"), rdma.MaxDistance, "switch", "root", "numa", "system")
	}
	rails := path.Child("rails")
	if len(rdma.Rails) > 0 && found.fits(rails, len(rdma.Rails), claimListLimit) {
		if len(rdma.Rails) != int(s.Count) {
			found.add(field.Invalid(rails, rdma.Rails, "must name exactly count rails"))
		}
		for i, rail := range rdma.Rails {
			found.number(rails.Index(i), rail, 0, 1023)
			if slices.Contains(rdma.Rails[:i], rail) {
				found.add(field.Duplicate(rails.Index(i), rail))
			}
		}
	}
	found.selectors(path.Child("selectors"), rdma.Selectors, claimListLimit-1)
	found.claimConfigs(path.Child("config"), rdma.Config, claimListLimit-configs)
	return found.ToAggregate()
}

func (p *problems) className(path *field.Path, name string) {
	if name == "" {
		p.add(field.Required(path, "name a DeviceClass, such as gpu.nvidia.com"))
	} else if len(validation.IsDNS1123Subdomain(name)) > 0 {
		p.add(field.Invalid(path, name, "must be the name of a DeviceClass: lower-case letters, digits, hyphens and dots"))
	}
}

func (p *problems) selectors(path *field.Path, selectors []Selector, limit int) {
	if !p.fits(path, len(selectors), limit) {
		return
	}
	for i, s := range selectors {
		if at := path.Index(i).Child("cel", "expression"); s.CEL.Expression == "" {
			p.add(field.Required(at, ""))
		} else if len(s.CEL.Expression) > claimTextLimit {
			p.add(field.TooLong(at, "", claimTextLimit))
		}
	}
}

func (p *problems) claimConfigs(path *field.Path, configs []ClaimConfig, limit int) {
	if !p.fits(path, len(configs), limit) {
		return
	}
	for i, c := range configs {
		at := path.Index(i).Child("opaque")
		if c.Opaque.Driver == "" {
			p.add(field.Required(at.Child("driver"), ""))
		}
		var object map[string]json.RawMessage
		if raw := c.Opaque.Parameters.Raw; len(raw) > claimTextLimit {
			p.add(field.TooLong(at.Child("parameters"), "", claimTextLimit))
		} else if json.Unmarshal(raw, &object) != nil || object == nil {
			p.add(field.Required(at.Child("parameters"), "must be an object"))
		}
	}
}
