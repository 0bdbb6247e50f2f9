package node

import (
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/policy"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/sriov/survey"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
)

func TestAPreviewDuringAChangeOfVFsSaysSo(t *testing.T) {
	const pf = "0000:14:00.0"
	host := testhost.Write(t, testhost.Switched(1))
	store, err := checkpoint.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	seen := host.Scan()
	record := sriov.Record{State: sriov.Removed, BootID: seen.BootID}
	s := Snapshot{Plan: offer.Build(offer.Input{Host: seen}), VFs: []sriov.Decision{{Status: sriov.Status{PF: pf}, Record: record}}}

	for state, want := range map[sriov.State]sriov.Action{sriov.Removed: sriov.Keep, sriov.Creating: sriov.Wait, sriov.Created: sriov.Wait} {
		record.State = state
		if err := store.SaveVFRecord(pf, record); err != nil {
			t.Fatal(err)
		}
		got := survey.Preview(s.PFs(host.Root, store.VFRecords), seen, &policy.Policy{})
		if len(got) != 2 || got[0].Action != sriov.Keep || got[1].Action != want {
			t.Errorf("with a record that says %s, got %+v, want %s", state, got, want)
		}
	}
}
