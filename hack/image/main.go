// Command image packs directories into a container image, one layer each, with
// no container engine. The same files always give the same image.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type options struct {
	name, arch, user, cmd, out string
	dirs                       []string
}

func main() {
	var o options
	flag.StringVar(&o.name, "name", "", "the image's name and tag")
	flag.StringVar(&o.arch, "arch", "amd64", "the architecture of its programs")
	flag.StringVar(&o.user, "user", "", "its default UID:GID")
	flag.StringVar(&o.cmd, "cmd", "", "its default command")
	flag.StringVar(&o.out, "out", "", "the tar file to write")
	flag.Func("layer", "a directory to add; may be repeated", func(dir string) error {
		o.dirs = append(o.dirs, dir)
		return nil
	})
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if o.out == "" || len(o.dirs) == 0 {
		return errors.New("give -out and at least one -layer")
	}
	tag, err := name.NewTag(o.name)
	if err != nil {
		return fmt.Errorf("image name %q is not REGISTRY/REPOSITORY:TAG: %w", o.name, err)
	}
	image, err := assemble(o)
	if err != nil {
		return err
	}
	if err := tarball.WriteToFile(o.out, tag, image); err != nil {
		return fmt.Errorf("writing %s: %w", o.out, err)
	}
	return nil
}

func assemble(o options) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: o.arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{User: o.user, Cmd: strings.Fields(o.cmd), Env: []string{"PATH=/usr/sbin:/usr/bin"}},
	})
	if err != nil {
		return nil, err
	}
	for _, dir := range o.dirs {
		layer, err := newLayer(dir)
		if err != nil {
			return nil, fmt.Errorf("packing %s: %w", dir, err)
		}
		image, err = mutate.AppendLayers(image, layer)
		if err != nil {
			return nil, fmt.Errorf("adding %s: %w", dir, err)
		}
	}
	return image, nil
}

// newLayer leaves compression to the push, as it takes longer than all the rest.
func newLayer(dir string) (v1.Layer, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		return addFile(w, dir, path, entry)
	})
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	return static.NewLayer(buf.Bytes(), types.DockerUncompressedLayer), nil
}

func addFile(w *tar.Writer, dir, path string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: path, Mode: int64(info.Mode().Perm()), ModTime: time.Unix(0, 0)}
	if info.Mode()&fs.ModeSticky != 0 {
		header.Mode |= 0o1000
	}
	var content []byte
	switch {
	case entry.IsDir():
		header.Typeflag = tar.TypeDir
	case entry.Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(filepath.Join(dir, path))
	case entry.Type().IsRegular():
		content, err = os.ReadFile(filepath.Join(dir, path))
		header.Size = int64(len(content))
	default:
		err = fmt.Errorf("%s is not a file, a directory or a symbolic link", path)
	}
	if err != nil {
		return err
	}
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	_, err = w.Write(content)
	return err
}
