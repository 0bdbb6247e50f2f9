// Command push uploads image files under one name, with the credentials of docker or podman login. Several files
// become one multi-architecture image.
//
//	push REGISTRY/REPOSITORY:TAG IMAGE.tar...
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "push:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: push REGISTRY/REPOSITORY:TAG IMAGE.tar [IMAGE.tar]")
	}
	tag, err := name.NewTag(args[0])
	if err != nil {
		return fmt.Errorf("image name %q is not REGISTRY/REPOSITORY:TAG: %w", args[0], err)
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, path := range args[1:] {
		image, err := tarball.ImageFromPath(path, nil)
		if err != nil {
			return fmt.Errorf("reading %s: %w", path, err)
		}
		config, err := image.ConfigFile()
		if err != nil {
			return fmt.Errorf("reading %s: %w", path, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	return nil
}
