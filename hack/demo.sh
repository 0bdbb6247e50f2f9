#!/usr/bin/env bash
# Shows RDMA traffic between two pods, on a cluster that has the driver and the
# lab's workload image. "make demo" provides one.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"

# show prints a command, then runs it.
show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

# sent prints how many bytes the client's RDMA device has sent. A pod's sysfs has no counters.
sent() {
	# shellcheck disable=SC2016 # the pod's shell expands this
	kubectl -n demo exec client -- sh -c 'rdma statistic show link $RDMA_DEVICES/1' | sed -En 's/.*sent_bytes ([0-9]+).*/\1/p'
}

kubectl delete namespace demo --ignore-not-found
kubectl create namespace demo
kubectl label namespace demo pod-security.kubernetes.io/enforce=restricted
await 60 "the namespace's service account" kubectl -n demo get serviceaccount default

show kubectl get resourceslices
show kubectl -n demo apply -f deployments/examples/claim-template.yaml
kubectl -n demo wait --for=condition=Ready --timeout=5m pod/server pod/client
show kubectl -n demo get pods -o wide
show kubectl -n demo exec client -- ibv_devices

size=65536 count=200 before=$(sent)
address=$(kubectl -n demo get pod server -o jsonpath='{.status.podIP}')
printf '\n$ kubectl -n demo exec server -- ucx_perftest &\n'
kubectl -n demo exec server -- timeout 120 ucx_perftest >/dev/null &
await 60 "the server to listen" kubectl -n demo exec server -- sh -c 'ss -Hltn | grep :13337'
show kubectl -n demo exec client -- ucx_perftest -t tag_bw -s $size -n $count -w 10 "$address"
wait $!
# UCX falls back to TCP without a word, so only the device can tell.
bytes=$(($(sent) - before))
((bytes >= size * count)) || die "UCX has sent only $bytes bytes over RDMA, of $((size * count))"
printf '\nTwo pods on different nodes, with no root, capability, hostPath or variable, have run UCX.\n'
printf "The client's RDMA device has counted %d bytes.\n" $bytes
