package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/docker/docker/api/types/image"

	"github.com/k3repro/k3repro/internal/lab/engine"
)

// bootstrapped puts a provisioned Debian on the engine with no registry. Its root is kept in the cache, for every engine.
func (s *Set) bootstrapped(ctx context.Context, role debianRole) (string, error) {
	provision, err := debianFiles.ReadFile("debian/provision.sh")
	if err != nil {
		return "", err
	}
	return s.makeOnce(ctx, "k3repro/debian:"+string(role), provision, func(ref string) error {
		_, tag, _ := strings.Cut(ref, ":")
		path, err := engine.CachePath(filepath.Join("debian", tag+".tar"))
		if err != nil {
			return err
		}
		root, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			s.notify("installing Debian for " + ref + " with mmdebstrap, which takes a minute or two the first time")
			if err = bootstrap(ctx, role, provision, path); err == nil {
				root, err = os.Open(path)
			}
		}
		if err != nil {
			return err
		}
		defer root.Close()
		s.notify("loading " + ref + " into the engine")
		progress, err := s.engine.Docker.ImageImport(ctx, image.ImportSource{Source: root, SourceName: "-"}, ref, image.ImportOptions{})
		if err != nil {
			return err
		}
		return drain(progress)
	})
}

func bootstrap(ctx context.Context, role debianRole, provision []byte, path string) error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New("with no registry it is made by mmdebstrap, which is not installed: run `apt-get install mmdebstrap`")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "k3repro-debian-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := os.WriteFile(filepath.Join(scratch, "provision.sh"), provision, 0o600); err != nil {
		return err
	}
	unfinished := fmt.Sprintf("%s.%d", path, os.Getpid())
	defer os.Remove(unfinished)
	command := exec.CommandContext(ctx, "mmdebstrap", "--variant=apt", "--format=tar", "--dpkgopt=force-unsafe-io",
		"--customize-hook=upload provision.sh /provision.sh",
		`--customize-hook=chroot "$1" sh /provision.sh download `+string(role),
		`--customize-hook=unshare --net --pid --fork --uts --ipc chroot "$1" sh /provision.sh install `+string(role),
		// mmdebstrap copies the builder's resolver and name.
		`--customize-hook=cd "$1" && rm provision.sh etc/hostname && : >etc/resolv.conf`,
		"bookworm", unfinished)
	command.Dir = scratch
	// It must be let to undo its mounts.
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGINT) }
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("mmdebstrap: %w; its output ends:\n%s", err, lastOf(output))
	}
	return os.Rename(unfinished, path)
}

// lastOf is as much of a build's output as an error can show.
func lastOf(output []byte) []byte {
	const shown = 800
	return output[max(0, len(output)-shown):]
}
