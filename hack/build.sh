#!/usr/bin/env bash
# Builds the driver for ARCH, stamped with VERSION.
#
#   build.sh programs DIR [NAME]    every program under cmd, or one
#   build.sh image FILE             the image, named IMAGE, as a tar file; PUSH=1 also pushes it
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

VERSION=${VERSION:-devel}
ARCH=${ARCH:-$(go env GOARCH)}
IMAGE=${IMAGE:-localhost/dra-driver-rdma:dev}
export CGO_ENABLED=0
umask 022

programs() {
	GOARCH=$ARCH go -C "$ROOT" build -o "$1/" \
		-ldflags "-s -w -X github.com/dra-rdma/dra-driver-rdma/internal/version.Version=$VERSION" "./cmd/${2:-...}"
}

# image gives each program a layer, so that a node pulls only those that changed.
image() {
	local out=$1 stage=$CACHE/image/$ARCH name layers
	mkdir -p "$stage" "$(dirname "$out")"
	exec 9>"$stage.lock"
	flock 9
	export GOOS=linux
	programs "$stage/bin"
	GOARCH=$ARCH go -C "$ROOT/hack/tools/cni" build -ldflags '-s -w' -o "$stage/cni/usr/libexec/cni/" \
		github.com/containernetworking/plugins/plugins/ipam/{host-local,static}
	unset GOOS
	layers=(-layer "$stage/cni")
	for name in rdma-hook kubectl-rdma rdma-controller rdma-plugin; do
		install -D "$stage/bin/$name" "$stage/$name/usr/bin/$name"
		layers+=(-layer "$stage/$name")
	done
	go -C "$ROOT/hack/image" run . -name "$IMAGE" -arch "$ARCH" -cmd /usr/bin/rdma-plugin -out "$out" "${layers[@]}"
	say "Wrote $IMAGE to $out"
	[[ ! ${PUSH:-} ]] || go -C "$ROOT/hack/image" run ./push "$IMAGE" "$out"
}

[[ $# -ge 2 && $1 =~ ^(programs|image)$ ]] || die "usage: build.sh programs DIR [NAME] | image FILE"
"$1" "$(realpath -m "$2")" "${@:3}"
