package doctor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor"
	"github.com/dra-rdma/dra-driver-rdma/internal/cli/doctor/gather"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// expect takes one entry for each finding: its check and then, after each |, a text that it must contain.
func expect(t *testing.T, d *doctor.Diagnosis, want ...string) {
	t.Helper()
	left := slices.Clone(d.Findings)
	for _, entry := range want {
		parts := strings.Split(entry, "|")
		i := slices.IndexFunc(left, func(f doctor.Finding) bool {
			return string(f.Check) == parts[0] && !slices.ContainsFunc(parts[1:], func(text string) bool { return !strings.Contains(fmt.Sprint(f), text) })
		})
		if i < 0 {
			t.Errorf("no finding like %q", entry)
			continue
		}
		left = slices.Delete(left, i, i+1)
	}
	for _, f := range left {
		t.Errorf("unexpected: %v", f)
	}
	for _, f := range d.Findings {
		if f.Subject == "" || f.Cause == "" || f.Fix == "" || len(f.Evidence) == 0 {
			t.Errorf("incomplete: %#v", f)
		}
	}
}

func look(t *testing.T, m *testhost.Machine, remove ...string) doctor.Local {
	t.Helper()
	root := testhost.Write(t, m).Root
	for _, path := range remove {
		if err := os.RemoveAll(filepath.Join(root, path)); err != nil {
			t.Fatal(err)
		}
	}
	local, err := gather.Local(root, &policy.Policy{})
	if err != nil {
		t.Fatal(err)
	}
	return local
}

func TestHealthyHostsHaveNoFinding(t *testing.T) {
	machines := testhost.GPUMachines()
	machines["bond"], machines["held VFs"], machines["rxe"], machines["idle RoCE VFs"] = testhost.Bond(), testhost.SRIOVInUse(), testhost.SoftRoCE(), oneNIC()
	idle := machines["idle RoCE VFs"]
	idle.AddVFs(idle.Function(nicAddress), 2)
	idle.Device("mlx5_1").SetState(inventory.Down)
	idle.Netdev("ens1v0").Down = true
	for name, m := range machines {
		t.Run(name, func(t *testing.T) { expect(t, doctor.Host(look(t, m))) })
	}
}

const (
	nicAddress = "0000:3b:00.0"
	oldSymbols = "0000000000000000 t mlx5_ib_handler_MLX5_IB_METHOD_DEVX_OBJ_CREATE\t[mlx5_ib]\n"
)

// oneNIC has mlx5_0 on ens1, with link-local GIDs 0 and 1, and 10.0.0.1 at 2 (v1) and 3 (v2).
func oneNIC() *testhost.Machine {
	m := testhost.Server()
	m.Add(testhost.RoCE(nicAddress, testhost.OnRootPort(0x3a, 0), "mlx5_0", "ens1", 100, "10.0.0.1"))
	m.Device("mlx5_0").Ports[0].Slots = 32 // The default GID table has no room for a pod's interface.
	m.Files = map[string]string{}
	return m
}

func zeroGUIDs(m *testhost.Machine, pf string) {
	m.AddVFs(m.Function(pf), 2)
	for _, f := range m.Functions {
		if f.PF == pf {
			m.Files[f.Dir()+"/infiniband/"+f.Devices[0].Name+"/node_guid"] = "0000:0000:0000:0000"
		}
	}
}

func addInfiniBand(m *testhost.Machine) *testhost.Function {
	return m.Add(testhost.InfiniBand("0000:5e:00.0", testhost.OnRootPort(0x5d, 0), "mlx5_1", "ib0", 200))
}

type localCase struct {
	change func(m *testhost.Machine)
	remove []string
	want   []string
}

func (c localCase) run(t *testing.T, examine func(doctor.Local) *doctor.Diagnosis) {
	m := oneNIC()
	if c.change != nil {
		c.change(m)
	}
	expect(t, examine(look(t, m, c.remove...)), c.want...)
}

func files(pathsAndContents ...string) func(*testhost.Machine) {
	return func(m *testhost.Machine) {
		for pair := range slices.Chunk(pathsAndContents, 2) {
			m.Files[pair[0]] = pair[1]
		}
	}
}

func abi(driver string, version int) func(*testhost.Machine) {
	return func(m *testhost.Machine) {
		m.Function(nicAddress).Driver, m.Device("mlx5_0").VerbsABI = driver, version
	}
}

func environ(variables ...string) func(*testhost.Machine) {
	return files("proc/self/environ", strings.Join(variables, "\x00")+"\x00")
}

func TestHost(t *testing.T) {
	const containerd = "etc/containerd/config.toml"
	for name, c := range map[string]localCase{
		"down": {change: func(m *testhost.Machine) { m.Device("mlx5_0").SetState(inventory.Down) }, want: []string{"port-down|mlx5_0|Disabled"}},
		"a down uplink is not ours": {change: func(m *testhost.Machine) {
			addInfiniBand(m)
			m.DefaultRoute = "ens1"
			m.Device("mlx5_0").SetState(inventory.Down)
		}},
		"VFs of a PF in Init make one finding": {change: func(m *testhost.Machine) {
			m.AddVFs(addInfiniBand(m), 3)
			m.Device("mlx5_1").SetState(inventory.Init)
		}, want: []string{"port-init|mlx5_2 (ib0v0), mlx5_3 (ib0v1), mlx5_4 (ib0v2)|subnet manager"}},
		"zero GUIDs on InfiniBand": {change: func(m *testhost.Machine) { zeroGUIDs(m, addInfiniBand(m).Address) }, want: []string{"zero-guid|mlx5_3|ip link set ib0 vf 0 node_guid"}},
		"zero GUIDs on RoCE":       {change: func(m *testhost.Machine) { zeroGUIDs(m, nicAddress) }, want: []string{"zero-guid|vf 0 mac"}},
		"no address":               {change: func(m *testhost.Machine) { m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens1", 100) }, want: []string{"no-routable-gid|Give ens1 an IP"}},
		"no rdma_ucm":              {change: func(m *testhost.Machine) { m.NoRDMACM = true }, want: []string{"no-rdma-cm|modprobe rdma_ucm"}},
		"no ib_uverbs":             {change: func(m *testhost.Machine) { m.Device("mlx5_0").NoVerbs = true }, want: []string{"no-verbs|modprobe ib_uverbs"}},
		"one device without uverbs": {change: func(m *testhost.Machine) { addInfiniBand(m).Devices[0].NoVerbs = true },
			want: []string{"no-verbs|mlx5_1|although ib_uverbs is loaded"}},
		"an accelerator without uverbs": {change: func(m *testhost.Machine) {
			f := addInfiniBand(m)
			f.Class, f.Devices[0].NoVerbs = "120000", true
		}},
		"mlx5_ib without a device": {change: func(m *testhost.Machine) {
			m.Function(nicAddress).Devices, m.Files["sys/module/mlx5_ib/taint"] = nil, ""
		}, want: []string{"no-devices|mlx5_ib is loaded"}},
		"Broadcom's ABI":           {change: abi("bnxt_en", 8), want: []string{"verbs-abi|mlx5_0|ABI 8|at most 1"}},
		"AMD's ABI":                {change: abi("ionic", 4), want: []string{"verbs-abi|ABI 4"}},
		"the kernel's ABI":         {change: abi("bnxt_en", 1)},
		"a high ABI that is usual": {change: abi("ice", 5)},
		"a link without a router":  {change: func(m *testhost.Machine) { m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens1", 100, "169.254.0.1") }},
		"an InfiniBand VF that is down": {change: func(m *testhost.Machine) {
			m.AddVFs(addInfiniBand(m), 2)
			m.Device("mlx5_3").SetState(inventory.Down)
		}, want: []string{"port-down|mlx5_3|vf N state"}},
		"an active VF without any GUID": {change: func(m *testhost.Machine) {
			zeroGUIDs(m, addInfiniBand(m).Address)
			m.Device("mlx5_3").Ports[0].GIDs = nil
		}, want: []string{"zero-guid|mlx5_3"}},
		"no mlx5_ib": {change: func(m *testhost.Machine) { m.Function(nicAddress).Devices = nil }, want: []string{"no-devices|" + nicAddress}},
		"old DEVX of a vendor": {change: files("proc/kallsyms", oldSymbols, "sys/module/mlx5_ib/taint", "OE", "sys/module/mlx5_ib/version", "4.6"),
			want: []string{"devx|a vendor's, version 4.6|UCX_IB_MLX5_DEVX=no"}},
		"new DEVX": {change: files("proc/kallsyms", oldSymbols+"0 d mlx5_ib_object_MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD\t[mlx5_ib]\n")},
		"a GPU on the other socket": {change: func(m *testhost.Machine) { m.Add(testhost.GPU("0000:af:00.0", testhost.OnRootPort(0xae, 1))) },
			want: []string{"gpu-across-sockets|0000:af:00.0"}},
		"a GPU of unknown place": {change: func(m *testhost.Machine) { m.Add(testhost.GPU("0000:af:00.0", testhost.OnRootPort(0xae, -1))) }},
		"a stale dev":            {remove: []string{"dev/infiniband/uverbs0"}, want: []string{"stale-dev|uverbs0"}},
		"a copy without dev":     {remove: []string{"dev"}},
		"a shell's low memlock":  {change: files("proc/self/limits", "Max locked memory 65536 65536 bytes")},
		"CDI and NRI off": {change: files(containerd, "[plugins.\"io.containerd.grpc.v1.cri\"]\nenable_cdi = false\n[plugins.\"io.containerd.nri.v1.nri\"]\ndisable = true"),
			want: []string{"cdi-off|config.toml", "nri-off"}},
		"an import turns CDI on": {change: files(containerd, "imports = ['conf.d/*.toml', 'config.toml']\n[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = false",
			"etc/containerd/conf.d/a.toml", "[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = true")},
		"NRI off in CRI-O": {change: files("etc/crio/crio.conf.d/10-nri.conf", "[crio.nri]\nenable_nri = false"), want: []string{"nri-off|10-nri.conf"}},
		"no NRI socket":    {change: files("run/containerd/containerd.sock", "", "var/lib/kubelet/x", ""), want: []string{"nri-off|nri.sock"}},
		"an NRI socket":    {change: files("run/containerd/containerd.sock", "", "var/lib/kubelet/x", "", "run/nri/nri.sock", "")},
	} {
		t.Run(name, func(t *testing.T) { c.run(t, doctor.Host) })
	}
}

func TestContainer(t *testing.T) {
	const limits, status = "Max locked memory         8388608              8388608              bytes", "proc/self/status"
	second := func(change func(*testhost.Machine)) func(*testhost.Machine) {
		return func(m *testhost.Machine) { addInfiniBand(m); change(m) }
	}
	for name, c := range map[string]localCase{
		"healthy":                  {change: environ("NCCL_IB_HCA==mlx5_0:1", "NCCL_IB_GID_INDEX=3", "UCX_IB_GID_INDEX=auto", "UCX_NET_DEVICES=mlx5_0:1,eth0")},
		"no nodes":                 {remove: []string{"dev/infiniband"}, want: []string{"no-devices|No IB devices found|resources.claims"}},
		"another pod's device":     {change: second(environ("RDMA_DEVICES=mlx5_0")), remove: []string{"dev/infiniband/uverbs1"}},
		"its own device is lacked": {change: second(environ("RDMA_DEVICES=mlx5_1")), remove: []string{"dev/infiniband/uverbs1"}, want: []string{"stale-dev|mlx5_1"}},
		"privileged, and older than a device": {change: second(files(status, "CapBnd:\t000001ffffffffff")), remove: []string{"dev/infiniband/uverbs1"},
			want: []string{"stale-dev|`rdma link` shows mlx5_1"}},
		"one of its two devices is down": {change: second(func(m *testhost.Machine) { down(m); environ("RDMA_DEVICES=mlx5_0,mlx5_1")(m) }),
			want: []string{"port-down|mlx5_0"}},
		"a device is gone": {change: environ("RDMA_DEVICES=mlx5_0,mlx5_7"), want: []string{"device-gone|mlx5_7"}},
		"no rdma_cm node":  {remove: []string{"dev/infiniband/rdma_cm"}, want: []string{"stale-dev|rdma_cm"}},
		"no interface":     {remove: []string{"sys/class/net/ens1"}, want: []string{"no-interface|10.0.0.1"}},
		"GID 0":            {change: environ("NCCL_IB_GID_INDEX=0"), want: []string{"wrong-gid|link-local|Use GID index 3 (10.0.0.1)"}},
		"a 169.254 GID": {change: func(m *testhost.Machine) {
			m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens1", 100, "169.254.0.1", "10.0.0.1")
			environ("NCCL_IB_GID_INDEX=3")(m)
		}, want: []string{"wrong-gid|link-local|Use GID index 5"}},
		"no other than 169.254": {change: func(m *testhost.Machine) {
			m.Device("mlx5_0").Ports[0] = testhost.RoCEPort("ens1", 100, "169.254.0.1")
			environ("NCCL_IB_GID_INDEX=3")(m)
		}},
		"a v1 GID":             {change: environ("UCX_IB_GID_INDEX=2"), want: []string{"wrong-gid|no router"}},
		"an empty GID":         {change: environ("NVSHMEM_IB_GID_INDEX=5"), want: []string{"wrong-gid|address is gone"}},
		"beyond the table":     {change: environ("NCCL_IB_GID_INDEX=99"), want: []string{"wrong-gid|only 32"}},
		"a GID on InfiniBand":  {change: second(environ("NCCL_IB_HCA=mlx5_1", "NCCL_IB_GID_INDEX=7"))},
		"a prefix":             {change: environ("NCCL_IB_HCA=mlx5")},
		"an exact prefix":      {change: environ("NCCL_IB_HCA==mlx5"), want: []string{"wrong-device|error|NCCL_IB_HCA==mlx5_0"}},
		"one name too many":    {change: environ("NCCL_IB_HCA=mlx5_0,mlx5_4"), want: []string{"wrong-device|warning|names mlx5_4"}},
		"excludes an absentee": {change: environ("NCCL_IB_HCA=^mlx5_4")},
		"excludes all":         {change: environ("NCCL_IB_HCA=^mlx5"), want: []string{"wrong-device|selects none"}},
		"a wrong port":         {change: environ("UCX_NET_DEVICES=mlx5_0:2"), want: []string{"wrong-device|UCX_NET_DEVICES=mlx5_0:1"}},
		"low memlock":          {change: files("proc/self/limits", limits), want: []string{"low-memlock|8Mi"}},
		"IPC_LOCK":             {change: files("proc/self/limits", limits, status, "CapEff:\t0000000000004000")},
		"IPC_LOCK in a user namespace": {change: files("proc/self/limits", limits, status, "CapEff:\t0000000000004000", "proc/self/uid_map", "0 65536 65536"),
			want: []string{"low-memlock"}},
		"a name that fits UCX": {change: func(m *testhost.Machine) { m.Device("mlx5_0").Name = "rocep202s0f0v10" }},
		"a name that does not": {change: func(m *testhost.Machine) { m.Device("mlx5_0").Name = "roceP1p202s0f0v1" }, want: []string{"long-name|roceP1p202s0f0v1|TCP"}},

		"old DEVX":          {change: files("proc/kallsyms", oldSymbols), want: []string{"devx|the kernel's own"}},
		"old DEVX, steered": {change: files("proc/kallsyms", oldSymbols, "proc/self/environ", "UCX_IB_MLX5_DEVX=no\x00")},
		"its GPU is far": {change: func(m *testhost.Machine) {
			m.Add(testhost.GPU("0000:af:00.0", testhost.OnRootPort(0xae, 1)))
			files("proc/driver/nvidia/gpus/0000:af:00.0/information", "Model: x\nDevice Minor: \t 5\n", "dev/nvidia5", "")(m)
		}, want: []string{"gpu-across-sockets"}},
	} {
		t.Run(name, func(t *testing.T) { c.run(t, doctor.Container) })
	}
}
