package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/command"
	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"
)

// providing is shared by all the runs of this process, so that parallel ones build an image only once.
var providing sync.Mutex

// ensure loads or pulls an image that the engine lacks.
func (s *Set) ensure(ctx context.Context, ref string) error {
	return s.provide(ctx, ref, "get", func() error { return s.fetch(ctx, ref) })
}

// provide calls add if the engine lacks an image, and checks that the image can run there. action names add in an error.
func (s *Set) provide(ctx context.Context, ref, action string, add func() error) error {
	providing.Lock()
	defer providing.Unlock()
	if s.present[ref] {
		return nil
	}
	inspected, err := s.engine.Docker.ImageInspect(ctx, ref)
	if errdefs.IsNotFound(err) {
		if err = add(); err == nil {
			inspected, err = s.engine.Docker.ImageInspect(ctx, ref)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot %s the image %s: %w", action, ref, err)
	}
	if want := s.engine.Architecture(); inspected.Architecture != "" && inspected.Architecture != want {
		return fmt.Errorf("the image %s is for %s, and the engine is %s", ref, inspected.Architecture, want)
	}
	s.present[ref] = true
	return nil
}

func (s *Set) fetch(ctx context.Context, ref string) error {
	if s.Offline() {
		if archive := s.offline.archiveOf(ref); archive != "" {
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
	// Without credentials the pull is anonymous. The registry reports it if that is not allowed.
	credentials, _ := command.RetrieveAuthTokenFromImage(dockerconfig.LoadDefaultConfigFile(io.Discard), ref)
	progress, err := s.engine.Docker.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: credentials})
	if err != nil {
		return err
	}
	return drain(progress)
}

func (s *Set) load(ctx context.Context, ref, archive string) error {
	s.notify("loading " + ref + " into the engine")
	// Old builds are removed last, so that the layers that they share with this one need not be unpacked again.
	defer s.dropSuperseded(ctx, "k3repro/offline-", func(other string) bool { return s.offline.archiveOf(other) != "" })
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

// dropSuperseded removes the images with a prefix that are not current, but only from a private engine, where no user can.
func (s *Set) dropSuperseded(ctx context.Context, prefix string, isCurrent func(ref string) bool) {
	if !s.engine.Private() {
		return
	}
	// This only saves space, so errors are ignored.
	loaded, _ := s.engine.Docker.ImageList(ctx, image.ListOptions{})
	for _, summary := range loaded {
		for _, ref := range summary.RepoTags {
			if strings.HasPrefix(ref, prefix) && !isCurrent(ref) {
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
