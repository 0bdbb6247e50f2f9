//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

var _ = Describe("An IPAM plugin with a daemon", Label("upgrade", "pci"), func() {
	It("works once the chart mounts its socket", func() {
		node, peer := rig.Nodes[0], rig.Nodes[1]
		DeferCleanup(func() { peer.Run("kill $(cat /run/dhcp-server.pid)") })
		peer.Run(`printf 'interface data0\nstart 10.10.0.100\nend 10.10.0.100\noption subnet 255.255.255.0\nlease_file /run/leases\n' >/run/udhcpd.conf
			touch /run/leases; busybox udhcpd -f /run/udhcpd.conf </dev/null >/dev/null 2>&1 & echo $! >/run/dhcp-server.pid`)
		DeferCleanup(func() { node.Run("kill $(cat /run/dhcp-daemon.pid)") })
		node.Run("/opt/cni/bin/dhcp daemon </dev/null >/var/log/dhcp.log 2>&1 & echo $! >/run/dhcp-daemon.pid")
		policyOn(node, "rules: [{name: dhcp, pool: dhcp, shares: 1, match: {netdevs: [data0]}, interface: {mode: Macvlan, ipam: {type: dhcp}}}]")
		DeferCleanup(func() {
			helm("rollback", "dra-driver-rdma")
			awaitRollout()
		})
		ns := rig.NewNamespace()
		pod := ns.ClaimPod("pod", node, awaitPool(ns, node, "dhcp", 1))
		Eventually(pod.Events).Should(ContainSubstring("/run/cni/dhcp.sock"))

		helm("upgrade", "dra-driver-rdma", "../helm/dra-driver-rdma", "--reuse-values",
			"--set-json", `plugin.extraVolumes=[{"name": "dhcp", "hostPath": {"path": "/run/cni", "type": "DirectoryOrCreate"}}]`,
			"--set-json", `plugin.extraVolumeMounts=[{"name": "dhcp", "mountPath": "/run/cni"}]`)
		awaitRollout()
		rig.AwaitRunning(pod)
		Expect(pod.Run("ip address show rdma0")).To(ContainSubstring("10.10.0.100/24"))
	})
})
