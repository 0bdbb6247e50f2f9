# shellcheck shell=bash disable=SC2034
# Settings and helpers that the scripts under hack share.
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/dra-driver-rdma
export KUBE_VERSION=${KUBE_VERSION:-1.34} CONTAINERD_VERSION=${CONTAINERD_VERSION:-2.4}
PATH=$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

die() {
	echo "error: $*" >&2
	exit 1
}

digest() { sha256sum | cut -c1-12; }

# once PATH MESSAGE COMMAND... runs "COMMAND... PATH" to make PATH, unless an
# earlier run got to the end. Concurrent callers wait for each other.
once() {
	local path=$1 message=$2
	shift 2
	mkdir -p "$(dirname "$path")"
	(
		flock 9
		[[ -e $path.done && -e $path ]] && exit
		say "$message"
		rm -rf "$path" "$path.done"
		"$@" "$path" 9>&-
		touch "$path.done"
	) 9>"$path.lock"
}

# await SECONDS WHAT COMMAND... repeats a command until it succeeds.
await() {
	local limit=$1 what=$2 start=$SECONDS output
	shift 2
	until output=$("$@" 2>&1 </dev/null); do
		((SECONDS - start < limit)) || die "waited $limit s for $what: $output"
		sleep 1
	done
}

# conda_create PACKAGE... [FLAGS...] DIR installs packages of conda-forge into DIR.
conda_create() {
	micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "${*: -1}" "${@:1:$#-1}" >&2
}
