#!/usr/bin/env bash
# Runs the unit and integration tests in PKG that match RUN, with the race detector.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=hack/lab/debian.sh
source "$ROOT/hack/lab/debian.sh"
cd "$ROOT"

CGO_ENABLED=0 hack/tools.sh etcd kube-apiserver kube-scheduler kube-controller-manager helm promtool
# The race detector needs cgo.
require_programs gcc:gcc gencat:libc6-dev
# shellcheck disable=SC2086 # PKG is a list of patterns
CGO_ENABLED=1 go test -race -timeout 30m -tags integration -run "${RUN:-}" ${PKG:-./...}
# Tests that count allocations have the build tag !race.
# shellcheck disable=SC2086
for dir in $(go list -f '{{.Dir}}' ${PKG:-./...}); do
	! grep -qs '^//go:build !race' "$dir"/*_test.go || CGO_ENABLED=0 go test -run "${RUN:-}" "$dir"
done
CGO_ENABLED=0 go -C hack/image test -run "${RUN:-}" ./...
