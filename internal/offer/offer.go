// Package offer turns a host's inventory, its policy and what claims hold into offers, and those into
// ResourceSlices. It is pure.
package offer

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Offer is one entry of a ResourceSlice.
type Offer struct {
	// Base is the name without a slot number. It changes when the offer's meaning does.
	Base string
	// Slot numbers the copies of a shared offer on a cluster without consumable capacity. Otherwise it is -1.
	Slot int
	// Capacity is the number of shares of a consumable offer. It is 0 for an offer that one claim takes whole.
	Capacity int
	// Group tells the node's ResourceSlice pools apart. It is empty for the main one.
	Group   string
	Type    string
	Members []Member
	Rail    *Rail
	// Followed has the rails of a ticket, in rail order. Members then has their devices.
	Followed []Followed

	// Retired is true for an offer that is published only because a claim still holds it.
	Retired bool
}

// Member is one device of an offer.
type Member struct {
	Device inventory.Device
	Grant  policy.Grant
}

// Rail ties an offer to a GPU.
type Rail struct {
	Index int
	// Count is the number of GPUs on the host, with or without a rail.
	Count    int
	GPU      string
	Distance string
}

// Name is the device name that the scheduler sees.
func (o Offer) Name() string {
	if o.Slot < 0 {
		return o.Base
	}
	return o.Base + "-" + strconv.Itoa(o.Slot)
}

// Dedicated tells whether the offer has a device that one claim gets to itself.
func (o Offer) Dedicated() bool {
	return slices.ContainsFunc(o.Members, func(m Member) bool { return m.Grant.Dedicated() })
}

// Access is the value of the access attribute: the weakest that any member has.
func (o Offer) Access() string {
	access := v1alpha1.Isolated
	for _, m := range o.Members {
		if !m.Grant.Dedicated() {
			return string(v1alpha1.AccessShared)
		}
		if !m.Grant.Isolated {
			access = string(v1alpha1.AccessDedicated)
		}
	}
	return access
}

// Excludes returns a device that both offers have, and that one of them needs to itself.
func (o Offer) Excludes(other Offer) (inventory.Device, bool) {
	for _, a := range o.Members {
		for _, b := range other.Members {
			if a.Device.ID == b.Device.ID && (a.Grant.Dedicated() || b.Grant.Dedicated()) {
				return a.Device, true
			}
		}
	}
	return inventory.Device{}, false
}

func newOffer(kind, label, group string, members []Member, rail *Rail) Offer {
	o := Offer{Slot: -1, Group: group, Type: kind, Members: members, Rail: rail}
	meaning := []any{kind, label}
	if rail != nil {
		meaning = append(meaning, rail.GPU)
	}
	for _, m := range members {
		meaning = append(meaning, m.Device.ID, m.Grant.Meaning())
	}
	encoded, _ := json.Marshal(meaning) // Strings, numbers and JSON that has been parsed before: it cannot fail.
	o.Base = dnsLabel(label, 48) + "-" + digest(encoded)
	return o
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

func dnsLabel(text string, limit int) string {
	label := notInLabel.ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(label[:min(len(label), limit)], "-")
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:4])
}
