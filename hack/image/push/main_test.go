package main

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func TestEachArchitecturePullsItsOwnImage(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	args := []string{server.Listener.Addr().String() + "/driver:v1"}
	for _, arch := range []string{"amd64", "arm64"} {
		dir, file := t.TempDir(), filepath.Join(t.TempDir(), "image.tar")
		must(os.WriteFile(filepath.Join(dir, "program"), []byte("built for "+arch), 0o755))
		if out, err := exec.Command("go", "run", "..", "-name", args[0], "-arch", arch, "-layer", dir, "-out", file).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		args = append(args, file)
	}
	must(run(args))
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := crane.Pull(args[0], crane.WithPlatform(&v1.Platform{OS: "linux", Architecture: arch}))
		must(err)
		must(validate.Image(image))
		var files strings.Builder
		must(crane.Export(image, &files))
		if !strings.Contains(files.String(), "built for "+arch) {
			t.Errorf("the image for %s lacks its program", arch)
		}
	}
}
