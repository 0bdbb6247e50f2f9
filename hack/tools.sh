#!/usr/bin/env bash
# Provides the programs that the build, the tests and the lab need, and prints
# the directory that holds them. Each comes from PATH if the version is right,
# else from conda-forge if micromamba is there, else from Debian if apt knows it,
# else from its Go module under hack/tools.
#
#   hack/tools.sh helm kube-apiserver
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

# describe sets, for one program: its Go module under hack/tools and its package
# there; its conda or Debian package, if any; and the arguments and the output that show a
# suitable copy on PATH, if such a copy will do.
describe() {
	conda='' deb='' probe='' want=''
	case $1 in
	kube-apiserver | kube-controller-manager | kube-scheduler | kubelet | kubeadm | kubectl)
		module=kubernetes-$KUBE_VERSION package=k8s.io/kubernetes/cmd/$1
		[[ -d $ROOT/hack/tools/$module ]] || die "KUBE_VERSION is $KUBE_VERSION: use 1.34 or 1.38"
		[[ $KUBE_VERSION != 1.34 ]] || conda=kubernetes-server=1.34.3
		probe=--version want="v$KUBE_VERSION."
		[[ $1 != kubeadm ]] || probe=version
		# One kubectl serves both clusters.
		[[ $1 != kubectl ]] || module=kubernetes-1.34 conda=kubernetes-client=1.34.3 probe='version --client' want='v1.3[3-9].'
		;;
	etcd) module=etcd package=go.etcd.io/etcd/server/v3 probe=--version want='Version: 3.[6-9]' ;;
	helm) module=helm package=helm.sh/helm/v4/cmd/helm probe='version --short' want='^v4.3.' ;;
	golangci-lint)
		module=golangci-lint package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint
		probe=--version want='version 2.16.0 built with go1.27'
		;;
	kind) module=kind package=sigs.k8s.io/kind ;;
	actionlint) module=actionlint package=github.com/rhysd/actionlint/cmd/actionlint conda=actionlint=1.7.12 probe=--version want='^v?1.7.12' ;;
	promtool)
		module=promtool package=github.com/prometheus/prometheus/cmd/promtool
		probe=--version want='version [23].' deb=prometheus
		;;
	controller-gen) module=controller-gen package=sigs.k8s.io/controller-tools/cmd/controller-gen probe=--version want=v0.23.0 ;;
	containerd | containerd-shim-runc-v2 | ctr)
		module=containerd-$CONTAINERD_VERSION package=github.com/containerd/containerd/v2/cmd/$1
		[[ -d $ROOT/hack/tools/$module ]] || die "CONTAINERD_VERSION is $CONTAINERD_VERSION: use 2.0, 2.2 or 2.4"
		;;
	host-local | static | dhcp) module=cni package=github.com/containernetworking/plugins/plugins/ipam/$1 ;;
	ptp | loopback | macvlan | host-device) module=cni package=github.com/containernetworking/plugins/plugins/main/$1 ;;
	*) die "no recipe for $1: add one to hack/tools.sh" ;;
	esac
}

# link_flags stamps the version into Kubernetes, which derives its feature gates
# and API versions from it.
link_flags() {
	echo -n '-s -w'
	[[ $module == kubernetes-* ]] || return 0
	local version v=k8s.io/component-base/version
	version=$(go -C "$ROOT/hack/tools/$module" list -m -f '{{.Version}}' k8s.io/kubernetes)
	echo " -X $v.gitVersion=$version -X $v.gitMajor=1 -X $v.gitMinor=${module##*.}"
}

# from_debian unpacks the package, since installing it would start its services.
from_debian() {
	mkdir -p "$1"
	(cd "$1" && apt-get -qq download "$deb" >&2 && dpkg-deb --extract ./*.deb . && rm ./*.deb)
}

# debian_has tells whether the package has the program. Debian 13 moved promtool into one of that name.
debian_has() {
	[[ $deb ]] && command -v apt-cache >/dev/null || return 1
	known() { [[ $(apt-cache policy "$1" 2>/dev/null) == *Candidate:\ [0-9]* ]]; }
	known "$deb" || { ((EUID == 0)) && apt-get -qq update >&2; }
	! known "$1" || deb=$1
	known "$deb"
}

from_module() {
	CGO_ENABLED=0 go -C "$ROOT/hack/tools/$module" build -tags no_btrfs,no_devmapper,no_zfs \
		-ldflags "$(link_flags)" -o "$1" "$package"
}

# locate prints the path of a program, which it first fetches or builds if need be.
locate() {
	local name=$1 path
	describe "$name"
	# shellcheck disable=SC2086 # probe is a list of arguments
	if [[ $probe ]] && path=$(command -v "$name") && [[ $("$path" $probe 2>&1) =~ $want ]]; then
		realpath "$path"
	elif [[ $conda ]] && command -v micromamba >/dev/null; then
		path=$CACHE/conda/${conda/=/-}
		once "$path" "Installing $conda" conda_create "$conda"
		echo "$path/bin/$name"
	elif [[ -e $CACHE/deb/$name.done ]] || debian_has "$name"; then
		once "$CACHE/deb/$name" "Unpacking Debian's $name" from_debian
		echo "$CACHE/deb/$name/usr/bin/$name"
	else
		path=$CACHE/go/$name-$(digest <"$ROOT/hack/tools/$module/go.mod")
		once "$path" "Building $name from its Go module, which can take minutes" from_module
		echo "$path"
	fi
}

bin=$CACHE/bin/$KUBE_VERSION
mkdir -p "$bin"
for name in "$@"; do
	path=$(locate "$name")
	[[ $(readlink "$bin/$name") == "$path" ]] || ln -sfn "$path" "$bin/$name"
done
echo "$bin"
