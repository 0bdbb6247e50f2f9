package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestMain(m *testing.M) {
	run := func() { os.Exit(Main()) }
	testscript.Main(m, map[string]func(){"kubectl-rdma": run, completerName: run})
}

// scriptHosts are the machines that a script can ask for: "host NAME" writes one, and sets $ROOT.
var scriptHosts = map[string]func() *testhost.Machine{
	"server": testhost.Server, "sriov": testhost.SRIOVInUse, "rxe": testhost.SoftRoCE, "azure": testhost.Azure,
	"gpus": func() *testhost.Machine {
		m := testhost.Switched(2)
		m.Add(testhost.RoCE("0000:81:00.0", testhost.OnRootPort(0x80, 1), "mlx5_2", "front0", 25, "192.168.0.2"))
		m.Device("mlx5_1").SetState(inventory.Down)
		m.Device("mlx5_0").Ports[0].Slots = 32 // The default GID table has no room for a pod's interface.
		m.DefaultRoute = "front0"
		return m
	},
	"one-nic": func() *testhost.Machine {
		m := testhost.Switched(2)
		m.Remove(testhost.Address(0x1c))
		m.Exclusive, m.NoRDMACM = true, true
		m.Files = map[string]string{"sys/module/mlx5_ib/taint": "OE\n", "sys/module/mlx5_ib/version": "24.10\n"}
		return m
	},
	"narrow": func() *testhost.Machine {
		m, full := testhost.Switched(2), testhost.PCIeMode{GTs: 32, Lanes: 16}
		m.SetPCIe("0000:12:01.0", "0000:14:00.0", full, full, testhost.PCIeMode{GTs: 32, Lanes: 8})
		return m
	},
	"bare": func() *testhost.Machine {
		m := testhost.Switched(6)
		nic := func(i int) *testhost.Function { return m.Function(testhost.Address(0x14 + 8*i)) }
		m.Files, m.DefaultRoute = map[string]string{}, "rail5"
		for i, total := range map[int]string{0: "8", 1: "4", 3: "8", 4: "8", 5: "8"} {
			m.Files[nic(i).Dir()+"/sriov_totalvfs"] = total
		}
		m.AddVFs(nic(3), 2)
		nic(4).Netdevs = append(nic(4).Netdevs, &testhost.Netdev{Name: "pf0hpf", PortName: "pf0"})
		return m
	},
	"hostile": func() *testhost.Machine {
		m := testhost.Server()
		m.Add(testhost.RoCE("0000:81:00.0", testhost.OnRootPort(0x80, 1), "a\x1b[2J\u009b\u202e", "e\x07", 25))
		return m
	},
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		UpdateScripts:       os.Getenv("UPDATE_SCRIPTS") != "",
		Setup: func(env *testscript.Env) error {
			examples, err := filepath.Abs("../../deployments/examples")
			if err != nil {
				return err
			}
			env.Setenv("EXAMPLES", examples)
			return os.WriteFile(env.WorkDir+"/azure.xml", []byte(testhost.AzureTopology()), 0o644)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"host": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv("ROOT", testhost.Write(t, scriptHosts[args[0]]()).Root)
			},
		},
	})
}
