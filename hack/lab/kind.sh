# shellcheck shell=bash disable=SC2034,SC2153
# The guest of "make e2e-kind-lab": Podman, and a kind node image made of the lab's own programs.

NODE_IMAGE=localhost/kind-node:lab
PODMAN_PACKAGES=podman,netavark,aardvark-dns
NODE_PACKAGES=base-files,systemd,bash,dash,busybox,coreutils,grep,sed,findutils,util-linux,mount,procps,libc-bin,iproute2,nftables,crun

# add_kind ROOT puts the files of the node image on the guest's disk.
add_kind() {
	local root=$1 node=$1/opt/kind-node pause=$STATE/pause tree
	[[ $KUBE_VERSION == 1.34 ]] || die "the lab's node image has Kubernetes 1.34: leave KUBE_VERSION unset"
	cp -r --remove-destination "$ROOT/hack/lab/kind/guest/." "$root"
	echo >"$root/etc/lab/rxe"

	tree=$(debian_tree kind-node "$NODE_PACKAGES")
	cp -a --link "$tree" "$node"
	cp -r --remove-destination "$ROOT/hack/lab/kind/node/." "$node"
	cp "$ROOT"/hack/lab/guest/etc/{passwd,group} "$node/etc"
	rm -rf "$node"/usr/lib/systemd/{system/*,system-generators} "$node/var/run"
	mkdir -p "$node/var/log"
	ln -s /run "$node/var/run"
	install_tools "$node/opt/cni/bin" "${CNI_PLUGINS[@]}"
	install_tools "$node/usr/bin" "${NODE_PROGRAMS[@]}" kubeadm kubectl
	install_tools "$node/kind/control-plane" etcd kube-apiserver kube-controller-manager kube-scheduler
	"$TOOLS/kubeadm" version -o short >"$node/kind/version"

	install -D -t "$pause/usr/bin" "$tree/usr/bin/busybox"
	install -D -t "$pause/usr/lib" "$tree"/usr/lib/x86_64-linux-gnu/{libc.so.6,libresolv.so.2,libpthread.so.0,libdl.so.2}
	install -D -t "$pause/lib64" "$tree/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
	CGO_ENABLED=0 go -C "$ROOT/hack/image" run . -name localhost/pause:lab -cmd 'busybox sleep inf' -layer "$pause" -out "$node/kind/pause.tar"
}

# import_node_image moves those files into an empty image, since Podman would take minutes to copy them.
import_node_image() {
	on node-1 bash -e >/dev/null <<-END
		[ -d /opt/kind-node ] || exit 0
		tar -C /etc -cf - hosts | podman import --change 'ENTRYPOINT ["/usr/local/bin/start-node"]' --change STOPSIGNAL=KILL \
			--change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' - $NODE_IMAGE
		mv /opt/kind-node/* /var/lib/containers/storage/overlay/*/diff/
		rmdir /opt/kind-node
	END
}
