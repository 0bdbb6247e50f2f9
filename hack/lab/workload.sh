# shellcheck shell=bash disable=SC2034
# The workload image: rdma-core's tools, perftest, UCX, Open MPI with OpenSSH, and libfabric.
# shellcheck source=hack/lab/debian.sh
source "$ROOT/hack/lab/debian.sh"

WORKLOAD_IMAGE=localhost/rdma-workload:lab
WORKLOAD_PACKAGES=$RDMA_PACKAGES,ucx-utils,openmpi-bin,netpipe-openmpi,openssh-server,openssh-client,libfabric-bin
# Debian's UCX 1.18 does not yet check for a route to its peer, which is where later ones fail in a pod.
WORKLOAD_UCX=ucx=1.22

# workload_tree prints the directory that holds the image's files.
workload_tree() {
	local path ucx=$WORKLOAD_UCX
	if ! command -v micromamba >/dev/null; then
		say "Without micromamba the workload image has Debian's UCX. The demo works with that, and the UCX specs refuse it"
		ucx=
	fi
	path=$CACHE/workload/$({ echo "$WORKLOAD_PACKAGES $ucx" && cat "${BASH_SOURCE[0]}"; } | digest)
	once "$path" "Making the workload image" make_workload "$ucx"
	echo "$path"
}

make_workload() {
	local ucx=$1 tree=$2 lib=$2/usr/lib/x86_64-linux-gnu
	cp -a --link "$(debian_tree workload "$WORKLOAD_PACKAGES")" "$tree"
	# Two thirds of the size are for AMD's GPUs and for systemd.
	rm -rf "$lib"/{libLLVM*,libamd*,libhsa*,libz3*,ucx/*rocm*,systemd,gconv} "$tree"/{usr/lib/systemd,etc/ssh/ssh_config.d}
	ln -s mpirun.openmpi "$tree/usr/bin/mpirun"
	# OpenSSH runs only as a user who has a name.
	printf '%s\n' root:x:0:0::/root:/bin/sh rdma:x:1000:1000::/tmp:/bin/sh >"$tree/etc/passwd"
	printf '%s\n' root:x:0: rdma:x:1000: >"$tree/etc/group"
	chmod 1777 "$tree/tmp"
	[[ ! $ucx ]] || replace_ucx "$ucx" "$tree"
}

# replace_ucx puts conda-forge's UCX, and the rdma-core that it needs, in the place of Debian's. So Open MPI uses it too.
replace_ucx() {
	local tree=$2 prefix=$2.conda library
	rm -rf "$prefix"
	conda_create "$1" rdma-core libnl --no-deps --relocate-prefix /usr "$prefix"
	rm -f "$prefix"/lib/ucx/*{cuda,gda,mad}*
	for library in "$prefix"/lib/*.so ucx; do
		rm -rf "$tree/usr/lib/x86_64-linux-gnu/${library##*/}"*
	done
	cp -a --remove-destination "$prefix"/{bin,etc,lib} "$tree/usr"
	rm -rf "$prefix"
}

# pack_workload TREE FILE [LAYER] writes the image. It only sleeps by default, so it is the sandbox image too.
pack_workload() {
	CGO_ENABLED=0 go -C "$ROOT/hack/image" run . -name "$WORKLOAD_IMAGE" -arch amd64 -user 65532:65532 -cmd 'sleep infinity' \
		-layer "$1" ${3:+-layer "$3"} -out "$2"
}
