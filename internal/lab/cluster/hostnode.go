package cluster

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	k3dclient "github.com/k3d-io/k3d/v5/pkg/client"
	"github.com/k3d-io/k3d/v5/pkg/runtimes"
	k3d "github.com/k3d-io/k3d/v5/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// hostFiles are copied over the root of each host node.
//
//go:embed hostfiles
var hostFiles embed.FS

// hostCopies maps further paths to files of hostFiles, because an embed.FS cannot hold links.
var hostCopies = map[string]string{
	"/usr/local/bin/apt":                      "/usr/local/bin/apt-get",
	"/usr/lib/sysctl.d/99-protect-links.conf": "/usr/lib/sysctl.d/50-pid-max.conf",
	"/usr/sbin/lsmod":                         "/usr/sbin/modprobe",
	"/usr/sbin/rmmod":                         "/usr/sbin/modprobe",
	"/usr/lib/systemd/system/k3s-agent.service.d/k3repro.conf": "/usr/lib/systemd/system/k3s.service.d/k3repro.conf",
}

const (
	hostScripts = "/usr/local/lib/k3repro/"
	// firstBootFile makes a host node install k3s at its first boot, with the variables in it.
	firstBootFile = hostScripts + "first-boot.env"
	// hostReleases holds each release of k3s that a host node can download.
	hostReleases = "/opt/k3s/"
)

// hostNode is Debian with systemd as its first process.
type hostNode struct{}

func (hostNode) image(ctx context.Context, options Options, version scenario.Version) (string, error) {
	image, err := options.Images.HostNode(ctx, version, options.ExactVersions)
	return image.Ref, err
}

// create passes the variables only to the installer. In the container's environment a fix would inherit them, which does not
// happen in production.
func (hostNode) create(ctx context.Context, node *k3d.Node, variables []string) (map[string][]byte, error) {
	files := map[string][]byte{firstBootFile: []byte(strings.Join(variables, "\n"))}
	err := fs.WalkDir(hostFiles, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[strings.TrimPrefix(path, "hostfiles")], err = hostFiles.ReadFile(path)
		}
		return err
	})
	for name, original := range hostCopies {
		files[name] = files[original]
	}
	k3dFixes()
	k3dEnvironment.Lock()
	defer k3dEnvironment.Unlock()
	if err := errors.Join(err, os.Setenv(k3d.K3dEnvDebugDisableDockerInit, "true")); err != nil {
		return nil, err
	}
	err = k3dclient.NodeCreate(ctx, runtimes.Docker, node, k3d.NodeCreateOpts{})
	return files, errors.Join(err, os.Unsetenv(k3d.K3dEnvDebugDisableDockerInit))
}

// packaged returns a path from which the file is copied at each start of k3s. So a fix may uninstall k3s or replace
// config.yaml.
func (hostNode) packaged(path string) string { return hostScripts + "packaged" + path }

// enter gives a command the same restrictions as systemd has. Docker would give it every capability.
func (hostNode) enter(command []string) []string {
	return slices.Concat([]string{"nsenter", "--target=1", "--cgroup", hostScripts + "confine"}, command)
}

// serveRelease answers a host node's request for a k3s release. It writes a link to the release, or the reason why it is not
// available.
func (c *Cluster) serveRelease(ctx context.Context, m *Machine, asked string) {
	if err := c.copyRelease(ctx, m, asked); err != nil {
		_ = m.WriteFile(ctx, hostReleases+asked+".refused", err.Error()) // A node that is down no longer waits.
	}
}

func (c *Cluster) copyRelease(ctx context.Context, m *Machine, asked string) error {
	image, err := c.options.Images.HostNode(ctx, scenario.Version(asked), true)
	if err != nil {
		return err
	}
	c.noteImage("node", image.Ref)
	folder := hostReleases + image.Release
	if _, absent := m.Exec(ctx, nil, "test", "-e", folder); absent != nil {
		if err := c.copyFromImage(ctx, image.Ref, folder, m, "/var/tmp"); err != nil {
			return err
		}
	}
	// The node waits for the name that it asked for, so that name must appear only when the folder is complete.
	const publish = `cd "$1"; [ -e "$2" ] || mv "/var/tmp/$2" .; [ -e "$3" ] || ln -s "$2" "$3"`
	_, err = m.Exec(ctx, nil, Script(publish, hostReleases, image.Release, asked)...)
	return err
}

// copyFromImage copies a folder of an image into a folder of a machine, out of a container that never starts.
func (c *Cluster) copyFromImage(ctx context.Context, image, folder string, m *Machine, into string) (err error) {
	creating, cancel := uninterruptible(ctx)
	defer cancel()
	config := &container.Config{Image: image, Cmd: []string{"true"}, Labels: c.labels()}
	source, err := m.docker.ContainerCreate(creating, config, nil, nil, nil, m.Container+"_source")
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, engine.RemoveContainer(context.WithoutCancel(ctx), m.docker, source.ID))
	}()
	files, _, err := m.docker.CopyFromContainer(ctx, source.ID, folder)
	if err != nil {
		return err
	}
	defer files.Close()
	return m.docker.CopyToContainer(ctx, m.Container, into, files, container.CopyToContainerOptions{})
}
