//go:build e2e

package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dra-rdma/dra-driver-rdma/e2e/rig"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
)

// The lab has no Multus, so its part is played in two halves. A script in the node's CNI chain calls the real
// host-device plugin for each pod with Multus's annotation, while the sandbox is set up. The spec finds the device as
// Multus does, through the claim and two attributes, and hands the script that plugin's configuration.
const multusStandIn = `#!/bin/sh
input=$(cat)
[ "$CNI_COMMAND" != VERSION ] || exec /opt/cni/bin/host-device
case $input in *k8s.v1.cni.cncf.io/networks*)
	config=/run/e2e-multus/$(echo "$CNI_ARGS" | sed 's/.*K8S_POD_UID=\([^;]*\).*/\1/')
	for _ in $(seq 300); do [ -e "$config" ] || [ "$CNI_COMMAND" != ADD ] || sleep 0.2; done
	result=$(CNI_IFNAME=net1 /opt/cni/bin/host-device <"$config") || [ "$CNI_COMMAND" = DEL ] || { echo "$result"; exit 1; }
esac
[ "$CNI_COMMAND" != ADD ] || echo '{"cniVersion": "1.0.0"}'
`

func withMultusNetwork(pod *corev1.Pod) {
	pod.Annotations = map[string]string{"k8s.v1.cni.cncf.io/networks": "rdma-net"}
}

func installMultusStandIn(node rig.Node) {
	GinkgoHelper()
	DeferCleanup(func() {
		node.Run("rm -rf /etc/cni/net.d/00-e2e-multus.conflist /opt/cni/bin/e2e-multus /run/e2e-multus")
	})
	node.Run(fmt.Sprintf(`mkdir -p /run/e2e-multus
cat >/opt/cni/bin/e2e-multus <<'END'
%sEND
chmod +x /opt/cni/bin/e2e-multus
set -- /etc/cni/net.d/*.conflist
sed 's|"plugins": *\[|&{"type": "e2e-multus", "capabilities": {"io.kubernetes.cri.pod-annotations": true}},|' "$1" >/run/e2e-multus/list
grep -q e2e-multus /run/e2e-multus/list
# containerd reloads after a write, but not after a file is moved in.
cat /run/e2e-multus/list >/etc/cni/net.d/00-e2e-multus.conflist`, multusStandIn))
}

// delegateToHostDevice has the pod's device of a resource moved into it as net1, and returns the device's ID.
func delegateToHostDevice(pod rig.Pod, resourceName, address string) string {
	GinkgoHelper()
	Eventually(pod.Node).ShouldNot(BeEmpty())
	object := pod.Object()
	claim := &resourceapi.ResourceClaim{}
	if status := object.Status.ExtendedResourceClaimStatus; status != nil {
		Expect(rig.Client.Get(rig.Ctx, client.ObjectKey{Namespace: object.Namespace, Name: status.ResourceClaimName}, claim)).To(Succeed())
	} else {
		claim = pod.Claim()
	}
	Expect(claim.Status.Allocation.Devices.Results).To(HaveLen(1))
	result := claim.Status.Allocation.Devices.Results[0]
	var allocated rig.Offer
	Expect(pod.Node().Offers()).To(ContainElement(And(HaveField("Pool", result.Pool), HaveField("Name", result.Device)), &allocated))
	Expect(allocated.Attributes).To(HaveKeyWithValue(offer.MultusResourceName, resourceName))
	id := allocated.Attributes[offer.MultusDeviceID].(string)

	config := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "rdma-net", "type": "host-device", "deviceID": %[1]q, "pciBusID": %[1]q,
		"ipam": {"type": "static", "addresses": [{"address": %[2]q}]}}`, id, address)
	pod.Node().Run(fmt.Sprintf("cd /run/e2e-multus; echo '%s' >new; mv new %s", config, object.UID))
	return id
}
