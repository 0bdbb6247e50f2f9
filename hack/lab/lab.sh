#!/usr/bin/env bash
# The lab: QEMU guests with Soft-RoCE under a real control plane. See docs/lab.md.
#
#   lab.sh up | down | status
#   lab.sh env                    print the exports for kubectl, helm and the e2e specs
#   lab.sh exec NODE [COMMAND]    run a shell command as root, as ssh does
#   lab.sh load IMAGE.tar...      import images on every node
#   lab.sh deploy [HELM FLAGS]    build the driver, then install or upgrade its chart
#   lab.sh release COMMIT         build a commit of the history, load its image, and print its tree
#   lab.sh nccl                   build and load the workload image with NCCL, and print its name
#   lab.sh outage                 kill the API server, and start it again after 30 s
#
# With LAB=kernel or LAB=kind it handles a separate single guest without Kubernetes.
set -euo pipefail
# shellcheck source=hack/lab/settings.sh
source "$(dirname "$0")/settings.sh"
# shellcheck source=hack/lab/assemble.sh
source "$ROOT/hack/lab/assemble.sh"
# shellcheck source=hack/lab/nccl.sh
source "$ROOT/hack/lab/nccl.sh"

up() {
	if running; then
		[[ $LAB != cluster || $(<"$STATE/version") == "$VERSIONS" ]] ||
			die "a lab with $(<"$STATE/version") is running: give the same settings, or run make lab-down"
		return
	fi
	[[ $(uname -sm) == 'Linux x86_64' ]] || die "the lab needs Linux on x86_64"
	require_programs mmdebstrap:mmdebstrap mkfs.ext4:e2fsprogs ip:iproute2 ssh:openssh-client socat:socat openssl:openssl cpio:cpio \
		dnsmasq:dnsmasq-base
	rm -rf "$STATE"
	mkdir -p "$STATE"/{share,logs}
	chmod 700 "$STATE"
	echo "$VERSIONS" >"$STATE/version"
	assemble

	say "Booting ${NODES[*]}"
	trap 'down; echo "The lab did not start. Its logs are in $STATE/logs" >&2' EXIT
	trap exit INT TERM
	launch
	each_node await_boot
	if [[ $LAB == cluster ]]; then
		import_workload
		say "Waiting for Kubernetes $KUBE_VERSION"
		await 300 "the nodes to be Ready" kubectl wait --for=condition=Ready --timeout=10s "${NODES[@]/#/node/}"
	fi
	[[ $LAB != kind ]] || import_node_image
	trap - EXIT INT TERM
	say "The lab is up"
}

# launch starts supervise.sh as the first process of a PID namespace, so that
# one kill ends the whole lab. The lock is held for as long as it lives.
launch() (
	for fd in /proc/"$BASHPID"/fd/*; do
		fd=${fd##*/}
		((fd <= 2)) || exec {fd}>&-
	done
	exec 9>"$STATE/lock"
	flock 9
	local as_root=()
	((EUID == 0)) || as_root=(--map-root-user)
	setsid unshare "${as_root[@]}" --pid --mount-proc --kill-child "$ROOT/hack/lab/supervise.sh" \
		</dev/null >"$STATE/logs/lab.log" 2>&1 &
	echo $! >"$STATE/pid"
)

await_boot() {
	await 180 "$1 to boot" booted_or_dead "$1"
	running || die "$(cat "$STATE/logs/lab.log")"
}

booted_or_dead() { ! running || on "$1" true; }

down() {
	running || return 0
	each_node save_logs || true
	kill -KILL "$(<"$STATE/pid")"
	flock "$STATE/lock" true
	rm -rf "$STATE"/{*.img,etcd,share}
}

save_logs() {
	timeout 20 "$0" exec "$1" 'tar -C /var -cf - log' </dev/null >"$STATE/logs/$1.tar" 2>/dev/null
}

# load has containerd import each image without its files, then unpacks those
# straight into the snapshot. hack/image/hollow says why.
load() {
	local image
	for image in "$@"; do
		say "Loading $(basename "$image")"
		load_with 'tar -xf /mnt/share/files.tar' "$image"
	done
}

# import_workload has only the image's configuration to load. Its files came with the disks, which is much quicker.
import_workload() {
	mkdir "$STATE/stub"
	basename "$(workload_tree)" >"$STATE/stub/version"
	pack_workload "$STATE/stub" "$STATE/stub.tar"
	# shellcheck disable=SC2016 # the guest's shell expands PWD
	load_with 'mv /opt/workload/* . && ln -s "$PWD" /opt/workload/snapshot' "$STATE/stub.tar"
}

# load_with COMMAND IMAGE.tar runs the command in the image's empty snapshot on each node, to fill it.
load_with() {
	local marker
	marker=$(CGO_ENABLED=0 go -C "$ROOT/hack/image" run ./hollow "$(realpath "$2")" "$STATE/share")
	each_node import_image "$1" "$marker"
	rm -f "$STATE"/share/{hollow,files}.tar
}

import_image() {
	local fill=$1 marker=$2 node=$3
	await 120 "containerd on $node" on "$node" test -S /run/containerd/containerd.sock
	on "$node" bash -e >/dev/null <<-END
		ctr --namespace k8s.io images import --local /mnt/share/hollow.tar
		cd "\$(dirname /var/lib/containerd/*.overlayfs/snapshots/*/fs/$marker)"
		[ -s $marker ] || { $fill && echo filled >$marker; }
	END
}

# deploy tags the image by its content, so that Helm replaces the pods exactly
# when a program has changed.
deploy() {
	local tag repository=localhost/dra-driver-rdma
	export VERSION=lab ARCH=amd64 PUSH=
	say "Building the driver"
	"$ROOT/hack/build.sh" programs "$STATE/bin"
	tag=$(cat "$STATE"/bin/* | digest)
	if [[ ! -e $STATE/loaded-$tag ]]; then
		IMAGE=$repository:$tag "$ROOT/hack/build.sh" image "$STATE/driver.tar"
		load "$STATE/driver.tar"
		touch "$STATE/loaded-$tag"
	fi
	say "Installing the chart"
	# Helm installs CRDs but never updates them.
	if helm status dra-driver-rdma --namespace dra-driver-rdma >/dev/null 2>&1; then
		helm show crds "$CHART" | kubectl apply --server-side --force-conflicts -f - >/dev/null
	fi
	helm upgrade --install dra-driver-rdma "$CHART" --namespace dra-driver-rdma --create-namespace \
		--values "$ROOT/hack/lab/values.yaml" --set-string "image.repository=$repository,image.tag=$tag" "$@"
	kubectl rollout status daemonset,deployment --namespace dra-driver-rdma --timeout=5m
}

# release leaves a values.yaml in the tree, with which its chart installs that image.
release() {
	local commit=${1:-} repository=localhost/dra-driver-rdma
	git -C "$ROOT" cat-file -e "$commit^{commit}" 2>/dev/null ||
		die "this checkout has no commit '$commit': in a shallow clone, run git fetch --unshallow"
	local tree=$STATE/release-$commit
	if [[ ! -e $tree/values.yaml ]]; then
		mkdir -p "$tree"
		git -C "$ROOT" archive "$commit" | tar -x -C "$tree"
		VERSION=$commit ARCH=amd64 PUSH='' IMAGE=$repository:$commit "$tree/hack/build.sh" image "$tree/image.tar" >&2
		load "$tree/image.tar" >&2
		sed "s|^image:|image:\n  repository: $repository\n  tag: '$commit'|" "$tree/hack/lab/values.yaml" >"$tree/values.yaml"
	fi
	echo "$tree"
}

# nccl derives an image from the workload image, whose files it shares through hard links.
nccl() {
	local tree image
	tree=$(nccl_tree)
	image=localhost/rdma-nccl:${tree##*/}
	if [[ ! -e $STATE/loaded-nccl-${tree##*/} ]]; then
		WORKLOAD_IMAGE=$image pack_workload "$tree" "$STATE/nccl.tar"
		load_with "cp -a --link /opt/workload/snapshot/* . && tar -xf /mnt/share/files.tar && $NCCL_JOIN_EXTENTS" "$STATE/nccl.tar" >&2
		touch "$STATE/loaded-nccl-${tree##*/}"
	fi
	echo "$image"
}

outage() {
	echo 30 >"$STATE/outage"
	sleep 30
	await 180 "the API server" kubectl get --raw /readyz
}

print_env() {
	# shellcheck disable=SC2016 # the caller's shell expands PATH
	printf 'export KUBECONFIG=%q PATH=%q:%q:"$PATH"\n' "$KUBECONFIG" "$STATE/bin" "$TOOLS"
	printf 'export E2E_NODE_COMMAND=%q E2E_WORKLOAD_IMAGE=%q\n' "$(printf '%q exec' "$ROOT/hack/lab/lab.sh")" "$WORKLOAD_IMAGE"
	printf 'export E2E_OUTAGE_COMMAND=%q\n' "$(printf '%q outage' "$ROOT/hack/lab/lab.sh")"
	printf 'export E2E_RELEASE_COMMAND=%q\n' "$(printf '%q release' "$ROOT/hack/lab/lab.sh")"
	printf 'export E2E_NCCL_COMMAND=%q\n' "$(printf '%q nccl' "$ROOT/hack/lab/lab.sh")"
}

command=${1:-}
shift || true
case $command in
up | down) "$command" ;;
status | env | exec | load | deploy | release | nccl | outage)
	running || die "the lab is not running: start it with make lab-up"
	case $command in
	status) echo "The lab is running ${NODES[*]}. Its files are in $STATE" ;;
	env) print_env ;;
	exec) on "$@" ;;
	*) "$command" "$@" ;;
	esac
	;;
*) die "usage: lab.sh up | down | status | env | exec NODE [COMMAND] | load IMAGE.tar... | deploy [HELM FLAGS] | release COMMIT | nccl | outage" ;;
esac
