package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (p *problems) virtualFunctions(path *field.Path, v *VirtualFunctions) {
	p.number(path.Child("count"), v.Count, 1, 256)
	path = path.Child("match")
	p.match(path, &v.Match)
	if equality.Semantic.DeepEqual(v.Match, Match{}) {
		p.add(field.Required(path, "say which PFs get VFs, for example with netdevs or vendors"))
	}
	if len(v.Match.PFNames) > 0 {
		p.add(field.Forbidden(path.Child("pfNames"), "matches VFs: name the PFs in netdevs"))
	}
	if len(v.Match.PFAddresses) > 0 {
		p.add(field.Forbidden(path.Child("pfAddresses"), "matches VFs: name the PFs in pciAddresses"))
	}
	if v.Match.VFRange != "" {
		p.add(field.Forbidden(path.Child("vfRange"), "matches VFs: move it to a rule"))
	}
}
