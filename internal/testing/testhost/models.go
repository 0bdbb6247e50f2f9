package testhost

import (
	"fmt"
	"strings"
)

// Server has no RDMA device: only a BMC's VGA device, and eno1 with the default route.
func Server() *Machine {
	chipset := func(port string) Place { return Place{Bridges: []string{port}} }
	return &Machine{DefaultRoute: "eno1", Functions: []*Function{
		PlainNIC(Address(1), chipset("0000:00:1c.0"), "eno1"),
		{Address: Address(2), Place: chipset("0000:00:1c.4"), Class: "030000", ID: "1a03:2000", Driver: "ast"},
	}}
}

// GPUMachines are the models with GPUs and RDMA, by name.
func GPUMachines() map[string]*Machine {
	return map[string]*Machine{
		"p5": P5(), "p4d": P4d(), "dell-h100": DellH100(), "gb200": GB200(), "azure": Azure(), "mi300x": MI300X(),
	}
}

// Switched has a switch for each GPU, with one 400 Gb/s RoCE NIC beside it. Half the switches are on each NUMA node.
// GPU i is on bus 0x13+8*i, and its NIC mlx5_i, with interface rail<i> and address 10.<i>.0.1, on the next.
func Switched(gpus int) *Machine {
	m := Server()
	for i := range gpus {
		bus, numa := 0x10+8*i, 2*i/gpus
		m.Add(GPU(Address(bus+3), OnSwitch(bus, 0, numa)))
		m.Add(RoCE(Address(bus+4), OnSwitch(bus, 1, numa), fmt.Sprintf("mlx5_%d", i), fmt.Sprintf("rail%d", i), 400, fmt.Sprintf("10.%d.0.1", i)))
	}
	return m
}

// DellH100 is Switched(8), with a dual-port 100 Gb/s card on the switches of GPUs 0 and 4: mlx5_8 to mlx5_11.
func DellH100() *Machine {
	m := Switched(8)
	for i := range 4 {
		numa := i / 2
		bus := 0x10 + 32*numa
		f := m.Add(RoCE(fmt.Sprintf("0000:%02x:00.%d", bus+5, i%2), OnSwitch(bus, 2, numa),
			fmt.Sprintf("mlx5_%d", 8+i), fmt.Sprintf("front%d", i), 100, fmt.Sprintf("172.16.%d.1", i)))
		f.ID, f.LinkGTs = "15b3:101d", 16
	}
	return m
}

// P5 is an AWS p5: eight switches, each with a GPU and four EFAs, efa_0 to efa_31.
func P5() *Machine {
	m := Server()
	for i := range 8 {
		bus, numa := 0x40+16*i, i/4
		for j := range 4 {
			m.Add(EFA(Address(bus+3+j), OnSwitch(bus, j, numa), fmt.Sprintf("efa_%d", 4*i+j), 100))
		}
		m.Add(GPU(Address(bus+7), OnSwitch(bus, 4, numa)))
	}
	return m
}

// P4d is an AWS p4d. It shows no switches: each of four root buses has one EFA and two GPUs.
func P4d() *Machine {
	m := Server()
	for i, bus := range []string{"10", "20", "90", "a0"} {
		at := Place{Root: "pci0000:" + bus, NUMA: i / 2}
		m.Add(EFA("0000:"+bus+":1b.0", at, fmt.Sprintf("efa_%d", i), 100))
		m.Add(GPU("0000:"+bus+":1c.0", at))
		m.Add(GPU("0000:"+bus+":1d.0", at))
	}
	return m
}

// GB200 has every card in a PCI domain of its own. Each NUMA node has two GPUs, two dual-port fabric cards (mlx5_0 to
// mlx5_7) and a slower management NIC (mlx5_8 and mlx5_9). The first of those has the default route.
func GB200() *Machine {
	m := &Machine{DefaultRoute: "eth0"}
	in := func(domain int) Place {
		return Place{Root: fmt.Sprintf("pci%04x:00", domain), Bridges: []string{fmt.Sprintf("%04x:00:00.0", domain)}, NUMA: domain / 16}
	}
	for i := range 8 {
		domain := 16*(i/4) + i%4/2*2
		f := m.Add(RoCE(fmt.Sprintf("%04x:01:00.%d", domain, i%2), in(domain),
			fmt.Sprintf("mlx5_%d", i), fmt.Sprintf("rdma%d", i), 400, fmt.Sprintf("10.%d.0.1", i)))
		f.ID, f.LinkGTs = "15b3:1023", 0
	}
	for i, domain := range []int{0x07, 0x17} {
		m.Add(RoCE(fmt.Sprintf("%04x:01:00.0", domain), in(domain),
			fmt.Sprintf("mlx5_%d", 8+i), fmt.Sprintf("eth%d", i), 200, fmt.Sprintf("172.16.%d.1", i))).LinkGTs = 0
	}
	for _, domain := range []int{0x08, 0x09, 0x18, 0x19} {
		m.Add(GPU(fmt.Sprintf("%04x:01:00.0", domain), in(domain)))
	}
	return m
}

// Azure is a Hyper-V guest with a flat bus: eight GPUs, eight InfiniBand VFs whose PFs it cannot see, and mlx5_8
// beneath the interface of the default route.
func Azure() *Machine {
	m := &Machine{DefaultRoute: "eth0", Virtual: []*Netdev{{Name: "eth0", Lower: []string{"enP1s1"}}}}
	in := func(domain, numa int) Place {
		return Place{Root: fmt.Sprintf("LNXSYSTM:00/LNXSYBUS:00/VMBUS:00/guid-%04x/pci%04x:00", domain, domain), NUMA: numa}
	}
	for i := range 8 {
		m.Add(GPU(fmt.Sprintf("%04x:00:00.0", 1+i), in(1+i, i/4)))
		m.Add(InfiniBand(fmt.Sprintf("%04x:00:00.0", 0x101+i), in(0x101+i, i/4),
			fmt.Sprintf("mlx5_%d", i), fmt.Sprintf("ib%d", i), 400)).ID = "15b3:101e"
	}
	m.Add(RoCE("7870:00:02.0", in(0x7870, 0), "mlx5_8", "enP1s1", 100)).ID = "15b3:101a"
	return m
}

// AzureTopology is an NCCL topology file for Azure. Within each NUMA node it pairs GPUs and NICs in reverse order, so
// that a test can tell whether it was used.
func AzureTopology() string {
	var b strings.Builder
	b.WriteString("<system version=\"1\">\n")
	for numa := range 2 {
		fmt.Fprintf(&b, "  <cpu numaid=\"%d\">\n", numa)
		for i := range 4 {
			fmt.Fprintf(&b, "    <pci busid=\"ffff:ff:%02x.0\" class=\"0x060400\">\n", 4*numa+i)
			fmt.Fprintf(&b, "      <pci busid=\"%04x:00:00.0\" class=\"0x030200\"/>\n", 1+4*numa+i)
			fmt.Fprintf(&b, "      <pci busid=\"%04x:00:00.0\" class=\"0x020700\"/>\n", 0x104+4*numa-i)
			b.WriteString("    </pci>\n")
		}
		b.WriteString("  </cpu>\n")
	}
	return b.String() + "</system>\n"
}

// MI300X has eight switches, each with an InfiniBand NIC and, behind bridges of its own, an AMD accelerator.
func MI300X() *Machine {
	m := Server()
	for i := range 8 {
		bus, numa := 0x10+16*i, i/4
		m.Add(InfiniBand(Address(bus+3), OnSwitch(bus, 0, numa), fmt.Sprintf("mlx5_%d", i), fmt.Sprintf("ib%d", i), 400))
		at := OnSwitch(bus, 1, numa)
		at.Bridges = append(at.Bridges, Address(bus+4), Address(bus+5))
		m.Add(&Function{Address: Address(bus + 6), Place: at, Class: "120000", ID: "1002:74a1", Driver: "amdgpu", LinkGTs: 32})
	}
	return m
}

// SRIOV is a host in exclusive mode with two InfiniBand PFs: mlx5_0 (ib0, 0000:9d:00.0) and mlx5_1 (ib1,
// 0000:bd:00.0). Each has eight VFs: mlx5_2 to mlx5_9, and mlx5_10 to mlx5_17.
func SRIOV() *Machine {
	m := Server()
	m.Exclusive = true
	first := m.Add(InfiniBand(Address(0x9d), OnRootPort(0x9c, 1), "mlx5_0", "ib0", 400))
	second := m.Add(InfiniBand(Address(0xbd), OnRootPort(0xbc, 1), "mlx5_1", "ib1", 400))
	m.AddVFs(first, 8)
	m.AddVFs(second, 8)
	return m
}

// SRIOVInUse is SRIOV while pods hold mlx5_2, mlx5_5 and mlx5_10.
func SRIOVInUse() *Machine {
	m := SRIOV()
	for _, name := range []string{"mlx5_2", "mlx5_5", "mlx5_10"} {
		m.Hold(name)
	}
	return m
}

// Bond has both ports of a card, ens1f0 and ens1f1, in bond0. One device serves them: mlx5_bond_0 at 0000:3b:00.0.
func Bond() *Machine {
	m := Server()
	m.Add(RoCE("0000:3b:00.0", OnRootPort(0x3a, 0), "mlx5_bond_0", "ens1f0", 200)).Devices[0].Ports[0] = RoCEPort("bond0", 200, "10.0.0.1")
	m.Add(RoCE("0000:3b:00.1", OnRootPort(0x3a, 0), "", "ens1f1", 200)).Devices = nil
	m.Virtual = []*Netdev{{Name: "bond0", Kind: "bond", Lower: []string{"ens1f0", "ens1f1"}}}
	return m
}

// Subfunctions has the RoCE PF mlx5_0 (ens1, 0000:3b:00.0) with the SFs 7 (mlx5_1, sf7) and 8 (mlx5_2, sf8).
func Subfunctions(onPF bool) *Machine {
	m := Server()
	pf := m.Add(RoCE(Address(0x3b), OnRootPort(0x3a, 0), "mlx5_0", "ens1", 200, "10.0.0.1"))
	for i, number := range []int{7, 8} {
		netdev := fmt.Sprint("sf", number)
		device := &Device{Name: fmt.Sprint("mlx5_", i+1), Ports: []*Port{RoCEPort(netdev, 200)}}
		pf.SFs = append(pf.SFs, &SF{Number: number, Netdev: &Netdev{Name: netdev}, Device: device, OnPF: onPF})
	}
	return m
}

// SoftRoCE is a VM with two virtio NICs: eth0 (0000:00:03.0) has the default route, and eth1 (0000:00:04.0) has rxe0.
func SoftRoCE() *Machine {
	m := &Machine{DefaultRoute: "eth0", Soft: []*Device{RXE("rxe0", "eth1", "10.0.0.1")}}
	for i := range 2 {
		f := m.Add(PlainNIC(fmt.Sprintf("0000:00:%02x.0", 3+i), Place{NUMA: -1}, fmt.Sprintf("eth%d", i)))
		f.ID, f.Driver = "1af4:1000", "virtio-pci"
	}
	return m
}
