package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
)

func TestAVFRecordOfVersion1OpensWhole(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "vfs"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "vfs/0000:44:00.0.json"),
		[]byte(`{"version":1,"data":{"state":"Creating","bootID":"b","count":4,"seed":"s","policy":"p","autoprobe":"1"}}`), 0o600))
	records, err := open(t, dir).VFRecords()
	must(t, err)
	want := sriov.Record{State: sriov.Creating, BootID: "b", Count: 4, Seed: "s", Policy: "p", Autoprobe: "1"}
	if len(records) != 1 || records["0000:44:00.0"] != want {
		t.Errorf("got %+v", records)
	}
}
