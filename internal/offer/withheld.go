package offer

import (
	"cmp"
	"slices"
)

// Withheld says why an offer is not for new claims while a PF's VFs change. It is empty for any other.
func (p *Plan) Withheld(o Offer) string {
	for _, m := range o.Members {
		if reason := p.in.Withheld[cmp.Or(m.Device.PF, m.Device.PCI.Address)]; reason != "" {
			return reason
		}
	}
	return ""
}

// withhold comes after pairing, so that the other GPUs keep their rails meanwhile.
func (p *Plan) withhold(offers []Offer) []Offer {
	return slices.DeleteFunc(offers, func(o Offer) bool {
		reason := p.Withheld(o)
		if reason == "" {
			return false
		}
		p.explain(o, reason)
		if o.Rail != nil {
			p.explainRail(o, reason)
		}
		return true
	})
}
