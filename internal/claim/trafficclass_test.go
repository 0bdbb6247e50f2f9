package claim

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestReadClassesOpensVersion1(t *testing.T) {
	d := newDescribed(t, false, shared)
	stored := `{"version":1,"data":{"bootID":"` + d.BootID + `","devices":{"nic":{"original":["40"],"claims":{"uid":106}}}}}`
	d.must(os.WriteFile(filepath.Join(d.dir, classesFile), []byte(stored), 0o600))
	classes, err := d.readClasses()
	d.must(err)
	if got := classes.Devices["nic"]; got == nil || !slices.Equal(got.Original, []string{"40"}) || got.Claims["uid"] != 106 {
		t.Errorf("got %+v, want the original value 40 and the class 106 of claim uid", got)
	}
}
