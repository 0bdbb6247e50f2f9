package nodereport

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Unlimited is the value of a limit that is not one.
const Unlimited uint64 = math.MaxUint64

// Container is what bears on RDMA in a container's configuration.
type Container struct {
	// ID is the runtime's.
	ID string `json:"id"`
	// Requests are those that CDI has injected, each as claim UID/request.
	Requests []string `json:"requests,omitempty"`
	// Nodes are in /dev/infiniband. A Major of 0 stands for unknown numbers.
	Nodes []inventory.CharDevice `json:"nodes,omitempty"`
	// HostDev is true if /dev/infiniband is mounted from the host, and so follows it.
	HostDev bool `json:"hostDev,omitempty"`
	// GPUs has N of each /dev/nvidiaN.
	GPUs []int64 `json:"gpus,omitempty"`
	// Env has only what Variables lets through.
	Env map[string]string `json:"env,omitempty"`
	// Memlock is the hard limit, or nil if the runtime tells of none.
	Memlock *uint64 `json:"memlock,omitempty"`
}

// variables is a list of names and not of prefixes, since an environment holds secrets.
var variables = []string{
	"RDMA_DEVICES", "RDMA_INTERFACES", "RDMA_GID_INDEX",
	"NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_IB_DISABLE", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ADDR_FAMILY",
	"UCX_NET_DEVICES", "UCX_IB_GID_INDEX", "UCX_IB_MLX5_DEVX", "UCX_IB_ROCE_SUBNETS", "UCX_IB_ROCE_REACHABILITY_MODE",
	"NVSHMEM_HCA_LIST", "NVSHMEM_IB_GID_INDEX",
	"FI_VERBS_DEVICE_NAME", "FI_VERBS_GID_IDX",
}

// maxValue is beyond the longest list of devices that any of the libraries reads. A longer value is left out.
const maxValue = 4096

// Variables picks, from NAME=value entries, those that choose an RDMA device or GID. It is nil if there are none.
func Variables(env []string) map[string]string {
	var picked map[string]string
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if i := slices.Index(variables, name); i >= 0 && len(value) <= maxValue {
			if picked == nil {
				picked = map[string]string{}
			}
			picked[variables[i]] = strings.Clone(value)
		}
	}
	return picked
}

// AddDevice records a device node, if it is one that matters.
func (c *Container) AddDevice(path string, major, minor int64) {
	if name, ok := strings.CutPrefix(path, "/dev/infiniband/"); ok {
		c.Nodes = append(c.Nodes, inventory.CharDevice{Name: name, Major: major, Minor: minor})
	} else if number, ok := strings.CutPrefix(path, "/dev/nvidia"); ok {
		if n, err := strconv.ParseInt(number, 10, 32); err == nil {
			c.GPUs = append(c.GPUs, n)
		}
	}
}

// Has tells whether the container has a node, under its present name and numbers.
func (c Container) Has(node *inventory.CharDevice) bool {
	return node != nil && (c.HostDev || slices.ContainsFunc(c.Nodes, func(d inventory.CharDevice) bool {
		return d == *node || d.Name == node.Name && d.Major == 0
	}))
}

func nvidiaMinor(root, address string) *int64 {
	information, _ := os.ReadFile(filepath.Join(root, "proc/driver/nvidia/gpus", address, "information")) // Other GPUs have none.
	for line := range strings.Lines(string(information)) {
		if value, ok := strings.CutPrefix(line, "Device Minor:"); ok {
			if minor, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32); err == nil {
				return &minor
			}
		}
	}
	return nil
}
