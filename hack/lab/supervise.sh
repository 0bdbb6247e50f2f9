#!/usr/bin/env bash
# Runs every process of the lab, and exits when any of them does. lab.sh starts
# it in a PID namespace. All that it opens on the host's network is the API
# server's port on loopback.
set -euo pipefail
# shellcheck source=hack/lab/settings.sh
source "$(dirname "$0")/settings.sh"
# shellcheck source=hack/lab/debian.sh
source "$ROOT/hack/lab/debian.sh"

# start NAME COMMAND... runs a command in the background, with a log of that name.
start() {
	{
		"${@:2}" >"logs/$1.log" 2>&1 || true
		echo "$1 has exited: $(tail -n 3 "logs/$1.log")"
	} &
}

network() {
	ip link set lo up
	ip link add mgmt up type bridge
	ip link add fabric up type bridge mcast_snooping 0
	ip address add 10.77.0.1/24 dev mgmt
	# The address of the kubernetes Service is simply the API server's own, so the
	# nodes need no kube-proxy.
	ip address add 10.96.0.1/32 dev lo
	ip address add 10.96.0.10/32 dev lo
}

# nic NAME BRIDGE INDEX DEVICE adds a NIC to the guest being built. The guest
# tells its NICs apart by the last byte of the MAC address.
nic() {
	ip tuntap add "$1-$n" mode tap
	ip link set "$1-$n" master "$2" mtu 9000 up
	args+=(-netdev "tap,id=$1,ifname=$1-$n,script=no,downscript=no"
		-device "$4,netdev=$1,mac=52:54:00:00:0$n:0$3,romfile=")
}

# numa_node I adds half of a guest: memory, and a PCIe root with one switch that
# holds a data NIC, an SR-IOV NIC and a stand-in for a GPU.
numa_node() {
	local i=$1 port
	args+=(-object "memory-backend-ram,id=memory$i,size=$((gib * 512))M" -numa "node,nodeid=$i,memdev=memory$i,cpus=$i"
		-device "pxb-pcie,id=root$i,bus=pcie.0,bus_nr=$((64 * (i + 1))),numa_node=$i"
		-device "pcie-root-port,id=port$i,bus=root$i,chassis=$((i + 1)),hotplug=off"
		-device "x3130-upstream,id=switch$i,bus=port$i")
	for port in 1 2 3; do
		args+=(-device "xio3130-downstream,id=switch$i.$port,bus=switch$i,chassis=$((i + 1)),slot=$((4 * i + port))")
	done
	# Without a speed, rxe reports 2.5 Gb/s, and UCX takes TCP over the pod's veth to be faster.
	nic "data$i" fabric $((1 + i)) "virtio-net-pci,bus=switch$i.1,speed=100000,duplex=full"
	nic "pf$i" fabric $((3 + i)) "igb,bus=switch$i.2"
	args+=(-device "edu,bus=switch$i.3")
}

guest() {
	local node=$1 n=${1#node-} args gib=3 translated_mib=1024
	[[ $LAB != kind ]] || gib=8 translated_mib=2048
	local kernel="console=ttyS0 quiet panic=1 hostname=$node pci=realloc"
	# Each of these spares the emulator work.
	kernel+=" norandmaps nokaslr mitigations=off init_on_alloc=0 apparmor=0 audit=0 psi=0 numa_balancing=disable transparent_hugepage=never"
	if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
		args=(-accel kvm -cpu host -smp "2,sockets=2")
	elif [[ $LAB == kernel ]]; then
		args=(-accel "tcg,thread=single,tb-size=$translated_mib" -cpu qemu64 -smp "1,sockets=2,maxcpus=2")
	else
		# On one CPU, a burst of pods keeps containerd or the plugin waiting for longer than NRI allows.
		args=(-accel "tcg,thread=multi,tb-size=$translated_mib" -cpu qemu64 -smp "2,sockets=2")
		# Else the kernel reads the time from an emulated HPET, which takes a lock that both CPUs need.
		kernel+=" tsc=reliable"
		# Each context switch empties the emulator's caches. With the usual slice of 0.7 ms, a busy guest does little but refill them.
		kernel+=" lab.long_slices"
	fi
	args+=(-machine q35 -m "${gib}G" -nodefaults -display none -L emulator/usr/share/qemu -L emulator/usr/share/seabios
		-kernel vmlinuz -initrd initramfs.img -append "$kernel"
		-drive "file=$node.img,format=raw,if=none,id=disk,cache=unsafe" -device "virtio-blk-pci,drive=disk,bus=pcie.0"
		-fsdev "local,id=share,path=share,security_model=none" -device "virtio-9p-pci,fsdev=share,mount_tag=share,bus=pcie.0"
		-device "virtio-rng-pci,bus=pcie.0" -serial "file:logs/$node-console.log"
		-qmp "tcp:10.77.0.1:440$n,server=on,wait=off")
	nic mgmt0 mgmt 0 virtio-net-pci,bus=pcie.0
	numa_node 0
	numa_node 1
	ip route add "10.244.$n.0/24" via "10.77.0.1$n"
	QEMU_MODULE_DIR=emulator/usr/lib/x86_64-linux-gnu/qemu \
		start "$node-qemu" run_from emulator usr/bin/qemu-system-x86_64 "${args[@]}"
	start "$node-ssh" socat "UNIX-LISTEN:$node.sock,fork" "TCP:10.77.0.1$n:22,nodelay"
}

# with_outages COMMAND... kills the command whenever a number of seconds is
# written to the pipe "outage", and runs it again after that long.
with_outages() {
	local seconds
	mkfifo outage
	exec 8<>outage
	while :; do
		"$@" &
		until read -r -t 1 -u 8 seconds; do kill -0 $! || return; done
		kill -KILL $!
		sleep "$seconds"
	done
}

# name_pods keeps a hosts file for each pod that has a subdomain. Those are the names that a headless Service gives,
# and all that the lab's DNS knows.
name_pods() {
	local address name
	local template='{{if and .spec.subdomain .spec.hostname .status.podIP (not .metadata.deletionTimestamp)}}{{.status.podIP}} '
	template+='{{.spec.hostname}}.{{.spec.subdomain}}.{{.metadata.namespace}}.svc.cluster.local{{"\n"}}{{end}}'
	while sleep 1; do
		kubectl --server=https://127.0.0.1 get pods --all-namespaces --watch -o go-template="$template" |
			while read -r address name; do echo "$address $name" >"hosts/$name"; done || true
	done
}

control_plane() {
	local gates=--feature-gates=${FEATURE_GATES:-}
	local client=(--kubeconfig="$KUBECONFIG" --master=https://127.0.0.1 --leader-elect=false --secure-port=0 "$gates")
	start etcd etcd --data-dir=etcd --unsafe-no-fsync
	start kube-apiserver with_outages kube-apiserver --etcd-servers=http://127.0.0.1:2379 "$gates" --runtime-config="${RUNTIME_CONFIG:-}" \
		--secure-port=443 --advertise-address=10.77.0.1 --service-cluster-ip-range=10.96.0.0/16 \
		--tls-cert-file=lab.crt --tls-private-key-file=lab.key --token-auth-file=tokens.csv \
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged \
		--service-account-issuer=https://kubernetes.default.svc \
		--service-account-key-file=lab.crt --service-account-signing-key-file=lab.key \
		--kubelet-preferred-address-types=InternalIP
	start api-inside socat UNIX-LISTEN:api.sock,fork TCP:127.0.0.1:443,nodelay
	await 120 "the API server" kubectl --server=https://127.0.0.1 get --raw /readyz
	mkdir hosts
	start dns dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --address=/#/ --hostsdir="$PWD/hosts" \
		--listen-address=10.96.0.10 --bind-interfaces
	start dns-names name_pods
	start kube-scheduler kube-scheduler "${client[@]}"
	# An emulated node that is busy or rebooting must not lose its pods.
	start kube-controller-manager kube-controller-manager "${client[@]}" --node-monitor-grace-period=5m \
		--service-account-private-key-file=lab.key --root-ca-file=lab.crt --flex-volume-plugin-dir=flexvolume
}

cd "$STATE"
if [[ ${1:-} != inside ]]; then
	# Guests time out when builds starve them. Only root may raise a priority.
	echo -10 2>/dev/null >/proc/self/autogroup || true
	[[ $LAB != cluster ]] || start api-outside socat "TCP-LISTEN:$API_PORT,bind=127.0.0.1,reuseaddr,nodelay,fork" UNIX-CONNECT:api.sock
	unshare --net "$0" inside &
else
	network
	for node in "${NODES[@]}"; do guest "$node"; done
	[[ $LAB != cluster ]] || control_plane
fi
wait -n
