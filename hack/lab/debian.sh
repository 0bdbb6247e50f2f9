# shellcheck shell=bash disable=SC2034
# The Debian file trees that the lab is made of. Packages are only unpacked,
# never configured, which is quick and needs no privilege.

# Debian 13's backports have the two things that the lab cannot do without:
# Linux 7.3, whose rxe works in a network namespace, and a QEMU with SR-IOV.
QEMU_PACKAGES=qemu-system-x86
RDMA_PACKAGES=base-files,dash,busybox,iproute2,ibverbs-providers,ibverbs-utils,rdmacm-utils,perftest
GUEST_PACKAGES=$RDMA_PACKAGES,linux-image-amd64,bash,coreutils,grep,sed,findutils,util-linux,mount,procps,kmod
GUEST_PACKAGES+=,libc-bin,runit,dropbear-bin,crun,nftables,ethtool,infiniband-diags,udev,systemd-standalone-sysusers

# require_programs PROGRAM:PACKAGE... installs what is missing on Debian, and names it elsewhere.
require_programs() {
	local pair missing=() sudo=
	for pair in "$@"; do
		command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
	done
	((${#missing[@]})) || return 0
	missing+=(debian-archive-keyring)
	[[ -f /etc/debian_version ]] || die "install these packages, by their Debian names, and try again: ${missing[*]}"
	say "Installing ${missing[*]}"
	((EUID == 0)) || sudo=sudo
	$sudo apt-get -qq update >&2 || say "Some package lists were not updated; going on with the others"
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

# debian_tree NAME PACKAGES prints the directory that holds those packages.
debian_tree() {
	local path
	path=$CACHE/debian/$1-$(digest <<<"$2")
	once "$path" "Fetching Debian packages for the $1" unpack "$2"
	echo "$path"
}

unpack() {
	local packages=$1 tree=$2 mode=chrootless applet
	((EUID)) || mode=root
	# shellcheck disable=SC2016 # the hook expands $1
	mmdebstrap --quiet --variant=extract --mode=$mode --include="$packages" \
		--setup-hook='sed -n "s/ trixie / trixie-backports /p" "$1/etc/apt/sources.list" >"$1/etc/apt/sources.list.d/backports.list"' \
		--aptopt='APT::Default-Release "trixie-backports"' \
		trixie "$tree" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >&2
	rm -rf "$tree"/usr/share/{doc,man,locale} "$tree"/var/cache/apt "$tree"/var/lib/apt "${tree:?}"/dev/*

	[[ -x $tree/usr/bin/busybox ]] || return 0
	for applet in $(run_from "$tree" usr/bin/busybox --list); do
		[[ -e $tree/usr/bin/$applet || -e $tree/usr/sbin/$applet ]] || ln -sfn busybox "$tree/usr/bin/$applet"
	done

	[[ -d $tree/usr/lib/modules ]] || return 0
	run_from "$tree" usr/sbin/depmod --basedir "$tree" "$(basename "$tree"/usr/lib/modules/*)"
}

# run_from TREE PROGRAM ARGS... runs a program of a tree on the host, with the
# tree's own libraries.
run_from() {
	local lib=$1/usr/lib/x86_64-linux-gnu
	"$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$1/$2" "${@:3}"
}
