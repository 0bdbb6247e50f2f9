package checkpoint

import "github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"

// Policy is the last good RDMAPolicy. Without a name it stands for the defaults.
type Policy struct {
	Name string                  `json:"name,omitempty"`
	Spec v1alpha1.RDMAPolicySpec `json:"spec"`
}
