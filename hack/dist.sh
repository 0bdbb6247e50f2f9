#!/usr/bin/env bash
# Builds the files of a release into dist/VERSION. CONTRIBUTING.md lists them and the settings.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
umask 022

# Before the first tag, git describes a commit by its hash alone.
[[ ! ${VERSION:-} =~ ^[0-9a-f]{7,40}(-dirty)?$ ]] || VERSION=v0.0.0-g$VERSION
[[ ${VERSION:-} =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] ||
	die "VERSION is '${VERSION:-}': Helm and krew need one like v1.2.3 or v1.2.3-rc.1"
export VERSION
REPOSITORY=${REPOSITORY:-localhost/dra-driver-rdma}
[[ $REPOSITORY =~ ^[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)+$ ]] ||
	die "REPOSITORY is '$REPOSITORY': give a registry and a path with no tag, like registry.example.com/dra-driver-rdma"
DOWNLOAD_URL=${DOWNLOAD_URL:-https://github.com/dra-rdma/dra-driver-rdma/releases/download/$VERSION}
[[ $DOWNLOAD_URL =~ ^https?://[][A-Za-z0-9._~:/%+@=-]+$ ]] || die "DOWNLOAD_URL is '$DOWNLOAD_URL': give the URL of a directory, with no query"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/$VERSION
mkdir "$out"

images() {
	local arch
	for arch in amd64 arm64; do
		say "Building the image for $arch"
		ARCH=$arch IMAGE=$REPOSITORY:$VERSION PUSH='' hack/build.sh image "$out/dra-driver-rdma-$VERSION-linux-$arch.tar"
	done
}

# chart makes this release's image the default of the chart and of the manifest.
chart() {
	cp -r helm/dra-driver-rdma "$work/chart"
	sed -i "s|^  repository: .*|  repository: $REPOSITORY|" "$work/chart/values.yaml"
	"$(hack/tools.sh helm)/helm" package "$work/chart" --version "${VERSION#v}" --app-version "$VERSION" --destination "$out" >/dev/null
	hack/manifest.sh "$out/dra-driver-rdma-${VERSION#v}.tgz" >"$out/dra-driver-rdma-$VERSION.yaml"
}

# cli writes an archive for each platform, and prints the krew manifest.
cli() {
	local platform os arch archive
	cat <<-END
		apiVersion: krew.googlecontainertools.github.com/v1alpha2
		kind: Plugin
		metadata:
		  name: rdma
		spec:
		  version: $VERSION
		  homepage: https://github.com/dra-rdma/dra-driver-rdma
		  shortDescription: Inspect and troubleshoot RDMA devices
		  description: |
		    Shows the devices of the DRA driver dra.rdma and who holds them, names the
		    cause when a pod's RDMA fails, and converts a device plugin's configuration.
		  platforms:
	END
	mkdir "$work/cli"
	cp LICENSE "$work/cli"
	for platform in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do
		os=${platform%/*} arch=${platform#*/} archive=kubectl-rdma-$VERSION-${platform/\//-}.tar.gz
		say "Building kubectl-rdma for $platform"
		GOOS=$os ARCH=$arch hack/build.sh programs "$work/cli" kubectl-rdma
		tar -C "$work/cli" --owner=0 --group=0 --mtime=@0 -cf - LICENSE kubectl-rdma | gzip -n >"$out/$archive"
		cat <<-END
			  - selector: {matchLabels: {os: $os, arch: $arch}}
			    uri: "${DOWNLOAD_URL%/}/$archive"
			    sha256: "$(sha256sum <"$out/$archive" | cut -d' ' -f1)"
			    bin: kubectl-rdma
		END
	done
}

images
chart
cli >"$out/rdma.yaml"
(cd "$out" && sha256sum -- *) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$out"
mkdir -p dist
rm -rf "dist/$VERSION"
mv "$out" dist
say "Wrote dist/$VERSION"
[[ ! ${PUSH:-} ]] || CGO_ENABLED=0 go -C hack/image run ./push "$REPOSITORY:$VERSION" "$ROOT/dist/$VERSION"/*.tar
