package images

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/renameio/v2"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// CoreDNSArchive holds CoreDNS's image, for nodes to import. The set keeps it open.
func (s *Set) CoreDNSArchive(ctx context.Context) (*Archive, error) {
	ref, err := s.CoreDNS(ctx)
	if err != nil {
		return nil, err
	}
	return s.sharedFile(ctx, "coredns", ref, func(image v1.Image) (*Archive, error) {
		return writeArchive(map[string]v1.Image{CoreDNSRef: image})
	})
}

// Etcdctl is that program, from etcd's image, since no node image has it. The set keeps it open.
func (s *Set) Etcdctl(ctx context.Context) (*Archive, error) {
	ref, err := s.Host(ctx, scenario.EtcdImage)
	if err != nil {
		return nil, err
	}
	return s.sharedFile(ctx, "etcdctl", ref, func(image v1.Image) (*Archive, error) {
		files := mutate.Extract(image)
		defer files.Close()
		for archive := tar.NewReader(files); ; {
			header, err := archive.Next()
			if err != nil {
				return nil, fmt.Errorf("looking for etcdctl in %s: %w", ref, err)
			}
			if path.Base(header.Name) == "etcdctl" {
				return copyOf(archive)
			}
		}
	})
}

// sharedFile makes a file from an image, and keeps it in the cache folder under the image's ID.
// Reading an image from the engine and compressing it would add seconds to every run.
func (s *Set) sharedFile(ctx context.Context, name, ref string, derive func(v1.Image) (*Archive, error)) (*Archive, error) {
	s.filesMu.Lock()
	defer s.filesMu.Unlock()
	if s.files[ref] != nil {
		return s.files[ref], nil
	}
	inspected, err := s.engine.Docker.ImageInspect(ctx, ref)
	if err != nil {
		return nil, fmt.Errorf("cannot read the image %s from the engine: %w", ref, err)
	}
	cached, err := engine.CachePath(filepath.Join("node-files", name+"-"+strings.TrimPrefix(inspected.ID, "sha256:")))
	if err != nil {
		return nil, err
	}
	file, err := openArchive(cached)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.writeDerived(ctx, cached, ref, derive); err == nil {
			file, err = openArchive(cached)
		}
	}
	if err == nil {
		s.files[ref] = file
	}
	return file, err
}

func (s *Set) writeDerived(ctx context.Context, target, ref string, derive func(v1.Image) (*Archive, error)) error {
	image, saved, err := s.read(ctx, ref)
	if err != nil {
		return err
	}
	defer saved.Close()
	derived, err := derive(image)
	if err != nil {
		return err
	}
	defer derived.Close()
	content, err := io.ReadAll(derived.Reader())
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(target), 0o755)); err != nil {
		return err
	}
	return renameio.WriteFile(target, content, 0o644)
}

func openArchive(name string) (*Archive, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	size, err := file.Seek(0, io.SeekEnd)
	return &Archive{file: file, Size: size}, err
}
