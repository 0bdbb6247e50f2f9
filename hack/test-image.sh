#!/usr/bin/env bash
# test-image.sh FILE writes an image for "kubectl rdma test", named TEST_IMAGE, as a tar file. PUSH=1 also pushes it.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=hack/lab/debian.sh
source "$ROOT/hack/lab/debian.sh"

TEST_IMAGE=${TEST_IMAGE:-localhost/rdma-test:dev}
export CGO_ENABLED=0
umask 022

(($# == 1)) || die "usage: test-image.sh FILE"
[[ $(uname -sm) == 'Linux x86_64' && ${ARCH:-amd64} == amd64 ]] ||
	die "this builds only on and for x86-64 Linux; docs/fabric-test.md has a Dockerfile for other machines"
out=$(realpath -m "$1")
mkdir -p "$(dirname "$out")"
require_programs mmdebstrap:mmdebstrap
tree=$(debian_tree test-image "$RDMA_PACKAGES,coreutils")
go -C "$ROOT/hack/image" run . -name "$TEST_IMAGE" -arch amd64 -user 65532:65532 -cmd 'sleep infinity' -layer "$tree" -out "$out"
say "Wrote $TEST_IMAGE to $out"
[[ ! ${PUSH:-} ]] || go -C "$ROOT/hack/image" run ./push "$TEST_IMAGE" "$out"
