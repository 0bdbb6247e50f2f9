#!/usr/bin/env bash
# Runs one job in the lab: kernel, e2e, kind, soak, bench or demo. A lab that is
# running is used and left so. One that this script starts is stopped, unless KEEP=1.
set -euo pipefail
job=${1:-}
export LAB=cluster
[[ $job != kernel && $job != kind ]] || LAB=$job
# shellcheck source=hack/lab/settings.sh
source "$(dirname "$0")/settings.sh"
lab=$ROOT/hack/lab/lab.sh
export CGO_ENABLED=0
cd "$ROOT"

work=$(mktemp -d)
stop=
finish() {
	local status=$?
	rm -rf "$work"
	[[ ! $stop ]] || "$lab" down
	((status == 0)) || [[ ! -d $STATE/logs ]] || echo "The lab's logs are in $STATE/logs" >&2
}
trap finish EXIT

# Each job compiles first, since guests are slow while a compiler runs beside them.
start_lab() {
	running || [[ ${KEEP:-} ]] || stop=1
	"$lab" up
}

start_cluster() {
	say "Building the driver"
	VERSION=lab ARCH=amd64 hack/build.sh programs "$work/bin"
	start_lab
	"$lab" deploy
	eval "$("$lab" env)"
}

kernel() {
	local packages dir name tests failed=()
	# shellcheck disable=SC2086 # PKG is a list of patterns
	packages=$(go list -e -tags kernel -f '{{.Dir}}' ${PKG:-./...} | while read -r dir; do
		! grep -qs '^//go:build.*\bkernel\b' "$dir"/*_test.go || echo "${dir#"$ROOT/"}"
	done)
	[[ $packages ]] || die "no package in ${PKG:-./...} has tests with the build tag kernel"
	for dir in $packages; do
		say "Building the tests of $dir"
		mkdir -p "$work/$dir"
		go test -c -tags kernel -o "$work/$dir/kernel.test" "./$dir"
		[[ ! -d $dir/testdata ]] || cp -r "$dir/testdata" "$work/$dir"
	done
	start_lab

	name=${work##*/}
	mv "$work" "$STATE/share"
	work=$STATE/share/$name
	for dir in $packages; do
		say "Testing $dir"
		# The package's other tests need no guest.
		tests=$(grep -l '^//go:build.*\bkernel\b' "$dir"/*_test.go | xargs sed -En 's/^func (Test\w+)\(t .*/^\1$/p' | paste -sd '|')
		# Programs run much faster from the guest's memory than from the share.
		# shellcheck disable=SC2016 # the guest's shell expands these
		on node-1 "$(printf 'from=%q run=%q;' "/mnt/share/$name/$dir" "${RUN:-$tests}")" \
			'dir=$(mktemp -d); trap "rm -rf $dir" EXIT; cp -r "$from/." "$dir" && cd "$dir" &&' \
			'./kernel.test -test.v -test.timeout=30m -test.run="$run"' "${TESTFLAGS:-}" </dev/null || failed+=("$dir")
	done
	((${#failed[@]} == 0)) || die "kernel tests failed in ${failed[*]}"
}

e2e() { specs e2e "${LABELS:-}"; }
soak() { specs e2e,bench soak; }
bench() { specs e2e,bench bench; }

# specs TAGS LABELS
specs() {
	say "Building the specs"
	go test -c -tags "$1" -o "$work/e2e.test" ./e2e
	start_cluster
	cd e2e
	"$work/e2e.test" -test.v -test.timeout=0 -ginkgo.v -ginkgo.silence-skips -ginkgo.timeout=3h -ginkgo.fail-on-empty \
		-ginkgo.label-filter="$2" ${FOCUS:+-ginkgo.focus="$FOCUS"}
}

# kind builds here what "make e2e-kind" would, and runs the rest of it in the guest.
kind() {
	hack/kind/e2e.sh build "$work/run"
	mkdir -p "$work/e2e"
	cp -r --parents hack/{lib.sh,kind,lab/debian.sh,lab/workload.sh} helm/dra-driver-rdma deployments "$work"
	cat hack/kind/cluster.yaml hack/lab/kind/cluster.yaml >"$work/cluster.yaml"
	start_lab
	tar -C "$work" -cf "$STATE/share/kind.tar" .
	on node-1 'mkdir -p /work && tar -C /work -xf /mnt/share/kind.tar && echo 10000000 >/proc/self/timerslack_ns &&' \
		"$(printf '%s=%q ' LABELS "${LABELS:-}" FOCUS "${FOCUS:-}" KEEP "${KEEP:-}" RXE_IN_NODES "${RXE_IN_NODES:-}")" \
		GOGC=400 E2E_PATIENCE=10m NODE_IMAGE=localhost/kind-node:lab KIND_CONFIG=/work/cluster.yaml /work/hack/kind/e2e.sh run /work/run </dev/null
}

demo() {
	start_cluster
	hack/demo.sh
	if [[ $stop ]]; then
		echo "The cluster now stops. To keep it and look around, run: make demo KEEP=1"
	else
		cat <<-'END'
			The cluster is still running. To look around:
			  eval "$(hack/lab/lab.sh env)"
			  kubectl rdma status
			  kubectl get resourceslices,resourceclaims,pods --all-namespaces
			  hack/lab/lab.sh exec node-1 rdma link
			To stop it: make lab-down
		END
	fi
}

[[ $job =~ ^(kernel|e2e|kind|soak|bench|demo)$ ]] || die "usage: run.sh kernel | e2e | kind | soak | bench | demo"
"$job"
