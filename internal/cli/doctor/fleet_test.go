package doctor_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/nodereport"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

// clusterOf has the nodes a, b, c and so on, each with a plugin that has reported. Each has the label name, and the
// subnet of a host's address is its /24.
func clusterOf(t *testing.T, machines []*testhost.Machine, policies ...string) *doctor.Cluster {
	t.Helper()
	c := &doctor.Cluster{Reports: map[string]*nodereport.Node{}, Unread: map[string]string{doctor.Slices: "left out"}}
	var decoded []*v1alpha1.RDMAPolicy
	for _, text := range policies {
		var object unstructured.Unstructured
		succeed(t, yaml.Unmarshal([]byte("{apiVersion: dra.rdma/v1alpha1, kind: RDMAPolicy, "+text+"}"), &object.Object))
		p, err := policy.Decode(&object)
		succeed(t, err)
		c.Policies, decoded = append(c.Policies, object), append(decoded, p)
	}
	for i, m := range machines {
		name := string(rune('a' + i))
		labels := map[string]string{"name": name}
		chosen, err := policy.Compile(policy.Select(decoded, labels))
		succeed(t, err)
		host := testhost.Write(t, m)
		in := offer.Input{Node: name, Host: host.Scan(), Policy: chosen, Subnets: map[netip.Addr]string{}}
		for _, d := range in.Host.Devices {
			port, _ := d.BestPort()
			gid, _ := port.BestGID()
			in.Subnets[gid.Address] = netip.PrefixFrom(gid.Address, 24).Masked().String()
		}
		wire, err := json.Marshal(nodereport.FromPlan(host.Root, offer.Build(in), nil))
		succeed(t, err)
		c.Reports[name] = &nodereport.Node{}
		succeed(t, json.Unmarshal(wire, c.Reports[name]))
		c.Nodes = append(c.Nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
		c.Plugins = append(c.Plugins, corev1.Pod{Spec: corev1.PodSpec{NodeName: name},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}})
	}
	return c
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type change func(*testhost.Machine)

// built makes a machine, and changes it in order.
func built(model func() *testhost.Machine, changes ...change) *testhost.Machine {
	m := model()
	if m.Files == nil {
		m.Files = map[string]string{}
	}
	for _, apply := range changes {
		apply(m)
	}
	return m
}

func mtu(address, value string) change {
	return func(m *testhost.Machine) {
		f := m.Function(address)
		m.Files[f.Dir()+"/net/"+f.Netdevs[0].Name+"/mtu"] = value
	}
}

func firmware(address, version string) change {
	return func(m *testhost.Machine) {
		f := m.Function(address)
		m.Files[f.Dir()+"/infiniband/"+f.Devices[0].Name+"/fw_ver"] = version
	}
}

func rate(gbps int, devices ...string) change {
	return func(m *testhost.Machine) {
		for _, name := range devices {
			m.Device(name).Ports[0].RateGbps = gbps
		}
	}
}

func without(addresses ...string) change {
	return func(m *testhost.Machine) {
		for _, address := range addresses {
			m.Remove(address)
		}
	}
}

func product(name string) change {
	return func(m *testhost.Machine) { m.Files["sys/class/dmi/id/product_name"] = name + "\n" }
}

// ownSubnet puts the NIC of oneNIC in another subnet.
func ownSubnet(m *testhost.Machine) {
	m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens1", 100, "10.0.9.1")
}

func TestLikeNodesAreCompared(t *testing.T) {
	const rail0, rail1, rail3, gpu3 = "0000:14:00.0", "0000:1c:00.0", "0000:2c:00.0", "0000:2b:00.0"
	plain := func(changes ...change) *testhost.Machine { return built(oneNIC, changes...) }
	four := func(changes ...change) *testhost.Machine {
		return built(func() *testhost.Machine { return testhost.Switched(4) }, changes...)
	}
	two := func(changes ...change) *testhost.Machine {
		return built(func() *testhost.Machine { return testhost.Switched(2) }, changes...)
	}
	storage := func(m *testhost.Machine) {
		m.Add(testhost.InfiniBand("0000:81:00.0", testhost.OnRootPort(0x80, 1), "mlx5_9", "ib9", 100)).ID = "15b3:101b"
	}
	vfs := func(m *testhost.Machine) { m.AddVFs(m.Function(nicAddress), 3) }
	moved := func(m *testhost.Machine) { m.Function(rail0).Address = "0000:15:00.0" }
	type machines = []*testhost.Machine
	for name, c := range map[string]struct {
		machines     machines
		policy, want string
	}{
		"all alike, with a slower storage NIC": {machines: machines{four(storage), four(storage), four(storage)}},
		"MTU in one subnet, on unlike machines": {machines: machines{plain(mtu(nicAddress, "9000"), product("X")), plain(product("Y"))},
			want: "mtu-mismatch|node b|mlx5_0 (0000:3b:00.0, ens1) has MTU 1500 (1024 for RoCE)|NICs in 10.0.0.0/24 have MTU 9000 (4096 for RoCE) on a"},
		"MTU on routed rails":        {machines: machines{plain(), plain(ownSubnet, mtu(nicAddress, "9000")), plain()}, want: "mtu-mismatch|node b|like NIC has MTU 1500|on a, c"},
		"MTU on unconnected fabrics": {machines: machines{plain(product("X")), plain(ownSubnet, mtu(nicAddress, "9000"), product("Y"))}},
		"MTUs that are one to RoCE":  {machines: machines{plain(mtu(nicAddress, "9000")), plain(mtu(nicAddress, "9216"))}},
		"MTU by rail, on all nodes":  {machines: machines{two(mtu(rail0, "9000")), two(mtu(rail0, "9000"))}},
		"MTU of IPoIB":               {machines: machines{plain(storage, mtu("0000:81:00.0", "4092")), plain(storage)}},
		"MTU from one node's policy": {machines: machines{plain(mtu(nicAddress, "9000")), plain(mtu(nicAddress, "9000"))},
			policy: "nodeSelector: {matchLabels: {name: a}}, rules: [{name: r, interface: {mode: Macvlan, mtu: 1500}}]", want: "mtu-mismatch|node a|MTU 1500"},
		"MTU that the policy makes equal": {machines: machines{plain(mtu(nicAddress, "9000")), plain()}, policy: "rules: [{name: r, interface: {mode: Macvlan, mtu: 1500}}]"},
		"MTU of a NIC that is not offered": {machines: machines{two(mtu(rail0, "9000")), two()},
			policy: "rails: {mode: None}, rules: [{name: r, access: None, match: {netdevs: [rail0]}}]"},
		"every rail of a node is slow": {machines: machines{two(), two(rate(200, "mlx5_0", "mlx5_1"))},
			want: "slow-link|node b|mlx5_0 (0000:14:00.0, rail0) has 200 Gb/s|400 Gb/s on a|rail1"},
		"a slow rail at another address": {machines: machines{two(), two(moved, rate(200, "mlx5_0", "mlx5_1"))}, want: "slow-link|node b|0000:15:00.0"},
		"one slow rail is named once":    {machines: machines{two(), two(rate(200, "mlx5_1"))}, want: "slow-link|node b|fastest rail"},
		"a slow storage NIC":             {machines: machines{two(storage), two(storage, rate(50, "mlx5_9"))}, want: "slow-link|node b|ib9"},
		"one node is faster":             {machines: machines{plain(), plain(rate(200, "mlx5_0")), plain()}},
		"another type is slower":         {machines: machines{plain(product("X")), plain(product("Y"), rate(25, "mlx5_0"))}},
		"firmware": {machines: machines{plain(), plain(firmware(nicAddress, "28.39.1")), plain(), plain(), plain(firmware(nicAddress, "28.39.1"))},
			want: "firmware-mismatch|nodes b, e|has firmware 28.39.1|firmware 28.40.1000 on a, c, d"},
		"firmware under VFs": {machines: machines{plain(vfs), plain(vfs), plain(vfs, firmware(nicAddress, "28.43.1"))}, want: "firmware-mismatch|node c|mlx5_0"},
		"a lost NIC": {machines: machines{four(), four(without(rail3)), four(without(rail3))},
			want: "missing-rails|nodes b, c|4 rails on 3 NICs, for 4 GPUs, where a has 4 rails on 4 NICs|no device like mlx5_3 (0000:2c:00.0, rail3)"},
		"a lost GPU":     {machines: machines{four(), four(without(gpu3))}, want: "missing-rails|node b|3 rails|no GPU at " + gpu3},
		"no RDMA module": {machines: machines{two(), two(func(m *testhost.Machine) { m.Function(rail0).Devices, m.Function(rail1).Devices = nil, nil })}, want: "missing-rails|node b|0 rails"},
		"a smaller type": {machines: machines{four(), two()}},
		"GPUs, no NICs":  {machines: machines{two(), two(without(rail0, rail1))}},
		"half the NICs":  {machines: machines{four(), four(without(rail1, rail3)), four(without(rail1, rail3))}},
		"a NIC kept back": {machines: machines{four(), four()},
			policy: "nodeSelector: {matchLabels: {name: b}}, rules: [{name: r, access: None, match: {netdevs: [rail3]}}]"},
		"rails turned off": {machines: machines{two(), two()}, policy: "nodeSelector: {matchLabels: {name: b}}, rails: {mode: None}"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := clusterOf(t, c.machines, "metadata: {name: p}, spec: {"+c.policy+"}")
			expect(t, doctor.Survey(t.Context(), cluster), wanted(c.want)...)
		})
	}
}

func TestOneNodeIsComparedWithItsPeers(t *testing.T) {
	jumbo := mtu(nicAddress, "9000")
	for _, c := range []struct {
		machines []*testhost.Machine
		want     string
	}{
		{[]*testhost.Machine{built(oneNIC, jumbo), oneNIC()}, "mtu-mismatch|node a|has MTU 9000"},
		{[]*testhost.Machine{built(oneNIC, jumbo), built(oneNIC, jumbo), oneNIC()}, ""},
	} {
		cluster := clusterOf(t, c.machines)
		cluster.Peers, cluster.Reports = cluster.Reports, map[string]*nodereport.Node{"a": cluster.Reports["a"]}
		expect(t, doctor.Node(t.Context(), cluster, "a"), wanted(c.want)...)
	}
}

func TestRulesWithoutEffect(t *testing.T) {
	// Only the second node has ens2.
	machines := func() []*testhost.Machine {
		second := oneNIC()
		second.Add(testhost.RoCE("0000:5e:00.0", testhost.OnRootPort(0x5d, 0), "mlx5_1", "ens2", 100, "10.1.0.1"))
		return []*testhost.Machine{oneNIC(), second}
	}
	for spec, want := range map[string]string{
		"rules: [{name: r, match: {netdevs: [ens2]}}]":                                                                        "",
		"rules: [{name: r, match: {netdevs: [en2]}}]":                                                                         `unused-rule|RDMAPolicy p|rule r matches no device|match.netdevs is ["en2"], and the devices have: ens1, ens2|inspect node a`,
		"rules: [{name: r, access: None, match: {netdevs: [en2]}}]":                                                           "unused-rule|rule r",
		"rules: [{name: r, match: {vendors: ['15b4'], netdevs: [ens1]}}]":                                                     "unused-rule|match.vendors|have: 15b3",
		"rules: [{name: r, match: {netdevs: [ens1], pciAddresses: ['0000:5e:00.0']}}]":                                        "unused-rule|no device fits them all",
		"rules: [{name: all}, {name: r, match: {netdevs: [ens2]}}]":                                                           "unused-rule|rule r has no effect|ens2) goes to rule all",
		"rules: [{name: r, match: {netdevs: [ens1, esn2]}}]":                                                                  "unused-rule|has esn2, and leaves out ens2",
		"rules: [{name: r, match: {netdevs: [ens1, ens3, eth0]}}]":                                                            "",
		"rules: [{name: r, match: {netdevs: ['ens*']}}, {name: rest, access: None}]":                                          "",
		"rules: [{name: r, access: None, match: {functions: [SF]}}]":                                                          "",
		"rules: [{name: r, access: Shared, bundle: true}, {name: s, access: Shared, bundle: true, match: {netdevs: [ens2]}}]": "",
		"softRoCE: {match: [{netdevs: [ens2]}, {netdevs: [dat1]}]}":                                                           "unused-rule|softRoCE.match[1]|dat1",
	} {
		t.Run(spec, func(t *testing.T) {
			expect(t, doctor.Survey(t.Context(), clusterOf(t, machines(), "metadata: {name: p}, spec: {"+spec+"}")), wanted(want)...)
		})
	}
	const onlySecond = "metadata: {name: p}, spec: {rules: [{name: r, match: {netdevs: [ens2]}}]}, status: {nodes: %d}"
	t.Run("the node that has the device has not reported", func(t *testing.T) {
		c := clusterOf(t, machines(), fmt.Sprintf(onlySecond, 2))
		delete(c.Reports, "b")
		d := doctor.Survey(t.Context(), c)
		expect(t, d)
		if !strings.Contains(fmt.Sprint(d.Skipped), "its rules were not checked") {
			t.Errorf("it skipped %v", d.Skipped)
		}
	})
	t.Run("one node tells only of a policy that is its alone", func(t *testing.T) {
		expect(t, doctor.Node(t.Context(), clusterOf(t, machines()[:1], fmt.Sprintf(onlySecond, 2)), "a"))
		expect(t, doctor.Node(t.Context(), clusterOf(t, machines()[:1], fmt.Sprintf(onlySecond, 1)), "a"), "unused-rule")
	})
	t.Run("the device is in a pod", func(t *testing.T) {
		m := testhost.SRIOVInUse()
		expect(t, doctor.Survey(t.Context(), clusterOf(t, []*testhost.Machine{m}, "metadata: {name: p}, spec: {rules: [{name: r, match: {netdevs: [ib0v0]}}]}")))
	})
}

func TestAPolicysConditionsAreFindings(t *testing.T) {
	for condition, want := range map[string]string{
		"type: Applied, status: 'False', reason: NoNodes":             "unused-policy|RDMAPolicy p|name=z",
		"type: Applied, status: 'False', reason: Overridden":          "",
		"type: Valid, status: 'False', message: bad field":            "bad-policy|bad field",
		"type: AddressConflict, status: 'True', message: on 2 nodes.": "duplicate-address|on 2 nodes|interface.addresses",
	} {
		c := clusterOf(t, []*testhost.Machine{oneNIC()}, "metadata: {name: p}, spec: {nodeSelector: {matchLabels: {name: z}}}, status: {conditions: [{"+condition+"}]}")
		expect(t, doctor.Survey(t.Context(), c), wanted(want)...)
	}
}

// withInterfaces is a claim whose status has these entries for one device's interfaces.
func withInterfaces(pod, pool, interfaces string) resourceapi.ResourceClaim {
	data := &runtime.RawExtension{Raw: []byte(`{"devices": [{"name": "mlx5_0", "interfaces": [` + interfaces + `]}]}`)}
	return resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: pod}, Status: resourceapi.ResourceClaimStatus{
		Allocation:  &resourceapi.AllocationResult{},
		ReservedFor: []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod}},
		Devices:     []resourceapi.AllocatedDeviceStatus{{Driver: "dra.rdma", Pool: pool, Data: data}},
	}}
}

func TestOneAddressTwice(t *testing.T) {
	link := func(address, more string) string {
		return `{"name": "rdma0", "addresses": ["` + address + `"]` + more + `}`
	}
	seven := link("10.0.0.7/24", "")
	for name, c := range map[string]struct{ first, second, want string }{
		"two addresses":     {seven, link("10.0.0.8/24", ""), ""},
		"one address":       {seven, seven, "duplicate-address|address 10.0.0.7|pod n/pod has it on rdma0, of mlx5_0 on node a|pod n/other|node b"},
		"a second rail's":   {seven, link("10.1.0.7/24", "") + "," + link("10.0.0.7/16", ""), "duplicate-address|address 10.0.0.7"},
		"IPv6":              {link("fd00::7/64", ""), link("fd00:0::7/64", ""), "duplicate-address|address fd00::7"},
		"link-local":        {link("fe80::1/64", ""), link("fe80::1/64", ""), ""},
		"in one VLAN":       {link("10.0.0.7/24", `, "vlan": 5`), link("10.0.0.7/24", `, "vlan": 5`), "duplicate-address|in VLAN 5"},
		"in two VLANs":      {link("10.0.0.7/24", `, "vlan": 5`), link("10.0.0.7/24", `, "vlan": 6`), ""},
		"in two partitions": {link("10.0.0.7/24", `, "pkey": "0x8001"`), link("10.0.0.7/24", `, "pkey": "0x8002"`), ""},
		"the host's":        {link("10.0.0.1/24", ""), seven, "duplicate-address|address 10.0.0.1|node a has it on ens1"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, nil)
			s.Claims[0].Status.Devices = withInterfaces("pod", "a", c.first).Status.Devices
			s.Claims = append(s.Claims, withInterfaces("other", "b/rails", c.second))
			expect(t, doctor.Survey(t.Context(), s.Cluster), wanted(c.want)...)
			expect(t, doctor.Node(t.Context(), s.Cluster, "a"), wanted(c.want)...)
			expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""), wanted(c.want)...)
		})
	}
	t.Run("a moved interface has brought the host's", func(t *testing.T) {
		s := newScene(t, nil)
		s.Claims[0].Status.Devices = withInterfaces("pod", "a", link("10.0.0.1/24", "")).Status.Devices
		s.report.Devices[0].Access = "Dedicated"
		expect(t, doctor.Survey(t.Context(), s.Cluster))
	})
	t.Run("of two other pods", func(t *testing.T) {
		s := newScene(t, nil)
		s.Claims = append(s.Claims, withInterfaces("one", "b", link("10.0.0.9/24", "")), withInterfaces("two", "c", link("10.0.0.9/24", "")))
		expect(t, doctor.Pod(t.Context(), s.Cluster, s.pod, ""))
		expect(t, doctor.Node(t.Context(), s.Cluster, "a"))
	})
}
