package claim

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestPrepareRefusesADeviceThatCannotSend(t *testing.T) {
	const plain = "containers: [{name: main, USE, securityContext: {capabilities: {drop: [ALL]}}}]"
	const netAdmin = "containers: [{name: main, USE, securityContext: {capabilities: {drop: [ALL], add: [NET_ADMIN]}}}]"
	withMode := func(mode v1alpha1.InterfaceMode) v1alpha1.Rule {
		return v1alpha1.Rule{Name: "rule", Interface: &v1alpha1.Interface{Mode: mode}}
	}
	for name, tc := range map[string]struct {
		rule                          v1alpha1.Rule
		noAddress, hiddenGIDs, multus bool
		spec, config, want            string
	}{
		"ordinary host":                 {spec: plain},
		"hidden GIDs":                   {hiddenGIDs: true, spec: plain, want: "apply this policy, with a SUBNET"},
		"hidden GIDs, own variables":    {hiddenGIDs: true, spec: plain, config: `"environment": false`, want: "cannot send at all"},
		"hidden GIDs, host network":     {hiddenGIDs: true, spec: "hostNetwork: true, " + plain},
		"hidden GIDs, Multus":           {hiddenGIDs: true, spec: plain, multus: true},
		"hidden GIDs, mode External":    {hiddenGIDs: true, spec: plain, rule: withMode(v1alpha1.InterfaceExternal)},
		"hidden GIDs, moved":            {hiddenGIDs: true, spec: plain, rule: withMode(v1alpha1.InterfaceMove)},
		"hidden GIDs, move declined":    {hiddenGIDs: true, spec: plain, rule: withMode(v1alpha1.InterfaceMove), config: `"attachInterface": false`, want: "remove attachInterface"},
		"hidden GIDs, bare child":       {hiddenGIDs: true, spec: plain, rule: withMode(v1alpha1.InterfaceMacvlan), want: "set this in rule rule"},
		"no address":                    {noAddress: true, spec: plain, want: "no address to send from"},
		"no address, host network":      {noAddress: true, spec: "hostNetwork: true, " + plain, want: "no address to send from"},
		"no address, own variables":     {noAddress: true, spec: plain, config: `"environment": false`},
		"no address, moved":             {noAddress: true, spec: plain, rule: withMode(v1alpha1.InterfaceMove), want: "no address to send from"},
		"no address, moved, NET_ADMIN":  {noAddress: true, spec: netAdmin, rule: withMode(v1alpha1.InterfaceMove)},
		"no address, shared, NET_ADMIN": {noAddress: true, spec: netAdmin, want: "no address to send from"},
	} {
		t.Run(name, func(t *testing.T) {
			addresses := []string{"10.0.0.1"}
			if tc.noAddress {
				addresses = nil
			}
			m := testhost.Server()
			m.Add(testhost.RoCE(nic0, testhost.Place{}, "mlx5_0", "ens1", 400, addresses...))
			d := describe(t, m, shared)
			var source *v1alpha1.RDMAPolicy
			if tc.rule.Name != "" {
				source = &v1alpha1.RDMAPolicy{Spec: v1alpha1.RDMAPolicySpec{Rules: []v1alpha1.Rule{tc.rule}}}
			}
			compiled, err := policy.Compile(source)
			d.must(err)
			plan := offer.Build(offer.Input{Node: "node", Host: d.host.Scan(), Policy: compiled, HostGIDsHidden: tc.hiddenGIDs})
			d.Snapshots.Set(node.Snapshot{Node: &corev1.Node{}, Plan: plan})
			d.setPodSpec(tc.spec)
			if setSpec := d.editPod; tc.multus {
				d.editPod = func(pod *corev1.Pod) {
					setSpec(pod)
					pod.Annotations = map[string]string{multusNetworks: "roce"}
				}
			}
			rc := d.allocate("c", nic0, "pod")
			if tc.config != "" {
				rc.Status.Allocation.Devices.Config = deviceConfig(tc.config)
			}
			if err := d.try(rc); tc.want != "" {
				d.expectError(err, tc.want)
			} else {
				d.must(err)
			}
		})
	}
}

func TestPrepareOfAPodGroupsClaim(t *testing.T) {
	for name, tc := range map[string]struct {
		rule v1alpha1.Rule
		want string
	}{"shared": {rule: shared}, "with an interface": {rule: dedicated, want: "PodGroup"}} {
		t.Run(name, func(t *testing.T) {
			d := newDescribed(t, false, tc.rule)
			rc := d.allocate("c", nic0, "pod")
			rc.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{APIGroup: "scheduling.k8s.io", Resource: "podgroups", Name: "group", UID: "group"}}
			err := d.try(rc)
			if tc.want != "" {
				d.expectError(err, tc.want)
				return
			}
			d.must(err)
			d.must(d.create(sandboxOf("member"), "c"))
			if d.hook("c").RawPackets == nil {
				t.Error("the group's pods may use raw packets")
			}
		})
	}
}
