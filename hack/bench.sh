#!/usr/bin/env bash
# Measures the figures of docs/performance.md, and prints them as its table. RUN
# picks Go benchmarks by name and FOCUS the specs in the lab; with one of the two
# set, only those run.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
export CGO_ENABLED=0 BENCH_REPORT
BENCH_REPORT=$(mktemp)

finish() {
	printf '\n| Figure | Samples | Median (range) | Baseline | Ratio (95%% interval) | Target |\n|---|---|---|---|---|---|\n'
	cat "$BENCH_REPORT"
	rm "$BENCH_REPORT"
}
trap finish EXIT

if [[ ${RUN:-} || ! ${FOCUS:-} ]]; then
	hack/tools.sh etcd kube-apiserver kube-scheduler kube-controller-manager helm >/dev/null
	go test -tags integration -p 1 -timeout 0 -run '^$' -bench "${RUN:-.}" -benchtime 5x ./internal/{offer,plugin,controller}
fi
[[ ${RUN:-} && ! ${FOCUS:-} ]] || hack/lab/run.sh bench
