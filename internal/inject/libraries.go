package inject

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/quirks"
)

const (
	// ncclMaxDevices is the length at which NCCL cuts NCCL_IB_HCA short.
	ncclMaxDevices = 32
	// TopologyPath is where a container finds the policy's topology file.
	TopologyPath = "/var/run/dra.rdma/nccl-topology.xml"
	// ncclDefaultTopology is what NCCL reads without NCCL_TOPO_FILE.
	ncclDefaultTopology = "/var/run/nvidia-topologyd/virtualTopology.xml"
)

// essentialVariable matches those that choose an address, a traffic class or a transport. Without them a program can
// silently use the wrong one, so no container may start without them.
var essentialVariable = regexp.MustCompile(`^(UCX|OMPI|FI|NVSHMEM)_|^NCCL_(IB_(GID_INDEX|ADDR_|TC)|SOCKET_IFNAME)|^RDMA_(GID_INDEX|TRAFFIC_CLASS)`)

// ncclGIDSetting matches the settings with which a pod chooses NCCL's GID itself.
var ncclGIDSetting = regexp.MustCompile(`^NCCL_IB_(GID_INDEX=|ADDR_RANGE=|ADDR_FAMILY=|ROCE_VERSION_NUM=1$)`)

// podChoices lists, for settings of the pod's own, the variables of ours that would defeat or contradict them. UCX
// also takes each setting under the name of a transport, and refuses a GID index beside a list of subnets.
var podChoices = []struct {
	setting *regexp.Regexp
	ours    []string
}{
	{regexp.MustCompile(`^UCX_(\w+_)?(GID_INDEX|ROCE_SUBNETS)=`), []string{"UCX_IB_GID_INDEX", "UCX_IB_ROCE_SUBNETS"}},
	{regexp.MustCompile(`^UCX_(\w+_)?ROCE_(REACHABILITY_MODE|LOCAL_SUBNET)=`), []string{"UCX_IB_ROCE_REACHABILITY_MODE"}},
	{ncclGIDSetting, []string{"NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ADDR_FAMILY"}},
	// With the address of its first rank, each library picks the interface in that subnet.
	{regexp.MustCompile(`^NCCL_COMM_ID=`), []string{"NCCL_SOCKET_IFNAME"}},
	{regexp.MustCompile(`^NVSHMEM_BOOTSTRAP_UID_SESSION_ID=`), []string{"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"}},
	{regexp.MustCompile(`^NVSHMEM_IB_(GID_INDEX=|ADDR_RANGE=|ADDR_FAMILY=|ROCE_VERSION_NUM=1$)`),
		[]string{"NVSHMEM_IB_GID_INDEX", "NVSHMEM_IB_ADDR_RANGE", "NVSHMEM_IB_ADDR_FAMILY"}},
	// A list that starts with ^ only rules components out, as btl=^openib does in many images.
	{regexp.MustCompile(`^OMPI_MCA_((pml|mtl|btl)=[^^]|\w+_ucx_devices=)`), []string{"OMPI_MCA_opal_common_ucx_devices"}},
}

// yieldTo removes from env whatever the container has decided for itself.
func yieldTo(own []string, env map[string]string) {
	for _, entry := range own {
		name, _, _ := strings.Cut(entry, "=")
		delete(env, name)
		for _, choice := range podChoices {
			if choice.setting.MatchString(entry) {
				maps.DeleteFunc(env, func(name, _ string) bool { return slices.Contains(choice.ours, name) })
			}
		}
	}
}

// libraryEnv tells UCX, Open MPI, libfabric, NCCL and NVSHMEM what they cannot find out in a pod. unlisted are the
// container's other devices, whose claims have turned variables off.
func libraryEnv(devices, unlisted []device, target Target) (map[string]string, error) {
	env := map[string]string{}
	if len(devices) == 0 {
		return env, nil
	}
	nameDevices(env, devices)
	excludeFromBootstrap(env, slices.Concat(devices, unlisted))
	err := chooseGIDs(env, devices, unlisted, target)
	roce := filterRoCE(devices)
	setTrafficClass(env, slices.Concat(devices, unlisted))
	// From 1.19 UCX wants a route through the interface of its GID, and the host's is not in the pod.
	if !target.HostNetwork && slices.ContainsFunc(roce, func(d device) bool { return !d.hasOwnAddress() }) {
		env["UCX_IB_ROCE_REACHABILITY_MODE"] = "all"
	}
	// Open MPI prefers UCX to TCP only on NVIDIA's NICs. This forces nothing: without UCX it has no effect.
	if slices.ContainsFunc(roce, func(d device) bool { return !quirks.Of(d.Device).KnownToOpenMPI }) {
		env["OMPI_MCA_opal_common_ucx_devices"] = "any"
	}
	if slices.ContainsFunc(devices, func(d device) bool { return quirks.LacksDEVX(d.Device) }) {
		env["UCX_IB_MLX5_DEVX"] = "no"
	}
	if slices.Contains(target.Mounts, TopologyPath) && !slices.ContainsFunc(target.Mounts, coversDefaultTopology) {
		env["NCCL_TOPO_FILE"] = TopologyPath
	}
	return env, err
}

// excludeFromBootstrap keeps NCCL's and NVSHMEM's control traffic on the pod network, also where that has only IPv6
// and so comes after every IPv4 address. With any list they no longer skip lo by themselves.
func excludeFromBootstrap(env map[string]string, devices []device) {
	names := []string{"lo"}
	for _, d := range devices {
		for _, l := range d.links {
			if d.Grant.Interface.Mode != v1alpha1.InterfaceExternal && !slices.Contains(names, l.Name) {
				names = append(names, l.Name)
			}
		}
	}
	if len(names) > 1 {
		exclusion := "^=" + strings.Join(names, ",")
		env["NCCL_SOCKET_IFNAME"], env["NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"] = exclusion, exclusion
	}
}

func nameDevices(env map[string]string, devices []device) {
	var names, mlx5, interfaces []string
	for _, d := range devices {
		names = append(names, d.nodes.Device)
		if quirks.Of(d.Device).DEVX {
			mlx5 = append(mlx5, d.nodes.Device)
		}
		for _, l := range d.links {
			interfaces = append(interfaces, l.Name)
		}
	}
	env["RDMA_DEVICES"] = strings.Join(names, ",")
	if len(names) <= ncclMaxDevices {
		env["NCCL_IB_HCA"] = "=" + strings.Join(names, ",") // Without the =, mlx5_1 would match mlx5_10 too.
	}
	if len(interfaces) > 0 {
		env["RDMA_INTERFACES"] = strings.Join(interfaces, ",")
	}
	// NVSHMEM's IBGDA and DEVX transports take a device for mlx5 by its name, which udev may have changed.
	prefix := commonPrefix(mlx5)
	if prefix != "" && !strings.HasPrefix(prefix, "mlx5") && len(mlx5) == len(names) {
		env["NVSHMEM_HCA_PREFIX"] = prefix
	}
}

// setTrafficClass needs the devices that have a class to agree, since a library takes one class for all. It would also
// use that on InfiniBand, where the value means something else.
func setTrafficClass(env map[string]string, devices []device) {
	var class *int32
	for _, d := range devices {
		own := d.Grant.TrafficClass
		if !offer.IsRoCE(d.Device) || class != nil && own != nil && *own != *class {
			return
		}
		class = cmp.Or(class, own)
	}
	if class == nil {
		return
	}
	for _, name := range []string{"RDMA_TRAFFIC_CLASS", "NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS"} {
		env[name] = strconv.Itoa(int(*class))
	}
}

func commonPrefix(names []string) string {
	if len(names) == 0 {
		return ""
	}
	prefix := names[0]
	for _, name := range names {
		for !strings.HasPrefix(name, prefix) {
			prefix = prefix[:len(prefix)-1]
		}
	}
	return prefix
}

// coversDefaultTopology tells whether a mount is the pod's own way to give NCCL a topology.
func coversDefaultTopology(mount string) bool {
	mount = "/var" + strings.TrimPrefix(path.Clean(mount), "/var") // /var/run is a link to /run.
	return mount == ncclDefaultTopology || mount == path.Dir(ncclDefaultTopology)
}
