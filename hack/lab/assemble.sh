# shellcheck shell=bash disable=SC2153
# Makes what a lab boots from: credentials, an initramfs and a disk per guest.
# shellcheck source=hack/lab/workload.sh
source "$ROOT/hack/lab/workload.sh"
# shellcheck source=hack/lab/kind.sh
source "$ROOT/hack/lab/kind.sh"

CNI_PLUGINS=(host-local static dhcp ptp loopback macvlan host-device)
NODE_PROGRAMS=(kubelet containerd containerd-shim-runc-v2 ctr)
RUNC=runc=1.4.1

assemble() {
	local tree emulator node root=$STATE/root
	[[ $LAB != kind ]] || GUEST_PACKAGES+=,$PODMAN_PACKAGES
	tree=$(debian_tree guest "$GUEST_PACKAGES")
	emulator=$(debian_tree emulator "$QEMU_PACKAGES")
	ln -s "$emulator" "$STATE/emulator"
	ln -s "$tree"/usr/lib/modules/*/vmlinuz "$STATE/vmlinuz"
	make_initramfs "$tree"

	cp -a --link "$tree" "$root"
	cp -r --remove-destination "$ROOT/hack/lab/guest/." "$root"
	mkdir -p "$root"/{root/.ssh,etc/dropbear,etc/modprobe.d,etc/cni/net.d,mnt/share,var/log}
	rm -rf "$root"/{var/run,etc/service}
	ln -s lab/services "$root/etc/service"
	ln -s /run "$root/var/run"
	ssh-keygen -q -t ed25519 -N '' -f "$STATE/id"
	cp "$STATE/id.pub" "$root/root/.ssh/authorized_keys"
	install_tools "$root/opt/cni/bin" "${CNI_PLUGINS[@]}"

	if [[ $LAB == cluster ]]; then
		"$ROOT/hack/tools.sh" etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm >/dev/null
		install_tools "$root/usr/bin" "${NODE_PROGRAMS[@]}"
		configure_runtime "$root"
		cp -a --link "$(workload_tree)" "$root/opt/workload"
		make_credentials "$root/etc/kubernetes"
		echo "--feature-gates=${FEATURE_GATES:-}" >"$root/etc/kubernetes/kubelet-flags"
	else
		rm -r "$root"/etc/lab/services/{kubelet,containerd}
	fi
	[[ $LAB != kind ]] || add_kind "$root"

	say "Making the disks"
	chmod -R go-w "$root/root"
	for node in "${NODES[@]}"; do
		truncate -s 12G "$STATE/$node.img"
		# In a user namespace the files appear as root's, whoever runs this.
		unshare --map-root-user mkfs.ext4 -q -E lazy_itable_init,lazy_journal_init -d "$root" "$STATE/$node.img"
	done
	rm -rf "$root"
}

install_tools() {
	local dir=$1 name
	shift
	"$ROOT/hack/tools.sh" "$@" >/dev/null
	for name in "$@"; do install -D "$TOOLS/$name" "$dir/$name"; done
}

# configure_runtime ROOT fits containerd's configuration to its version and to the OCI runtime.
configure_runtime() {
	local config=$1/etc/containerd/config.toml runc=$CACHE/conda/${RUNC/=/-}
	[[ $CONTAINERD_VERSION == 2.4 ]] || sed -i 's/^version = 4/version = 3/; /^stats_collect_period/d' "$config"
	[[ $OCI_RUNTIME == runc ]] || return 0
	command -v micromamba >/dev/null || die "OCI_RUNTIME=runc needs micromamba, since Debian's runc is too old"
	once "$runc" "Installing $RUNC" conda_create "$RUNC"
	cp -a "$runc" "$1/opt/runc" # It needs the libraries beside it.
	sed -i 's|/usr/bin/crun|/opt/runc/bin/runc|' "$config"
}

# make_initramfs packs busybox and the modules that the root disk needs.
make_initramfs() {
	local tree=$1 dir=$STATE/initramfs modules
	mkdir -p "$dir"/{dev,root,lib64,usr/lib}
	cp "$tree/usr/bin/busybox" "$dir"
	cp "$tree"/usr/lib/x86_64-linux-gnu/{libc.so.6,libresolv.so.2} "$dir/usr/lib"
	cp "$tree/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" "$dir/lib64"
	modules=$(run_from "$tree" usr/sbin/modprobe --dirname "$tree" --set-version "$(basename "$tree"/usr/lib/modules/*)" \
		--config /dev/null --show-depends --all virtio_rng virtio_blk ext4 | sed -n 's/^insmod \(.*[^ ]\) *$/\1/p')
	{
		echo '#!/busybox sh'
		while read -r module; do
			[[ ! -e $dir/${module##*/} ]] || continue
			cp "$module" "$dir"
			echo "/busybox insmod /${module##*/}"
		done <<<"$modules"
		echo '/busybox mount -t devtmpfs dev /dev'
		echo '/busybox mount -t ext4 -o noatime,noinit_itable /dev/vda /root'
		echo '/busybox mount --move /dev /root/dev'
		echo 'exec /busybox switch_root /root /usr/bin/busybox init'
	} >"$dir/init"
	chmod +x "$dir/init"
	(cd "$dir" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$STATE/initramfs.img"
	rm -r "$dir"
}

# make_credentials makes one key pair, which serves TLS and signs service account
# tokens, and a token for the administrator and for each kubelet.
make_credentials() {
	local guest=$1 node
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 -subj /CN=lab \
		-addext subjectAltName=IP:127.0.0.1,IP:10.77.0.1,IP:10.96.0.1 \
		-keyout "$STATE/lab.key" -out "$STATE/lab.crt" 2>"$STATE/logs/openssl.log"
	cp "$STATE"/lab.{key,crt} "$guest"
	kubeconfig admin system:masters "127.0.0.1:$API_PORT" >"$KUBECONFIG"
	chmod 600 "$KUBECONFIG"
	for node in "${NODES[@]}"; do
		kubeconfig "system:node:$node" system:nodes 10.77.0.1 >"$guest/$node.kubeconfig"
	done
}

# kubeconfig USER GROUP SERVER registers a user and prints its kubeconfig.
kubeconfig() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,$1,$1,$2" >>"$STATE/tokens.csv"
	cat <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: lab, cluster: {server: "https://$3", certificate-authority-data: "$(base64 -w0 "$STATE/lab.crt")"}}]
		users: [{name: lab, user: {token: "$token"}}]
		contexts: [{name: lab, context: {cluster: lab, user: lab}}]
		current-context: lab
	END
}
