package kubelet

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// An open file stands for the bind mount of a container that waits in its hook.
func TestWriteMetadataFileReachesAnEarlierMount(t *testing.T) {
	path := filepath.Join(t.TempDir(), "metadata.json")
	err := writeMetadataFile(path, []byte(`{"before": "the attach"}`), 0o644)
	mounted, openErr := os.Open(path)
	if err := errors.Join(err, openErr, writeMetadataFile(path, []byte(`{"after": 1}`), 0o644)); err != nil {
		t.Fatal(err)
	}
	defer mounted.Close()
	if got, err := io.ReadAll(mounted); string(got) != `{"after": 1}` || err != nil {
		t.Errorf(`got %q and error %v, want {"after": 1}`, got, err)
	}
}

func TestWriteMetadataFileGivesAMountItsType(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spec.json")
	err := writeMetadataFile(path, []byte(`{"cdiVersion": "0.3.0", "devices": [{"containerEdits": {"mounts": [{"hostPath": "/a", "options": ["bind"]}]}}]}`), 0o644)
	got, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil || !strings.Contains(string(got), `"type":"bind"`) || !strings.Contains(string(got), `"0.4.0"`) {
		t.Errorf("got %s and error %v, want a mount of type bind, and the version that has such types", got, err)
	}
}
