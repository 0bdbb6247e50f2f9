package inject_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// use is a claim with one request for mlx5_<n>.
func use(n int, grant policy.Grant, changes ...func(*prepared.Claim)) inject.Use {
	d := inventory.Device{ID: fmt.Sprintf("0000:%02x:00.0", n), Name: fmt.Sprint("mlx5_", n)}
	d.PCI = inventory.PCIFunction{Address: d.ID, Driver: "mlx5_core"}
	node := func(kind string, base int) prepared.CharDevice {
		return prepared.CharDevice{Name: fmt.Sprint(kind, n), Major: 231, Minor: int64(base + n)}
	}
	c := &prepared.Claim{
		UID: types.UID(fmt.Sprint("uid-", n)), Namespace: "ns", Name: "claim",
		Allocations: []prepared.Allocation{{Request: "nic/fast", Offer: offer.Offer{Members: []offer.Member{{Device: d, Grant: grant}}}}},
		Nodes: map[string]prepared.Nodes{d.ID: {
			Device: d.Name, Verbs: node("uverbs", 192), UMAD: []prepared.CharDevice{node("umad", 0)}, ISSM: []prepared.CharDevice{node("issm", 64)},
			RDMACM: &prepared.CharDevice{Name: "rdma_cm", Major: 10, Minor: 121},
		}},
	}
	for _, change := range changes {
		change(c)
	}
	return inject.Use{Claim: c, Request: "nic"}
}

func onRail(index int) func(*prepared.Claim) {
	return func(c *prepared.Claim) { c.Allocations[0].Offer.Rail = &offer.Rail{Index: index} }
}

func withGID(index int) func(*prepared.Claim) {
	return func(c *prepared.Claim) {
		c.Attachment = &prepared.Attachment{Ready: true, Sandbox: prepared.Sandbox{NetNS: "/run/netns/pod"}, Devices: []prepared.Device{{
			ID: c.Allocations[0].Offer.Members[0].Device.ID, Links: []prepared.Link{{Name: "if-" + string(c.UID), GIDIndex: &index}},
		}}}
	}
}

func TestSpec(t *testing.T) {
	for want, grant := range map[string]policy.Grant{
		"rdma_cm 666, uverbs1 666":                       {},
		"rdma_cm 666, umad1 600, uverbs1 666":            {UMAD: true},
		"issm1 600, rdma_cm 666, umad1 600, uverbs1 666": {UMAD: true, ISSM: true, Limits: &v1alpha1.Limits{}},
	} {
		u := use(1, grant, withGID(3))
		spec, err := inject.Spec(u.Claim, inject.Options{Hook: "/hook"})
		if err != nil {
			t.Fatal(err)
		}
		edits := spec.Devices[0].ContainerEdits
		var got []string
		for _, node := range edits.DeviceNodes {
			got = append(got, fmt.Sprintf("%s %o", strings.TrimPrefix(node.Path, "/dev/infiniband/"), *node.FileMode))
			if *node.UID != 0 {
				t.Errorf("%s is not root's", node.Path)
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("the nodes are %v, want %s", got, want)
		}
		if id := spec.Kind + "=" + spec.Devices[0].Name; id != inject.DeviceID(u.Claim.UID, "nic/fast") {
			t.Errorf("Prepare would not name %s", id)
		}
		if markers := inject.Markers(append(edits.Env, "DRA_RDMA_CLAIM_X=../y", "A=b")); !slices.Equal(markers, []inject.Marker{{Claim: "uid-1", Request: "nic"}}) {
			t.Errorf("the markers are %v", markers)
		}
		var expect guard.Expect
		if err := json.Unmarshal([]byte(edits.Hooks[0].Args[2]), &expect); err != nil || expect.NetNS != "/run/netns/pod" || (expect.RDMAMax != nil) != grant.ISSM {
			t.Errorf("the hook expects %+v, %v", expect, err)
		}
	}
}

func TestEnvironment(t *testing.T) {
	none := policy.Grant{}
	oldModule := func(c *prepared.Claim) { c.Allocations[0].Offer.Members[0].Device.DEVX = new(false) }
	quiet := func(c *prepared.Claim) { c.Allocations[0].Config.NoEnvironment = true }
	for name, tc := range map[string]struct {
		uses []inject.Use
		pod  []string
		// want has "" for a variable that must be absent.
		want map[string]string
	}{
		"rails come first and in order": {
			uses: []inject.Use{use(1, none), use(2, none, onRail(5)), use(10, none, onRail(4)), use(1, none)},
			want: map[string]string{"RDMA_DEVICES": "mlx5_10,mlx5_2,mlx5_1", "NCCL_IB_HCA": "=mlx5_10,mlx5_2,mlx5_1", "UCX_IB_MLX5_DEVX": ""},
		},
		"one GID index for all": {
			uses: []inject.Use{use(1, none, withGID(5)), use(2, none, withGID(5))},
			want: map[string]string{"NCCL_IB_GID_INDEX": "5", "UCX_IB_GID_INDEX": "5", "RDMA_INTERFACES": "if-uid-1,if-uid-2"},
		},
		"GID indexes differ":    {uses: []inject.Use{use(1, none, withGID(5)), use(2, none, withGID(7))}, want: map[string]string{"NCCL_IB_GID_INDEX": ""}},
		"one GID is the host's": {uses: []inject.Use{use(1, none, withGID(5)), use(2, none)}, want: map[string]string{"NCCL_IB_GID_INDEX": ""}},
		"no DEVX":               {uses: []inject.Use{use(1, none, oldModule)}, want: map[string]string{"UCX_IB_MLX5_DEVX": "no"}},
		"the pod's own values stand": {
			uses: []inject.Use{use(1, none, withGID(5), oldModule)}, pod: []string{"NCCL_IB_HCA=", "UCX_IB_MLX5_DEVX=yes", "UCX_IB_ROCE_SUBNETS=10.0.0.0/8"},
			want: map[string]string{"NCCL_IB_HCA": "", "UCX_IB_MLX5_DEVX": "", "UCX_IB_GID_INDEX": "", "NCCL_IB_GID_INDEX": "5"},
		},
		"turned off": {uses: []inject.Use{use(1, none, quiet), use(2, none)}, want: map[string]string{"RDMA_DEVICES": "mlx5_2"}},
	} {
		env := inject.Container(tc.uses, inject.Target{Env: tc.pod}).Env
		for variable, want := range tc.want {
			if env[variable] != want {
				t.Errorf("%s: %s is %q, want %q", name, variable, env[variable], want)
			}
		}
		slices.Reverse(tc.uses)
		if diff := cmp.Diff(env, inject.Container(tc.uses, inject.Target{Env: tc.pod}).Env); diff != "" {
			t.Errorf("%s depends on the order of the claims:\n%s", name, diff)
		}
	}
}

func TestTheLowestLimitHolds(t *testing.T) {
	setup := inject.Container([]inject.Use{
		use(1, policy.Grant{Memlock: new(int64(9)), Limits: &v1alpha1.Limits{HCAObjects: new(int32(5))}}),
		use(1, policy.Grant{Limits: &v1alpha1.Limits{HCAObjects: new(int32(8))}}),
		use(2, policy.Grant{Memlock: new(int64(4))}, func(c *prepared.Claim) { c.Allocations[0].Config.NoEnvironment = true }),
	}, inject.Target{})
	if *setup.Memlock != 4 || !slices.Equal(setup.RDMAMax, []string{"mlx5_1 hca_handle=max hca_object=5"}) {
		t.Errorf("memlock is %d and rdma.max %q", *setup.Memlock, setup.RDMAMax)
	}
}

func TestAForgedMarkerIsNotGenuine(t *testing.T) {
	u := use(1, policy.Grant{})
	has := func(minor int64) func(prepared.CharDevice) bool {
		return func(d prepared.CharDevice) bool { return d.Minor == minor }
	}
	if !u.Genuine(has(193)) || u.Genuine(has(194)) || (inject.Use{Claim: u.Claim, Request: "other"}).Genuine(has(193)) {
		t.Error("only the container with the request's uverbs node is genuine")
	}
}

func TestDevicePluginCompatibility(t *testing.T) {
	grant := policy.Grant{UMAD: true, DevicePlugin: &v1alpha1.DevicePlugin{
		ResourceName: "example.com/fast-net_a", SRIOV: true,
		AdditionalInfo: map[string]map[string]string{"*": {"a": "all", "b": "all"}, "0000:01:00.0": {"b": "one"}},
	}}
	const variable = "PCIDEVICE_EXAMPLE_COM_FAST-NET_A"
	if got := inject.Container([]inject.Use{use(2, grant), use(1, grant)}, inject.Target{}).Env[variable]; got != "0000:01:00.0,0000:02:00.0" {
		t.Errorf("%s is %q", variable, got)
	}
	want := `{"0000:01:00.0":{"extra":{"a":"all","b":"one"},"generic":{"deviceID":"0000:01:00.0"},"rdma":{"rdma_cm":"/dev/infiniband/rdma_cm",` +
		`"rdma_dev":"mlx5_1","umad":"/dev/infiniband/umad1","uverbs":"/dev/infiniband/uverbs1"}}}`
	if got := inject.Container([]inject.Use{use(1, grant)}, inject.Target{}).Env[variable+"_INFO"]; got != want {
		t.Errorf("the _INFO variable is %s", got)
	}
	want = `{"pci":{"pci-address":"0000:01:00.0","rdma-device":"mlx5_1"},"type":"pci","version":"1.1.0"}`
	if files := inject.DeviceInfo(use(1, grant).Claim); string(files["example.com-fast-net_a-0000:01:00.0-device.json"]) != want {
		t.Errorf("the device-info files are %s", files)
	}
}
