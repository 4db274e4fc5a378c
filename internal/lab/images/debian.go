package images

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"

	"github.com/k3repro/k3repro/pkg/scenario"
)

//go:embed debian
var debianFiles embed.FS

// debianRole tells provision.sh what to install.
type debianRole string

const (
	hostRole    debianRole = "host"
	ansibleRole debianRole = "ansible"
)

// HostImage is Debian with systemd. Its one release of k3s lies in /opt/k3s/RELEASE, as it is downloaded.
type HostImage struct{ Ref, Release string }

// HostNode puts the image of a host node on the engine, and builds it on first use. It picks the version as Node does.
func (s *Set) HostNode(ctx context.Context, version scenario.Version, exact bool) (HostImage, error) {
	plain, err := s.nodeRef(version, exact)
	if err != nil {
		return HostImage{}, err
	}
	parts := versionInText.FindStringSubmatch(plain)
	if parts == nil || parts[2] == "" || parts[3] == "" && !s.Offline() {
		return HostImage{}, fmt.Errorf("a host node is built for a release of k3s, and the tag of %s names none: "+
			"set the scenario's version in place of --image", plain)
	}
	kubernetes := "v" + parts[1] + parts[2]
	if !s.Offline() {
		release := kubernetes + "+" + parts[3]
		ref, err := s.build(ctx, recipe{name: "k3repro/host:" + kubernetes + "-" + parts[3], arguments: map[string]string{"RELEASE": release}})
		return HostImage{ref, release}, err
	}
	base, err := s.bootstrapped(ctx, hostRole)
	if err := errors.Join(err, s.ensure(ctx, plain)); err != nil {
		return HostImage{}, err
	}
	release := kubernetes + "+offline"
	ref, err := s.build(ctx, recipe{
		name: "k3repro/host-offline:" + kubernetes, dockerfile: "offline/Dockerfile",
		arguments: map[string]string{"BASE": base, "PROGRAMS": plain, "RELEASE": release},
	})
	return HostImage{ref, release}, err
}

// Ansible puts an image with Ansible and ssh on the engine, and builds it on first use.
func (s *Set) Ansible(ctx context.Context) (string, error) {
	if s.Offline() {
		return s.bootstrapped(ctx, ansibleRole)
	}
	return s.build(ctx, recipe{name: "k3repro/ansible:12", stage: "provisioned", arguments: map[string]string{"ROLE": string(ansibleRole)}})
}

// recipe is a build from the folder debian.
type recipe struct {
	// name is the image's name and the start of its tag.
	name string
	// With no dockerfile and no stage, the whole of the folder's own Dockerfile is built.
	dockerfile, stage string
	arguments         map[string]string
}

func (s *Set) build(ctx context.Context, r recipe) (string, error) {
	var folder bytes.Buffer
	files, err := fs.Sub(debianFiles, "debian")
	archive := tar.NewWriter(&folder)
	if err := errors.Join(err, archive.AddFS(files), archive.Close()); err != nil {
		return "", err
	}
	inputs, arguments := slices.Clone(folder.Bytes()), map[string]*string{}
	for _, name := range slices.Sorted(maps.Keys(r.arguments)) {
		inputs, arguments[name] = fmt.Appendln(inputs, name, r.arguments[name]), new(r.arguments[name])
	}
	return s.makeOnce(ctx, r.name, inputs, func(ref string) error {
		s.notify("building " + ref + ", which takes a minute or two the first time")
		response, err := s.engine.Docker.ImageBuild(ctx, &folder, build.ImageBuildOptions{
			Tags: []string{ref}, Dockerfile: r.dockerfile, Target: r.stage, BuildArgs: arguments, ForceRemove: true,
		})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		// The engine's error only repeats the command that failed. The cause is in that command's output.
		var output bytes.Buffer
		err = jsonmessage.DisplayJSONMessagesStream(response.Body, &output, 0, false, nil)
		if failed, ok := errors.AsType[*jsonmessage.JSONError](err); ok && failed.Code != 0 {
			return fmt.Errorf("a step ended with status %d; its output ends:\n%s", failed.Code, lastOf(output.Bytes()))
		}
		return err
	})
}

// makeOnce names an image by all that it is made from, and has it made if the engine lacks it.
func (s *Set) makeOnce(ctx context.Context, name string, inputs []byte, create func(ref string) error) (string, error) {
	ref := fmt.Sprintf("%s-%.6x", name, sha256.Sum256(inputs))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.present[ref] {
		return ref, nil
	}
	_, err := s.engine.Docker.ImageInspect(ctx, ref)
	if errdefs.IsNotFound(err) {
		if err = create(ref); err == nil && s.engine.Private() {
			s.dropOtherBuilds(ctx, name, ref)
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot build the image %s: %w", ref, err)
	}
	s.present[ref] = true
	return ref, nil
}

// dropOtherBuilds only saves space, so a failure stops nothing.
func (s *Set) dropOtherBuilds(ctx context.Context, name, current string) {
	builds, _ := s.engine.Docker.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", name+"-*"))})
	for _, summary := range builds {
		for _, ref := range summary.RepoTags {
			if ref != current && strings.HasPrefix(ref, name) {
				_, _ = s.engine.Docker.ImageRemove(ctx, ref, image.RemoveOptions{PruneChildren: true})
			}
		}
	}
}
