package inject_test

import (
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestTheTrafficClassIsSetWhereAllDevicesAgree(t *testing.T) {
	class := func(n int, value int32) inject.Use {
		return use(n, policy.Grant{TrafficClass: &value}, roce("10.0.0.1"))
	}
	infiniBand := use(2, policy.Grant{TrafficClass: new(int32(106))}, member(func(d *inventory.Device) {
		d.Ports = []inventory.Port{{Number: 1, LinkLayer: inventory.InfiniBand, State: inventory.Active}}
	}))
	for name, c := range map[string]struct {
		uses []inject.Use
		want string
	}{
		"the same":          {[]inject.Use{class(1, 106), class(2, 106)}, "106"},
		"zero":              {[]inject.Use{class(1, 0)}, "0"},
		"different":         {[]inject.Use{class(1, 106), class(2, 162)}, ""},
		"one has none":      {[]inject.Use{class(1, 106), use(2, policy.Grant{}, roce("10.0.0.2"))}, "106"},
		"beside InfiniBand": {[]inject.Use{class(1, 106), infiniBand}, ""},
	} {
		env := inject.Container(c.uses, inject.Target{}).Env
		for _, variable := range []string{"RDMA_TRAFFIC_CLASS", "NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS"} {
			if env[variable] != c.want {
				t.Errorf("%s: %s is %q, want %q", name, variable, env[variable], c.want)
			}
		}
	}
	env := inject.Container([]inject.Use{class(1, 106)}, inject.Target{Env: []string{"NCCL_IB_TC=41"}}).Env
	if env["NCCL_IB_TC"] != "" || env["UCX_IB_TRAFFIC_CLASS"] != "106" {
		t.Errorf("beside the pod's own NCCL_IB_TC: %v", env)
	}
}
