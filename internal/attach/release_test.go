package attach

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// flakyIPAM is a CNI IPAM plugin whose server is down until the file "up" exists. It notes each release.
const flakyIPAM = `#!/bin/sh
cd "$CNI_PATH"
[ -e up ] || { echo '{"code": 11, "msg": "the server is down"}'; exit 1; }
echo "$CNI_COMMAND $CNI_CONTAINERID $CNI_IFNAME" >>calls
`

type leases struct {
	*testing.T
	*Attacher
	dir string
}

func newLeases(t *testing.T) leases {
	dir := t.TempDir()
	store, err := checkpoint.Open(filepath.Join(dir, "checkpoint"))
	l := leases{t, &Attacher{IPAM: &address.IPAM{Path: []string{dir}, Store: store}}, dir}
	l.must(err)
	l.must(os.WriteFile(filepath.Join(dir, "flaky"), []byte(flakyIPAM), 0o700))
	return l
}

func (l leases) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l leases) serverUp() { l.must(os.WriteFile(filepath.Join(l.dir, "up"), nil, 0o600)) }

func (l leases) expectCalls(want string) {
	l.Helper()
	calls, _ := os.ReadFile(filepath.Join(l.dir, "calls"))
	if string(calls) != want {
		l.Errorf("IPAM got %q, want %q", calls, want)
	}
}

func leasing(addresses ...netip.Prefix) *prepared.Attachment {
	return &prepared.Attachment{Sandbox: prepared.Sandbox{ID: "sandbox"}, Devices: []prepared.Device{{
		Isolate:   true,
		Interface: prepared.Interface{Mode: v1alpha1.InterfaceMove, IPAM: json.RawMessage(`{"type": "flaky"}`)},
		Links:     []prepared.Link{{Name: "rdma0", Addresses: addresses}},
	}}}
}

func TestAfterARebootOnlyLeasesAreUndone(t *testing.T) {
	l := newLeases(t)
	l.serverUp()
	l.BeforeStep = func(name string) {
		if name != "release addresses" {
			t.Fatalf("step %q would touch what may now be another's", name)
		}
	}
	l.must(l.AfterReboot(t.Context(), leasing()))
	l.expectCalls("DEL sandbox rdma0\n")
}

func TestAKnownLeaseKeepsItsClaim(t *testing.T) {
	l := newLeases(t)
	err := l.AfterReboot(t.Context(), leasing(netip.MustParsePrefix("10.0.0.7/24")))
	if err == nil || !strings.Contains(err.Error(), "the server is down") {
		t.Errorf("got %v, want the plugin's error", err)
	}
}

// A crash or a timeout in ADD leaves no address in the record, though IPAM may have given one.
func TestAPossibleLeaseIsReleasedAfterItsPod(t *testing.T) {
	l := newLeases(t)
	l.must(l.AfterReboot(t.Context(), leasing()))
	l.must(l.IPAM.RetryReleases(t.Context(), time.Now()))
	l.serverUp()
	for range 2 {
		l.must(l.IPAM.RetryReleases(t.Context(), time.Now()))
	}
	l.expectCalls("DEL sandbox rdma0\n")
}

func TestAReleaseThatNeverWorksIsReportedOnce(t *testing.T) {
	l := newLeases(t)
	l.must(l.AfterReboot(t.Context(), leasing()))
	later := time.Now().Add(48 * time.Hour)
	if err := l.IPAM.RetryReleases(t.Context(), later); err == nil || !strings.Contains(err.Error(), "the server is down") {
		t.Errorf("got %v, want the plugin's error", err)
	}
	l.must(l.IPAM.RetryReleases(t.Context(), later))
}
