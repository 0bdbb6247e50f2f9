# shellcheck shell=bash disable=SC2034
# Where the lab keeps its files, and how to reach its guests.
# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

export LAB=${LAB:-cluster}
case $LAB in
cluster) NODES=(node-1 node-2) ;;
kernel | kind) NODES=(node-1) ;;
*) die "LAB is $LAB: use cluster, kernel or kind" ;;
esac

export OCI_RUNTIME=${OCI_RUNTIME:-crun}
[[ $OCI_RUNTIME =~ ^(crun|runc)$ ]] || die "OCI_RUNTIME is $OCI_RUNTIME: use crun or runc"
# What a running cluster must have in common with a command that uses it.
VERSIONS="KUBE_VERSION=$KUBE_VERSION CONTAINERD_VERSION=$CONTAINERD_VERSION OCI_RUNTIME=$OCI_RUNTIME"

STATE=$CACHE/lab/$LAB
TOOLS=$CACHE/bin/$KUBE_VERSION
CHART=$ROOT/helm/dra-driver-rdma
API_PORT=${API_PORT:-16443}
export KUBECONFIG=$STATE/kubeconfig
PATH=$TOOLS:$PATH

running() { [[ -e $STATE/lock ]] && ! flock --nonblock --shared "$STATE/lock" true; }

# on NODE COMMAND... runs a shell command in a guest. A Unix socket leads into
# the lab's network namespace.
on() {
	local node=${1:-}
	[[ " ${NODES[*]} " == *" $node "* ]] || die "no node named '$node': the lab has ${NODES[*]}"
	shift
	(cd "$STATE" && exec ssh -F /dev/null -i id -o "ProxyCommand=socat - UNIX-CONNECT:$node.sock" \
		-o BatchMode=yes -o IdentitiesOnly=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
		-o KexAlgorithms=curve25519-sha256 -o LogLevel=ERROR -o ConnectTimeout=30 -o ServerAliveInterval=20 \
		"root@$node" "$@")
}

# each_node COMMAND... runs "COMMAND... NODE" for all nodes at once.
each_node() {
	local node pid pids=() status=0
	for node in "${NODES[@]}"; do
		"$@" "$node" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
	return $status
}
