package guard_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
)

func TestCheckRefusesNetRaw(t *testing.T) {
	const (
		netRaw     = `"process": {"capabilities": {"bounding": ["CAP_CHOWN", "CAP_NET_RAW"], "effective": []}}`
		oneDevice  = `"linux": {"resources": {"devices": [{"allow": false, "access": "rwm"}, {"allow": true, "type": "c", "major": 231}]}}`
		allDevices = `"linux": {"resources": {"devices": [{"allow": true, "access": "rwm"}]}}`
		userNS     = `"linux": {"namespaces": [{"type": "pid"}, {"type": "user", "path": "/proc/7/ns/user"}]}`
		podUID     = `"annotations": {"io.kubernetes.cri.sandbox-uid": "old"}`
		noProcess  = 1 << 30
	)
	for name, tc := range map[string]struct {
		config      string
		rule        guard.RawPacketRule
		hostNetwork bool
		wantRefusal bool
	}{
		"in the bounding set":      {config: netRaw + "," + oneDevice, wantRefusal: true},
		"dropped":                  {config: `"process": {"capabilities": {"bounding": ["CAP_NET_ADMIN"]}}`},
		"privileged":               {config: netRaw + "," + allDevices},
		"host network":             {config: netRaw, hostNetwork: true},
		"user namespace":           {config: netRaw + "," + userNS},
		"user namespace, isolated": {config: netRaw + "," + userNS, rule: guard.RawPacketRule{Isolated: true}, wantRefusal: true},
		"exempt pod":               {config: netRaw + "," + podUID, rule: guard.RawPacketRule{ExemptPods: []string{"old"}}},
		"another pod is exempt":    {config: netRaw + "," + podUID, rule: guard.RawPacketRule{ExemptPods: []string{"other"}}, wantRefusal: true},
	} {
		bundle, pid := t.TempDir(), noProcess
		if tc.hostNetwork {
			pid = os.Getpid()
		}
		if err := os.WriteFile(filepath.Join(bundle, "config.json"), []byte("{"+tc.config+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		container, err := guard.ReadContainer(pid, bundle)
		if err != nil {
			t.Fatal(err)
		}
		if err := (guard.Expect{RawPackets: &tc.rule}).Check("/", container); (err != nil) != tc.wantRefusal {
			t.Errorf("%s: got %v, want a refusal: %t", name, err, tc.wantRefusal)
		}
	}
}
