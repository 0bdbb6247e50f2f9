# shellcheck shell=bash
# What the specs on kind need of the host, and the RDMA devices that they get from it.

CLUSTER=dra-rdma
WORKERS=("$CLUSTER-worker" "$CLUSTER-worker2")
MODULES=(ib_uverbs ib_umad rdma_ucm rdma_rxe veth dummy 8021q macvlan)
# The switch is a bridge in a namespace of this name, out of reach of the host's firewall.
FABRIC=$CLUSTER-fabric

as_root() { if ((EUID)); then sudo "$@"; else "$@"; fi; }

# check_host names everything that is missing at once, and sets ENGINE.
check_host() {
	local missing=() pair module
	[[ $(uname -sm) == 'Linux x86_64' ]] || die "the specs on kind need Linux on x86_64"
	((EUID == 0)) || command -v sudo >/dev/null || die "run this as root, or install sudo: it loads modules and creates interfaces"
	for pair in ip:iproute2 rdma:iproute2 modprobe:kmod nsenter:util-linux; do
		command -v "${pair%:*}" >/dev/null || missing+=("the program ${pair%:*}: install ${pair#*:}")
	done
	for module in "${MODULES[@]}"; do
		[[ -d /sys/module/$module ]] || modprobe --dry-run "$module" 2>/dev/null ||
			missing+=("the kernel module $module (on Ubuntu, install linux-modules-extra-$(uname -r))")
	done
	[[ $(cat /sys/module/ib_core/parameters/netns_mode 2>/dev/null) != N ]] ||
		missing+=("shared RDMA netns mode: boot without ib_core.netns_mode=0")
	[[ -e /sys/fs/cgroup/cgroup.controllers ]] || missing+=("cgroup v2: boot with systemd.unified_cgroup_hierarchy=1")
	for ENGINE in ${KIND_EXPERIMENTAL_PROVIDER:-docker podman} ''; do
		[[ $ENGINE ]] && command -v "$ENGINE" >/dev/null && as_root "$ENGINE" info >/dev/null 2>&1 && break
	done
	[[ $ENGINE ]] || missing+=("a running ${KIND_EXPERIMENTAL_PROVIDER:-Docker or Podman} that root can use")
	((${#missing[@]} == 0)) || die "this host lacks:$(printf '\n  - %s' "${missing[@]}")"
}

# rxe_in_nodes tells whether rxe works on an interface in another network namespace.
rxe_in_nodes() {
	[[ ${RXE_IN_NODES:-} ]] && { [[ $RXE_IN_NODES == 1 ]]; return; }
	printf '%s\n' 7.3 "$(uname -r)" | sort --version-sort --check=quiet
}

# add_devices gives each worker two rxe devices, on one Ethernet segment. The
# addresses are from the range that is set aside for benchmarks.
add_devices() {
	local n i pid
	ip netns add "$FABRIC"
	ip -n "$FABRIC" link add switch up type bridge mcast_snooping 0
	for n in 1 2; do
		pid=$("$ENGINE" inspect --format '{{.State.Pid}}' "${WORKERS[n - 1]}")
		for i in 0 1; do
			if rxe_in_nodes; then
				add_device "$pid" "data$i" "$n" "$i"
			else
				add_device $$ "kind${n}data$i" "$n" "$i"
				add_twin "$pid" "kind${n}data$i" "$n" "$i"
			fi
		done
	done
}

# add_device PID NETDEV WORKER INDEX works in the network namespace of that process.
add_device() {
	local netdev=$2 n=$3 i=$4 inside=(nsenter --target "$1" --net)
	"${inside[@]}" ip link add "$netdev" address "02:00:00:00:0$n:0$i" type veth peer name "port$n$i" netns "$FABRIC"
	ip -n "$FABRIC" link set "port$n$i" master switch up
	# Each interface answers only for its own address, even to another of the same host.
	"${inside[@]}" sysctl -q "net.ipv4.conf.$netdev."{arp_ignore=1,arp_announce=2,accept_local=1,rp_filter=2}
	"${inside[@]}" ip address add "198.18.$i.$n/24" dev "$netdev"
	"${inside[@]}" ip link set "$netdev" up
	"${inside[@]}" rdma link add "rxe_kind${n}_$i" type rxe netdev "$netdev"
}

# add_twin makes a device of the host's a worker's own. The plugin offers a soft
# device where it finds an interface with the name and MAC address of the device's.
add_twin() {
	local netdev=$2 n=$3 i=$4 inside=(nsenter --target "$1" --net)
	"${inside[@]}" ip link add "$netdev" address "02:00:00:00:0$n:0$i" up type dummy
	"${inside[@]}" ip address add "198.18.$i.$n/24" dev "$netdev"
}

# remove_devices must come before the nodes end, which would delete the devices too: the kernel can panic
# if a network namespace ends during such a deletion (see docs/networking.md). Each veth goes with its peer.
remove_devices() {
	local device failed=0
	for device in /sys/class/infiniband/rxe_kind[12]_[01]; do
		[[ ! -e $device ]] || rdma link delete "${device##*/}" || failed=1
	done
	[[ ! -e /var/run/netns/$FABRIC ]] || ip netns delete "$FABRIC" || failed=1
	return $failed
}
