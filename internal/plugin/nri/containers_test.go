package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"
	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestContainersKeepOnlyWhatBearsOnRDMA(t *testing.T) {
	var c Containers
	c.synchronize([]*api.PodSandbox{{Id: "s", Uid: "pod"}}, []*api.Container{{
		Id: "main", PodSandboxId: "s",
		Env:     []string{"NCCL_IB_HCA=mlx5_0", "NCCL_SECRET=x", "PASSWORD=x", "DRA_RDMA_CLAIM_U_R=u/r"},
		Rlimits: []*api.POSIXRlimit{{Type: "RLIMIT_NOFILE", Hard: 1}, {Type: memlock, Hard: 2}},
		Mounts:  []*api.Mount{{Source: "/data", Destination: "/dev/infiniband"}},
		Linux: &api.LinuxContainer{Devices: []*api.LinuxDevice{
			{Path: "/dev/null"}, {Path: "/dev/nvidiactl"}, {Path: "/dev/nvidia3"}, {Path: "/dev/infiniband/uverbs0", Major: 231, Minor: 192},
		}},
	}})
	want := []nodereport.Container{{
		ID: "main", Requests: []string{"u/r"}, Env: map[string]string{"NCCL_IB_HCA": "mlx5_0"}, Memlock: new(uint64(2)),
		GPUs: []int64{3}, Nodes: []inventory.CharDevice{{Name: "uverbs0", Major: 231, Minor: 192}},
	}}
	if diff := cmp.Diff(want, c.Of("pod")); diff != "" {
		t.Error(diff)
	}
	c.remove("", "main")
	if len(c.byPod) > 0 {
		t.Errorf("left behind: %v", c.byPod)
	}
}
