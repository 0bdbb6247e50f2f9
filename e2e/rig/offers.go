//go:build e2e

package rig

import (
	"cmp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Offer is an entry of a ResourceSlice, in a form that compares well.
type Offer struct {
	Pool, Name string
	// Attributes hold a string, an int or a bool. The driver's own have no domain.
	Attributes map[string]any
	// Shares is how many claims it can serve at once: its capacity, or else 1.
	Shares int
}

// Offers is a snapshot of what a node publishes, sorted by pool and name.
type Offers []Offer

// Where keeps the offers that have the given value.
func (o Offers) Where(attribute string, value any) Offers {
	return slices.DeleteFunc(slices.Clone(o), func(offer Offer) bool { return offer.Attributes[attribute] != value })
}

// On keeps the offers of one NIC.
func (o Offers) On(nic NIC) Offers { return o.Where(nic.attribute()) }

// Shares is how many claims the offers can serve together.
func (o Offers) Shares() (total int) {
	for _, offer := range o {
		total += offer.Shares
	}
	return total
}

// Slices lists the node's ResourceSlices of the driver.
func (n Node) Slices() []resourceapi.ResourceSlice {
	GinkgoHelper()
	var list resourceapi.ResourceSliceList
	Expect(Client.List(Ctx, &list, client.MatchingFields{"spec.nodeName": string(n), "spec.driver": Driver})).To(Succeed())
	return list.Items
}

// Offers returns what the node publishes now. It suits Eventually(node.Offers).
func (n Node) Offers() Offers {
	GinkgoHelper()
	offers := Offers{}
	for _, slice := range n.Slices() {
		for _, device := range slice.Spec.Devices {
			offers = append(offers, newOffer(slice.Spec.Pool.Name, device))
		}
	}
	slices.SortFunc(offers, func(a, b Offer) int { return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name)) })
	return offers
}

// RestoreOffers makes cleanup wait until every node offers what it does now, so
// that the next spec starts from a settled cluster. Call it before a change.
// If nodes are given, it waits only for those.
func RestoreOffers(nodes ...Node) {
	GinkgoHelper()
	if len(nodes) == 0 {
		nodes = Nodes
	}
	for _, node := range nodes {
		before := node.Offers()
		DeferCleanup(func() {
			Eventually(node.Offers).Should(BeComparableTo(before), "%s does not offer what it did before the spec", node)
		})
	}
}

func newOffer(pool string, device resourceapi.Device) Offer {
	offer := Offer{Pool: pool, Name: device.Name, Attributes: map[string]any{}, Shares: 1}
	for name, attribute := range device.Attributes {
		var value any
		switch {
		case attribute.StringValue != nil:
			value = *attribute.StringValue
		case attribute.IntValue != nil:
			value = int(*attribute.IntValue)
		case attribute.BoolValue != nil:
			value = *attribute.BoolValue
		default:
			value = attribute.String()
		}
		offer.Attributes[strings.TrimPrefix(string(name), Driver+"/")] = value
	}
	for name, capacity := range device.Capacity {
		if strings.TrimPrefix(string(name), Driver+"/") == "shares" {
			offer.Shares = int(capacity.Value.Value())
		}
	}
	return offer
}
