package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/command"
	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"
)

// ensure loads or pulls an image that the engine lacks, and checks that it can run there.
func (s *Set) ensure(ctx context.Context, ref string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.present[ref] {
		return nil
	}
	inspected, err := s.engine.Docker.ImageInspect(ctx, ref)
	if errdefs.IsNotFound(err) {
		if err = s.fetch(ctx, ref); err == nil {
			inspected, err = s.engine.Docker.ImageInspect(ctx, ref)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot get the image %s: %w", ref, err)
	}
	if want := s.engine.Architecture(); inspected.Architecture != "" && inspected.Architecture != want {
		return fmt.Errorf("the image %s is for %s, and the engine is %s", ref, inspected.Architecture, want)
	}
	s.present[ref] = true
	return nil
}

func (s *Set) fetch(ctx context.Context, ref string) error {
	if s.Offline() {
		if archive, ofSet := s.offline.archiveOf(ref); ofSet {
			return s.load(ctx, ref, archive)
		}
	}
	switch {
	case strings.HasPrefix(ref, offlineNodePrefix):
		return errors.New("it is not among the offline images that are built")
	case s.engine.Private():
		return errors.New("the private engine does not have it, and has no route to a registry")
	}
	s.notify("pulling " + ref + ", which can take minutes the first time")
	// Without credentials the pull is anonymous, and the registry says if that will not do.
	credentials, _ := command.RetrieveAuthTokenFromImage(dockerconfig.LoadDefaultConfigFile(io.Discard), ref)
	progress, err := s.engine.Docker.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: credentials})
	if err != nil {
		return err
	}
	return drain(progress)
}

func (s *Set) load(ctx context.Context, ref, archive string) error {
	s.notify("loading " + ref + " into the engine")
	if s.engine.Private() {
		// Afterwards, so that the layers which the builds share need not be unpacked again.
		defer s.dropSuperseded(ctx)
	}
	file, err := os.Open(archive)
	if err != nil {
		return fmt.Errorf("%w: %s", err, howToBuild)
	}
	defer file.Close()
	response, err := s.engine.Docker.ImageLoad(ctx, file)
	if err != nil {
		return err
	}
	return drain(response.Body)
}

// dropSuperseded frees the space of earlier builds, which no user can reach on a private engine.
func (s *Set) dropSuperseded(ctx context.Context) {
	// This only saves space, so a failure stops nothing.
	loaded, _ := s.engine.Docker.ImageList(ctx, image.ListOptions{})
	for _, summary := range loaded {
		for _, ref := range summary.RepoTags {
			if _, current := s.offline.archiveOf(ref); !current && strings.HasPrefix(ref, "k3repro/offline-") {
				_, _ = s.engine.Docker.ImageRemove(ctx, ref, image.RemoveOptions{PruneChildren: true})
			}
		}
	}
}

// drain reads a progress stream, which is where the engine reports a failure.
func drain(progress io.ReadCloser) error {
	defer progress.Close()
	return jsonmessage.DisplayJSONMessagesStream(progress, io.Discard, 0, false, nil)
}
