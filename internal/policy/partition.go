package policy

import (
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// limitedDefault is limited membership of the default partition. A subnet manager gives it to every port.
const limitedDefault = "7fff"

// partition drops a pkey's top bit, which tells full from limited membership.
func partition(pkey v1alpha1.HexID) string { return fmt.Sprintf("%04x", hexValue(pkey)&0x7fff) }

// partitionsOf lists what pkeys can match on a port. The key that every port has tells none apart, so it counts only
// where programs use it by default, at index 0.
func partitionsOf(port inventory.Port) []string {
	var found []string
	if port.PKey != "" {
		found = append(found, partition(v1alpha1.HexID(port.PKey)))
	}
	for _, key := range port.PKeys {
		if key != limitedDefault {
			found = append(found, partition(v1alpha1.HexID(key)))
		}
	}
	return found
}

// TableKnown is false for a port from the record of a plugin that read only index 0 of its partition table.
func TableKnown(port inventory.Port) bool {
	return len(port.PKeys) > 0 || port.PKey != "" && hexValue(v1alpha1.HexID(port.PKey))&0x7fff == 0
}

// lacksPartition tells whether an IPoIB child with this key would never get carrier. Key 0 is the parent's. Until a
// port is active, its table may not be the subnet manager's, and its offer is unhealthy in any case.
func lacksPartition(port inventory.Port, pkey uint16) bool {
	if pkey == 0 || port.State != inventory.Active || !TableKnown(port) {
		return false
	}
	return !slices.ContainsFunc(port.PKeys, func(key string) bool { return hexValue(v1alpha1.HexID(key))&0x7fff == uint64(pkey&0x7fff) })
}
