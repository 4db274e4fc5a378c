// Package images builds the offline images into archives for docker load, and keeps their manifest.
package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/k3repro/k3repro/offline/internal/images/parts"
)

const lockInterval = 200 * time.Millisecond

// Options say what to build and where.
type Options struct {
	Source     string // the root of this module
	Dir        string
	Kubernetes []string // minor versions
	Progress   io.Writer
}

// Build writes each archive that is missing from Dir, and then the manifest.
func Build(ctx context.Context, options Options) error {
	recipes, err := recipesFor(options.Kubernetes)
	if err != nil {
		return err
	}
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return err
	}
	lock, err := lockDir(ctx, dir, options.Progress)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	index, err := readManifest(dir)
	if err != nil {
		return err
	}

	shop := &workshop{
		store:  parts.Store{Dir: filepath.Join(dir, ".offline-parts"), Progress: options.Progress},
		source: options.Source, scratch: filepath.Join(dir, ".offline-scratch"), made: map[string]v1.Layer{},
	}
	defer func() { _ = os.RemoveAll(shop.scratch) }()
	for _, recipe := range recipes {
		image, err := recipe.identify(os.DirFS(options.Source))
		if err != nil {
			return err
		}
		if !image.existsIn(dir) {
			if err := shop.writeArchive(ctx, recipe, image.Ref, filepath.Join(dir, image.Archive)); err != nil {
				return err
			}
			_, _ = fmt.Fprintln(options.Progress, "Built", image.Ref)
		}
		recipe.record(index, image)
	}
	if err := index.publish(dir); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(options.Progress, "The offline images are up to date in", dir)
	return nil
}

func recipesFor(minors []string) ([]recipe, error) {
	recipes := []recipe{probeRecipe(), etcdRecipe(), flannelRecipe(), coreDNSRecipe()}
	for _, minor := range minors {
		minor = strings.TrimSpace(minor)
		patch, known := kubernetesVersions[minor]
		if !known {
			return nil, fmt.Errorf("unknown Kubernetes version %q; known: %s", minor, strings.Join(slices.Sorted(maps.Keys(kubernetesVersions)), ", "))
		}
		recipes = append(recipes, nodeRecipe(minor, patch))
	}
	return recipes, nil
}

func lockDir(ctx context.Context, dir string, progress io.Writer) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, ".lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		_, _ = fmt.Fprintln(progress, "Waiting for another build in", dir)
		_, err = lock.TryLockContext(ctx, lockInterval)
	}
	return lock, err
}

func (w *workshop) writeArchive(ctx context.Context, recipe recipe, ref, path string) error {
	if err := errors.Join(ctx.Err(), parts.CheckTools(), os.MkdirAll(w.scratch, 0o755)); err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: recipe.config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return err
	}
	for _, layerRecipe := range recipe.layers {
		layer, err := w.layer(ctx, layerRecipe)
		if err != nil {
			return err
		}
		if image, err = mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{CreatedBy: layerRecipe.name}}); err != nil {
			return err
		}
	}
	tag, err := name.NewTag(ref)
	if err != nil {
		return err
	}
	// An archive that bears its final name is complete.
	unfinished := filepath.Join(w.scratch, "archive.tar")
	if err := tarball.WriteToFile(unfinished, tag, image); err != nil {
		return fmt.Errorf("writing %s: %w", ref, err)
	}
	return os.Rename(unfinished, path)
}
