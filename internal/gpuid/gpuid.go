// Package gpuid finds the GPUs behind the device IDs that kubelet has given a pod. It reads NVIDIA's files in procfs,
// and AMD's in sysfs.
package gpuid

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// Device is one unit of a device plugin's resource.
type Device struct {
	Resource, ID string
}

func (d Device) String() string { return fmt.Sprintf("%q of %s", d.ID, d.Resource) }

// Host is where IDs are looked up.
type Host struct {
	// Root holds its sys and proc.
	Root string
	// PCI has all its functions, and GPUs those that count as GPUs.
	PCI, GPUs []inventory.PCIFunction
}

var (
	// nvidia-smi writes a domain with 8 digits.
	pciAddress = regexp.MustCompile(`(?i)^0*([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)
	// NVIDIA's plugin numbers the replicas of a GPU that it shares by time-slicing or MPS.
	nvidiaUUID = regexp.MustCompile(`^(GPU-[0-9a-fA-F-]+)(::\d+)?$`)
	gkeMinor   = regexp.MustCompile(`^nvidia(\d+)(/vgpu\d+)?$`)
	partition  = regexp.MustCompile(`^(MIG-|nvidia\d+/gi\d|amdgpu_xcp_\d)`)
	// gpuResource leaves out a vendor's other resources: NVIDIA's domain also has NICs.
	gpuResource = regexp.MustCompile(`/(gpu$|gpu\.|mig-)`)

	errNoGPU     = errors.New("is not the ID of a GPU")
	errPartition = errors.New("is a partition of a GPU, and only whole GPUs have rails: use a claim of the class dra.rdma")
)

// Resolve returns the PCI addresses of the GPUs among a pod's devices, sorted and each once. It passes over other
// resources, and fails unless it finds a GPU and knows every device of the GPUs' resources.
func (h Host) Resolve(devices []Device) ([]string, error) {
	// Kubelet's order is random, and an error that changes would make a new event at each try.
	devices = slices.SortedFunc(slices.Values(devices), func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.ID, b.ID))
	})
	lookup := lookup{Host: h, information: map[string]map[string]string{}}
	var gpus []string
	var others []Device
	hasGPU := map[string]bool{}
	for _, d := range devices {
		address, err := lookup.find(d.ID)
		switch {
		case errors.Is(err, errNoGPU):
			others = append(others, d)
		case err != nil:
			return nil, fmt.Errorf("device %s %w", d, err)
		default:
			gpus, hasGPU[d.Resource] = append(gpus, address), true
		}
	}
	const known = "the driver knows a GPU by its PCI address, by GPU-UUID or by nvidiaN, " +
		"and one that is neither NVIDIA's nor AMD's must be in the RDMAPolicy's rails.accelerators"
	for _, d := range others {
		if hasGPU[d.Resource] || gpuResource.MatchString(d.Resource) {
			return nil, fmt.Errorf("device %s has an unknown ID: %s", d, known)
		}
	}
	switch {
	case len(gpus) > 0:
		slices.Sort(gpus)
		return slices.Compact(gpus), nil
	case len(others) > 0:
		return nil, fmt.Errorf("it has no GPU, unless device %s is one with an unknown ID: %s", others[0], known)
	}
	return nil, errors.New("it has no GPU from a device plugin: ask for one, such as nvidia.com/gpu, in a container that is not " +
		"a plain init container; or use a claim of the class dra.rdma")
}

// lookup reads each file once. It lasts for one pod, since a GPU gets its UUID only when its driver has started it.
type lookup struct {
	Host
	information map[string]map[string]string
}

func (l lookup) find(id string) (string, error) {
	address, uuid, minor := pciAddress.FindStringSubmatch(id), nvidiaUUID.FindStringSubmatch(id), gkeMinor.FindStringSubmatch(id)
	switch {
	case partition.MatchString(id):
		return "", errPartition
	case address != nil:
		return l.byAddress(strings.ToLower(address[1]))
	case uuid != nil:
		return l.byNVIDIAField("GPU UUID", uuid[1])
	case minor != nil:
		return l.byNVIDIAField("Device Minor", minor[1])
	}
	return "", errNoGPU
}

func (l lookup) byAddress(address string) (string, error) {
	isGPU := func(address string) bool {
		return slices.ContainsFunc(l.GPUs, func(f inventory.PCIFunction) bool { return f.Address == address })
	}
	isVFOfGPU := slices.ContainsFunc(l.PCI, func(f inventory.PCIFunction) bool { return f.Address == address && isGPU(f.Parent) })
	switch {
	case isVFOfGPU:
		return "", errPartition
	case !isGPU(address):
		return "", errNoGPU
	}
	// The first partition of an AMD GPU has the address of the whole. SPX is the mode with a single one.
	content, _ := os.ReadFile(filepath.Join(l.Root, "sys/bus/pci/devices", address, "current_compute_partition")) // Most GPUs have none.
	mode := strings.TrimSpace(string(content))
	if mode != "SPX" && strings.HasSuffix(mode, "PX") {
		return "", errPartition
	}
	return address, nil
}

func (l lookup) byNVIDIAField(name, value string) (string, error) {
	for _, gpu := range l.GPUs {
		if l.information[gpu.Address] == nil {
			l.information[gpu.Address] = readInformation(filepath.Join(l.Root, "proc/driver/nvidia/gpus", gpu.Address, "information"))
		}
		if strings.EqualFold(l.information[gpu.Address][name], value) {
			return gpu.Address, nil
		}
	}
	return "", fmt.Errorf("has an unknown ID: no GPU has that %s in /proc/driver/nvidia/gpus; check the node with nvidia-smi -L", name)
}

// readInformation gives no fields for another vendor's GPU, or for one that has failed.
func readInformation(path string) map[string]string {
	content, _ := os.ReadFile(path)
	fields := map[string]string{}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}
