// Command hollow splits an image for loading into an emulated node, where
// containerd takes minutes to checksum and copy what tar unpacks in seconds.
//
//	hollow IMAGE.tar DIR
//
// DIR/hollow.tar gets the image's name and configuration over a layer that holds
// just a marker file, whose name is printed. DIR/files.tar gets its files, to be
// unpacked beside that marker.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "hollow:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: hollow IMAGE.tar DIR")
	}
	path, dir := args[0], args[1]
	open := func() (io.ReadCloser, error) { return os.Open(path) }
	manifest, err := tarball.LoadManifest(open)
	if err != nil {
		return fmt.Errorf("%s is not what docker save writes: %w", path, err)
	}
	if len(manifest) != 1 || len(manifest[0].RepoTags) == 0 {
		return fmt.Errorf("%s must hold one image, with a name", path)
	}
	image, err := tarball.Image(open, nil)
	if err != nil {
		return err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	id, err := image.ConfigName()
	if err != nil {
		return err
	}

	marker := ".image-" + id.Hex
	config = config.DeepCopy()
	config.RootFS.DiffIDs, config.History = nil, nil
	hollow, err := mutate.ConfigFile(empty.Image, config)
	if err != nil {
		return err
	}
	layer, err := crane.Layer(map[string][]byte{marker: nil})
	if err != nil {
		return err
	}
	hollow, err = mutate.AppendLayers(hollow, layer)
	if err != nil {
		return err
	}
	if err := crane.Save(hollow, manifest[0].RepoTags[0], filepath.Join(dir, "hollow.tar")); err != nil {
		return err
	}

	files, err := os.Create(filepath.Join(dir, "files.tar"))
	if err != nil {
		return err
	}
	_, err = io.Copy(files, mutate.Extract(image))
	fmt.Println(marker)
	return errors.Join(err, files.Close())
}
