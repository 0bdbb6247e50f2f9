//go:build !linux

package survey

import "github.com/dra-rdma/dra-driver-rdma/internal/sriov"

// Ask has no kernel to ask here.
func Ask(*sriov.PF) {}

func permanentAddress(string) string { return "" }
