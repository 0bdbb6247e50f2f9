package inject_test

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func member(change func(*inventory.Device)) func(*prepared.Claim) {
	return func(c *prepared.Claim) { change(&c.Allocations[0].Offer.Members[0].Device) }
}

// roce gives the device a RoCE port for each address of the host. An empty one is a port without an address.
func roce(addresses ...string) func(*prepared.Claim) {
	return member(func(d *inventory.Device) {
		for i, text := range addresses {
			port := inventory.Port{Number: i + 1, LinkLayer: inventory.Ethernet, State: inventory.Active}
			if text != "" {
				port.GIDs = []inventory.GID{{Index: 3, Address: netip.MustParseAddr(text), Kind: inventory.Routable, RoCEVersion: 2}}
			}
			d.Ports = append(d.Ports, port)
		}
	})
}

func own(index int, prefixes ...string) func(*prepared.Claim) {
	return func(c *prepared.Claim) {
		withGID(index)(c)
		link := &c.Attachment.Devices[0].Links[0]
		for _, prefix := range prefixes {
			link.Addresses = append(link.Addresses, netip.MustParsePrefix(prefix))
		}
	}
}

func fromCNI(c *prepared.Claim) {
	d := &c.Attachment.Devices[0]
	d.Links, d.External = nil, d.Links
}

// inBond makes the device a leg of one bond, on which the pod's interface has the index interfaceIndex.
func inBond(interfaceIndex int) func(*prepared.Claim) {
	return func(c *prepared.Claim) {
		c.Allocations[0].Offer.Members[0].Device.Bond = "bond0"
		c.Attachment.Devices[0].Links[0].Index = interfaceIndex
	}
}

func named(name string) func(*prepared.Claim) {
	return func(c *prepared.Claim) {
		for id, nodes := range c.Nodes {
			nodes.Device = name
			c.Nodes[id] = nodes
		}
	}
}

func TestLibraries(t *testing.T) {
	none, macvlan := policy.Grant{}, policy.Grant{Interface: policy.Interface{Mode: v1alpha1.InterfaceMacvlan}}
	moved := policy.Grant{Access: v1alpha1.AccessDedicated, Interface: policy.Interface{Mode: v1alpha1.InterfaceMove}}
	leased := policy.Grant{Interface: policy.Interface{Mode: v1alpha1.InterfaceMacvlan, IPAM: []byte("{}")}}
	infiniBand := use(3, none, member(func(d *inventory.Device) { d.Ports = []inventory.Port{{LinkLayer: inventory.InfiniBand}} }))
	plain := use(1, none, roce("10.0.0.1"))
	first := use(1, macvlan, roce("10.0.0.1"), own(5, "10.0.4.2/16"))
	alike := []inject.Use{first, use(2, macvlan, roce("10.0.0.2"), own(5, "10.0.4.9/16"))}
	unlike := []inject.Use{first, use(2, macvlan, roce("10.0.0.2"), own(7, "10.0.4.9/16", "fd00::9/64"))}
	broadcom := use(1, none, roce("10.0.0.1"), member(func(d *inventory.Device) { d.PCI.Driver = "bnxt_en" }))
	const (
		anyPeer   = "UCX_IB_ROCE_REACHABILITY_MODE=all"
		fi        = "FI_VERBS_GID_IDX=5 "
		nccl      = "NCCL_IB_GID_INDEX=5 "
		nvshmem   = "NVSHMEM_IB_GID_INDEX=5 "
		indexes   = fi + nccl + nvshmem + "RDMA_GID_INDEX=5 "
		refused   = "refused "
		addresses = "UCX_IB_ROCE_SUBNETS=10.0.4.2/32,10.0.4.9/32,fd00::9/128"
	)
	one := func(u inject.Use) []inject.Use { return []inject.Use{u} }
	env := func(entries ...string) inject.Target { return inject.Target{Env: entries} }
	for name, tc := range map[string]struct {
		uses   []inject.Use
		target inject.Target
		want   string
	}{
		"the host's GID":         {uses: one(plain), want: anyPeer},
		"the host's network":     {uses: one(use(1, macvlan, roce("10.0.0.1"))), target: inject.Target{HostNetwork: true}},
		"InfiniBand":             {uses: one(use(1, none, member(func(d *inventory.Device) { d.Ports = []inventory.Port{{LinkLayer: inventory.InfiniBand}} })))},
		"iWARP":                  {uses: one(use(1, none, roce("10.0.0.1"), member(func(d *inventory.Device) { d.IWARP = true })))},
		"the pod's reachability": {uses: one(plain), target: env("UCX_RC_ROCE_LOCAL_SUBNET=y")},
		"one index":              {uses: alike, want: indexes + "UCX_IB_GID_INDEX=5"},
		"an interface from CNI":  {uses: one(use(1, none, roce(""), own(5, "10.0.4.2/16"), fromCNI)), want: indexes + "UCX_IB_GID_INDEX=5"},
		"an index beyond libfabric": {uses: one(use(1, macvlan, roce(""), own(256, "10.0.4.2/16"))),
			want: "NCCL_IB_GID_INDEX=256 NVSHMEM_IB_GID_INDEX=256 RDMA_GID_INDEX=256 UCX_IB_GID_INDEX=256"},
		"the pod's subnets":           {uses: alike, target: env("UCX_RC_VERBS_ROCE_SUBNETS=10.0.0.0/8"), want: indexes},
		"the pod's NVSHMEM range":     {uses: alike, target: env("NVSHMEM_IB_ADDR_RANGE=10.0.0.0/8"), want: fi + nccl + "RDMA_GID_INDEX=5 UCX_IB_GID_INDEX=5"},
		"the pod's RoCE versions":     {uses: alike, target: env("NCCL_IB_ROCE_VERSION_NUM=1", "NVSHMEM_IB_ROCE_VERSION_NUM=2"), want: fi + nvshmem + "RDMA_GID_INDEX=5 UCX_IB_GID_INDEX=5"},
		"two indexes":                 {uses: unlike, want: refused + addresses},
		"two indexes, and UCX's":      {uses: unlike, target: env("UCX_IB_GID_INDEX=3"), want: refused},
		"two indexes, and its family": {uses: unlike, target: env("NCCL_IB_ADDR_FAMILY=AF_INET6", "NVSHMEM_IB_GID_INDEX=3"), want: addresses},
		"two VFs with only IPv6": {uses: []inject.Use{use(1, moved, roce(""), own(5, "fd00::2/64")), use(2, moved, roce(""), own(7, "fd00::3/64"))},
			want: "NCCL_IB_ADDR_FAMILY=AF_INET6 NVSHMEM_IB_ADDR_FAMILY=AF_INET6 UCX_IB_ROCE_SUBNETS=fd00::2/128,fd00::3/128"},
		"its own GID and the host's": {uses: []inject.Use{first, use(2, none, roce("10.0.4.9"))},
			want: refused + anyPeer + " UCX_IB_ROCE_SUBNETS=10.0.4.2/32,10.0.4.9/32"},
		"its own GID and none": {uses: []inject.Use{first, use(2, none, roce(""))}, want: refused + anyPeer + " UCX_IB_ROCE_SUBNETS=10.0.4.2/32,fe80::/64"},
		"a VF and the host's GID": {uses: []inject.Use{use(1, moved, roce(""), own(5, "10.0.4.2/16")), use(2, none, roce("10.0.4.9"))},
			want: anyPeer + " UCX_IB_ROCE_SUBNETS=10.0.4.2/32,10.0.4.9/32"},
		"InfiniBand and one RoCE device": {uses: []inject.Use{first, infiniBand},
			want: "NCCL_IB_ADDR_RANGE=10.0.4.2/32 NVSHMEM_IB_ADDR_RANGE=10.0.4.2/32 UCX_IB_ROCE_SUBNETS=10.0.4.2/32"},
		"InfiniBand and two RoCE devices": {uses: append(slices.Clone(alike), infiniBand),
			want: nccl + nvshmem + "UCX_IB_ROCE_SUBNETS=10.0.4.2/32,10.0.4.9/32"},
		"InfiniBand and an address from IPAM": {uses: []inject.Use{use(1, macvlan, roce("10.0.0.1"), withGID(5)), infiniBand}, want: "deferred"},
		"both legs of a bond": {uses: []inject.Use{use(1, macvlan, roce(""), own(5, "10.0.4.2/16"), inBond(1)), use(2, macvlan, roce(""), own(7, "10.0.4.9/16"), inBond(2))},
			want: indexes + "UCX_IB_GID_INDEX=5"},
		"the host's GIDs among neighbours'": {uses: []inject.Use{use(1, leased, roce("10.0.0.1")), use(2, leased, roce("10.0.0.2"))},
			want: "NCCL_IB_GID_INDEX=3 NVSHMEM_IB_GID_INDEX=3 " + anyPeer + " UCX_IB_ROCE_SUBNETS=10.0.0.1/32,10.0.0.2/32"},
		"only neighbours' GIDs": {uses: one(use(1, leased, roce(""))), want: refused + anyPeer},
		"the host's GID among neighbours'": {uses: one(use(1, macvlan, roce("10.0.0.1"))),
			want: "NCCL_IB_ADDR_RANGE=10.0.0.1/32 NVSHMEM_IB_ADDR_RANGE=10.0.0.1/32 " + anyPeer + " UCX_IB_ROCE_SUBNETS=10.0.0.1/32"},
		"another vendor":              {uses: one(broadcom), want: "OMPI_MCA_opal_common_ucx_devices=any " + anyPeer},
		"the pod's Open MPI settings": {uses: one(broadcom), target: env("OMPI_MCA_pml_ucx_devices=mlx*"), want: anyPeer},
		"names from udev":             {uses: []inject.Use{use(1, none, named("ibp24s0")), use(2, none, named("ibp64s0"))}, want: "NVSHMEM_HCA_PREFIX=ibp"},
		"a topology":                  {uses: one(use(1, none)), target: inject.Target{Mounts: []string{inject.TopologyPath}}, want: "NCCL_TOPO_FILE=" + inject.TopologyPath},
		"the pod's topology":          {uses: one(use(1, none)), target: inject.Target{Mounts: []string{inject.TopologyPath, "/run/nvidia-topologyd/"}}},
	} {
		setup := inject.Container(tc.uses, tc.target)
		set := setup.Env
		var got []string
		if setup.Err != nil {
			got = append(got, "refused")
		}
		for _, variable := range slices.Sorted(maps.Keys(set)) {
			if !slices.Contains([]string{"RDMA_DEVICES", "RDMA_INTERFACES", "NCCL_IB_HCA"}, variable) && !strings.HasSuffix(variable, "_IFNAME") {
				got = append(got, variable+"="+set[variable])
			}
		}
		if errors.Is(setup.Err, inject.ErrAddressUnknown) {
			got = []string{"deferred"}
		}
		if !slices.Equal(got, strings.Fields(tc.want)) {
			t.Errorf("%s:\n got %s\nwant %s", name, strings.Join(got, " "), tc.want)
		}
	}
}

func TestRulingOutAnMPIComponentIsNoChoiceAgainstUCX(t *testing.T) {
	broadcom := use(1, policy.Grant{}, roce("10.0.0.1"), member(func(d *inventory.Device) { d.PCI.Driver = "bnxt_en" }))
	for setting, want := range map[string]string{"OMPI_MCA_btl=^openib": "any", "OMPI_MCA_btl=tcp,self": ""} {
		env := inject.Container([]inject.Use{broadcom}, inject.Target{Env: []string{setting}}).Env
		if got := env["OMPI_MCA_opal_common_ucx_devices"]; got != want {
			t.Errorf("beside %s it is %q, want %q", setting, got, want)
		}
	}
}

// UCX does not start if it sees a port that has no GID in the list.
func TestUCXsSubnetsCoverEveryDeviceAsItIsNow(t *testing.T) {
	child := policy.Grant{Interface: policy.Interface{Mode: v1alpha1.InterfaceMacvlan}}
	withInterface, onHost := use(1, child, roce("10.1.0.1"), own(5, "10.1.4.2/16")), use(2, policy.Grant{}, roce("10.2.0.1"))
	readdressed := use(2, policy.Grant{}, roce("10.2.0.9")).Claim.Members()[0].Device
	onHost.Plan = offer.Build(offer.Input{Host: &inventory.Host{Devices: []inventory.Device{readdressed}}})
	silent := use(3, policy.Grant{}, roce("10.3.0.1"), func(c *prepared.Claim) { c.Allocations[0].Config.NoEnvironment = true })
	env := inject.Container([]inject.Use{withInterface, onHost, silent}, inject.Target{}).Env
	if got := env["UCX_IB_ROCE_SUBNETS"]; got != "10.1.4.2/32,10.2.0.9/32,fe80::/64" {
		t.Errorf("got %q", got)
	}
}

func TestContainerBootstrapsOverThePodNetwork(t *testing.T) {
	vlan, external := policy.Grant{Interface: policy.Interface{Mode: v1alpha1.InterfaceVLAN}}, policy.Grant{Interface: policy.Interface{Mode: v1alpha1.InterfaceExternal}}
	two := []inject.Use{use(1, vlan, withGID(5)), use(2, vlan, withGID(5))}
	const exclusion = "^=lo,if-uid-1,if-uid-2"
	for name, tc := range map[string]struct {
		uses                  []inject.Use
		env                   string
		wantNCCL, wantNVSHMEM string
	}{
		"two interfaces":        {uses: two, wantNCCL: exclusion, wantNVSHMEM: exclusion},
		"the pod's interface":   {uses: two, env: "NCCL_SOCKET_IFNAME=rdma0", wantNVSHMEM: exclusion},
		"the pod's first rank":  {uses: two, env: "NCCL_COMM_ID=10.0.0.1:1", wantNVSHMEM: exclusion},
		"no interface":          {uses: []inject.Use{use(1, policy.Grant{})}},
		"an interface from CNI": {uses: []inject.Use{use(1, external, withGID(5), fromCNI)}},
	} {
		env := inject.Container(tc.uses, inject.Target{Env: []string{tc.env}}).Essential()
		if nccl, nvshmem := env["NCCL_SOCKET_IFNAME"], env["NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"]; nccl != tc.wantNCCL || nvshmem != tc.wantNVSHMEM {
			t.Errorf("%s: got %q and %q, want %q and %q", name, nccl, nvshmem, tc.wantNCCL, tc.wantNVSHMEM)
		}
	}
}
