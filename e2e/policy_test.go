//go:build e2e

package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
)

// setUp has ibv_rc_pingpong register a buffer and make its queue pair, and stops it once it waits for a peer.
func setUp(pod rig.Pod, bytes int) error {
	_, err := pod.Try(fmt.Sprintf(`ibv_rc_pingpong -g 1 -p 17998 -s %d 2>&1 &
		until ss -Hltn | grep -q ':17998 '; do kill -0 $!; sleep 0.2; done; kill $!; wait`, bytes))
	return err
}

var _ = Describe("A policy's limits", Ordered, func() {
	var (
		node, peer    rig.Node
		ns            rig.Namespace
		free, limited rig.Pod
	)
	BeforeAll(func() {
		node, peer = rig.Nodes[0], rig.Nodes[1]
		policyOn(node, fmt.Sprintf(`rules:
- {name: limited, pool: limited, shares: 2, match: {netdevs: [%s]}, memlock: 16Mi, limits: {hcaObjects: 6}, umad: true}
- {name: reserved, pool: reserved, shares: 2, namespaces: [someone-else]}`, node.NICs()[0].Netdev))
		ns = rig.NewNamespace()
		free = ns.ClaimPod("free", peer, rig.Request{})
		limited = ns.ClaimPod("limited", node, awaitPool(ns, node, "limited", 2))
		rig.AwaitRunning(free, limited)
	})

	It("by default let a pod without privilege register 64 MiB, and give it no umad", Label("smoke"), func() {
		Expect(setUp(free, 64<<20)).To(Succeed())
		Expect(free.CharDevices()).NotTo(ContainElement(HavePrefix("umad")))
	})

	It("bound memlock and verbs objects, and grant umad to root alone", func() {
		Expect(limited.Try("cat /dev/infiniband/umad*")).Error().To(MatchError(ContainSubstring("Permission denied")))
		Expect(setUp(limited, 64<<20)).To(MatchError(ContainSubstring("Couldn't register MR")))
		Expect(setUp(limited, 4096)).To(Succeed())
		// One takes four objects, so a second beside it is too many.
		limited.Run("ibv_rc_pingpong -g 1 -p 17997 >/dev/null 2>&1 & until ss -Hltn | grep -q ':17997 '; do kill -0 $!; sleep 0.2; done")
		Expect(setUp(limited, 4096)).To(MatchError(ContainSubstring("Couldn't create")))
	})

	It("refuse a claim from another namespace", func() {
		pod := ns.ClaimPod("outsider", node, awaitPool(ns, node, "reserved", 2))
		Eventually(pod.Events).Should(ContainSubstring("rule reserved of RDMAPolicy %s does not allow namespace %s", node, ns))
		Expect(pod.Phase()).To(Equal(corev1.PodPending))
	})

	It("stay in force when the policy turns bad and the plugin restarts", Label("restart"), func() {
		before := node.Offers()
		policy := &v1alpha1.RDMAPolicy{}
		policy.Name = string(node)
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"rules": null, "rails": {"topology": "<system"}}}`))
		Expect(rig.Client.Patch(rig.Ctx, policy, patch)).To(Succeed())
		Eventually(rig.Namespace("default").Events).WithArguments(string(node)).Should(ContainSubstring("InvalidRDMAPolicy"))
		node.ReplacePlugin()
		Consistently(node.Offers).Should(BeComparableTo(before))
	})
})
