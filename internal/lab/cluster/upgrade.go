package cluster

import (
	"context"

	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	stagingDir = "/var/tmp/k3repro-upgrade"
	// installStaged renames each program over the old one, so that nothing that starts meanwhile finds it missing or half written.
	installStaged = `cd "$1"
for dir in $(find bin -type d); do
  mkdir -p "/$dir"
  files=$(find "$dir" -maxdepth 1 ! -type d)
  [ -z "$files" ] || mv -f $files "/$dir/"
done
cd / && rm -r "$1"`
)

// Upgrade does what k3s's installer does: it replaces the programs and restarts k3s. The node's state and pods stay.
func (c *Cluster) Upgrade(ctx context.Context, m *Machine, version scenario.Version) error {
	image, err := c.options.Images.Node(ctx, version, true)
	if err != nil {
		return MachineError{err}
	}
	c.noteImage("node", image)
	if _, err := m.Exec(ctx, nil, "mkdir", "-p", stagingDir); err != nil {
		return err
	}
	if err := c.copyFromImage(ctx, image, "/bin", m, stagingDir); err != nil {
		return machineError("cannot copy the programs of %s to %s: %w", image, m.Name, err)
	}
	if _, err := m.Exec(ctx, nil, Script(installStaged, stagingDir)...); err != nil {
		return err
	}
	m.version = version
	return c.RestartK3s(ctx, m)
}
