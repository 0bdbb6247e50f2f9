package gpuid_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/gpuid"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
	"github.com/dra-rdma/dra-driver-rdma/pkg/topology"
)

const (
	gpu0, gpu1, gpu2, gpu3 = "0000:13:00.0", "0000:1b:00.0", "0000:23:00.0", "0000:2b:00.0"
	uuid0                  = "GPU-5f1c9a02-7be3-4d10-a6c4-0e9d2b7781aa"
	uuid1                  = "GPU-c03e44d7-1a58-9f62-b7d0-63a1fe25c9b4"
	uuid2                  = "GPU-9d7b0e61-44c2-08af-5e3b-d21c6a90f7e8"
	nic0                   = "0000:14:00.0"
)

// nvidia has minors that are not in the order of the addresses. The third GPU has failed to start, and the last has no UUID.
func nvidia() *testhost.Machine {
	m := testhost.Switched(4)
	m.SetNVIDIAInformation(gpu0, uuid0, 10)
	m.SetNVIDIAInformation(gpu1, uuid1, 1)
	m.SetNVIDIAInformation(gpu2, "GPU-????????-????-????-????-????????????", 0)
	m.SetNVIDIAInformation(gpu3, "", 2)
	return m
}

func hostOf(written *testhost.Host) gpuid.Host {
	pci := written.Scan().PCI
	return gpuid.Host{Root: written.Root, PCI: pci, GPUs: topology.GPUs(pci, nil)}
}

// devices takes entries like "nvidia.com/gpu=ID", apart by spaces.
func devices(text string) []gpuid.Device {
	var all []gpuid.Device
	for entry := range strings.FieldsSeq(text) {
		resource, id, _ := strings.Cut(entry, "=")
		all = append(all, gpuid.Device{Resource: resource, ID: id})
	}
	return all
}

func expect(t *testing.T, host gpuid.Host, given string, want ...string) {
	t.Helper()
	got, err := host.Resolve(devices(given))
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%s: got %v, %v; want %v", given, got, err, want)
	}
}

func expectError(t *testing.T, host gpuid.Host, given, want string) {
	t.Helper()
	got, err := host.Resolve(devices(given))
	if got != nil || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: got %v, %v; want an error with %q", given, got, err, want)
	}
}

func TestIDsOfNVIDIAAndGKE(t *testing.T) {
	host := hostOf(testhost.Write(t, nvidia()))
	for given, want := range map[string][]string{
		"nvidia.com/gpu=" + uuid1:                                               {gpu1},
		"nvidia.com/gpu=" + uuid1 + " nvidia.com/gpu=" + uuid0:                  {gpu0, gpu1},
		"nvidia.com/gpu.shared=" + uuid0 + "::12":                               {gpu0},
		"nvidia.com/gpu=" + uuid0 + "::0 nvidia.com/gpu=" + uuid0 + "::1":       {gpu0},
		"nvidia.com/H100=" + uuid0:                                              {gpu0},
		"nvidia.com/gpu=nvidia1":                                                {gpu1},
		"nvidia.com/gpu=nvidia10":                                               {gpu0},
		"nvidia.com/gpu=nvidia0/vgpu3 nvidia.com/gpu=nvidia2":                   {gpu2, gpu3},
		"nvidia.com/gpu=00000000:1B:00.0":                                       {gpu1},
		"nvidia.com/gpu=" + uuid1 + " nvidia.com/hostdev=" + nic0 + " rdma/a=0": {gpu1},
	} {
		expect(t, host, given, want...)
	}
}

func TestWhatIsNoWholeGPUIsRefused(t *testing.T) {
	host := hostOf(testhost.Write(t, nvidia()))
	host.PCI = append(host.PCI, inventory.PCIFunction{Address: "0000:13:00.4", Parent: gpu0})
	const partition, unknown = "is a partition", "has an unknown ID"
	for given, want := range map[string]string{
		"":                           "it has no GPU from a device plugin",
		"nvidia.com/hostdev=" + nic0: "it has no GPU, unless",
		"habana.ai/gaudi=AM30032490": `"AM30032490" of habana.ai/gaudi`,
		"nvidia.com/mig-1g.10gb=MIG-" + uuid0[4:]:                   partition,
		"nvidia.com/gpu=MIG-" + uuid0 + "/7/0":                      partition,
		"nvidia.com/gpu=nvidia1/gi3":                                partition,
		"nvidia.com/gpu=nvidia1/gi3/vgpu0":                          partition,
		"nvidia.com/GRID=0000:13:00.4":                              partition,
		"nvidia.com/gpu=" + uuid0 + " nvidia.com/mig-1g.10gb=MIG-1": partition,
		"nvidia.com/gpu=" + uuid2:                                   unknown,
		"nvidia.com/gpu=" + uuid0[:12]:                              unknown,
		"nvidia.com/gpu=GPU-????????-????-????-????-????????????":   unknown,
		"nvidia.com/gpu=nvidia7":                                    unknown,
		"nvidia.com/gpu=0":                                          unknown,
		"nvidia.com/gpu=" + nic0:                                    unknown,
		"nvidia.com/gpu=":                                           unknown,
		// Schedulers that share GPUs make up such IDs, and give the container another GPU than they say.
		"nvidia.com/gpu=" + uuid0 + "-3":                   unknown,
		"nvidia.com/gpu=" + uuid0 + " amd.com/gpu=card1":   unknown,
		"nvidia.com/H100=" + uuid0 + " nvidia.com/H100=x1": unknown,
	} {
		expectError(t, host, given, want)
	}
}

func TestAGPUThatStartsLateIsFoundAtTheNextTry(t *testing.T) {
	written := testhost.Write(t, nvidia())
	host := hostOf(written)
	expectError(t, host, "nvidia.com/gpu="+uuid2, "nvidia-smi")
	written.Update(func(m *testhost.Machine) { m.SetNVIDIAInformation(gpu2, uuid2, 0) })
	expect(t, host, "nvidia.com/gpu="+uuid2, gpu2)
}

func TestIDsOfAMD(t *testing.T) {
	host := hostOf(testhost.Write(t, testhost.MI300X()))
	whole, old, split := host.GPUs[0].Address, host.GPUs[1].Address, host.GPUs[2].Address
	for address, mode := range map[string]string{whole: "SPX\n", split: "CPX\n"} {
		err := os.WriteFile(filepath.Join(host.Root, "sys/bus/pci/devices", address, "current_compute_partition"), []byte(mode), 0o600)
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(t, host, "amd.com/gpu="+old+" amd.com/gpu="+whole, whole, old)
	expectError(t, host, "amd.com/cpx_nps4="+split, "is a partition")
	expectError(t, host, "amd.com/gpu=amdgpu_xcp_17", "is a partition")
}
