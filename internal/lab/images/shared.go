package images

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// CoreDNSArchive holds CoreDNS's image, for nodes to import. The set keeps it open.
func (s *Set) CoreDNSArchive(ctx context.Context) (*Archive, error) {
	ref, err := s.CoreDNS(ctx)
	if err != nil {
		return nil, err
	}
	return s.sharedFile(ctx, ref, func(image v1.Image) (*Archive, error) {
		plain, err := uncompressed(image)
		if err != nil {
			return nil, err
		}
		return writeArchive(map[string]v1.Image{CoreDNSRef: plain})
	})
}

// Etcdctl is that program, from etcd's image, since no node image has it. The set keeps it open.
func (s *Set) Etcdctl(ctx context.Context) (*Archive, error) {
	ref, err := s.Host(ctx, scenario.EtcdImage)
	if err != nil {
		return nil, err
	}
	return s.sharedFile(ctx, ref, func(image v1.Image) (*Archive, error) {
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

// sharedFile makes a file from an image once in a run.
func (s *Set) sharedFile(ctx context.Context, ref string, derive func(v1.Image) (*Archive, error)) (*Archive, error) {
	s.filesMu.Lock()
	defer s.filesMu.Unlock()
	if s.files[ref] != nil {
		return s.files[ref], nil
	}
	image, saved, err := s.read(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	file, err := derive(image)
	if err == nil {
		s.files[ref] = file
	}
	return file, err
}

// uncompressed spares every node the inflating of an image, at the price of holding it in memory once.
func uncompressed(image v1.Image) (v1.Image, error) {
	original, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	plain, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: original.OS, Architecture: original.Architecture, Variant: original.Variant,
		Config: original.Config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	files := mutate.Extract(image)
	defer files.Close()
	content, err := io.ReadAll(files)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(plain, static.NewLayer(content, types.DockerUncompressedLayer))
}
