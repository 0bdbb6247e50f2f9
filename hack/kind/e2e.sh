#!/usr/bin/env bash
# Runs the e2e specs on a kind cluster with Soft-RoCE. See docs/kind.md.
#
#   e2e.sh             check the host, build and run
#   e2e.sh build DIR   put all that a run needs into DIR
#   e2e.sh run DIR     run from there, with no compiler
#   e2e.sh down DIR    remove what KEEP=1 has left
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=hack/lab/workload.sh
source "$ROOT/hack/lab/workload.sh"
# shellcheck source=hack/kind/host.sh
source "$ROOT/hack/kind/host.sh"
command=${1:-all} dir=$(realpath -m "${2:-$CACHE/kind}")
PATH=$dir:$PATH
export KUBECONFIG=$dir/kubeconfig

build() {
	local tools
	export CGO_ENABLED=0 ARCH=amd64 VERSION=lab PUSH=
	require_programs mmdebstrap:mmdebstrap
	tools=$("$ROOT/hack/tools.sh" kind kubectl helm)
	mkdir -p "$dir"
	cp -f "$tools"/{kind,kubectl,helm} "$dir"
	install -D -m 644 "$ROOT/hack/kind/ucx.conf" "$dir/layer/usr/etc/ucx/ucx.conf"
	pack_workload "$(workload_tree)" "$dir/workload.tar" "$dir/layer"
	say "Building the driver and the specs"
	"$ROOT/hack/build.sh" programs "$dir" kubectl-rdma
	IMAGE=localhost/dra-driver-rdma:kind "$ROOT/hack/build.sh" image "$dir/driver.tar"
	go -C "$ROOT" test -c -tags e2e -o "$dir/e2e.test" ./e2e
}

# left_out prints each label whose specs cannot run here, and why.
left_out() {
	echo "reboot: a kind node is a container, and the kernel is the host's"
	echo "exclusive: the netns mode cannot change while containers run"
	echo "modules: they would unload a module of the host's kernel"
	echo "pci: a migrated pool has only PCI functions, and the workers' interfaces are veths"
	echo "sriov: the workers have no SR-IOV NIC"
	echo "carrier: the workers have no cable to pull"
	echo "gpu: the workers have no PCIe tree of their own"
	echo "udev: the workers have no udev"
	echo "userns: such a pod gets the device nodes of its worker, whose /dev is a snapshot"
	echo "nccl: only the lab builds and loads the image with NCCL"
	[[ $(kubectl --namespace kube-system get deployment coredns -o jsonpath='{.status.readyReplicas}' 2>/dev/null) ]] || echo "dns: the cluster's DNS does not run"
	rxe_in_nodes || echo "rxe-netns: rxe in a network namespace needs Linux 7.3 (this is $(uname -r)), and RXE_IN_NODES not 0"
	[[ ! $("$ENGINE" exec "${WORKERS[0]}" containerd --version) =~ \ v?(1|2\.[01])\. ]] || echo "nri-validation: the node image's containerd is older than 2.2"
}

down() {
	local failed=
	say "Removing the rxe devices and the cluster"
	remove_devices || failed=1
	kind delete cluster --name "$CLUSTER"
	[[ ! $failed ]] || die "the cluster is gone, but not every device could be removed. To try again: $0 down $dir"
}

finish() {
	local status=$?
	if ((status)); then
		timeout 300 kind export logs --name "$CLUSTER" "$dir/logs" >/dev/null 2>&1 || true
		echo "The nodes' logs are in $dir/logs" >&2
	fi
	if [[ ${KEEP:-} ]]; then
		echo "The cluster is still running, with KUBECONFIG=$KUBECONFIG. To remove it: $0 down $dir" >&2
	else
		down
	fi
}

run() {
	[[ $(kind get clusters 2>/dev/null) != *"$CLUSTER"* && ! -e /var/run/netns/$FABRIC ]] ||
		die "a cluster named $CLUSTER is left from an earlier run. To remove it: $0 down $dir"
	modprobe --all "${MODULES[@]}"
	trap finish EXIT
	trap 'exit 130' INT TERM
	kind create cluster --name "$CLUSTER" --retain --config "${KIND_CONFIG:-$ROOT/hack/kind/cluster.yaml}" ${NODE_IMAGE:+--image "$NODE_IMAGE"}
	[[ ! ${SUDO_UID:-} ]] || chown "$SUDO_UID" "$KUBECONFIG"
	# The devices come after the nodes, and so are missing from each node's /dev.
	say "Adding the rxe devices"
	add_devices
	say "Loading the images"
	kind load image-archive --name "$CLUSTER" "$dir/driver.tar"
	kind load image-archive --name "$CLUSTER" --nodes "${WORKERS[0]},${WORKERS[1]}" "$dir/workload.tar"
	say "Installing the chart"
	helm install dra-driver-rdma "$ROOT/helm/dra-driver-rdma" --namespace dra-driver-rdma --create-namespace \
		--values "$ROOT/hack/kind/values.yaml" --wait --timeout 15m >/dev/null
	specs
}

specs() {
	cd "$ROOT/e2e"
	say "Running the specs on Linux $(uname -r), $("$ENGINE" --version), $(kind version | cut -d' ' -f1,2) and" \
		"$("$ENGINE" inspect --format '{{.Config.Image}}' "${WORKERS[0]}")"
	# shellcheck disable=SC2016 # the specs' shell expands these
	E2E_NODE_COMMAND='run() { '$ENGINE' exec "$1" bash -c "$2"; }; run' E2E_WORKLOAD_IMAGE=$WORKLOAD_IMAGE E2E_LEFT_OUT=$(left_out) \
		e2e.test -test.v -test.timeout=0 -ginkgo.v -ginkgo.silence-skips -ginkgo.timeout=6h \
		-ginkgo.label-filter="${LABELS:-}" ${FOCUS:+-ginkgo.focus="$FOCUS"}
}

case $command in
build) build ;;
all | run | down)
	check_host
	if [[ $command == all ]]; then
		build
		command=run
	fi
	((EUID == 0)) || exec sudo --preserve-env=NODE_IMAGE,KIND_CONFIG,KIND_EXPERIMENTAL_PROVIDER,RXE_IN_NODES,FOCUS,LABELS,KEEP,E2E_PATIENCE \
		"$0" "$command" "$dir"
	export KIND_EXPERIMENTAL_PROVIDER=$ENGINE
	"$command"
	;;
*) die "usage: e2e.sh [build | run | down] [DIR]" ;;
esac
