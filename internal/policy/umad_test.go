package policy

import (
	"encoding/json"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

func TestNewGrantUMAD(t *testing.T) {
	const dedicated, shared = v1alpha1.AccessDedicated, v1alpha1.AccessShared
	infiniBand, ethernet := inventory.Port{LinkLayer: inventory.InfiniBand}, inventory.Port{LinkLayer: inventory.Ethernet}
	for name, tc := range map[string]struct {
		function inventory.Function
		ports    []inventory.Port
		access   v1alpha1.Access
		umad     *bool
		want     bool
	}{
		"shared InfiniBand PF":      {function: inventory.PF, ports: []inventory.Port{infiniBand}, access: shared},
		"shared RoCE PF":            {function: inventory.PF, ports: []inventory.Port{ethernet}, access: shared},
		"shared VF":                 {function: inventory.VF, ports: []inventory.Port{infiniBand}, access: shared},
		"dedicated InfiniBand PF":   {function: inventory.PF, ports: []inventory.Port{infiniBand}, access: dedicated},
		"dedicated PF, mixed ports": {function: inventory.PF, ports: []inventory.Port{ethernet, infiniBand}, access: dedicated},
		"dedicated PF, ports away":  {function: inventory.PF, access: dedicated},
		"dedicated RoCE PF":         {function: inventory.PF, ports: []inventory.Port{ethernet}, access: dedicated, want: true},
		"dedicated InfiniBand VF":   {function: inventory.VF, ports: []inventory.Port{infiniBand}, access: dedicated, want: true},
		"granted":                   {function: inventory.PF, ports: []inventory.Port{infiniBand}, access: shared, umad: new(true), want: true},
		"refused":                   {function: inventory.VF, ports: []inventory.Port{ethernet}, access: dedicated, umad: new(false)},
	} {
		device := inventory.Device{Hardware: inventory.Hardware{Function: tc.function}, Ports: tc.ports}
		if got := newGrant("", v1alpha1.Rule{UMAD: tc.umad}, device, tc.access, false).UMAD; got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

// Offers' names are hashes of this JSON, and allocated claims have stored them.
func TestMeaningIgnoresDefaultsThatRestrictAPod(t *testing.T) {
	const withUMAD, withoutUMAD = `{"access":"Shared","interface":{"mode":"None"},"umad":true}`, `{"access":"Shared","interface":{"mode":"None"}}`
	for _, tc := range []struct {
		rule v1alpha1.Rule
		want string
	}{
		{rule: v1alpha1.Rule{}, want: withUMAD},
		{rule: v1alpha1.Rule{UMAD: new(true), AllowRawPackets: true}, want: withUMAD},
		{rule: v1alpha1.Rule{UMAD: new(false)}, want: withoutUMAD},
	} {
		got, err := json.Marshal(newGrant("", tc.rule, inventory.Device{}, v1alpha1.AccessShared, false).Meaning())
		if err != nil || string(got) != tc.want {
			t.Errorf("got %s (%v), want %s", got, err, tc.want)
		}
	}
}
