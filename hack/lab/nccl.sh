# shellcheck shell=bash disable=SC2034
# What the NCCL specs add to the workload image: e2e/nccltest, and conda-forge's libnccl without its GPU code.

# e2e/nccltest declares the layout of this version's network interface.
NCCL_PACKAGE=nccl=2.32

# The library is a sparse file of 740 MB with 5 MB of data. The guests' tar cannot unpack sparse files, so the tree has
# each extent in a file named after its offset. This command joins them, in the root directory of the image.
# shellcheck disable=SC2016 # the guest's shell expands these
NCCL_JOIN_EXTENTS='(cd opt/nccl && for offset in $(ls extents); do
	dd if=extents/$offset of=libnccl.so.2 bs=1M seek=$offset oflag=seek_bytes conv=notrunc status=none || exit; done)'

# nccl_tree prints the directory that holds those files.
nccl_tree() {
	local library tree
	library=$CACHE/nccl/library-$(digest <"${BASH_SOURCE[0]}")
	tree=$CACHE/nccl/$(cat "${BASH_SOURCE[0]}" "$ROOT/e2e/nccltest/main.c" | digest)
	once "$library" "Installing $NCCL_PACKAGE" extract_nccl
	once "$tree" "Building nccltest" build_nccltest "$library"
	echo "$tree"
}

# extract_nccl DIR writes the library's extents, and the value of the symbol ncclNetIb, which dlsym cannot find as it is local.
extract_nccl() {
	local directory=$1 prefix=$1/conda start=0 name offset size
	local library=$prefix/lib/libnccl.so.2
	# The CUDA runtime reads the headers of the GPU code when the library is loaded.
	local margin=8192
	command -v micromamba >/dev/null || die "the NCCL specs need micromamba: install it, or skip them with LABELS='!nccl'"
	require_programs readelf:binutils nm:binutils
	mkdir -p "$directory/extents"
	conda_create "$NCCL_PACKAGE" --no-deps "$prefix"
	nm "$library" | sed -n 's/ d ncclNetIb$//p' >"$directory/symbol"
	[[ -s $directory/symbol ]] || die "libnccl of $NCCL_PACKAGE has no symbol ncclNetIb"

	while read -r name _ _ offset size _; do
		case $name in
		__nv_relfatbin | .nv_fatbin)
			copy_extent "$library" "$start" $((16#$offset + margin)) "$directory/extents"
			start=$((16#$offset + 16#$size - margin))
			;;
		# The loader maps nothing from here on: the rest is debug information and symbols.
		.bss) copy_extent "$library" "$start" $((16#$offset)) "$directory/extents" ;;
		esac
	done < <(readelf --section-headers --wide "$library" | sed -n 's/^ *\[ *[0-9]*\]//p')
	rm -rf "$prefix"
}

# copy_extent FILE START END DIR copies the bytes from offset START up to END into DIR/START.
copy_extent() {
	dd if="$1" of="$4/$2" bs=1M skip="$2" count=$(($3 - $2)) iflag=skip_bytes,count_bytes status=none
}

# build_nccltest LIBRARY_DIR TREE
build_nccltest() {
	local library=$1 directory=$2/opt/nccl
	require_programs gcc:gcc
	[[ -e /usr/include/dlfcn.h ]] || require_programs /usr/include/dlfcn.h:libc6-dev
	mkdir -p "$directory"
	cp -r "$library/extents" "$directory"
	gcc -std=gnu17 -O2 -Wall -Wextra -DLIBRARY_PATH='"/opt/nccl/libnccl.so.2"' -DTRANSPORT_OFFSET="0x$(<"$library/symbol")" \
		-o "$directory/nccltest" "$ROOT/e2e/nccltest/main.c" -ldl
	chmod -R a+rX "$2"
}
